"""The task of labels that are numbers. A label's value is a float."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optax
from jax import Array

from noisyjax.errors import InputError
from noisyjax.scoring.evidence import Evidence, Predictions
from noisyjax.scoring.learning.errors import NumberModel
from noisyjax.scoring.rescaling import rescaled
from noisyjax.scoring.wrong_numbers import score_numbers
from noisyjax.tasks import learners
from noisyjax.tasks.base import (
    UNLABELLED,
    Decoded,
    Match,
    ReadLabels,
    Recipe,
    RowLabels,
    Targets,
    Task,
    Words,
)
from noisyjax.tasks.cells import LabelCells, LabelColumn
from noisyjax.tasks.learners import DefaultLearners, Learner, TargetLearner
from noisyjax.tasks.numbers.form import NumberForm
from noisyjax.tasks.numbers.form import read_typed as read_typed_numbers
from noisyjax.tasks.numbers.parts import spell_number
from noisyjax.tasks.numbers.reading import read_numbers
from noisyjax.tasks.numbers.recognition import holds_measurements

_HUBER_DELTA = 0.1  # On the scale of the targets, the loss is linear past this residual.
_SQUASHED_FROM = 3.0  # Median deviations from the median, past which a target is squashed.
# Such as 4, -4.5, .5 or 1e-3.
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_NO_UNIT = re.compile(r"[-+0-9.,]+")  # Such as -12,5, but not 12%.


class TargetScale(NamedTuple):
    """The scale on which models learn numbers.

    It is logarithmic if all labels are positive, and squashes far outliers with asinh.
    """

    is_logarithmic: bool
    centre: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray) -> "TargetScale":
        """Returns the scale for these distinct labels."""
        is_logarithmic = bool(values.min() > 0)
        if is_logarithmic:
            values = np.log(values)
        centre = np.median(values)
        median_deviation = np.median(abs(values - centre))
        return cls(is_logarithmic, centre, spread=_SQUASHED_FROM * median_deviation)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Brings labels onto the scale. asinh is linear near the centre, and squashes outliers."""
        if self.is_logarithmic:
            values = np.log(values)
        return 2 * np.arcsinh((values - self.centre) / self.spread)

    def back(self, scaled: np.ndarray) -> np.ndarray:
        """Undoes `forward`, within bounds that float32 can hold."""
        bounded = scaled.astype(float).clip(-40, 40)
        values = self.centre + self.spread * np.sinh(bounded / 2)
        if self.is_logarithmic:
            return np.exp(values.clip(max=80))  # float32 ends near e^88.
        return values


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Numbers(Task):
    """One number for each row.

    Attributes:
        form: How the column writes its numbers.
        is_text: Whether most of its cells are text. A workbook may have a few words among numbers.
    """

    form: NumberForm = dataclasses.field(default_factory=NumberForm)
    is_text: bool = False

    name = "number"
    words = Words(
        labels_are="look continuous",
        edit="Type a number…",
        no_label="No valid number",
        editor_field="The right number",
        each_label="each label is a number",
        details="expected",
    )
    # A number has finer detail than a class. A wild one drags its neighbours' predictions along.
    recipe = Recipe(steps_per_root_row=40, jitters=(0.03, 0.3), drops_outliers=True)
    predicts_probabilities = False

    # Reading a column of labels, and writing it back.

    @classmethod
    def recognise(cls, cells: LabelCells) -> Match:
        if len(cells.columns) > 1:
            return Match.NO
        return holds_measurements(cells.columns[0])

    @classmethod
    def read(
        cls, cells: LabelCells, others: Mapping[str, LabelCells], *, is_named: bool
    ) -> ReadLabels:
        numbers = read_numbers(cells)
        column = cells.columns[0]
        is_labelled = np.isfinite(numbers.values)
        if not is_labelled.any():
            raise InputError(f"{cells.what} is empty in every row.")
        empty_task = cls(
            names=(), values=np.zeros(0), form=numbers.form, is_text=_is_mostly_text(column)
        )
        value_of_cell = numbers.values + 0.0  # Adding zero turns -0.0 into 0.0.
        # The distinct values become the task's labels, and each cell gets its place among them.
        task, label_of_cell = empty_task.with_row_values(value_of_cell, is_labelled)
        return ReadLabels(task, label_of_cell[column.codes], notes=numbers.notes)

    def write(
        self, cells: LabelCells, rows: np.ndarray, labels: Sequence[Any], decided: np.ndarray
    ) -> list[list[Any]]:
        new_cells = [None if label is None else self._cell(label) for label in labels]
        return [[cell] for cell in new_cells]  # There is one column.

    def _cell(self, label: float) -> str | int | float:
        """Returns the cell that has this number: as text if the column holds text."""
        if self.is_text:
            return self.show(label)
        return json.loads(spell_number(label))  # A whole number becomes an integer.

    def read_typed(self, source: str, texts: Sequence[str], *, are_plain: bool) -> list[str]:
        """Returns the names of typed numbers, which are read in the column's form.

        `are_plain` says that a program wrote the texts, with no regard for the column's form. Then
        27.935 has a decimal point, and 0.33 means 33%.
        """
        name_of: dict[str, str] = {}
        if are_plain:
            plain_texts = [text for text in texts if _PLAIN_NUMBER.fullmatch(text)]
            name_of = {text: self._name_of_plain(text) for text in plain_texts}

        typed = [text for text in texts if text not in name_of]
        for text in typed:
            if self.form.per_cent and _NO_UNIT.fullmatch(text):
                raise InputError(
                    f"{source} has the label {text!r}, which may be a per cent or a fraction. "
                    f"Write it with its sign, as in {self.form.write('0.125')!r}."
                )
        typed_names = read_typed_numbers(f"The label of {source}", typed, self.form)
        for text, name in zip(typed, typed_names, strict=True):
            if name is None:
                raise InputError(f"{source} has the label {text!r}, which is no number.")
            name_of[text] = name
        return [name_of[text] for text in texts]

    def _name_of_plain(self, text: str) -> str:
        """Returns the name of a number that a program wrote, such as 0.33."""
        value = float(text)
        if self.form.per_cent:
            # A program that divides by 100 leaves an error, as in 4.4030000000000005.
            value = float(f"{value:.15g}")
        return spell_number(value)

    @property
    def is_per_cent(self) -> bool:
        return self.form.per_cent

    # The distinct labels.

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("prediction",)

    def describe(self) -> str:
        return "numbers"

    def name_of(self, value: Any) -> str:
        return spell_number(value)

    def typed_labels(self, names: Sequence[str]) -> np.ndarray:
        return np.array(names, float)

    # Models of the labels.

    @functools.cached_property
    def _scale(self) -> TargetScale:
        return TargetScale.of(self.values)

    def targets(self, labels: RowLabels) -> Targets:
        scaled_values = self._scale.forward(self.values)
        return Targets(labels.y, scaled_values.astype(np.float32))

    @staticmethod
    def loss(outputs: Array, targets: Array) -> Array:
        """Returns Huber's loss, which a few wild numbers hardly move."""
        return optax.huber_loss(outputs[:, 0], targets, delta=_HUBER_DELTA) / _HUBER_DELTA

    def from_targets(self, predicted: np.ndarray) -> np.ndarray:
        return self._scale.back(predicted)

    def default_learners(self, labels: RowLabels, seed: int) -> DefaultLearners:
        trees = learners.trees_per_halving(len(labels.y))
        learner = functools.partial(
            TargetLearner,
            y=labels.y,
            table=self._scale.forward(self.values)[:, None],
            from_targets=self.from_targets,
        )
        return DefaultLearners(
            boosted_trees=learner(lambda: learners.boosted_regressor(seed)),
            forest=learner(lambda: learners.forest_regressor(trees, seed)),
            linear_model=learner(lambda: learners.linear_regressor(seed)),
        )

    def users_learner(self, model: Any, labels: RowLabels, typed_labels: np.ndarray) -> Learner:
        """Returns the user's regressor as a learner. It is fitted to the unscaled numbers."""
        from sklearn.base import is_classifier

        if is_classifier(model):
            name = type(model).__name__
            raise InputError(f"The labels are numbers, but the model {name} is no regressor.")
        return TargetLearner(lambda: learners.fresh_copy(model), labels.y, self.values[:, None])

    def match_header(self, source: str, header: Sequence[str]) -> list[int]:
        """Returns the only output, whatever the name of the column of predictions."""
        return [0]

    def rescale_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        numbers = rescaled(predictions[:, 0], self._numbers(y))
        return None if numbers is None else numbers[:, None]

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        """Returns [N]: each row's label, or NaN if it has none."""
        return np.where(y == UNLABELLED, np.nan, self.values[y])

    # A saved model of the labels.

    def values_of(self, names: np.ndarray) -> np.ndarray:
        return np.array(names, float)

    def stand_ins(self, evidence: Evidence) -> np.ndarray:
        """Returns [N]: the suggestions, on which a saved model trains in place of doubted labels.

        Leaving the doubted rows out instead could lose a whole group of rows.
        """
        return evidence.suggestion

    def decoding(self) -> dict[str, Any]:
        """Returns what `decode` needs, in plain Python types, for a saved model's JSON file."""
        scale = self._scale
        plain_scale = TargetScale(scale.is_logarithmic, float(scale.centre), float(scale.spread))
        label_range = [float(self.values.min()), float(self.values.max())]
        return {"scale": plain_scale._asdict(), "range": label_range}

    @classmethod
    def decode(cls, decoding: Mapping[str, Any], activated: np.ndarray) -> Decoded:
        """Keeps each number within the range of the training labels."""
        scale = TargetScale(**decoding["scale"])
        numbers = scale.back(activated[:, 0])
        lowest, highest = decoding["range"]
        return Decoded(numbers.clip(lowest, highest), probability=None)

    # Judging the labels, and showing the results.

    def score(self, predictions: Predictions, labels: RowLabels) -> Evidence:
        return score_numbers(predictions, self._numbers(labels.y), labels.source)

    def review_model(
        self, prior: Evidence, labels: RowLabels, features: np.ndarray, expected: np.ndarray | None
    ) -> NumberModel:
        return NumberModel(prior, self._numbers(labels.y), features)

    def magnitudes(self, y: np.ndarray) -> np.ndarray:
        return abs(self._numbers(y))

    def show(self, label: Any) -> str:
        return self.form.write(spell_number(label))

    def show_row(self, row: Mapping[str, Any]) -> dict[str, str]:
        shown = {}
        for key in ("given_label", "suggested_label"):
            if row[key] != "":
                shown[key] = self.show(row[key])
        if row["predicted"]:  # The suggestion is the model's prediction, and no exact repair.
            shown["suggested_label"] = f"predicted: {shown['suggested_label']}"
        low = self.show(float(f"{row['expected_low']:.4g}"))  # To four digits, with no exponent.
        high = self.show(float(f"{row['expected_high']:.4g}"))
        return shown | {"expected": f"{low} to {high}"}

    def page_data(self) -> dict[str, Any]:
        return super().page_data() | {"numberForm": self.form._asdict()}


def _is_mostly_text(column: LabelColumn) -> bool:
    is_text = np.array([isinstance(cell, str) for cell in column.cells], bool)
    is_filled = np.array([cell is not None for cell in column.cells], bool)
    text_rows = column.counts[is_text].sum()
    filled_rows = column.counts[is_filled].sum()
    return bool(text_rows > filled_rows / 2)
