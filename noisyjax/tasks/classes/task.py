"""The task of labels that are one of K classes. A label's value is its class number."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from noisyjax.core.ambiguity import TopTwo
from noisyjax.errors import InputError, listing
from noisyjax.scoring.evidence import Evidence, Predictions
from noisyjax.scoring.sources import with_source_shares
from noisyjax.scoring.wrong_classes import pool_members, score_classes, two_most_probable
from noisyjax.scoring.wrong_ratings import are_ratings, score_ratings, tells_steps_apart
from noisyjax.tasks import learners
from noisyjax.tasks.base import (
    PROBABILITY_TOLERANCE,
    UNLABELLED,
    Match,
    ReadLabels,
    Recipe,
    RowLabels,
    Task,
    Words,
    check_probabilities,
)
from noisyjax.tasks.cells import LabelCells, LabelColumn, Storage
from noisyjax.tasks.classes import cautions
from noisyjax.tasks.classes.reading import number_classes, plain_number, read_class_column
from noisyjax.tasks.learners import ClassLearner, DefaultLearners, Learner
from noisyjax.tasks.lists.list_form import ListForm
from noisyjax.tasks.lists.list_text import NO, YES, tick_of
from noisyjax.tasks.lists.single_items import SingleItems, find_single_items
from noisyjax.tasks.spellings import match_classes, match_typed


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Classes(Task):
    """One class for each row.

    Attributes:
        are_integers: Whether the classes were given as integers.
        form: How the column writes them, if each stands in a list or some rows hold several.
    """

    are_integers: bool = False
    form: ListForm = dataclasses.field(default_factory=ListForm)

    name = "classes"
    words = Words(
        labels_are="are classes",
        edit="Another class…",
        no_label="None of these classes",
        editor_field="Search the classes",
        category="class",
        details="the model's top two classes",
        changes="Classes that get confused",
    )
    recipe = Recipe(steps_per_root_row=20, jitters=(0.1, 0.6, 1.1), most_speedup=3.0)
    has_transition_matrix = True

    # Reading a column of labels, and writing it back.

    @classmethod
    def recognise(cls, cells: LabelCells) -> Match:
        """Says YES only to labels that can be nothing but classes.

        Labels that no task recognises are read as classes too.
        """
        if len(cells.columns) > 1:
            return Match.YES if cells.is_one_hot() else Match.NO
        if cells.columns[0].storage in (Storage.BOOLEANS, Storage.CATEGORIES, Storage.OTHER):
            return Match.YES
        return Match.NO

    @classmethod
    def read(
        cls, cells: LabelCells, others: Mapping[str, LabelCells], *, is_named: bool
    ) -> ReadLabels:
        """Numbers the classes of the training labels and of any `others`, all alike.

        `is_named` says that the user or the file has named this task. Text such as Cat;Dog is then
        one class, and not two.
        """
        rows = len(cells.ids)
        # This is None unless the classes stand in lists, or a few rows hold several.
        single = _single_items(cells, are_classes=is_named)
        training = read_class_column(cells, single, rows)
        # Beside an array of plain classes, the other labels are taken as they stand too.
        is_plain_array = single is None and not cells.in_table
        other_columns = {}
        for key, other in others.items():
            other_single = None if is_plain_array else _single_items(other, are_classes=is_named)
            other_columns[key] = read_class_column(other, other_single, rows)
        numbered = number_classes(training, other_columns)

        task = cls(
            names=tuple(str(label) for label in numbered.classes),
            values=np.arange(len(numbered.classes)),
            are_integers=all(isinstance(label, int) for label in numbered.classes),
            form=ListForm() if single is None else single.form,
        )
        notes = numbered.notes
        if single is not None and single.is_odd.any():
            notes = [*notes, _note_on_odd_rows(cells, single)]
        has_no_empty_cell = UNLABELLED not in training.codes
        return ReadLabels(
            task=task,
            y=numbered.y,
            notes=notes,
            others=numbered.others,
            is_odd=None if single is None else single.is_odd,
            cells_are_labels=single is None,
            # With no empty cell, each row that has no label was marked so, by a cell of -1.
            marks_unlabelled=has_no_empty_cell,
        )

    def write(
        self, cells: LabelCells, rows: np.ndarray, labels: Sequence[Any], decided: np.ndarray
    ) -> list[list[Any]]:
        new_cells = [None if label is None else self._cell(str(label)) for label in labels]
        return [[cell] for cell in new_cells]  # There is one column.

    def _cell(self, name: str) -> Any:
        """Returns the cell that has this class in the column's own form."""
        form = self.form
        if not form.has_lists:
            return form.spellings.get(name, name)
        if not form.holds_ticks:
            return form.write([name])
        # The lists are one-hot, and a class is named after its place in them. They are written with
        # the column's own items for yes and no, such as "1" and "0", or "True" and "False".
        yes = next(item for item in form.spellings if tick_of(item) == YES)
        no = next(item for item in form.spellings if tick_of(item) == NO)
        ticks = [yes if place == int(name) else no for place in range(form.width)]
        return form.write(ticks)

    def read_typed(self, source: str, texts: Sequence[str], *, are_plain: bool) -> list[str]:
        return match_typed(source, texts, self.names)

    # The distinct labels.

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.names

    def describe(self) -> str:
        return f"{len(self.names)} classes"

    def name_of(self, value: Any) -> str:
        return self.names[value]

    def typed_labels(self, names: Sequence[str]) -> np.ndarray:
        if self.are_integers:
            return np.array([int(name) for name in names])
        return np.array(names)

    def with_row_values(
        self, values: np.ndarray, is_labelled: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Returns the task and the rows' `y`. The task keeps even the classes that no row has."""
        return self, np.where(is_labelled, values, UNLABELLED).astype(np.int32)

    def with_labels(self, names: Sequence[str]) -> Self:
        """Returns the task with the classes of these names, some of which may be new."""
        are_integers = self.are_integers and all(_is_integer(name) for name in names)
        return dataclasses.replace(
            self, names=tuple(names), values=np.arange(len(names)), are_integers=are_integers
        )

    def without_unused_outputs(self, used_names: Collection[str]) -> Self:
        return self.with_labels([name for name in self.names if name in used_names])

    def with_outputs_in_order(self, order: Sequence[str]) -> Self:
        if any(name not in order for name in self.names):
            return self
        return self.with_labels(sorted(self.names, key=order.index))

    # Models of the labels.

    @staticmethod
    def activation(outputs: Array) -> Array:
        return jax.nn.softmax(outputs)

    def default_learners(self, labels: RowLabels, seed: int) -> DefaultLearners:
        rows = len(labels.y)
        classes = len(self.names)
        trees = learners.trees_per_halving(rows)
        learner = functools.partial(ClassLearner, y=labels.y, class_count=classes)
        return DefaultLearners(
            boosted_trees=learner(lambda: learners.boosted_classifier(rows, seed)),
            forest=learner(lambda: learners.forest_classifier(trees, seed)),
            linear_model=learner(lambda: learners.linear_classifier(seed)),
        )

    def users_learner(self, model: Any, labels: RowLabels, typed_labels: np.ndarray) -> Learner:
        learners.check_gives_probabilities(model)
        return ClassLearner(
            build=lambda: learners.fresh_copy(model),
            y=labels.y,
            class_count=len(self.names),
            typed_classes=typed_labels,
        )

    def check_predictions(self, source: str, predictions: np.ndarray) -> np.ndarray:
        check_probabilities(source, predictions)
        sums = predictions.sum(1)
        is_off = abs(sums - 1) > PROBABILITY_TOLERANCE
        if is_off.any():
            row = is_off.argmax()
            raise InputError(
                f"Each row of {source} must sum to 1, but row {row} sums to {sums[row]:.4g}."
            )
        return predictions / sums[:, None]

    def prediction_warnings(
        self, predictions: np.ndarray, y: np.ndarray, honest_error: Callable[[], float] | None
    ) -> list[str]:
        return cautions.about_probabilities(self.names, predictions, y, honest_error)

    def misses(self, predictions: np.ndarray, labels: RowLabels) -> float:
        is_missed = predictions.argmax(-1) != labels.y
        return float(np.mean(is_missed, where=labels.is_labelled))

    def decoding(self) -> None:
        """Returns None: a saved model's outputs need no decoding, since each is one class."""

    # Judging the labels.

    def score(self, predictions: Predictions, labels: RowLabels) -> Evidence:
        """Scores them as classes or, if they turn out to be steps of a scale, as ratings."""
        evidence = score_classes(predictions, labels.y, labels.source)
        numbers = np.array([plain_number(name) for name in self.names])
        are_numbers = np.isfinite(numbers).all()
        if not (evidence.informative and are_numbers):
            return evidence
        if tells_steps_apart(evidence, labels.y):
            return evidence
        ascending_classes = numbers.argsort()
        steps = ascending_classes.argsort()  # Each class's place on the scale.
        probabilities = predictions.values.mean(0)  # [N, K], the mean of the ensemble's members.
        if are_ratings(probabilities, labels.y, steps):
            evidence = score_ratings(evidence, probabilities, labels.y, steps)
            # Raises or lowers each row's odds by how often the source of its label is wrong.
            return with_source_shares(evidence, labels.is_labelled, labels.source)
        return evidence

    @property
    def voting(self) -> "ClassVoting":
        return ClassVoting(self)

    def unusable_votes(self, votes: LabelColumn) -> np.ndarray:
        """Returns [V] bool: the votes such as Cat;Dog, unless that whole text is a class."""
        single = find_single_items(votes)
        if single is None:  # Each vote is a class as it stands, so none is unusable.
            return super().unusable_votes(votes)
        vote_has_several_classes = single.is_odd  # [V]
        cell_is_class = np.isin(votes.texts, self.names)  # For each distinct cell.
        vote_is_class = cell_is_class[votes.codes]  # [V]
        return vote_has_several_classes & ~vote_is_class

    def class_numbers(self, y: np.ndarray) -> np.ndarray:
        return y

    def repeating_labels(self, y: np.ndarray) -> np.ndarray:
        """Returns [N]: a number that rows of equal labels share, which is their class number."""
        return y

    def label_warnings(self, y: np.ndarray) -> list[str]:
        return cautions.about_classes(self.names, y)

    # Showing the results.

    def memberships(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that have a class, and the class of each."""
        rows = np.flatnonzero(y != UNLABELLED)
        return rows, y[rows]

    def has_output(self, values: np.ndarray, output: int) -> np.ndarray:
        return values == output

    def page_data(self) -> dict[str, Any]:
        return super().page_data() | {"classes": self.names}


@dataclasses.dataclass(frozen=True)
class ClassVoting:
    """The `Voting` of classes: a label is one item, whose answer is its class."""

    task: Classes

    @property
    def answer_names(self) -> tuple[str, ...]:
        return self.task.names

    def with_voted_labels(
        self, source: str, voted: Sequence[str], votes: np.ndarray, row_labels: np.ndarray
    ) -> tuple[Task, tuple[str, ...], list[str]]:
        """Adds the classes that only votes have, unless they are other names for the data's own.

        Args:
            source: What messages call the votes.
            voted: The distinct names among the votes.
            votes: [V], each vote's place among those names.
            row_labels: [V], the label `y` of the row that each vote is on.

        Returns:
            The task with the new classes, `voted` in the task's spelling, and notes.
        """
        classes = self.task.names
        voted = tuple(self._in_own_spelling(name) for name in voted)
        new_classes = [name for name in voted if name not in classes]
        if not new_classes:
            return self.task, voted, []

        # A class was renamed if nobody voted for it, and most votes on its rows are for new ones.
        name_is_new = np.isin(voted, new_classes)
        vote_is_new = name_is_new[votes]  # [V]
        renamed = []
        for label in np.unique(row_labels[row_labels != UNLABELLED]):
            if classes[label] in voted:
                continue
            share_of_new_votes = vote_is_new[row_labels == label].mean()
            if share_of_new_votes > 0.5:
                renamed.append(classes[label])
        shown = listing(map(repr, new_classes), 4)
        if renamed:
            raise InputError(
                f"{source} has {shown}, which is no class of: {listing(classes)}. Nobody voted for "
                f"{listing(map(repr, renamed), 4)}, so spell the votes as the labels are."
            )
        note = f"Only votes, and no labels, have the class {shown}."
        return self.task.with_labels([*classes, *new_classes]), voted, [note]

    def _in_own_spelling(self, name: str) -> str:
        """Returns the data's class that a voted name stands for, or else that name."""
        try:
            [place] = match_classes(source="", names=[name], classes=self.task.names)
        except InputError:  # No class matches, or several do.
            return name
        return self.task.names[place]

    def answers_of(self, names: np.ndarray) -> np.ndarray:
        number_of = {name: number for number, name in enumerate(self.task.names)}
        numbers = np.array([number_of.get(name, UNLABELLED) for name in names], int)
        return numbers[:, None]  # [n, 1], since a label is one item.

    def values_of(self, answers: np.ndarray) -> np.ndarray:
        return answers[:, 0]  # A label has one answer, which is its class's number.

    def by_answer(self, predicted: np.ndarray) -> np.ndarray:
        return predicted[:, None]  # [N, 1, K], since a class is a single item.

    def logits_from_features(
        self, predictions: Predictions, labels: RowLabels
    ) -> np.ndarray | None:
        pool = pool_members(predictions, labels.y)
        return pool.logits if pool.informative else None

    def logits_without_features(self, vote_answers: np.ndarray, rows: int) -> None:
        """Returns None: all items share one prior, which the annotators' model fits itself."""

    def top_two(self, log_posterior: np.ndarray) -> TopTwo:
        return jax.device_get(two_most_probable(log_posterior))


def _is_integer(name: str) -> bool:
    """Tests whether a name is an integer as Python prints it: 7 and -12 are, but 007 is not."""
    return re.fullmatch(r"0|-?[1-9]\d*", name) is not None


def _single_items(cells: LabelCells, *, are_classes: bool) -> SingleItems | None:
    """Takes the class out of cells such as ['Cat'], and finds the odd ones, such as Cat;Dog.

    Returns None if each cell is a class as it stands, or if the labels are several columns. With
    `are_classes`, text such as Cat;Dog is one class.
    """
    if len(cells.columns) > 1:
        return None
    return find_single_items(cells.columns[0], are_classes=are_classes)


def _note_on_odd_rows(cells: LabelCells, single: SingleItems) -> str:
    """Names the rows that hold several classes."""
    column = cells.columns[0]
    rows = np.flatnonzero(single.is_odd)
    shown = []
    for row in rows:
        text = column.texts[column.codes[row]]
        shown.append(f"id {cells.ids[row]} ({text})")
    note = (
        f"The labels are read as classes. The rows that hold several, {len(rows):,} in all, are "
        f"not judged and keep their cells: {listing(shown, 10)}. If they are tags, give "
        "--task=tags."
    )
    if not single.form.has_lists:
        note += " If each is a class of its own, give --task=classes."
    return note
