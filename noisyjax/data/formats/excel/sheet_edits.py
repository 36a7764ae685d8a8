"""Changing or adding cells in a worksheet's XML, while every other byte stays.

The rows in `Exemplars` are the sheet's own row numbers here.
"""

import html
import re
from collections.abc import Collection, Iterator, Mapping

from noisyjax.data.formats.excel.sheet_xml import (
    CELL,
    FORMULA,
    VALUE,
    Range,
    attribute,
    cells_in,
    element,
    formula_cells,
    reference,
    rows_in,
    with_edits,
)
from noisyjax.data.formats.label_changes import Exemplars, NewCell, rows_involved
from noisyjax.data.formats.text_files import Edit
from noisyjax.errors import InputError

_MERGED_RANGES = element("mergeCells")
_MERGED_RANGE = element("mergeCell")
_STATED_EXTENT = element("dimension")


def with_new_labels(xml: str, column: int, exemplars: Exemplars) -> str:
    """In one column, gives each of these rows another row's value, a new one, or none."""
    _refuse_array_formulas(xml, column, exemplars)
    involved = rows_involved(exemplars)
    rows = {number: row for number, row in rows_in(xml) if number in involved}
    edits = list(_unshare_formulas(xml, column, exemplars))
    for number, exemplar in exemplars.items():
        place = reference(number, column)
        # `value_cell` is the cell that holds the new label.
        if exemplar is None:
            value_cell = None
        elif isinstance(exemplar, NewCell):
            cell_xml = _new_cell(rows[number]["prefix"], place, exemplar.value)
            value_cell = CELL.match(cell_xml)
        else:  # The exemplar is the row whose label is copied.
            value_cell = cells_in(rows[exemplar])[column]

        old_cell = cells_in(rows[number]).get(column)
        if old_cell:
            new_cell = _cell_like(place, style_cell=old_cell, value_cell=value_cell)
            edits.append(Edit(old_cell.start(), old_cell.end(), new_cell))
        elif value_cell:  # The XML leaves out empty cells, so this row needs one inserted.
            gap = _gap_for_cell(rows[number], column)
            new_cell = _cell_like(place, style_cell=value_cell, value_cell=value_cell)
            edits.append(Edit(gap, gap, new_cell))
    return with_edits(xml, edits)


def with_new_column(xml: str, values: Mapping[int, str | int]) -> str:
    """Gives each of these rows a cell in a new column.

    That column lies to the right of every cell, even of one that has a style but no value.
    """
    last_cells = {}
    last_column = 0
    for number, row in rows_in(xml):
        cells = cells_in(row)
        if cells:
            rightmost = max(cells)
            last_cells[number] = cells[rightmost]
            last_column = max(last_column, rightmost)

    edits = []
    for number, value in values.items():
        last_cell = last_cells[number]
        new_cell = _new_cell(last_cell["prefix"], reference(number, last_column + 1), value)
        edits.append(Edit(last_cell.end(), last_cell.end(), new_cell))
    # The sheet's stated extent is optional, and some readers would see nothing beyond it.
    return _STATED_EXTENT.sub("", with_edits(xml, edits), count=1)


def without_merges(xml: str, ranges: Collection[Range]) -> str:
    """Splits these merged ranges into single cells."""
    merges = _MERGED_RANGES.search(xml)
    if merges is None or not ranges:
        return xml
    kept = []
    for merge in _MERGED_RANGE.finditer(merges[0]):
        if Range.parse(attribute(merge, "ref")) not in ranges:
            kept.append(merge[0])
    new_list = ""  # Excel refuses an empty list of merged cells.
    if kept:
        name = f"{merges['prefix']}mergeCells"
        entries = "".join(kept)
        new_list = f'<{name} count="{len(kept)}">{entries}</{name}>'
    return with_edits(xml, [Edit(merges.start(), merges.end(), new_list)])


def _gap_for_cell(row: re.Match[str], column: int) -> int:
    """Returns where in the XML a cell goes that the row lacks. Cells must stay in order."""
    earlier_ends = [cell.end() for place, cell in cells_in(row).items() if place < column]
    return max(earlier_ends, default=row.start("inner"))


def _new_cell(prefix: str, place: str, value: str | float) -> str:
    """Returns the XML of a cell at a `place` such as C5. Text is never taken for a formula.

    A cell is an element `c`, whose attribute `t` is its type. It holds a number or a truth value in
    `<v>`, and text in `<is><t>`. `prefix` is the sheet's namespace prefix.
    """
    if isinstance(value, str):
        text = f"<{prefix}is><{prefix}t>{html.escape(value)}</{prefix}t></{prefix}is>"
        return f'<{prefix}c r="{place}" t="inlineStr">{text}</{prefix}c>'
    if isinstance(value, bool):
        return f'<{prefix}c r="{place}" t="b"><{prefix}v>{int(value)}</{prefix}v></{prefix}c>'
    number = value + 0  # That turns -0.0 into 0.0.
    return f'<{prefix}c r="{place}"><{prefix}v>{number}</{prefix}v></{prefix}c>'


def _cell_like(place: str, style_cell: re.Match[str], value_cell: re.Match[str] | None) -> str:
    """Returns a cell with the style of one and the value of another, but not its formula.

    In a cell's XML, the attribute `r` is its place, `s` its style and `t` the type of its value.
    """
    prefix = style_cell["prefix"]
    attributes = f'r="{place}"'
    style = attribute(style_cell, "s")
    if style:
        attributes += f' s="{style}"'
    if value_cell is None:
        return f"<{prefix}c {attributes}/>"

    value_type = attribute(value_cell, "t")
    content = FORMULA.sub("", value_cell["inner"])
    value = VALUE.search(content)
    if value_type == "str" and value:  # That type is only for the text that a formula gives.
        value_type = "inlineStr"
        text = f'<{prefix}t xml:space="preserve">{value["inner"]}</{prefix}t>'
        content = f"<{prefix}is>{text}</{prefix}is>"
    if value_type:
        attributes += f' t="{value_type}"'
    return f"<{prefix}c {attributes}>{content}</{prefix}c>"


def _refuse_array_formulas(xml: str, column: int, rows: Collection[int]) -> None:
    """Refuses to change a cell that one formula fills together with others."""
    for cell in formula_cells(xml):
        filled = attribute(cell.formula, "ref")  # A range such as B2:B7, or one cell.
        fills_several_cells = attribute(cell.formula, "t") == "array" and ":" in filled
        if not fills_several_cells:
            continue
        cells = Range.parse(filled)
        has_changed_row = any(cells.top <= row <= cells.bottom for row in rows)
        if has_changed_row and cells.left <= column <= cells.right:
            raise InputError(
                f"The labels in {filled} come from one array formula, so a copy cannot change "
                "only some. Paste them as values, and audit again."
            )


def _unshare_formulas(xml: str, column: int, rows: Collection[int]) -> Iterator[Edit]:
    """Yields edits that write out a formula in each cell that shares it with a replaced cell.

    When a formula is filled down, Excel stores its text in the first cell only. The others name
    its group, `si`, and would lose the formula along with that cell.
    """
    from openpyxl.formula.translate import Translator  # openpyxl is slow to import.

    lost_formulas = {}
    for cell in formula_cells(xml):
        formula = cell.formula
        if attribute(formula, "t") != "shared":
            continue
        group = attribute(formula, "si")
        place = reference(cell.row, cell.column)
        is_replaced = cell.column == column and cell.row in rows
        holds_text_of_group = bool(formula["inner"])
        if is_replaced and holds_text_of_group:
            # A translator shifts a formula's references from its own cell to another.
            lost_formulas[group] = Translator("=" + html.unescape(formula["inner"]), place)
        elif not is_replaced and group in lost_formulas:
            translated = lost_formulas[group].translate_formula(place).removeprefix("=")
            text = html.escape(translated, quote=False)
            name = f"{formula['prefix']}f"
            yield Edit(formula.start(), formula.end(), f"<{name}>{text}</{name}>")
