"""Which mark joins the items in a column of text. Every function takes the distinct cells."""

import collections
import re
from collections.abc import Sequence

USUAL_MARKS = ";|,"
JOINING_MARKS = USUAL_MARKS + "#\n\uff1b\uff0c\u3001"  # These seldom stand within a name.
_NAME_MARKS = "\t/+&: "  # These often do, as in "very good".
_FEWEST_JOINS = 3  # A mark in fewer distinct cells may be a stray.


def split_at(cell: str, mark: str | None) -> list[str]:
    """Returns the parts that are not empty, without outer spaces."""
    parts = cell.split(mark) if mark else [cell]
    return [part.strip() for part in parts if part.strip()]


def find_mark(cells: Sequence[str]) -> str | None:
    """Returns the mark that joins the items of these cells, or None.

    The marks are tried in order, and the first that occurs is the best so far. A later mark
    replaces the best if it joins more cells, and splits them into fewer distinct items. So a tag
    may hold a comma among semicolons, but a stray semicolon among commas counts for nothing.

    A mark outside `USUAL_MARKS` counts only if the items that it parts recombine. A mark that often
    stands within names, such as a space, never replaces a joining mark that several cells have.
    """
    best = None
    most_joined = 0
    unexplained = cells  # The cells that hold none of the earlier marks that could be the best.
    for mark in JOINING_MARKS + _NAME_MARKS:
        is_settled = best is not None and best in JOINING_MARKS and most_joined >= _FEWEST_JOINS
        if is_settled and mark in _NAME_MARKS:
            break
        joined = sum(mark in cell for cell in unexplained)  # How many cells it would explain.
        if joined <= most_joined:
            continue
        if mark not in USUAL_MARKS and not _recombines(cells, mark):
            continue
        if best is None or _count_items(cells, mark) < _count_items(cells, best):
            best = mark
            most_joined = joined
        unexplained = [cell for cell in unexplained if mark not in cell]
    return best


def written_separator(cells: Sequence[str], mark: str) -> str:
    """Returns the mark as it mostly stands between two items: with spaces, or doubled."""
    # The mark, once or more, with its spaces: "; " in "calm; sad", or "||" in "calm||sad".
    between_items = re.compile(rf"(?<=\S) *{re.escape(mark)}+ *(?=\S)")
    spellings: collections.Counter[str] = collections.Counter()
    for cell in cells:
        spellings.update(between_items.findall(cell))
    return max(spellings, key=lambda spelling: spellings[spelling], default=mark)


def _recombines(cells: Sequence[str], mark: str) -> bool:
    """Tests whether the cells are made of the same few items, in changing number."""
    split_cells = [split_at(cell, mark) for cell in cells]
    item_count = _count_items(cells, mark)
    stand_alone = {parts[0] for parts in split_cells if len(parts) == 1}
    joined_cells = [parts for parts in split_cells if len(parts) > 1]
    # The cells whose items are all whole cells elsewhere, as "a b" is beside "a" and "b".
    join_count = sum(stand_alone.issuperset(parts) for parts in joined_cells)
    if join_count >= _FEWEST_JOINS and item_count < len(cells):
        return True
    lengths = {len(parts) for parts in split_cells}
    has_many_lengths = len(lengths) > 2
    has_few_items = item_count <= len(cells) / 2
    return has_many_lengths and has_few_items


def _count_items(cells: Sequence[str], mark: str) -> int:
    """Returns the number of distinct items that splitting at this mark gives."""
    items: set[str] = set()
    for cell in cells:
        items.update(split_at(cell, mark))
    return len(items)
