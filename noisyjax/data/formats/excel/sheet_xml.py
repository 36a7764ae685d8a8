"""Finding rows, cells and formulas in a worksheet's XML, which is kept as text.

An XML parser would write the sheet back in its own way. With the spans that regular expressions
give, some cells can change while every other byte stays. Each match has these groups:

- `prefix`: the element's namespace prefix with its colon, which is usually empty.
- `attributes`: all that stands in the opening tag after the name.
- `inner`: the content, or None if the element closes itself.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from noisyjax.data.formats.text_files import Edit

_PREFIX = r"(?:[\w.-]+:)?"  # Such as the x: of <x:row>.
_CONTENT = r"(?:[^<]++|<!\[CDATA\[.*?\]\]>|<)*?"  # As little as can be, with CDATA kept whole.
# The opening tag of a cell that has content and says where it is. <c r="C5"> gives C and 5.
_FILLED_CELL = re.compile(rf"""<{_PREFIX}c\s[^>]*?\br=["']([A-Z]+)(\d+)[^>]*(?<!/)>""")


def element(name: str) -> re.Pattern[str]:
    """Returns the pattern of `<name .../>` or `<name ...>...</name>`, which must not nest.

    In `<x:c r="A1">5</x:c>`, the group `prefix` is `x:`, `attributes` is ` r="A1"`, and `inner` 5.
    """
    opening = rf"<(?P<prefix>{_PREFIX}){name}(?P<attributes>(?:\s[^>]*?)?)"
    closing = rf"</(?P=prefix){name}\s*>"
    return re.compile(rf"{opening}(?:/>|>(?P<inner>{_CONTENT}){closing})", re.DOTALL)


ROW = element("row")
CELL = element("c")
FORMULA = element("f")
VALUE = element("v")


class Range(NamedTuple):
    """A rectangle of cells. Both ends belong to it."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def parse(cls, text: str) -> "Range":
        """Reads a range such as B2:B7, or one cell such as B2."""
        from openpyxl.utils import range_boundaries  # openpyxl is slow to import.

        left, top, right, bottom = range_boundaries(text)
        return cls(left=left, top=top, right=right, bottom=bottom)


class FormulaCell(NamedTuple):
    """A cell that holds a formula."""

    row: int
    column: int
    cell: re.Match[str]
    formula: re.Match[str]


def attribute(match: re.Match[str], name: str) -> str:
    """Returns an element's attribute, or empty text if it has none of that name."""
    value = re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", match["attributes"])  # name="value"
    return value[1] if value else ""


def reference(row: int, column: int) -> str:
    """Returns a cell's name, such as C5."""
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column)}{row}"


def rows_in(xml: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yields each row's number and element. One that states no number follows the one before."""
    number = 0
    for row in ROW.finditer(xml):
        stated = attribute(row, "r")
        number = int(float(stated)) if stated else number + 1
        yield number, row


def cells_in(row: re.Match[str]) -> dict[int, re.Match[str]]:
    """Returns the row's cells by column. One that states no place follows the one before."""
    cells = {}
    column = 0
    for cell in CELL.finditer(row.string, row.start(), row.end()):
        stated = attribute(cell, "r")
        column = Range.parse(stated).left if stated else column + 1
        cells[column] = cell
    return cells


def formula_cells(xml: str) -> Iterator[FormulaCell]:
    """Yields the cells that hold a formula, row by row."""
    if not FORMULA.search(xml):
        return
    for number, row in rows_in(xml):
        for column, cell in cells_in(row).items():
            formula = FORMULA.search(xml, cell.start(), cell.end())
            if formula:
                yield FormulaCell(row=number, column=column, cell=cell, formula=formula)


def formula_values(xml: str) -> dict[tuple[int, int], str | None]:
    """Returns, by row and column, the value that was stored with each formula, or None."""
    values: dict[tuple[int, int], str | None] = {}
    for row, column, cell, _ in formula_cells(xml):
        value = VALUE.search(cell["inner"])
        if value and value["inner"]:
            values[row, column] = value["inner"]
        elif attribute(cell, "t") in ("str", "inlineStr"):  # Text may well be empty.
            values[row, column] = ""
        else:
            values[row, column] = None
    return values


def last_row_and_column(xml: str) -> tuple[int, int]:
    """Returns how far the filled cells reach. The extent that a sheet states may be wrong."""
    last_row = 0
    column_letters = {"A"}
    for cell in _FILLED_CELL.finditer(xml):
        letters, row = cell.groups()
        column_letters.add(letters)
        last_row = max(last_row, int(row))
    # The letters AB become the number 28, as the column of the cell AB1.
    column_numbers = [Range.parse(f"{letters}1").left for letters in column_letters]
    return last_row, max(column_numbers)


def with_edits(xml: str, edits: Iterable[Edit]) -> str:
    """Returns the text after these edits, which may come in any order but must not overlap."""
    pieces = []
    done = 0
    for edit in sorted(edits):
        pieces.append(xml[done : edit.start])
        pieces.append(edit.text)
        done = edit.end
    pieces.append(xml[done:])
    return "".join(pieces)
