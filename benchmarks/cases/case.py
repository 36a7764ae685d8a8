"""One audit of the benchmark: its data, and the truth by which it is scored."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import noisyjax


class Case(NamedTuple):
    """One audit.

    Attributes:
        name: The data set's.
        noise: How its labels came to be wrong.
        load: Returns the data, which holds no true label.
        truth: [N], each true number, or class or tags as text. None is unknown.
        wrong: [N] bool, the labels that count as wrong. By default, all that differ from the truth.
        probabilities: [N, K], a published model's. With them, neither side trains.
    """

    name: str
    noise: str
    load: Callable[[], noisyjax.Dataset]
    truth: np.ndarray
    wrong: np.ndarray | None = None
    probabilities: np.ndarray | None = None

    def is_true(self, labels: pd.Series) -> np.ndarray:
        """Returns [N] bool: whether each of these labels is the true one."""
        return labels.astype(float if self.truth.dtype == float else str).to_numpy() == self.truth

    def wrong_labels(self, result: noisyjax.AuditResult) -> np.ndarray:
        """Returns [N] bool: the labels that the audit should find."""
        if self.wrong is not None:
            return self.wrong
        return ~self.is_true(result.labels.sort_index()["given_label"])


def table_loader(frame: pd.DataFrame, labels: Any, **options: Any) -> Callable[[], Any]:
    """Returns a function that loads these features under these labels."""
    table = frame.reset_index(drop=True).assign(label=list(labels))
    return functools.partial(
        noisyjax.load_dataset, table, label_column="label", progress=False, **options
    )


def table_case(name: str, noise: str, frame: pd.DataFrame, truth: Any, labels: Any) -> Case:
    """Returns the case of a table whose labels are classes."""
    return Case(name, noise, table_loader(frame, labels), np.asarray(truth).astype(str))


def array_case(name: str, noise: str, x: np.ndarray, truth: np.ndarray, y: np.ndarray) -> Case:
    """Returns the case of an array whose labels are classes."""
    load = functools.partial(noisyjax.Dataset.from_arrays, x, y)
    return Case(name, noise, load, truth.astype(str))
