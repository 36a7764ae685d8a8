"""The cells of an Excel workbook's sheets, as a spreadsheet shows them.

python-calamine reads the values. The workbook's XML is read for what that does not tell: which
member holds a sheet, from when dates count, and which formulas were never computed.
"""

import contextlib
import datetime
import posixpath
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from noisyjax.data.formats.excel.sheet_xml import Range, formula_values, last_row_and_column
from noisyjax.errors import InputError
from noisyjax.memory import check_size

_MEMORY_PER_XML_BYTE = 5
_BYTES_PER_CELL = 40  # Every cell up to the last filled one takes this, even if it is empty.
_LARGEST_INTEGER = 10**16  # A spreadsheet writes larger numbers with an exponent.
_EPOCH = datetime.datetime(1899, 12, 30)
_EPOCH_OF_OLD_MACS = datetime.datetime(1904, 1, 1)


class Sheet(NamedTuple):
    """One worksheet."""

    member: str  # The member that holds it.
    book_member: str  # The member that holds the whole workbook's settings.
    rows: dict[int, list[Any]]  # Those that are not empty, by number. All have one length.
    merged: list[Range]
    uncomputed: list[tuple[int, int]]  # The row and column of each formula that has no value.
    epoch: datetime.datetime  # A date is stored as the days since then.


class _Relationship(NamedTuple):
    """A link from one member to another."""

    kind: str
    member: str


class Workbook:
    """An open workbook, which reads a sheet only when it is asked for.

    Attributes:
        titles: Of its worksheets.
        visible: Those of the titles whose sheets are not hidden.
    """

    def __init__(self, path: Path, archive: zipfile.ZipFile, values: CalamineWorkbook) -> None:
        self._path = path
        self._archive = archive
        self._values = values
        sheets = [sheet for sheet in values.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.titles = [sheet.name for sheet in sheets]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        # One of the archive's own links leads to the ZIP member with the workbook's settings.
        links = _relationships(archive, "").values()
        self._member = next(link.member for link in links if link.kind == "officeDocument")
        self._settings = ElementTree.fromstring(archive.read(self._member))

    def sheet(self, title: str) -> Sheet:
        """Reads a sheet. A formula counts as the value stored with it, and an error as no value."""
        member = self._member_of(title)
        xml = self._archive.read(member).decode()
        last_row, last_column = last_row_and_column(xml)
        check_size(
            f"Sheet {title!r} of {self._path}, with {last_row:,} rows and {last_column:,} columns,",
            last_row * last_column * _BYTES_PER_CELL,
        )
        sheet = self._values.get_sheet_by_name(title, load_merged_cells=True)
        # Calamine counts rows and columns from 0.
        merged = [
            Range(left=left + 1, top=top + 1, right=right + 1, bottom=bottom + 1)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges
        ]
        uncomputed = self._uncomputed_formulas(xml)
        counts_from_1904 = self._is_set("workbookPr", "date1904")
        return Sheet(
            member=member,
            book_member=self._member,
            rows=_filled_rows(sheet.to_python(skip_empty_area=False), uncomputed),
            merged=merged,
            uncomputed=uncomputed,
            epoch=_EPOCH_OF_OLD_MACS if counts_from_1904 else _EPOCH,
        )

    def _member_of(self, title: str) -> str:
        """Returns the name of the ZIP member that holds a sheet, such as xl/worksheets/a.xml."""
        entries = self._settings.iterfind("{*}sheets/{*}sheet")  # {*} stands for any namespace.
        entry = next(entry for entry in entries if entry.get("name") == title)
        # The attribute is r:id, whose namespace differs between versions of the format.
        link_id = next(value for name, value in entry.items() if name.endswith("}id"))
        return _relationships(self._archive, self._member)[link_id].member

    def _is_set(self, element: str, attribute: str) -> bool:
        """Returns whether one of the workbook's yes-or-no settings is on."""
        settings = self._settings.find("{*}" + element)
        return settings is not None and settings.get(attribute) in ("1", "true")

    def _uncomputed_formulas(self, xml: str) -> list[tuple[int, int]]:
        """Returns the row and the column of each formula whose value was never computed."""
        stored = formula_values(xml)
        # XlsxWriter stores 0 for every formula, and leaves the rest to the spreadsheet.
        calculates_on_opening = self._is_set("calcPr", "fullCalcOnLoad")
        if calculates_on_opening and set(stored.values()) == {"0"}:
            return list(stored)
        return [cell for cell, value in stored.items() if value is None]


@contextlib.contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    """Yields the workbook. Damage that shows while it is open becomes an `InputError`."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            xml_bytes = sum(member.file_size for member in archive.infolist())
            check_size(str(path), xml_bytes, _MEMORY_PER_XML_BYTE)
            with CalamineWorkbook.from_filelike(file) as values:
                yield Workbook(path, archive, values)
    except InputError:
        raise
    except Exception as error:  # ZIP, XML and calamine each have their own errors for damage.
        raise InputError(f"Cannot read {path} as an Excel workbook: {error}.") from error


def _relationships(archive: zipfile.ZipFile, member: str) -> dict[str, _Relationship]:
    """Returns a member's links by their ids. The member "" stands for the archive itself."""
    folder, name = posixpath.split(member)
    xml = archive.read(posixpath.join(folder, "_rels", f"{name}.rels"))
    links = {}
    for link in ElementTree.fromstring(xml):
        # A target is relative to the member's folder, unless it starts with a slash.
        target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
        kind = posixpath.basename(link.attrib["Type"])
        links[link.attrib["Id"]] = _Relationship(kind=kind, member=target.lstrip("/"))
    return links


def _filled_rows(grid: list[list[Any]], uncomputed: list[tuple[int, int]]) -> dict[int, list[Any]]:
    """Returns the rows that are not empty, by their numbers. An empty cell is None."""
    # An uncomputed formula counts as an empty cell. Its row and column count from 1.
    for row, column in uncomputed:
        if row <= len(grid) and column <= len(grid[row - 1]):
            grid[row - 1][column - 1] = ""
    rows = {}
    for number, cells in enumerate(grid, start=1):
        if any(str(cell).strip() for cell in cells):
            rows[number] = [_cell_value(cell) for cell in cells]
    return rows


def _cell_value(cell: Any) -> Any:
    """Returns None for an empty cell, an int for a whole number, and a datetime for any date."""
    if cell == "":
        return None
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _LARGEST_INTEGER:
        return int(cell)
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    return cell
