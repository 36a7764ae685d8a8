"""Numbers as they are spelled in tables: 1,234.5, 1.234,5, 12 %, $3, 7-, n/a.

Of the point and the comma, one is a column's *decimal mark* and the other its *thousands mark*.
`marks` is always the set of decimal marks that the whole table shows, which may be empty.
"""

import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa

from noisyjax.errors import InputError
from noisyjax.tasks.numbers.parts import FULL_WIDTH, OTHER_MARK, number_pattern

_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?", ".")
_SPREADSHEET_ERROR = r"(?i)#[a-z/0]+[!?]"  # Such as #DIV/0! or #NAME?.
_CURRENCY = "[$€£¥₹]"
_DECORATION = "[$€£¥₹%]|[ \u00a0\u202f'\u2019]"  # Currencies, per cent, spaces and apostrophes.
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # Such as 1,234.
_CELLS_SEARCHED = 2000
_FEWEST_HUNDREDS = 3  # So many amounts such as 882 are no slip among amounts such as 1.659.


def stands_for_missing(cells: pd.Series) -> pd.Series:
    """Returns which text cells are empty, a word such as n/a, or a spreadsheet's error."""
    is_word_for_missing = cells.str.lower().isin(_MISSING)
    return cells.isna() | is_word_for_missing | cells.str.fullmatch(_SPREADSHEET_ERROR)


def decimal_marks(cells: pd.Series) -> set[str]:
    """Returns the decimal marks that some of a column's text cells can only be read with."""
    cells = cells.dropna().head(_CELLS_SEARCHED)
    if not cells.str.contains("[.,\uff0e\uff0c]").any():  # The last two are full-width.
        return set()
    plain = _undecorated(cells)
    fits_point = plain.str.fullmatch(number_pattern("."))
    fits_comma = plain.str.fullmatch(number_pattern(","))
    if (fits_point | fits_comma).sum() <= len(plain) / 2:  # It is no column of numbers.
        return set()

    shown = set()
    if (fits_point & ~fits_comma).any():
        shown.add(".")
    if (fits_comma & ~fits_point).any():
        shown.add(",")
    if shown or not cells.str.contains(_CURRENCY).any():
        return shown

    # The cells are amounts of money, and each that fits the point also fits the comma. A mark that
    # groups their thousands shows that the other one marks decimals.
    amounts = plain[fits_point].str.lstrip("+-")
    for decimal, thousands in OTHER_MARK.items():
        if marks_thousands(amounts, thousands):
            shown.add(decimal)
    return shown


def marks_thousands(amounts: pd.Series, mark: str) -> bool:
    """Returns whether the mark groups thousands, in amounts of money such as 5.440 and 882.

    Three signs must all show:
    - An amount with the mark ends in 0. If those were decimals, 882 would be written 882.000.
    - Several amounts without the mark have three digits.
    - None without it has more, since that one would have been grouped too.
    """
    has_mark = amounts.str.contains(mark, regex=False)
    keeps_last_zero = amounts[has_mark].str.endswith("0").any()
    unmarked_lengths = amounts[~has_mark].str.len()
    has_hundreds = (unmarked_lengths == 3).sum() >= _FEWEST_HUNDREDS
    return bool(keeps_last_zero and has_hundreds and unmarked_lengths.max() == 3)


def to_numbers(cells: pd.Series, marks: set[str]) -> np.ndarray:
    """Returns [N] float64, with NaN for each text cell that is not a number.

    The column's own decimal mark counts first, then the table's `marks`, and else the point.

    >>> to_numbers(pd.Series(["1.234,5", "12 %", "n/a"]), marks=set()).tolist()
    [1234.5, 0.12, nan]
    """
    # The quick way is unsafe in a table of decimal commas, where 1.234 may mean 1234.
    if marks != {","}:
        with contextlib.suppress(pa.ArrowInvalid):  # Most columns hold only plain numbers.
            return _parse_plain(cells)
    decimal = _decimal_mark(cells, marks)
    plain = _undecorated(cells)
    plain = plain.where(plain.str.fullmatch(number_pattern(decimal), na=False))
    without_thousands = plain.str.replace(OTHER_MARK[decimal], "")
    values = _parse_plain(without_thousands.str.replace(decimal, "."))
    return np.where(has_per_cent(cells), values / 100, values)


def has_per_cent(cells: pd.Series) -> np.ndarray:
    """Returns [N] bool: which cells end in a per cent sign, before any bracket or minus."""
    if pd.api.types.is_numeric_dtype(cells):
        return np.zeros(len(cells), bool)
    text = cells.astype("str")
    # \uff05 is the full-width per cent sign. Most columns have neither, which is quick to see.
    if not text.str.contains("%|\uff05").any():
        return np.zeros(len(cells), bool)
    per_cent_at_end = "[%\uff05][)-]?\\s*$"  # As in 5%, (5%) or 5%-.
    return text.str.contains(per_cent_at_end, na=False).to_numpy(bool)


def marks_in_use(cells: pd.Series, marks: set[str]) -> str:
    """Returns the decimal mark and then the thousands mark of text cells, as far as they have them.

    That is ".," for 1,234.5, "," for 0,5, and "" for 12. Cells with only a thousands mark give
    both, so that the first is always the decimal mark. `marks` are the table's decimal marks.
    """

    def is_used(mark: str) -> bool:
        return cells.str.contains(mark, regex=False).any()

    comma_plays_a_part = "," in marks or is_used(",")
    if not comma_plays_a_part:  # Then a point can only mark decimals.
        return "." if is_used(".") else ""
    decimal = _decimal_mark(cells, marks)
    thousands = OTHER_MARK[decimal]
    if is_used(thousands):
        return decimal + thousands
    return decimal if is_used(decimal) else ""


def settle_marks(what: str, cells: pd.Series, marks: set[str], trained: str | None) -> set[str]:
    """Returns the marks for `to_numbers`, and refuses ambiguous cells that nothing settles.

    A cell such as 1,234 or 1.234 is ambiguous, since its mark may group thousands. Unless the
    table, the column or training settles that, the first is always refused. The second is refused
    only if the column may hold whole numbers, and is otherwise read with a decimal point.

    Args:
        what: The column, for the message.
        cells: Its text.
        marks: The decimal marks that the table shows.
        trained: What `marks_in_use` gave for the column in training, if that is known.
    """
    if len(marks) == 1:  # The table settles it.
        return marks
    with_marks = _undecorated(cells[cells.str.contains("[.,]", na=False)])
    ambiguous = with_marks[with_marks.str.fullmatch(_AMBIGUOUS)]
    if ambiguous.empty:
        return marks
    if len(decimal_marks(cells)) == 1:  # The column's other cells settle it.
        return marks
    ambiguous_marks = set(ambiguous.str[-4])  # The mark stands before the last three digits.
    if trained and ambiguous_marks.issubset(trained):
        trained_decimal_mark = trained[0]
        return {trained_decimal_mark}

    if "," in ambiguous_marks:
        with_comma = ambiguous[ambiguous.str.contains(",")]
        raise _ambiguity_error(what, with_comma.iloc[0], "comma")
    had_no_point_in_training = trained is not None  # A point there would have settled it above.
    may_be_whole = had_no_point_in_training or cells.str.fullmatch(r"\d+").any()
    all_marks_are_ambiguous = len(ambiguous) == len(with_marks)
    if may_be_whole and all_marks_are_ambiguous:
        raise _ambiguity_error(what, ambiguous.iloc[0], "point")
    return marks


def narrowed(cells: pd.Series) -> pd.Series:
    """Returns the text cells with ASCII in place of full-width digits and signs."""
    is_wide = cells.str.contains("[\uff01-\uff5e]", na=False)  # The full-width forms of ! to ~.
    if not is_wide.any():
        return cells
    return cells.mask(is_wide, cells[is_wide].str.translate(FULL_WIDTH))


def _ambiguity_error(what: str, cell: str, mark_name: str) -> InputError:
    return InputError(
        f"{what} has {cell!r}, whose {mark_name} may mark decimals or thousands. Save the numbers "
        "with no thousands mark, and any decimals to 2 or 4 places."
    )


def _parse_plain(cells: pd.Series) -> np.ndarray:
    """Returns [N] float64. Raises `ArrowInvalid` unless each filled cell is a plain number."""
    return pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _decimal_mark(cells: pd.Series, marks: set[str]) -> str:
    """Returns the comma if it is the column's only decimal mark, and otherwise the point.

    If the column shows no decimal mark, the table's `marks` decide in the same way.
    """
    shown = decimal_marks(cells) or marks
    return "," if shown == {","} else "."


def _undecorated(cells: pd.Series) -> pd.Series:
    """Strips numbers of currencies, per cent signs and spaces, so that ($1 200) becomes -1200."""
    if cells.str.fullmatch(r"-?[0-9.,]+", na=True).all():  # All are as plain as -1,234.5.
        return cells
    cells = narrowed(cells).str.lower().str.replace("\u2212", "-")  # The typographic minus.
    cells = cells.str.replace(_DECORATION, "", regex=True)
    # Accountants write -5 as (5) or as 5-. Of the two groups, the one that did not match is empty.
    in_brackets = r"^\((.*)\)$"
    minus_last = r"^([^+-].*)-$"
    return cells.str.replace(f"{in_brackets}|{minus_last}", r"-\1\2", regex=True)
