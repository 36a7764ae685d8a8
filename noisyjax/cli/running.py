"""What surrounds every command's work: the cache of compiled programs, and a clean ending."""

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

from noisyjax.errors import InputError
from noisyjax.fitting.checkpoints import Stopped
from noisyjax.storage.atomic import cache_folder

_MAX_CACHE_BYTES = 2**30
_EXIT_MISTAKE = 1
_EXIT_SIGNAL = 128  # As in a shell, the signal's number is added to this.


def run_job(job: Callable[[], None]) -> None:
    """Calls `job`. A user's mistake or a signal exits with one line and no traceback."""
    if not flags.FLAGS["verbosity"].present:
        logging.set_verbosity(logging.WARNING)  # Otherwise JAX narrates its search for devices.
    try:
        with _caching_compiled_programs():
            job()
    except (InputError, OSError) as error:
        one_line = " ".join(str(error).split())
        _exit(f"Error: {one_line}", _EXIT_MISTAKE)
    except MemoryError:
        message = "Error: Out of memory. Allow the job more, or give it fewer rows or columns."
        _exit(message, _EXIT_MISTAKE)
    except Stopped as stop:
        _exit(str(stop), _EXIT_SIGNAL + stop.number)
    except KeyboardInterrupt:
        _exit("Stopped.", _EXIT_SIGNAL + signal.SIGINT)


def new_result_path(name: str, suffix: str = "") -> Path:
    """Returns an unused path under `results/` that is named after the job and the time."""
    stem = time.strftime(f"{name}-%Y%m%d-%H%M%S")
    path = Path("results", stem + suffix)
    if path.exists():
        return path.with_stem(f"{stem}-{time.time_ns()}")
    return path


@contextlib.contextmanager
def _caching_compiled_programs() -> Iterator[None]:
    """Turns on JAX's persistent cache, in the user's cache folder, unless the user has set one.

    A killed job can leave an entry damaged. JAX never replaces such an entry, and warns each time
    it reads one. So the first warning about the cache empties it, and later ones are hidden.
    """
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    folder = cache_folder("programs")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # On a GPU, XLA would keep a cache of its own in that folder, in which any failure is fatal.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")

    show_warning = warnings.showwarning
    was_emptied = False

    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        nonlocal was_emptied
        if "persistent compilation cache" not in str(message):
            show_warning(message, *args, **kwargs)
        elif not was_emptied:
            was_emptied = True
            _empty_cache(folder)

    with warnings.catch_warnings():
        warnings.showwarning = handle_warning
        yield


def _empty_cache(folder: Path) -> None:
    """Deletes the cache's entries. Its lock file, whose name starts with a dot, stays."""
    print(f"The cache {folder} cannot be used as it is, and starts afresh.", file=sys.stderr)
    for entry in folder.glob("[!.]*"):
        with contextlib.suppress(OSError):
            entry.unlink()


def _exit(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(code)  # A normal exit would wait for the other processes.
    sys.exit(code)
