"""Reading Parquet: one file, or a folder of parts as Spark, Hive and pandas write it."""

import contextlib
import os
import urllib.parse
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from noisyjax.data.formats.arrow_views import without_views
from noisyjax.data.formats.notes import NOTES
from noisyjax.data.formats.parquet.hugging_face import ClassNames, check_configurations, class_names
from noisyjax.data.images.photos import split_named
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size
from noisyjax.storage.atomic import FIRST_LOCK

SUFFIXES = (".parquet", ".pq")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"  # The value in the name of a partition of nulls.
_SIDECARS = (".md", ".json", ".txt", ".yaml", ".yml")
_HIDDEN_PREFIXES = (".", "_")
_LOGS = ("_delta_log", ".hoodie")  # Only they know which parts still belong to the table.
_BYTES_PER_CELL = 8
_MEMORY_PER_BYTE = 2.5  # The most that a table and its features take at once.


def read_parquet(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Returns the stored columns in their own types, and those of the partitions as text."""
    parts = parts_of(path)
    tables = read_parts(path, parts)
    schemas = {part: table.schema for part, table in zip(parts, tables, strict=True)}
    notes = check_configurations(path, schemas)
    # A partition is a folder such as year=2024, which gives a value to all the rows inside it.
    partitions_by_part = pd.DataFrame([partition_values(path, part) for part in parts], dtype="str")
    partitions_by_row = partitions_by_part.iloc[part_of_each_row(tables)]
    table = joined_parts(path, tables)
    del tables  # So that each column is freed as it is converted.

    stored_columns = set(table.column_names)
    frame = _to_pandas(path, table)
    partition_columns = {}
    for name, cells in partitions_by_row.items():
        if name not in stored_columns:  # A stored column wins over a partition of the same name.
            partition_columns[name] = cells.array
    frame = frame.assign(**partition_columns)
    frame.attrs[NOTES] = notes
    return frame


def stored_class_names(path: Path) -> ClassNames:
    """Returns, by column, the names that Hugging Face has stored for the numbers of classes."""
    return class_names(pyarrow.parquet.read_schema(parts_of(path)[0]))


def is_parquet_folder(path: Path) -> bool:
    """Returns whether the path is a folder that holds Parquet files, and no other data."""
    if not path.is_dir():
        return False
    has_parts = False
    for file in _data_files(path):
        if file.suffix.lower() not in SUFFIXES:
            return False
        has_parts = True
    return has_parts


def parts_of(path: Path) -> list[Path]:
    """Returns a table's files. If they are named after several splits, only the training ones."""
    if not path.is_dir():
        return [path]
    for log in _LOGS:
        if (path / log).exists():
            raise InputError(
                f"{path} has a {log}, so some of its files may be outdated. Export the table as "
                "plain Parquet."
            )
    parts = sorted(_data_files(path))
    training_parts = [part for part in parts if _split_of(part.relative_to(path)) == "train"]
    return training_parts or parts


def notes_on_unread_parts(path: Path) -> list[str]:
    """Returns a note on a folder's files of other splits, if it has any."""
    if not path.is_dir():
        return []
    unread = sorted(set(_data_files(path)) - set(parts_of(path)))
    if not unread:
        return []
    names = listing((part.relative_to(path) for part in unread), 3)
    return [f"Only the training files of {path} are read, and not {names}."]


def partition_column(folder: str) -> str | None:
    """Returns the column that a folder such as `year=2024` stands for, or None for any other."""
    column, equals_sign, _ = folder.partition("=")
    return urllib.parse.unquote(column) if equals_sign else None


def partition_values(root: Path, part: Path) -> dict[str, str | None]:
    """Returns the value that each partition above a part gives its rows, by column.

    The values are text. Arrow would otherwise guess their types, and read 007 as 7.
    """
    relative_path = part.relative_to(root)
    columns = [partition_column(folder) for folder in relative_path.parent.parts]
    types = {column: pa.string() for column in columns if column is not None}
    if not types:
        return {}
    from pyarrow import dataset  # It is slow to import.

    partitioning = dataset.HivePartitioning(pa.schema(types), null_fallback=NO_VALUE)
    try:
        values = dataset.get_partition_keys(partitioning.parse(relative_path.as_posix()))
    except pa.ArrowException as error:
        raise InputError(f"Cannot read the partitions of {part}: {error}") from error
    return {column: values.get(column) for column in types}


def read_parts(path: Path, parts: Sequence[Path]) -> list[pa.Table]:
    """Returns each part's stored columns, without Arrow's view types."""
    check_size(str(path), sum(_unpacked_bytes(part) for part in parts), _MEMORY_PER_BYTE)
    tables = []
    for part in parts:
        # In nanoseconds, Spark's INT96 timestamps would overflow after the year 2262.
        with (
            _reading(part),
            pyarrow.parquet.ParquetFile(part, coerce_int96_timestamp_unit="us") as file,
        ):
            tables.append(without_views(file.read()))
    return tables


def joined_parts(path: Path, tables: Sequence[pa.Table]) -> pa.Table:
    """Returns the parts as one table. A column that some of them lack is empty in their rows."""
    if len(tables) == 1:
        return tables[0]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files in {path} are not parts of one table: {error}") from error


def part_of_each_row(tables: Sequence[pa.Table]) -> np.ndarray:
    """Returns [N]: for each row of the joined table, the place of its part."""
    return np.repeat(np.arange(len(tables)), [len(table) for table in tables])


def _data_files(folder: Path) -> Iterator[Path]:
    """Yields a folder's files, except _SUCCESS, checksums, a README and our own results."""
    for parent, subfolders, names in os.walk(folder):
        is_result_folder = FIRST_LOCK in names
        if is_result_folder:
            subfolders.clear()
            continue
        # Changing the list in place keeps the walk out of the hidden folders. A partition, such as
        # _year=2024, is never hidden.
        subfolders[:] = [
            name for name in subfolders if "=" in name or not name.startswith(_HIDDEN_PREFIXES)
        ]
        for name in names:
            if not name.startswith(_HIDDEN_PREFIXES) and not name.lower().endswith(_SIDECARS):
                yield Path(parent, name)


def _split_of(relative_path: Path) -> str | None:
    """Returns the split that a part's path names, leaving out partitions such as `by=train`."""
    folders = [folder for folder in relative_path.parent.parts if "=" not in folder]
    return split_named("/".join([*folders, relative_path.name]))


@contextlib.contextmanager
def _reading(part: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{part} is damaged, or is not a Parquet file: {error}") from error


def _unpacked_bytes(part: Path) -> int:
    """Estimates a part's size in memory. The size that it states counts repeated values once."""
    with _reading(part):
        metadata = pyarrow.parquet.read_metadata(part)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    stated_bytes = sum(group.total_byte_size for group in groups)
    return max(stated_bytes, _BYTES_PER_CELL * metadata.num_rows * metadata.num_columns)


def _to_pandas(path: Path, table: pa.Table) -> pd.DataFrame:
    """Converts the table and frees it, so that it cannot be used afterwards."""
    # NumPy has no missing integer, so pandas would make floats of these and lose digits.
    integers_with_gaps = {
        name: pd.arrays.ArrowExtensionArray(column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_integer(column.type) and column.null_count
    }
    try:
        frame = table.to_pandas(self_destruct=True, split_blocks=True, integer_object_nulls=True)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    # A stored column that has become the frame's index is not brought back as a column.
    restored = {name: cells for name, cells in integers_with_gaps.items() if name in frame}
    return frame.assign(**restored)
