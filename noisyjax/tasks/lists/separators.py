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

    The marks are tried in order. Each claims the unclaimed cells that hold it, if those are more
    than the best mark so far has claimed. It then replaces the best if it splits the column into
    fewer distinct items. So a tag may hold a comma among semicolons, but a stray semicolon among
    commas counts for nothing.

    A mark outside `USUAL_MARKS` counts only if it shows the cells to be combinations of a few
    items. A mark that often stands within names, such as a space, never replaces a joining mark
    that several cells have.
    """
    best = None
    claimed_by_best = 0
    unclaimed = cells
    for mark in JOINING_MARKS + _NAME_MARKS:
        is_settled = best is not None and best in JOINING_MARKS and claimed_by_best >= _FEWEST_JOINS
        if is_settled and mark in _NAME_MARKS:
            break
        claimed_by_mark = sum(mark in cell for cell in unclaimed)
        if claimed_by_mark <= claimed_by_best:
            continue
        if mark not in USUAL_MARKS and not _recombines(cells, mark):
            continue
        if best is None or _count_items(cells, mark) < _count_items(cells, best):
            best = mark
            claimed_by_best = claimed_by_mark
        unclaimed = [cell for cell in unclaimed if mark not in cell]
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
    """Tests whether the cells are combinations of a few items. Either of two signs shows that.

    - Several cells join items that are whole cells elsewhere, as "a b" does beside "a" and "b".
      There must also be fewer distinct items than cells.
    - The cells come in many lengths, and there are at most half as many distinct items as cells.
    """
    split_cells = [split_at(cell, mark) for cell in cells]
    item_count = _count_items(cells, mark)
    stand_alone = {parts[0] for parts in split_cells if len(parts) == 1}
    joined_cells = [parts for parts in split_cells if len(parts) > 1]
    joins_of_lone_items = sum(stand_alone.issuperset(parts) for parts in joined_cells)
    if joins_of_lone_items >= _FEWEST_JOINS and item_count < len(cells):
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
