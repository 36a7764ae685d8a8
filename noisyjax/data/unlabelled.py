"""New rows for a saved model: images, a table or an array. They need no labels."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.annotated import with_image_files
from noisyjax.data.formats.arrays.npz import read_npy
from noisyjax.data.formats.frames import (
    is_table,
    read_table,
    reader_of,
    tidy,
    without_formula_escapes,
)
from noisyjax.data.formats.label_studio.export import read_export
from noisyjax.data.formats.label_studio.table import read_label_studio
from noisyjax.data.images.image_tables import as_paths, locate, path_column
from noisyjax.data.images.photos import find_photos, is_photo
from noisyjax.data.names import find
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.non_data_rows import REMARK, find_non_data_rows
from noisyjax.data.tables.roles import Column, Role
from noisyjax.errors import InputError


class Unlabelled(NamedTuple):
    """Rows, and what they are called."""

    ids: np.ndarray  # [N]
    rows: pd.DataFrame | np.ndarray  # A table's cells, an array's inputs, or the paths of images.
    skipped: list[tuple[str, str]]  # Each file or row that was left out, and why.


def read_unlabelled(
    source: str | os.PathLike[str] | pd.DataFrame,
    columns: Sequence[Column],
    feature_names: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> Unlabelled:
    """Returns the source's rows with their ids. Images stay unread, as their paths.

    Args:
        source: A data frame, a table, an image, a folder of images or an `.npy` file.
        columns: Those of the table that the model trained on, if it had one.
        feature_names: Those of the data frame that was its `x`, if it had one.
        sheet: Which sheet of a workbook to read.
        encoding: That of a CSV or JSON Lines file. By default it is UTF-8, or else a guess.
    """
    if isinstance(source, pd.DataFrame):
        name = "the data frame"
        return _from_frame(name, tidy(name, source), Path(), columns)

    name = os.fspath(source)
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {name!r}.")
    if path.is_dir():
        frame, skipped, _ = find_photos(path)
        if frame.empty:
            raise InputError(f"{name} holds no images.")
        photos = _from_frame(name, frame, path.parent, columns)
        return photos._replace(skipped=[*skipped, *photos.skipped])
    if is_photo(name):
        return _from_frame(name, pd.DataFrame({"path": [path.name]}), path.parent, columns)
    if path.suffix.lower() == ".npy":
        rows = np.atleast_1d(read_npy(path))
        return Unlabelled(np.arange(len(rows)), rows, skipped=[])
    if is_table(path):
        cells = _read_cells(path, columns, feature_names, sheet, encoding)
        return _from_frame(name, cells, path.parent, columns)
    raise InputError(f"Cannot read {name}. Give images, a table or an .npy array.")


def _read_cells(
    path: Path,
    columns: Sequence[Column],
    feature_names: Sequence[str],
    sheet: str | None,
    encoding: str | None,
) -> pd.DataFrame:
    """Reads a table. For a model of images, an export of Label Studio gains a column `path`."""
    # The reader finds the header by any one of these names.
    expected = [column.name for column in columns] + [*feature_names, "path"]
    frame = without_formula_escapes(read_table(path, expected, sheet, encoding))
    was_trained_on_table = bool(columns)
    if reader_of(path) is read_label_studio and not was_trained_on_table:
        subject = read_export(path, expected).question.subject
        frame, _ = with_image_files(path, frame, subject)
    return frame


def _from_frame(
    name: str, frame: pd.DataFrame, base: Path, columns: Sequence[Column]
) -> Unlabelled:
    """Returns a table's rows of data. The paths of any images are relative to `base`."""
    non_data = _find_non_data_rows(name, frame, columns)
    skipped = [(f"row {row + 1} under the header", what) for row, what in non_data.items()]
    if non_data:
        frame = frame.drop(index=list(non_data)).reset_index(drop=True)
    column_of_paths = path_column(name, frame)
    if column_of_paths:
        frame = locate(name, frame, column_of_paths, base)

    id_names_in_training = [column.name for column in columns if column.role == Role.ID]
    id_name = id_names_in_training[0] if id_names_in_training else "id"
    id_column = find(name, frame.columns, id_name)  # As this table spells it, or None.
    ids = as_text(frame[id_column]).to_numpy(object) if id_column else np.arange(len(frame))
    rows = as_paths(frame[column_of_paths]) if column_of_paths else frame
    return Unlabelled(ids, rows, skipped)


def _find_non_data_rows(
    name: str, frame: pd.DataFrame, columns: Sequence[Column]
) -> dict[int, str]:
    """Returns the totals and remarks, each with what it is.

    A row that has a known category is no remark, but an example whose numbers are unreadable.
    """
    categories = set(itertools.chain.from_iterable(column.categories for column in columns))
    non_data = {}
    for row, what in find_non_data_rows(name, frame, label=None, answer_columns=[]).items():
        if what == REMARK:
            cells = as_text(frame.iloc[row]).str.lower()
            if cells.isin(categories).any():
                continue
        non_data[row] = what
    return non_data
