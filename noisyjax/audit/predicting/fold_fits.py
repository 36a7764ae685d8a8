"""Three ways to fit a scikit-learn estimator, so that it predicts each row without having seen it.

`Estimator` fits one fold after another. `BackgroundEstimator` fits its folds in threads, while the
networks train. `HalvingEstimator` needs no fit for each fold, and so costs a forest far less.
"""

import contextlib
import dataclasses
import functools
import itertools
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
from noisyjax.tasks.learners import Fold, Learner

FoldPredictions = Iterator[tuple[int, np.ndarray]]  # Each fold, with the predictions for its rows.


class Member(Protocol):
    """A member of an ensemble that is no network. It is fitted as if all labels were right."""

    @property
    def name(self) -> str:
        """What a progress bar, an error and the audit's folder call it."""

    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> contextlib.AbstractContextManager[FoldPredictions]:
        """Returns a context in which these folds' predictions can be read, one after another.

        The fits may start as soon as the context is entered, and none outlasts it.
        """


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator:
    """A `Member` that is fitted to a fold only when its predictions are read."""

    name: str
    learner: Learner
    inputs: Callable[[], Any]  # Makes the inputs of all N rows, which may be large or slow.
    most_rows: int | None = None  # With more training rows, it is fitted to a sample of them.

    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> contextlib.AbstractContextManager[FoldPredictions]:
        return contextlib.nullcontext(self.predict_folds(is_labelled, fold_of, folds))

    def predict_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> FoldPredictions:
        """Yields each fold with its rows' predictions, from a fit to the other labelled rows."""
        inputs = self.inputs()
        for fold in folds:
            with warnings.catch_warnings(action="ignore"):  # Each fold would repeat them.
                predictions = self.predict_fold(inputs, is_labelled, fold_of, fold)
            yield fold, predictions

    def predict_fold(
        self, inputs: Any, is_labelled: np.ndarray, fold_of: np.ndarray, fold: int
    ) -> np.ndarray:
        """Returns the predictions for one fold's rows, from a fit to the other labelled rows."""
        rows = np.flatnonzero(is_labelled & (fold_of != fold))
        shuffled_rows = rows[shuffled(0, Stream.ROWS, len(rows))]
        training_rows = np.sort(shuffled_rows[: self.most_rows])
        held_out_rows = np.flatnonzero(fold_of == fold)
        try:
            predictions = self.learner.predict_held_out(Fold(inputs, training_rows, held_out_rows))
        except Exception as error:  # The user's estimator may raise anything.
            raise InputError(
                f"The model {self.name} fails. {type(error).__name__}: {error}"
            ) from error
        if not np.isfinite(predictions).all():
            raise InputError(f"The model {self.name} gives probabilities that are not finite.")
        return predictions


class BackgroundEstimator(Estimator):
    """A `Member` that starts to fit all its folds at once, with a thread for each core.

    That suits boosted trees. On a small table they spend most of their time in Python, which the
    networks hardly need. These threads also replace OpenMP's within a fit, which spin while they
    wait for each other, and so crawl on a machine that has other work.
    """

    @contextlib.contextmanager
    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> Iterator[FoldPredictions]:
        predict = functools.partial(self.predict_fold, self.inputs(), is_labelled, fold_of)
        with _thread_for_each_core(initializer=self._use_one_openmp_thread) as threads:
            yield zip(folds, threads.map(predict, folds), strict=True)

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
        outputs: How many numbers are predicted for each row.
    """

    name: str
    learner_of_seed: dict[int, Learner]
    inputs: Callable[[], Any]
    most_rows: int
    groups: np.ndarray
    outputs: int

    def start_folds(
        self, is_labelled: np.ndarray, fold_of: np.ndarray, folds: Sequence[int]
    ) -> contextlib.AbstractContextManager[FoldPredictions]:
        def by_fold() -> FoldPredictions:
            predictions = self._predict_all_rows(is_labelled)
            for fold in folds:
                yield fold, predictions[fold_of == fold]

        return contextlib.nullcontext(by_fold())

    def _predict_all_rows(self, is_labelled: np.ndarray) -> np.ndarray:
        """Returns [N, outputs]: each row's mean prediction over the halvings."""
        inputs = self.inputs()

        def predict_half(seed: int, half: int) -> tuple[np.ndarray, np.ndarray]:
            """Returns a mask [N] of the rows of this half, and their predictions."""
            # The halves are balanced only in their labelled groups. To balance the labels too would
            # give the same halves every time, if no two labels are equal.
            half_of = assign_folds(self.groups, is_labelled.astype(int), folds=2, seed=seed)
            learner = self.learner_of_seed[seed]
            estimator = Estimator(self.name, learner, self.inputs, self.most_rows)
            return half_of == half, estimator.predict_fold(inputs, is_labelled, half_of, half)

        halves = itertools.product(self.learner_of_seed, (0, 1))
        total = np.zeros((len(is_labelled), self.outputs))
        with _thread_for_each_core() as threads:
            for is_in_half, predictions in threads.map(lambda pair: predict_half(*pair), halves):
                total[is_in_half] += predictions
        return (total / len(self.learner_of_seed)).astype(np.float32)


@contextlib.contextmanager
def _thread_for_each_core(
    initializer: Callable[[], None] | None = None,
) -> Iterator[ThreadPoolExecutor]:
    """Gives a pool of threads. On leaving, it waits for the running tasks and drops the others."""
    threads = ThreadPoolExecutor(count_cores(), initializer=initializer)
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)
