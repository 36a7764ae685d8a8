"""CSV files as people and spreadsheets save them, read as text and nothing but text."""

import csv
import functools
import itertools
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from noisyjax.data.dataset import check_size
from noisyjax.errors import InputError

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50
_BLOCK_BYTES = 8 * 2**20  # No row may be longer.


def read_csv(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """The cells under the header, trimmed, with empty ones missing and empty rows left out.

    The header is the first line that names an `expected` column, so a title above it is skipped.
    """
    try:
        check_size(str(path), path.stat().st_size)
        with path.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, _LINES_SEARCHED))
        if any("\0" in line for line in lines):
            raise UnicodeError
        separator, skipped, names = _find_header(path, lines, expected)
        columns = _read_columns(path, separator, skipped, len(names))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), copy=False)
    return frame.set_axis(names, axis=1)


def _find_header(
    path: Path, lines: list[str], expected: Collection[str]
) -> tuple[str, int, list[str]]:
    """The separator, the number of lines up to the header's end, and the column names."""
    wanted = {name.strip().casefold() for name in expected}
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(separator, reader.line_num, [cell.strip() for cell in row]) for row in reader]
        filled = [sum(map(bool, cells)) for *_, cells in rows]
        # A title has far fewer cells than the rows below it, and a header about as many.
        wide = [row for row, count in zip(rows, filled, strict=True) if 2 * count > max(filled)]
        named = [row for row in rows if not wanted.isdisjoint(map(str.casefold, row[2]))]
        candidates += wide[:1] + [row for row in named if sum(map(bool, row[2])) > 1][:1]
    if not candidates:
        raise InputError(f"{path} is empty.")

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[bool, int]:
        names = [name.casefold() for name in candidate[2] if name]
        return not wanted.isdisjoint(names), len(names)

    return max(candidates, key=merit)


def _read_columns(path: Path, separator: str, skipped: int, width: int) -> list[pa.ChunkedArray]:
    ragged = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    names = list(map(str, range(width)))
    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skipped, column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    try:
        blocks = [_tidy(block) for block in pyarrow.csv.open_csv(path, *options)]
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"{path} has a row of {ragged[0].actual_columns} cells under a header of {width}, "
                f"near line {ragged[0].number}: {ragged[0].text[:60]!r}. Mend or remove that row."
            ) from error
        if "UTF8" in str(error):
            raise UnicodeError from error
        if "Empty CSV" not in str(error) and "skip" not in str(error):
            raise InputError(f"Cannot read {path}: {error}.") from error
        blocks = []
    return [pa.chunked_array([block[i] for block in blocks], pa.string()) for i in range(width)]


def _tidy(block: pa.RecordBatch) -> list[pa.Array]:
    columns = [pc.utf8_trim_whitespace(column) for column in block.columns]
    filled = [pc.not_equal(column, "") for column in columns]
    kept = functools.reduce(pc.or_, filled)
    return [
        pc.if_else(has, cells, None).filter(kept)
        for has, cells in zip(filled, columns, strict=True)
    ]
