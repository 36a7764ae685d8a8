"""What checked rows teach about labels that have no fixed answers, such as numbers.

The regression of `regression.py` then has a single item, whose two answers are right and wrong.
"""

import dataclasses

import numpy as np
import scipy

from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.learning import regression
from noisyjax.scoring.learning.teaching import CheckedRows, Revision
from noisyjax.scoring.wrong_numbers import rounded_like

_FARTHEST = 3  # In standard deviations. A wild number must not rule the fit.
_SIZE_SCALE = 1 / 3  # It gives a number's three features together about a third of the weight.
_FEWEST_CORRECTIONS = 5
_PENALTIES = np.geomspace(0.01, 100, 9)  # Those among which the ridge regression chooses.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ErrorModel:
    """The `ReviewModel` that learns where labels are wrong, and leaves the suggestions as they are.

    Attributes:
        prior: The audit's evidence, from `as_prior`.
        features: [N, D], with a mean length of about 1.
    """

    prior: Evidence
    features: np.ndarray

    def revise(self, checked: CheckedRows, rows: np.ndarray) -> Revision:
        """Fits the model to `checked`, and returns what it then says of `rows`."""
        # A check teaches nothing here if the row's label is missing, or may have changed since.
        judged = checked.pick(checked.judges_label)
        # [n, 1, 2]: a single item, with the answers "right" and "wrong".
        is_true_answer = np.column_stack([~judged.wrong, judged.wrong])[:, None, :]
        design = self._design(judged.rows, judged.is_hand_picked)
        weights = regression.fit_weights(design, is_true_answer)

        log_posterior = regression.log_probabilities(self._design(rows), weights)  # [n, 1, 2]
        log_right = log_posterior[:, 0, 0]
        log_wrong = log_posterior[:, 0, 1]
        return Revision(
            log_odds=log_wrong - log_right,
            suggestion=self.prior.suggestion[rows],
            p_suggestion=self.prior.p_suggestion[rows],
            agrees=log_right > log_wrong,
        )

    def _design(
        self, rows: np.ndarray, is_hand_picked: np.ndarray | None = None
    ) -> regression.Design:
        """Returns the inputs of the regression.

        Its one item is whether the row's label is right. Every label claims to be, so `is_label`
        marks the answer "right" in every row. Two terms of the regression are switched off, by
        zeros or no features: the answer that the members expect, and what the label should be.
        """
        log_odds = self.prior.log_odds[rows]
        right_and_wrong = np.column_stack([-log_odds, log_odds])  # [n, 2], the log odds of each.
        log_posterior = scipy.special.log_expit(right_and_wrong)[:, None]  # [n, 1, 2]
        return regression.Design(
            log_posterior=log_posterior,
            log_expected=np.zeros_like(log_posterior),
            is_label=np.broadcast_to([True, False], log_posterior.shape),
            error_features=regression.error_features(self.features[rows], is_hand_picked),
            answer_features=np.zeros((len(rows), 0)),
        )


class NumberModel:
    """The `ReviewModel` of numbers. It also learns how far off the predicted suggestions are."""

    def __init__(self, prior: Evidence, labels: np.ndarray, features: np.ndarray) -> None:
        """Takes the evidence from `as_prior`, labels [N] with NaN for none, and features [N, D]."""
        self._prior = prior
        self._known_labels = labels[np.isfinite(labels)]
        self._labels = np.where(np.isfinite(labels), labels, prior.suggestion)
        # Errors may gather among high or low labels, on one side of the prediction, or at the ends.
        residuals = self._labels - prior.suggestion
        distances = abs(self._labels - np.median(self._known_labels))
        sizes = [_standardised(values) for values in (self._labels, residuals, distances)]
        size_features = _SIZE_SCALE * np.transpose(sizes)  # [N, 3]
        self._features = np.column_stack([size_features, features])

    def revise(self, checked: CheckedRows, rows: np.ndarray) -> Revision:
        """Fits the model to `checked`, and returns what it then says of `rows`."""
        revision = ErrorModel(prior=self._prior, features=self._features).revise(checked, rows)
        is_prediction = self._prior.is_prediction
        assert is_prediction is not None
        true_numbers = np.array([_as_number(true_label) for true_label in checked.names])
        # Only predicted suggestions teach and are adjusted. The repair of a decimal point is exact.
        is_correction = checked.wrong & is_prediction[checked.rows] & np.isfinite(true_numbers)
        corrected_rows = checked.rows[is_correction]
        if len(corrected_rows) < _FEWEST_CORRECTIONS:
            return revision

        residuals = true_numbers[is_correction] - self._prior.suggestion[corrected_rows]
        adjustments = _predict_by_ridge(
            self._features[corrected_rows], residuals, new_features=self._features[rows]
        )
        adjusted = rounded_like(revision.suggestion + adjustments, self._known_labels)
        # Corrections come from wrong labels, so they apply only where a label is disputed. A row
        # with no label is never disputed, since `_labels` holds its suggestion.
        is_disputed = self._labels[rows] != revision.suggestion
        is_adjusted = is_prediction[rows] & is_disputed
        return revision._replace(suggestion=np.where(is_adjusted, adjusted, revision.suggestion))


def _standardised(values: np.ndarray) -> np.ndarray:
    """Returns the values in mean deviations from their median, within bounds."""
    deviations = values - np.median(values)
    spread = abs(deviations).mean()
    if spread == 0:
        return deviations
    return np.clip(deviations / spread, -_FARTHEST, _FARTHEST)


def _as_number(name: str) -> float:
    """Returns the number that a label's name spells, or NaN if it spells none."""
    try:
        return float(name)
    except ValueError:
        return np.nan


def _predict_by_ridge(
    features: np.ndarray, targets: np.ndarray, new_features: np.ndarray
) -> np.ndarray:
    """Predicts the targets of new rows. It predicts 0 if that does better on left-out rows."""
    from sklearn.linear_model import RidgeCV  # It is slow to import.

    ridge = RidgeCV(alphas=_PENALTIES).fit(features, targets)
    left_out_squared_error = -ridge.best_score_
    if left_out_squared_error >= np.mean(targets**2):
        return np.zeros(len(new_features))
    return ridge.predict(new_features)
