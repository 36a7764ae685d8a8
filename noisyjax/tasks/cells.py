"""Columns of labels as plain values, before any task has read them.

A column is held as its D distinct cells and a code for each of its N rows. So a task parses each
distinct cell once, however many rows there are.
"""

import dataclasses
import enum
import functools
import re
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

MOSTLY = 0.9  # A column has a trait if over this share of its cells have it.
FEW_CLASSES = 20  # So few distinct values are classes, whatever they look like.
# Neither "16 0" nor "1, 5" is one number.
_SEVERAL_NUMBERS = re.compile(r"(\d+ )+\d{1,2}( \d+)*|\d+(, \d+)+", re.ASCII)


class Storage(enum.Enum):
    """The type in which a column holds its cells."""

    TEXT = enum.auto()  # Text, or any Python objects, such as lists.
    NUMBERS = enum.auto()
    BOOLEANS = enum.auto()
    CATEGORIES = enum.auto()
    OTHER = enum.auto()  # Dates, durations and bytes.


def is_list(cell: object) -> bool:
    """Tests whether a cell holds several values."""
    return isinstance(cell, list | tuple | set | frozenset | np.ndarray)


@dataclasses.dataclass(frozen=True, eq=False)
class LabelColumn:
    """One column. Its distinct cells stand in the order in which they first appear.

    Attributes:
        name: The column's header.
        storage: The type of its cells.
        codes: [N], each row's place among the distinct cells.
        cells: [D], each as it is stored, or None if it is missing.
        texts: [D], each as text with no outer spaces, or "" if it is missing. Two cells may have
            the same text.
        is_blank: [D] bool, the cells that are empty or say that they are missing, as n/a does.
        numbers: [D], the value of each cell that can be read as a number, and otherwise NaN.
        sort_keys: [D], the same, but a comma that may mark decimals is taken to mark them.
    """

    name: str
    storage: Storage
    codes: np.ndarray
    cells: list[Any]
    texts: list[str]
    is_blank: np.ndarray
    numbers: np.ndarray
    sort_keys: np.ndarray

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """[D]: the number of rows that have each distinct cell."""
        return np.bincount(self.codes, minlength=len(self.cells))

    @functools.cached_property
    def stores_lists(self) -> bool:
        """Whether some cell is a list, and not merely the text of one."""
        return self.storage == Storage.TEXT and any(is_list(cell) for cell in self.cells)

    @functools.cached_property
    def is_number(self) -> np.ndarray:
        """[D] bool: the cells that are one finite number."""
        is_number = np.isfinite(self.numbers)
        # Text such as "16 0" may have been read as one number, though it lists several.
        for place, text in enumerate(self.texts):
            if " " in text and _SEVERAL_NUMBERS.fullmatch(text):
                is_number[place] = False
        return is_number

    @property
    def is_mostly_numbers(self) -> bool:
        """Whether nearly all distinct cells that are filled in are numbers."""
        filled_count = np.sum(~self.is_blank)
        return not self.stores_lists and self.is_number.sum() > MOSTLY * filled_count

    def take(self, rows: np.ndarray) -> "LabelColumn":
        """Returns the column of only these rows."""
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return self._with_cells(kept, codes)

    def distinct_by_text(self) -> "LabelColumn":
        """Returns the column with cells of the same text merged into the first of them."""
        first_with_text: dict[str, int] = {}
        for place, text in enumerate(self.texts):
            first_with_text.setdefault(text, place)
        merged_into = np.array([first_with_text[text] for text in self.texts], int)
        kept, new_places = np.unique(merged_into, return_inverse=True)
        return self._with_cells(kept, new_places[self.codes])

    def _with_cells(self, kept: np.ndarray, codes: np.ndarray) -> "LabelColumn":
        """Returns the column of the distinct cells at the places `kept`, with new `codes`."""
        return dataclasses.replace(
            self,
            codes=codes,
            cells=[self.cells[place] for place in kept],
            texts=[self.texts[place] for place in kept],
            is_blank=self.is_blank[kept],
            numbers=self.numbers[kept],
            sort_keys=self.sort_keys[kept],
        )


class LabelCells(NamedTuple):
    """The labels of N rows as they came in: one column, or several, such as one for each tag."""

    what: str  # What messages call them, such as "Column 'price' of houses.csv".
    columns: tuple[LabelColumn, ...]
    ids: np.ndarray  # [N], what messages call each row.
    # Whether they are columns of a table, whose text may spell numbers. An array's text is text.
    in_table: bool = False
    table_decimal_marks: Set[str] = frozenset()  # Those that the table's columns clearly use.

    def is_one_hot(self) -> bool:
        """Tests whether the labels are a 0/1 array of several columns, with one 1 in each row."""
        if self.in_table or len(self.columns) == 1:
            return False
        ones_per_row = np.zeros(len(self.ids))
        for column in self.columns:
            has_text = any(isinstance(cell, str) for cell in column.cells)
            if column.storage == Storage.TEXT and has_text:
                return False
            if not np.isin(column.numbers, (0, 1)).all():
                return False
            ones_per_row += column.numbers[column.codes]
        return bool((ones_per_row == 1).all())
