"""Telling a column of tags from one of classes.

Tags recombine: a few items make many cells, and an item may stand first or later. Classes may hold
the same marks, as "food, drink" and "A+B" do, and may each stand alone in a list.
"""

import collections
import itertools

import numpy as np

from noisyjax.tasks.base import Match
from noisyjax.tasks.cells import LabelColumn
from noisyjax.tasks.lists.list_form import SplitCells, split_cells
from noisyjax.tasks.lists.separators import JOINING_MARKS, USUAL_MARKS
from noisyjax.tasks.lists.single_items import MOST_ODD, SingleItems, find_single_items

_SLIPS = 0.02  # Up to this share, rows with several classes are slips among rows with one.
_FEW_EMPTY = 0.1  # More empty rows may be unfinished work, or else have no tags.


def holds_tags(column: LabelColumn) -> Match:
    """Says whether a column of text or lists holds tags."""
    cell_is_filled = np.array([cell is not None for cell in column.cells], bool)
    is_filled = cell_is_filled[column.codes]
    if not is_filled.any():
        return Match.NO
    if column.stores_lists:  # Among lists a missing cell is no label, so it tells nothing.
        column = column.take(is_filled)

    # The column may hold classes, one to a list or with a few odd rows that have several.
    single = find_single_items(column)
    if single is None:  # It does not read that way, so the marks within its cells decide.
        return _by_recombination(column)
    if single.form.has_lists:
        return Match.YES if single.odd_share > MOST_ODD else _by_odd_rows(single)
    # If the column looks like classes without its odd rows, the share of those rows decides.
    without_odd_rows = column.take(~single.is_odd)
    if _by_recombination(without_odd_rows) == Match.NO:
        return _by_odd_rows(single)
    return _by_recombination(column)


def _by_odd_rows(single: SingleItems) -> Match:
    """Says whether a column holds tags, if nearly every row has one item at most.

    They are classes if rows with several items, the odd ones, and rows with none are both rare.
    """
    distinct_items = set(single.items) - {None}
    if len(distinct_items) < 2:  # A single class leaves nothing to learn, but a single tag does.
        return Match.YES
    are_classes = single.odd_share <= _SLIPS and single.is_empty.mean() <= _FEW_EMPTY
    return Match.NO if are_classes else Match.MAYBE


def _by_recombination(column: LabelColumn) -> Match:
    """Says whether a column holds tags, by the mark that joins its items and how they recombine.

    Items recombine if a few of them make many cells, or if one stands now first and now later.
    """
    split = split_cells(column)
    mark = split.form.mark
    if split.form.has_lists:
        return Match.YES
    if mark is None:
        return Match.NO
    if mark not in JOINING_MARKS:  # A mark such as + or a space may well be part of a class's name.
        return Match.MAYBE if _may_be_tags(split) else Match.NO
    if mark not in USUAL_MARKS:  # A mark such as # is chosen only if its items recombine.
        return Match.YES

    # The mark is a semicolon, a bar or a comma, which is chosen even if nothing recombines.
    lists = [items for items in split.items if items]
    places_of_item = collections.defaultdict(set)
    for items in lists:
        for place, item in enumerate(items):
            places_of_item[item].add(place)
    items_move = any(len(places) > 1 for places in places_of_item.values())
    has_fewer_items_than_cells = len(places_of_item) < len(lists)
    if items_move and has_fewer_items_than_cells:
        return Match.YES
    stand_alone = {items[0] for items in lists if len(items) == 1}
    # Whether an item that is a whole cell also stands beside others in another cell.
    items_join = any(stand_alone.intersection(items) for items in lists if len(items) > 1)
    return Match.MAYBE if items_move or items_join else Match.NO


def _may_be_tags(split: SplitCells) -> bool:
    """Tests whether cells that were split at a mark such as + or a space may be tags.

    The answer is never certain, since classes such as A, B and A+B recombine as tags do.
    """
    lists = [items for items in split.items if items]
    has_items = [bool(items) for items in split.items]
    row_counts = split.counts[has_items]  # How many rows have each of the `lists`.
    most_slips = MOST_ODD  # A pattern in no more than this share of the rows may be mere slips.

    has_repeats = [len(set(items)) < len(items) for items in lists]
    share_with_repeats = np.average(has_repeats, weights=row_counts)
    if share_with_repeats > most_slips:  # The grade 3+3 repeats an item, which tags never do.
        return False

    # Look for cells such as A+B, whose items A and B are whole cells elsewhere.
    stand_alone = {items[0] for items in lists if len(items) == 1}
    joins_lone_items = [len(items) > 1 and stand_alone.issuperset(items) for items in lists]
    share_of_joins = np.average(joins_lone_items, weights=row_counts)
    if share_of_joins > most_slips:
        return True
    distinct_items = set(itertools.chain.from_iterable(lists))
    return len(distinct_items) <= len(lists) / 2  # A few items make many cells.
