"""`Dataset`: inputs and labels that have been checked, and the ways to derive one from another.

Shapes are written with N training rows and T test rows.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.data.formats.text_files import plain_suffix
from noisyjax.data.input_arrays import as_inputs, in_order
from noisyjax.data.labels.columns import cells_of_array
from noisyjax.data.labels.unsupported import check_supported
from noisyjax.data.labels.values import LabelValues, Values, take_labels
from noisyjax.data.labels.written import WrittenLabels
from noisyjax.data.provenance import LabelSource, Source
from noisyjax.data.streamed import Stored, Streamed, pick
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.roles import FEATURES, Column
from noisyjax.errors import InputError, listing
from noisyjax.tasks import DEFAULT_TASK, recognise_task, task_named
from noisyjax.tasks.base import NO_CLASS_CELL, UNLABELLED, RowLabels, Task
from noisyjax.tasks.cells import LabelCells
from noisyjax.tasks.spellings import respell

_UNTYPED_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset:
    """Inputs and labels, as `load_dataset` and `Dataset.from_arrays` build them.

    Attributes:
        name: What results call it.
        task: The kind of label, with the distinct labels' names and values.
        x: [N, H, W, C] images, or [N, C] features.
        y: [N], the labels to train on, as places among `classes`. A row that has none has -1.
        y_clean: [N], the true labels, if they were given beside `y`.
        noisy: Whether `y` came with noise of its own. If not, it is taken as true.
        x_test: [T, ...], the test inputs, if there are any.
        y_test: [T], their labels.
        ids: [N], the user's ids as text, or else each row's number in its source.
        test_ids: [T], the same for the test rows.
        origin: [N], each row's place in `source`.
        test_origin: [T], the same for the test rows.
        source: Where the rows came from.
        columns: How the columns of a table became `x`.
        feature_names: The columns of a data frame that was given as `x`.
        options: The keywords with which `load_dataset` read it.
    """

    name: str
    task: Task
    x: Stored
    y: np.ndarray
    y_clean: np.ndarray | None = None
    noisy: bool
    x_test: Stored | None = None
    y_test: np.ndarray | None = None

    ids: np.ndarray
    test_ids: np.ndarray | None = None
    origin: np.ndarray
    test_origin: np.ndarray | None = None
    source: Source = dataclasses.field(default_factory=Source)
    columns: tuple[Column, ...] = ()
    feature_names: tuple[str, ...] = ()
    options: dict[str, object] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, x={self.x.shape}, {self.task.describe()})"

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each distinct label: a class, a set of tags or a number."""
        return self.task.names

    @property
    def integer_classes(self) -> bool:
        """Whether the labels were given as integers."""
        # All classes have the same type, so it is enough to convert one.
        first_class = self.task.typed_labels(self.classes[:1])
        return first_class.dtype.kind == "i"

    @property
    def outputs(self) -> int:
        """How many outputs a model of the labels has."""
        return len(self.task.output_names)

    @property
    def best_labels(self) -> np.ndarray:
        """[N]: the true labels if they were given, and else `y`."""
        return self.y if self.y_clean is None else self.y_clean

    @functools.cached_property
    def written_labels(self) -> WrittenLabels | None:
        """The user's cells behind the N labels, or None if each cell is simply its label."""
        written = self.source.labels.written
        return None if written is None else written.take(self.origin)

    @functools.cached_property
    def labels(self) -> RowLabels:
        """The labels as the task's methods take them."""
        labellers = self.source.rows.labellers
        labeller_of_row = None if labellers is None else labellers.numbers[self.origin]
        written = self.written_labels
        if written is None:
            return RowLabels(self.y, source=labeller_of_row)
        unknown = written.unknown  # [N, outputs]: the parts, such as tags, that are left open.
        if unknown is not None:
            added_outputs = self.outputs - unknown.shape[1]  # Votes may have added tags.
            unknown = np.pad(unknown, ((0, 0), (0, added_outputs)))  # A column of False for each.
        return RowLabels(self.y, unknown, written.is_odd, source=labeller_of_row)

    def names(self, codes: np.ndarray) -> np.ndarray:
        """Returns the names of labels, with None for -1."""
        names = np.array([*self.classes, None], object)  # The code -1 takes the last.
        return names[codes]

    def codes(self, names: np.ndarray) -> np.ndarray:
        """Returns each name's place among `classes`, or -1 if it is None or no class."""
        return pd.Index(self.classes, object).get_indexer(pd.Index(names, object))

    def decode(self, codes: np.ndarray) -> Values:
        """Returns class numbers as labels of the type that came in, with -1 as a missing one."""
        return take_labels(self._typed(self.classes), np.asarray(codes))

    def typed_labels(self, names: np.ndarray) -> Values:
        """Returns labels in the type that came in, from names that need not be among `classes`.

        None gives a missing label. So does `NO_CLASS_CELL`, by which a person says that a row
        should have no label.
        """
        is_label = pd.notna(names) & (names != NO_CLASS_CELL)
        is_new = is_label & (self.codes(names) < 0)
        new_names = pd.unique(names[is_new])
        all_names = [*self.classes, *new_names]
        codes = pd.Index(all_names, object).get_indexer(pd.Index(names, object))
        return take_labels(self._typed(all_names), codes)

    def _typed(self, names: Sequence[str]) -> Values:
        """Returns each label in the type that it came in, such as True for the name "True".

        Text files and folders have no types, so for those the task chooses one.
        """
        file = self.source.file
        is_text_file = file.path is not None and plain_suffix(file.path) in _UNTYPED_SUFFIXES
        given_values = self.source.labels.typed
        source_has_types = not is_text_file and file.folder is None
        if given_values is not None and source_has_types:
            values = given_values.pick(names)  # None if the source lacks one of these labels.
            if values is not None:
                return values
        return self.task.typed_labels(names)

    @classmethod
    def from_arrays(
        cls,
        x: ArrayLike | Streamed,
        y: ArrayLike,
        x_test: ArrayLike | Streamed | None = None,
        y_test: ArrayLike | None = None,
        *,
        noisy: bool = False,
        y_clean: ArrayLike | None = None,
        name: str = "arrays",
        task: str | None = None,
    ) -> "Dataset":
        """Checks arrays and makes a data set of them.

        Args:
            x: Features [N, D], or images [N, H, W], [N, H, W, C] or [N, C, H, W].
                A `numpy.memmap` of over 1 GiB is streamed from its file. The columns of a data
                frame are known by their names, in `x_test` and when a model predicts.
            y: Labels [N]: numbers or text. One-hot rows also do. For the audit they may be tags:
                joined as text, in lists, or as a 0/1 array [N, K].
            x_test: Test inputs. Without them a sweep holds out a fifth of the rows.
            y_test: Their labels, which are taken as true.
            noisy: Whether `y` is already noisy. Otherwise it is taken as true.
            y_clean: The true labels of noisy rows, which only score and supply trusted rows.
            name: What results call the data set.
            task: `classes`, `tags` or `number`. By default it follows from the labels.

        Returns:
            The checked data.

        Example:
            >>> Dataset.from_arrays([[0.5, 1.0], [2.0, 0.0]], ["cat", "dog"])
            Dataset('arrays', x=(2, 2), 2 classes)
        """
        if (x_test is None) != (y_test is None):
            raise InputError(f"{name} has only one of x_test and y_test. Give both or neither.")
        inputs = as_inputs(f"x of {name}", x)
        feature_names = tuple(map(str, x.columns)) if isinstance(x, pd.DataFrame) else ()
        frame, cells = cells_of_array(f"y of {name}", y, len(inputs))
        check_supported(cells.what, frame.iloc[:, 0])

        other_cells = {}
        if y_clean is not None:
            _, other_cells["y_clean"] = cells_of_array(f"y_clean of {name}", y_clean, len(inputs))
        test_inputs = None
        if x_test is not None:
            test_inputs = _as_test_inputs(name, x_test, inputs, feature_names)
            _, other_cells["y_test"] = cells_of_array(f"y_test of {name}", y_test, len(test_inputs))

        labels = GivenLabels(
            frame=frame,
            cells=cells,
            other_cells=other_cells,
            originals={"y": y, "y_clean": y_clean, "y_test": y_test},
            task_name=task,
            are_noisy=noisy,
        )
        data = labelled_dataset(name, inputs, labels, test_inputs)
        return dataclasses.replace(data, feature_names=feature_names)


def _as_test_inputs(
    name: str, x_test: ArrayLike | Streamed, inputs: Stored, feature_names: Sequence[str]
) -> Stored:
    """Checks test rows, and that they are like the training `inputs`."""
    what = f"x_test of {name}"
    with_columns_in_order = in_order(what, x_test, feature_names)  # Only a data frame can change.
    test = as_inputs(what, with_columns_in_order)
    if (test.shape[1:], test.dtype) != (inputs.shape[1:], inputs.dtype):
        raise InputError(
            f"{name} has training rows of shape {inputs.shape[1:]} and type {inputs.dtype}, "
            f"but test rows of shape {test.shape[1:]} and type {test.dtype}."
        )
    return test


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GivenLabels:
    """The labels of a new data set, before a task has read them.

    Attributes:
        frame: The training labels. Its index is each row's place in the source.
        cells: The same, as plain values.
        other_cells: Any `y_clean` and `y_test`, as plain values.
        originals: `y`, `y_clean` and `y_test` as they came, for their types.
        task_name: The task that the user or the file has named, if any.
        are_noisy: Whether the user has said that the training labels are noisy.
    """

    frame: pd.DataFrame
    cells: LabelCells
    other_cells: Mapping[str, LabelCells]
    originals: Mapping[str, Any]
    task_name: str | None
    are_noisy: bool


def labelled_dataset(
    name: str, x: Stored, labels: GivenLabels, x_test: Stored | None = None
) -> Dataset:
    """Finds the labels' task, has it read them, and returns them with the checked inputs."""
    is_named = labels.task_name is not None
    if labels.task_name is None:
        task_type = recognise_task(labels.cells)  # None if the labels fit several tasks.
    else:
        task_type = task_named(labels.task_name)
    is_ambiguous = task_type is None
    if task_type is None:
        task_type = task_named(DEFAULT_TASK)
    read = task_type.read(labels.cells, labels.other_cells, is_named=is_named)

    label_source = LabelSource(is_ambiguous=is_ambiguous, marks_unlabelled=read.marks_unlabelled)
    if read.cells_are_labels:  # Then one typed value for each class can give back every label.
        codes = {"y": read.y, **read.others}
        originals_and_codes = [(labels.originals[key], codes[key]) for key in codes]
        typed = LabelValues.of(read.task.names, originals_and_codes)
        label_source = label_source._replace(typed=typed)
    else:  # The cells themselves are kept, so that corrections can be written alike.
        is_odd = np.zeros(len(x), bool) if read.is_odd is None else read.is_odd
        written = WrittenLabels(labels.frame, is_odd, read.unknown)
        label_source = label_source._replace(written=written)

    y_clean = read.others.get("y_clean")
    if y_clean is not None:
        noisy = not np.array_equal(y_clean, read.y)
    else:
        # Labels are taken as true so that a sweep can add noise, which needs a transition matrix.
        # So the labels of a task with no such matrix always count as noisy.
        noisy = labels.are_noisy or not read.task.has_transition_matrix
    data = Dataset(
        name=name,
        task=read.task,
        x=x,
        y=read.y,
        y_clean=y_clean,
        noisy=noisy,
        ids=np.arange(len(x)),
        origin=labels.frame.index.to_numpy(),
        source=Source(labels=label_source, notes=list(read.notes)),
    )
    if x_test is None or "y_test" not in read.others:
        return data
    test_rows = np.arange(len(x_test))
    return dataclasses.replace(
        data, x_test=x_test, y_test=read.others["y_test"], test_ids=test_rows, test_origin=test_rows
    )


def originals(data: Dataset, test: bool = False) -> Stored:
    """Returns a split's rows as a person knows them: any original images, or else the inputs."""
    x = data.x_test if test else data.x
    origin = data.test_origin if test else data.origin
    assert x is not None and origin is not None
    photos = data.source.images.photos
    return x if photos is None else pick(photos, origin)


# Refusing data.


def check_classes(data: Dataset) -> None:
    """Refuses labels that the methods for noisy labels cannot train on, or that are all alike."""
    if not data.task.has_transition_matrix:
        examples = listing(map(repr, data.classes[-3:]))
        raise InputError(
            f"The labels of {data.name} {data.task.words.labels_are} ({examples}), which only the "
            "audit takes. If each is a class, give --task=classes."
        )
    check_variety(data)


def check_variety(data: Dataset) -> None:
    """Refuses training labels that are all alike."""
    present = np.unique(data.y[data.y != UNLABELLED])
    if len(present) >= 2:
        return
    only = listing(repr(data.classes[label]) for label in present)
    message = f"{data.name} has only one class, {only}. It takes at least two."
    if data.source.has_files:
        message += " If that is a folder of class folders, give it."
    raise InputError(message)


def check_features(data: Dataset) -> None:
    """Refuses a table from which there is nothing to learn."""
    if data.columns and not any(column.role in FEATURES for column in data.columns):
        reasons = [f"{column.name} ({column.in_words()['how']})" for column in data.columns]
        raise InputError(
            f"No column of {data.name} can serve as a feature: {listing(reasons, 6)}. If one names "
            "image files, call it path. If one is free text, give it as text_column."
        )


def checked_ids(what: str, ids: ArrayLike, rows: int) -> np.ndarray:
    """Returns the user's ids of so many rows as text. Refuses ids that are missing or repeat."""
    if np.shape(ids) != (rows,):
        raise InputError(f"{what} has shape {np.shape(ids)}, for {rows} rows.")
    text = as_text(pd.Series(ids))
    if text.hasnans:
        raise InputError(f"{what} has no id in row {text.isna().argmax()}. Give each row one.")
    repeated = text[text.duplicated()].unique()
    if len(repeated):
        raise InputError(
            f"{what} has duplicate ids: {listing(map(repr, repeated), 3)}. Give each row its own "
            "or, if it names rows that belong together, give it as group_column."
        )
    return text.to_numpy(object)


# Deriving one data set from another.


def with_ids(data: Dataset, what: str, ids: ArrayLike) -> Dataset:
    """Names the training rows by the user's own ids, which must be distinct."""
    return dataclasses.replace(data, ids=checked_ids(what, ids, len(data.x)))


def with_source(data: Dataset, **changes: Any) -> Dataset:
    """Changes these fields of its `source`."""
    return dataclasses.replace(data, source=dataclasses.replace(data.source, **changes))


def with_label_source(data: Dataset, **changes: Any) -> Dataset:
    """Changes these fields of its `source.labels`."""
    return with_source(data, labels=data.source.labels._replace(**changes))


def with_row_names(data: Dataset, **changes: Any) -> Dataset:
    """Changes these fields of its `source.rows`."""
    return with_source(data, rows=data.source.rows._replace(**changes))


def with_images(data: Dataset, **changes: Any) -> Dataset:
    """Changes these fields of its `source.images`."""
    return with_source(data, images=data.source.images._replace(**changes))


def with_notes(data: Dataset, notes: Sequence[str]) -> Dataset:
    """Adds notes for the user after those that it has."""
    return with_source(data, notes=[*data.source.notes, *notes])


def select_rows(data: Dataset, rows: np.ndarray | slice) -> Dataset:
    """Keeps these training rows, and the whole test split."""
    return dataclasses.replace(
        data,
        x=pick(data.x, rows),
        y=data.y[rows],
        y_clean=None if data.y_clean is None else data.y_clean[rows],
        ids=data.ids[rows],
        origin=data.origin[rows],
    )


def select_test_rows(data: Dataset, kept: np.ndarray) -> Dataset:
    """Keeps the test rows of this mask. With none, there is no test split."""
    if not kept.any():
        return dataclasses.replace(data, x_test=None, y_test=None, test_ids=None, test_origin=None)
    assert data.x_test is not None and data.y_test is not None
    assert data.test_ids is not None and data.test_origin is not None
    return dataclasses.replace(
        data,
        x_test=pick(data.x_test, kept),
        y_test=data.y_test[kept],
        test_ids=data.test_ids[kept],
        test_origin=data.test_origin[kept],
    )


def with_test_rows(data: Dataset, kept: np.ndarray, held: np.ndarray) -> Dataset:
    """Splits the training rows by two masks [N]: `kept` stay, and `held` become the test rows."""
    # Every row first goes into both splits, and then each split keeps its own.
    all_in_both = dataclasses.replace(
        data, x_test=data.x, y_test=data.best_labels, test_ids=data.ids, test_origin=data.origin
    )
    return select_rows(select_test_rows(all_in_both, held), kept)


def with_task(data: Dataset, task: Task) -> Dataset:
    """Renumbers the labels by their places in `task.names`. One that is not there becomes -1."""
    place_of = {name: place for place, name in enumerate(task.names)}
    new_places = [place_of.get(name, UNLABELLED) for name in data.classes]
    renumber = np.array([*new_places, UNLABELLED], np.int32)  # The label -1 takes the last.
    return dataclasses.replace(
        data,
        task=task,
        y=renumber[data.y],
        y_clean=None if data.y_clean is None else renumber[data.y_clean],
        y_test=None if data.y_test is None else renumber[data.y_test],
    )


def relabel(data: Dataset, classes: Sequence[str]) -> Dataset:
    """Numbers the labels by another list of classes. A class that is not in it becomes -1."""
    return with_task(data, data.task.with_labels(classes))


def rename_classes(data: Dataset, names: Sequence[str]) -> Dataset:
    """Gives the classes other names, one for one. Their numbers stay."""
    return dataclasses.replace(data, task=data.task.with_labels(names))


def select_classes(data: Dataset, names: Sequence[object]) -> Dataset:
    """Keeps the rows of these classes, in both splits."""
    wanted = set(respell(map(str, names), data.classes))
    unknown = sorted(wanted - set(data.classes))
    if unknown:
        raise InputError(
            f"{data.name} has no class {listing(unknown)}. Its classes: {listing(data.classes)}."
        )
    data = relabel(data, [name for name in data.classes if name in wanted])
    if data.y_test is not None:
        data = select_test_rows(data, data.y_test != UNLABELLED)
    has_wanted_label = data.y != UNLABELLED  # `relabel` has given the other classes -1.
    has_wanted_true_label = data.best_labels != UNLABELLED
    return select_rows(data, has_wanted_label & has_wanted_true_label)
