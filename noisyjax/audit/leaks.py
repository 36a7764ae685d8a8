"""Columns that give the labels away, and so hide the wrong ones."""

import numpy as np
import pandas as pd

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED

_FEWEST_ROWS, _MOST_ROWS = 50, 20_000
_LEFT = 0.02  # Of the mistakes that guessing makes, a leaking column leaves at most this share.


def leaking_columns(data: Dataset) -> list[str]:
    """Those by whose order, or by whose categories, nearly every row has its neighbour's label."""
    rows = np.flatnonzero(data.y != UNLABELLED)
    if len(rows) < _FEWEST_ROWS or not data.columns:
        return []
    rows = rows[shuffled(0, Stream.ROWS, len(rows))[:_MOST_ROWS]]
    x, y, found, start = data.x[rows], data.y[rows], [], 0
    shares = np.bincount(y) / len(y)
    by_chance = (1 - shares @ shares) * len(y)
    for column in filter(lambda column: column.width, data.columns):
        own = x[:, start : (start := start + column.width)]
        if column.use == "category":
            values = np.where(own.any(1), own.argmax(1), -1)
            pairs = pd.Series(y).groupby(values).diff()
            changes = np.sum(pairs.fillna(0) != 0) + pairs.isna().sum() * (
                column.width > len(y) / 5
            )
        else:
            changes = np.count_nonzero(np.diff(y[np.argsort(own[:, 0], kind="stable")]))
            changes -= np.count_nonzero(shares) - 1
        if changes <= _LEFT * by_chance - 1e-9 and by_chance >= _FEWEST_ROWS / 4:
            found.append(column.name)
    return found
