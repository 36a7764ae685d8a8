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

from noisyjax.review.fingerprints import vote_bits
from noisyjax.review.label_summary import LabelSummary, ReviewedData
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_archive, write_archive

_LEAST_SHARE_KEPT = 0.5  # Data that has fewer of the earlier rows is other data.


class DataVersion(NamedTuple):
    """One version of the data."""

    digest: str  # The hash of all that the models train on, as in the folder's configuration.
    keys: np.ndarray  # [N] uint64, the rows' lasting keys.
    is_new: np.ndarray  # [N] bool
    # [N] uint64, if the rows have no content and no id: a hash of each row's label or, if there are
    # votes, a bit for each of its votes.
    bare_labels: np.ndarray | None
    label_summary: LabelSummary
    vote_count: int
    loaded_from: Mapping[str, Any] | None  # As `Source` has it.

    @classmethod
    def of(cls, reviewed: ReviewedData, digest: str, last: "DataVersion | None") -> "DataVersion":
        """Describes the data, given the version that the folder has last audited, if any."""
        source = reviewed.data.source
        keys = reviewed.fingerprints.lasting_keys
        version = cls(
            digest=digest,
            keys=keys,
            is_new=np.zeros(len(keys), bool),
            bare_labels=_bare_labels(reviewed),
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

        `decided` has the label that a person gave to some of the earlier rows. If the rows hold
        nothing but a label, it may only have changed to that one, or to any if the decision is None
        for "none of these". If they hold votes, they may only have gained some. A label beside the
        votes is not compared, as no model trains on it.
        """
        is_kept = np.isin(earlier.keys, self.keys)
        has_same_rows = is_kept.all() and len(self.keys) == len(earlier.keys)
        if has_same_rows and self._has_labels_of(earlier):
            return False  # It is the same data, loaded with other options.
        if self.bare_labels is None or earlier.bare_labels is None:
            is_same_labelling = self.label_summary.matches(earlier.label_summary)
            return is_same_labelling and bool(is_kept.mean() >= _LEAST_SHARE_KEPT)

        # Such rows are known only by their places, so none may have been removed or moved.
        if not is_kept.all():
            return False
        # A changed label or vote clears some of a row's bits, while an added vote only sets one.
        cleared_bits = earlier.bare_labels & ~self.bare_labels[: len(earlier.keys)]
        changed_rows = np.flatnonzero(cleared_bits).tolist()
        if self.vote_count > 0:
            return not changed_rows
        if not all(row in decided for row in changed_rows):
            return False
        # A row that was "none of these" may have got any label, such as a new class.
        named_rows = [row for row in changed_rows if decided[row] is not None]
        decided_hashes = _label_hashes([decided[row] for row in named_rows])
        return np.array_equal(self.bare_labels[named_rows], decided_hashes)

    def _has_labels_of(self, other: "DataVersion") -> bool:
        """Compares the numbers of votes, and each summary's `version`: a hash of all labels."""
        has_same_votes = self.vote_count == other.vote_count
        return has_same_votes and self.label_summary.version == other.label_summary.version


def _bare_labels(reviewed: ReviewedData) -> np.ndarray | None:
    """Returns [N] uint64: a hash of each row's label or votes. None if it has content or an id."""
    data = reviewed.data
    if not reviewed.fingerprints.rows_are_bare:
        return None
    if data.source.labels.votes is not None:
        return vote_bits(data, data.source.labels.votes)
    return _label_hashes(data.names(data.y))


def _label_hashes(names: Sequence[str | None] | np.ndarray) -> np.ndarray:
    texts = np.asarray(names, object).astype(str)  # A missing label becomes "None".
    return pd.util.hash_array(texts.astype(object))


def write_version(path: Path, version: DataVersion) -> None:
    """Stores a version, in place of any other."""
    header = {
        "data": version.digest,
        "made_for": str(version.label_summary),
        "vote_count": version.vote_count,
        "loaded_from": version.loaded_from,
    }
    arrays = {"keys": version.keys, "is_new": version.is_new}
    if version.bare_labels is not None:
        arrays["bare_labels"] = version.bare_labels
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
        bare_labels=stored["arrays"].get("bare_labels"),
        label_summary=label_summary,
        vote_count=stored["vote_count"],
        loaded_from=stored["loaded_from"],
    )
