"""A copy of a user's file in which only some labels differ. Each format has its own writer."""

import shutil
from pathlib import Path

from noisyjax.data.formats.arrays.relabel import copy_archive, copy_arrays_folder
from noisyjax.data.formats.delimited_copy import copy_csv
from noisyjax.data.formats.excel.relabel import copy_workbook
from noisyjax.data.formats.excel.workbook import read_workbook
from noisyjax.data.formats.frames import is_table, reader_of
from noisyjax.data.formats.json_lines import copy_json_lines, read_json_lines
from noisyjax.data.formats.label_changes import Exemplars
from noisyjax.data.formats.label_studio.relabel import copy_label_studio
from noisyjax.data.formats.label_studio.table import read_label_studio
from noisyjax.data.formats.parquet.parts import is_parquet_folder, read_parquet
from noisyjax.data.formats.parquet.relabel import copy_parquet, copy_parquet_folder
from noisyjax.storage.atomic import replacing


def write_relabelled(
    source: Path,
    target: Path,
    label: str,
    exemplars: Exemplars,
    sheet: str | None = None,
    encoding: str | None = None,
) -> None:
    """Writes the copy. Each file appears whole, or not at all.

    Args:
        source: The user's file, or folder of arrays or of Parquet parts.
        target: Where its copy goes.
        label: The name of the column or array that holds the labels.
        exemplars: The rows that change, and their new labels.
        sheet: Of a workbook, if the user named one.
        encoding: Of a text file, if the user named one.
    """
    if is_parquet_folder(source):
        copy_parquet_folder(source, target, label, exemplars)
        return
    if source.is_dir():
        copy_arrays_folder(source, target, label, exemplars)
        return
    reader = reader_of(source)
    with replacing(target) as partial:
        if not exemplars:
            shutil.copyfile(source, partial)
        elif not is_table(source):
            copy_archive(source, partial, label, exemplars)
        elif reader is read_workbook:
            copy_workbook(source, partial, label, exemplars, sheet)
        elif reader is read_parquet:
            copy_parquet(source, partial, label, exemplars)
        elif reader is read_label_studio:
            copy_label_studio(source, partial, label, exemplars)
        elif reader is read_json_lines:
            copy_json_lines(source, partial, label, exemplars, encoding)
        else:
            copy_csv(source, partial, label, exemplars, encoding)
