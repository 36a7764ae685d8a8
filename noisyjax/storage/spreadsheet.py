"""Writing CSV files in which a spreadsheet will not run the user's text as a formula."""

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
_FORMULA = re.compile(
    r"""
    (?! [+-] (\d+[.,]?\d* | \.\d+) ([eE][+-]?\d+)? \Z )  # A signed number is no formula.
    '*  # Text that already starts with apostrophes gets one more, so that taking one off is exact.
    [=+\-@\t\r]  # A spreadsheet takes text that starts with one of these for a formula.
    """,
    re.VERBOSE,
)


def escape_formula(cell: object) -> object:
    """Puts an apostrophe before a leading =, +, - or @, unless the text is a number.

    >>> escape_formula("=A1"), escape_formula("-1.5")
    ("'=A1", '-1.5')
    """
    if isinstance(cell, str) and _FORMULA.match(cell):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    if cell.startswith("'") and _FORMULA.match(cell[1:]):
        return cell[1:]
    return cell


def csv_text(table: pd.DataFrame, digits: int | None = 7, header: bool = True) -> str:
    """Returns the table as CSV, with all its text escaped.

    Args:
        table: Its index is left out.
        digits: How many significant digits a float keeps. None keeps all.
        header: Whether the first line names the columns.
    """
    text = table.select_dtypes(exclude="number")
    escape_all = np.frompyfunc(escape_formula, nin=1, nout=1)
    escaped_cells = escape_all(text.to_numpy(object))
    escaped = pd.DataFrame(escaped_cells, index=table.index, columns=text.columns, dtype=object)
    numbers = table.drop(columns=text.columns)
    safe_table = pd.concat([numbers, escaped], axis=1)
    safe_table = safe_table[table.columns]  # This restores the order of the columns.
    safe_table = safe_table.rename(columns=escape_formula)
    float_format = f"%.{digits}g" if digits else None
    return safe_table.to_csv(index=False, header=header, float_format=float_format)


def write_csv(path: Path, table: pd.DataFrame, digits: int | None = 7) -> None:
    """Writes `csv_text` atomically, a block of rows at a time.

    A column whose name ends with "label" keeps all its digits, since it holds the user's data.
    """
    if digits:
        for name in table.select_dtypes("float"):
            if str(name).endswith("label"):
                table = table.assign(**{name: table[name].map(_with_all_digits)})
    block_rows = max(_CELLS_AT_ONCE // table.shape[1], 1)
    starts = range(0, max(len(table), 1), block_rows)  # An empty table still gets its header.
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for start in starts:
            block = table.iloc[start : start + block_rows]
            is_first_block = start == 0
            file.write(csv_text(block, digits, header=is_first_block))


def _with_all_digits(number: float) -> str | None:
    if pd.isna(number):
        return None
    return str(number).removesuffix(".0")
