"""Sweeps accuracy against label noise, over levels, seeds and methods.

    python -m experiments.sweep
    python -m experiments.sweep --dataset=mine.npz --noise=pair --noise_levels=0,0.2,0.4

docs/sweep.md explains every flag. Presets for --experiment:
"""

import dataclasses
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import app, flags, logging

import noisyjax
from experiments.presets import PRESETS, Preset
from noisyjax import Ambiguity, Grid, InputError, Training
from noisyjax.core.methods import METHODS
from noisyjax.errors import check_choice
from noisyjax.models.architectures import ARCHITECTURES
from noisyjax.report import tables
from noisyjax.sampling import NOISE_KINDS

__doc__ = (__doc__ or "") + "".join(f"\n    {name:16}{p.about}" for name, p in PRESETS.items())
FLAGS = flags.FLAGS
_MOST_FAILURES = 5

flags.DEFINE_string("experiment", None, "A preset from the list above. Other flags override it.")
flags.DEFINE_string("out", None, "The result folder. Default: a new one under results/.")
flags.DEFINE_bool("save_models", False, "Keep each run's trained model.")
flags.DEFINE_integer("wave_width", None, "Runs per device at a time. Default: suits the device.")
flags.DEFINE_bool("progress", True, "Show a progress bar.")

flags.DEFINE_string("dataset", "mnist_sample", "An IDX folder, an .npz file or a TFDS name.")
flags.DEFINE_string("extra_dataset", None, "A second, noisy source. --dataset is then trusted.")
flags.DEFINE_string("label_column", None, "The array of labels that are already noisy.")
flags.DEFINE_string("clean_column", None, "The array of true labels for the same rows.")
flags.DEFINE_string("split", "train", "The training rows: a TFDS split, or such as train[:5000].")
flags.DEFINE_list("classes", None, "Keep only these classes of --dataset.")
flags.DEFINE_integer("image_size", None, "Bring images to this many pixels a side.")

flags.DEFINE_list("methods", None, f"Of {', '.join(METHODS)}. Default: the first three.")
flags.DEFINE_list("noise", None, f"Of {', '.join(NOISE_KINDS)} or CSV paths. Default: uniform.")
flags.DEFINE_list("noise_levels", None, "Shares of labels to corrupt. Default: 0,0.3,0.6,0.8.")
flags.DEFINE_list("seeds", None, "Default: 0,1,2.")
flags.DEFINE_list("train_size", None, "Untrusted rows, besides the clean ones. Default: all.")
flags.DEFINE_list("clean_size", None, "Rows that keep their true label and are trusted.")
flags.DEFINE_string("clean_use", Grid.clean_use, "For clean rows: estimate, train or both.")
flags.DEFINE_list("alpha", None, "top_down's weight on the given label. Default: 0.5.")
flags.DEFINE_list("gamma", None, "The weight of an untrusted row's loss. Default: 1.")
flags.DEFINE_list("penalty", None, "The strength of learned_q's penalty. Default: 0.7 / classes.")

flags.DEFINE_string("model", None, f"One of {', '.join(ARCHITECTURES)}. Default: suits the data.")
flags.DEFINE_float("epochs", None, "Passes over the rows. Default: 4, and at least 250 steps.")
flags.DEFINE_integer("steps", None, "Training steps, in place of --epochs.")
flags.DEFINE_integer("batch_size", Training.batch_size, "Rows per step.")
flags.DEFINE_float("learning_rate", None, "AdamW's peak rate. Default: suits the model.")
flags.DEFINE_string("schedule", Training.schedule, "cosine (with warm-up) or constant.")
flags.DEFINE_float("weight_decay", Training.weight_decay, "AdamW's weight decay.")
flags.DEFINE_bool("standardise", Training.standardise, "Scale inputs to mean 0, variance 1.")
flags.DEFINE_integer("crop", Training.crop, "Shift training images by up to so many pixels.")
flags.DEFINE_bool("flip", Training.flip, "Mirror training images at random.")
flags.DEFINE_integer("evaluations", Training.evaluations, "Points on a learning curve.")
flags.DEFINE_string("release", None, "When learned_q frees Q: a share of the steps, or plateau.")
flags.DEFINE_string("penalty_kind", Training.penalty_kind, "For learned_q: trace or decay.")

flags.DEFINE_string("ambiguous", None, "List the ambiguous rows of this split: train or test.")
flags.DEFINE_float("ambiguous_top", Ambiguity.top, "Their top probability is at most this,")
flags.DEFINE_float("ambiguous_second", Ambiguity.second, "and their second at least this.")


def _typed(word: str) -> int | float | str:
    """The number that a word spells. Other words stay text, for the library to accept or refuse."""
    for kind in (int, float):
        try:
            return kind(word)
        except ValueError:
            continue
    return word


def _size(word: str) -> int | float | str | None:
    return None if word == "all" else _typed(word)


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["noise_levels", "seeds", "alpha", "gamma", "penalty", "release"], _typed),
    **dict.fromkeys(["train_size", "clean_size"], _size),
}


def _from_flags(settings: type) -> dict[str, Any]:
    """The flags that were set, among the fields of a dataclass."""
    values = {}
    for field in dataclasses.fields(settings):
        value, parse = FLAGS[field.name].value, _PARSERS.get(field.name, lambda word: word)
        if value is not None:
            values[field.name] = (
                list(map(parse, value)) if isinstance(value, list) else parse(value)
            )
    return values


def _apply_preset() -> Preset | None:
    """Sets the preset's flags, except those that the user gave."""
    if FLAGS.experiment is None:
        return None
    check_choice("experiment", FLAGS.experiment, PRESETS)
    preset = PRESETS[FLAGS.experiment]
    if preset.needs_extra and FLAGS.extra_dataset is None:
        raise InputError(f"{FLAGS.experiment} needs its extra images. Give --extra_dataset.")
    given = {name for name in FLAGS if FLAGS[name].present}
    if given & {"epochs", "steps"}:
        given |= {"epochs", "steps"}
    words = preset.flags.split() + ([] if "dataset" in given else preset.source_flags.split())
    FLAGS(["", *(word for word in words if word[2:].partition("=")[0] not in given)])
    return preset


def _load() -> tuple[noisyjax.Dataset, noisyjax.Dataset | None]:
    """The main and the extra data set. The label columns belong to whichever is noisy."""
    columns = {"label_column": FLAGS.label_column, "clean_column": FLAGS.clean_column}
    main = {"split": FLAGS.split, "classes": FLAGS.classes, "image_size": FLAGS.image_size}
    if FLAGS.extra_dataset is None:
        return noisyjax.load_dataset(FLAGS.dataset, **main, **columns), None
    extra = noisyjax.load_dataset(FLAGS.extra_dataset, image_size=FLAGS.image_size, **columns)
    return noisyjax.load_dataset(FLAGS.dataset, **main), extra


def _new_folder() -> Path:
    first = folder = Path("results", time.strftime(f"{FLAGS.experiment or 'sweep'}-%Y%m%d-%H%M%S"))
    while folder.exists():
        folder = folder.with_name(f"{first.name}-{time.time_ns()}")
    return folder


def _print(result: noisyjax.SweepResult, preset: Preset | None) -> None:
    table, folder = result.table(), result.folder
    assert folder is not None
    failures = tables.failures(table)
    for note in result.config["notes"]:
        print(f"Note: {note}")
    if len(failures) < len(table):
        print("\nMean test accuracy (%) at each noise level:\n")
        print(tables.overview(table).to_string(index=False))
    if failures:
        print(f"\n{len(failures)} of {len(table)} runs failed, and are left out of the means:")
        print(*failures[:_MOST_FAILURES], sep="\n")
    print(f"\nReport:  {folder / 'report.html'}\nResults: {folder / 'results.csv'}")
    print(f"Plots:   {folder / (preset.shows if preset else 'plots')}")
    if FLAGS.ambiguous:
        print(f"Ambiguous rows ({table['ambiguous_rows'].sum()}): {folder / 'ambiguous.csv'}")
    if FLAGS.save_models:
        print(f"Models:  {folder / 'models'}")


def _sweep(argv: list[str]) -> None:
    if len(argv) > 1:
        raise InputError(f"Unexpected argument {argv[1]!r}. Write lists like --seeds=0,1,2.")
    own_model = FLAGS.model is not None
    preset = _apply_preset()
    grid, training = Grid(**_from_flags(Grid)), Training(**_from_flags(Training))
    ambiguity = None
    if FLAGS.ambiguous is not None:
        thresholds = {"top": FLAGS.ambiguous_top, "second": FLAGS.ambiguous_second}
        ambiguity = Ambiguity(split=FLAGS.ambiguous, **thresholds)
    dataset, extra = _load()
    if not own_model and dataset.x.ndim != 4:
        FLAGS.model = None  # A preset's CNN cannot read features.
    result = noisyjax.run_sweep(
        dataset,
        grid,
        training,
        model=FLAGS.model,
        extra_dataset=extra,
        ambiguity=ambiguity,
        out=FLAGS.out or _new_folder(),
        save_models=FLAGS.save_models,
        reference=preset.reference if preset else None,
        wave_width=FLAGS.wave_width,
        progress=FLAGS.progress,
    )
    _print(result, preset)


def main(argv: list[str]) -> None:
    """Runs the sweep. A user's mistake ends it with one line and no traceback."""
    if not FLAGS["verbosity"].present:
        logging.set_verbosity(logging.WARNING)  # JAX narrates its search for devices.
    try:
        _sweep(argv)
    except (InputError, OSError) as error:
        print("Error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print(
            "Stopped. To go on from the finished runs, give their folder as --out.", file=sys.stderr
        )
        sys.exit(130)


if __name__ == "__main__":
    app.run(main)
