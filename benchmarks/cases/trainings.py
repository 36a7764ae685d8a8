"""The cases of the benchmark of methods. docs/methods.md describes the data's folder."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases.drawn_errors import from_rdatasets
from noisyjax import Dataset, load_dataset

_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_USUAL_NOISE = {"uniform": [0, 0.5], "pair": [0.4]}
# Tables of the rdatasets package, by name: the R package, the label, and columns that give it away.
_SURVEYS = {
    "Arrests": ("carData", "released"),
    "attrition": ("modeldata", "Attrition"),
    "Benefits": ("Ecdat", "ui"),
    "BEPS": ("carData", "vote"),
    "CollegeDistance": ("AER", "ethnicity"),
    "CPS1988": ("AER", "region"),
    "Fishing": ("Ecdat", "mode", "price", "catch"),
    "mlc_churn": ("modeldata", "churn"),
    "ResumeNames": ("AER", "call"),
    "SLID": ("carData", "language"),
    "SmokeBan": ("AER", "smoker"),
    "WVS": ("carData", "poverty"),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """Data and a recipe. Each level of each kind of noise is one cell. None means the default."""

    name: str
    load: Callable[[], Dataset]
    epochs: int | None
    noise: Mapping[str, Sequence[float]]
    rows: int | None = None
    learning_rate: float | None = None
    imbalance: float = 1
    shows_rarest: bool = False  # Whether the recall of the rarest class is reported.


def common(folder: Path) -> Iterator[Case]:
    """Thousands of rows at the default learning rate. `posterior_q` was designed on these."""
    features, tables = folder / "cifar10n/features.npz", folder / "tables"
    clean = partial(load_dataset, features)
    human = partial(clean, label_column="worst", clean_column="y_train")
    others = {"cifar_by_number": [0.4], "part_dependent": [0.4], "uniform": [0, 0.2, 0.5, 0.8]}
    yield Case("features", clean, 20, _USUAL_NOISE | others, 20_000)
    yield Case("features, people", human, 20, {"uniform": [0]}, 20_000)
    for epochs in (4, 20, 100):
        yield Case(f"few features, {epochs}", clean, epochs, _USUAL_NOISE, 4_000)
    long_tail = partial(_long_tail, features)
    yield Case("long tail", long_tail, 20, {"uniform": [0, 0.4]}, shows_rarest=True)
    yield Case("two classes", partial(clean, classes=["3", "5"]), 20, {"uniform": [0, 0.3]}, 4_000)
    yield Case("100 classes", partial(_pairs, features), 20, {"uniform": [0, 0.5]})
    digits = partial(load_dataset, "mnist_sample")
    yield Case("digits", digits, 4, {"uniform": [0, 0.8], "pair": [0.4]})
    letters = partial(load_dataset, tables / "letter.csv", label_column="letter")
    yield Case("letter", letters, 100, _USUAL_NOISE)
    columns: dict[str, Any] = {
        "label_column": "noisy",
        "clean_column": "clean",
        "text_column": "text",
    }
    news = partial(load_dataset, folder / "text/news.csv.gz", encoder=_TEXT_ENCODER, **columns)
    yield Case("news, people", news, 20, {"uniform": [0]})


def difficult(folder: Path) -> Iterator[Case]:
    """Few rows, slow learning, rare or overlapping classes. It was designed on these too."""
    features, tables = folder / "cifar10n/features.npz", folder / "tables"
    clean = partial(load_dataset, features)
    letters = partial(load_dataset, tables / "letter.csv", label_column="letter")
    yield Case("letter, 260 rows", letters, None, {"uniform": [0, 0.4]}, 260)
    yield Case("letter, 520 rows", letters, None, {"uniform": [0.1, 0.4]}, 520)
    for rows in (250, 500):
        yield Case(f"features, {rows} rows", clean, None, _USUAL_NOISE, rows)
    yield Case("features, slow", clean, 10, {"uniform": [0, 0.4]}, 3_000, learning_rate=3e-4)
    digits = partial(load_dataset, "mnist_sample")
    yield Case("digits, tail", digits, None, {"uniform": [0.6]}, imbalance=10, shows_rarest=True)
    cats_and_dogs = partial(_ninety_five_to_five, features, classes=["3", "5"])
    yield Case("two classes, 95 to 5", cats_and_dogs, 20, {"uniform": [0, 0.2]}, shows_rarest=True)
    wine = partial(load_dataset, tables / "wine.csv", label_column="quality")
    yield Case("wine", wine, 20, _USUAL_NOISE)


def unseen(folder: Path) -> Iterator[Case]:
    """Data on which no choice was made."""
    fashion, tables = folder / "fashion-mnist", folder / "tables"
    clothes = partial(load_dataset, fashion)
    clean_and_noisy = {"uniform": [0, 0.3]}
    yield Case("fashion", clothes, 10, _USUAL_NOISE, 5_000)
    yield Case("fashion, 250 rows", clothes, None, clean_and_noisy, 250)
    yield Case("fashion, slow", clothes, 5, clean_and_noisy, 5_000, learning_rate=6e-4)
    yield Case(
        "fashion, tail", clothes, 10, clean_and_noisy, 3_000, imbalance=20, shows_rarest=True
    )
    coats_and_shirts = partial(_ninety_five_to_five, fashion, classes=["4", "6"])
    yield Case("fashion, 95 to 5", coats_and_shirts, 5, {"uniform": [0, 0.2]}, shows_rarest=True)
    telco = partial(load_dataset, tables / "telco.csv", label_column="Churn")
    yield Case("telco, 500 rows", telco, None, clean_and_noisy, 500)
    columns: dict[str, Any] = {"label_column": "label", "text_column": "text"}
    questions = folder / "text/banking77.csv.gz"
    banking = partial(load_dataset, questions, encoder=_TEXT_ENCODER, **columns)
    yield Case("banking, 770 rows", banking, None, clean_and_noisy, 770)


def overlapping(_folder: Path) -> Iterator[Case]:
    """Tables whose features say little of their classes. No choice was made on them."""
    for name, features, labels in from_rdatasets(_SURVEYS):
        load = partial(load_dataset, features.assign(label=labels))
        yield Case(name, load, None, {"pair": [0, 0.2, 0.4]})


def _long_tail(path: Path) -> Dataset:
    """From 2,500 rows of the first class down to 50 of the last. The test rows stay balanced."""
    arrays = np.load(path)
    x, y, sizes = arrays["x_train"], arrays["y_train"], np.geomspace(2500, 50, 10).astype(int)
    rows = _first_rows(y, sizes)
    return Dataset.from_arrays(x[rows], y[rows], arrays["x_test"], arrays["y_test"])


def _ninety_five_to_five(path: Path, classes: Sequence[str]) -> Dataset:
    """Two classes, of which the second has a twentieth of the training and of the test rows."""
    data = load_dataset(path, classes=classes)
    assert data.x_test is not None and data.y_test is not None
    train, test = _first_rows(data.y, [3800, 200]), _first_rows(data.y_test, [950, 50])
    return Dataset.from_arrays(data.x[train], data.y[train], data.x_test[test], data.y_test[test])


def _first_rows(labels: np.ndarray, sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Returns the first rows of each class, as many as its size."""
    return np.concatenate([np.flatnonzero(labels == k)[:size] for k, size in enumerate(sizes)])


def _pairs(path: Path) -> Dataset:
    """Two images' first 96 features side by side. The class is the pair of their classes."""
    arrays = np.load(path)

    def paired(split: str) -> tuple[np.ndarray, np.ndarray]:
        x, y = arrays[f"x_{split}"][:20_000, :96], arrays[f"y_{split}"][:20_000].astype(int)
        return x.reshape(-1, 192), 10 * y[::2] + y[1::2]

    return Dataset.from_arrays(*paired("train"), *paired("test"))
