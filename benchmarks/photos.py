"""The audit of a folder of photos beside cleanlab.

    python -m benchmarks.photos --table=cifar10n/train.csv

The table has the columns path, clean and random1. Its first rows are copied into class folders.
The audits are whole commands, the first with empty caches, and cleanlab gets their embeddings.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from absl import app, flags, logging
from sklearn.linear_model import LogisticRegression

import noisyjax
from benchmarks.peers import cleanlab_peer
from benchmarks.scaling import measure

FLAGS = flags.FLAGS
flags.DEFINE_string("table", None, "CIFAR-10N's labels.", required=True)
flags.DEFINE_integer("rows", 5000, "Images to audit.")


def _audits(table: Path, scratch: Path) -> None:
    rows = pd.read_csv(table).head(FLAGS.rows)
    rows.index = rows["random1"] + "/" + rows["path"].str.rpartition("/")[2]
    for id_, path in rows["path"].items():
        (scratch / "photos" / id_).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(table.parent / path, scratch / "photos" / id_)
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    for name in ("first", "second"):
        seconds, gigabytes = measure(
            "audit", f"--dataset={scratch / 'photos'}", f"--out={scratch / name}"
        )
        print(f"The {name} audit: {seconds:.1f} s, {gigabytes:.2f} GB")

    data = noisyjax.load_dataset(scratch / "photos", progress=False)
    wrong = (rows["clean"] != rows["random1"])[data.ids].to_numpy()
    ours = pd.read_csv(scratch / "first/labels.csv", index_col="id").loc[data.ids]
    x = (data.x[:] - data.x[:].mean(0)) / data.x[:].std(0)
    models = [LogisticRegression(C=c) for c in (1e-3, 3e-3, 1e-2)]
    models.append(cleanlab_peer.network())
    scores = {
        "noisyjax": cleanlab_peer.scores(wrong, ours["flagged"] == 1, ours["p_wrong"]),
        "cleanlab": cleanlab_peer.audit(wrong, x, data.y, *models),
    }
    print(pd.DataFrame(scores).T.to_string(float_format="{:.3f}".format, na_rep=""))


def main(_: list[str]) -> None:
    """Prints the times and the scores."""
    logging.set_verbosity(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        _audits(Path(FLAGS.table), Path(scratch))


if __name__ == "__main__":
    app.run(main)
