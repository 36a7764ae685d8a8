"""Writing a file so that a reader finds either all of it or none, and where caches go."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from noisyjax.errors import InputError

PARTIAL = ".partial"  # Ends the name of a file or folder that is still being written.
LOCK = ".noisyjax-{}.lock"  # A result folder's lock file, to be filled with the process's index.
FIRST_LOCK = LOCK.format(0)  # Every job has a process 0, so this file marks a result folder.
_POLL_SECONDS = 0.5


def cache_folder(part: str) -> Path:
    """Returns a folder in the user's cache. All that it holds can be made again."""
    return platformdirs.user_cache_path("noisyjax") / part


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` if the block ends without error."""
    writer = f"{os.getpid()}-{threading.get_native_id()}"
    partial = path.with_name(f"{path.name}.{writer}{PARTIAL}")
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
    """Waits until `done()` is true, and returns False if that takes more than `seconds`.

    This is for the work of a job's other processes. It is safe with no limit, because JAX's
    heartbeat ends this process if one of those dies.
    """
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
