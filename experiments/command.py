"""What both commands share: the flags that they have in common, and how they end."""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import jax
import platformdirs
from absl import flags, logging

from noisyjax import InputError, Training
from noisyjax.engine.checkpoints import Stopped
from noisyjax.models.architectures import ARCHITECTURES

FLAGS = flags.FLAGS
_CACHE_BYTES = 2**30

flags.DEFINE_string(
    "dataset", "mnist_sample", "A CSV, Parquet or .npz file, an IDX folder or a TFDS name."
)
flags.DEFINE_string("label_column", None, "The column or array of labels that may be wrong.")
flags.DEFINE_string("id_column", None, "The one that names the rows. Default: id, if there is one.")
flags.DEFINE_string("split", "train", "The rows to use: a TFDS split, or such as train[:5000].")
flags.DEFINE_integer("image_size", None, "Bring images to this many pixels a side.")
flags.DEFINE_string("out", None, "The result folder. Default: a new one under results/.")
flags.DEFINE_string("model", None, f"One of {', '.join(ARCHITECTURES)}. Default: suits the data.")
flags.DEFINE_float("epochs", None, "Passes over the rows. Default: suits their number.")
flags.DEFINE_integer("steps", None, "Training steps, in place of --epochs.")
flags.DEFINE_integer("batch_size", Training.batch_size, "Rows per step.")
flags.DEFINE_float("learning_rate", None, "AdamW's peak rate. Default: suits the model.")
flags.DEFINE_integer("wave_width", None, "Runs per device at a time. Default: suits the device.")
flags.DEFINE_float("checkpoint_seconds", 60, "How often unfinished runs are saved.")
flags.DEFINE_bool("progress", True, "Show a progress bar.")


def result_folder(name: str) -> Path:
    """`--out`, or a new folder that is named after the job and the time."""
    if FLAGS.out:
        return Path(FLAGS.out)
    first = folder = Path("results", time.strftime(f"{name}-%Y%m%d-%H%M%S"))
    while folder.exists():
        folder = folder.with_name(f"{first.name}-{time.time_ns()}")
    return folder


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
        folder = platformdirs.user_cache_path("noisyjax") / "programs"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _end(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(code)  # A normal exit would wait for the other processes.
    sys.exit(code)
