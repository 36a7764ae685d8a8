"""Labels new data with a saved model.

    python -m experiments.predict --model=results/mine/model.npz --dataset=new_photos/

docs/how-to/photos.md explains every flag.
"""

from pathlib import Path

from absl import app, flags

import noisyjax
from experiments import command
from noisyjax.storage.spreadsheet import write_csv

FLAGS = flags.FLAGS
flags.DEFINE_string("model", None, "A model that an audit or a sweep saved.")
flags.DEFINE_string("dataset", None, "An image, a folder of images, a table or an .npy array.")
flags.DEFINE_string("encoder", None, "Where the model's encoder is now, if it has moved.")
flags.DEFINE_string("out", None, "A new CSV file. Default: one under results/.")
flags.DEFINE_bool("progress", True, "Show a progress bar.")

_TOP = 10


def _predict() -> None:
    if not FLAGS.model or not FLAGS.dataset:
        raise noisyjax.InputError("Give --model and --dataset.")
    out = Path(FLAGS.out).expanduser() if FLAGS.out else command.new_path("predictions", ".csv")
    if out.exists():
        raise noisyjax.InputError(f"{out} exists. Give a new file as --out.")
    model = noisyjax.load_model(FLAGS.model, encoder=FLAGS.encoder)
    table = model.predictions(FLAGS.dataset, progress=FLAGS.progress)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out, table.astype({"label": object}))  # No digit of a label is rounded away.
    read = table[table["label"].notna()]
    if skipped := len(table) - len(read):
        print(f"Warning: {skipped:,} files or rows get no label. The column problem says why.")
    if len(problems := read["problem"].dropna()):
        print(
            f"Warning: {len(problems):,} of {len(read):,} rows have a problem, so their labels are "
            f"less sure. For example, {problems.iloc[0]}. The column problem names each."
        )
    top = read.head(_TOP).drop(columns="problem")
    print(top.to_string(index=False, formatters={"probability": "{:.3f}".format}))
    print(f"\nEvery row: {out}")


def main(argv: list[str]) -> None:
    """Predicts."""
    command.run(_predict, argv)


if __name__ == "__main__":
    app.run(main)
