"""How every command starts and ends."""

import contextlib
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import jax
from absl import flags, logging

from experiments import stop_at_once
from noisyjax import InputError
from noisyjax.fitting.checkpoints import Stopped
from noisyjax.storage.atomic import cache_folder

FLAGS = flags.FLAGS
_CACHE_BYTES = 2**30


def new_path(name: str, suffix: str = "") -> Path:
    """One under `results/` that is named after the job and the time."""
    stem = time.strftime(f"{name}-%Y%m%d-%H%M%S")
    path = Path("results", stem + suffix)
    return path.with_stem(f"{stem}-{time.time_ns()}") if path.exists() else path


def run(job: Callable[[], None], argv: list[str]) -> None:
    """Runs a job. A user's mistake ends it with one line and no traceback."""
    if not FLAGS["verbosity"].present:
        logging.set_verbosity(logging.WARNING)  # JAX narrates its search for devices.
    try:
        if signal.getsignal(signal.SIGINT) is stop_at_once:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if len(argv) > 1:
            raise InputError(
                f"Unexpected argument {argv[1]!r}. Write flags like --dataset=mine.csv, and lists "
                "without spaces."
            )
        with _keeping_compiled_programs():
            job()
    except (InputError, OSError) as error:
        _end(" ".join(["Error:", *str(error).split()]), 1)
    except MemoryError:
        _end("Error: Out of memory. Allow the job more, or give it fewer rows or columns.", 1)
    except Stopped as stop:
        _end(str(stop), 128 + stop.number)
    except KeyboardInterrupt:
        _end("Stopped.", 128 + signal.SIGINT)


@contextlib.contextmanager
def _keeping_compiled_programs() -> Iterator[None]:
    """Turns on JAX's persistent cache, in the user's cache folder, unless the user has set one.

    JAX neither writes an entry atomically nor replaces a damaged one, and warns of it each time.
    """
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    folder, show, emptied = cache_folder("programs"), warnings.showwarning, False
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def empty_once(message: Warning | str, *details: Any, **more: Any) -> None:
        nonlocal emptied
        if "persistent compilation cache" not in str(message):
            show(message, *details, **more)
        elif not emptied:
            emptied = True
            print(
                f"The cache {folder} cannot be used as it is, and starts afresh.", file=sys.stderr
            )
            for entry in folder.glob("[!.]*"):
                with contextlib.suppress(OSError):
                    entry.unlink()

    with warnings.catch_warnings():
        warnings.showwarning = empty_once
        yield


def _end(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(code)  # A normal exit would wait for the other processes.
    sys.exit(code)
