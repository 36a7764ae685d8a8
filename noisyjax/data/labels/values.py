"""Classes as the values that came in, such as booleans, dates or ordered categories."""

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
    def of(cls, classes: Sequence[str], given: Iterable[tuple[Any, Any]]) -> "LabelValues | None":
        """From labels as they came, each with their class numbers. The first decide the type."""
        names, parts = list[str](), list[Values]()
        for labels, codes in given:
            if (values := _as_values(labels)) is None:
                continue
            rows = [
                k for k in _usual_rows(values, codes, classes) if classes[codes[k]] not in names
            ]
            if rows:
                found = values.take(rows)
                names += [classes[code] for code in codes[rows]]
                parts.append(_narrowed(found) if isinstance(labels, list | tuple) else found)
        if not parts or any(isinstance(value, bytes) for part in parts for value in part):
            return None
        if len(parts) == 1:
            return cls(names, parts[0])
        if all(isinstance(part, np.ndarray) and part.dtype.kind == "U" for part in parts):
            return cls(names, np.concatenate(parts))
        return cls(names, _array(pd.concat(map(pd.Series, parts))))

    def pick(self, classes: Sequence[str]) -> Values | None:
        """The values of these classes, if it has them all."""
        places = pd.Index(self.names).get_indexer(classes)
        if (places >= 0).all():
            return self.values.take(places)
        if isinstance(self.values, pd.Categorical):  # Its unused categories count too.
            places = self.values.categories.astype(str).get_indexer(classes)
            if (places >= 0).all():
                return pd.Categorical.from_codes(places, dtype=self.values.dtype)
        return None


def as_spelled(classes: Sequence[str], integers: bool) -> np.ndarray:
    """Classes that have no type of their own: integers, or else text."""
    return np.array([*map(int, classes)] if integers else classes)


def take_labels(values: Values, codes: np.ndarray) -> Values:
    """The value of each class number. With a -1, which is missing, the type becomes nullable."""
    if (codes >= 0).all():
        return values.take(codes)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuU":
        values = pd.array(values, "str" if values.dtype.kind == "U" else None)
    return pd.api.extensions.take(values, codes, allow_fill=True)


def to_stored(values: Values) -> dict[str, Any]:
    """The values and their type, as JSON. Objects that no format holds become their text."""
    if isinstance(values, pd.Categorical):
        categories = to_stored(_array(values.categories))
        return {"categories": categories, "codes": values.codes.tolist(), "ordered": values.ordered}
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufUO":
        plain = [x.item() if isinstance(x, np.number | np.bool_) else x for x in values]
        if all(isinstance(x, bool | int | float | str) for x in plain):
            return {"values": plain, "dtype": values.dtype.str}
    try:
        table = pa.Table.from_pandas(pd.Series(values, dtype=values.dtype).to_frame("label"))
    except (pa.ArrowException, TypeError):
        return to_stored(np.array([*map(str, values)]))
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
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
    labels = pa.ipc.open_stream(base64.b64decode(stored["arrow"])).read_pandas()["label"]
    return labels.to_numpy(stored["dtype"]) if stored["dtype"] else labels.array


def _as_values(labels: Any) -> Values | None:
    """[N], in their own type. One-hot rows have none."""
    if isinstance(labels, pd.DataFrame):
        labels = labels.squeeze(axis=1)
    if isinstance(labels, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _array(pd.Series(labels, dtype=labels.dtype))
    values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    return values.reshape(-1) if values.size == len(values) else None


def _array(labels: pd.Series | pd.Index) -> Values:
    return labels.to_numpy() if isinstance(labels.dtype, np.dtype) else labels.array


def _narrowed(values: Values) -> Values:
    """A list has no type, so its items decide."""
    kinds = {type(value) for value in values}
    return np.array(list(values)) if len(kinds) == 1 or kinds == {int, float} else values


def _usual_rows(values: Values, codes: np.ndarray, classes: Sequence[str]) -> list[int]:
    """For each class, a row that spells it as it is named, or else in the commonest way."""
    _, rows, counts = np.unique(pd.factorize(values)[0], return_index=True, return_counts=True)
    best: dict[int, int] = {}
    for row in rows[np.argsort(-counts, kind="stable")].tolist():
        code = codes[row]
        if code >= 0 and (code not in best or str(values[row]) == classes[code]):
            best[code] = row
    return list(best.values())
