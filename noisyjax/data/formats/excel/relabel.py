"""A copy of a workbook with other labels or one more column.

Only those cells of the sheet's XML change, so the copy keeps the charts, pictures and stored values
that a library would lose in reading and saving it.
"""

import copy
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from noisyjax.data.formats.excel.calculation import chain_removal, has_formulas, with_recalculation
from noisyjax.data.formats.excel.sheet_edits import with_new_column, with_new_labels, without_merges
from noisyjax.data.formats.excel.sheet_xml import Range, formula_values
from noisyjax.data.formats.excel.workbook import Table, filled_rows_in, find_table
from noisyjax.data.formats.headers import column_names
from noisyjax.data.formats.label_changes import AddedCells, Exemplars, NewCell


def copy_workbook(
    source: Path, target: Path, label: str, exemplars: Exemplars, sheet: str | None
) -> None:
    """Gives each of these rows of the table its new label, or an empty cell for none.

    A formula may read those cells, so the copy asks to be calculated again.
    """
    table = find_table(source, [label], sheet)
    names = column_names(list(table.header.values()))
    column_numbers = list(table.header)
    column = column_numbers[names.index(label)]
    sheet_exemplars, split_ranges = _changes_in_sheet(table, column, exemplars)

    with zipfile.ZipFile(source) as archive:
        old_xml = archive.read(table.sheet.member).decode()
        new_xml = with_new_labels(old_xml, column, sheet_exemplars)
        new_xml = without_merges(new_xml, split_ranges)
        changes: dict[str, str | None] = {table.sheet.member: new_xml}
        if has_formulas(archive):
            settings = archive.read(table.sheet.book_member).decode()
            changes[table.sheet.book_member] = with_recalculation(settings)
        has_lost_formulas = len(formula_values(new_xml)) < len(formula_values(old_xml))
        if has_lost_formulas:
            changes.update(chain_removal(archive))
        _copy_archive(archive, target, changes)


def add_workbook_column(
    source: Path,
    target: Path,
    name: str,
    cells: AddedCells,
    expected: Collection[str],
    sheet: str | None,
) -> None:
    """Appends a cell to the table's header, and to each of these rows."""
    table = find_table(source, expected, sheet)
    values: dict[int, str | int] = {table.header_row: name}
    for row, value in cells.items():
        sheet_row = table.rows[row]
        values[sheet_row] = value
    with zipfile.ZipFile(source) as archive:
        xml = archive.read(table.sheet.member).decode()
        _copy_archive(archive, target, {table.sheet.member: with_new_column(xml, values)})


def _copy_archive(old: zipfile.ZipFile, target: Path, changes: Mapping[str, str | None]) -> None:
    """Copies every member but those in `changes`, which get that text, or go if it is None."""
    with zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            name = member.filename
            content = changes[name] if name in changes else old.read(member)
            if content is not None:
                new.writestr(copy.copy(member), content)


def _changes_in_sheet(
    table: Table, column: int, exemplars: Exemplars
) -> tuple[Exemplars, set[Range]]:
    """Returns the changes by the sheet's own row numbers, and the merged ranges to split.

    Only the top cell of a merged range holds its value. So if one of its rows changes, all of them
    get a value of their own, and the range is split unless they all get the same.
    """
    rows_of_range = {}
    top_of_merged_row = {}  # For each row in a merged range, the top row of that range.
    for merged in table.sheet.merged:
        covers_labels = merged.left <= column <= merged.right and merged.top > table.header_row
        if covers_labels:
            rows_of_range[merged] = filled_rows_in(table.sheet, merged)
            top_of_merged_row.update(dict.fromkeys(rows_of_range[merged], merged.top))

    def row_holding_label_of(row: int) -> int | None:
        """Returns the row whose cell stores this row's label, or None if it has no label."""
        has_label = table.sheet.rows[row][column - 1] is not None
        return top_of_merged_row.get(row, row) if has_label else None

    changes: dict[int, int | NewCell | None] = {}
    for row, exemplar in exemplars.items():
        sheet_row = table.rows[row]
        if isinstance(exemplar, int):  # It is the row of the table whose label is copied.
            exemplar_sheet_row = table.rows[exemplar]
            changes[sheet_row] = row_holding_label_of(exemplar_sheet_row)
        else:
            changes[sheet_row] = exemplar

    split_ranges = set()
    for merged, rows in rows_of_range.items():
        if changes.keys().isdisjoint(rows):
            continue
        for row in rows:
            changes.setdefault(row, row_holding_label_of(row))
        # A range shows only its top left cell, which must then be one of these labels.
        starts_at_a_label = merged.left == column and merged.top == rows[0]
        has_one_label = len({changes[row] for row in rows}) == 1
        can_stay_merged = starts_at_a_label and has_one_label
        if not can_stay_merged:
            split_ranges.add(merged)
    return changes, split_ranges
