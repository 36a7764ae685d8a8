"""A worksheet's XML as text, so that some cells can change while every other byte stays."""

import html
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from noisyjax.data.formats.label_changes import Exemplars, NewCell, rows_named
from noisyjax.errors import InputError

_PREFIX = r"(?:[\w.-]+:)?"
_TEXT = r"(?:[^<]++|<!\[CDATA\[.*?\]\]>|<)*?"


def element(name: str) -> re.Pattern[str]:
    """Matches an element that does not nest in itself, with any namespace prefix."""
    start = rf"<(?P<prefix>{_PREFIX}){name}(?P<attributes>(?:\s[^>]*?)?)"
    return re.compile(rf"{start}(?:/>|>(?P<inner>{_TEXT})</(?P=prefix){name}\s*>)", re.DOTALL)


_ROW, _CELL, _FORMULA, _VALUE = map(element, ("row", "c", "f", "v"))
_MERGES, _MERGE = element("mergeCells"), element("mergeCell")


class Range(NamedTuple):
    """Rows and columns count from 1, and both ends belong to it."""

    left: int
    top: int
    right: int
    bottom: int


def attribute(found: re.Match[str], name: str) -> str:
    """An element's attribute, or nothing."""
    value = re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", found["attributes"])
    return value[1] if value else ""


def reference(row: int, column: int) -> str:
    """Such as C5."""
    from openpyxl.utils import get_column_letter  # It is slow to import.

    return f"{get_column_letter(column)}{row}"


def merged_ranges(xml: str) -> list[Range]:
    """The sheet's merged cells."""
    return [_range(attribute(found, "ref")) for found in _MERGE.finditer(xml)]


def formula_values(xml: str) -> dict[tuple[int, int], str | None]:
    """By row and column, the value that was stored with each formula, if one was."""
    found = {}
    for row, column, cell, _ in _formulas(xml):
        value = _VALUE.search(cell["inner"])
        is_text = attribute(cell, "t") in ("str", "inlineStr")  # Text may well be empty.
        found[row, column] = (value and value["inner"]) or ("" if is_text else None)
    return found


def with_cells(xml: str, column: int, origins: Exemplars, unmerged: Collection[Range]) -> str:
    """In one column, gives each of these rows another row's value, a new one, or none."""
    wanted = rows_named(origins)
    rows = {number: row for number, row in _rows(xml) if number in wanted}
    edits = list(_unshared(xml, column, origins))
    for number, origin in origins.items():
        cells = dict(_cells(rows[number]))
        if isinstance(origin, NewCell):
            exemplar = _CELL.match(
                new_cell(rows[number]["prefix"], reference(number, column), origin.value)
            )
        else:
            exemplar = None if origin is None else dict(_cells(rows[origin]))[column]
        if own := cells.get(column):
            edits.append((*own.span(), _cell(reference(number, column), own, exemplar)))
        elif exemplar:
            start = rows[number].start("inner")
            end = max(
                (cell.end() for place, cell in cells.items() if place < column), default=start
            )
            edits.append((end, end, _cell(reference(number, column), exemplar, exemplar)))
    xml = with_edits(xml, edits)
    return _MERGES.sub(lambda merges: _without(merges, unmerged), xml) if unmerged else xml


def new_cell(prefix: str, place: str, value: str | float) -> str:
    """Text is stored as text, so it is never taken for a formula."""
    kind, inner = ' t="b"' * isinstance(value, bool), f"<{prefix}v>{{}}</{prefix}v>"
    if isinstance(value, str):
        kind, inner = ' t="inlineStr"', f"<{prefix}is><{prefix}t>{{}}</{prefix}t></{prefix}is>"
    text = html.escape(value) if isinstance(value, str) else value + 0
    return f'<{prefix}c r="{place}"{kind}>{inner.format(text)}</{prefix}c>'


def with_edits(xml: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Each edit is the start and the end of a span, and its new text."""
    parts, done = [], 0
    for start, end, text in sorted(edits):
        parts += [xml[done:start], text]
        done = end
    return "".join([*parts, xml[done:]])


def row_ends(xml: str) -> dict[int, tuple[int, int, str]]:
    """For each row with cells: where its last one ends, that one's column, and its namespace."""
    rows = ((number, [*_cells(row)]) for number, row in _rows(xml))
    return {n: (x[-1][1].end(), x[-1][0], x[-1][1]["prefix"]) for n, x in rows if x}


def without_dimension(xml: str) -> str:
    """The sheet's stated extent is optional, and some readers see nothing beyond it."""
    return element("dimension").sub("", xml, 1)


def _range(text: str) -> Range:
    from openpyxl.utils import range_boundaries

    return Range(*range_boundaries(text))


def _rows(xml: str) -> Iterator[tuple[int, re.Match[str]]]:
    """A row or a cell that does not say where it is follows the one before."""
    number = 0
    for row in _ROW.finditer(xml):
        number = int(float(attribute(row, "r") or number + 1))
        yield number, row


def _cells(row: re.Match[str]) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(row.string, *row.span()):
        column = _range(place).left if (place := attribute(cell, "r")) else column + 1
        yield column, cell


def _formulas(xml: str) -> Iterator[tuple[int, int, re.Match[str], re.Match[str]]]:
    """The row, the column, the cell and the formula."""
    for number, row in _rows(xml) if _FORMULA.search(xml) else ():
        for column, cell in _cells(row):
            if formula := _FORMULA.search(xml, *cell.span()):
                yield number, column, cell, formula


def _cell(place: str, styled: re.Match[str], exemplar: re.Match[str] | None) -> str:
    """A cell with the style of one and the value of another, but not its formula."""
    prefix, style = styled["prefix"], attribute(styled, "s")
    start = f'<{prefix}c r="{place}"' + f' s="{style}"' * bool(style)
    if exemplar is None:
        return f"{start}/>"
    kind, inner = attribute(exemplar, "t"), _FORMULA.sub("", exemplar["inner"])
    if kind == "str" and (value := _VALUE.search(inner)):  # The type of a formula's text.
        text = f'<{prefix}t xml:space="preserve">{value["inner"]}</{prefix}t>'
        kind, inner = "inlineStr", f"<{prefix}is>{text}</{prefix}is>"
    return start + f' t="{kind}"' * bool(kind) + f">{inner}</{prefix}c>"


def _unshared(xml: str, column: int, rows: Collection[int]) -> Iterator[tuple[int, int, str]]:
    """Edits that give cells a formula of their own, where they shared that of a replaced cell."""
    from openpyxl.formula.translate import Translator

    lost = {}
    for row, place, _, formula in _formulas(xml):
        kind, group = attribute(formula, "t"), attribute(formula, "si")
        here, is_replaced = reference(row, place), place == column and row in rows
        if kind == "array" and ":" in (cells := attribute(formula, "ref")):
            left, top, right, bottom = _range(cells)
            if left <= column <= right and any(top <= number <= bottom for number in rows):
                raise InputError(
                    f"The labels in {cells} come from one array formula, so a copy cannot change "
                    "only some. Paste them as values, and audit again."
                )
        elif kind == "shared" and is_replaced and formula["inner"]:
            lost[group] = Translator("=" + html.unescape(formula["inner"]), here)
        elif kind == "shared" and not is_replaced and group in lost:
            text = html.escape(lost[group].translate_formula(here)[1:], quote=False)
            yield *formula.span(), f"<{formula['prefix']}f>{text}</{formula['prefix']}f>"


def _without(merges: re.Match[str], ranges: Collection[Range]) -> str:
    """Excel refuses an empty list of merged cells."""
    found = _MERGE.finditer(merges[0])
    kept = [merge[0] for merge in found if _range(attribute(merge, "ref")) not in ranges]
    name = f"{merges['prefix']}mergeCells"
    return f'<{name} count="{len(kept)}">{"".join(kept)}</{name}>' if kept else ""
