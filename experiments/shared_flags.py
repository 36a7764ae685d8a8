"""The flags that the sweep and the audit have in common."""

from pathlib import Path
from typing import Any

from absl import flags

from experiments import command
from noisyjax import Training
from noisyjax.data.encoders.images import PIXELS
from noisyjax.models.networks.architectures import ARCHITECTURES

FLAGS = flags.FLAGS

flags.DEFINE_string(
    "dataset", "mnist_sample", "A folder of images or IDX files, a table, an .npz or a TFDS name."
)
flags.DEFINE_string("label_column", None, "The column or array of labels that may be wrong.")
flags.DEFINE_string(
    "task", None, "classes, or for the audit tags or number. Default: by the labels."
)
flags.DEFINE_string("id_column", None, "The one that names the rows. Default: id, if there is one.")
flags.DEFINE_string("group_column", None, "Rows that share it stay on one side of every split.")
flags.DEFINE_list("text_column", [], "A table's columns of free text.")
flags.DEFINE_list("ignore_columns", [], "A table's columns that are no features.")
flags.DEFINE_string("sheet", None, "Which sheet of an .xlsx workbook to read.")
flags.DEFINE_string("split", "train", "The rows to use: a TFDS split, or such as train[:5000].")
flags.DEFINE_integer("image_size", None, "Bring images to this many pixels a side.")
flags.DEFINE_string(
    "encoder", None, "A Hugging Face name, a folder, or none. Default: suits the data."
)
flags.DEFINE_string("out", None, "The result folder. Default: a new one under results/.")
flags.DEFINE_string("model", None, f"One of {', '.join(ARCHITECTURES)}, mine.py:Net or model.npz.")
flags.DEFINE_float("epochs", None, "Passes over the rows. Default: suits their number.")
flags.DEFINE_integer("steps", None, "Training steps, in place of --epochs.")
flags.DEFINE_integer("batch_size", Training.batch_size, "Rows per step.")
flags.DEFINE_list("learning_rate", None, "The peak rate; a sweep takes several. Default: by model.")
flags.DEFINE_integer("wave_width", None, "Runs per device at a time. Default: suits the device.")
flags.DEFINE_string("convolutions", "auto", "auto, patches, winograd, or xla to rewrite no layer.")
flags.DEFINE_float("checkpoint_seconds", 60, "How often unfinished runs are saved.")
flags.DEFINE_bool("progress", True, "Show a progress bar.")


def given(*names: str) -> dict[str, Any]:
    """The values of these flags, as keywords."""
    return {name: FLAGS[name].value for name in names}


def typed(word: str) -> Any:
    """The number, truth value or None that a word spells. Other words stay text."""
    for kind in (int, float):
        try:
            return kind(word)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(word.lower(), word)


def loading(pixels: bool) -> dict[str, Any]:
    """Keywords for `load_dataset`. With `pixels`, images get no encoder unless one is named."""
    encoder = FLAGS.encoder or (PIXELS if pixels else None)
    table = given("task", "id_column", "group_column", "text_column", "ignore_columns", "sheet")
    return table | given("split", "image_size", "progress") | {"encoder": encoder}


def result_folder(name: str) -> Path:
    """`--out`, or a new folder."""
    return Path(FLAGS.out) if FLAGS.out else command.new_path(name)
