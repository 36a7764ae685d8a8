"""Short hashes of rows' contents, by which a row is found again under another name or number."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.images.content_cache import digest, in_parallel
from noisyjax.data.tables.cells import Cells
from noisyjax.data.tables.roles import FEATURES, Role
from noisyjax.errors import InputError

FINGERPRINT = "fingerprint"  # The name of their column.
_TOP_ROWS = 2000  # They settle which columns are numbers.


def is_numbered(data: Dataset) -> bool:
    """Whether the ids are only row numbers, which shift when a row is added or removed."""
    return data.ids.dtype != object


def goes_by_content(data: Dataset) -> bool:
    """Whether an id says little: a row number, a file name that others may take, or a guess."""
    return is_numbered(data) or data.source.has_files or data.source.guessed_ids


class Fingerprints:
    """Those of all rows, worked out when first needed. Only copies of one photo share one."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def __getitem__(self, rows: np.ndarray | slice) -> list[str]:
        return [f"r{value:016x}" for value in self._values[rows]]  # Never read as a number.

    @functools.cached_property
    def row_keys(self) -> np.ndarray:
        """[N]: what names each row, in whatever order the rows stand."""
        if goes_by_content(self._data) and not self.are_of_labels:
            return np.array(self[:], object)
        return self._data.ids

    @property
    def are_of_labels(self) -> bool:
        """Whether the rows hold nothing but labels, so that any correction changes all of them."""
        return self._are_alike and self._data.source.votes is None

    @property
    def have_copies(self) -> np.ndarray:
        """[N] bool: the rows whose content another row has too."""
        return pd.Series(self._content).duplicated(keep=False).to_numpy()

    @property
    def _are_alike(self) -> bool:
        return not self._data.source.has_files and bool((self._content == self._content[0]).all())

    @functools.cached_property
    def _content(self) -> np.ndarray:
        data = self._data
        if data.source.has_files:
            return _of_bytes(
                x if isinstance(x, bytes) else b"" for x in in_parallel(digest, originals(data))
            )
        if data.source.table is None:
            task = str(data.source.label_column).encode()
            return _of_bytes(hashlib.sha256(task + x.tobytes()).digest() for x in originals(data))
        return _of_cells(data)

    @functools.cached_property
    def _values(self) -> np.ndarray:
        data, content = self._data, self._content
        if data.source.has_files:
            return content
        parts = pd.DataFrame({"content": _of_labels(data) if self._are_alike else content})
        if not is_numbered(data):
            parts["id"] = data.ids
        elif (copies := parts["content"].duplicated(keep=False)).any():
            # Equal rows need not have one true class. Those with one label are interchangeable,
            # but only while none of them has left.
            parts["label"] = np.where(copies, np.array([*data.classes, ""], object)[data.y], "")
            alike = parts.groupby(["content", "label"])["content"]
            parts = parts.assign(copy=alike.cumcount(), of=alike.transform("size"))
            return np.where(copies, pd.util.hash_pandas_object(parts, index=False), content)
        else:
            return content
        return pd.util.hash_pandas_object(parts, index=False).to_numpy()


def _of_bytes(digests: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((int.from_bytes(x[:8]) for x in digests), np.uint64)


def _of_cells(data: Dataset) -> np.ndarray:
    """Of all cells but the label and the id, in any order of columns and spelling of numbers."""
    assert data.source.table is not None
    table = data.source.table()
    table = table.iloc[data.origin] if len(data.origin) < len(table) else table
    used = [
        c for c in data.columns if c.role not in (Role.LABEL, Role.ID, Role.VOTES, Role.ROW_NUMBER)
    ]
    top, cells = Cells(data.name, table.head(_TOP_ROWS)), Cells(data.name, table)
    total = np.zeros(len(table), np.uint64)
    for column in used:
        numeric = column.role == Role.NUMBER
        if column.role not in FEATURES:
            with contextlib.suppress(InputError):
                numeric = top.is_numeric(column.name)
        if numeric:
            values = np.nan_to_num(cells.numbers(column.name).astype(np.float32) + 0, nan=np.inf)
        else:
            values = cells.text(column.name).fillna("").to_numpy(object)
        name = pd.util.hash_array(np.array([column.name.casefold()], object))
        total += pd.util.hash_array(pd.util.hash_array(values, categorize=False) ^ name)
    return total + pd.util.hash_array(np.array([str(data.source.label_column).casefold()], object))


def _of_labels(data: Dataset) -> np.ndarray:
    if (votes := data.source.votes) is None:
        whole = hashlib.sha256(repr(data.classes).encode() + data.y.tobytes()).digest()
        return _of_bytes([whole]) + np.zeros(len(data.y), np.uint64)
    cast = {
        "who": np.array(votes.annotators, object)[votes.annotator],
        "what": np.array(votes.classes, object)[votes.label],
    }
    # A row's first vote stays as more are collected, and tells it from another batch's row.
    first = pd.util.hash_pandas_object(pd.DataFrame(cast, votes.places), index=False)
    return first[~first.index.duplicated()].reindex(data.origin, fill_value=0).to_numpy(np.uint64)
