"""Keeping users' text from running as a formula when a spreadsheet opens our CSV files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.storage.atomic import replacing

# What a spreadsheet shows, and saves in a CSV file, for a formula that has failed.
ERRORS = (
    "#N/A",
    "#REF!",
    "#VALUE!",
    "#DIV/0!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
    "#ERROR!",
)
_CELLS_AT_ONCE = 2**21
# Text that already starts with apostrophes gets one more, so that taking one off is exact.
_FORMULA = re.compile(r"(?![+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\Z)'*[=+\-@\t\r]")


def escape_formula(cell: object) -> object:
    """Puts an apostrophe before a leading =, +, - or @, unless the text is a number."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def csv_text(table: pd.DataFrame, digits: int | None = 7, header: bool = True) -> str:
    """The table with commas between its cells, and all its text escaped."""
    cells = table.select_dtypes(exclude="number")
    values = np.frompyfunc(escape_formula, 1, 1)(cells.to_numpy(object))
    text = pd.DataFrame(values, table.index, cells.columns, object)
    table = pd.concat([table.drop(columns=cells.columns), text], axis=1)[table.columns]
    options = {"index": False, "header": header, "float_format": digits and f"%.{digits}g"}
    return table.rename(columns=escape_formula).to_csv(**options)


def _in_full(number: float) -> str | None:
    return None if pd.isna(number) else str(number).removesuffix(".0")


def write_csv(path: Path, table: pd.DataFrame, digits: int | None = 7) -> None:
    """Writes `csv_text` atomically, a part at a time. Labels keep all their digits."""
    labels = [key for key in table.select_dtypes("float") if str(key).endswith("label")]
    table = table.assign(**{key: table[key].map(_in_full) for key in labels if digits})
    rows = max(_CELLS_AT_ONCE // table.shape[1], 1)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, max(len(table), 1), rows):
            file.write(csv_text(table.iloc[start : start + rows], digits, header=not start))
