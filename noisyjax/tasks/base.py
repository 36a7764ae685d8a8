"""`Task`: all that the rest of noisyjax knows of a kind of label.

A task object holds the L distinct labels of one data set, each in two forms:

- Its value, which the mathematics uses: a class number, a 0/1 vector of tags, or a float.
- Its name, which people and files use: "cat", "calm;sad" or "12.5". Equal values have one name.

A row's label is its place `y` among those L, or `UNLABELLED`. So `task.values[y]` has each row's
value. The object also remembers how the user's column writes labels, to write corrections alike.
"""

import abc
import dataclasses
import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from jax import Array

from noisyjax.core.ambiguity import TopTwo
from noisyjax.errors import InputError
from noisyjax.scoring.evidence import Evidence, Predictions
from noisyjax.scoring.learning.errors import ErrorModel
from noisyjax.scoring.learning.teaching import ReviewModel
from noisyjax.scoring.learning.true_answers import AnswerModel
from noisyjax.tasks.cells import LabelCells, LabelColumn
from noisyjax.tasks.learners import DefaultLearners, Learner
from noisyjax.tasks.spellings import match_classes

UNLABELLED = -1
# What a person writes as the label of a row that should have none.
NO_CLASS_CELL = "(none of these)"
# What stands for the label whose name is empty, the empty set of tags, since an empty cell cannot.
NO_TAGS_CELL = "(no tags)"
PROBABILITY_TOLERANCE = 0.025  # A user's probabilities may have been rounded when they were saved.


class Match(enum.Enum):
    """Whether a column of labels is of some task."""

    NO = enum.auto()
    MAYBE = enum.auto()  # The user must say.
    YES = enum.auto()


class RowLabels(NamedTuple):
    """The labels of N rows."""

    y: np.ndarray  # [N], places among the task's labels, or UNLABELLED.
    # [N, outputs] bool: the parts that a label leaves open, such as a tag of -1. None if none does.
    unknown: np.ndarray | None = None
    # [N] bool: the cell is filled, but is no label. It stays, unless a person decides the row.
    is_odd: np.ndarray | None = None
    source: np.ndarray | None = None  # [N], a number for who or what gave each label, if known.

    @property
    def is_labelled(self) -> np.ndarray:
        """[N] bool: the rows that have a label."""
        return self.y != UNLABELLED


class ReadLabels(NamedTuple):
    """What `Task.read` makes of the cells of N rows."""

    task: "Task"
    y: np.ndarray  # [N] int32
    notes: Sequence[str] = ()  # For the user, on how the cells were read.
    others: Mapping[str, np.ndarray] = {}  # The `y` of any true labels and test labels.
    unknown: np.ndarray | None = None  # As in `RowLabels`.
    is_odd: np.ndarray | None = None  # As in `RowLabels`.
    # Whether each cell is its label as it stands. A correction can then be another row's cell, and
    # labels keep the cells' type. Otherwise `Task.write` makes the cells of corrections.
    cells_are_labels: bool = False
    marks_unlabelled: bool = False  # Whether each row with no label says so, with -1.


class Targets(NamedTuple):
    """What a model is fitted to. The target of a row is `table[y]`."""

    y: np.ndarray  # [N], or UNLABELLED.
    table: np.ndarray


class Decoded(NamedTuple):
    """What a saved model predicts for n rows."""

    labels: np.ndarray  # [n]
    probability: np.ndarray | None  # [n], that each is right. A number has none.


class Recipe(NamedTuple):
    """How the audit's default networks train on plain features."""

    steps_per_root_row: int  # The steps are this times sqrt(rows), so few rows get more epochs.
    # The ensemble has a network for each strength of noise on the inputs. Noise keeps a network
    # from memorising wrong labels, but blurs fine boundaries. The held-out labels weigh the
    # networks.
    jitters: tuple[float | None, ...]
    most_speedup: float = 1.0  # On a large table, the learning rate rises by up to this factor.
    # Whether a first, rough model finds the wild labels, so that the others can train without them.
    drops_outliers: bool = False


class Words(NamedTuple):
    """What messages and the review page say of a task."""

    labels_are: str  # It completes "The labels of houses.csv ...".
    edit: str  # On the button that opens the editor.
    no_label: str  # On the button that takes a row's label away.
    editor_field: str  # The label of the editor's text field.
    each_label: str = ""  # What the command says of the labels, if it has no classes to list.
    category: str = ""  # What the page groups suspect rows by, if anything.
    details: str = ""  # The heading of the column that says what the model expects, if any.
    changes: str = ""  # The heading of the table of the commonest changes.
    change_columns: tuple[str, str] = ("given label", "suggested")


class Voting(Protocol):
    """How several annotators' votes bear on a task's labels.

    A label is made of I items, each with one of C answers, as `scoring/consensus.py` describes.
    """

    @property
    def answer_names(self) -> tuple[str, ...]:
        """What tables call the C answers."""

    def with_voted_labels(
        self, source: str, voted: Sequence[str], votes: np.ndarray, row_labels: np.ndarray
    ) -> tuple["Task", tuple[str, ...], list[str]]:
        """Reconciles the labels that were voted for with the data's own.

        Args:
            source: What messages call the votes.
            voted: The distinct names among the votes.
            votes: [V], each vote's place among them.
            row_labels: [V], the label `y` of the row that each vote is on.

        Returns:
            The task, with any classes or tags added that occur only in votes; the names `voted`, as
            that task spells them; and notes for the user.
        """

    def answers_of(self, names: np.ndarray) -> np.ndarray:
        """Returns [n, I]: the answers of the labels of these names, and -1 for None."""

    def values_of(self, answers: np.ndarray) -> np.ndarray:
        """Returns the values of the labels that have these answers [n, I]."""

    def by_answer(self, predicted: np.ndarray) -> np.ndarray:
        """Turns a model's probabilities [N, outputs] into those of the answers, [N, I, C]."""

    def logits_from_features(
        self, predictions: Predictions, labels: RowLabels
    ) -> np.ndarray | None:
        """Returns [N * I, C]: what the features alone say, or None if they say nothing."""

    def logits_without_features(self, vote_answers: np.ndarray, rows: int) -> np.ndarray | None:
        """Returns [N * I, C]: a prior for each item, from the votes [V, I] alone.

        It is None if one prior serves all items.
        """

    def top_two(self, log_posterior: np.ndarray) -> TopTwo | None:
        """Returns each row's two most probable classes, if the labels are classes."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Task(abc.ABC):
    """A kind of label, and the distinct labels of one data set.

    A subclass sets the class variables and writes the abstract methods. The other methods are
    right as they stand for labels with no special structure.

    Attributes:
        names: [L], the name of each distinct label.
        values: [L, ...], its value.
    """

    names: tuple[str, ...]
    values: np.ndarray

    name: ClassVar[str]  # As `--task` takes it.
    words: ClassVar[Words]
    recipe: ClassVar[Recipe]
    # Whether noise in these labels is a matrix Q[label, true]. The methods of `fit` and of the
    # sweep need that, and the audit's networks then learn Q as they train.
    has_transition_matrix: ClassVar[bool] = False
    predicts_probabilities: ClassVar[bool] = True  # Whether that is what `activation` returns.
    reads_abstentions: ClassVar[bool] = True  # Whether a vote such as -1 may stand for no vote.

    # Reading a column of labels, and writing it back.

    @classmethod
    @abc.abstractmethod
    def recognise(cls, cells: LabelCells) -> Match:
        """Returns whether the labels look like this task's. It is asked if no task is named."""

    @classmethod
    @abc.abstractmethod
    def read(
        cls, cells: LabelCells, others: Mapping[str, LabelCells], *, is_named: bool
    ) -> ReadLabels:
        """Returns the task and each row's label, or refuses the cells with an `InputError`.

        Args:
            cells: The labels to train on or to audit.
            others: Any true labels and test labels, as `y_clean` and `y_test`. The audit uses
                neither, so a task may ignore them.
            is_named: Whether the user or the file has named this task, which settles some doubts.
        """

    @abc.abstractmethod
    def write(
        self, cells: LabelCells, rows: np.ndarray, labels: Sequence[Any], decided: np.ndarray
    ) -> list[list[Any]]:
        """Returns the cells that give R rows new labels: for each row, a cell for each column.

        Args:
            cells: The columns as they are.
            rows: [R], the rows that change.
            labels: [R], their new labels as `typed_labels` gives them, or None for no label.
            decided: [R] bool, whether a person chose each.
        """

    @abc.abstractmethod
    def read_typed(self, source: str, texts: Sequence[str], *, are_plain: bool) -> list[str]:
        """Returns the names of labels that a person typed in the file `source`, or refuses them.

        `are_plain` says that a program wrote the texts. Numbers then have their plain form, such
        as 0.33, even if the user's column writes 33%.
        """

    def read_answer(self, parts: Sequence[str]) -> str | None:
        """Returns the name of the label that an annotation tool has stored, or None if unreadable.

        The tool stores a label as a list of `parts`. By default a label has exactly one.
        """
        if len(parts) != 1:
            return None
        try:
            [name] = self.read_typed(source="", texts=parts, are_plain=True)
        except InputError:
            return None
        return name

    @property
    def no_label(self) -> str:
        """The name that a row gets if a person takes its label away."""
        return NO_CLASS_CELL

    @property
    def is_per_cent(self) -> bool:
        """Whether the column writes per cents, of which the values are the fractions."""
        return False

    # The distinct labels.

    @property
    @abc.abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """A name for each output of a model of these labels."""

    @abc.abstractmethod
    def describe(self) -> str:
        """Returns a few words on the labels, such as "3 classes"."""

    @abc.abstractmethod
    def name_of(self, value: Any) -> str:
        """Returns the one spelling of a label, which need not be among the data's."""

    def names_of(self, values: np.ndarray) -> np.ndarray:
        """Returns [n]: the names of values [n, ...]."""
        distinct, places = _distinct(values)
        distinct_names = np.array([self.name_of(value) for value in distinct], object)
        return distinct_names[places]

    def typed_labels(self, names: Sequence[str]) -> np.ndarray:
        """Returns the labels of these names as the results show them: by default, as text."""
        return np.array(names, object)

    def with_row_values(
        self, values: np.ndarray, is_labelled: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Returns the task whose labels are those of some rows [N, ...], and those rows' `y`.

        The labels are sorted by their names.
        """
        distinct, places = _distinct(values[is_labelled])
        names = np.array([self.name_of(value) for value in distinct], object)
        order = np.argsort(names, kind="stable")
        place_after_sorting = np.argsort(order)  # The inverse of the permutation `order`.
        y = np.full(len(values), UNLABELLED, np.int32)
        y[is_labelled] = place_after_sorting[places]
        return dataclasses.replace(self, names=tuple(names[order]), values=distinct[order]), y

    def with_labels(self, names: Sequence[str]) -> Self:
        """Returns the task that has only the labels of these names, in this order."""
        place_of = {name: place for place, name in enumerate(self.names)}
        places = [place_of[name] for name in names]
        return dataclasses.replace(self, names=tuple(names), values=self.values[places])

    def without_unused_outputs(self, used_names: Collection[str]) -> Self:
        """Returns the task without the outputs that no used label needs. By default all stay."""
        return self

    def with_outputs_in_order(self, order: Sequence[str]) -> Self:
        """Returns the task with its outputs in this order, or unchanged if `order` lacks one."""
        return self

    # Training models of the labels.

    def targets(self, labels: RowLabels) -> Targets:
        """Returns what networks are fitted to. The folds are balanced by its `y`."""
        return Targets(labels.y, self.values)

    @staticmethod
    def loss(outputs: Array, targets: Array) -> Array:
        """Returns the losses [B] of a network's outputs [B, outputs], given B rows of `targets`.

        A task that has a transition matrix needs none: its networks train by a method that learns
        Q.
        """
        raise NotImplementedError

    @staticmethod
    def activation(outputs: Array) -> Array:
        """Turns a network's outputs [B, outputs] into predictions of the targets."""
        return outputs

    def from_targets(self, predicted: np.ndarray) -> np.ndarray:
        """Brings predictions [n, outputs] back from the scale of the targets to that of `score`."""
        return predicted

    @abc.abstractmethod
    def default_learners(self, labels: RowLabels, seed: int) -> DefaultLearners:
        """Returns the estimators that may stand beside the audit's networks."""

    @abc.abstractmethod
    def users_learner(self, model: Any, labels: RowLabels, typed_labels: np.ndarray) -> Learner:
        """Returns the user's scikit-learn estimator as a learner, or refuses it.

        `typed_labels` [L] are the labels in the type in which the user gave them.
        """

    def misses(self, predictions: np.ndarray, labels: RowLabels) -> float:
        """Returns how far predictions [N, outputs] are from the labels, to compare two models."""
        label_values = self.values[labels.y].reshape(predictions.shape)
        distances = abs(predictions - label_values)
        is_known = labels.is_labelled[:, None]
        if labels.unknown is not None:
            is_known = is_known & ~labels.unknown
        return float(distances.mean(where=is_known))

    # A saved model of the labels.

    def values_of(self, names: np.ndarray) -> np.ndarray:
        """Returns the values of the labels of these names, which need not be among the data's."""
        raise NotImplementedError

    def stand_ins(self, evidence: Evidence) -> np.ndarray | None:
        """Returns values [N, ...] for a saved model to train on, in place of the doubted labels.

        By default it is None, and those rows are left out.
        """
        return None

    def decoding(self) -> dict[str, Any] | None:
        """Returns what `decode` needs of this task, as plain JSON values for a model's file.

        By default `decode` needs nothing. A task returns None if it has no use for `decode` at
        all, because each output stands for one of its labels.
        """
        return {}

    @classmethod
    def decode(cls, decoding: Mapping[str, Any], activated: np.ndarray) -> Decoded:
        """Returns the labels that a model predicts, from its `activation` [n, outputs]."""
        raise NotImplementedError

    # Predictions that the user gives in place of training.

    def match_header(self, source: str, header: Sequence[str]) -> list[int]:
        """Returns the output that each column of a table of predictions stands for."""
        what = f"The header of {source}, which must name the classes,"
        return match_classes(what, header, self.output_names)

    def check_predictions(self, source: str, predictions: np.ndarray) -> np.ndarray:
        """Returns predictions [N, outputs] as `score` takes them, or refuses them."""
        is_finite = np.isfinite(predictions).all(axis=1)
        if not is_finite.all():
            first_bad_row = is_finite.argmin()
            raise InputError(f"{source} has no number in row {first_bad_row}.")
        return predictions

    def rescale_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """Converts the user's predictions to the scale of `y`. Returns None if there is no need."""
        return None

    def prediction_warnings(
        self, predictions: np.ndarray, y: np.ndarray, honest_error: Callable[[], float] | None
    ) -> list[str]:
        """Returns reasons to distrust the user's own predictions [N, outputs] of the labels `y`.

        `honest_error()` is how often a quick model misses a label out of sample. It is None if the
        rows have no features.
        """
        return []

    # Judging the labels.

    @abc.abstractmethod
    def score(self, predictions: Predictions, labels: RowLabels) -> Evidence:
        """Applies the task's model of errors. The suggestions in the evidence are values."""

    def review_model(
        self, prior: Evidence, labels: RowLabels, features: np.ndarray, expected: np.ndarray | None
    ) -> ReviewModel:
        """Returns the model that learns from checked rows.

        Args:
            prior: The evidence that it corrects, from `as_prior`.
            labels: The labels of the N rows.
            features: [N, D], with a mean length of about 1.
            expected: [N, I, C], the probabilities of the answers, if the task has a `voting`.
        """
        voting = self.voting
        if voting is None or expected is None:
            return ErrorModel(prior=prior, features=features)
        # A row with no label has y = -1, and so takes the answers of the None at the end.
        names_then_none = np.array([*self.names, None], object)
        answers_by_label = voting.answers_of(names_then_none)  # [L + 1, I]
        return AnswerModel(
            prior=prior,
            expected=expected,
            label_answers=answers_by_label[labels.y],
            is_unknown=labels.unknown,
            features=features,
            answers_of=voting.answers_of,
            values_of=voting.values_of,
        )

    @property
    def voting(self) -> Voting | None:
        """How votes bear on the labels, or None if the task takes no votes."""
        return None

    def unusable_votes(self, votes: LabelColumn) -> np.ndarray:
        """Returns [V] bool: the votes that cannot be labels of this task, and count as missing."""
        return np.zeros(len(votes.codes), bool)

    def class_numbers(self, y: np.ndarray) -> np.ndarray | None:
        """Returns [N]: the class of each row, or None if the labels are not classes."""
        return None

    def repeating_labels(self, y: np.ndarray) -> np.ndarray | None:
        """Returns [N]: a number that rows of equal labels share, or None if few labels repeat."""
        return None

    def magnitudes(self, y: np.ndarray) -> np.ndarray | None:
        """Returns [N]: the size of each label or NaN, if labels are amounts that have a unit."""
        return None

    def overturns(self, labels: RowLabels, rows: np.ndarray, checked: np.ndarray) -> np.ndarray:
        """Returns [R] bool: whether each name in `checked` contradicts the label of its row.

        All of these `rows` have a label.
        """
        names = np.array(self.names, object)
        given_names = names[labels.y[rows]]
        return checked != given_names

    def label_warnings(self, y: np.ndarray) -> list[str]:
        """Returns what looks amiss in the labels themselves."""
        return []

    # Showing the results.

    def change(self, old: str | None, new: str) -> tuple[str | None, str]:
        """Returns what is removed and what is added when the label `new` replaces `old`.

        Suggestions that return the same pair count as the same change.
        """
        return old, new

    def memberships(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns two arrays, `rows` and `outputs`: row `rows[i]` has class or tag `outputs[i]`.

        The figures by class or tag are counted from these pairs. By default there are none.
        """
        return np.zeros(0, int), np.zeros(0, int)

    def has_output(self, values: np.ndarray, output: int) -> np.ndarray:
        """Returns [n] bool: the labels, given as values, that have this class or tag."""
        return np.zeros(len(values), bool)

    def show(self, label: Any) -> str:
        """Returns one of the `typed_labels` as the user's own column would write it."""
        return str(label)

    def show_row(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Returns the page's wording of a row of `labels.csv`, in which a missing cell is "".

        It may reword `given_label` and `suggested_label`, and add the text `expected`.
        """
        return {}

    def page_data(self) -> dict[str, Any]:
        """Returns what the page's editor needs, as plain JSON values.

        `classes` lists any classes or tags to choose from. If the labels are numbers, `numberForm`
        says how the user's column writes them.
        """
        return {"classes": (), "numberForm": None}


def check_probabilities(source: str, probabilities: np.ndarray) -> None:
    """Refuses an array [N, K] that has a value outside 0 to 1."""
    is_inside = (probabilities >= 0) & (probabilities <= 1 + PROBABILITY_TOLERANCE)
    if not is_inside.all():
        row, column = np.argwhere(~is_inside)[0]
        raise InputError(
            f"{source} has {probabilities[row, column]:g} in row {row}. Give probabilities from 0 "
            "to 1: apply a softmax to logits."
        )


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct ones of values [n, ...], and the place of each value among those."""
    if values.ndim == 1:
        return np.unique(values, return_inverse=True)
    keys = np.packbits(values, axis=1) if values.dtype == bool else values  # Bytes sort faster.
    _, first_rows, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return values[first_rows], places
