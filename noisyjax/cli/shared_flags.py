"""The flags that the sweep and the audit have in common, and what both do with them."""

import contextlib
from pathlib import Path
from typing import Any

from absl.flags import (
    DEFINE_bool,
    DEFINE_float,
    DEFINE_integer,
    DEFINE_list,
    DEFINE_multi_string,
    DEFINE_string,
)

from noisyjax.cli.command import Flag, Options
from noisyjax.cli.running import new_result_path
from noisyjax.cli.user_code import load_if_code
from noisyjax.data.encoders.images import PIXELS
from noisyjax.models.networks.architectures import ARCHITECTURES

SHEET = Flag(DEFINE_string, "sheet", None, "Which sheet of an .xlsx workbook to read.")
ENCODING = Flag(
    DEFINE_string,
    "encoding",
    None,
    "The encoding of a CSV or JSON Lines file, such as cp1250. Default: UTF-8, or a guess.",
)

DATASET = Flag(
    DEFINE_string,
    "dataset",
    "mnist_sample",
    "A table, a folder of images or IDX files, an .npz file or a TFDS name.",
)
LABEL_COLUMN = Flag(
    DEFINE_string, "label_column", None, "The column or array of labels that may be wrong."
)
OUT = Flag(DEFINE_string, "out", None, "The result folder. Default: a new one under results/.")
MODEL = Flag(
    DEFINE_string,
    "model",
    None,
    f"One of {', '.join(ARCHITECTURES)}; your own, as mine.py:Net; or a saved model.npz.",
)
PROGRESS = Flag(DEFINE_bool, "progress", default=True, help="Show no progress bar.")
VERIFIED = Flag(
    DEFINE_multi_string,
    "verified",
    [],
    "Files of id,label with the rows that a person has checked.",
)
CORRECTIONS = Flag(
    DEFINE_string, "corrections", "sure", "Which labels change: sure, verified or all."
)

READING = [
    Flag(
        DEFINE_string,
        "task",
        None,
        "The kind of label: classes or, for the audit, tags or number. Default: inferred.",
    ),
    Flag(
        DEFINE_string,
        "id_column",
        None,
        "The column that names the rows. Default: id, if there is one.",
    ),
    Flag(
        DEFINE_string,
        "group_column",
        None,
        "Rows with the same value in this column stay on one side of every split.",
    ),
    Flag(
        DEFINE_string,
        "source_column",
        None,
        "Who or what gave each label. It is no feature, and the audit reports on each source.",
    ),
    Flag(DEFINE_list, "text_column", [], "A table's columns of free text."),
    Flag(DEFINE_list, "ignore_columns", [], "A table's columns that are not features."),
    SHEET,
    ENCODING,
    Flag(DEFINE_string, "split", "train", "The rows to use, such as train[:5000] or a TFDS split."),
    Flag(DEFINE_integer, "image_size", None, "Bring images to this many pixels a side."),
    Flag(
        DEFINE_string,
        "encoder",
        None,
        "What embeds photos or text: a Hugging Face name, a folder, or none. Default: suits the "
        "data.",
    ),
]

TRAINING = [
    Flag(DEFINE_float, "epochs", None, "Passes over the rows. Default: suits their number."),
    Flag(DEFINE_integer, "steps", None, "Training steps, in place of --epochs."),
    Flag(DEFINE_integer, "batch_size", None, "Rows per step. Default: 128, or 32 with --finetune."),
    Flag(
        DEFINE_list,
        "learning_rate",
        None,
        "The peak rate. A sweep takes several. Default: suits the model.",
    ),
    Flag(
        DEFINE_string,
        "finetune",
        None,
        "Train the encoder: a number of its last blocks, all, or lora. Default: it stays frozen.",
    ),
    Flag(DEFINE_float, "backbone_rate", None, "The encoder's peak rate, with --finetune."),
]

EXECUTION = [
    Flag(
        DEFINE_integer,
        "wave_width",
        None,
        "Runs per device at a time. Default: suits the device.",
    ),
    Flag(
        DEFINE_string,
        "convolutions",
        "auto",
        "How they are computed: auto, patches, winograd, or xla to rewrite no layer.",
    ),
    Flag(DEFINE_float, "checkpoint_seconds", 60, "How often unfinished runs are saved."),
    PROGRESS,
]


def parse_value(word: str) -> Any:
    """Returns the number, truth value or None that a word spells. Other words stay text.

    >>> [parse_value(word) for word in ("3", "0.5", "True", "none", "plateau")]
    [3, 0.5, True, None, 'plateau']
    """
    with contextlib.suppress(ValueError):
        return int(word)
    with contextlib.suppress(ValueError):
        return float(word)
    constants = {"true": True, "false": False, "none": None}
    return constants.get(word.lower(), word)


def loading_keywords(options: Options, keep_pixels: bool) -> dict[str, Any]:
    """Returns keywords for `load_dataset`. With `keep_pixels`, no encoder is used unless named."""
    reading_flags = [flag.name for flag in READING]
    keywords = options.keywords(*reading_flags, "progress")
    if not options.encoder:
        keywords["encoder"] = PIXELS if keep_pixels else None  # None picks one that suits the data.
    return keywords


def chosen_model(options: Options) -> Any:
    """Returns what `--model` stands for: a name, a path, the user's module, or None."""
    if not options.model:
        return options.model
    return load_if_code(options.model)


def verified_files(options: Options) -> list[str]:
    """Returns the files of `--verified`, which may be repeated or list its files with commas."""
    files = []
    for value in options.verified:
        if Path(value).expanduser().exists():  # A file's name may have a comma in it.
            files.append(value)
        else:
            files.extend(value.split(","))
    return files


def result_folder(options: Options, job_name: str) -> Path:
    """Returns `--out`, or else a new folder that is named after the job."""
    if options.out:
        return Path(options.out)
    return new_result_path(job_name)
