"""Excel workbooks: one sheet as a table, and a copy in which some cells differ."""

import warnings
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from noisyjax.data.delimited import possible_headers
from noisyjax.data.names import find
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size

_ROWS_SEARCHED = 50


class _Sheet(NamedTuple):
    title: str
    header: list[Any]
    rows: dict[int, tuple[Any, ...]]  # Those that are not empty, by their number in the sheet.


def read_workbook(path: Path, expected: Collection[str], sheet: str | None = None) -> pd.DataFrame:
    """The cells under the header. A title above it, and empty rows and columns, are left out."""
    _, header, rows = _read_sheet(path, expected, sheet)
    frame = pd.DataFrame(list(rows.values()), dtype=object).reindex(columns=range(len(header)))
    kept = [i for i, name in enumerate(header) if name is not None or frame[i].notna().any()]
    names = ["" if header[i] is None else header[i] for i in kept]
    return frame[kept].convert_dtypes().set_axis(names, axis=1)


def copy_workbook(
    source: Path, target: Path, label: str, donors: Mapping[int, int | None], sheet: str | None
) -> None:
    """Gives each of these rows of the table its donor's label, or with None an empty cell."""
    import openpyxl

    title, header, rows = _read_sheet(source, [label], sheet)
    numbers, place = list(rows), [str(name).strip() for name in header].index(label)
    book = openpyxl.load_workbook(source, rich_text=True)
    for row, donor in donors.items():
        cell = book[title].cell(numbers[row], place + 1)
        cell.value = None if donor is None else rows[numbers[donor]][place]
        if isinstance(cell.value, str):
            cell.data_type = "s"  # Text that begins with = is no formula.
    book.save(target)


def _read_sheet(path: Path, expected: Collection[str], wanted: str | None) -> _Sheet:
    sheets = _filled_sheets(path)
    if wanted is None and len(sheets) > 1:
        raise InputError(
            f"{path} has several sheets: {listing(map(repr, sheets))}. For the data set, choose "
            f"one with sheet, as in --sheet={next(iter(sheets))!r}. Votes and other lists need a "
            "file of their own."
        )
    if not (title := find(str(path), sheets, wanted) if wanted else next(iter(sheets), None)):
        fault = f"has no sheet {wanted!r}. It has: {listing(map(repr, sheets))}"
        raise InputError(f"{path} {fault if sheets else 'is empty'}.")
    rows = sheets[title]
    numbers, width = list(rows), max(map(len, rows.values()))
    top = [["" if x is None else str(x).strip() for x in rows[n]] for n in numbers[:_ROWS_SEARCHED]]
    names = {name.strip().casefold() for name in expected}
    first = max(
        possible_headers(top), key=lambda i: not names.isdisjoint(map(str.casefold, top[i]))
    )
    padded = {number: (*rows[number], *[None] * width)[:width] for number in numbers[first:]}
    return _Sheet(title, list(padded.pop(numbers[first])), padded)


def _filled_sheets(path: Path) -> dict[str, dict[int, tuple[Any, ...]]]:
    """Formulas count as the values that the spreadsheet last saved for them."""
    import openpyxl  # It is slow to import.

    sheets: dict[str, dict[int, tuple[Any, ...]]] = {}
    try:
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            check_size(str(path), sum(x.file_size for x in zipfile.ZipFile(file).infolist()), 3)
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs write wrong ones.
                numbered = enumerate(sheet.iter_rows(values_only=True), 1)
                rows = {n: row for n, row in numbered if any(map(_is_filled, row))}
                sheets |= {sheet.title: rows} if rows else {}
    except InputError:
        raise
    except Exception as error:  # openpyxl has no one error for damage.
        raise InputError(f"Cannot read {path} as an Excel workbook: {error}.") from error
    return sheets


def _is_filled(cell: object) -> bool:
    return cell is not None and bool(str(cell).strip())
