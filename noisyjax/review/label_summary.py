"""The `made_for` cell, which says which labels a file of verified rows was made for.

Equal ids or contents do not show that a decision applies: the same photos may be labelled once for
"is it an animal" and once for "can it fly". Only the labels tell the two questions apart, so the
cell summarises them by two hashes:

- The *sketch* is a SimHash. The share of bits in which two sketches differ, times pi, estimates
  the angle between the two sets of labels. It changes little when some labels are corrected or
  rows are added, so it tells whether two files answer the same question.
- The *version* is an exact hash, which tells whether any label has changed at all.
"""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.review.fingerprints import Fingerprints

MADE_FOR = "made_for"  # The name of the column.
_SKETCH_BITS = 256
_ROWS_AT_ONCE = 2**14
# Labels of one question must reach this share of the highest correlation that they could have.
_LEAST_SHARE_OF_CORRELATION = 0.7
_CORRELATION_MARGIN = 0.3  # Three standard errors of a correlation that sketches estimate.
# As `LabelSummary.__str__` writes it: the title, " #", the count, and four hashes after hyphens.
_CELL = re.compile(
    r"(?P<title>.*) #(?P<label_count>\d+)-(?P<column_hash>[0-9a-f]{8})"
    r"-(?P<header_hash>[0-9a-f]{8})-(?P<sketch>[0-9a-f]{64})-(?P<version>[0-9a-f]{16})",
    re.DOTALL,
)


class LabelSummary(NamedTuple):
    """A summary of a data set's labels. `str` gives its cell, and the hashes are hexadecimal."""

    title: str  # For a person to read, such as "the column species of mine.csv".
    label_count: int  # How many labels, or votes, the sketch holds.
    column_hash: str  # Of the label column's name.
    header_hash: str  # Of all columns' names.
    sketch: str
    version: str

    def __str__(self) -> str:
        hashes = "-".join([self.column_hash, self.header_hash, self.sketch, self.version])
        return f"{self.title} #{self.label_count}-{hashes}"

    @classmethod
    def parse(cls, text: str) -> "LabelSummary | None":
        """Undoes `str`. Returns None for any other text."""
        parts = _CELL.fullmatch(text.strip())
        if parts is None:
            return None
        return cls(
            title=parts["title"],
            label_count=int(parts["label_count"]),
            column_hash=parts["column_hash"],
            header_hash=parts["header_hash"],
            sketch=parts["sketch"],
            version=parts["version"],
        )

    @classmethod
    def of(cls, data: Dataset, fingerprints: Fingerprints) -> "LabelSummary":
        """Summarises the data's labels or, if it has no label column, its votes."""
        column = data.source.labels.column
        votes = data.source.labels.votes
        if votes and column is None:
            rows = votes.rows_in(data.origin)
            labels = votes.label
            classes = votes.classes
        else:
            rows = np.arange(len(data.y))
            labels = data.y
            classes = data.classes
        is_used = (rows >= 0) & (labels >= 0)  # The row is in the data, and has a label.
        used_keys = fingerprints.row_keys[rows[is_used]]

        subject = "votes" if column is None else f"column {column}"
        header = sorted(other.name.casefold() for other in data.columns)
        return cls(
            title=f"the {subject} of {Path(data.name).name}",
            label_count=int(is_used.sum()),
            column_hash=_hash(str(column).casefold(), size=4).hex(),
            header_hash=_hash(header, size=4).hex(),
            sketch=_sketch(used_keys, labels[is_used], classes),
            version=_version(fingerprints.row_keys, data),
        )

    def matches(self, other: "LabelSummary") -> bool:
        """Returns whether the two sets of labels are alike enough to answer one question."""
        if self.column_hash != other.column_hash:
            return False
        # A sketch is a SimHash: the share of bits that differ, times pi, estimates the angle
        # between the two sets of labels.
        differing_bits = int(self.sketch, 16) ^ int(other.sketch, 16)
        angle = np.pi * differing_bits.bit_count() / _SKETCH_BITS
        correlation = np.cos(angle)
        # The correlation is highest if the smaller set of labels is a part of the larger.
        fewer, more = sorted([self.label_count, other.label_count])
        highest = np.sqrt(fewer / max(more, 1))
        is_near_highest = correlation >= _LEAST_SHARE_OF_CORRELATION * highest
        is_within_sketch_error = correlation >= highest - _CORRELATION_MARGIN
        return bool(is_near_highest or is_within_sketch_error)


class ReviewedData(NamedTuple):
    """A data set, with what ties a person's decisions to its rows and to its labels."""

    data: Dataset
    fingerprints: Fingerprints
    label_summary: LabelSummary

    @classmethod
    def of(cls, data: Dataset) -> "ReviewedData":
        """Summarises the data's labels. Its fingerprints are computed when first needed."""
        fingerprints = Fingerprints(data)
        return cls(data, fingerprints, LabelSummary.of(data, fingerprints))


def _hash(value: object, size: int) -> bytes:
    """Returns a hash of `size` bytes."""
    return hashlib.shake_256(repr(value).encode()).digest(size)


def _version(row_keys: np.ndarray, data: Dataset) -> str:
    """Returns a hash of the labelled rows and their labels, whatever the order of the rows."""
    is_labelled = data.y >= 0
    row_hashes = pd.util.hash_array(row_keys[is_labelled], categorize=False)
    class_hashes = pd.util.hash_array(np.array(data.classes, object))
    label_hashes = class_hashes[data.y[is_labelled]]
    # Without the factor 2, a row "a" with the label "b" would hash like a row "b" labelled "a".
    pair_hashes = pd.util.hash_array(row_hashes + 2 * label_hashes)
    return f"{pair_hashes.sum():016x}"  # A sum does not depend on the order.


def _sketch(row_keys: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]) -> str:
    """Returns the signs of 256 random projections of the centred one-hot labels.

    Bit b is whether sum over rows n of sign[n, b] * weight[labels[n], b] is positive. The signs
    come from the row's key and the weights from the class's name, so the order of neither matters.

    Args:
        row_keys: [L], the key of the row that each label belongs to.
        labels: [L], indices into `classes`.
        classes: The K names.
    """
    # A class has a weight for each bit of the sketch: one byte of the hash of its name.
    class_bytes = [_hash(name.casefold(), size=_SKETCH_BITS) for name in classes]
    weights = np.array([np.frombuffer(digest, np.uint8) for digest in class_bytes])  # [K, bits]
    class_sizes = np.bincount(labels, minlength=len(classes))
    mean_weights = class_sizes @ weights / max(len(labels), 1)  # [bits], over all labels.
    centred_weights = weights - mean_weights

    row_seeds = pd.util.hash_array(row_keys, categorize=False)
    projections = np.zeros(_SKETCH_BITS)
    for start in range(0, len(row_seeds), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        signs = _random_signs(row_seeds[block])
        projections += np.einsum("nb,nb->b", signs, centred_weights[labels[block]])
    packed_bits = np.packbits(projections > 0)
    return packed_bits.tobytes().hex()


def _random_signs(seeds: np.ndarray) -> np.ndarray:
    """Returns [n, bits] values of -0.5 or 0.5, each row of which depends on its seed alone."""
    # One hash has only 64 bits, so a row joins the hashes of its seed, its seed + 1, and so on.
    offsets = np.arange(_SKETCH_BITS // 64, dtype=np.uint64)
    consecutive_seeds = seeds[:, None] + offsets
    hashes = pd.util.hash_array(consecutive_seeds.ravel())
    hash_bytes = hashes.astype("<u8").view(np.uint8)  # Little-endian on any machine.
    bits = np.unpackbits(hash_bytes)
    return bits.reshape(-1, _SKETCH_BITS) - 0.5
