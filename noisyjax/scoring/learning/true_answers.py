"""What checked rows teach about classes and tags: the true answer to each item of a label.

A class is one item, and a set of tags has an item for each tag. Shapes are written with I items to
a row and C answers to an item. An answer of -1 is none.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import scipy

from noisyjax.scoring.assumptions import FLOOR
from noisyjax.scoring.consensus import score_answers
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.learning import regression
from noisyjax.scoring.learning.teaching import CheckedRows, Revision

_CELLS_AT_ONCE = 2**21  # Rows times answers. It bounds the memory that many classes take.
_FOR_SUGGESTION = 0.5  # The suggestion is given this part of its probability outright.
_LEAST_PROBABILITY = 1e-12


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AnswerModel:
    """The `ReviewModel` of labels that are made of items.

    Attributes:
        prior: The audit's evidence, from `as_prior`.
        expected: [N, I, C], the probabilities that the members, or the votes, give the answers.
        label_answers: [N, I], each row's own label.
        is_unknown: [N, I] bool, the items that a label leaves open. None if it leaves none.
        features: [N, D], with a mean length of about 1.
        answers_of: Turns the names of labels [n] into answers [n, I].
        values_of: Turns answers [n, I] into the values that suggestions have.
    """

    prior: Evidence
    expected: np.ndarray
    label_answers: np.ndarray
    is_unknown: np.ndarray | None
    features: np.ndarray
    answers_of: Callable[[np.ndarray], np.ndarray]
    values_of: Callable[[np.ndarray], np.ndarray]

    def revise(self, checked: CheckedRows, rows: np.ndarray) -> Revision:
        """Fits the model to `checked`, and returns what it then says of `rows`."""
        true_answers = self.answers_of(checked.names)  # [n, I]
        is_label = self._is_label(checked.rows)  # [n, I, C]
        # A row that is of none of the classes may have any answer but its label's.
        has_no_answer = true_answers[..., None] < 0
        is_possible = np.where(has_no_answer, ~is_label, self._one_hot(true_answers))
        if self.is_unknown is not None:
            # An unknown item that the person left as it was is still unknown, and teaches nothing.
            is_unchanged = true_answers == self.label_answers[checked.rows]
            is_still_unknown = self.is_unknown[checked.rows] & is_unchanged  # [n, I]
            is_possible |= is_still_unknown[..., None]
        # A label that is not the one that the person judged counts as missing.
        is_label &= checked.judges_label[:, None, None]
        # [I, C]: the answers that some checked row's label has. Only those become features, since
        # the fit can learn no weight for the others.
        is_seen_answer = is_label.sum(0) > 0
        design = self._design(checked.rows, is_label, is_seen_answer, checked.is_hand_picked)
        weights = regression.fit_weights(design, is_possible)

        _, items, answers = self.expected.shape
        cell_count = len(rows) * items * answers
        block_count = 1 + cell_count // _CELLS_AT_ONCE
        revisions = []
        for block in np.array_split(rows, block_count):
            design = self._design(block, self._is_label(block), is_seen_answer)
            log_posterior = regression.log_probabilities(design, weights)
            revisions.append(self._revision(block, log_posterior))
        return Revision(
            log_odds=np.concatenate([revision.log_odds for revision in revisions]),
            suggestion=np.concatenate([revision.suggestion for revision in revisions]),
            p_suggestion=np.concatenate([revision.p_suggestion for revision in revisions]),
            agrees=np.concatenate([revision.agrees for revision in revisions]),
        )

    def _revision(self, rows: np.ndarray, log_posterior: np.ndarray) -> Revision:
        """Scores these rows' labels by the log posterior [n, I, C] of their true answers."""
        is_unknown = None if self.is_unknown is None else self.is_unknown[rows]
        evidence = score_answers(log_posterior, self.label_answers[rows], is_unknown)
        return Revision(
            log_odds=evidence.log_odds,
            suggestion=self.values_of(evidence.suggestion),
            p_suggestion=evidence.p_suggestion,
            agrees=evidence.agrees,
        )

    def _one_hot(self, answers: np.ndarray) -> np.ndarray:
        """Turns answers [n, I] into [n, I, C] bool."""
        return answers[..., None] == np.arange(self.expected.shape[-1])

    def _is_label(self, rows: np.ndarray) -> np.ndarray:
        """Returns [n, I, C] bool: the answers that the rows' labels state."""
        is_label = self._one_hot(self.label_answers[rows])
        if self.is_unknown is not None:
            is_label &= ~self.is_unknown[rows, :, None]
        return is_label

    def _design(
        self,
        rows: np.ndarray,
        is_label: np.ndarray,
        is_seen_answer: np.ndarray,
        is_hand_picked: np.ndarray | None = None,
    ) -> regression.Design:
        """Returns the inputs of the regression. `is_seen_answer` is [I, C] bool."""
        expected = self.expected[rows].astype(float) + FLOOR
        features = self.features[rows]
        # With the label among the features, the model learns which labels stand for which others.
        # Each answer of a tag counts half, since that tag's other answer says the same again.
        _, items, _ = is_label.shape
        divisor = min(items, 2)  # It is 1 for a class, and 2 for a set of tags.
        label_features = is_label[:, is_seen_answer] / divisor  # [n, seen answers]
        posterior = self._posterior(rows, expected, is_label)
        return regression.Design(
            log_posterior=np.log(posterior + _LEAST_PROBABILITY),
            log_expected=np.log(expected),
            is_label=is_label,
            error_features=regression.error_features(features, is_hand_picked),
            answer_features=np.hstack([label_features, regression.FEATURE_SPREAD * features]),
        )

    def _posterior(
        self, rows: np.ndarray, expected: np.ndarray, is_label: np.ndarray
    ) -> np.ndarray:
        """Returns [n, I, C]: probabilities of the true answers that agree with the audit's odds.

        The evidence says only how likely a label is wrong, and what it suggests instead. So the
        chance of an error is shared out among the answers that are not the label's, and an answer's
        share is called its blame. A part of the blame goes to the suggested answers, and the rest
        to all in proportion to `expected` [n, I, C]. An item with no label keeps `expected`.
        """
        has_label = is_label.any(-1, keepdims=True)  # [n, I, 1]
        is_other = has_label & ~is_label
        suggested_answers = self.prior.suggestion[rows].reshape(is_label.shape[:2])  # [n, I]
        is_suggested = is_other & self._one_hot(suggested_answers)
        p_suggestion = self.prior.p_suggestion[rows, None, None].clip(0, 1)  # [n, 1, 1]
        suggestion_part = _FOR_SUGGESTION * p_suggestion
        by_members = _as_shares(np.where(is_other, expected, 0), axis=(1, 2))
        by_suggestion = _as_shares(is_suggested.astype(float), axis=(1, 2))
        blame = suggestion_part * by_suggestion + (1 - suggestion_part) * by_members
        blame = _as_shares(blame, axis=(1, 2))  # [n, I, C]. A labelled row's adds up to 1.

        # The label is right if all its items are, so their log probabilities add up to the row's.
        # Each item takes a part of that sum, in proportion to its blame.
        log_p_right = scipy.special.log_expit(-self.prior.log_odds[rows, None, None])
        blame_of_item = blame.sum(-1, keepdims=True)  # [n, I, 1]
        log_p_item_right = blame_of_item * log_p_right
        p_item_wrong = -np.expm1(log_p_item_right)  # 1 - exp(x), with no loss of precision.
        p_other = p_item_wrong * _as_shares(blame, axis=-1)
        if_labelled = np.where(is_label, np.exp(log_p_item_right), p_other)
        return np.where(has_label, if_labelled, expected)


def _as_shares(amounts: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Divides the amounts by their sum over these axes. If that is 0, they stay 0."""
    totals = amounts.sum(axis, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)
