"""Data that grows: telling a later version of a folder's data from other data.

A *later version* has corrected labels, or added or removed rows. Its *new* rows are those that the
version before it lacked, and they stay new until the data grows again.

The folder's `rows.npz` records the version that was last audited.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.review.fingerprints import vote_bits
from noisyjax.review.label_summary import LabelSummary, ReviewedData
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_archive, write_archive

_LEAST_SHARE_KEPT = 0.5  # Data that has fewer of the earlier rows is other data.
# Edited labels are few if they are at most this fraction of those that a shuffle would change.
_MOST_CHANGE = 0.3


class DataVersion(NamedTuple):
    """One version of the data."""

    digest: str  # The hash of all that the models train on, as in the folder's configuration.
    keys: np.ndarray  # [N] uint64, the rows' lasting keys.
    is_new: np.ndarray  # [N] bool
    is_bare: bool  # Whether the rows have no content and no id.
    labels: np.ndarray  # [N] uint64: a hash of each row's label, or a bit for each of its votes.
    suggested: np.ndarray  # [N] uint64: a hash of the label that the audit suggests.
    label_summary: LabelSummary
    vote_count: int
    loaded_from: Mapping[str, Any] | None  # As `Source` has it.

    @classmethod
    def of(cls, reviewed: ReviewedData, digest: str, last: "DataVersion | None") -> "DataVersion":
        """Describes the data, given the version that the folder has last audited, if any."""
        source = reviewed.data.source
        keys = reviewed.fingerprints.lasting_keys
        labels = _labels_or_votes(reviewed.data)
        version = cls(
            digest=digest,
            keys=keys,
            is_new=np.zeros(len(keys), bool),
            is_bare=reviewed.fingerprints.rows_are_bare,
            labels=labels,
            suggested=labels,  # Until `with_suggestions` is called.
            label_summary=reviewed.label_summary,
            vote_count=0 if source.labels.votes is None else len(source.labels.votes.places),
            loaded_from=source.loaded_from,
        )
        if last is None:
            return version
        if digest == last.digest:
            return version._replace(is_new=last.is_new)
        has_grown = len(keys) > len(last.keys)
        if has_grown:  # Only the rows that have just been added are new.
            old_keys = last.keys
        else:  # The rows that were new stay new, even if some were corrected or removed.
            old_keys = last.keys[~last.is_new]
        return version._replace(is_new=~np.isin(keys, old_keys))

    def with_suggestions(self, names: np.ndarray) -> "DataVersion":
        """Notes the name [N] of the label that the audit suggests for each row."""
        return self._replace(suggested=_label_hashes(names))

    @property
    def is_on_disk(self) -> bool:
        """Whether the data can be loaded again with no help from the user."""
        arguments = self.loaded_from or {}
        # Data that has only votes needs no source, since its rows are made from the votes.
        can_load_rows = arguments.get("source") or arguments.get("has_only_votes")
        can_load_votes = arguments.get("votes") or arguments.get("annotator_columns")
        needs_no_votes = self.vote_count == 0
        return bool(can_load_rows and (can_load_votes or needs_no_votes))

    def is_same_as(self, other: "DataVersion") -> bool:
        """Returns whether both have the same rows in the same order, and the same labels."""
        return np.array_equal(self.keys, other.keys) and self._has_labels_of(other)

    def follows(self, earlier: "DataVersion", decided: Mapping[int, str | None]) -> bool:
        """Returns whether this is a later version of the `earlier` data.

        It must have at least half of the earlier rows, under much the same labels. Rows that have
        no content and no id must all be there, with no edits.

        `decided` has the label that a person gave to some of the earlier rows, or None for "none of
        these".
        """
        todays_rows = pd.Index(self.keys).get_indexer(earlier.keys)  # It is -1 for a lost row.
        is_kept = todays_rows >= 0
        has_same_rows = is_kept.all() and len(self.keys) == len(earlier.keys)
        if has_same_rows and self._has_labels_of(earlier):
            return False  # It is the same data, loaded with other options.
        if is_kept.mean() < _LEAST_SHARE_KEPT:
            return False

        is_edited = earlier.edits_in(self.labels[todays_rows], decided)
        if self.is_bare and earlier.is_bare:
            # Such rows are known only by their places, so an edit may be a row that has moved.
            return bool(is_kept.all() and not is_edited.any())
        label_shares = pd.Series(earlier.labels).value_counts(normalize=True)
        changed_by_shuffle = 1 - np.sum(label_shares**2)
        has_few_edits = is_edited[is_kept].mean() <= _MOST_CHANGE * changed_by_shuffle
        # The summaries also match if identical rows have been sorted, or an annotator is left out.
        return bool(has_few_edits) or self.label_summary.matches(earlier.label_summary)

    def edits_in(self, later: np.ndarray, decided: Mapping[int, str | None]) -> np.ndarray:
        """Returns [N] bool: the rows whose `later` labels differ in a way that no audit explains.

        A label may have changed to the suggested or the decided one, and votes may have been added.
        A label beside the votes is not compared, as no model trains on it.
        """
        if self.vote_count > 0:
            lost_bits = self.labels & ~later  # An added vote only sets a bit.
            return lost_bits != 0
        is_edited = (later != self.labels) & (later != self.suggested)
        decided_rows = [row for row in np.flatnonzero(is_edited).tolist() if row in decided]
        # A row that was "none of these" may have got any label, such as a new class.
        is_edited[decided_rows] = False
        named_rows = [row for row in decided_rows if decided[row] is not None]
        decided_hashes = _label_hashes([decided[row] for row in named_rows])
        is_edited[named_rows] = later[named_rows] != decided_hashes
        return is_edited

    def _has_labels_of(self, other: "DataVersion") -> bool:
        """Compares the numbers of votes, and each summary's `version`: a hash of all labels."""
        has_same_votes = self.vote_count == other.vote_count
        return has_same_votes and self.label_summary.version == other.label_summary.version


def _labels_or_votes(data: Dataset) -> np.ndarray:
    """Returns [N] uint64: a hash of each row's label or, if there are votes, their bits."""
    if data.source.labels.votes is not None:
        return vote_bits(data, data.source.labels.votes)
    return _label_hashes(data.names(data.y))


def _label_hashes(names: Sequence[str | None] | np.ndarray) -> np.ndarray:
    texts = [str(name) for name in names]  # A missing label becomes "None".
    return pd.util.hash_array(np.array(texts, object))


def write_version(path: Path, version: DataVersion) -> None:
    """Stores a version, in place of any other."""
    header = {
        "data": version.digest,
        "made_for": str(version.label_summary),
        "vote_count": version.vote_count,
        "loaded_from": version.loaded_from,
        "is_bare": version.is_bare,
    }
    arrays = {
        "keys": version.keys,
        "is_new": version.is_new,
        "labels": version.labels,
        "suggested": version.suggested,
    }
    write_archive(path, schemas.ROWS, header, arrays, compress=False)


def read_version(path: Path) -> DataVersion | None:
    """Returns the stored version, or None if no audit has finished there with this release."""
    if not path.exists():
        return None
    stored = read_archive(path, schemas.ROWS)
    label_summary = LabelSummary.parse(stored["made_for"])
    assert label_summary is not None
    return DataVersion(
        digest=stored["data"],
        keys=stored["arrays"]["keys"],
        is_new=stored["arrays"]["is_new"],
        is_bare=stored["is_bare"],
        labels=stored["arrays"]["labels"],
        suggested=stored["arrays"]["suggested"],
        label_summary=label_summary,
        vote_count=stored["vote_count"],
        loaded_from=stored["loaded_from"],
    )
