"""Tables whose rows are images, either as the paths of files or as their content.

Throughout, `name` is what messages call the table.
"""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset, with_images, with_notes, with_test_rows
from noisyjax.data.images.decode import is_image
from noisyjax.data.images.photos import TEST_NAMES, is_photo, split_named
from noisyjax.data.names import find
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.non_data_rows import repeated_headers
from noisyjax.errors import InputError, listing
from noisyjax.tasks.base import UNLABELLED

_CELLS_EXAMINED = 100


def path_column(name: str, frame: pd.DataFrame) -> str | None:
    """Returns how the table spells its column `path`, if it has one that names images."""
    column = find(name, frame.columns, "path")
    if column and _names_images(frame[column]):
        return column
    return None


def stored_images(
    name: str, frame: pd.DataFrame, base: Path, ignored: Collection[str] = ()
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Takes a column of images out of the table, if it has one that is not `ignored`.

    Hugging Face stores each image as `bytes` and `path`, and leaves out the bytes of a file on
    disk. Such a path starts from `base`.

    Returns:
        The other columns, and None or [N] objects: each image's bytes or its path.
    """
    ignored_names = {column.strip().casefold() for column in ignored}
    image_columns = []
    for column in frame:
        # The user may call the column image.bytes just image.
        spellings = {column.casefold(), column.casefold().removesuffix(".bytes")}
        if ignored_names.isdisjoint(spellings) and _holds_images(frame, column):
            image_columns.append(column)
    if not image_columns:
        return frame, None
    if len(image_columns) > 1:
        raise InputError(
            f"{name} has images in several columns: {listing(image_columns)}. Leave all but one "
            "out, with ignore_columns."
        )

    def photo(content: object, path: object) -> bytes | Path:
        if isinstance(content, bytes):
            return content
        if isinstance(path, str):
            return base.absolute() / path
        return b""  # It is later skipped as an empty cell.

    [column] = image_columns
    photos = map(photo, frame[column], _paths_beside(frame, column))
    return frame.drop(columns=column), np.fromiter(photos, object, len(frame))


def locate(name: str, frame: pd.DataFrame, column: str, base: Path) -> pd.DataFrame:
    """Makes the column's paths absolute. If the table has no ids, the paths as given become those.

    A row that repeats the header keeps spelling it, so that it is still recognised later.
    """
    paths = as_text(frame[column])
    if paths.hasnans:
        raise InputError(f"{name} has no path in row {paths.isna().argmax()}.")
    is_header = frame.index.isin(repeated_headers(frame))
    absolute_paths = paths.map(lambda path: _absolute(path, base))
    absolute_paths = absolute_paths.mask(is_header, paths)
    located = frame.assign(**{column: absolute_paths})
    if find(name, frame.columns, "id"):
        return located

    is_repeat = paths.duplicated() & ~is_header
    if is_repeat.any():
        raise InputError(
            f"{name} lists {paths[is_repeat].iloc[0]!r} twice. Keep one, or add a column id."
        )
    ids = paths.mask(is_header, "id")  # A repeated header must spell the new column's name too.
    with_ids = located.assign(id=ids)
    return with_ids[["id", *frame.columns]]


def as_paths(cells: pd.Series) -> np.ndarray:
    """Returns the cells as [N] `Path` objects."""
    return np.fromiter(map(Path, cells), object, len(cells))


def as_image_set(data: Dataset, frame: pd.DataFrame, photos: np.ndarray) -> Dataset:
    """Makes the `photos`, which are not read yet, the data's inputs in place of any features.

    If the table `frame` has a column `split`, that divides the rows into training and test rows.
    """
    data = with_images(dataclasses.replace(data, columns=()), photos=photos)
    column = find(data.name, frame.columns, "split")
    if not column:
        return data
    split_cells = frame[column].iloc[data.origin]  # Those of the table's rows that the data kept.
    splits = _split_names(data.name, column, split_cells)
    is_training = splits == "train"
    is_divided = is_training.any() and not is_training.all()
    if not is_divided:  # A table with no training row is also used whole.
        return data

    is_test = _test_rows(splits, is_labelled=data.best_labels != UNLABELLED)
    is_unused = ~is_training & ~is_test
    if is_unused.any():
        note = (
            f"{is_unused.sum():,} images, such as {data.ids[is_unused][0]}, are in neither the "
            "training nor the labelled test split, and are not read."
        )
        data = with_notes(data, [note])
    return with_test_rows(data, is_training, is_test)


def _names_images(cells: pd.Series) -> bool:
    first_cells = cells.dropna().head(_CELLS_EXAMINED)
    return any(is_photo(text) for text in as_text(first_cells))


def _holds_images(frame: pd.DataFrame, column: str) -> bool:
    if frame[column].dtype != object:
        return False
    cells = frame[column].dropna().head(_CELLS_EXAMINED)
    if cells.empty:  # Hugging Face leaves out the bytes of files on disk, and gives their paths.
        return _names_images(_paths_beside(frame, column))
    return any(isinstance(cell, bytes) and is_image(cell) for cell in cells)


def _paths_beside(frame: pd.DataFrame, column: str) -> pd.Series:
    """Returns `image.path` for a column such as `image.bytes`, or else only missing values."""
    sibling = column.removesuffix(".bytes") + ".path"
    if column.endswith(".bytes") and sibling in frame:
        return frame[sibling]
    return pd.Series(None, index=frame.index, dtype=object)


def _absolute(text: str, base: Path) -> str:
    # Path.expanduser would raise for a file whose name starts with ~.
    path = base.absolute() / os.path.expanduser(text)  # noqa: PTH111
    if "\\" in text and not os.path.lexists(path):  # It was written on Windows.
        return _absolute(text.replace("\\", "/"), base)
    return str(path)


def _split_names(name: str, column: str, cells: pd.Series) -> np.ndarray:
    """Returns [N]: the split that each cell names, in its usual spelling."""
    text = as_text(cells).fillna("")
    split_of_cell = {cell: split_named(cell) for cell in text.unique()}
    splits = text.map(split_of_cell).to_numpy(object)
    is_unknown = pd.isna(splits)
    if is_unknown.any():
        raise InputError(
            f"Column {column!r} of {name} has {text[is_unknown].iloc[0]!r}. Each cell must be "
            f"one of train, {listing(TEST_NAMES)}. Or rename the column."
        )
    return splits


def _test_rows(splits: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """Returns [N] bool: the labelled rows of the test split, or else of a validation split."""
    for split in TEST_NAMES:
        is_test = (splits == split) & is_labelled
        if is_test.any():
            return is_test
    return np.zeros(len(splits), bool)
