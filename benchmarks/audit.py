"""The audit beside cleanlab, in the same run and on the same labels.

    python -m benchmarks.audit --tables --cifar10n=features.npz --mnist=path/to/mnist

cleanlab gets five-fold probabilities from scikit-learn: a one-layer network for the large sets, and
for tables the best of three classifiers by held-out log loss. Its time includes that training.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import noisyjax
from benchmarks import cleanlab_peer
from benchmarks.cleanlab_peer import Row
from noisyjax.audit.calibration import Predictors, Z, share_interval
from noisyjax.audit.crossfit import CrossFit
from noisyjax.audit.evidence import score_labels

FLAGS = flags.FLAGS
flags.DEFINE_bool("tables", False, "scikit-learn's digits and wine, over five seeds.")
flags.DEFINE_string("cifar10n", None, "An archive of x_train, y_train and CIFAR-10N's labels.")
flags.DEFINE_string("mnist", None, "A folder of MNIST's IDX files.")

_VERIFIED = 500
_DRAWS = 1000


def _corrupt(y: np.ndarray, level: float, seed: int, pair: bool = False) -> np.ndarray:
    random, classes, y = np.random.default_rng(seed), y.max() + 1, y.copy()
    rows = random.permutation(len(y))[: round(level * len(y))]
    y[rows] = (y[rows] + (1 if pair else random.integers(1, classes, len(rows)))) % classes
    return y


def _ours(wrong: np.ndarray, *data: Any, **options: Any) -> Row:
    started = time.perf_counter()
    result = noisyjax.run_audit(*data, progress=False, **options)
    seconds, rows = time.perf_counter() - started, result.labels.sort_index()
    low, high = result.summary["noise_rate_interval"]
    row = cleanlab_peer.scores(wrong, rows["flagged"].to_numpy() == 1, rows["p_wrong"].to_numpy())
    return row | {"share": result.summary["noise_rate"], "low": low, "high": high, "s": seconds}


def _tables(folder: Path) -> Iterator[tuple[str, str, Row]]:
    models = (
        LogisticRegression(C=0.1),
        CalibratedClassifierCV(SVC(), ensemble=False),
        cleanlab_peer.network(),
    )
    for name, load in (("digits", datasets.load_digits), ("wine", datasets.load_wine)):
        x, truth = load(return_X_y=True)
        for seed in range(5):
            y = _corrupt(truth, 0.1, seed)
            pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(folder / "t.csv", index=False)
            yield name, "noisyjax", _ours(y != truth, folder / "t.csv")
            scaled = (make_pipeline(StandardScaler(), model) for model in models)
            yield name, "cleanlab", cleanlab_peer.audit(y != truth, x, y, *scaled)[0]


def _mnist() -> Iterator[tuple[str, str, Row]]:
    data = noisyjax.load_dataset(FLAGS.mnist)
    pixels = data.x[:].reshape(len(data.x), -1) / np.float32(255)
    for name, level, pair in (("MNIST uniform", 0.2, False), ("MNIST pair", 0.4, True)):
        y = _corrupt(data.y, level, 0, pair)
        yield name, "noisyjax", _ours(y != data.y, data.x[:], y)
        row, p = cleanlab_peer.audit(y != data.y, pixels, y, cleanlab_peer.network())
        yield name, "cleanlab", row
        yield name, "noisyjax, same probabilities", _ours(y != data.y, None, y, probabilities=p)


def _cifar10n(folder: Path) -> Iterator[tuple[str, str, Row]]:
    arrays = np.load(FLAGS.cifar10n)
    x, truth = arrays["x_train"], arrays["y_train"]
    for name in ("aggregate", "random1", "worst", "y_train"):
        y, out = arrays[name].astype(int), folder / name
        wrong = y != truth
        yield name, "noisyjax", _ours(wrong, x, y, out=out)
        row, p = cleanlab_peer.audit(
            wrong, (x / x.std()).astype(np.float32), y, cleanlab_peer.network()
        )
        yield name, "cleanlab", row
        yield name, "noisyjax, same probabilities", _ours(wrong, None, y, probabilities=p)
        for seed in range(5):
            rows = np.random.default_rng(seed).choice(len(y), _VERIFIED, replace=False)
            verified = pd.DataFrame({"id": rows, "label": truth[rows]})
            yield name, "noisyjax, 500 verified", _ours(wrong, x, y, out=out, verified=verified)
        _coverage(name, x, y, wrong)


def _coverage(name: str, x: np.ndarray, y: np.ndarray, wrong: np.ndarray) -> None:
    """How often the interval holds the true share, and its width beside Wilson's."""
    data, groups = noisyjax.Dataset.from_arrays(x, y), np.arange(len(y))
    members = CrossFit(data, groups, None, noisyjax.Training(), 5, 0).train(None, False)
    predictors, random, draws = (
        Predictors.of(score_labels(members, y, False)),
        np.random.default_rng(0),
        [],
    )
    for _ in range(_DRAWS):
        rows = random.choice(len(y), _VERIFIED, replace=False)
        _, low, high = share_interval(predictors, rows, wrong[rows])
        spread = np.sqrt(_VERIFIED * wrong[rows].var() + Z**2 / 4) / (_VERIFIED + Z**2)
        draws.append((low <= wrong.mean() <= high, high - low, 2 * Z * spread))
    covered, width, alone = np.mean(draws, axis=0)
    print(f"{name}: covered {covered:.1%}, width {width:.4f}, from the rows alone {alone:.4f}")


def main(_: list[str]) -> None:
    """Prints a table for each chosen group of data sets."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with tempfile.TemporaryDirectory() as scratch:
        groups = {
            "tables": _tables(Path(scratch)),
            "cifar10n": _cifar10n(Path(scratch)),
            "mnist": _mnist(),
        }
        for group in (rows for flag, rows in groups.items() if FLAGS[flag].value):
            table = pd.DataFrame({"data": data, "by": by} | row for data, by, row in group)
            means = table.groupby(["data", "by"], sort=False).mean()
            print(means.to_string(float_format="{:.3f}".format, na_rep=""), end="\n\n", flush=True)


if __name__ == "__main__":
    app.run(main)
