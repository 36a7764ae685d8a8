"""The user's own out-of-sample probabilities, in place of training."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.arrays.npz import read_npy
from noisyjax.data.formats.frames import read_list, tidy
from noisyjax.data.labels.tasks import Task
from noisyjax.data.names import find, match_classes
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.roles import Role
from noisyjax.errors import InputError, listing
from noisyjax.review.verified_files import find_rows
from noisyjax.storage.spreadsheet import unescape_formula

_TOLERANCE = 0.025  # Of a row's sum, for values that were rounded when saved.


def read_probabilities(
    source: str | os.PathLike[str] | pd.DataFrame | ArrayLike, data: Dataset
) -> np.ndarray:
    """[N, outputs] float32, in the data's order. For numbers, they are predictions."""
    name, outputs = "probabilities", _outputs(data)
    if isinstance(source, str | os.PathLike):
        name, path = os.fspath(source), Path(source).expanduser()
        is_array = path.suffix.lower() == ".npy"
        source = read_npy(path) if is_array else read_list(path, name, [*outputs, "id"])
    if isinstance(source, pd.DataFrame):
        unnamed = isinstance(source.columns, pd.RangeIndex)
        source = source.to_numpy() if unnamed else _by_name(name, tidy(name, source), data)
    try:
        p = np.asarray(source, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error
    p = p[:, None] if p.ndim == 1 and data.task == Task.NUMBER else p
    _check_shape(name, p.shape, data)
    if data.task == Task.NUMBER:
        if not np.isfinite(p).all():
            raise InputError(f"{name} has no number in row {np.isfinite(p).argmin()}.")
        return p
    if (outside := ~((p >= 0) & (p <= 1 + _TOLERANCE))).any():
        row, column = np.unravel_index(outside.argmax(), p.shape)
        raise InputError(
            f"{name} has {p[row, column]:g} in row {row}. Give probabilities from 0 to 1: "
            "apply a softmax to logits."
        )
    if data.task == Task.TAGS:
        return p.clip(max=1)
    sums = p.sum(1, keepdims=True)
    if (off := abs(sums[:, 0] - 1) > _TOLERANCE).any():
        row = off.argmax()
        raise InputError(
            f"Each row of {name} must sum to 1, but row {row} sums to {sums[row, 0]:.4g}."
        )
    return p / sums


def _outputs(data: Dataset) -> tuple[str, ...]:
    return data.classes if data.has_classes else data.tags or ("prediction",)


def _check_shape(name: str, shape: tuple[int, ...], data: Dataset) -> None:
    if shape != (len(data.y), data.outputs):
        raise InputError(
            f"{name} has shape {shape}, but {data.name} has {len(data.y)} rows and "
            f"{data.outputs} {data.task or Task.CLASSES} ({listing(_outputs(data), 6)})."
        )


def _by_name(name: str, frame: pd.DataFrame, data: Dataset) -> np.ndarray:
    """Columns go by their class names, and rows by an id column if there is one."""
    others = [key for key in frame if key not in _outputs(data)]
    ids = find(name, others, "id", *(c.name for c in data.columns if c.role == Role.ID))
    blank = [key for key in others if key.startswith("Unnamed: ") and frame[key].isna().all()]
    names = [key for key in frame if key not in (ids, "Unnamed: 0", *blank)]
    places = (
        [0]
        if data.task == Task.NUMBER
        else match_classes(
            f"The header of {name}, which must name the classes,",
            list(map(unescape_formula, names)),
            _outputs(data),
        )
    )
    _check_shape(name, (len(frame), len(names)), data)
    rows = find_rows(name, as_text(frame[ids]), data) if ids else np.arange(len(frame))
    if len(set(places)) < len(names) or len(np.unique(rows)) < len(rows):
        raise InputError(f"{name} names a class or an id twice.")
    cells, p = Cells(name, frame[names]), np.empty((len(frame), len(names)), np.float32)
    for key, place in zip(names, places, strict=True):
        p[rows, place] = values = cells.numbers(key)
        if (bad := np.isnan(values)).any():
            row, cell = bad.argmax(), as_text(frame[key]).iloc[bad.argmax()]
            where = f"row {row + 1} under the header" + (
                f" (id {frame[ids].iloc[row]})" if ids else ""
            )
            found = "an empty cell" if pd.isna(cell) else repr(cell)
            raise InputError(f"{name} has {found} in {where}, column {key!r}. Give a probability.")
    return p
