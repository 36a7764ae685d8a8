"""Which question an audit asks of its rows, so that decisions never reach another one.

Equal ids or contents are not enough: the same photos may be labelled for "is it an animal" and for
"can it fly". What tells the two apart is the labels themselves. So an export carries a sketch of
them (a SimHash), from which the correlation with another set of labels can be estimated. It stays
high when some labels are corrected or rows are added. An exact hash of the labels, their version,
tells whether that has happened.
"""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.review.fingerprints import Fingerprints

MADE_FOR = "made_for"  # The name of the column that holds it.
_BITS, _AT_ONCE = 256, 2**14
# The least share of the correlation that one question would give, and three standard errors.
_ALIKE, _MARGIN = 0.7, 0.3
_FORM = re.compile(
    r"(.*) #(\d+)-([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{64})-?([0-9a-f]{16}|)", re.DOTALL
)


class Question(NamedTuple):
    """As text it fits one cell."""

    title: str  # For a person to read.
    labels: int  # How many labels, or votes, the sketch holds.
    column: str  # A hash of the label column's name.
    layout: str  # A hash of all columns' names.
    sketch: str
    version: str  # It changes with any row's label. Empty if a file does not state it.

    def __str__(self) -> str:
        hashes = "-".join([self.column, self.layout, self.sketch, self.version])
        return f"{self.title} #{self.labels}-{hashes}"

    @classmethod
    def parse(cls, text: str) -> "Question | None":
        """Undoes `str`."""
        found = _FORM.fullmatch(text.strip())
        return cls(found[1], int(found[2]), *found.groups()[2:]) if found else None

    @classmethod
    def of(cls, data: Dataset, fingerprints: Fingerprints) -> "Question":
        """The question that the data's labels answer, or else its votes."""
        column, votes = data.source.label_column, data.source.votes
        rows, labels, classes = np.arange(len(data.y)), data.y, data.classes
        if votes and column is None:
            rows = pd.Index(data.origin).get_indexer(votes.places)
            labels, classes = votes.label, votes.classes
        keys = fingerprints.row_keys
        kept = (rows >= 0) & (labels >= 0)
        return cls(
            f"the {'votes' if column is None else f'column {column}'} of {Path(data.name).name}",
            int(kept.sum()),
            _hash(str(column).casefold())[:4].hex(),
            _hash(sorted(c.name.casefold() for c in data.columns))[:4].hex(),
            _sketch(keys[rows[kept]], labels[kept], classes),
            _version(keys, data),
        )

    @property
    def is_unversioned(self) -> bool:
        """Whether its file is of 0.3.0, which gave no version or times, and only plain numbers."""
        return not self.version

    def has_other_labels_than(self, other: "Question") -> bool:
        """Whether a label or a labelled row is known to differ."""
        if self.is_unversioned or other.is_unversioned:
            return (self.labels, self.sketch) != (other.labels, other.sketch)
        return self.version != other.version

    def matches(self, other: "Question") -> bool:
        """Whether the labels are as alike as those of one question, at their two sizes."""
        differing = (int(self.sketch, 16) ^ int(other.sketch, 16)).bit_count()
        fewer, more = sorted([self.labels, other.labels])
        best = np.sqrt(fewer / max(more, 1))
        alike = np.cos(np.pi * differing / _BITS) >= min(_ALIKE * best, best - _MARGIN)
        return self.column == other.column and bool(alike)


def _hash(value: object, size: int = 32) -> bytes:
    return hashlib.shake_256(repr(value).encode()).digest(size)


def _version(keys: np.ndarray, data: Dataset) -> str:
    """A hash of the labelled rows and their labels, in any order."""
    known = data.y >= 0
    rows = pd.util.hash_array(keys[known], categorize=False)
    labels = pd.util.hash_array(np.array(data.classes, object))[data.y[known]]
    return f"{pd.util.hash_array(rows + 2 * labels).sum():016x}"


def _sketch(keys: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]) -> str:
    """The signs of random projections of the centred one-hot labels."""
    codes = np.array([np.frombuffer(_hash(name.casefold(), _BITS), np.uint8) for name in classes])
    centred = codes - np.bincount(labels, minlength=len(classes)) @ codes / max(len(labels), 1)
    seeds = pd.util.hash_array(keys, categorize=False)
    total = np.zeros(_BITS)
    for first in range(0, len(seeds), _AT_ONCE):
        some = slice(first, first + _AT_ONCE)
        words = pd.util.hash_array((seeds[some, None] + np.arange(4, dtype=np.uint64)).ravel())
        signs = np.unpackbits(words.astype("<u8").view(np.uint8)).reshape(-1, _BITS) - 0.5
        total += np.einsum("nb,nb->b", signs, centred[labels[some]])
    return np.packbits(total > 0).tobytes().hex()
