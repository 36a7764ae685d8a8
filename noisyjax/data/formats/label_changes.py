"""Which labels change in a copy of a user's file.

Each new label is copied from a row that already has that class, its exemplar. So it keeps the
file's own spelling, type and encoding. Tags and numbers may be new to the file, and come as values.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisyjax.data.formats.nested import header_names
from noisyjax.storage.spreadsheet import unescape_formula


class NewCell(NamedTuple):
    """A label that is not copied: text, a number, a truth value or a list."""

    value: Any


# For each row that changes: the row whose label it takes, a new cell, or None for no label.
Exemplars = Mapping[int, int | NewCell | None]


def rows_named(exemplars: Exemplars) -> set[int]:
    """Those that change, and those whose labels they take."""
    return {*exemplars, *(row for row in exemplars.values() if isinstance(row, int))}


def new_values(exemplars: Exemplars) -> list[Any]:
    """Those of the new cells, in order."""
    return [new.value for new in exemplars.values() if isinstance(new, NewCell)]


def taken_rows(count: int, exemplars: Exemplars) -> np.ndarray:
    """Each row's exemplar, which is the row itself if it stays, or -1 for no label.

    The `new_values` count as further rows.
    """
    rows, further = np.arange(count), itertools.count(count)
    rows[list(exemplars)] = [
        next(further) if isinstance(x, NewCell) else -1 if x is None else x
        for x in exemplars.values()
    ]
    return rows


def column_names(header: Sequence[Any]) -> list[str]:
    """What the columns under a file's header are called once it is read."""
    return [*map(unescape_formula, header_names(header))]
