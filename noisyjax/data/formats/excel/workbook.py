"""Finding the table in an Excel workbook, and reading it as a data frame."""

import datetime
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from noisyjax.data.formats.excel.sheet_xml import Range, reference
from noisyjax.data.formats.excel.sheets import Sheet, open_workbook
from noisyjax.data.formats.headers import ROWS_SEARCHED, has_any_name, possible_headers
from noisyjax.data.formats.notes import NOTES
from noisyjax.data.names import find
from noisyjax.errors import InputError, listing

_FIRST_LIKELY_DAY = 10_000  # In 1927, as a spreadsheet counts days.
_LAST_LIKELY_DAY = 80_000  # In 2119.
# The word "date" in a name such as start_date or StartDate, but not in update or sales_to_date.
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?<!to[ _-])date(?![a-z]))"  # As a word of its own, unless it follows "to".
    r"|[a-z](?<!To)Date(?![a-z])"  # The same in camel case.
)
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta)


class Table(NamedTuple):
    """Where the table lies in a sheet."""

    sheet: Sheet
    header_row: int
    header: dict[int, Any]  # The name of each column that is not empty, by its number.
    rows: list[int]  # The numbers of the rows under the header that are not empty.


def read_workbook(path: Path, expected: Collection[str], sheet: str | None = None) -> pd.DataFrame:
    """Returns the cells under the header, without a title above it or empty rows and columns."""
    table = find_table(path, expected, sheet)
    notes = _check_uncomputed(path, table, needed=[*expected, "id", "label"])
    columns = {}
    for column, name in table.header.items():
        cells = [table.sheet.rows[row][column - 1] for row in table.rows]
        columns[column] = _as_dates_or_numbers(str(name), cells, table.sheet.epoch)
    frame = pd.DataFrame(columns, dtype=object).convert_dtypes()
    frame = frame.set_axis(list(table.header.values()), axis=1)
    frame.attrs[NOTES] = notes
    return frame


def find_table(path: Path, expected: Collection[str], sheet: str | None) -> Table:
    """Returns the table on the named sheet, or else on the one visible sheet that fits.

    If some sheets have an `expected` name in their header, only those fit.
    """
    with open_workbook(path) as book:
        titles: Sequence[str | None] = book.visible
        if sheet:
            matching_title = find(str(path), book.titles, sheet)  # None if no sheet has that name.
            titles = [matching_title]
        sheets = {title: book.sheet(title) for title in titles if title}
    tables = {title: _table_in(cells, expected) for title, cells in sheets.items() if cells.rows}
    if not tables:
        fault = f"has no sheet {sheet!r} with cells" if sheet else "is empty where it is visible"
        raise InputError(f"{path} {fault}. Its sheets: {listing(map(repr, book.titles))}.")

    fitting = [title for title in tables if has_any_name(tables[title].header.values(), expected)]
    if not fitting:
        fitting = list(tables)
    if len(fitting) > 1:
        raise InputError(
            f"{path} has several sheets: {listing(map(repr, fitting))}. For the data set, choose "
            f"one with sheet, as in --sheet={fitting[0]!r}. Votes and other lists need a file of "
            "their own."
        )
    return tables[fitting[0]]


def filled_rows_in(sheet: Sheet, cells: Range) -> list[int]:
    """Returns the numbers of the range's rows that have a value in any column of the sheet."""
    return [row for row in range(cells.top, cells.bottom + 1) if row in sheet.rows]


def _table_in(sheet: Sheet, expected: Collection[str]) -> Table:
    header_row = _find_header_row(sheet, expected)
    sheet = _with_merged_values_repeated(sheet, header_row)
    rows = [row for row in sheet.rows if row > header_row]
    header = {}
    for place, name in enumerate(sheet.rows[header_row]):
        column = place + 1  # A sheet counts its columns from 1.
        if name is not None:
            header[column] = name
        elif any(sheet.rows[row][place] is not None for row in rows):
            header[column] = ""  # It has cells, but no name.
    return Table(sheet=sheet, header_row=header_row, header=header, rows=rows)


def _find_header_row(sheet: Sheet, expected: Collection[str]) -> int:
    """Returns the header's row number. A row with one of the `expected` names is preferred."""
    row_numbers = list(sheet.rows)[:ROWS_SEARCHED]
    texts = []
    for number in row_numbers:
        texts.append(["" if cell is None else str(cell).strip() for cell in sheet.rows[number]])
    candidates = possible_headers(texts, expected)
    # This takes the first candidate that has an expected name, or else the first of all.
    best = max(candidates, key=lambda place: has_any_name(texts[place], expected))
    return row_numbers[best]


def _with_merged_values_repeated(sheet: Sheet, header_row: int) -> Sheet:
    """Gives each row of a merged range the range's value, in its first column."""
    rows = {number: list(cells) for number, cells in sheet.rows.items()}
    width = len(rows[header_row])
    for cells in sheet.merged:
        starts_in_table = cells.top in rows and cells.left <= width
        if starts_in_table and cells.top != header_row:
            place = cells.left - 1
            for row in filled_rows_in(sheet, cells):
                rows[row][place] = rows[cells.top][place]
    return sheet._replace(rows=rows)


def _check_uncomputed(path: Path, table: Table, needed: Collection[str]) -> list[str]:
    """Returns a note on the table's formulas that have no value, if it has any.

    It refuses the table if such formulas are in a `needed` column, or in all the other columns.
    But if they are only in the last row, as totals are, it gives just the note.
    """
    cells = [
        (row, column)
        for row, column in table.sheet.uncomputed
        if row >= table.header_row and column in table.header
    ]
    if not cells:
        return []
    first_row, first_column = cells[0]
    columns = dict.fromkeys(column for _, column in cells)
    affected_names = [table.header[column] for column in columns]
    message = (
        f"{path} has formulas whose values were never saved, in "
        f"{listing(map(repr, affected_names), 4)}, such as {reference(first_row, first_column)}. "
        "Open it in a spreadsheet and save it, to compute them."
    )
    are_in_one_row = all(row == first_row for row, _ in cells)
    last_row_of_table = max(table.rows, default=0)
    are_totals = are_in_one_row and first_row >= last_row_of_table
    features = {name for name in table.header.values() if not has_any_name([name], needed)}
    affects_needed_column = has_any_name(affected_names, needed)
    hinders_reading = affects_needed_column or features.issubset(affected_names)
    if hinders_reading and not are_totals:
        raise InputError(message)
    return [f"{message} Until then they count as missing."]


def _as_dates_or_numbers(name: str, cells: list[Any], epoch: datetime.datetime) -> list[Any]:
    """Returns a column's cells, with a mix of dates and numbers turned into one of the two.

    A sheet stores a date as a number of days, and only the cell's format tells them apart. Where
    some cells have lost that format, or have it by accident, the rest of the column decides.
    """
    from openpyxl.utils.datetime import from_excel, to_excel  # openpyxl is slow to import.

    numbers = [cell for cell in cells if _is_number(cell)]
    has_dates = any(isinstance(cell, datetime.date) for cell in cells)
    may_be_days = all(_FIRST_LIKELY_DAY <= number < _LAST_LIKELY_DAY for number in numbers)
    if may_be_days and (has_dates or _DATE_NAME.search(name)):
        return [from_excel(cell, epoch) if _is_number(cell) else cell for cell in cells]
    time_count = sum(isinstance(cell, _TIME_TYPES) for cell in cells)
    if len(numbers) > time_count:
        return [to_excel(cell, epoch) if isinstance(cell, _TIME_TYPES) else cell for cell in cells]
    return cells


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool)
