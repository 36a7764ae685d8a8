"""How every command starts and ends."""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import jax
from absl import flags, logging

from noisyjax import InputError
from noisyjax.engine.checkpoints import Stopped
from noisyjax.files import cache_folder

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
        if len(argv) > 1:
            raise InputError(
                f"Unexpected argument {argv[1]!r}. Write flags like --dataset=mine.csv, and lists "
                "without spaces."
            )
        _keep_compiled_programs()
        job()
    except (InputError, OSError) as error:
        _end(" ".join(["Error:", *str(error).split()]), 1)
    except Stopped as stop:
        _end(str(stop), 128 + stop.number)
    except KeyboardInterrupt:
        _end("Stopped.", 128 + signal.SIGINT)


def _keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, in the user's cache folder, unless the user has set one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("programs")))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _end(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(code)  # A normal exit would wait for the other processes.
    sys.exit(code)
