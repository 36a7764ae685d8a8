"""Classes as the values that came in, such as booleans, dates or ordered categories.

Inside noisyjax a class goes by its name, which is text. Results give it back in its own type.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

Values: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray


class LabelValues(NamedTuple):
    """The value that stands for each class."""

    names: list[str]
    values: Values

    @classmethod
    def of(
        cls, classes: Sequence[str], columns: Iterable[tuple[Any, np.ndarray]]
    ) -> "LabelValues | None":
        """Finds the values in some columns of labels. Returns None for bytes, or if it finds none.

        Args:
            classes: The names of the classes.
            columns: Each holds labels as they came, and their class numbers. A class takes its
                value from the first column that has it.
        """
        names: list[str] = []
        parts: list[Values] = []
        for labels, codes in columns:
            values = _as_values(labels)
            if values is None:
                continue
            seen = set(names)
            example_rows = _example_rows(values, codes, classes)
            class_of_row = {row: classes[codes[row]] for row in example_rows}
            rows_of_new_classes = [row for row in example_rows if class_of_row[row] not in seen]
            if not rows_of_new_classes:
                continue
            examples = values.take(rows_of_new_classes)
            if any(isinstance(value, bytes) for value in examples):
                return None
            names += [class_of_row[row] for row in rows_of_new_classes]
            if isinstance(labels, list | tuple):
                examples = _in_common_type(examples)
            parts.append(examples)
        return cls(names, _concatenated(parts)) if parts else None

    def pick(self, classes: Sequence[str]) -> Values | None:
        """Returns the values of these classes, or None if it lacks one."""
        places = pd.Index(self.names).get_indexer(classes)
        if (places >= 0).all():
            return self.values.take(places)
        if isinstance(self.values, pd.Categorical):  # Its unused categories count too.
            places = self.values.categories.astype(str).get_indexer(classes)
            if (places >= 0).all():
                return pd.Categorical.from_codes(places, dtype=self.values.dtype)
        return None


def as_spelled(classes: Sequence[str], integers: bool) -> np.ndarray:
    """Returns the names of the classes as an array: of integers if `integers`, else of text."""
    return np.array([int(name) for name in classes] if integers else classes)


def take_labels(values: Values, codes: np.ndarray) -> Values:
    """Returns `values[codes]`. With a -1, which is a missing label, the type becomes nullable."""
    if (codes >= 0).all():
        return values.take(codes)
    # NumPy's text (U), booleans and integers (b, i, u) have no missing value, but pandas' do.
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        values = pd.array(values, "str")
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biu":
        values = pd.array(values)
    return pd.api.extensions.take(values, codes, allow_fill=True)


def to_stored(values: Values) -> dict[str, Any]:
    """Returns the values and their type as JSON. Objects that no format holds become their text."""
    if isinstance(values, pd.Categorical):
        categories = to_stored(_unwrapped(values.categories))
        return {"categories": categories, "codes": values.codes.tolist(), "ordered": values.ordered}
    # JSON can hold booleans, integers, floats and text, and some Python objects are such values.
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufUO":
        plain = [_as_python(value) for value in values]
        if all(isinstance(value, bool | int | float | str) for value in plain):
            return {"values": plain, "dtype": values.dtype.str}

    # Other types, such as dates, are stored in Arrow's format, as base64 text.
    try:
        frame = pd.Series(values, dtype=values.dtype).to_frame("label")
        table = pa.Table.from_pandas(frame)
    except (pa.ArrowException, TypeError):
        return to_stored(np.array([str(value) for value in values]))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)
    dtype = values.dtype.str if isinstance(values, np.ndarray) else None
    return {"arrow": base64.b64encode(sink.getvalue()).decode(), "dtype": dtype}


def from_stored(stored: dict[str, Any]) -> Values:
    """Undoes `to_stored`."""
    if "categories" in stored:
        values = from_stored(stored["categories"])
        categories = pd.Index(values, values.dtype)
        return pd.Categorical.from_codes(stored["codes"], categories, stored["ordered"])
    if "values" in stored:
        return np.array(stored["values"], stored["dtype"])
    stream = pa.ipc.open_stream(base64.b64decode(stored["arrow"]))
    labels = stream.read_pandas()["label"]
    return labels.to_numpy(stored["dtype"]) if stored["dtype"] else labels.array


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _as_values(labels: Any) -> Values | None:
    """Returns labels [N] in their own type, or None if a row has several values, as one-hot."""
    if isinstance(labels, pd.DataFrame):
        labels = labels.squeeze(axis=1)
    if isinstance(labels, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _unwrapped(pd.Series(labels, dtype=labels.dtype))
    dtype = object if isinstance(labels, list | tuple) else None
    values = np.asarray(labels, dtype)
    has_one_value_a_row = values.ndim > 0 and values.size == len(values)
    if not has_one_value_a_row:
        return None
    return values.reshape(-1)


def _unwrapped(labels: pd.Series | pd.Index) -> Values:
    """Returns the array behind a column: NumPy's, or one of pandas' own types."""
    return labels.to_numpy() if isinstance(labels.dtype, np.dtype) else labels.array


def _in_common_type(values: Values) -> Values:
    """Gives the objects that came in a list the type that they share, if they share one."""
    types = {type(value) for value in values}
    share_a_type = len(types) == 1 or types == {int, float}
    return np.array(list(values)) if share_a_type else values


def _concatenated(parts: list[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    are_numpy_text = all(isinstance(part, np.ndarray) and part.dtype.kind == "U" for part in parts)
    if are_numpy_text:  # pandas would give it another type.
        return np.concatenate(parts)
    columns = [pd.Series(part) for part in parts]
    return _unwrapped(pd.concat(columns))


def _example_rows(values: Values, codes: np.ndarray, classes: Sequence[str]) -> list[int]:
    """Returns a row for each class, whose value will stand for that class.

    A class may be spelled in several ways, such as Cat and cat. A row that spells it exactly as in
    `classes` wins, and otherwise one with its commonest spelling. `codes` [N] has each row's class.
    """
    spellings, _ = pd.factorize(values)
    _, first_rows, counts = np.unique(spellings, return_index=True, return_counts=True)
    row_of_class: dict[int, int] = {}
    commonest_first = np.argsort(-counts, kind="stable")
    for row in first_rows[commonest_first].tolist():
        code = codes[row]
        if code < 0:
            continue
        if code not in row_of_class or str(values[row]) == classes[code]:
            row_of_class[code] = row
    return list(row_of_class.values())
