"""Which labels change in a copy of a user's file.

Each new label is copied from a row that already has that class, its exemplar. So it keeps the
file's own spelling, type and encoding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from noisyjax.data.formats.nested import header_names
from noisyjax.storage.spreadsheet import unescape_formula

Exemplars = Mapping[int, int | None]  # For each row that changes, whose label it takes, or None.


def taken_rows(count: int, exemplars: Exemplars) -> np.ndarray:
    """Each row's exemplar, which is the row itself if it stays, or -1 for no label."""
    rows = np.arange(count)
    rows[list(exemplars)] = [
        -1 if exemplar is None else exemplar for exemplar in exemplars.values()
    ]
    return rows


def column_names(header: Sequence[Any]) -> list[str]:
    """What the columns under a file's header are called once it is read."""
    return [*map(unescape_formula, header_names(header))]
