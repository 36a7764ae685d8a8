"""Where our files go, and how they are written without ever being half there."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from noisyjax.errors import InputError

PARTIAL = ".partial"
LOCK = ".noisyjax-{}.lock"  # In a result folder, for each process.


def cache_folder(part: str) -> Path:
    """A folder in the user's cache. All that it holds can be made again."""
    return platformdirs.user_cache_path("noisyjax") / part


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path` at once, or not at all."""
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Earlier work is kept, so mend that and repeat "
            "the job."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def wait_until(done: Callable[[], bool], seconds: float = float("inf")) -> bool:
    """Waits for the work of other processes. If one dies, JAX's heartbeat ends this one too."""
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
