"""A sweep's data, laid out: which rows are trusted, untrusted, outside or for testing."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import (
    Dataset,
    check_classes,
    check_features,
    originals,
    relabel,
    select_rows,
    with_source,
    with_test_rows,
)
from noisyjax.data.groups import row_groups
from noisyjax.data.images.thumbnails import pictures
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.spellings import respell
from noisyjax.data.streamed import Stored, blocks, joined, on_demand
from noisyjax.errors import InputError, listing
from noisyjax.sweep.planning import long_tail

_HOLD_OUT_EVERY = 5


class Origins(NamedTuple):
    """What the user's data says of the rows of the filtered split. -1 is no class."""

    labels: np.ndarray
    truth: np.ndarray
    pictures: Callable[[np.ndarray], dict[int, str]]  # Of these rows, where they have any.


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """All rows that any run may train on, and the rows that score it."""

    name: str
    options: dict[str, object]  # How each data set was loaded, for the record.
    classes: tuple[str, ...]
    parts: tuple[Dataset, ...]  # The main data set, and any extra one.
    data: Dataset  # The main one, with N rows of inputs: its own, then the extra one's.
    ids: np.ndarray  # [N], each row's number in its source.
    labels: np.ndarray  # [N], as given; -1 for a row of none of the classes.
    truth: np.ndarray  # [N], likewise. Meaningless on the pool unless `truth_known`.
    truth_known: bool
    noisy: bool  # Whether the pool's labels have noise of their own.
    pool: np.ndarray  # The rows from which untrusted ones are drawn.
    trusted: np.ndarray | None  # The rows from which clean ones are drawn, if not the pool.
    outside: np.ndarray  # Extra rows of none of the classes.
    test_x: Stored
    test_ids: np.ndarray
    test_labels: np.ndarray
    test_is_noisy: bool
    no_true_labels: bool  # Then the given ones stand for the truth once noise is added.
    notes: tuple[str, ...]  # What the user should know about these choices.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return self.data.x.shape[1:]

    def origins(self, test: bool) -> Origins:
        """A split's own labels and its pictures, for the report."""
        labels = (self.test_labels,) * 2 if test else (self.labels, self.truth)
        return Origins(labels[0], labels[1], functools.partial(self.pictures, test))

    def pictures(self, test: bool, rows: np.ndarray) -> dict[int, str]:
        """Rows of a split for a person to see: from image files if all are, and else the inputs."""
        parts, shown = self.parts[:1] if test else self.parts, self.data.x
        if len(parts) == 1 or all(part.source.has_files for part in parts):
            shown = joined([on_demand(originals(part, test)) for part in parts])
        return pictures(shown, rows, self.data.source.grey_levels)

    def digest(self, truth_known: bool) -> str:
        """A hash of all that a result depends on, with the labels taken as true or not."""
        digest = hashlib.sha256(repr((self.classes, self.shape, truth_known)).encode())
        for array in (
            self.data.x,
            self.labels,
            self.truth,
            self.pool,
            self.test_x,
            self.test_labels,
        ):
            for block in blocks(array):
                digest.update(block.data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def class_sizes(self) -> np.ndarray:
        """[K], in the pool."""
        return np.bincount(self.classes_of(self.pool), minlength=len(self.classes))

    def classes_of(self, rows: np.ndarray) -> np.ndarray:
        """The true class where it is one of ours, and else the label."""
        return np.where(self.truth[rows] < 0, self.labels[rows], self.truth[rows])

    def sizes(
        self, train_size: int | None, clean_size: int | None, imbalance: float = 1.0
    ) -> tuple[int, int]:
        """The counts of untrusted and of clean rows that a grid's sizes stand for."""
        source = self.pool if self.trusted is None else self.trusted
        if clean_size is None:
            clean_size = 0 if self.trusted is None else len(source)
        if clean_size and self.trusted is None and not self.truth_known:
            raise InputError(f"clean_size is {clean_size}, but no clean_column gives true labels.")
        left = len(self.pool) - (clean_size if self.trusted is None else 0)
        if clean_size > len(source) or (train_size is None and left == 0):
            raise InputError(
                f"clean_size is {clean_size}, but {self.name} has only {len(source)} training rows."
            )
        beside = f" beside {clean_size} clean ones" if clean_size else ""
        if imbalance > 1 and train_size != 0:
            left = long_tail.most_rows(self.class_sizes, imbalance, len(self.pool) - left)
            long_tail.quotas(self.class_sizes, imbalance, min(train_size or left, left))
            beside += f" at imbalance {imbalance:g}"
        if train_size is not None and train_size > left:
            raise InputError(f"train_size is {train_size}, but there are only {left} rows{beside}.")
        return left if train_size is None else train_size, clean_size


def build_problem(data: Dataset, extra: Dataset | None, adds_noise: bool = False) -> Problem:
    """Lays the data out. With `extra`, all of `data` is trusted and `extra` is the pool."""
    notes = [column.warning for column in data.columns if column.warning]
    notes += [*data.source.notes, *(extra.source.notes if extra else ())]
    if extra is not None and (data.columns or extra.columns):
        raise InputError("extra_dataset works with images and arrays, but not with tables.")
    data, extra = _labelled(data, notes), extra and _labelled(extra, notes)
    check_classes(data)
    check_features(data)
    test_is_noisy = data.y_test is None and data.y_clean is None and data.noisy and extra is None
    if (no_true_labels := test_is_noisy) and adds_noise:
        data, test_is_noisy = dataclasses.replace(data, noisy=False), False
        notes.append("There are no clean labels, so the given ones stand for the truth.")
    if data.y_test is None:
        data = _hold_out(data)
        assert data.y_test is not None
        notes.append(
            f"{data.name} has no test split, so {len(data.y_test):,} rows (a fifth of each class) "
            "are held out for testing."
        )
    assert data.x_test is not None and data.y_test is not None and data.test_ids is not None
    if test_is_noisy:
        notes.append(
            "There are no clean test labels. Accuracy is agreement with the noisy held-out labels, "
            "predicted through each method's Q."
        )
    if unseen := [data.classes[k] for k in np.setdiff1d(data.y_test, data.y)]:
        notes.append(f"These test classes have no training rows: {listing(unseen)}.")

    parts, source = [data], data
    if extra is not None:
        data = with_source(dataclasses.replace(data, y=data.best_labels), groups=None)
        source = _admit(extra, data, notes)
        parts = [data, source]
    labels = np.concatenate([part.y for part in parts])
    x = data.x if extra is None else joined([part.x for part in parts])
    rows = np.arange(len(x) - len(source.x), len(x), dtype=np.int32)
    assert data.x_test is not None and data.y_test is not None and data.test_ids is not None
    return Problem(
        name=data.name if extra is None else f"{data.name} + {extra.name}",
        options=data.options | ({} if extra is None else {"extra_dataset": extra.options}),
        classes=data.classes,
        parts=tuple(parts),
        data=dataclasses.replace(data, x=x),
        ids=np.concatenate([part.ids for part in parts]),
        labels=labels,
        truth=np.concatenate([part.best_labels for part in parts]),
        truth_known=source.y_clean is not None or (extra is None and not data.noisy),
        noisy=source.noisy,
        pool=rows[source.y >= 0],
        trusted=None if extra is None else np.arange(len(data.x), dtype=np.int32),
        outside=rows[source.y < 0],
        test_x=data.x_test,
        test_ids=data.test_ids,
        test_labels=data.y_test,
        test_is_noisy=test_is_noisy,
        no_true_labels=no_true_labels,
        notes=tuple(notes),
    )


def _labelled(data: Dataset, notes: list[str]) -> Dataset:
    """Leaves out a table's rows that have no label. In an array, a gap is more likely a fault."""
    bare = data.y == UNLABELLED
    if not bare.any():
        return data
    if not data.source.table and not data.source.marks_unlabelled:
        raise InputError(f"{data.name} has a missing label (NaN or empty) in row {bare.argmax()}.")
    notes.append(f"{bare.sum():,} rows of {data.name} have no label, and are left out.")
    return select_rows(data, ~bare)


def _hold_out(data: Dataset) -> Dataset:
    """Moves every fifth row of each class, with its copies and its group, to the test split."""
    _, first, groups = np.unique(row_groups(data), return_index=True, return_inverse=True)
    y, order = data.y[first], shuffled(0, Stream.HOLD_OUT, len(first))
    order = order[np.argsort(y[order], kind="stable")]
    place_in_class = np.arange(len(order)) - np.searchsorted(y[order], y[order])
    held = np.zeros(len(order), bool)
    held[order[place_in_class % _HOLD_OUT_EVERY == _HOLD_OUT_EVERY - 1]] = True
    if not held.any():
        raise InputError(
            f"{data.name} has no test split, and no class has the {_HOLD_OUT_EVERY} distinct rows "
            "or groups that it takes to hold one out."
        )
    return with_test_rows(data, ~held[groups], held[groups])


def _admit(extra: Dataset, data: Dataset, notes: list[str]) -> Dataset:
    """The extra rows, under the main set's classes, less those that the main set also has."""
    if (extra.x.shape[1:], extra.x.dtype) != (data.x.shape[1:], data.x.dtype):
        raise InputError(
            f"The rows of {extra.name} have shape {extra.x.shape[1:]} and type {extra.x.dtype}, "
            f"but those of {data.name} have {data.x.shape[1:]} and {data.x.dtype}."
        )

    if len({(e.size, e.digest) if (e := d.source.encoding) else None for d in (data, extra)}) > 1:
        raise InputError(f"{data.name} and {extra.name} must have one encoder and image_size.")

    def digests(x: Stored) -> list[bytes]:
        return [hashlib.sha256(row.tobytes()).digest() for row in x]

    assert data.x_test is not None
    seen = {*digests(data.x), *digests(data.x_test)}
    fresh = np.array([digest not in seen for digest in digests(extra.x)])
    if not fresh.all():
        notes.append(
            f"{(~fresh).sum():,} extra rows repeat trusted or test rows, and are left out."
        )
    extra = dataclasses.replace(extra, classes=tuple(respell(extra.classes, data.classes)))
    admitted = relabel(select_rows(extra, fresh), data.classes)
    if not (admitted.y >= 0).any():
        raise InputError(
            f"{extra.name} (classes {listing(extra.classes, 4)}) has no new row of any class of "
            f"{data.name} ({listing(data.classes, 4)})."
        )
    if outside := (admitted.y < 0).sum():
        others = listing(name for name in extra.classes if name not in data.classes)
        notes.append(
            f"{outside:,} extra rows are of other classes ({others}). "
            "Only the noise 'outside' uses them."
        )
    return admitted
