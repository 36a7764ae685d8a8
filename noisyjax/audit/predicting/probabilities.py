"""Reading the user's own out-of-sample probabilities or predictions, in place of training."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.arrays.npz import read_npy
from noisyjax.data.formats.frames import read_list, tidy
from noisyjax.data.names import find
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.roles import Role
from noisyjax.errors import InputError, listing
from noisyjax.review.row_matching import find_rows
from noisyjax.storage.spreadsheet import unescape_formula


def read_probabilities(
    source: str | os.PathLike[str] | pd.DataFrame | ArrayLike, data: Dataset
) -> np.ndarray:
    """Returns [N, outputs] float32, in the data's order, from a file, a frame or an array."""
    name = "probabilities"
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        path = Path(source).expanduser()
        if path.suffix.lower() == ".npy":
            source = read_npy(path)
        else:
            expected_columns = [*data.task.output_names, "id"]
            source = read_list(path, name, expected_columns, data.source.file.encoding)
    # A frame whose columns are only numbered has no header, and is read as an array.
    if isinstance(source, pd.DataFrame) and not isinstance(source.columns, pd.RangeIndex):
        source = _by_header(name, tidy(name, source), data)

    try:
        predictions = np.asarray(source, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error
    if predictions.ndim == 1 and data.outputs == 1:
        predictions = predictions[:, None]
    _check_shape(name, predictions.shape, data)
    return data.task.check_predictions(name, predictions)


def _check_shape(name: str, shape: tuple[int, ...], data: Dataset) -> None:
    if shape == (len(data.y), data.outputs):
        return
    message = (
        f"{name} has shape {shape}, but {data.name} has {len(data.y)} rows and "
        f"{data.outputs} {data.task.name} ({listing(data.task.output_names, most=6)})."
    )
    if shape[1:] == (data.outputs,) and shape[0] > len(data.y):
        message += " If the data is a table with empty rows, leave out their predictions too."
    raise InputError(message)


def _by_header(name: str, frame: pd.DataFrame, data: Dataset) -> np.ndarray:
    """Orders the columns by their names, and the rows by a column of ids if there is one.

    `name` is what error messages call the frame.
    """
    other_columns = [column for column in frame if column not in data.task.output_names]
    data_id_columns = [column.name for column in data.columns if column.role == Role.ID]
    id_column = find(name, other_columns, "id", *data_id_columns)
    header = [column for column in frame if column != id_column and not _is_filler(frame[column])]
    output_names = [unescape_formula(column) for column in header]
    outputs = data.task.match_header(name, output_names)  # The output that each column stands for.
    _check_shape(name, (len(frame), len(header)), data)

    rows = np.arange(len(frame))
    if id_column:
        rows = find_rows(name, as_text(frame[id_column]), data)
    repeats_a_class = len(set(outputs)) < len(header)
    repeats_an_id = len(np.unique(rows)) < len(rows)
    if repeats_a_class or repeats_an_id:
        raise InputError(f"{name} names a class or an id twice.")

    cells = Cells(name, frame[header])
    predictions = np.empty((len(frame), len(header)), np.float32)
    for column, output in zip(header, outputs, strict=True):
        values = cells.numbers(column)
        bad_rows = np.flatnonzero(np.isnan(values))
        if len(bad_rows):
            raise _no_number_error(name, frame, column, int(bad_rows[0]), id_column)
        predictions[rows, output] = values
    return predictions


def _is_filler(cells: pd.Series) -> bool:
    """Tests for a column with no header that is empty, or is the index that pandas has saved."""
    name = str(cells.name)
    is_saved_index = name == "Unnamed: 0"
    has_no_header = name.startswith("Unnamed: ")
    return is_saved_index or (has_no_header and cells.isna().all())


def _no_number_error(
    name: str, frame: pd.DataFrame, column: str, row: int, id_column: str | None
) -> InputError:
    cell = as_text(frame[column]).iloc[row]
    content = "an empty cell" if pd.isna(cell) else repr(cell)
    place = f"row {row + 1} under the header"
    if id_column:
        place += f" (id {frame[id_column].iloc[row]})"
    return InputError(f"{name} has {content} in {place}, column {column!r}. Give a probability.")
