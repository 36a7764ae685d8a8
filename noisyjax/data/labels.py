"""From labels as users write them to class numbers."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.errors import InputError, listing

MAX_CLASSES = 2000


def as_labels(what: str, values: ArrayLike, rows: int) -> np.ndarray:
    """[rows] integers or text."""
    y = np.asarray(values)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif (
        y.ndim == 2
        and y.dtype.kind in "biuf"
        and np.isin(y, (0, 1)).all()
        and (y.sum(1) == 1).all()
    ):
        y = y.argmax(1)
    if y.ndim != 1:
        raise InputError(f"{what} has shape {y.shape}. It must hold one label for each row.")
    if len(y) != rows:
        raise InputError(f"{what} has {len(y)} labels for {rows} rows.")
    _refuse(what, y, pd.isna(y), "a missing label (NaN)")
    if y.dtype == object:
        y = np.array(y.tolist())
    if y.dtype.kind == "f":
        whole = (abs(y) < 2**53) & (y == y.round())
        _refuse(what, y, ~whole, "a label that is neither an integer nor text")
        return y.astype(np.int64)
    if y.dtype.kind in "iu":
        return y
    try:
        y = np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y.astype(str)
    except UnicodeDecodeError as error:
        raise InputError(f"{what} has labels that are not UTF-8 text: {error}") from error
    _refuse(what, y, np.char.strip(y) == "", "an empty label")
    return y


def encode(
    name: str, columns: dict[str, np.ndarray]
) -> tuple[list[int | str], dict[str, np.ndarray]]:
    """The sorted classes of all columns together, and each column as indices into them."""
    found = {key: np.unique(labels, return_inverse=True) for key, labels in columns.items()}
    values = {key: distinct.tolist() for key, (distinct, _) in found.items()}
    union = set().union(*values.values())
    if any(isinstance(value, str) for value in union):
        union = set(map(str, union))
    if len(union) > MAX_CLASSES:
        raise InputError(f"{name} has {len(union):,} classes, past the limit of {MAX_CLASSES:,}.")
    classes = sorted(union)
    places = {str(value): place for place, value in enumerate(classes)}
    tables = {key: np.array([places[str(v)] for v in values[key]], np.int32) for key in values}
    for key, table in tables.items():
        if not np.isin(table, tables["y"]).any():
            raise InputError(
                f"In {name}, {key} ({listing(values[key], 4)}) shares no class with the training "
                f"labels ({listing(values['y'], 4)}). Spell them alike."
            )
    return classes, {key: tables[key][inverse] for key, (_, inverse) in found.items()}


def _refuse(what: str, labels: np.ndarray, bad: np.ndarray, fault: str) -> None:
    if bad.any():
        row = bad.argmax()
        raise InputError(f"{what} has {fault} in row {row}: {str(labels[row])!r}.")
