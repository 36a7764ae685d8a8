"""A copy of a user's table with one more column, in which everything else stays."""

from collections.abc import Collection
from pathlib import Path

from noisyjax.data.formats.delimited_copy import add_csv_column
from noisyjax.data.formats.excel.relabel import add_workbook_column
from noisyjax.data.formats.excel.workbook import read_workbook
from noisyjax.data.formats.frames import is_table, reader_of
from noisyjax.data.formats.json_lines import add_key, read_json_lines
from noisyjax.data.formats.label_changes import AddedCells
from noisyjax.data.formats.label_studio.relabel import add_consensus
from noisyjax.data.formats.label_studio.table import read_label_studio
from noisyjax.data.formats.parquet.parts import read_parquet
from noisyjax.data.formats.parquet.relabel import add_parquet_column
from noisyjax.storage.atomic import replacing


def write_with_column(
    source: Path,
    target: Path,
    name: str,
    cells: AddedCells,
    header: Collection[str],
    sheet: str | None,
    *,
    encoding: str | None = None,
) -> None:
    """Writes the copy atomically. A folder or a file of arrays gets no copy.

    Args:
        source: The user's file.
        target: Where its copy goes.
        name: Of the new column.
        cells: The new column's values.
        header: Names that the file is known to have, by which its table is found again.
        sheet: Of a workbook, if the user named one.
        encoding: Of a text file, if the user named one.
    """
    if not (source.is_file() and is_table(source)):
        return
    reader = reader_of(source)
    with replacing(target) as partial:
        if reader is read_workbook:
            add_workbook_column(source, partial, name, cells, header, sheet)
        elif reader is read_parquet:
            add_parquet_column(source, partial, name, cells)
        elif reader is read_label_studio:  # It has no columns, so a cell becomes a task's answer.
            add_consensus(source, partial, header, cells)
        elif reader is read_json_lines:
            add_key(source, partial, name, cells, encoding)
        else:
            add_csv_column(source, partial, name, cells, header, encoding)
