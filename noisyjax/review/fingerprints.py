"""Fingerprints: 64-bit hashes by which a row is found again under another name or number.

A row's *content* is its image file, its array, or its cells less the label, the votes and the id.
Its fingerprint is a hash of that content and, where they are needed to tell rows apart, of its id
or its label. Exports and browsers keep fingerprints, so the way they are computed must not change.
"""

import functools
import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.images.content_cache import digest, in_parallel
from noisyjax.data.provenance import Votes
from noisyjax.data.tables.cells import Cells
from noisyjax.data.tables.roles import FEATURES, Column, Role

FINGERPRINT = "fingerprint"  # The name of their column in a table of verified rows.
_TOP_ROWS = 2000  # These settle whether a column that is no feature holds numbers.
_MANY_COPIES = 0.25  # As a share of the rows.
_NOT_CONTENT = (Role.LABEL, Role.ID, Role.VOTES, Role.ROW_NUMBER)


def is_numbered(data: Dataset) -> bool:
    """Returns whether the ids are only row numbers, which shift when a row is added or removed."""
    return data.ids.dtype != object  # The user's own ids are always text.


def has_weak_ids(data: Dataset) -> bool:
    """Returns whether an id may pass to another row: a row number, a file name, or a guessed id."""
    return is_numbered(data) or data.source.has_files or data.source.rows.guessed_ids


def spell_fingerprints(values: np.ndarray) -> list[str]:
    """Returns hashes as text. The "r" keeps a spreadsheet from reading one as a number."""
    return [f"r{value:016x}" for value in values.tolist()]


class Fingerprints:
    """The fingerprints of N rows, computed when first needed. Only copies of a photo share one."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def as_text(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        """Returns these rows' fingerprints as text, and by default all."""
        return spell_fingerprints(self.values[rows])

    @functools.cached_property
    def lasting_keys(self) -> np.ndarray:
        """[N] uint64: a distinct key for each row, which outlasts corrections and added rows.

        A key hashes the row's content, its id if the user gave one, and the number of earlier rows
        with the same content and id. A photo's path is left out, because the path names the class.
        """
        parts = pd.DataFrame({"content": self._content_hashes})
        has_users_ids = not is_numbered(self._data) and not self._data.source.has_files
        if has_users_ids:
            parts["id"] = self._data.ids
        earlier_copies = parts.groupby(list(parts.columns), sort=False).cumcount()
        return _hash_rows(parts.assign(copy=earlier_copies))

    @functools.cached_property
    def row_keys(self) -> np.ndarray:
        """[N]: a name for each row that survives sorting: its id, or a hash if the ids are weak.

        Hashes of the labels change with any correction, so even weak ids are better than those.
        Copies of a photo share their key, and so may rows that hold only votes.
        """
        if has_weak_ids(self._data) and not self.are_of_labels:
            return np.array(spell_fingerprints(self.coarse_values), object)
        return self._data.ids

    @property
    def are_of_labels(self) -> bool:
        """Whether the fingerprints hash the labels, because the rows hold nothing else.

        Any correction then changes all of them.
        """
        return self._have_no_content and self._data.source.labels.votes is None

    @property
    def rows_are_bare(self) -> bool:
        """Whether the rows hold only labels or votes, with no content and no id."""
        return self._have_no_content and is_numbered(self._data)

    @property
    def have_copies(self) -> np.ndarray:
        """[N] bool: the rows whose content another row has too."""
        return pd.Series(self._content_hashes).duplicated(keep=False).to_numpy()

    @property
    def are_unstable(self) -> bool:
        """Whether many fingerprints change as soon as a few rows are corrected or added.

        A row with no id is told from identical rows by their labels and their number. So correcting
        or adding one of them changes the others' fingerprints.
        """
        counts_copies = is_numbered(self._data) and not self.are_of_labels
        return counts_copies and bool(self.have_copies.mean() > _MANY_COPIES)

    @property
    def blank(self) -> str | None:
        """The hash of no content, as text. It names no row. None if the rows have content."""
        if not self._have_no_content:
            return None
        [text] = spell_fingerprints(self._content_hashes[:1])
        return text

    @property
    def _have_no_content(self) -> bool:
        """Whether all rows are alike, as when only labels or votes were given."""
        if self._data.source.has_files:
            return False
        return bool((self._content_hashes == self._content_hashes[0]).all())

    @functools.cached_property
    def _content_hashes(self) -> np.ndarray:
        """[N] uint64: a hash of each row's content."""
        if self._data.source.has_files:
            return _hash_files(self._data)
        if self._data.source.table is None:
            return _hash_arrays(self._data)
        return _hash_cells(self._data)

    @functools.cached_property
    def _content_or_stand_in(self) -> np.ndarray:
        """[N] uint64: a hash of each row's content or, if there is none, of its votes or labels."""
        if not self._have_no_content:
            return self._content_hashes
        if self._data.source.labels.votes:
            return _hash_first_votes(self._data)
        return _hash_all_labels(self._data)

    @functools.cached_property
    def values(self) -> np.ndarray:
        """[N] uint64: a hash of each row's content, and of what tells it from equal rows."""
        # A row with no id and no copy has only its content's hash in `coarse_values`. If there is
        # no content, all such rows would share that. So each takes the hash of its stand-in.
        is_lone = self.coarse_values == self._content_hashes
        return np.where(is_lone, self._content_or_stand_in, self.coarse_values)

    @functools.cached_property
    def coarse_values(self) -> np.ndarray:
        """[N] uint64: the `values`, except that rows that hold only votes may share `blank`.

        Exports and browsers know a whole data set by hashes of these, so they must not change.
        """
        data = self._data
        if data.source.has_files:
            return self._content_hashes
        parts = pd.DataFrame({"content": self._content_or_stand_in})
        if not is_numbered(data):
            return _hash_rows(parts.assign(id=data.ids))

        is_copy = parts["content"].duplicated(keep=False)
        if not is_copy.any():
            return self._content_hashes
        # Rows of equal content are told apart by their label, and then by their number among the
        # copies with that label. Removing a copy shifts those numbers, so the count of copies is
        # hashed too: none can then pass for another.
        label_names = np.array([*data.classes, ""], object)[data.y]  # No label, y = -1, gets "".
        parts["label"] = np.where(is_copy, label_names, "")
        same_label = parts.groupby(["content", "label"])["content"]
        parts = parts.assign(copy=same_label.cumcount(), copies=same_label.transform("size"))
        return np.where(is_copy, _hash_rows(parts), self._content_hashes)


def _hash_files(data: Dataset) -> np.ndarray:
    """Returns [N] hashes of the image files' bytes. A file that cannot be read gets 0."""
    results = in_parallel(digest, originals(data))
    digests = (result if isinstance(result, bytes) else b"" for result in results)
    return _as_integers(digests)


def _hash_arrays(data: Dataset) -> np.ndarray:
    """Returns [N] hashes of an array's rows. The label array's name goes into each hash."""
    label_name = str(data.source.labels.column).encode()
    digests = (hashlib.sha256(label_name + row.tobytes()).digest() for row in originals(data))
    return _as_integers(digests)


def _hash_cells(data: Dataset) -> np.ndarray:
    """Returns [N] hashes of a table's rows. The label column's name goes into each hash.

    The order of the columns and the format of numbers make no difference.
    """
    assert data.source.table is not None
    table = data.source.table.read()
    if len(data.origin) < len(table):  # Only some of the table's rows are in the data.
        table = table.iloc[data.origin]
    cells = Cells(data.name, table)
    top_cells = Cells(data.name, table.head(_TOP_ROWS))

    total = np.zeros(len(table), np.uint64)  # A sum does not depend on the order of the columns.
    for column in data.columns:
        if column.role in _NOT_CONTENT:
            continue
        if _holds_numbers(column, top_cells):
            values = cells.numbers(column.name).astype(np.float32) + 0  # Turns -0.0 into 0.0.
            values = np.nan_to_num(values, nan=np.inf)  # Two NaNs may differ in their bits.
        else:
            values = cells.text(column.name).fillna("").to_numpy(object)
        value_hashes = pd.util.hash_array(values, categorize=False)
        # Each cell is hashed again with its column's name, so that swapping two changes the sum.
        total += pd.util.hash_array(value_hashes ^ _hash_name(column.name))
    label_column = str(data.source.labels.column)
    return total + _hash_name(label_column)


def _holds_numbers(column: Column, top_cells: Cells) -> bool:
    """Tests whether a column is hashed as numbers. If it is no feature, its first cells decide."""
    if column.role in FEATURES:
        return column.role == Role.NUMBER
    return top_cells.is_numeric(column.name)


def _hash_all_labels(data: Dataset) -> np.ndarray:
    """Returns one hash of all the labels in their order, repeated N times."""
    content = repr(data.classes).encode() + data.y.tobytes()
    labels_digest = hashlib.sha256(content).digest()
    return np.repeat(_as_integers([labels_digest]), len(data.y))


def _hash_first_votes(data: Dataset) -> np.ndarray:
    """Returns [N] hashes of each row's first vote, or 0 where it has none.

    Two batches of votes may use the same ids, and the first vote helps to tell their rows apart.
    Later votes are left out, so that collecting more of them changes no hash.
    """
    votes = data.source.labels.votes
    assert votes is not None
    hashes = pd.Series(_hash_votes(votes), index=votes.places)
    is_first_vote_on_row = ~hashes.index.duplicated()
    first_hashes = hashes[is_first_vote_on_row]
    return first_hashes.reindex(data.origin, fill_value=0).to_numpy(np.uint64)


def vote_bits(data: Dataset, votes: Votes) -> np.ndarray:
    """Returns [N] uint64, in which each of a row's votes sets one bit, chosen by its hash.

    A row that gains votes keeps its bits. A row that takes its place seldom has them all.
    """
    rows = votes.rows_in(data.origin)
    bit_of_vote = np.uint64(1) << (_hash_votes(votes) % 64)
    bits = np.zeros(len(data.origin), np.uint64)
    np.bitwise_or.at(bits, rows[rows >= 0], bit_of_vote[rows >= 0])
    return bits


def _hash_votes(votes: Votes) -> np.ndarray:
    """Returns [V] hashes of each vote's annotator and label."""
    table = pd.DataFrame(
        {
            "annotator": np.array(votes.annotators, object)[votes.annotator],
            "label": np.array(votes.classes, object)[votes.label],
        }
    )
    return _hash_rows(table)


def _hash_rows(table: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def _hash_name(name: str) -> np.ndarray:
    """Returns [1] uint64: the hash of a column's name, in any case of letters."""
    return pd.util.hash_array(np.array([name.casefold()], object))


def _as_integers(digests: Iterable[bytes]) -> np.ndarray:
    """Returns the first eight bytes of each digest as a uint64."""
    return np.fromiter((int.from_bytes(full[:8]) for full in digests), np.uint64)
