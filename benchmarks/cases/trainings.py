"""The cases of the benchmark of methods. docs/methods.md describes the data's folder."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax import Dataset, load_dataset

_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclasses.dataclass(frozen=True)
class Case:
    """Data and a length of training. Each level of each kind of noise is one cell."""

    name: str
    load: Callable[[], Dataset]
    epochs: int
    noise: Mapping[str, Sequence[float]]
    rows: int | None = None


def development(folder: Path) -> Iterator[Case]:
    """The cases on which `posterior_q` was designed."""
    features, tables = folder / "cifar10n/features.npz", folder / "tables"
    clean = partial(load_dataset, features)
    human = partial(clean, label_column="worst", clean_column="y_train")
    usual = {"uniform": [0, 0.5], "pair": [0.4]}
    others = {"cifar_by_number": [0.4], "part_dependent": [0.4], "uniform": [0, 0.2, 0.5, 0.8]}
    yield Case("features", clean, 20, usual | others, 20_000)
    yield Case("features, people", human, 20, {"uniform": [0]}, 20_000)
    for epochs in (4, 20, 100):
        yield Case(f"few features, {epochs}", clean, epochs, usual, 4_000)
    yield Case("long tail", partial(_long_tail, features), 20, {"uniform": [0, 0.4]})
    yield Case("two classes", partial(clean, classes=["3", "5"]), 20, {"uniform": [0, 0.3]}, 4_000)
    yield Case("100 classes", partial(_pairs, features), 20, {"uniform": [0, 0.5]})
    digits = partial(load_dataset, "mnist_sample")
    yield Case("digits", digits, 4, {"uniform": [0, 0.8], "pair": [0.4]})
    letters = partial(load_dataset, tables / "letter.csv", label_column="letter")
    yield Case("letter", letters, 100, usual)
    columns: dict[str, Any] = {
        "label_column": "noisy",
        "clean_column": "clean",
        "text_column": "text",
    }
    news = partial(load_dataset, folder / "text/news.csv.gz", encoder=_TEXT_ENCODER, **columns)
    yield Case("news, people", news, 20, {"uniform": [0]})


def unseen(folder: Path) -> Iterator[Case]:
    """Data on which no choice was made."""
    usual = {"uniform": [0, 0.5], "pair": [0.4]}
    yield Case("fashion", partial(load_dataset, folder / "fashion-mnist"), 10, usual, 5_000)
    wine = partial(load_dataset, folder / "tables/wine.csv", label_column="quality")
    yield Case("wine", wine, 20, usual)


def _long_tail(path: Path) -> Dataset:
    """From 2,500 rows of the first class down to 50 of the last. The test rows stay balanced."""
    arrays = np.load(path)
    x, y, sizes = arrays["x_train"], arrays["y_train"], np.geomspace(2500, 50, 10).astype(int)
    rows = np.concatenate([np.flatnonzero(y == k)[:size] for k, size in enumerate(sizes)])
    return Dataset.from_arrays(x[rows], y[rows], arrays["x_test"], arrays["y_test"])


def _pairs(path: Path) -> Dataset:
    """Two images' first 96 features side by side. The class is the pair of their classes."""
    arrays = np.load(path)

    def paired(split: str) -> tuple[np.ndarray, np.ndarray]:
        x, y = arrays[f"x_{split}"][:20_000, :96], arrays[f"y_{split}"][:20_000].astype(int)
        return x.reshape(-1, 192), 10 * y[::2] + y[1::2]

    return Dataset.from_arrays(*paired("train"), *paired("test"))
