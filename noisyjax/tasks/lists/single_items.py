"""Classes that look like tags: each stands alone in a list, or a few odd rows hold several."""

import re
from typing import NamedTuple

import numpy as np

from noisyjax.tasks.cells import LabelColumn, Storage
from noisyjax.tasks.lists.list_form import ListForm, SplitCells, split_cells
from noisyjax.tasks.lists.list_text import UNKNOWN, YES, tick_of
from noisyjax.tasks.lists.separators import JOINING_MARKS, split_at
from noisyjax.tasks.numbers.parts import is_bare_number
from noisyjax.tasks.spellings import plain_spelling

MOST_ODD = 0.05  # With a greater share of rows that hold several, those are no slips.
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # As int64 holds it, and would print it.
_JOINING_MARK = re.compile(f"[{JOINING_MARKS}]")


class SingleItems(NamedTuple):
    """A column of N rows and D distinct cells, read as one item to a row."""

    form: ListForm
    items: list[int | str | None]  # [D]. It is None for a cell that has no item, or several.
    codes: np.ndarray  # [N], each row's place among them.
    is_odd: np.ndarray  # [N] bool: the row has several.
    is_empty: np.ndarray  # [N] bool: the row would be read as no tags.

    @property
    def odd_share(self) -> float:
        """The share of the rows that have several items, among those that have any."""
        cell_has_one = np.array([item is not None for item in self.items], bool)
        odd_rows = self.is_odd.sum()
        rows_with_any = odd_rows + cell_has_one[self.codes].sum()
        return odd_rows / max(rows_with_any, 1)


def find_single_items(column: LabelColumn, *, are_classes: bool = False) -> SingleItems | None:
    """Reads the column as one item to a row. Returns None if each cell is a class as it stands.

    The items may stand alone in lists, such as ['Cat']. A few odd rows may hold several, such as
    Cat;Dog. If many rows of text hold several, each such cell is taken for a class of its own.

    With `are_classes`, the user or the file has said that the labels are classes. Cat;Dog is then
    one class, however rare it is.
    """
    if column.storage != Storage.TEXT:
        return None
    if column.stores_lists:
        return _from_lists(split_cells(column))
    if any(text.startswith(("[", "(", "{")) for text in column.texts):
        split = split_cells(column)
        if split.form.has_lists:
            single = _from_lists(split)
            return single if single.odd_share <= MOST_ODD else None
    if are_classes:
        return None
    single = _from_text(column.distinct_by_text())
    if single.odd_share == 0:  # Plain text with no odd row has nothing to take apart.
        return None
    return single if single.odd_share <= MOST_ODD else None


def _from_lists(split: SplitCells) -> SingleItems:
    """Reads a column of lists as one item to a row. Integers stay integers, if all items are."""
    names_of_cells = [_distinct_names(items, split.form) for items in split.items]
    lone_names = [names[0] if len(names) == 1 else None for names in names_of_cells]
    items: list[int | str | None] = list(lone_names)
    if all(INTEGER.fullmatch(name) for name in lone_names if name is not None):
        items = [None if name is None else int(name) for name in lone_names]

    name_counts = np.array([len(names) for names in names_of_cells])
    is_missing = np.array([cell is None for cell in split.items])
    cell_is_odd = name_counts > 1
    cell_is_empty = (name_counts == 0) & ~is_missing
    return SingleItems(
        form=split.form,
        items=items,
        codes=split.codes,
        is_odd=cell_is_odd[split.codes],
        is_empty=cell_is_empty[split.codes],
    )


def _distinct_names(items: list[str] | None, form: ListForm) -> list[str]:
    """Returns the distinct classes that one list names.

    If the lists are ticks, as [0, 1, 0] is, the classes are the places that say yes: here "1".
    """
    if items is None:
        return []
    if not form.holds_ticks:
        return list(dict.fromkeys(items))
    ticks = [tick_of(item) for item in items]
    if UNKNOWN in ticks:  # Then the row may be of any class, so it counts as naming them all.
        return [str(place) for place in range(form.width)]
    return [str(place) for place, tick in enumerate(ticks) if tick == YES]


def _from_text(column: LabelColumn) -> SingleItems:
    """Reads a column of text as one item to a row.

    A cell such as Cat;Dog is odd if each of its parts is the class of some other row.
    """
    texts = column.texts
    # The cells that hold a mark such as ; or |. A number such as 1,5 is not one of them.
    marked = [text for text in texts if _JOINING_MARK.search(text) and not is_bare_number(text)]
    odd_texts: set[str] = set()
    if marked:
        classes = {plain_spelling(text) for text in texts}
        odd_texts = {text for text in marked if _joins_classes(text, classes)}

    spellings = {text: cell for text, cell in zip(texts, column.cells, strict=True) if text}
    lone_classes = set(texts) - odd_texts - {""}
    cell_is_odd = np.array([text in odd_texts for text in texts], bool)
    cell_is_empty = np.array([not text for text in texts], bool)
    return SingleItems(
        form=ListForm(spellings=spellings),
        items=[text if text in lone_classes else None for text in texts],
        codes=column.codes,
        is_odd=cell_is_odd[column.codes],
        is_empty=cell_is_empty[column.codes],
    )


def _joins_classes(text: str, classes: set[str]) -> bool:
    """Tests whether some mark splits the text into several `classes`, which are spelled plainly."""
    for mark in JOINING_MARKS:
        parts = split_at(text, mark)
        if len(parts) > 1 and all(plain_spelling(part) in classes for part in parts):
            return True
    return False
