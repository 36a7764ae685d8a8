"""From labels as users write them to class numbers."""

import collections
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.data.labels.spellings import merge_spellings, plain_spelling
from noisyjax.errors import InputError, listing

MAX_CLASSES = 100_000
UNLABELLED = -1
FEW_CLASSES = 20  # So few distinct values are classes, whatever they look like.

Class = int | float | str


class Labels(NamedTuple):
    """One column of labels."""

    values: list[Class]  # The distinct ones.
    codes: np.ndarray  # [N], indices into them, or UNLABELLED.


def as_labels(what: str, values: ArrayLike, rows: int, training_rows: int) -> Labels:
    """Checks a label for each row. None, NaN and empty text stand for no label.

    A small test split may have one row to a class, so the `training_rows` count too.
    """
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
    check_discrete(what, classes, max(rows, training_rows), fractional)
    return Labels(classes, _renumber(codes, found, classes))


def check_discrete(what: str, classes: list, rows: int, fractional: bool) -> None:
    """Refuses labels that are measurements or ids, going by how seldom they repeat."""
    most = max(FEW_CLASSES, rows**0.5 if fractional else rows / 2)
    if len(classes) > most:
        raise InputError(
            f"{what} looks continuous, or like an id: it has {len(classes):,} values in {rows:,} "
            f"rows ({listing(classes, 3)}). For numbers or tags, say so with --task. Or name "
            "a column of classes."
        )


def encode(
    name: str, columns: dict[str, Labels]
) -> tuple[list[Class], dict[str, np.ndarray], list[str]]:
    """The sorted classes of all columns together, each column as indices into them, and notes."""
    columns, notes = _one_spelling(columns)
    columns["y"], marked = _without_minus_one(columns)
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
    codes_by_key = {key: _renumber(c, values, classes) for key, (values, c) in columns.items()}
    return classes, codes_by_key, notes + marked


def _one_spelling(columns: dict[str, Labels]) -> tuple[dict[str, Labels], list[str]]:
    rows: collections.Counter[str] = collections.Counter()
    for values, codes in columns.values():
        counts = np.bincount(codes[codes != UNLABELLED], minlength=len(values))
        rows.update(dict(zip(map(str, values), counts.tolist(), strict=True)))
    merged, notes = merge_spellings(rows)
    return {
        key: Labels([v if merged[str(v)] == str(v) else merged[str(v)] for v in values], codes)
        for key, (values, codes) in columns.items()
    }, notes


def _without_minus_one(columns: dict[str, Labels]) -> tuple[Labels, list[str]]:
    """The training labels, with scikit-learn's mark for "unlabelled" taken as no label.

    The classes -1 and 1, or -1, 0 and 1, are a scale, as is any with other negative numbers.
    """
    values, codes = labels = columns["y"]
    names = [plain_spelling(str(value)) for value in values]
    rest = set(names) - {"-1"}
    if "-1" not in names or rest <= {"0", "1"} or any(re.match(r"-\d", name) for name in rest):
        return labels, []
    marked = codes == names.index("-1")
    elsewhere = any("-1" in map(str, other.values) for key, other in columns.items() if key != "y")
    if elsewhere or (rest.isdisjoint({"0", "1"}) and all(name.isdigit() for name in rest)):
        return labels, ["-1 counts as a class. If it means no label, leave those cells empty."]
    kept = [value for value, name in zip(values, names, strict=True) if name != "-1"]
    note = (
        f"{marked.sum():,} rows have the label -1, which is taken to mean no label. If it is a "
        "class, give it another name."
    )
    return Labels(kept, _renumber(codes, values, kept)), [note]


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
