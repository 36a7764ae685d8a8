"""Cells that hold other cells: objects and lists, each spread over several columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.errors import InputError

MAX_COLUMNS = 10_000
_USUAL_LABEL_NAMES = ("label", "labels", "tags")


def check_width(name: str, column_count: int) -> None:
    """Refuses a table of too many columns."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {column_count:,} columns, past the limit of {MAX_COLUMNS:,}. "
            "Give so many features as an array."
        )


def check_names(name: str, columns: pd.Index) -> None:
    """Refuses too many columns, and two of one name."""
    check_width(name, len(columns))
    if columns.has_duplicates:
        repeated = columns[columns.duplicated()]
        raise InputError(f"{name} has two columns called {repeated[0]!r}.")


def flatten(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the values of a nested object, each under its keys joined by full stops.

    >>> flatten({"user": {"age": 30}, "label": "a"})
    {'user.age': 30, 'label': 'a'}
    """
    values: dict[str, Any] = {}
    for key, value in record.items():
        name = prefix + str(key).strip()
        if isinstance(value, dict):
            values.update(flatten(value, f"{name}."))
        else:
            values[name] = value
    return values


def from_records(name: str, records: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Returns a frame with a column for each key of these flat records."""
    all_keys = set().union(*records)
    check_width(name, len(all_keys))
    return pd.DataFrame(records, dtype=object).convert_dtypes()


def spread_objects(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Replaces each column of dicts by a column for each key, as in JSON Lines."""
    for column in _object_columns(frame):
        filled = frame[column].dropna()
        if filled.empty or not all(isinstance(cell, dict) for cell in filled):
            continue
        records = [
            flatten(cell, f"{column}.") if isinstance(cell, dict) else {} for cell in frame[column]
        ]
        place = frame.columns.tolist().index(column)
        pieces = [frame.iloc[:, :place], from_records(name, records), frame.iloc[:, place + 1 :]]
        frame = pd.concat(pieces, axis=1)
        check_names(name, frame.columns)
    return frame


def spread_lists(frame: pd.DataFrame, labels: Collection[str] = ()) -> pd.DataFrame:
    """Replaces each column of equally long lists of numbers by a column for each place.

    That serves embeddings. The columns `labels`, and those that are named like labels, stay whole.
    """
    kept_whole = {name.strip().casefold() for name in (*labels, *_USUAL_LABEL_NAMES)}
    for column in _object_columns(frame):
        filled = frame[column].dropna()
        holds_lists = not filled.empty and isinstance(filled.iloc[0], list | np.ndarray)
        if not holds_lists or column.casefold() in kept_whole:
            continue
        try:
            values = np.stack(filled).astype(np.float32)  # [filled rows, the lists' length]
            spread = pd.DataFrame(values, index=filled.index).add_prefix(f"{column} ")
            frame = frame.drop(columns=column).join(spread)
        except (TypeError, ValueError):
            continue  # The lists differ in length, or hold other things than numbers.
    return frame


def _object_columns(frame: pd.DataFrame) -> pd.Index:
    return frame.columns[frame.dtypes == np.dtype(object)]
