"""Finding a table's header among its first rows, and naming the columns after it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.storage.spreadsheet import unescape_formula

ROWS_SEARCHED = 50  # The header must be among this many first rows.
_TITLE_LINES = 2  # The most that a title above a single column may have.


def possible_headers(rows: list[list[str]], expected: Collection[str]) -> list[int]:
    """Returns the places of the rows that may be the header, or none if all rows are empty.

    A title has fewer filled cells than the rows below it. So one candidate is the first row with
    over half as many as the fullest row. The other is the first row that is as full as the fullest.
    Above a single column a title is as full as any row, so only an `expected` name tells the two
    apart.
    """
    filled_counts = np.array([len(cells) - cells.count("") for cells in rows], int)
    if not filled_counts.any():
        return []
    most = filled_counts.max()
    # A header may leave its first cell blank, above a column of row names, so that cell counts.
    has_blank_first_cell = np.array([cells[:1] == [""] for cells in rows])
    starts_blank = has_blank_first_cell & (filled_counts > 0)
    counts_with_corner = np.where(starts_blank, filled_counts + 1, filled_counts)
    is_wide = filled_counts > most / 2
    is_full = counts_with_corner >= most
    first_wide_row = int(is_wide.argmax())
    first_full_row = int(is_full.argmax())
    candidates = [first_wide_row, first_full_row]
    named_rows = [place for place, cells in enumerate(rows) if has_any_name(cells, expected)]
    # A name that recurs, or stands far down, is a value, such as y beside n.
    if most == 1 and len(named_rows) == 1 and filled_counts[: named_rows[0]].sum() <= _TITLE_LINES:
        candidates += named_rows
    return candidates


def has_any_name(header: Iterable[Any], wanted: Collection[str]) -> bool:
    """Returns whether the header has one of these names, in any case of letters."""
    names = {str(name).strip().casefold() for name in header}
    return any(name.strip().casefold() in names for name in wanted)


def header_names(header: Sequence[Any]) -> list[str]:
    """Returns the names as trimmed text. Levels are joined by full stops, and a blank is numbered.

    >>> header_names([" size ", ("user", "age"), ""])
    ['size', 'user.age', 'Unnamed: 2']
    """
    names = []
    for place, cell in enumerate(header):
        name = _join_levels(cell) if isinstance(cell, tuple) else str(cell).strip()
        names.append(name or f"Unnamed: {place}")
    return names


def column_names(header: Sequence[Any]) -> list[str]:
    """Returns what the columns under a file's header are called once it is read as a data set."""
    return [unescape_formula(name) for name in header_names(header)]


def _join_levels(levels: tuple[Any, ...]) -> str:
    """Joins the levels that are not blank. Pandas reads a blank one as "Unnamed: 0_level_1"."""
    words = [str(level).strip() for level in levels if not pd.isna(level)]
    return ".".join(word for word in words if word and not word.startswith("Unnamed: "))
