"""The task of labels that are sets of K tags. A label's value is a vector [K] of bool."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax
import scipy
from jax import Array

from noisyjax.errors import InputError
from noisyjax.scoring.assumptions import FLOOR
from noisyjax.scoring.evidence import Evidence, Predictions
from noisyjax.scoring.wrong_tags import pool_tags, score_tags
from noisyjax.tasks import learners
from noisyjax.tasks.base import (
    NO_TAGS_CELL,
    UNLABELLED,
    Decoded,
    Match,
    ReadLabels,
    Recipe,
    RowLabels,
    Targets,
    Task,
    Words,
    check_probabilities,
)
from noisyjax.tasks.cells import LabelCells
from noisyjax.tasks.learners import DefaultLearners, Fold, Learner, TargetLearner
from noisyjax.tasks.lists.list_form import ListForm, SplitCells, split_cells
from noisyjax.tasks.lists.list_text import UNKNOWN, YES, item_of, parse_list
from noisyjax.tasks.lists.separators import JOINING_MARKS, split_at
from noisyjax.tasks.spellings import match_typed, merge_spellings, respell
from noisyjax.tasks.tags.names import check_tag, join_tags, sorted_tags, tag_matrix, tags_in
from noisyjax.tasks.tags.recognition import holds_tags
from noisyjax.tasks.tags.ticks import (
    TickColumn,
    TickForm,
    check_not_ragged,
    columns_of_lists,
    columns_of_table,
    find_tick_form,
)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Tags(Task):
    """Any number of tags for each row.

    Attributes:
        tags: [K], their names.
        list_form: How a single column writes them.
        tick_form: How their ticks are written, if each tag has a column or a place in every list.
    """

    tags: tuple[str, ...]
    list_form: ListForm = dataclasses.field(default_factory=ListForm)
    tick_form: TickForm | None = None

    name = "tags"
    words = Words(
        labels_are="hold tags",
        edit="Tick the tags…",
        no_label="No tags",
        editor_field="Search the tags",
        category="tag",
        changes="Tags that the flags would change",
        change_columns=("removed", "added"),
    )
    recipe = Recipe(steps_per_root_row=20, jitters=(0.1, 0.6, 1.1))
    reads_abstentions = False

    # Reading a column of labels, and writing it back.

    @classmethod
    def recognise(cls, cells: LabelCells) -> Match:
        if len(cells.columns) > 1:
            return Match.YES
        if cells.columns[0].is_mostly_numbers:
            return Match.NO
        return holds_tags(cells.columns[0])

    @classmethod
    def read(
        cls, cells: LabelCells, others: Mapping[str, LabelCells], *, is_named: bool
    ) -> ReadLabels:
        if len(cells.columns) > 1:
            labels = cls._read_ticks(cells.what, columns_of_table(cells.columns), ListForm())
        else:
            split = split_cells(cells.columns[0])
            if split.form.holds_ticks:
                columns = columns_of_lists(split, split.form.width)
                labels = cls._read_ticks(cells.what, columns, split.form)
            else:
                labels = cls._read_sets(cells.what, split)
        if not labels.task.names:
            raise InputError(f"{cells.what} is empty in every row.")
        return labels

    @classmethod
    def _read_ticks(cls, what: str, columns: list[TickColumn], list_form: ListForm) -> ReadLabels:
        """Reads tags that each have a column, or a place in every list."""
        form = find_tick_form(what, columns)
        ticks = form.read(columns)
        no_values = ticks.has_tag[:0]  # [0, K]. The task gets its labels from the rows, below.
        empty_task = cls(
            names=(), values=no_values, tags=form.tags, list_form=list_form, tick_form=form
        )
        task, y = empty_task.with_row_values(ticks.has_tag, ticks.is_labelled)
        return ReadLabels(task, y, notes=ticks.notes, unknown=ticks.unknown)

    @classmethod
    def _read_sets(cls, what: str, split: SplitCells) -> ReadLabels:
        """Reads cells that name their tags."""
        check_not_ragged(what, split)
        # There is a set for each distinct cell, and not for each row.
        written_sets = [[] if items is None else items for items in split.items]
        row_counts: collections.Counter[str] = collections.Counter()  # Of each tag, as written.
        for items, rows_with_cell in zip(written_sets, split.counts.tolist(), strict=True):
            distinct_tags = dict.fromkeys(items)
            for tag in distinct_tags:
                row_counts[tag] += rows_with_cell
        for tag in row_counts:
            check_tag(tag)
        spelling_of, notes = merge_spellings(row_counts)

        tags = tuple(sorted_tags(spelling_of.values()))
        respelled_sets = []
        for items in written_sets:
            respelled_sets.append([spelling_of[item] for item in items])
        has_tag = tag_matrix(respelled_sets, tags)
        is_labelled = np.array([items is not None for items in split.items], bool)
        no_values = has_tag[:0]  # [0, K]. The task gets its labels from the cells, below.
        empty_task = cls(names=(), values=no_values, tags=tags, list_form=split.form)
        task, label_of_cell = empty_task.with_row_values(has_tag, is_labelled)
        cell_of_row = split.codes
        return ReadLabels(task, label_of_cell[cell_of_row], notes=[*notes, *split.notes])

    def write(
        self, cells: LabelCells, rows: np.ndarray, labels: Sequence[Any], decided: np.ndarray
    ) -> list[list[Any]]:
        if self.tick_form is None:
            new_cells = [[self.list_form.write(tags_in(label))] for label in labels]
        else:
            new_cells = self._write_ticks(self.tick_form, cells, rows, labels, decided)
        for place, label in enumerate(labels):
            if label is None:
                new_cells[place] = [None] * len(cells.columns)
        return new_cells

    def _write_ticks(
        self,
        form: TickForm,
        cells: LabelCells,
        rows: np.ndarray,
        labels: Sequence[Any],
        decided: np.ndarray,
    ) -> list[list[Any]]:
        """Does the work of `write` for tags that each have a column, or a place in every list."""
        # A tag that occurs only among the votes has no column, and cannot be written.
        sets = [set(form.tags).intersection(tags_in(label)) for label in labels]
        has_tag = tag_matrix(sets, form.tags)
        ticks_are_in_lists = self.list_form.holds_ticks
        if not ticks_are_in_lists:
            columns = columns_of_table(cells.columns)
            return form.write(columns, rows, has_tag, decided).tolist()
        split = split_cells(cells.columns[0])
        columns = columns_of_lists(split, self.list_form.width)
        lists = form.write(columns, rows, has_tag, decided).tolist()
        return [[self._list_of_ticks(ticks)] for ticks in lists]

    def _list_of_ticks(self, ticks: list[Any]) -> Any:
        """Returns the cell that lists one row's ticks, or None if all of them are missing."""
        if all(tick is None for tick in ticks):
            return None
        return self.list_form.write(ticks)

    def read_typed(self, source: str, texts: Sequence[str], *, are_plain: bool) -> list[str]:
        names = []
        for text in texts:
            tags = match_typed(source, self._split_typed(text), self.tags)
            names.append(join_tags(tags))
        return names

    def _split_typed(self, text: str) -> list[str]:
        """Returns the tags that a person typed, as "calm;sad", "['calm', 'sad']" or "calm, sad"."""
        if text.lower() == NO_TAGS_CELL:
            return []
        parts_between_semicolons = tags_in(text)
        if all(part in self.tags for part in parts_between_semicolons):
            return parts_between_semicolons
        parsed = parse_list(text)
        if parsed is not None:
            return [item_of(token) for token in parsed.tokens]
        marks = [mark for mark in JOINING_MARKS if mark in text]
        first_mark = marks[0] if marks else None
        return split_at(text, first_mark)

    def read_answer(self, parts: Sequence[str]) -> str | None:
        """Returns the name of the set of tags that an annotation tool has stored as `parts`.

        It is None if one of them is not among the data's tags.
        """
        tags = respell(parts, self.tags)
        return join_tags(tags) if set(tags) <= set(self.tags) else None

    @property
    def no_label(self) -> str:
        """The name of the empty set of tags."""
        return ""

    # The distinct labels.

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.tags

    def describe(self) -> str:
        return f"{len(self.tags)} tags"

    def name_of(self, value: Any) -> str:
        present_tags = itertools.compress(self.tags, value)  # `value` is [K] bool.
        return join_tags(present_tags)

    def with_outputs_in_order(self, order: Sequence[str]) -> Self:
        """Returns the task with its tags in this order, or unchanged if `order` lacks one."""
        if any(tag not in order for tag in self.tags):
            return self
        tags = tuple(sorted(self.tags, key=order.index))
        places = [self.tags.index(tag) for tag in tags]
        return dataclasses.replace(self, tags=tags, values=self.values[:, places])

    # Models of the labels.

    def targets(self, labels: RowLabels) -> Targets:
        """Returns a table of YES, NO or UNKNOWN, with a row for each combination that occurs."""
        if labels.unknown is None:
            return Targets(labels.y, self.values.astype(np.int8))

        rows = np.flatnonzero(labels.is_labelled)
        has_tag = self.values[labels.y[rows]]
        unknown = labels.unknown[rows]
        # Rows get equal keys if they have the same tags, and leave the same ones unknown. The key
        # "calm;sad;;loud" says that a row has calm and sad, and that loud is unknown.
        keys = self.names_of(has_tag) + ";;" + self.names_of(unknown)
        _, first_rows, places = np.unique(keys, return_index=True, return_inverse=True)
        y = np.full(len(labels.y), UNLABELLED, np.int32)
        y[rows] = places
        table = np.where(unknown[first_rows], UNKNOWN, has_tag[first_rows])
        return Targets(y, table.astype(np.int8))

    @staticmethod
    def loss(outputs: Array, targets: Array) -> Array:
        """Returns the cross-entropy of a sigmoid for each tag, summed over the known ones."""
        losses = optax.sigmoid_binary_cross_entropy(outputs, targets == YES)
        return losses.sum(-1, where=targets != UNKNOWN)

    @staticmethod
    def activation(outputs: Array) -> Array:
        return jax.nn.sigmoid(outputs)

    def default_learners(self, labels: RowLabels, seed: int) -> DefaultLearners:
        rows = len(labels.y)
        trees = learners.trees_per_halving(rows)
        learner = functools.partial(TagLearner, targets=self.targets(labels))

        def boosted_trees() -> Any:
            return _for_each_tag(learners.boosted_classifier(rows, seed))

        return DefaultLearners(
            boosted_trees=learner(boosted_trees),
            # One forest fits all tags at once. Its mean of 0s and 1s serves as a probability.
            forest=learner(lambda: learners.forest_regressor(trees, seed)),
            linear_model=learner(lambda: _for_each_tag(learners.linear_classifier(seed))),
        )

    def users_learner(self, model: Any, labels: RowLabels, typed_labels: np.ndarray) -> Learner:
        learners.check_gives_probabilities(model)

        def build() -> Any:
            return _for_each_tag(learners.fresh_copy(model))

        return TagLearner(build, self.targets(labels))

    def check_predictions(self, source: str, predictions: np.ndarray) -> np.ndarray:
        check_probabilities(source, predictions)
        return predictions.clip(max=1)  # The check allows a rounding error above 1.

    # A saved model of the labels.

    def values_of(self, names: np.ndarray) -> np.ndarray:
        """Returns [n, K] bool. A tag that the data lack has no output, and is left out."""
        known_sets = [set(tags_in(name)) & set(self.tags) for name in names]
        return tag_matrix(known_sets, self.tags)

    def decoding(self) -> dict[str, Any]:
        return {"tags": list(self.tags)}

    @classmethod
    def decode(cls, decoding: Mapping[str, Any], activated: np.ndarray) -> Decoded:
        """Gives each row the tags that are more likely than not."""
        names = []
        for has_tag in activated > 0.5:
            likely_tags = itertools.compress(decoding["tags"], has_tag)
            names.append(join_tags(likely_tags) or NO_TAGS_CELL)
        p_each_tag_right = np.maximum(activated, 1 - activated)
        return Decoded(np.array(names, object), probability=p_each_tag_right.prod(axis=1))

    # Judging the labels.

    def score(self, predictions: Predictions, labels: RowLabels) -> Evidence:
        has_tag = self.values[labels.y]
        is_stated = _is_stated(labels, has_tag.shape)
        return score_tags(predictions, has_tag, is_stated, labels.is_labelled, labels.source)

    @property
    def voting(self) -> "TagVoting":
        return TagVoting(self)

    def repeating_labels(self, y: np.ndarray) -> np.ndarray:
        """Returns [N]: a number that rows with the same set of tags share."""
        return y

    def overturns(self, labels: RowLabels, rows: np.ndarray, checked: np.ndarray) -> np.ndarray:
        """Returns [R] bool: whether each checked set differs from its label in a known tag."""
        checked_has_tag = tag_matrix([tags_in(name) for name in checked], self.tags)
        if labels.unknown is not None:
            # A label holds False for an unknown tag. With False here too, that tag cannot differ.
            checked_has_tag &= ~labels.unknown[rows]
        label_has_tag = self.values[labels.y[rows]]
        return (checked_has_tag != label_has_tag).any(axis=1)

    # Showing the results.

    def change(self, old: str | None, new: str) -> tuple[str, str]:
        """Returns the tags that are removed, and those that are added."""
        old_tags = set(tags_in(old))
        new_tags = set(tags_in(new))
        return join_tags(old_tags - new_tags), join_tags(new_tags - old_tags)

    def memberships(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_labelled = y != UNLABELLED
        has_tag = self.values[y] & is_labelled[:, None]  # [N, K]
        rows, tags = np.nonzero(has_tag)
        return rows, tags

    def has_output(self, values: np.ndarray, output: int) -> np.ndarray:
        return values[:, output].astype(bool)

    def show_row(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Returns the label's tags, and in place of the suggested ones only those that change."""
        given = row["given_label"]
        shown_given = ", ".join(tags_in(given)) or NO_TAGS_CELL
        removed, added = self.change(given, row["suggested_label"])
        changes = [f"add {tag}" for tag in tags_in(added)]
        changes += [f"remove {tag}" for tag in tags_in(removed)]
        shown_suggestion = ", ".join(changes) if changes else shown_given
        return {"given_label": shown_given, "suggested_label": shown_suggestion}

    def page_data(self) -> dict[str, Any]:
        return super().page_data() | {"classes": self.tags}


class TagLearner(NamedTuple):
    """The `Learner` of tags. No estimator is fitted to a tag that is unknown."""

    build: Callable[[], Any]
    targets: Targets

    def predict_held_out(self, fold: Fold) -> np.ndarray:
        """Returns the probability of each tag."""
        y = self.targets.y
        table = self.targets.table.astype(int)  # [distinct labels, K], of YES, NO or UNKNOWN.
        if not (table == UNKNOWN).any():
            return TargetLearner(self.build, y, table).predict_held_out(fold)

        # Each tag is fitted alone, to the rows in which it is known.
        columns = []
        for ticks in table.T:  # What each distinct label says of one tag.
            training_ticks = ticks[y[fold.training_rows]]
            is_known = training_ticks != UNKNOWN
            rows = fold.training_rows[is_known]
            seen_ticks = np.unique(training_ticks[is_known])
            if len(seen_ticks) == 2:
                learner = TargetLearner(self.build, y, ticks[:, None])
                probabilities = learner.predict_held_out(fold._replace(training_rows=rows))
                columns.append(probabilities[:, 0])
            else:  # All of those rows agree, or there are none.
                probability = seen_ticks[0] if len(seen_ticks) else 0.5  # YES is 1, and NO is 0.
                columns.append(np.full(len(fold.held_out_rows), probability))
        return np.column_stack(columns)


@dataclasses.dataclass(frozen=True)
class TagVoting:
    """The `Voting` of tags: each tag is an item, whose answers are absent and present."""

    task: Tags
    answer_names = ("no tag", "a tag")

    def with_voted_labels(
        self, source: str, voted: Sequence[str], votes: np.ndarray, row_labels: np.ndarray
    ) -> tuple[Task, tuple[str, ...], list[str]]:
        """Adds the tags that only votes have, after the data's own."""
        task = self.task
        voted_sets = [respell(tags_in(name), task.tags) for name in voted]
        voted_tags = set(itertools.chain.from_iterable(voted_sets))
        new_tags = sorted_tags(voted_tags - set(task.tags))
        values = np.pad(task.values, ((0, 0), (0, len(new_tags))))  # A False column for each.
        task = dataclasses.replace(task, tags=(*task.tags, *new_tags), values=values)
        respelled_names = tuple(join_tags(tags) for tags in voted_sets)
        notes: list[str] = []
        return task, respelled_names, notes

    def answers_of(self, names: np.ndarray) -> np.ndarray:
        has_tag = tag_matrix([tags_in(name) for name in names], self.task.tags)
        is_missing = np.array([name is None for name in names], bool)
        return np.where(is_missing[:, None], UNLABELLED, has_tag)

    def values_of(self, answers: np.ndarray) -> np.ndarray:
        return answers == YES

    def by_answer(self, predicted: np.ndarray) -> np.ndarray:
        present = predicted.clip(0, 1)  # A forest's mean may be a rounding error outside.
        return np.stack([1 - present, present], axis=-1)

    def logits_from_features(
        self, predictions: Predictions, labels: RowLabels
    ) -> np.ndarray | None:
        has_tag = self.task.values[labels.y]
        is_stated = _is_stated(labels, has_tag.shape)
        # A row's other tags must not help to predict a tag. They come from the votes, which would
        # then be counted twice.
        pool = pool_tags(
            predictions.values, has_tag, is_stated, labels.is_labelled, use_other_tags=False
        )
        return _absent_and_present(pool.logits) if pool.informative else None

    def logits_without_features(self, vote_answers: np.ndarray, rows: int) -> np.ndarray:
        """Gives each tag its own frequency among the votes as its prior."""
        frequency = vote_answers.mean(0).clip(FLOOR, 1 - FLOOR)
        tag_logits = np.tile(scipy.special.logit(frequency), (rows, 1))  # [N, K]
        return _absent_and_present(tag_logits)

    def top_two(self, log_posterior: np.ndarray) -> None:
        """Returns None: a set of tags has no top two classes."""


def _absent_and_present(tag_logits: np.ndarray) -> np.ndarray:
    """Turns the tags' logits [N, K] into those of the two answers, [N * K, 2]."""
    present = tag_logits.ravel()
    absent = np.zeros(len(present))  # Since softmax([0, x]) is [1 - sigmoid(x), sigmoid(x)].
    return np.column_stack([absent, present])


def _is_stated(labels: RowLabels, shape: tuple[int, ...]) -> np.ndarray:
    """Returns [N, K] bool: the tags of which a label says yes or no."""
    return np.ones(shape, bool) if labels.unknown is None else ~labels.unknown


def _for_each_tag(classifier: Any) -> Any:
    """Returns a classifier that fits a copy of this one to each column of a 0/1 array."""
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.multioutput import ClassifierChain, MultiOutputClassifier

    if isinstance(classifier, MultiOutputClassifier | ClassifierChain):
        classifier = classifier.estimator  # The wrapper below replaces the user's own.
    return OneVsRestClassifier(classifier)
