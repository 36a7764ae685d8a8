"""The plain models that methods ask for while they prepare, such as to estimate the noise."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from noisyjax.data.streamed import Stored
from noisyjax.fitting.runs import Draw, RowSource, Run, TrainedRun
from noisyjax.methods.base import Rows

# It trains these runs, and hands each to the function as it ends.
TrainRuns = Callable[[Sequence[Run], Callable[[TrainedRun], None]], None]


class PlainModels:
    """Caches plain models' classes for the rows `x`, so that equal requests share one model."""

    def __init__(self, x: Stored) -> None:
        self._x = x
        self._predictions: dict[str, Future[np.ndarray]] = {}  # By `_request_key`.
        self._lock = threading.Lock()

    def predict(self, train: TrainRuns, requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
        """Returns the class of every row, under a plain model of each (seed, rows).

        It trains the models that are new, and waits for those that another thread is training.
        """
        keys = [_request_key(seed, rows) for seed, rows in requests]
        # A run refuses a bad seed. That must come before any future exists for others to wait on.
        runs = [_plain_run(seed, rows) for seed, rows in requests]
        my_unfinished: dict[Run, Future[np.ndarray]] = {}  # What this call has yet to train.
        with self._lock:
            for key, run in zip(keys, runs, strict=True):
                if key not in self._predictions:
                    self._predictions[key] = Future()
                    my_unfinished[run] = self._predictions[key]
            futures = [self._predictions[key] for key in keys]

        def keep_classes(trained: TrainedRun) -> None:
            classes = trained.model.summarise(self._x, _predicted_class)
            future = my_unfinished.pop(trained.run)
            future.set_result(classes)

        try:
            train(list(my_unfinished), keep_classes)
        except BaseException as error:
            self._forget(list(my_unfinished.values()), error)
            raise
        return [future.result() for future in futures]

    def _forget(self, futures: list[Future[np.ndarray]], error: BaseException) -> None:
        """Raises the error in any thread that waits for these models. A later request retrains."""
        with self._lock:
            for key, future in list(self._predictions.items()):
                if future in futures:
                    del self._predictions[key]
        for future in futures:
            future.set_exception(error)


def _plain_run(seed: int, rows: Rows) -> Run:
    source = RowSource(noisy=len(rows.rows), trusted=0, draw=lambda: Draw(noisy=rows), scored=False)
    return Run("plain", seed, source=source)


def _request_key(seed: int, rows: Rows) -> str:
    """Returns a text that two requests share only if they would train the same model."""
    rows_and_labels = np.stack([rows.rows, rows.labels])
    digest = hashlib.sha256(rows_and_labels.data).hexdigest()
    return f"{seed} {digest}"


def _predicted_class(logits: Any) -> Any:
    return logits.argmax(-1)
