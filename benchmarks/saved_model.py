"""The model that `--save_model` keeps, beside the same network trained plainly on all labels.

    python -m benchmarks.saved_model --data=path/to/data

Each trains on three fifths of the rows, and is scored on the true labels of the rest. The plain
network trains at each of the audit's strengths of input noise. Its mean error is shown, and its
lowest, although only the true labels can tell which that is.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn.model_selection import train_test_split

import noisyjax
from benchmarks.cases import drawn_errors, errors
from noisyjax.audit.predicting.crossfit import ModelSettings, plan_crossfit
from noisyjax.tasks.base import NO_TAGS_CELL

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "data", None, "The folder that docs/audit-accuracy.md describes.", required=True
)
flags.DEFINE_list("only", None, "Only the data sets of these names.")

_TABLES = ("SwissLabor", "Carseats", "two_class_dat", "Computers", "Mroz")


class _Problem(NamedTuple):
    """Rows, their labels and their true labels. Classes and tags are text."""

    name: str
    noise: str
    task: str
    features: pd.DataFrame
    labels: np.ndarray
    truth: np.ndarray


def _problems(folder: Path) -> Iterator[_Problem]:
    for name in ("news", "yoruba"):
        frame = pd.read_csv(folder / f"text/{name}.csv.gz")
        frame = frame.sample(min(len(frame), 2000), random_state=0)
        labels = frame["noisy"].to_numpy(str)
        truth = frame["clean"].to_numpy(str)
        yield _Problem(name, "real", "classes", frame[["text"]], labels, truth)

    tables = {name: drawn_errors.UNSEEN_TABLES[name] for name in _TABLES}
    for name, frame, values in drawn_errors.from_rdatasets(tables):
        truth = values.astype(str)
        yield _Problem(name, "20% flipped", "classes", frame, errors.flipped(truth, 0.2), truth)
        yield _Problem(name, "none", "classes", frame, truth, truth)

    frame = pd.read_csv(folder / "multilabel/music.csv.gz")
    ticks = frame.pop("tags").str.get_dummies(";").sort_index(axis=1)
    right = ticks.to_numpy(bool)
    truth = np.array([";".join(ticks.columns[row]) for row in right])
    labels = np.array(
        [";".join(ticks.columns[row]) for row in errors.with_swapped_tags(right, 0.2)]
    )
    yield _Problem("music", "20% swapped", "tags", frame, labels, truth)
    yield _Problem("music", "none", "tags", frame, truth, truth)

    for name, label in (("concrete", "strength"), ("airfoil", "sound")):
        frame = pd.read_csv(folder / f"numeric/{name}.csv.gz")
        truth = frame.pop(label).to_numpy(float)
        labels = errors.misrecorded(truth, 0.2)
        yield _Problem(name, "20% misrecorded", "number", frame, labels, truth)
        yield _Problem(name, "none", "number", frame, truth, truth)


def _plain_models(data: noisyjax.Dataset) -> list[noisyjax.TrainedModel]:
    """Returns the audit's networks, trained on all rows with no regard for wrong labels."""
    settings = ModelSettings.checked(model=None, training=None, folds=5, seed=0)
    networks = plan_crossfit(data, np.arange(len(data.y)), settings).networks
    assert networks is not None
    method = "plain" if data.task.has_transition_matrix else networks.method
    runs = [noisyjax.Run(method, jitter=jitter) for jitter in networks.jitters]
    return [trained.model for trained in noisyjax.fit(networks.job, runs, progress=False)]


def _error(model: noisyjax.TrainedModel, features: pd.DataFrame, truth: np.ndarray) -> float:
    """Returns the per cent of rows that are missed, or for numbers the mean absolute error."""
    predicted = np.asarray(model.predict(features))
    if truth.dtype == float:
        return abs(predicted - truth).mean()
    names = np.where(predicted.astype(str) == NO_TAGS_CELL, "", predicted.astype(str))
    return 100 * np.mean(names != truth)


def _compare(problem: _Problem) -> dict[str, float]:
    rows, test_rows = train_test_split(np.arange(len(problem.truth)), test_size=0.4, random_state=0)
    table = problem.features.iloc[rows].assign(label=problem.labels[rows])
    data = noisyjax.load_dataset(table, label_column="label", task=problem.task, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        noisyjax.run_audit(data, out=folder, save_model=True, progress=False)
        saved = noisyjax.load_model(Path(folder, "model.npz"))
    test = (problem.features.iloc[test_rows], problem.truth[test_rows])
    plain_errors = [_error(model, *test) for model in _plain_models(data)]
    return {
        "saved": _error(saved, *test),
        "plain": float(np.mean(plain_errors)),
        "best plain": min(plain_errors),
    }


def main(_: list[str]) -> None:
    """Prints each model's error, and then the means for each kind of label and of wrong label."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = []
    for problem in _problems(Path(FLAGS.data)):
        if FLAGS.only and problem.name not in FLAGS.only:
            continue
        figures = _compare(problem)
        rows.append({"task": problem.task, "errors": problem.noise} | figures)
        shown = [f"{name} {value:.2f}" for name, value in figures.items()]
        print(", ".join([problem.name, problem.noise, *shown]), flush=True)
    print(pd.DataFrame(rows).groupby(["task", "errors"]).mean().round(2).to_string())


if __name__ == "__main__":
    app.run(main)
