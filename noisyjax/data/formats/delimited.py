"""Reading CSV files as people and spreadsheets save them. Every cell is read as text."""

import csv
import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from noisyjax.data.formats.conll import refuse_conll
from noisyjax.data.formats.headers import ROWS_SEARCHED, has_any_name, possible_headers
from noisyjax.data.formats.text_files import (
    BOM,
    encoding_of,
    is_gzipped,
    open_text,
    reading,
    text_bytes,
)
from noisyjax.errors import InputError
from noisyjax.memory import check_size

MAX_ROW_BYTES = 8 * 2**20  # In UTF-8. Arrow reads blocks of this size.
_SEPARATORS = ",;\t|"
_MEMORY_PER_BYTE = 3.5  # The most that a file's cells and its features take at once.
_CELLS_COMPARED = 2000  # These first cells of a column show what its values are like.
# Line breaks are usual in a column, as in addresses, if over this share of enough cells have one.
_USUAL_SHARE_OF_BREAKS = 0.25
_FEWEST_CELLS_FOR_USUAL = 20


class Layout(NamedTuple):
    """How a file's table is laid out."""

    separator: str
    header_end: int  # How many lines there are up to the header's end.
    names: list[str]
    encoding: str


class ParsedRow(NamedTuple):
    """One row of a CSV file, which may span several lines."""

    last_line: int  # Counted from 1.
    cells: list[str]


def read_csv(path: Path, expected: Collection[str], encoding: str | None = None) -> pd.DataFrame:
    """Returns the cells under the header, trimmed, with empty ones missing and no empty rows.

    A title above the header is skipped.
    """
    with reading(path):
        check_size(str(path), text_bytes(path), _MEMORY_PER_BYTE)
        layout = find_layout(path, expected, encoding)
        if not has_any_name(layout.names, expected):
            refuse_conll(path)
        columns = _read_columns(path, layout)
    _refuse_stray_quotes(path, columns, layout)
    arrays = [pd.arrays.ArrowExtensionArray(column) for column in columns]
    frame = pd.DataFrame(dict(enumerate(arrays)), copy=False)  # By number, as names may repeat.
    return frame.set_axis(layout.names, axis=1)


def find_layout(path: Path, expected: Collection[str], encoding: str | None = None) -> Layout:
    """Finds the encoding unless it is given, and from the first lines the separator and header.

    Of the possible headers, one with an `expected` name wins, then one whose separator splits most
    lines, and then the one with most names.
    """
    encoding = encoding_of(path, encoding)
    lines = _first_lines(path, encoding)
    layouts = []
    splits_most_lines = {}
    for separator in _SEPARATORS:
        rows = split_lines(lines, separator)
        cell_counts = [len(row.cells) for row in rows if row.cells]
        unsplit_lines = cell_counts.count(1)
        splits_most_lines[separator] = unsplit_lines < len(cell_counts) / 2
        for header in _header_rows(rows, expected):
            layouts.append(Layout(separator, header.last_line, header.cells, encoding))
    if not layouts:
        raise InputError(f"{path} is empty.")

    def merit(layout: Layout) -> tuple[bool, bool, int]:
        names = [name for name in layout.names if name]
        return has_any_name(names, expected), splits_most_lines[layout.separator], len(names)

    best = max(layouts, key=merit)
    if best.names[-2:] == ["Approve", "Reject"]:  # Mechanical Turk writes no cells under these.
        rows = split_lines(lines[best.header_end :], best.separator)
        if rows and len(rows[0].cells) == len(best.names) - 2:
            return best._replace(names=best.names[:-2])
    return best


def separator_of(line: str) -> str:
    """Returns the separator of a line of numbers.

    If the line has commas and also another separator, then the commas are decimal commas.

    >>> separator_of("0,9;0,1")
    ';'
    """
    for separator in reversed(_SEPARATORS):  # The comma is tried last.
        if separator in line.strip():
            return separator
    return " "


def split_lines(lines: list[str], separator: str) -> list[ParsedRow]:
    """Returns the rows that these lines hold, with their cells trimmed."""
    # The limit holds for the whole process, so it is put back afterwards.
    old_limit = csv.field_size_limit(ROWS_SEARCHED * MAX_ROW_BYTES)
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = []
        for cells in reader:
            rows.append(ParsedRow(reader.line_num, [cell.strip() for cell in cells]))
        return rows
    finally:
        csv.field_size_limit(old_limit)


def _first_lines(path: Path, encoding: str) -> list[str]:
    lines = []
    with open_text(path, encoding) as file:
        for _ in range(ROWS_SEARCHED):
            line = file.readline(MAX_ROW_BYTES + 1)
            if not line:
                break
            lines.append(line.removeprefix(BOM))
    if any("\0" in line for line in lines[:2]):
        # It is no text, or UTF-16 without a byte-order mark.
        raise UnicodeError  # The caller's `with reading(path)` words the message.
    if any(len(line) > MAX_ROW_BYTES for line in lines):
        raise _long_row_error(path)
    return lines


def _header_rows(rows: list[ParsedRow], expected: Collection[str]) -> list[ParsedRow]:
    """Returns the rows that may be the header."""
    places = possible_headers([row.cells for row in rows], expected)
    headers = [rows[place] for place in places]
    # Pandas starts the header with a blank cell for each unnamed level of an index. With two or
    # more blanks, the header has so few filled cells that it may have been taken for a title.
    starts_with_two_blanks = bool(rows) and rows[0].cells[:2] == ["", ""]
    if starts_with_two_blanks and has_any_name(rows[0].cells, expected):
        headers.append(rows[0])
    return headers


def _long_row_error(path: Path) -> InputError:
    return InputError(
        f"{path} has a row past the limit of {MAX_ROW_BYTES // 2**20} MiB, or a quote that is "
        "never closed. Shorten or mend that row, or save the table as Parquet."
    )


def _read_columns(path: Path, layout: Layout) -> list[pa.ChunkedArray]:
    blocks = _read_blocks(path, layout) if _has_body(path, layout) else []
    # Arrow lets a row over the limit pass if it happens to lie in only two blocks.
    if any(_has_long_row(block) for block in blocks):
        raise _long_row_error(path)
    columns = []
    for place in range(len(layout.names)):
        columns.append(pa.chunked_array([block[place] for block in blocks], pa.string()))
    return columns


def _has_body(path: Path, layout: Layout) -> bool:
    """Returns whether any text follows the header. Arrow takes it for an error if none does."""
    with open_text(path, layout.encoding) as file:
        for _ in range(layout.header_end):
            file.readline()
        return any(line.strip() for line in file)


def _read_blocks(path: Path, layout: Layout) -> list[list[pa.Array]]:
    """Returns the tidied columns of each block of rows."""
    ragged_rows = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        """Tells Arrow what to do with a row that has another number of cells than the header."""
        content = row.text.replace(layout.separator, "")
        if not content.strip():
            return "skip"
        ragged_rows.append(row)
        return "error"

    # Arrow knows the columns by their places, since the header's names may repeat.
    column_keys = [str(place) for place in range(len(layout.names))]
    read_options = pyarrow.csv.ReadOptions(
        use_threads=False,
        block_size=MAX_ROW_BYTES,
        skip_rows=layout.header_end,
        column_names=column_keys,
        encoding=layout.encoding,
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
    )
    all_as_text = dict.fromkeys(column_keys, pa.string())
    convert_options = pyarrow.csv.ConvertOptions(column_types=all_as_text)
    try:
        with pa.input_stream(path, "gzip" if is_gzipped(path) else None) as file:
            reader = pyarrow.csv.open_csv(file, read_options, parse_options, convert_options)
            return [_tidy(block) for block in reader]
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            # The text is valid and no cell is converted, so what is left to fail is a row's length.
            raise _long_row_error(path) from error
        row = ragged_rows[0]
        raise InputError(
            f"{path} has a row of {row.actual_columns} cells under a header of {len(column_keys)}, "
            f"near line {row.number}: {row.text[:60]!r}. Mend or remove that row."
        ) from error


def _tidy(block: pa.RecordBatch) -> list[pa.Array]:
    """Returns the block's columns, trimmed, with null for an empty cell and no empty rows.

    In a file of one column, the line `""` is a row whose cell is missing, as pandas writes it.
    """
    columns = [pc.utf8_trim_whitespace(_unquoted(column)) for column in block.columns]
    filled_masks = [pc.not_equal(column, "") for column in columns]
    row_is_kept = functools.reduce(pc.or_, filled_masks)
    if len(columns) == 1:  # Arrow has skipped blank lines, so an empty cell here was quoted.
        row_is_kept = pc.or_(row_is_kept, pc.equal(block.column(0), ""))
    return [
        pc.if_else(is_filled, column, None).filter(row_is_kept)
        for is_filled, column in zip(filled_masks, columns, strict=True)
    ]


def _unquoted(column: pa.Array) -> pa.Array:
    """Removes the quotes that Arrow takes for text because a space stands before them."""
    has_space_before_quote = pc.starts_with(column, ' "')
    if not pc.any(has_space_before_quote).as_py():
        return column
    return pc.replace_substring_regex(column, r'^ "([^"]*)"\s*$', r"\1")  # From ` "a"` to `a`.


def _has_long_row(columns: list[pa.Array]) -> bool:
    block_bytes = sum(column.nbytes for column in columns)
    if block_bytes <= MAX_ROW_BYTES:
        return False
    cell_bytes = (pc.binary_length(column).fill_null(0) for column in columns)
    row_bytes = sum(np.asarray(sizes) for sizes in cell_bytes)  # [rows], summed over the columns.
    return np.max(row_bytes, initial=0) > MAX_ROW_BYTES


def _refuse_stray_quotes(path: Path, columns: list[pa.ChunkedArray], layout: Layout) -> None:
    """Refuses a stray quote, which makes one cell of all lines up to the next quote."""
    column_values = _ColumnValues(columns)
    for place, column in enumerate(columns):
        has_break = pc.match_substring_regex(column, "[\r\n]")
        with_breaks = column.filter(has_break).to_pylist()
        has_enough_cells = len(column) >= _FEWEST_CELLS_FOR_USUAL
        breaks_are_usual = len(with_breaks) > _USUAL_SHARE_OF_BREAKS * len(column)
        if has_enough_cells and breaks_are_usual:  # As in a column of addresses.
            continue
        for cell in with_breaks:
            lines = re.split("[\r\n]+", cell)
            rows = [line.split(layout.separator) for line in lines]
            if _are_rows_of_the_table(rows, place, column_values):
                line_number = _line_of_quote(path, layout.encoding, lines[0])
                first_piece = rows[0][0]  # What the cell would be without the stray quote.
                first_words = first_piece[:30]
                raise InputError(
                    f"In {path}, line {line_number}, the quote before {first_words!r} is not "
                    f"closed on its line, and takes in {len(lines) - 1} more. Remove or close it. "
                    "If the cell is meant so, remove its line break."
                )


class _ColumnValues:
    """Tells whether a piece of text looks like a value of a column."""

    def __init__(self, columns: list[pa.ChunkedArray]) -> None:
        self.width = len(columns)
        self._columns = columns
        self._samples: dict[int, set[str]] = {}

    def fits(self, place: int, text: str) -> bool:
        """Returns whether the column has this value, or is numeric and the text is a number."""
        if place not in self._samples:
            first_cells = self._columns[place][:_CELLS_COMPARED]
            self._samples[place] = set(first_cells.drop_null().to_pylist())
        values = self._samples[place]
        if text.strip() in values:
            return True
        if not _is_number(text):
            return False
        number_count = sum(_is_number(value) for value in values)
        return number_count > len(values) / 2


def _are_rows_of_the_table(rows: list[list[str]], place: int, columns: _ColumnValues) -> bool:
    """Returns whether the lines of a cell in column `place`, split into `rows`, are table rows.

    Here the stray quotes make one cell in column 1, whose `rows` are [big, cat] and [2, small]:

        1,"big,cat
        2,small",dog
    """
    first, *others = rows
    whole_rows = sum(len(row) == columns.width for row in others)
    # Two or more lines as wide as the table settle it, if at most one other is not.
    misfit_rows = len(others) - whole_rows
    if whole_rows >= 2 and misfit_rows <= 1:
        return True

    # Otherwise the first line must end the cell's own row, and the last must begin the row in
    # which the next quote stands. The pieces that would be other columns' cells decide.
    last = others[-1]
    first_ends_a_row = place + len(first) == columns.width
    last_begins_a_row = len(last) == place + 1
    if not (first_ends_a_row and last_begins_a_row):
        return False
    # Each piece is a pair of a column's place and the text that would be its cell.
    pieces_after_cell = list(enumerate(first[1:], start=place + 1))
    pieces_before_quote = list(enumerate(last[:-1]))
    pieces = pieces_after_cell + pieces_before_quote
    return any(columns.fits(column, text) for column, text in pieces)


def _is_number(cell: str) -> bool:
    """Returns whether the cell is like 12, -1,234.5 or 1e-3."""
    return bool(re.fullmatch(r"\s*[+-]?[\d.,]*\d(e[+-]?\d+)?\s*", cell))


def _line_of_quote(path: Path, encoding: str, text: str) -> int:
    """Returns the number of the first line that ends with a quote and then this text."""
    as_in_file = re.escape(text).replace('"', '"+')  # The file may have doubled its quotes.
    ending = re.compile(rf'"\s*{as_in_file}\s*$')
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, start=1):
            if ending.search(line):
                return number
    return 1
