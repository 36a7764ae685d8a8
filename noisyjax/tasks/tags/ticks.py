"""Tags that each have a place of their own, as a column or in every list.

The cell in that place is a tick: yes, no, or -1 for unknown.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from noisyjax.errors import InputError, listing
from noisyjax.tasks.cells import LabelColumn
from noisyjax.tasks.lists.list_form import SplitCells
from noisyjax.tasks.lists.list_text import NO, UNKNOWN, YES, tick_of
from noisyjax.tasks.tags.names import check_tag

_EMPTY = -2  # Among ticks, a cell that is empty or is no tick.


class TickColumn(NamedTuple):
    """The cells of one tag in N rows, as its D distinct ones."""

    tag: str
    cells: list[Any]  # [D], as they are stored.
    texts: list[str]  # [D]
    codes: np.ndarray  # [N], each row's place among them.

    def distinct_ticks(self) -> list[int]:
        """Returns [D]: YES, NO, UNKNOWN or _EMPTY."""
        ticks = [tick_of(text) for text in self.texts]
        return [_EMPTY if tick is None else tick for tick in ticks]


def columns_of_table(columns: tuple[LabelColumn, ...]) -> list[TickColumn]:
    """Returns the tags of a table that has a column for each."""
    return [TickColumn(column.name, column.cells, column.texts, column.codes) for column in columns]


def columns_of_lists(split: SplitCells, width: int) -> list[TickColumn]:
    """Returns the tags of lists of ticks. Each is named after its place."""
    columns = []
    for place in range(width):
        cells = [items[place] if items else None for items in split.items]
        texts = ["" if cell is None else cell for cell in cells]
        columns.append(TickColumn(str(place), cells, texts, split.codes))
    return columns


def _ticks(columns: list[TickColumn]) -> np.ndarray:
    """Returns [N, K]: each row's tick for each tag, as YES, NO, UNKNOWN or _EMPTY."""
    by_tag = []
    for column in columns:
        distinct_ticks = np.array(column.distinct_ticks(), np.int8)
        by_tag.append(distinct_ticks[column.codes])
    return np.column_stack(by_tag)


class ReadTicks(NamedTuple):
    """The tags of N rows."""

    has_tag: np.ndarray  # [N, K] bool
    is_labelled: np.ndarray  # [N] bool
    unknown: np.ndarray | None  # [N, K] bool, or None if no tag is unknown.
    notes: list[str]


class TickForm(NamedTuple):
    """For each tag, the cell that says no and the one that says yes."""

    tags: tuple[str, ...]
    no: tuple[Any, ...]
    yes: tuple[Any, ...]
    minus_one_is_no: bool
    has_unknown: bool

    def read(self, columns: list[TickColumn]) -> ReadTicks:
        """Returns the rows' tags. An empty cell means no.

        But in data that has a 0 or a -1 anywhere, a row whose cells are all empty has no label.
        """
        ticks = _ticks(columns)
        is_labelled = np.ones(len(ticks), bool)
        has_zero_or_minus_one = np.isin(ticks, (NO, UNKNOWN)).any()
        if has_zero_or_minus_one:
            is_labelled = (ticks != _EMPTY).any(axis=1)

        unknown = None
        notes = []
        if self.minus_one_is_no:
            notes.append("The tags hold only -1 and 1, which are read as no and yes.")
        elif self.has_unknown:
            unknown = ticks == UNKNOWN
            notes.append(
                f"{unknown.sum():,} tags are -1, which is read as unknown. They are neither "
                "trained on nor judged."
            )
        return ReadTicks(ticks == YES, is_labelled, unknown, notes)

    def write(
        self, columns: list[TickColumn], rows: np.ndarray, has_tag: np.ndarray, decided: np.ndarray
    ) -> np.ndarray:
        """Returns the cells [R, K] that give these rows the tags `has_tag`, with few changes.

        A -1 stays, unless a person has `decided` the row and ticked that tag. A person who leaves
        it unticked may not know either.
        """
        # From here on, the columns have only the R rows.
        columns = [column._replace(codes=column.codes[rows]) for column in columns]
        cells_by_tag = [np.array(column.cells, object)[column.codes] for column in columns]
        old_cells = np.column_stack(cells_by_tag)
        new_cells = np.where(has_tag, np.array(self.yes, object), np.array(self.no, object))

        old_ticks = _ticks(columns)
        had_tag = old_ticks == YES
        is_unchanged = has_tag == had_tag  # [R, K]
        # A row whose cells were all empty is written in full, so that it shows its new label.
        row_had_ticks = (old_ticks != _EMPTY).any(axis=1, keepdims=True)
        keeps_cell = row_had_ticks & is_unchanged
        if self.has_unknown:
            is_ticked_by_person = decided[:, None] & has_tag
            keeps_cell = np.where(old_ticks == UNKNOWN, ~is_ticked_by_person, keeps_cell)
        return np.where(keeps_cell, old_cells, new_cells)


def find_tick_form(what: str, columns: list[TickColumn]) -> TickForm:
    """Returns the form. Refuses cells that are no ticks, and a -1 that may be no or unknown."""
    for column in columns:
        check_tag(column.tag)
        for text in column.texts:
            if text and tick_of(text) is None:
                raise InputError(
                    f"{what} has {text!r} for the tag {column.tag!r}. With a column for each tag, "
                    "every cell must be 0 or 1, or -1 for unknown."
                )

    ticks = _ticks(columns)
    has_minus_one = bool((ticks == UNKNOWN).any())
    minus_one_is_no = has_minus_one and not (ticks == NO).any()  # As in a table of -1 and 1.
    # That reading is in doubt if a row has empty cells beside its ticks, since those may mean no.
    is_empty = ticks == _EMPTY
    row_is_partly_filled = is_empty.any(axis=1) & ~is_empty.all(axis=1)
    if minus_one_is_no and row_is_partly_filled.any():
        raise InputError(
            f"{what} has -1, 1 and empty cells, but no 0. So -1 may mean no, or else unknown. "
            "Write 0 for no, and -1 for unknown."
        )
    return TickForm(
        tags=tuple(column.tag for column in columns),
        no=_cells_that_say(UNKNOWN if minus_one_is_no else NO, columns),
        yes=_cells_that_say(YES, columns),
        minus_one_is_no=minus_one_is_no,
        has_unknown=has_minus_one and not minus_one_is_no,
    )


def _cells_that_say(tick: int, columns: list[TickColumn]) -> tuple[Any, ...]:
    """Returns, for each column, how it writes this tick, such as 1 or "yes".

    That is its first cell with the tick or, if it has none, such a cell of another column.
    """
    first_cell = {}
    for column in columns:
        ticks = column.distinct_ticks()
        if tick in ticks:
            first_cell[column.tag] = column.cells[ticks.index(tick)]
    of_any_column = next(iter(first_cell.values()), None)
    return tuple(first_cell.get(column.tag, of_any_column) for column in columns)


def check_not_ragged(what: str, split: SplitCells) -> None:
    """Refuses cells that are about to be read as the names of tags, but are really ticks.

    Lists of ticks get here if they differ in length, lack brackets, or have words such as "yes".
    """
    lists = [items for items in split.items if items]
    has_repeats = any(len(set(items)) < len(items) for items in lists)
    distinct_items = set(itertools.chain.from_iterable(lists))
    are_ticks = all(tick_of(item) is not None for item in distinct_items)
    # A set of tags repeats no item. So [0, 1, 0] must be ticks, but [0, 1] may well be two tags.
    must_be_ticks = are_ticks and has_repeats
    if not must_be_ticks:
        return
    lengths = [len(items) for items in lists]
    count = str(min(lengths))
    if max(lengths) > min(lengths):
        count += f" to {max(lengths)}"
    raise InputError(
        f"{what} holds {count} ticks in a row, such as {listing(lists[0], 4)}. Write a list, in "
        "brackets, with a 0 or 1 for each tag. If each cell is a class, give --task=classes."
    )
