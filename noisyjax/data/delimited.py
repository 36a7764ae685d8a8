"""CSV files as people and spreadsheets save them, read as text and nothing but text."""

import csv
import functools
import itertools
from collections.abc import Collection
from pathlib import Path

import numpy as np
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

    A title above the header is skipped. Of the possible headers, one with an `expected` name wins.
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
    except csv.Error as error:
        raise InputError(
            f"{path} has an unclosed quote or a huge cell near its top: {error}."
        ) from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    _refuse_swallowed_rows(path, columns, separator)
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
        filled = np.array([sum(map(bool, cells)) for *_, cells in rows], int)
        if not filled.any():
            continue
        # A title has fewer cells than the rows below it. A header may leave the first one blank.
        blank_first = np.array([cells[:1] == [""] for *_, cells in rows])
        wide, full = 2 * filled > filled.max(), filled + blank_first * (filled > 0) >= filled.max()
        candidates += [rows[wide.argmax()], rows[full.argmax()]]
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


def _refuse_swallowed_rows(path: Path, columns: list[pa.ChunkedArray], separator: str) -> None:
    """A stray quote makes one cell of all lines up to the next quote."""
    for column in columns:
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            first, *rest = cell.splitlines()
            whole = sum(line.count(separator) == len(columns) - 1 for line in rest)
            if whole >= max(len(rest) - 1, 2):
                raise InputError(
                    f"In {path}, the quote before {first[:30]!r} is not closed on its line, and "
                    f"takes in {len(rest)} rows. Remove or close it."
                )


def _tidy(block: pa.RecordBatch) -> list[pa.Array]:
    columns = [pc.utf8_trim_whitespace(column) for column in block.columns]
    filled = [pc.not_equal(column, "") for column in columns]
    kept = functools.reduce(pc.or_, filled)
    return [
        pc.if_else(has, cells, None).filter(kept)
        for has, cells in zip(filled, columns, strict=True)
    ]
