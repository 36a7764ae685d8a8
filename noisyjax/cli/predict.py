"""`noisyjax predict`: labels new data with a saved model."""

from pathlib import Path

import pandas as pd
from absl.flags import DEFINE_string

from noisyjax import InputError, load_model
from noisyjax.cli import shared_flags
from noisyjax.cli.command import Command, Flag, Options
from noisyjax.cli.running import new_result_path
from noisyjax.storage.spreadsheet import write_csv

_USAGE = """\
Labels new data with a model that an audit or a sweep saved.

Usage:
  noisyjax predict --model=results/mine/model.npz --dataset=new_photos/"""

_FLAG_GROUPS = {
    "Most used": [
        Flag(DEFINE_string, "model", None, "The model's .npz file."),
        Flag(
            DEFINE_string, "dataset", None, "An image, a folder of them, a table or an .npy file."
        ),
        Flag(DEFINE_string, "out", None, "A new CSV file. Default: one under results/."),
    ],
    "Other flags": [
        Flag(DEFINE_string, "encoder", None, "Where the model's encoder is now, if it has moved."),
        shared_flags.SHEET,
        shared_flags.ENCODING,
        shared_flags.PROGRESS,
    ],
}

_ROWS_SHOWN = 10


def _predict(options: Options) -> None:
    """Writes a prediction for each row, and prints the first few."""
    if not options.model or not options.dataset:
        raise InputError("Give --model and --dataset.")
    if options.out:
        out = Path(options.out).expanduser()
    else:
        out = new_result_path("predictions", ".csv")
    if out.exists():
        raise InputError(f"{out} exists. Give a new file as --out.")

    model = load_model(options.model, encoder=options.encoder)
    predictions = model.predictions(
        options.dataset, sheet=options.sheet, encoding=options.encoding, progress=options.progress
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    # As objects, labels that are numbers keep all their digits.
    write_csv(out, predictions.astype({"label": object}))
    _print_predictions(predictions)
    print(f"\nEvery row: {out}")


def _print_predictions(predictions: pd.DataFrame) -> None:
    """Prints a warning for each kind of problem, and then the first rows that have a label."""
    labelled = predictions[predictions["label"].notna()]
    unlabelled_count = len(predictions) - len(labelled)
    if unlabelled_count:
        print(
            f"Warning: {unlabelled_count:,} files or rows get no label. The column problem says "
            "why."
        )
    problems = labelled["problem"].dropna()
    if not problems.empty:
        print(
            f"Warning: {len(problems):,} of {len(labelled):,} rows have a problem, so their labels "
            f"may be wrong, however probable they seem. For example, {problems.iloc[0]}. "
            "The column problem names each."
        )
    first_rows = labelled.head(_ROWS_SHOWN).drop(columns="problem")
    print(first_rows.to_string(index=False, formatters={"probability": "{:.3f}".format}))


COMMAND = Command(
    name="predict",
    usage=_USAGE,
    flag_groups=_FLAG_GROUPS,
    epilogue="docs/how-to/photos.md says more.",
    job=_predict,
)
