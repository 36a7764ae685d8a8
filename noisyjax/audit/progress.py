"""How far a review has come: the errors fixed and left, and what the model has learned."""

import decimal
from typing import NamedTuple, TypedDict

import numpy as np

from noisyjax.audit.reviewing import Findings
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import bound_errors

_CHECKS_AHEAD = 100
_LOW_YIELD = 0.05  # Checks that find an error less often than this are hardly worth making,
_FEW_LEFT = 0.05  # and a person may stop if at most this share of the labels can still be wrong.


class Progress(NamedTuple):
    """The state of the review of some labelled rows."""

    rows: int
    unchecked: int
    fixed: int  # The wrong labels that a person has found.
    remaining: int  # The model's guess at those that are left.
    remaining_interval: tuple[int, int]
    is_bounded: bool  # Whether random checks limit the interval's upper end.
    next_checks: int
    next_errors: int  # How many the next checks should find.

    def in_words(self) -> str:
        """Returns the progress, what more checks should bring, and whether to stop."""
        fixed = f"{self.fixed:,} fixed"
        if self.unchecked == 0:
            return f"{fixed}. Every label has been checked."
        if not self.is_bounded:
            return f"{fixed}. Too few rows have been checked to say how many are left."
        outlook = ""
        if self.next_checks:
            errors = f"about {self.next_errors}" if self.next_errors else "hardly any"
            checks = "check" if self.next_checks == 1 else f"{self.next_checks} checks"
            outlook = f" The next {checks} should find {errors}."

        fewest, most = self.remaining_interval
        low = _two_digits(fewest, decimal.ROUND_FLOOR)
        high = min(_two_digits(most, decimal.ROUND_CEILING), self.unchecked)
        guess = min(_two_digits(self.remaining, decimal.ROUND_HALF_UP), high)
        left = f"about {guess:,} left" if guess else "probably none left"
        return f"{fixed}, {left} ({low:,} to {high:,}).{outlook}{self._advice()}"

    def _advice(self) -> str:
        """Returns a sentence on whether to stop, or "" while checks still find enough errors."""
        if self.next_errors >= _LOW_YIELD * self.next_checks:
            return ""
        _, most = self.remaining_interval
        if most <= _FEW_LEFT * self.rows:
            return " This is a good place to stop."
        return " The model may be missing some, and only more checks can rule that out."


class ModelAccuracy(TypedDict):
    """How often the audit is right about a checked row.

    It must say whether the label is wrong and, unless it can only predict a number, what is true.
    """

    checked_rows: int
    before: float  # By the model alone.
    after: float  # After learning from checks, other than those of the row's own fold.


def measure_progress(findings: Findings, *, only_new: bool = False) -> Progress:
    """Returns the progress on all labelled rows, or on those that have been added."""
    verdict = findings.decisions.verdict
    checks = findings.review.checks
    is_included = findings.audited.data.labels.is_labelled
    queue = findings.queue
    bounds = verdict.bounds
    if only_new:
        is_included = is_included & findings.scored.is_new
        queue = queue.among(findings.scored.is_new, with_draws=True)
        all_rows_ranked = verdict.first_order  # By the model alone, the most suspect first.
        new_rows_ranked = all_rows_ranked[is_included[all_rows_ranked]]
        bounds = bound_errors(new_rows_ranked, queue.draws, checks)

    is_unchecked = is_included & ~checks.decided
    fewest_left = bounds.fewest - bounds.found
    most_left = bounds.most - bounds.found
    expected_left = queue.p_wrong[is_unchecked].sum()
    next_rows = queue.next_rows(_CHECKS_AHEAD, checks.seen)
    return Progress(
        rows=int(is_included.sum()),
        unchecked=int(is_unchecked.sum()),
        fixed=bounds.found,
        remaining=round(np.clip(expected_left, fewest_left, most_left)),
        remaining_interval=(fewest_left, most_left),
        is_bounded=bounds.is_bounded,
        next_checks=len(next_rows),
        next_errors=round(queue.p_wrong[next_rows].sum()),
    )


def model_accuracy(findings: Findings) -> ModelAccuracy | None:
    """Returns the model's accuracy on the checked labels, or None if there are none to test on."""
    review = findings.review
    data = findings.audited.data
    rows = np.flatnonzero(review.judges_label)  # Rows whose present label a person has judged.
    if len(rows) == 0:
        return None

    def accuracy(evidence: Evidence) -> float:
        log_odds = evidence.log_odds_at_share(data.labels.is_labelled)
        suggestions = data.task.names_of(evidence.suggestion[rows])
        suggests_the_truth = suggestions == review.labels[rows]
        if evidence.is_prediction is not None:
            # A predicted number cannot be exact, so any such suggestion counts as right.
            suggests_the_truth |= evidence.is_prediction[rows]
        is_wrong = review.checks.wrong[rows]
        model_says_wrong = log_odds[rows] > 0
        model_is_right = np.where(model_says_wrong, is_wrong & suggests_the_truth, ~is_wrong)
        return float(model_is_right.mean())

    return ModelAccuracy(
        checked_rows=len(rows),
        before=accuracy(findings.scored.first_scores.evidence),
        after=accuracy(findings.learned),
    )


def accuracy_in_words(accuracy: ModelAccuracy | None) -> str:
    """Returns a sentence on the model's accuracy, or empty text."""
    if accuracy is None:
        return ""
    return (
        f"The model's verdict is right on {accuracy['after']:.0%} of the rows that you have "
        f"checked. Before it learned from you, that was {accuracy['before']:.0%}."
    )


def _two_digits(count: int, rounding: str) -> int:
    """Rounds to two significant digits, in one of the modes of `decimal`."""
    return int(decimal.Context(prec=2, rounding=rounding).create_decimal(count))
