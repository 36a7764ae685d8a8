"""Three ways to fit a scikit-learn estimator, so that it predicts each row without having seen it.

`Estimator` fits one fold after another. `BackgroundEstimator` fits its folds in threads, while the
networks train. `HalvingEstimator` needs no fit for each fold, and so costs a forest far less.
"""

import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import threadpoolctl

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.groups import assign_folds
from noisyjax.devices import count_cores
from noisyjax.errors import InputError
from noisyjax.tasks.base import UNLABELLED
from noisyjax.tasks.learners import Fold, Learner

_THREAD_NAME = "noisyjax-fit"

# Each item maps the folds that have just been finished to the predictions for their rows.
FinishedFolds = Iterator[dict[int, np.ndarray]]


class Member(Protocol):
    """A member of an ensemble that is no network. It is fitted as if all labels were right."""

    @property
    def name(self) -> str:
        """What a progress bar, an error and the audit's folder call it."""

    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> contextlib.AbstractContextManager[FinishedFolds]:
        """Returns a context in which these folds' predictions can be read.

        The fits may start as soon as the context is entered, and none outlasts it.
        """


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator:
    """A `Member` that is fitted to a fold only when its predictions are read."""

    name: str
    learner: Learner
    inputs: Callable[[], Any]  # Makes the inputs of all N rows, which may be large or slow.
    most_rows: int | None = None  # With more training rows, it is fitted to a sample of them.

    @contextlib.contextmanager
    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> Iterator[FinishedFolds]:
        by_fold = self.predict_folds(is_labelled, fold_of, folds)
        yield ({fold: predictions} for fold, predictions in by_fold)

    def predict_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each fold with its rows' predictions, from a fit to the other labelled rows."""
        inputs = self.inputs()
        for fold in folds:
            with warnings.catch_warnings(action="ignore"):  # Each fold would repeat them.
                predictions = self._predict_fold(inputs, is_labelled, fold_of, fold)
            yield fold, predictions

    def _predict_fold(
        self, inputs: Any, is_labelled: np.ndarray, fold_of: np.ndarray, fold: int
    ) -> np.ndarray:
        split = _split(inputs, is_labelled, fold_of == fold, self.most_rows)
        return _checked_predictions(self.name, self.learner, split)


class BackgroundEstimator(Estimator):
    """A `Member` that starts to fit all its folds at once, with a thread for each core.

    That suits boosted trees. On a small table they spend most of their time in Python, which the
    networks hardly need. These threads also replace OpenMP's within a fit, which spin while they
    wait for each other, and so crawl on a machine that has other work.
    """

    @contextlib.contextmanager
    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> Iterator[FinishedFolds]:
        def all_at_once(predictions: Iterator[np.ndarray]) -> FinishedFolds:
            yield dict(zip(folds, predictions, strict=True))

        with _thread_for_each_core(initializer=self._use_one_openmp_thread) as threads:
            predict = functools.partial(self._predict_fold, self.inputs(), is_labelled, fold_of)
            predictions = threads.map(predict, folds)  # This starts the fits, and does not wait.
            del predict  # The inputs may be a large copy, which is freed when the last fit ends.
            yield all_at_once(predictions)

    def _use_one_openmp_thread(self) -> None:
        """Limits OpenMP in the calling thread alone."""
        self.learner.build()  # This loads the OpenMP library, which can only then be limited.
        threadpoolctl.threadpool_limits(1, user_api="openmp")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class HalvingEstimator:
    """A `Member` that splits the rows into random halves several times, whatever their folds.

    Each time, a fit to either half predicts the other. A row's prediction is the mean over these
    halvings, like a forest's out-of-bag prediction, except that groups of rows stay together.
    Each tree thus predicts half of the rows, where a tree of one of five folds predicts a fifth.

    Attributes:
        name: As for any `Member`.
        learner_of_seed: A learner for each halving, under the seed that draws its halves.
        inputs: Makes the inputs of all N rows.
        most_rows: If a half has more labelled rows, it is fitted to a sample of them.
        groups: [N], each row's group.
        y: [N], each row's label. The rows of one label are split evenly.
        outputs: How many numbers are predicted for each row.
    """

    name: str
    learner_of_seed: dict[int, Learner]
    inputs: Callable[[], Any]
    most_rows: int
    groups: np.ndarray
    y: np.ndarray
    outputs: int

    @contextlib.contextmanager
    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> Iterator[FinishedFolds]:
        def all_at_once() -> FinishedFolds:
            predictions = self._predict_all_rows(is_labelled)
            yield {fold: predictions[fold_of == fold] for fold in folds}

        yield all_at_once()

    def _predict_all_rows(self, is_labelled: np.ndarray) -> np.ndarray:
        """Returns [N, outputs]: each row's mean prediction over the halvings."""
        inputs = self.inputs()
        strata = _with_lone_labels_joined(self.y)

        def predict_both_halves(seed: int, learner: Learner) -> np.ndarray:
            half_of = assign_folds(self.groups, strata, folds=2, seed=seed)
            predictions = np.zeros((len(half_of), self.outputs), np.float32)
            for half in (0, 1):
                split = _split(inputs, is_labelled, half_of == half, self.most_rows)
                predictions[split.held_out_rows] = _checked_predictions(self.name, learner, split)
            return predictions

        seeds = self.learner_of_seed.keys()
        with _thread_for_each_core() as threads:
            by_halving = threads.map(predict_both_halves, seeds, self.learner_of_seed.values())
            return functools.reduce(np.add, by_halving) / len(seeds)


def _with_lone_labels_joined(y: np.ndarray) -> np.ndarray:
    """Returns the labels [N], with one new label in place of all those that only one row has.

    Rows are dealt to the halves in the order of their labels, and at random only within a label.
    So numbers that all differ would otherwise fall into the same halves every time.
    """
    labels, counts = np.unique(y[y != UNLABELLED], return_counts=True)
    is_lone = np.isin(y, labels[counts == 1])
    return np.where(is_lone, labels.max() + 1, y)


def _split(
    inputs: Any, is_labelled: np.ndarray, is_held_out: np.ndarray, most_rows: int | None
) -> Fold:
    """Returns the held-out rows, and up to `most_rows` of the other labelled rows to train on."""
    rows = np.flatnonzero(is_labelled & ~is_held_out)
    shuffled_rows = rows[shuffled(0, Stream.ROWS, len(rows))]
    training_rows = np.sort(shuffled_rows[:most_rows])
    return Fold(inputs, training_rows, held_out_rows=np.flatnonzero(is_held_out))


def _checked_predictions(name: str, learner: Learner, split: Fold) -> np.ndarray:
    """Returns the predictions for the held-out rows, or refuses the model of this name."""
    try:
        predictions = learner.predict_held_out(split)
    except Exception as error:  # The user's estimator may raise anything.
        raise InputError(f"The model {name} fails. {type(error).__name__}: {error}") from error
    if not np.isfinite(predictions).all():
        raise InputError(f"The model {name} gives probabilities that are not finite.")
    return predictions


@contextlib.contextmanager
def _thread_for_each_core(
    initializer: Callable[[], None] | None = None,
) -> Iterator[ThreadPoolExecutor]:
    """Gives a pool of threads. On leaving, it waits for the running tasks and drops the others."""
    with _hiding_warnings_of_fits():
        threads = ThreadPoolExecutor(count_cores(), _THREAD_NAME, initializer)
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _hiding_warnings_of_fits() -> Iterator[None]:
    """Hides the warnings of the pool's threads alone, and then restores Python's warning filters.

    scikit-learn empties and refills those filters around each tree. So a filter cannot hide a
    warning from threads, and one thread may even find the filters empty, and warn of that.
    """
    show_warning = warnings.showwarning

    def show_unless_from_a_fit(*arguments: Any, **keywords: Any) -> None:
        if not threading.current_thread().name.startswith(_THREAD_NAME):
            show_warning(*arguments, **keywords)

    with warnings.catch_warnings():
        warnings.showwarning = show_unless_from_a_fit
        warnings.filterwarnings("ignore", module="sklearn")  # Or a user's filter might raise it.
        yield
