"""A copy of a Parquet file or folder with other labels, or with one more column."""

import json
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from noisyjax.data.formats.arrow_views import with_views
from noisyjax.data.formats.headers import column_names
from noisyjax.data.formats.label_changes import AddedCells, Exemplars, new_values, source_rows
from noisyjax.data.formats.parquet.hugging_face import as_numbers, class_names
from noisyjax.data.formats.parquet.parts import (
    NO_VALUE,
    joined_parts,
    part_of_each_row,
    partition_column,
    partition_values,
    parts_of,
    read_parts,
)
from noisyjax.errors import InputError
from noisyjax.storage.atomic import FIRST_LOCK, PARTIAL

FieldPath = tuple[str, ...]  # The names that lead to a field through any structs.


class _NewPart(NamedTuple):
    """A file of the copy that differs from the original's."""

    original: Path  # The part whose settings it takes.
    relative_path: Path
    table: pa.Table  # If this has no rows, the copy has no such file.


def copy_parquet(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Gives each of these rows its new label, or a null for none."""
    tables = read_parts(source, parts=[source])  # A single file is its own only part.
    [table] = _relabelled(source, tables, label, exemplars)
    _write_like(source, target, table)


def add_parquet_column(source: Path, target: Path, name: str, cells: AddedCells) -> None:
    """Appends a column, which is null in the rows that `cells` lacks."""
    table = pyarrow.parquet.read_table(source)
    column = pa.array([cells.get(row) for row in range(len(table))])
    pyarrow.parquet.write_table(table.append_column(name, column), target)


def copy_parquet_folder(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Copies a folder, and writes anew only the parts in which a label or its type changes.

    The copy appears whole, or not at all.
    """
    partial = target.with_name(f"{target.name}.{os.getpid()}{PARTIAL}")
    try:
        shutil.copytree(source, partial, ignore=_result_folders, copy_function=shutil.copyfile)
        for folder, _, _ in os.walk(partial):
            mode = Path(folder).stat().st_mode
            Path(folder).chmod(mode | stat.S_IRWXU)  # The source may be read-only.
        for part in _new_parts(source, label, exemplars):
            _replace_part(partial, part)
        if new_values(exemplars):  # They may have widened the type that this file states.
            (partial / "_common_metadata").unlink(missing_ok=True)
        if target.exists():
            shutil.rmtree(target)  # Its parts would add their rows to the new ones.
        partial.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _result_folders(parent: str, names: list[str]) -> list[str]:
    """Returns those of a folder's entries that are our own result folders."""
    folders = [name for name in names if Path(parent, name).is_dir()]
    # A result folder is known by its lock file.
    return [name for name in folders if Path(parent, name, FIRST_LOCK).exists()]


def _replace_part(root: Path, part: _NewPart) -> None:
    path = root / part.relative_path
    path.unlink(missing_ok=True)
    # These describe the old bytes, and Spark and Dask would trust them.
    path.with_name(f".{path.name}.crc").unlink(missing_ok=True)
    (root / "_metadata").unlink(missing_ok=True)
    if len(part.table):
        path.parent.mkdir(parents=True, exist_ok=True)
        _write_like(part.original, path, part.table)


def _new_parts(root: Path, label: str, exemplars: Exemplars) -> Iterator[_NewPart]:
    """Yields the files that the parts with a new label become.

    Where folders such as label=cat give the labels, a changed row moves to a new file, in the
    folder of the row whose label it takes.
    """
    parts = parts_of(root)
    old_tables = read_parts(root, parts)
    tables = _relabelled(root, old_tables, label, exemplars)
    if new_values(exemplars) and label in partition_values(root, parts[0]):
        raise InputError(f"{root} is partitioned by its labels, so a copy can take no new ones.")
    part_of_row = part_of_each_row(tables)
    label_rows = source_rows(len(part_of_row), exemplars)  # Whose label each row takes, or -1.
    paths = [part.relative_to(root) for part in parts]
    label_folders = [_label_folder(path, label) for path in paths]
    taken_paths = set(paths)

    changed_parts = set(part_of_row[list(exemplars)].tolist())
    if new_values(exemplars):  # They may have widened the column, and all parts must agree on it.
        for place, table in enumerate(tables):
            if table.schema != old_tables[place].schema:
                changed_parts.add(place)
    for place in sorted(changed_parts):
        part = parts[place]
        table = tables[place]
        old_folder = label_folders[place]
        if not old_folder:  # No folder gives its labels, so none of its rows moves.
            yield _NewPart(original=part, relative_path=paths[place], table=table)
            continue
        column, _, _ = old_folder.partition("=")  # The folder is named like label=cat.
        no_label_folder = f"{column}={NO_VALUE}"
        folders = []
        for label_row in label_rows[part_of_row == place]:
            if label_row < 0:
                folders.append(no_label_folder)
            else:
                part_with_label = part_of_row[label_row]
                folders.append(label_folders[part_with_label])
        new_folders = np.array(folders)  # The partition in which each of its rows now belongs.
        staying_rows = table.filter(new_folders == old_folder)
        yield _NewPart(original=part, relative_path=paths[place], table=staying_rows)
        for folder in sorted(set(new_folders) - {old_folder}):
            path = _moved_path(paths[place], old_folder, folder, taken_paths)
            taken_paths.add(path)
            moving_rows = table.filter(new_folders == folder)
            yield _NewPart(original=part, relative_path=path, table=moving_rows)


def _label_folder(relative_path: Path, label: str) -> str:
    """Returns the partition on a part's path that gives its labels, or empty text if none does."""
    for folder in relative_path.parent.parts:
        if partition_column(folder) == label:
            return folder
    return ""


def _moved_path(path: Path, old_folder: str, new_folder: str, taken: set[Path]) -> Path:
    """Returns the path with one folder exchanged, under a name that is not taken."""
    steps = [new_folder if step == old_folder else step for step in path.parts]
    moved = Path(*steps)
    while moved in taken:
        moved = moved.with_name(f"moved-{moved.name}")
    return moved


def _relabelled(
    path: Path, tables: Sequence[pa.Table], label: str, exemplars: Exemplars
) -> list[pa.Table]:
    """Returns the parts with their new labels, or as they are if they store no labels."""
    whole = joined_parts(path, tables)
    field_path = _field_paths(whole.schema).get(label)
    if field_path is None:
        return list(tables)
    new_labels = new_values(exemplars)  # Those that are not copied from another row.
    classes = class_names(tables[0].schema).get(label)
    if classes:
        new_labels = [as_numbers(new_label, classes) for new_label in new_labels]
    name = field_path[0]
    path_in_column = field_path[1:]  # Empty, unless the labels are a field of a struct.
    label_rows = source_rows(len(whole), exemplars)  # Whose label each row takes, or -1.
    column = _take(whole[name].combine_chunks(), path_in_column, label_rows, new_labels)

    relabelled = []
    start = 0
    for table in tables:
        relabelled.append(_with_column(table, name, column[start : start + len(table)]))
        start += len(table)
    return relabelled


def _with_column(table: pa.Table, name: str, cells: pa.Array) -> pa.Table:
    """Sets a column, and keeps its place and its metadata if the table has it already."""
    place = table.schema.get_field_index(name)
    if place < 0:
        return table.append_column(name, cells)
    field = table.field(place).with_type(cells.type)
    field = field.with_nullable(field.nullable or cells.null_count > 0)
    return table.set_column(place, field, cells)


def _field_paths(schema: pa.Schema) -> dict[str, FieldPath]:
    """Returns the field behind each column, by the name that the column has once it is read."""
    index_fields = (schema.pandas_metadata or {}).get("index_columns", [])
    stored_names = [name for name in schema.names if name not in index_fields]
    empty_frame = schema.empty_table().to_pandas()  # It shows what pandas calls the columns.
    frame_names = column_names(empty_frame.columns)
    frame_name_of = dict(zip(stored_names, frame_names, strict=True))
    paths = {}
    for field in schema:
        # A field of the index is no column of the frame, so it keeps its own name.
        name = frame_name_of.get(field.name, field.name.strip())
        paths.update(_nested_paths(field, name, (field.name,)))
    return paths


def _nested_paths(field: pa.Field, name: str, path: FieldPath) -> dict[str, FieldPath]:
    """Returns the path of this field and of all fields within it, by their columns' names."""
    paths = {name: path}
    if pa.types.is_struct(field.type):
        for inner in field.type:
            inner_name = f"{name}.{inner.name.strip()}"
            paths.update(_nested_paths(inner, inner_name, (*path, inner.name)))
    return paths


def _take(column: pa.Array, path: FieldPath, rows: np.ndarray, values: list) -> pa.Array:
    """Gives each row the value of another row, in the column or in one field of its structs.

    Args:
        column: [N].
        path: Leads from the column to that field. It is empty for the column itself.
        rows: [N], the row whose value each row takes, or -1 for none.
        values: The new values, which count as rows after the last.
    """
    if not path:
        extended = _with_values_appended(column, values) if values else column
        return extended.take(pa.array(rows, mask=rows < 0))  # A masked row gives a null.
    fields = list(column.type)
    children = column.flatten()
    place = column.type.get_field_index(path[0])
    children[place] = _take(children[place], path[1:], rows, values)
    may_be_null = fields[place].nullable or bool((rows < 0).any())
    retyped = fields[place].with_type(children[place].type)
    fields[place] = retyped.with_nullable(may_be_null)
    # A struct that was null stays so, unless it has gained a label.
    stays_null = np.asarray(column.is_null()) & np.asarray(children[place].is_null())
    return pa.StructArray.from_arrays(children, fields=fields, mask=pa.array(stays_null))


def _with_values_appended(column: pa.Array, values: list) -> pa.Array:
    """Returns the column and then the values. A column of integers widens if it must."""
    if pa.types.is_integer(column.type):
        try:
            column = column.cast(_type_that_holds(values, column.type))
        except pa.ArrowInvalid as error:
            raise InputError(
                "No type of Parquet holds both the corrected labels and the file's very large "
                "integers exactly. Save the labels as floats, and audit that file."
            ) from error
    if pa.types.is_list_view(column.type) or pa.types.is_large_list_view(column.type):
        # Arrow cannot cast to a list view, so the values are built in that type.
        return pa.concat_arrays([column, pa.array(values, column.type)])
    return pa.concat_arrays([column, pa.array(values).cast(column.type)])


def _type_that_holds(values: list, integer_type: pa.DataType) -> pa.DataType:
    """Returns the first of this type, int64 and float64 that can hold the values."""
    if all(value % 1 == 0 for value in values):
        for candidate in (integer_type, pa.int64()):
            limits = np.iinfo(candidate.to_pandas_dtype())
            if all(limits.min <= value <= limits.max for value in values):
                return candidate
    return pa.float64()


def _with_present_types(pandas_metadata: bytes, old: pa.Schema, new: pa.Schema) -> bytes:
    """Updates pandas' own record of each column's type, by which it reads the file."""
    widened = {}
    for old_field, new_field in zip(old, new, strict=False):
        is_same_column = old_field.name == new_field.name
        has_new_type = is_same_column and old_field.type != new_field.type
        if has_new_type and pa.types.is_integer(old_field.type):
            widened[new_field.name] = np.dtype(new_field.type.to_pandas_dtype()).name
    if not widened:
        return pandas_metadata
    record = json.loads(pandas_metadata)
    for column in record["columns"]:
        if column["field_name"] in widened:
            type_name = widened[column["field_name"]]
            dtype_name = _of_same_family(type_name, like=column["numpy_type"])
            column.update(pandas_type=type_name, numpy_type=dtype_name)
    return json.dumps(record).encode()


def _of_same_family(numpy_name: str, like: str) -> str:
    """Returns pandas' name for a NumPy type, which allows missing values if `like` does.

    >>> [_of_same_family("int64", like) for like in ("int8", "UInt8", "int8[pyarrow]")]
    ['int64', 'Int64', 'int64[pyarrow]']
    """
    if like.endswith("[pyarrow]"):
        return f"{numpy_name}[pyarrow]"
    is_nullable = like[0].isupper()  # Pandas capitalises its nullable types.
    return numpy_name.capitalize() if is_nullable else numpy_name


def _write_like(source: Path, target: Path, table: pa.Table) -> None:
    """Writes the table with the source's row groups, compression, physical types and metadata."""
    old = pyarrow.parquet.read_metadata(source)
    old_schema = pyarrow.parquet.read_schema(source)
    table = with_views(table, old_schema)
    groups = [old.row_group(place) for place in range(old.num_row_groups)]
    columns = [old.schema.column(place) for place in range(old.num_columns)]
    metadata = dict(old.metadata or {})
    arrow_schema = metadata.pop(b"ARROW:schema", None)  # The writer stores the new table's own.
    if b"pandas" in metadata:
        metadata[b"pandas"] = _with_present_types(metadata[b"pandas"], old_schema, table.schema)
        table = table.replace_schema_metadata(metadata)
    has_integer_decimals = any(
        column.logical_type.type == "DECIMAL" and column.physical_type.startswith("INT")
        for column in columns
    )
    # Older writers call a list's items "item", and the Parquet standard calls them "element".
    has_old_style_lists = any(".list.item" in column.path for column in columns)
    with pyarrow.parquet.ParquetWriter(
        target,
        table.schema,
        version=old.format_version,
        compression=groups[0].column(0).compression.replace("UNCOMPRESSED", "NONE"),
        use_deprecated_int96_timestamps=any(column.physical_type == "INT96" for column in columns),
        use_compliant_nested_type=not has_old_style_lists,
        store_decimal_as_integer=has_integer_decimals,
        store_schema=arrow_schema is not None,
    ) as writer:
        start = 0
        for group in groups:
            rows = table.slice(start, group.num_rows)
            if len(rows):
                writer.write_table(rows, row_group_size=len(rows))
            start += group.num_rows
        writer.add_key_value_metadata(metadata)
