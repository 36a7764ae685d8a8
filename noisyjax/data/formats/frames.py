"""From a table's file, in any format, to a tidy data frame.

A *tidy* frame has distinct column names that are text, rows numbered from 0, and no nested cells.
"""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import narwhals
import pandas as pd
import pyarrow as pa

from noisyjax.data.formats.arrow_views import plain_type, without_views
from noisyjax.data.formats.delimited import read_csv
from noisyjax.data.formats.excel.workbook import read_workbook
from noisyjax.data.formats.headers import header_names
from noisyjax.data.formats.json_lines import read_json_lines
from noisyjax.data.formats.label_studio.table import read_label_studio
from noisyjax.data.formats.nested import check_names, spread_lists, spread_objects
from noisyjax.data.formats.notes import NOTES
from noisyjax.data.formats.parquet.parts import (
    is_parquet_folder,
    notes_on_unread_parts,
    read_parquet,
)
from noisyjax.data.formats.text_files import is_utf_8, plain_suffix
from noisyjax.data.tables.non_data_rows import repeated_headers
from noisyjax.errors import InputError
from noisyjax.storage.spreadsheet import ERRORS, unescape_formula

# Each takes a path, and some names of which the header is expected to have one.
TableReader = Callable[[Path, Collection[str]], pd.DataFrame]
TABLE_READERS: dict[str, TableReader] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_csv,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_label_studio,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
}


def is_table(path: Path) -> bool:
    """Returns whether the file's suffix is a table's, or the folder holds Parquet parts."""
    return is_parquet_folder(path) if path.is_dir() else plain_suffix(path) in TABLE_READERS


def reader_of(path: Path) -> TableReader:
    """Returns the reader for the file's suffix. An unknown suffix is taken for CSV."""
    if is_parquet_folder(path):
        return read_parquet
    return TABLE_READERS.get(plain_suffix(path), read_csv)


def read_table(
    path: Path, expected: Collection[str], sheet: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Returns a tidy frame. Its `attrs[NOTES]` say what of the file could not be used.

    Args:
        path: A file, or a folder of Parquet parts.
        expected: Names of which the header should have one. Lists in these columns stay whole.
        sheet: Which sheet of a workbook to read.
        encoding: Of a CSV or JSON Lines file. By default it is UTF-8, or else a guess.
    """
    reader = reader_of(path)
    if sheet is not None and reader is not read_workbook:
        raise InputError(f"sheet is {sheet!r}, but {path} is no .xlsx workbook.")
    if reader is read_csv:
        cells = read_csv(path, expected, encoding)
    elif reader is read_json_lines:
        cells = read_json_lines(path, expected, encoding)
    elif encoding is not None:
        raise InputError(f"encoding is {encoding!r}, but {path} is no CSV or JSON Lines file.")
    elif reader is read_workbook:
        cells = read_workbook(path, expected, sheet)
    else:
        cells = reader(path, expected)
    frame = tidy(str(path), cells, expected)
    frame.attrs = {NOTES: [*cells.attrs.get(NOTES, ()), *notes_on_unread_parts(path)]}
    return frame


def read_list(
    source: str | os.PathLike[str] | pd.DataFrame,
    name: str,
    expected: Collection[str],
    data_encoding: str | None = None,
) -> pd.DataFrame:
    """Returns a table about the data, such as its verified rows, as a tidy frame.

    It may be several exports joined, so any repeats of its header are left out.

    A UTF-8 file, such as an export of the review page, is read as UTF-8. Any other text file is
    read in `data_encoding`, which the user named for the data set.
    """
    if isinstance(source, pd.DataFrame):
        frame = tidy(name, source, expected)
    else:
        path = Path(source).expanduser()
        is_text = reader_of(path) in (read_csv, read_json_lines)
        encoding = None
        if data_encoding is not None and is_text and not is_utf_8(path):
            encoding = data_encoding
        frame = read_table(path, expected, encoding=encoding)
        frame.attrs = {}
    frame = frame.drop(index=repeated_headers(frame))
    return without_errors(frame, ["label"])


def without_errors(frame: pd.DataFrame, labels: Collection[str]) -> pd.DataFrame:
    """In the columns `labels`, turns a spreadsheet's errors, such as #N/A, into missing values."""
    wanted = {name.strip().casefold() for name in labels}
    label_cells = frame[[column for column in frame if column.casefold() in wanted]]
    mended = {}
    for column, cells in label_cells.select_dtypes(exclude="number").items():
        is_error = cells.astype("str").str.strip().isin(ERRORS)
        if is_error.any():
            mended[column] = cells.mask(is_error)
    return frame.assign(**mended)


def without_formula_escapes(frame: pd.DataFrame) -> pd.DataFrame:
    """Takes off the apostrophe that our own CSV files put before what looks like a formula."""
    unescaped = {}
    for column, cells in frame.items():
        if pd.api.types.is_string_dtype(cells) and cells.str.startswith("'").any():
            unescaped[column] = cells.astype("str").map(unescape_formula, na_action="ignore")
    return frame.assign(**unescaped).rename(columns=unescape_formula)


def as_pandas(source: Any) -> Any:
    """Converts a frame or a series of another library, such as Polars or Arrow, to pandas.

    Anything else is returned as it is.
    """
    if isinstance(source, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        source = without_views(pa.table(source))
    wrapped = narwhals.from_native(source, pass_through=True, allow_series=True)
    is_no_frame = wrapped is source  # Narwhals passes on what it does not know.
    if is_no_frame or wrapped.implementation.is_pandas():
        return source
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    return wrapped.to_pandas()


def tidy(name: str, frame: pd.DataFrame, labels: Collection[str] = ()) -> pd.DataFrame:
    """Returns a tidy frame, in which the index and nested cells have become columns.

    Lists in the columns `labels` stay whole. `name` is the table's, for messages.
    """
    index = frame.index
    levels = _levels_to_keep(frame)
    names = pd.Index(header_names([*levels.values(), *frame.columns]))
    check_names(name, names)
    level_names = names[: len(levels)]
    column_names = names[len(levels) :]
    frame = frame.reset_index(drop=True).set_axis(column_names, axis=1)
    if levels:
        level_cells = pd.DataFrame({place: index.get_level_values(place) for place in levels})
        frame = pd.concat([level_cells.set_axis(level_names, axis=1), frame], axis=1)
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    frame = _without_arrow_types(frame)
    frame = spread_objects(name, frame)
    return spread_lists(frame, labels)


def _levels_to_keep(frame: pd.DataFrame) -> dict[int, Any]:
    """Returns the names of the index's levels that become columns, by their places.

    A named level is kept unless a column already has that name. An unnamed level is kept only if
    the index has several levels.
    """
    taken_names = header_names(list(frame.columns))
    levels = {}
    for place, level_name in enumerate(frame.index.names):
        if level_name is None:
            if frame.index.nlevels > 1:
                levels[place] = ""
        elif str(level_name).strip() not in taken_names:
            levels[place] = level_name
    return levels


def _without_arrow_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Converts Arrow's columns, on which pandas lacks operations. Text and integers stay."""
    converted = {}
    for column, dtype in frame.dtypes.items():
        if not isinstance(dtype, pd.ArrowDtype):
            continue
        is_integer = dtype.kind in "iu"
        if pa.types.is_string(dtype.pyarrow_dtype) or is_integer:
            continue
        cells = pa.array(frame[column]).cast(plain_type(dtype.pyarrow_dtype))
        converted[column] = cells.to_pandas().set_axis(frame.index)
    return frame.assign(**converted) if converted else frame
