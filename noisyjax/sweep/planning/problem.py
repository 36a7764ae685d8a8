"""A sweep's data, with the role of each row.

- The pool holds the rows from which a run draws its untrusted ones, which get noise.
- Trusted rows have true labels. They come from the pool or, beside an extra data set, they are the
  whole main one.
- Outside rows belong to the extra data set, and to none of the main one's classes.
- Test rows score the runs.

N is the number of training rows, and K that of the classes. The label -1 stands for no class.
"""

import dataclasses
import functools
import hashlib

import numpy as np

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import (
    Dataset,
    check_classes,
    check_features,
    originals,
    relabel,
    rename_classes,
    select_rows,
    with_row_names,
    with_test_rows,
)
from noisyjax.data.groups import row_groups
from noisyjax.data.images.thumbnails import pictures
from noisyjax.data.streamed import Stored, data_digest, joined, on_demand
from noisyjax.errors import InputError, listing
from noisyjax.sweep.planning import long_tail
from noisyjax.tasks.base import UNLABELLED
from noisyjax.tasks.spellings import respell

_HOLD_OUT_EVERY = 5


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """All rows that any run may train on, and the rows that score it.

    Attributes:
        data: The N training rows, which are the main data set's and then the extra one's, and the
            test split.
        parts: The main data set and any extra one, which know where their rows came from.
        pool: The numbers of the pool's rows.
        trusted: The numbers of the rows from which clean ones are drawn, or None for the pool.
        outside: The numbers of the outside rows.
        truth_known: Whether the true labels of the pool's rows are known.
        test_is_noisy: Whether the test labels may be wrong.
        has_no_true_labels: Whether the user gave noisy labels alone. Once noise is added, those
            stand for the truth.
        notes: Sentences that tell the user of these choices.
    """

    data: Dataset
    parts: tuple[Dataset, ...]
    pool: np.ndarray
    trusted: np.ndarray | None
    outside: np.ndarray
    truth_known: bool
    test_is_noisy: bool
    has_no_true_labels: bool
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of the data set, or those of both."""
        return " + ".join(part.name for part in self.parts)

    @property
    def loaded_with(self) -> dict[str, object]:
        """The keywords that each data set was loaded with, for the record."""
        keywords = dict(self.parts[0].options)
        if len(self.parts) > 1:
            keywords["extra_dataset"] = self.parts[1].options
        return keywords

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the K classes."""
        return self.data.classes

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's inputs."""
        return self.data.x.shape[1:]

    @property
    def labels(self) -> np.ndarray:
        """[N], the labels as the user gave them."""
        return self.data.y

    @property
    def truth(self) -> np.ndarray:
        """[N], the true labels. On the pool they mean nothing unless `truth_known`."""
        return self.data.best_labels

    @property
    def pool_is_noisy(self) -> bool:
        """Whether the pool's labels came with noise of their own."""
        return self.parts[-1].noisy  # The pool is from the extra data set, if there is one.

    @functools.cached_property
    def class_sizes(self) -> np.ndarray:
        """[K], the number of the pool's rows in each class."""
        return np.bincount(self.classes_of(self.pool), minlength=len(self.classes))

    @property
    def test_class_rows(self) -> list[int]:
        """The number of test rows of each class."""
        _, test_labels = self.test_split()
        return np.bincount(test_labels, minlength=len(self.classes)).tolist()

    def test_split(self) -> tuple[Stored, np.ndarray]:
        """Returns the inputs and the labels of the test rows."""
        assert self.data.x_test is not None and self.data.y_test is not None
        return self.data.x_test, self.data.y_test

    def classes_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns each row's true class or, if that is none of the K classes, its label."""
        truth = self.truth[rows]
        return np.where(truth < 0, self.labels[rows], truth)

    def pictures(self, rows: np.ndarray, test: bool) -> dict[int, str]:
        """Returns a picture for a person to see of each of these training or test rows.

        They come from the original images. If two data sets are not both image files, they come
        from the inputs instead. Rows that are no images have none.
        """
        parts = self.parts[:1] if test else self.parts  # Test rows come from the main set alone.
        can_join_originals = len(parts) == 1 or all(part.source.has_files for part in parts)
        if can_join_originals:
            images_by_part = [on_demand(originals(part, test)) for part in parts]
            images = joined(images_by_part)
        else:
            images = self.data.x
        return pictures(images, rows, self.data.source.images.grey_levels)

    def digest(self, truth_known: bool) -> str:
        """Returns a hash of the rows, their labels and their roles, and of `truth_known`."""
        test_x, test_labels = self.test_split()
        arrays = [self.data.x, self.labels, self.truth, self.pool, test_x, test_labels]
        return data_digest((self.classes, self.row_shape, truth_known), arrays)

    def row_counts(
        self, train_size: int | None, clean_size: int | None, imbalance: float = 1.0
    ) -> tuple[int, int]:
        """Returns the numbers of untrusted and of clean rows that a grid's sizes stand for.

        Raises:
            InputError: If the data has too few rows for them.
        """
        clean_count = self._clean_count(clean_size)
        clean_from_pool = clean_count if self.trusted is None else 0
        available = len(self.pool) - clean_from_pool
        if train_size is None and available == 0:
            raise self._too_many_clean_rows(clean_count, len(self.pool))

        conditions = ""  # Words for the message below, on what limits the rows.
        if clean_count:
            conditions += f" beside {clean_count} clean ones"
        has_long_tail = imbalance > 1 and train_size != 0
        if has_long_tail:
            conditions += f" at imbalance {imbalance:g}"
            available = long_tail.most_rows(self.class_sizes, imbalance, clean_from_pool)
            tail_rows = available if train_size is None else min(train_size, available)
            long_tail.quotas(self.class_sizes, imbalance, tail_rows)  # It refuses an empty class.

        if train_size is None:
            return available, clean_count
        if train_size > available:
            raise InputError(
                f"train_size is {train_size}, but there are only {available} rows{conditions}."
            )
        return train_size, clean_count

    def _clean_count(self, clean_size: int | None) -> int:
        """Returns the number of clean rows. By default it is 0, or all of a trusted data set."""
        if self.trusted is None:
            candidates = len(self.pool)
            count = clean_size or 0
            if count and not self.truth_known:
                raise InputError(f"clean_size is {count}, but no clean_column gives true labels.")
        else:
            candidates = len(self.trusted)
            count = candidates if clean_size is None else clean_size
        if count > candidates:
            raise self._too_many_clean_rows(count, candidates)
        return count

    def _too_many_clean_rows(self, count: int, candidates: int) -> InputError:
        return InputError(
            f"clean_size is {count}, but {self.name} has only {candidates} training rows."
        )


def build_problem(data: Dataset, extra: Dataset | None, adds_noise: bool = False) -> Problem:
    """Returns the data of a sweep, in which each row has its role.

    Args:
        data: The main data set. If it has no test split, a fifth of it is held out.
        extra: A second, noisy data set. It becomes the pool, and all of `data` is then trusted.
        adds_noise: Whether the sweep adds noise, for which some labels must count as true.
    """
    notes = [column.warning for column in data.columns if column.warning]
    notes += data.source.notes
    if extra is not None:
        notes += extra.source.notes
        if data.columns or extra.columns:
            raise InputError("extra_dataset works with images and arrays, but not with tables.")

    data, new_notes = _without_unlabelled_rows(data)
    notes += new_notes
    if extra is not None:
        extra, new_notes = _without_unlabelled_rows(extra)
        notes += new_notes
    check_classes(data)
    check_features(data)

    comes_with_truth = data.y_test is not None or data.y_clean is not None or not data.noisy
    has_no_true_labels = extra is None and not comes_with_truth  # With `extra`, `data` is trusted.
    test_is_noisy = has_no_true_labels and not adds_noise
    if has_no_true_labels and adds_noise:
        data = dataclasses.replace(data, noisy=False)
        notes.append("There are no clean labels, so the given ones stand for the truth.")
    data, new_notes = _with_test_split(data, test_is_noisy)
    notes += new_notes

    parts: tuple[Dataset, ...]
    if extra is None:
        parts = (data,)
        trusted = None
        truth_known = data.y_clean is not None or not data.noisy
    else:
        data = dataclasses.replace(data, y=data.best_labels)  # All its rows are now trusted.
        data = with_row_names(data, groups=None)  # Its groups would not cover the extra rows.
        extra, new_notes = _admitted_extra_rows(extra, data)
        notes += new_notes
        parts = (data, extra)
        trusted = np.arange(len(data.y), dtype=np.int32)
        truth_known = extra.y_clean is not None

    # The untrusted rows are those of the last part.
    all_rows = _concatenated(parts)
    untrusted_labels = parts[-1].y
    first_untrusted = len(all_rows.y) - len(untrusted_labels)
    untrusted = np.arange(first_untrusted, len(all_rows.y), dtype=np.int32)
    return Problem(
        data=all_rows,
        parts=parts,
        pool=untrusted[untrusted_labels >= 0],
        trusted=trusted,
        outside=untrusted[untrusted_labels < 0],
        truth_known=truth_known,
        test_is_noisy=test_is_noisy,
        has_no_true_labels=has_no_true_labels,
        notes=tuple(notes),
    )


def _concatenated(parts: tuple[Dataset, ...]) -> Dataset:
    """Returns the first data set, with the training rows of any others after its own.

    Its `origin` and `source` still describe only its own rows.
    """
    if len(parts) == 1:
        return parts[0]
    return dataclasses.replace(
        parts[0],
        x=joined([part.x for part in parts]),
        y=np.concatenate([part.y for part in parts]),
        y_clean=np.concatenate([part.best_labels for part in parts]),
        ids=np.concatenate([part.ids for part in parts]),
    )


def _without_unlabelled_rows(data: Dataset) -> tuple[Dataset, list[str]]:
    """Returns the rows that have a label, and notes.

    A missing label is refused, unless the data is a table or marks each such row with -1.
    """
    is_unlabelled = data.y == UNLABELLED
    if not is_unlabelled.any():
        return data, []
    may_lack_labels = data.source.table or data.source.labels.marks_unlabelled
    if not may_lack_labels:
        raise InputError(
            f"{data.name} has a missing label (NaN or empty) in row {is_unlabelled.argmax()}."
        )
    note = f"{is_unlabelled.sum():,} rows of {data.name} have no label, and are left out."
    return select_rows(data, ~is_unlabelled), [note]


def _with_test_split(data: Dataset, test_is_noisy: bool) -> tuple[Dataset, list[str]]:
    """Returns the data with a test split, which is held out if it has none, and notes on it."""
    notes = []
    if data.y_test is None:
        is_held_out = _rows_to_hold_out(data)
        data = with_test_rows(data, ~is_held_out, is_held_out)
        notes.append(
            f"{data.name} has no test split, so {is_held_out.sum():,} rows (a fifth of each class) "
            "are held out for testing."
        )
    if test_is_noisy:
        notes.append(
            "There are no clean test labels. Accuracy is agreement with the noisy held-out labels, "
            "predicted through each method's Q."
        )
    assert data.y_test is not None
    untrained = [data.classes[label] for label in np.setdiff1d(data.y_test, data.y)]
    if untrained:
        notes.append(f"These test classes have no training rows: {listing(untrained)}.")
    return data, notes


def _rows_to_hold_out(data: Dataset) -> np.ndarray:
    """Returns [N] bool: every fifth group of each class. A row and its copies are one group."""
    _, first_rows, group_of_row = np.unique(
        row_groups(data), return_index=True, return_inverse=True
    )
    group_labels = data.y[first_rows]

    # Sort the groups by class, in random order within each, and number them within their class.
    random_order = shuffled(0, Stream.HOLD_OUT, len(group_labels))
    by_class = np.argsort(group_labels[random_order], kind="stable")
    order = random_order[by_class]
    sorted_labels = group_labels[order]
    class_starts = np.searchsorted(sorted_labels, sorted_labels)  # Where each group's class begins.
    number_in_class = np.arange(1, len(order) + 1) - class_starts

    held_out_groups = order[number_in_class % _HOLD_OUT_EVERY == 0]
    if len(held_out_groups) == 0:
        raise InputError(
            f"{data.name} has no test split, and no class has the {_HOLD_OUT_EVERY} distinct rows "
            "or groups that it takes to hold one out."
        )
    return np.isin(group_of_row, held_out_groups)


def _admitted_extra_rows(extra: Dataset, main: Dataset) -> tuple[Dataset, list[str]]:
    """Returns the extra rows that the main set does not have, under its classes, and notes."""
    _check_same_inputs(extra, main)
    notes = []

    assert main.x_test is not None
    main_digests = set(_row_digests(main.x) + _row_digests(main.x_test))
    is_repeat = np.array([digest in main_digests for digest in _row_digests(extra.x)])
    if is_repeat.any():
        notes.append(
            f"{is_repeat.sum():,} extra rows repeat trusted or test rows, and are left out."
        )

    names_as_main_spells_them = respell(extra.classes, main.classes)
    extra = rename_classes(extra, names_as_main_spells_them)
    # The labels take the main set's class numbers, or -1 for a class that it lacks.
    admitted = relabel(select_rows(extra, ~is_repeat), main.classes)
    is_outside = admitted.y < 0
    if is_outside.all():
        raise InputError(
            f"{extra.name} (classes {listing(extra.classes, 4)}) has no new row of any class of "
            f"{main.name} ({listing(main.classes, 4)})."
        )
    if is_outside.any():
        other_classes = listing(name for name in extra.classes if name not in main.classes)
        notes.append(
            f"{is_outside.sum():,} extra rows are of other classes ({other_classes}). "
            "Only the noise 'outside' uses them."
        )
    return admitted, notes


def _check_same_inputs(extra: Dataset, main: Dataset) -> None:
    """Refuses two data sets whose rows one network could not read alike."""
    if extra.x.shape[1:] != main.x.shape[1:] or extra.x.dtype != main.x.dtype:
        raise InputError(
            f"The rows of {extra.name} have shape {extra.x.shape[1:]} and type {extra.x.dtype}, "
            f"but those of {main.name} have {main.x.shape[1:]} and {main.x.dtype}."
        )
    if _encoder_identity(extra) != _encoder_identity(main):
        raise InputError(f"{main.name} and {extra.name} must have one encoder and image_size.")


def _encoder_identity(data: Dataset) -> tuple[int, str] | None:
    """Returns the image size and the weights' digest of the data's encoder, if it has one."""
    encoding = data.source.image_encoding
    if encoding is None:
        return None
    return encoding.size, encoding.digest


def _row_digests(x: Stored) -> list[bytes]:
    return [hashlib.sha256(row.tobytes()).digest() for row in x]
