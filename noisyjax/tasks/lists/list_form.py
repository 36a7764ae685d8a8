"""How one column writes its items: joined by a mark, in lists, or as a tick for each."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisyjax.errors import listing
from noisyjax.tasks.cells import LabelColumn, is_list
from noisyjax.tasks.lists.list_text import ListText, item_of, parse_list, token_like
from noisyjax.tasks.lists.separators import JOINING_MARKS, find_mark, split_at, written_separator

SEMICOLON = ";"  # It joins the tags in a label's name, so it always parts items.
_TICK = re.compile(r"(0|-?1)(\.0*)?|true|false", re.IGNORECASE)  # Such as 0, -1, 1.0 or True.
_HALF_OPEN_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")  # Such as (5,9] or [0,5).
_MOST_SLIPS = 2  # A name that stands beside other tags in more rows is a tag, whatever it holds.


class ListForm(NamedTuple):
    """The form of a column. It is found once, from all of its cells."""

    mark: str | None = None  # What joins the items of plain text.
    separator: str = SEMICOLON  # What is written between two items.
    opening: str = ""
    closing: str = ""
    container: type | None = None  # The type of cells that are lists, and not the text of one.
    spellings: Mapping[str, Any] = {}  # Each item as it is written or stored.
    empty: str | None = None  # The cell of text that has no items.
    width: int = 0  # If each list has a tick for every tag, the number of tags.

    @property
    def has_lists(self) -> bool:
        """Whether its cells are lists, stored or as text."""
        return bool(self.closing)  # Only a list has a closing bracket.

    @property
    def holds_ticks(self) -> bool:
        """Whether each list has a 0 or 1 for every tag, as [0, 1, 0] has, and no names."""
        return self.width > 0

    def write(self, items: Sequence[str]) -> Any:
        """Returns the cell that holds these items."""
        if self.container:
            return self.container(self._stored(item) for item in items)
        if not items:
            return self.empty
        if self.has_lists:
            items = [self._token(item) for item in items]
        is_lone_tuple = self.opening == "(" and len(items) == 1  # It needs a comma: ('calm',).
        closing = ",)" if is_lone_tuple else self.closing
        return self.opening + self.separator.join(items) + closing

    def _token(self, item: str) -> str:
        """Returns an item as the text of a list writes it. A new one is quoted like the others."""
        if item in self.spellings:
            return self.spellings[item]
        any_token = next(iter(self.spellings.values()), "''")  # With none, single quotes are used.
        return token_like(item, example=any_token)

    def _stored(self, item: str) -> Any:
        """Returns an item as a list stores it. Among integers, a new one is an integer too."""
        if item in self.spellings:
            return self.spellings[item]
        are_integers = all(isinstance(value, int) for value in self.spellings.values())
        return int(item) if are_integers and item.isdecimal() else item


class SplitCells(NamedTuple):
    """A column, as the items of each of its D distinct cells."""

    form: ListForm
    items: list[list[str] | None]  # [D]. None is no label.
    codes: np.ndarray  # [N], each row's place among them.
    notes: list[str]

    @property
    def counts(self) -> np.ndarray:
        """[D]: the number of rows that have each distinct cell."""
        return np.bincount(self.codes, minlength=len(self.items))


def split_cells(column: LabelColumn) -> SplitCells:
    """Finds the column's form, and splits each cell into its items.

    Among lists, a missing cell is read as no label, since [] can say "no tags". Plain text has no
    such spelling, so there a missing cell is read as no tags.
    """
    column = column.distinct_by_text()
    lists = [parse_list(text) for text in column.texts]
    if column.stores_lists:
        form = _form_of_stored_lists(column)
    elif _are_lists(column, lists):
        form = _form_of_list_texts(column, lists)
    else:
        return _split_joined_text(column)

    items: list[list[str] | None] = []
    for text, parsed, is_blank in zip(column.texts, lists, column.is_blank, strict=True):
        items.append(None if is_blank else _list_items(text, parsed))
    form = form._replace(width=_width_of_ticks(items))
    return SplitCells(form, items, column.codes, notes=[])


def _are_lists(column: LabelColumn, lists: Sequence[ListText | None]) -> bool:
    """Tests whether most cells are the text of lists.

    Cells such as [spam] or (1, 2) may be classes. To count as lists, they must vary in length.
    Besides, one must be empty, or some item must occur twice. `lists` has each distinct cell as
    `parse_list` returns it.
    """
    if any(_HALF_OPEN_INTERVAL.fullmatch(text) for text in column.texts):
        return False  # Beside (5,9], the cell [0,5] is no list.
    is_parsed = np.array([parsed is not None for parsed in lists], bool)
    filled_rows = column.counts[~column.is_blank].sum()
    if column.counts[is_parsed].sum() <= filled_rows / 2:
        return False

    parsed_lists = [parsed for parsed in lists if parsed is not None]
    are_python_lists = all(parsed.is_literal and parsed.brackets == "[]" for parsed in parsed_lists)
    if are_python_lists:  # Such as ['spam'] or [1, 2], which are lists in any case.
        return True
    lengths = {len(parsed.tokens) for parsed in parsed_lists}
    tokens = _all_tokens(parsed_lists)
    tokens_repeat = len(set(tokens)) < len(tokens)
    has_empty_list = 0 in lengths
    return len(lengths) > 1 and (has_empty_list or tokens_repeat)


def _all_tokens(lists: Sequence[ListText]) -> list[str]:
    return list(itertools.chain.from_iterable(parsed.tokens for parsed in lists))


def _list_items(text: str, parsed: ListText | None) -> list[str]:
    """Returns the items in a cell's text, given what `parse_list` made of that text."""
    if parsed is None:  # Somebody has typed it without brackets.
        return split_at(text, find_mark([text]))
    items = [item_of(token) for token in parsed.tokens]
    return [item for item in items if item]


def _form_of_stored_lists(column: LabelColumn) -> ListForm:
    """Returns the form of a column whose cells are lists, and not the text of lists."""
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.cells]
    lists = [cell for cell in cells if is_list(cell)]
    all_items = itertools.chain.from_iterable(lists)
    spellings = {str(item).strip(): item for item in all_items}
    return ListForm(opening="[", closing="]", container=type(lists[0]), spellings=spellings)


def _form_of_list_texts(column: LabelColumn, lists: Sequence[ListText | None]) -> ListForm:
    """Returns the form of most cells. `lists` has each as `parse_list` returns it."""
    parsed_lists = [parsed for parsed in lists if parsed is not None]
    brackets = _commonest([parsed.brackets for parsed in parsed_lists])
    separators = [parsed.separator for parsed in parsed_lists if parsed.separator]
    distinct_tokens = dict.fromkeys(_all_tokens(parsed_lists))
    return ListForm(
        separator=_commonest(separators) if separators else ", ",
        opening=brackets[0],
        closing=brackets[1],
        spellings={item_of(token): token for token in distinct_tokens},
        empty="set()" if "set()" in column.texts else brackets,
    )


def _commonest(texts: Sequence[str]) -> str:
    [(text, _)] = collections.Counter(texts).most_common(1)
    return text


def _width_of_ticks(lists: Sequence[list[str] | None]) -> int:
    """Returns the lists' length if they are equally long and hold nothing but ticks, and else 0."""
    filled = [items for items in lists if items]
    lengths = {len(items) for items in filled}
    if len(lengths) != 1 or lengths == {1}:  # They differ in length, or each has a single item.
        return 0
    distinct_items = set(itertools.chain.from_iterable(filled))
    if all(_TICK.fullmatch(item) for item in distinct_items):
        return lengths.pop()
    return 0


def _split_joined_text(column: LabelColumn) -> SplitCells:
    """Splits cells such as "calm; sad" at the mark that most of them use."""
    texts = column.texts
    filled = [text for text, is_blank in zip(texts, column.is_blank, strict=True) if not is_blank]
    mark = find_mark(filled)
    parts_of_cells = [split_at(text, mark) for text in texts]

    # For each part, the number of rows in which it stands beside another part.
    rows_beside_others: collections.Counter[str] = collections.Counter()
    for parts, count in zip(parts_of_cells, column.counts.tolist(), strict=True):
        if len(parts) > 1:
            rows_beside_others.update(dict.fromkeys(parts, count))

    # A blank cell, such as "" or NA, has no tags, unless a cell such as NA;EU shows NA to be a tag.
    no_tag_places = []
    for place in np.flatnonzero(column.is_blank).tolist():
        is_tag_elsewhere = texts[place] in rows_beside_others
        if not is_tag_elsewhere:
            no_tag_places.append(place)
            parts_of_cells[place] = []

    distinct_parts = set(itertools.chain.from_iterable(parts_of_cells))
    # A stray joins tags by another mark than the column's, as "calm,sad" does among semicolons.
    strays = _find_strays(distinct_parts, rows_beside_others)
    items: list[list[str] | None] = [_with_strays_split(parts, strays) for parts in parts_of_cells]

    notes = []
    empty_cell = None
    if no_tag_places:
        notes.append(_note_on_empty_cells(column, no_tag_places))
        commonest_place = max(no_tag_places, key=lambda place: column.counts[place])
        commonest_text = texts[commonest_place]
        empty_cell = commonest_text if commonest_text else None
    if strays:
        notes.append(
            f"Tags are joined by {mark!r}, but {listing(map(repr, sorted(strays)), 3)} "
            "is read as several tags too."
        )
    are_hashtags = mark == "#" and all(text.startswith("#") for text in filled)
    form = ListForm(
        mark=mark,
        separator=written_separator(filled, mark) if mark else SEMICOLON,
        opening="#" if are_hashtags else "",
        empty=empty_cell,
    )
    return SplitCells(form, items, column.codes, notes)


def _note_on_empty_cells(column: LabelColumn, places: list[int]) -> str:
    texts = [column.texts[place] for place in places]
    shown = listing(repr(text) if text else "an empty cell" for text in texts)
    return f"{column.counts[places].sum():,} rows have {shown}, which is read as no tags."


def _find_strays(parts: set[str], rows_beside_others: Mapping[str, int]) -> dict[str, list[str]]:
    """Returns the tags in each part that joins several by another mark than the column's.

    Such a part is a stray, as "calm,sad" is in a column that joins calm and sad with semicolons.
    `rows_beside_others` counts the rows in which each part stands beside another.
    """
    strays = {}
    for part in parts:
        # A part that often stands beside other tags is a tag itself, as "food, drink" may be.
        is_rare = rows_beside_others.get(part, 0) <= _MOST_SLIPS
        for mark in JOINING_MARKS:
            if mark not in part:
                continue
            tags = split_at(part, mark)
            joins_known_tags = len(tags) > 1 and parts.issuperset(tags)
            is_slip = is_rare and joins_known_tags
            must_split = mark == SEMICOLON and len(tags) > 0  # No tag may hold a semicolon.
            if is_slip or must_split:
                strays[part] = tags
                break
    return strays


def _with_strays_split(parts: list[str], strays: Mapping[str, list[str]]) -> list[str]:
    """Replaces each part that still joins several tags, as "calm,sad" does, by those tags."""
    items = []
    for part in parts:
        items.extend(strays.get(part, [part]))
    return items
