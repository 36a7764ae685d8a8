"""From a table's file, in any format, to a tidy data frame."""

import contextlib
import os
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from noisyjax.data.delimited import read_csv
from noisyjax.data.json_lines import read_json_lines
from noisyjax.data.spreadsheet import unguarded
from noisyjax.data.strays import repeated_headers
from noisyjax.data.text_files import plain_suffix
from noisyjax.data.workbook import read_workbook
from noisyjax.errors import InputError
from noisyjax.memory import check_size

MAX_COLUMNS = 10_000


def read_parquet(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """A Parquet file's columns, in their own types."""
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(str(path), 8 * file.metadata.num_rows * file.metadata.num_columns, 2.5)
            table = file.read()
        # NumPy has no missing integer, so pandas would make floats of these and lose digits.
        gapped = {
            key: pd.arrays.ArrowExtensionArray(column)
            for key, column in zip(table.column_names, table.columns, strict=True)
            if pa.types.is_integer(column.type) and column.null_count
        }
        frame = table.to_pandas(self_destruct=True, split_blocks=True)
        if frame.index.name in gapped:
            frame = frame.reset_index()
        return frame.assign(**{key: cells for key, cells in gapped.items() if key in frame})
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a Parquet file: {error}") from error


# Each takes a path and some names, one of which the header is expected to have.
TABLE_READERS: dict[str, Callable[[Path, Collection[str]], pd.DataFrame]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_csv),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    ".xlsx": read_workbook,
}


def is_table(path: Path) -> bool:
    """Going by its name."""
    return plain_suffix(path) in TABLE_READERS


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> pd.DataFrame:
    """A table by its file's suffix. An unknown one is taken for CSV."""
    reader = TABLE_READERS.get(plain_suffix(path), read_csv)
    if sheet is not None and reader is not read_workbook:
        raise InputError(f"sheet is {sheet!r}, but {path} is no .xlsx workbook.")
    return tidy(
        str(path), read_workbook(path, expected, sheet) if sheet else reader(path, expected)
    )


def read_list(
    source: str | os.PathLike[str] | pd.DataFrame, name: str, expected: Collection[str]
) -> pd.DataFrame:
    """A table about the data, such as its verified rows. It may be several exports, joined."""
    if isinstance(source, pd.DataFrame):
        frame = tidy(name, source)
    else:
        frame = read_table(Path(source).expanduser(), expected)
    return frame.drop(index=repeated_headers(frame))


def without_guards(frame: pd.DataFrame) -> pd.DataFrame:
    """Takes off the apostrophes that our own CSV files put before formulas."""
    text = (key for key in frame if pd.api.types.is_string_dtype(frame[key]))
    marked = [key for key in text if frame[key].str.startswith("'").any()]
    cells = {key: frame[key].astype("str").map(unguarded, "ignore") for key in marked}
    return frame.assign(**cells).rename(columns=unguarded)


def tidy(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with distinct column names as text, and a named index as a column."""
    if frame.shape[1] > MAX_COLUMNS:
        raise InputError(
            f"{name} has {frame.shape[1]:,} columns, past the limit of {MAX_COLUMNS:,}. "
            "Give so many features as an array."
        )
    frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns))
    names = pd.Index([str(n).strip() or f"Unnamed: {i}" for i, n in enumerate(frame.columns)])
    if names.has_duplicates:
        raise InputError(f"{name} has two columns called {names[names.duplicated()][0]!r}.")
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    return _spread_lists(_without_arrow_types(frame.set_axis(names, axis=1)))


def _without_arrow_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Text and integers may stay in Arrow's types. Pandas lacks operations on the others."""
    plain = {
        key: pa.array(frame[key]).to_pandas().set_axis(frame.index)
        for key, kind in frame.dtypes.items()
        if isinstance(kind, pd.ArrowDtype)
        and not (pa.types.is_string(kind.pyarrow_dtype) or kind.kind in "iu")
    }
    return frame.assign(**plain) if plain else frame


def _spread_lists(frame: pd.DataFrame) -> pd.DataFrame:
    """A column of equally long lists of numbers, such as embeddings, becomes a column for each."""
    for key in frame.columns[frame.dtypes == np.dtype(object)]:
        filled = frame[key].dropna()
        if len(filled) and isinstance(filled.iloc[0], list | np.ndarray):
            with contextlib.suppress(TypeError, ValueError):
                spread = pd.DataFrame(np.stack(filled).astype(np.float32), filled.index)
                frame = frame.drop(columns=key).join(spread.add_prefix(f"{key} "))
    return frame
