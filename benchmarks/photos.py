"""The audit of a folder of photos beside cleanlab, and the encoder beside PyTorch.

    python -m benchmarks.photos --table=cifar10n/train.csv

The table has the columns path, clean and random1. Its first rows are copied into class folders.
The audits are whole commands, the first with empty caches, and cleanlab gets their embeddings.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn.linear_model import LogisticRegression

import noisyjax
from benchmarks.peers import cleanlab_peer
from benchmarks.scaling import measure
from noisyjax.data.encoders.pretrained import DEFAULT_ENCODER, DEFAULT_SIZE, Encoder
from noisyjax.devices import local_devices

FLAGS = flags.FLAGS
flags.DEFINE_string("table", None, "CIFAR-10N's labels. Without it, only the encoder is timed.")
flags.DEFINE_integer("rows", 5000, "Images to audit.")
flags.DEFINE_string("encoder", DEFAULT_ENCODER, "The encoder to time.")
flags.DEFINE_integer("image_size", DEFAULT_SIZE, "Its images' side.")

_IMAGES, _ROUNDS = 96, 5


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
    models = [*(LogisticRegression(C=c) for c in (1e-3, 3e-3, 1e-2)), cleanlab_peer.network()]
    scores = {
        "noisyjax": cleanlab_peer.scores(wrong, ours["flagged"] == 1, ours["p_wrong"]),
        "cleanlab": cleanlab_peer.audit(wrong, x, data.y, *models)[0],
    }
    print(pd.DataFrame(scores).T.to_string(float_format="{:.3f}".format, na_rep=""))


def _encoders() -> None:
    import torch
    import transformers

    size = FLAGS.image_size
    encode, batch = Encoder(FLAGS.encoder, size).compile()
    count = -(-_IMAGES // batch) * batch
    images = np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    theirs = transformers.AutoModel.from_pretrained(FLAGS.encoder).to(device)

    def pytorch(x: np.ndarray) -> object:
        with torch.inference_mode():  # The permuted tensor is channels-last.
            return theirs(
                torch.tensor(x, device=device).permute(0, 3, 1, 2) / 255
            ).pooler_output.cpu()

    sides: dict[str, tuple[Callable[[np.ndarray], object], int]]
    sides = {"noisyjax": (lambda x: np.asarray(encode(x)), batch)}
    sides |= {f"PyTorch, batch {n}": (pytorch, n) for n in (batch, 32)}
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + _ROUNDS):
        for name, (work, step) in sides.items():
            started = time.perf_counter()
            for start in range(0, count, step):
                work(images[start : start + step])
            rates[name].append(count / (time.perf_counter() - started))
    print(f"{FLAGS.encoder} at {size} pixels, images a second:")
    print(pd.DataFrame(rates)[1:].median().to_string(float_format="{:.1f}".format))


def main(_: list[str]) -> None:
    """Prints the times and the scores."""
    logging.set_verbosity(logging.WARNING)
    local_devices()
    if FLAGS.table:
        with tempfile.TemporaryDirectory() as scratch:
            _audits(Path(FLAGS.table), Path(scratch))
    _encoders()


if __name__ == "__main__":
    app.run(main)
