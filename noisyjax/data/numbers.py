"""Numbers as they are spelled in tables: 1,234.5, 1.234,5, 12 %, $3, n/a."""

import numpy as np
import pandas as pd
import pyarrow as pa

from noisyjax.errors import InputError

_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?", ".")
_DECORATION = "^[$€£¥]|[$€£¥%]$|[ \u00a0\u202f'\u2019]"
_CELLS_SEARCHED = 2000


def _spelling(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"[+-]?({digits}({point}\d*)?|{point}\d+)(e[+-]?\d+)?"


def stands_for_missing(cells: pd.Series) -> pd.Series:
    """Which text cells are empty, or a word such as n/a."""
    return cells.isna() | cells.str.lower().isin(_MISSING)


def decimal_marks(cells: pd.Series) -> set[str]:
    """The decimal marks that some text cell can only be read with."""
    plain = _undecorated(cells.dropna().head(_CELLS_SEARCHED))
    point, comma = (plain.str.fullmatch(_spelling(mark)) for mark in ".,")
    if (point | comma).sum() <= len(plain) / 2:
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def to_numbers(what: str, cells: pd.Series, marks: set[str]) -> np.ndarray:
    """float64, with NaN for each text cell that is not a number.

    The column's own decimal mark counts first, and then the table's `marks`.
    """
    if marks != {","}:
        try:
            return pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    plain, own = _undecorated(cells), decimal_marks(cells)
    marks = own if len(own) == 1 else marks
    if len(marks) != 1:
        unclear = plain[plain.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", na=False)]
        if len(unclear):
            raise InputError(
                f"{what} has {unclear.iloc[0]!r}, whose comma may mark decimals or thousands. "
                "Save the numbers with a decimal point and no thousands mark."
            )
    decimal, group = ",." if marks == {","} else ".,"
    plain = plain.where(plain.str.fullmatch(_spelling(decimal), na=False))
    plain = plain.str.replace(group, "").str.replace(decimal, ".")
    return pa.array(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _undecorated(cells: pd.Series) -> pd.Series:
    cells = cells.str.lower().str.replace(_DECORATION, "", regex=True).str.replace("\u2212", "-")
    return cells.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(
        "^-[$€£¥]", "-", regex=True
    )
