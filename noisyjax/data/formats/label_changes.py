"""Which labels change in a copy of a user's file.

Each new label is copied from a row that already has that class, its *exemplar*. So it keeps the
file's own spelling, type and encoding. Tags and numbers may be new to the file, and come as values.
Rows count from 0, as the file's reader counts them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class NewCell(NamedTuple):
    """A label that is not copied: text, a number, a truth value or a list."""

    value: Any


# For each row that changes: the row whose label it takes, a new cell, or None for no label.
Exemplars = Mapping[int, int | NewCell | None]
AddedCells = Mapping[int, str | int]  # The values of a new column, by row.


def rows_involved(exemplars: Exemplars) -> set[int]:
    """Returns the rows that change, and those whose labels they take."""
    copied_rows = {row for row in exemplars.values() if isinstance(row, int)}
    return copied_rows.union(exemplars)


def new_values(exemplars: Exemplars) -> list[Any]:
    """Returns the values of the new cells, in order."""
    return [new.value for new in exemplars.values() if isinstance(new, NewCell)]


def source_rows(row_count: int, exemplars: Exemplars) -> np.ndarray:
    """Returns [N]: the row whose label each row has after the changes, or -1 for no label.

    The `new_values` count as further rows after the last.

    >>> source_rows(4, {0: 3, 1: None, 2: NewCell("a;b")}).tolist()
    [3, -1, 4, 3]
    """
    rows = np.arange(row_count)
    next_new_row = row_count
    for row, exemplar in exemplars.items():
        if exemplar is None:
            rows[row] = -1
        elif isinstance(exemplar, NewCell):
            rows[row] = next_new_row
            next_new_row += 1
        else:
            rows[row] = exemplar
    return rows
