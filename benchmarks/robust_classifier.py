"""`RobustClassifier` beside its own estimator and cleanlab's `CleanLearning`, on ten tables.

    python -m benchmarks.robust_classifier

Each is fitted to three fifths of a table, and scored on the true labels of the rest. The
estimator is also fitted without exactly the flipped rows, which shows what there is to gain.
"""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from cleanlab.classification import CleanLearning
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benchmarks.cases import drawn_errors
from benchmarks.cases.errors import flipped
from noisyjax.sklearn import RobustClassifier

FLAGS = flags.FLAGS
flags.DEFINE_integer("seeds", 2, "Splits of each table, each with its own errors.")

# `RobustClassifier` was not designed on these.
_TABLES = (
    "SwissLabor",
    "Carseats",
    "two_class_dat",
    "Computers",
    "Pima.te",
    "synth.te",
    "Mroz",
    "Salaries",
    "ais",
    "iris",
)
_ESTIMATORS = {
    "forest": ExtraTreesClassifier(60, max_features=0.4, min_samples_leaf=2, random_state=0),
    "boosted trees": HistGradientBoostingClassifier(max_iter=40, learning_rate=0.25, max_bins=63),
    "logistic regression": LogisticRegression(),
}
_SHARES = (0, 0.2)


def _tables() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each table's standardised features and its class numbers."""
    chosen = {name: drawn_errors.UNSEEN_TABLES[name] for name in _TABLES}
    for _, frame, truth in drawn_errors.from_rdatasets(chosen):
        x = StandardScaler().fit_transform(pd.get_dummies(frame))
        _, y = np.unique(truth, return_inverse=True)
        yield np.nan_to_num(x), y


def _accuracies(estimator: Any, x: np.ndarray, y: np.ndarray, share: float, seed: int) -> dict:
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.4, random_state=seed, stratify=y)
    labels = flipped(y, share)
    models = {
        "alone": clone(estimator),
        "RobustClassifier": RobustClassifier(estimator),
        "CleanLearning": CleanLearning(
            clone(estimator), seed=0, find_label_issues_kwargs={"n_jobs": 1}
        ),
    }
    fitted = {name: model.fit(x, labels) for name, model in models.items()}
    is_right = labels == y
    fitted["without the flipped rows"] = clone(estimator).fit(x[is_right], labels[is_right])
    return {name: 100 * np.mean(model.predict(x_test) == y_test) for name, model in fitted.items()}


def main(_: list[str]) -> None:
    """Prints the mean test accuracies."""
    warnings.simplefilter("ignore")
    rows = []
    for x, y in _tables():
        for name, share, seed in itertools.product(_ESTIMATORS, _SHARES, range(FLAGS.seeds)):
            accuracies = _accuracies(_ESTIMATORS[name], x, y, share, seed)
            rows.append({"flipped": share, "estimator": name} | accuracies)
    print(pd.DataFrame(rows).groupby(["flipped", "estimator"]).mean().round(1).to_string())


if __name__ == "__main__":
    app.run(main)
