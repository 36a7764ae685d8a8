"""Reading a table's cells as text or as numbers."""

import functools

import numpy as np
import pandas as pd

from noisyjax.data.tables.dates import order_marks, shown_order, starts_with_year
from noisyjax.data.tables.numbers import (
    decimal_marks,
    marks_in_use,
    settle_marks,
    stands_for_missing,
    to_numbers,
)

MOSTLY = 0.9  # With this share of numbers among its filled cells, a column is numeric.
TOP_ROWS = 2000  # So many first rows settle how a table spells its numbers and dates.
_ANY_COMMA = "[,\uff0c]"  # The second is full-width.


class Cells:
    """A frame's columns, as numbers or as text.

    A column that can be read in only one way settles how the others are read. For example, 0,5 in
    one column shows that 1,234 in another has a decimal comma.
    """

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._name = name
        self._top_text = frame.head(TOP_ROWS).select_dtypes(exclude=["number", "bool"])
        self._marks: set[str] = set()  # The decimal marks, point or comma, that any column shows.
        for _, cells in self._top_text.items():
            # Once a decimal point has been seen, only a column with a comma can add a mark.
            if "." not in self._marks or cells.astype("str").str.contains(_ANY_COMMA).any():
                self._marks |= decimal_marks(as_text(cells))

    @property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some column can only be read with."""
        return set(self._marks)

    def text(self, column: str) -> pd.Series:
        """Returns the column as lower-case text, so that Red and red are one category."""
        text = as_text(self.frame[column])
        return text.str.normalize("NFKC").str.lower()

    def numbers(self, column: str) -> np.ndarray:
        """Returns [N] float64, with NaN for a cell that is missing, infinite or no number."""
        return _as_numbers(self.frame[column], self._marks)

    def clear_numbers(self, column: str, trained: str | None = None) -> np.ndarray:
        """Returns `numbers`, but refuses a cell such as 1,234 if nothing settles its mark.

        `trained` is what `number_marks` gave for this column in training, if that is known.
        """
        return _as_numbers(self.frame[column], self._settled_marks(column, trained))

    def number_marks(self, column: str) -> str:
        """Returns the column's decimal mark and then its thousands mark, as far as it has them.

        That is ".," for a column with 1,234.5, "," for one with 0,5, and "" for one with only 12.
        Like `clear_numbers`, it refuses a cell such as 1,234 if nothing settles its mark.
        """
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            has_fractions = (self.numbers(column) % 1 > 0).any()
            return "." if has_fractions else ""
        return marks_in_use(as_text(cells), self._settled_marks(column, trained=None))

    def numbers_like(self, column: str, cells: pd.Series) -> np.ndarray:
        """Returns other cells as numbers, read with the decimal mark of this column."""
        top = self.frame[column].head(TOP_ROWS)
        numbers = _as_numbers(pd.concat([top, cells]), self._marks)  # `top` shows the mark.
        return numbers[len(top) :]

    def is_numeric(self, column: str) -> bool:
        """Returns whether nearly all of the column's filled cells are numbers."""
        number_count = np.isfinite(self.numbers(column)).sum()
        if number_count == len(self.frame):
            return number_count > 0  # A table with no rows has no numeric column.
        is_missing = stands_for_missing(as_text(self.frame[column]))
        filled_count = (~is_missing).sum()
        return number_count > MOSTLY * filled_count

    def without_unit(self, column: str, unit: str) -> "Cells":
        """Returns that one column, with 70.3 in place of 70.3 kg."""
        bare_text = self.text(column).str.removesuffix(unit)
        bare = Cells(self._name, bare_text.to_frame(column))
        bare.assume_marks(self._marks)
        return bare

    def assume_marks(self, marks: set[str]) -> None:
        """Takes these for the table's decimal marks, unless its own cells show one."""
        if not self._marks:
            self._marks = marks

    def day_first(self, column: str, otherwise: bool | None) -> bool | None:
        """Returns whether the day comes first in the column's dates, or None if that is unknown.

        The column's own cells count first, then `otherwise`, and then the other columns whose
        dates have the same separators.
        """
        text = self.text(column)
        order = shown_order(text)
        if order is not None:
            return order
        if otherwise is not None:
            return otherwise
        if starts_with_year(text):  # No other column can settle a date such as 24-03-15.
            return None
        orders = self._orders_by_marks.get(order_marks(text), set())
        if len(orders) != 1:  # No such column shows an order, or they disagree.
            return None
        [shared_order] = orders
        return shared_order

    @functools.cached_property
    def _orders_by_marks(self) -> dict[str, set[bool]]:
        """For each separator of dates, whether the day comes first in the columns that use it.

        A table whose dates are all like 31/03/2024 gives {"/": {True}}.
        """
        orders: dict[str, set[bool]] = {}
        for column in self._top_text:
            text = as_text(self._top_text[column])
            order = shown_order(text)
            if order is not None:
                orders.setdefault(order_marks(text), set()).add(order)
        return orders

    def _settled_marks(self, column: str, trained: str | None) -> set[str]:
        """Returns the decimal marks to read a column with. `trained` is as in `clear_numbers`."""
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return self._marks
        what = f"Column {column!r} of {self._name}"
        return settle_marks(what, as_text(cells), self._marks, trained)


def as_text(cells: pd.Series) -> pd.Series:
    """Returns the cells as trimmed text, with the empty ones missing.

    Floats lose their point if all are whole, since a gap turns a column of integers into floats.

    >>> as_text(pd.Series([1.0, None, 3.0])).tolist()
    ['1', nan, '3']
    """
    if pd.api.types.is_float_dtype(cells):
        sizes = cells.abs().fillna(0)
        are_whole = (sizes % 1 == 0).all()
        are_exact = (sizes < 2**53).all()  # A float64 cannot hold every larger integer.
        if are_whole and are_exact:
            cells = cells.astype("Int64")
    if cells.dtype == object:
        cells = cells.map(_printable)
    text = cells.astype("str").str.strip()
    is_empty = text == ""
    return text.mask(is_empty) if is_empty.any() else text


def _as_numbers(cells: pd.Series, marks: set[str]) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        values = to_numbers(as_text(cells), marks)
    return np.where(np.isfinite(values), values, np.nan)


def _printable(cell: object) -> object:
    """Turns an array or a tuple into a list, and bytes into hexadecimal text."""
    if isinstance(cell, np.ndarray | tuple):
        return np.array(cell, object).tolist()
    return cell.hex() if isinstance(cell, bytes) else cell
