"""Keeping users' text from running as a formula when a spreadsheet opens our CSV files."""

import re
from pathlib import Path

import pandas as pd

from noisyjax.storage.files import replacing

# Text that already starts with apostrophes gets one more, so that taking one off is exact.
_FORMULA = re.compile(r"(?![+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\Z)'*[=+\-@\t\r]")


def guarded(cell: object) -> object:
    """Puts an apostrophe before a leading =, +, - or @, unless the text is a number."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """Undoes `guarded`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def csv_text(table: pd.DataFrame, digits: int | None = 7) -> str:
    """The table with commas between its cells, and all its text guarded."""
    text = {
        name: pd.Series(list(map(guarded, cells)), table.index, object)
        for name, cells in table.select_dtypes(exclude="number").items()
    }
    table = table.assign(**text).rename(columns=guarded)
    return table.to_csv(index=False, float_format=digits and f"%.{digits}g")


def write_csv(path: Path, table: pd.DataFrame, digits: int | None = 7) -> None:
    """Writes `csv_text` atomically."""
    with replacing(path) as partial:
        partial.write_text(csv_text(table, digits), "utf-8", newline="")
