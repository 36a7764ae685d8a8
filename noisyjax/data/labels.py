"""From labels as users write them to class numbers."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.errors import InputError, listing

MAX_CLASSES = 2000
UNLABELLED = -1
_FEW_CLASSES = 20  # So few distinct values are classes, whatever they look like.

Class = int | float | str


class Labels(NamedTuple):
    """One column of labels."""

    values: list[Class]  # The distinct ones.
    codes: np.ndarray  # [N], indices into them, or UNLABELLED.


def as_labels(what: str, values: ArrayLike, rows: int) -> Labels:
    """Checks a label for each row. None, NaN and empty text stand for no label."""
    y = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1:
        raise InputError(f"{what} has shape {y.shape}. It must hold one label for each row.")
    if len(y) != rows:
        raise InputError(f"{what} has {len(y)} labels for {rows} rows.")
    try:
        codes, distinct = pd.factorize(y)
        found = [_as_class(value) for value in distinct]
    except (TypeError, UnicodeDecodeError) as error:
        raise InputError(f"{what} must hold numbers or UTF-8 text: {error}.") from error
    classes = list(dict.fromkeys(value for value in found if value != ""))
    if not classes:
        raise InputError(f"{what} is empty in every row.")
    fractional = any(isinstance(value, float) for value in classes)
    check_discrete(what, classes, rows, fractional)
    return Labels(classes, _renumber(codes, found, classes))


def check_discrete(what: str, classes: list, rows: int, fractional: bool) -> None:
    """Refuses labels that are measurements or ids, going by how seldom they repeat."""
    most = max(_FEW_CLASSES, rows**0.5 if fractional else rows / 2)
    if len(classes) > most:
        raise InputError(
            f"{what} looks continuous, or like an id: it has {len(classes):,} values in {rows:,} "
            f"rows ({listing(classes, 3)}). Name a column of classes, or bin this one."
        )


def encode(name: str, columns: dict[str, Labels]) -> tuple[list[Class], dict[str, np.ndarray]]:
    """The sorted classes of all columns together, and each column as indices into them."""
    union = set().union(*(labels.values for labels in columns.values()))
    if any(isinstance(value, str) for value in union):
        union = set(map(str, union))
    if len(union) > MAX_CLASSES:
        raise InputError(f"{name} has {len(union):,} classes, past the limit of {MAX_CLASSES:,}.")
    classes, given = sorted(union), columns["y"].values
    for key, (values, codes) in columns.items():
        if set(map(str, given)).isdisjoint(map(str, values)):
            raise InputError(
                f"In {name}, {key} ({listing(values, 4)}) shares no class with the training "
                f"labels ({listing(given, 4)}). Spell them alike."
            )
        if key != "y" and UNLABELLED in codes:
            raise InputError(f"{key} of {name} has a missing label in row {codes.argmin()}.")
    return classes, {key: _renumber(c, values, classes) for key, (values, c) in columns.items()}


def as_value(name: str) -> bool | float | str:
    """The truth value or the float that is spelled exactly so, and otherwise the text."""
    if re.fullmatch(r"-?\d+\.\d+", name) and str(float(name)) == name:
        return float(name)
    return {"True": True, "False": False}.get(name, name)


def _as_class(value: object) -> Class:
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, float | np.floating):
        return int(value) if float(value).is_integer() else float(str(value))
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    return str(value) if str(value).strip() else ""


def _renumber(codes: np.ndarray, old: list[Class], new: list[Class]) -> np.ndarray:
    places = {str(value): place for place, value in enumerate(new)}
    table = [places.get(str(value), UNLABELLED) for value in old]
    return np.array([*table, UNLABELLED], np.int32)[codes]
