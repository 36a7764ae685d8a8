"""The encoders beside the same weights in PyTorch and in ONNX Runtime, in float32.

    python -m benchmarks.encoders --texts=news.csv.gz

Photos are JPEG files of 640 x 480 pixels, which every side decodes in the same threads. Texts are
tokenised, and the peers sort them by length, as sentence-transformers does. Each peer counts with
the better of two batch sizes. Loading and compiling are not timed.
"""

import io
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
import transformers
from absl import app, flags, logging
from PIL import Image

from benchmarks.peers.contenders import seconds
from noisyjax.data.encoders import text
from noisyjax.data.encoders.hub import find_files
from noisyjax.data.encoders.pretrained import DEFAULT_ENCODER, DEFAULT_SIZE, Encoder
from noisyjax.data.images.content_cache import in_parallel
from noisyjax.data.images.decode import read_square
from noisyjax.devices import local_devices

FLAGS = flags.FLAGS
flags.DEFINE_string("texts", None, "A table with a column text. Without it, only photos are timed.")
flags.DEFINE_integer("rounds", 5, "Turns that each side takes.")

_PHOTOS, _TEXTS, _BATCH_SIZES = 64, 256, (8, 32)


class _Photos(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[0](x.permute(0, 3, 1, 2) / 255).pooler_output


class _Texts(torch.nn.Sequential):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        present = ids >= 0
        found = self[0](ids.clamp(0), attention_mask=present.long()).last_hidden_state
        return (found * present[..., None]).sum(1) / present.sum(1, keepdim=True)


def _peers(model: torch.nn.Module, example: np.ndarray, free: list[int]) -> dict[str, Callable]:
    """PyTorch and ONNX Runtime as functions of one array, of any length along the `free` axes."""
    options = {"input_names": ["x"], "dynamic_axes": {"x": free}, "dynamo": False}
    torch.onnx.export(model.eval(), torch.from_numpy(example), file := io.BytesIO(), **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), settings)
    return {
        "PyTorch": torch.inference_mode()(lambda x: model(torch.from_numpy(x)).numpy()),
        "ONNX Runtime": lambda x: session.run(None, {"x": x})[0],
    }


def _report(title: str, count: int, ours: Callable, peers: dict, through: Callable) -> None:
    sides = {("noisyjax", 0): ours}
    sides |= {(name, n): partial(through, x, n) for name, x in peers.items() for n in _BATCH_SIZES}
    turns = [{key: seconds(work) for key, work in sides.items()} for _ in range(1 + FLAGS.rounds)]
    rates = (count / pd.DataFrame(turns)[1:].median()).groupby(lambda key: key[0]).max()
    table = pd.DataFrame({"a second": rates, "our ratio": rates["noisyjax"] / rates})
    print(title, table.round(2), sep="\n", flush=True)


def _jpeg(seed: int) -> bytes:
    coarse = np.random.default_rng(seed).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((640, 480)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _photos() -> None:
    files = [*map(_jpeg, range(_PHOTOS))]

    def through(encode: Callable, size: int) -> None:
        images: Any = in_parallel(partial(read_square, size=DEFAULT_SIZE, levels={}), files)
        while batch := [*itertools.islice(images, size)]:
            np.asarray(encode(np.resize(batch, (size, *batch[0].shape))))

    model = _Photos(transformers.AutoModel.from_pretrained(DEFAULT_ENCODER))
    peers = _peers(model, np.zeros((2, DEFAULT_SIZE, DEFAULT_SIZE, 3), np.uint8), [0])
    ours = partial(through, *Encoder(DEFAULT_ENCODER, DEFAULT_SIZE).compile())
    _report(f"Photos, by {DEFAULT_ENCODER}", _PHOTOS, ours, peers, through)


def _texts(texts: Sequence[str]) -> None:
    encoder = text.TextEncoder(find_files(text.DEFAULT_TEXT_ENCODER, text.FILES, ""))

    def through(encode: Callable, size: int) -> None:
        tokens = (x.ids[: text.WINDOW_TOKENS] for x in encoder.tokenizer.encode_batch(texts))
        ordered = iter(sorted(tokens, key=len))
        while batch := [*itertools.islice(ordered, size)]:
            encode(np.array([ids + [-1] * (len(batch[-1]) - len(ids)) for ids in batch]))

    def ours() -> None:
        list(encoder.embed(texts, text.WINDOW_TOKENS))

    model = _Texts(transformers.AutoModel.from_pretrained(text.DEFAULT_TEXT_ENCODER))
    peers = _peers(model, np.array([[5, 6, 7], [5, 6, -1]]), [0, 1])
    _report(f"Texts, by {text.DEFAULT_TEXT_ENCODER}", len(texts), ours, peers, through)


def main(_: list[str]) -> None:
    """Prints a table for each encoder."""
    logging.set_verbosity(logging.WARNING)
    local_devices()
    _photos()
    if FLAGS.texts:
        _texts(pd.read_csv(FLAGS.texts)["text"].head(_TEXTS).tolist())


if __name__ == "__main__":
    app.run(main)
