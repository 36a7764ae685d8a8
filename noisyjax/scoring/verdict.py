"""The audit's decisions: each row's p_wrong and flag, and the share of wrong labels.

    p_wrong = sigmoid(log_odds + shift)

The log odds come from the evidence. Before any row is checked, the shift makes the mean of p_wrong
equal to the model's guess at the share (`Evidence.log_odds_at_share`). Once a person has checked
some rows, the evidence has learned from those. The odds are then shifted again only if the expected
number of errors lies outside the bounds that the checks give. A row that the person has decided
gets a p_wrong of 0 or 1. A row with no label gets NaN, as does one that is alone in its class,
unless there are votes.

A row is flagged above the cut that gives the best expected F1 (`best_cut`), which is at least 0.2.
With votes, the cut is a half. `_flag` has two exceptions, in which a row above it is not flagged.

Two results need checked rows: the upper bound of the share, and which suggestions are sure, that
is, safe to apply unchecked in place of a label that the user gave.
"""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring.calibration import best_cut, with_share
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import ErrorBounds, Review, bound_errors
from noisyjax.scoring.sequential import Draws, draw
from noisyjax.scoring.sure import Certainty, Suggestions, certify

_CUT_WITH_VOTES = 0.5  # A label is flagged where the votes make it more likely wrong than right.


class AuditedRows(NamedTuple):
    """What the verdict needs to know of the labels, whatever their kind."""

    is_labelled: np.ndarray  # [N] bool
    needs_label: np.ndarray  # [N] bool: it has no label, and a suggestion may fill the gap.
    classes: np.ndarray | None  # [N], each row's class or -1, if the labels are classes.
    change: np.ndarray  # [N], a number shared by the rows whose suggestion makes the same change.
    confirmed: np.ndarray  # [N] bool: a person gave the row the suggested label.
    keeps_suggestion: np.ndarray  # [N] bool: learning from checked rows left it as it was.
    has_votes: bool = False
    is_majority_of_votes: bool = False  # The user gave only votes, and no labels.


class Verdict(NamedTuple):
    """The decisions."""

    p_wrong: np.ndarray  # [N]. It is NaN for a row with no label, or alone in its class.
    order: np.ndarray  # [N], the rows, the most suspect first.
    flagged: np.ndarray  # [N] bool
    certainty: Certainty  # Its sure rows are those whose suggestion the default copy takes.
    cut: float  # Rows are flagged above this p_wrong.
    share: float  # The estimated share of wrong labels.
    bounds: ErrorBounds
    draws: Draws
    first_order: np.ndarray  # [N], as `order`, by the model alone.
    doubted_classes: np.ndarray  # The classes in which every label was over the cut.

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the share of wrong labels. With no random checks, it ends at 1."""
        labelled_rows = len(self.draws.order)
        high = self.bounds.most / labelled_rows if self.bounds.is_bounded else 1.0
        return self.bounds.fewest / labelled_rows, high


class _Flags(NamedTuple):
    """The part of a verdict that follows from one set of log odds."""

    p_wrong: np.ndarray
    order: np.ndarray
    flagged: np.ndarray
    cut: float
    doubted_classes: np.ndarray


def reach_verdict(rows: AuditedRows, first: Evidence, learned: Evidence, review: Review) -> Verdict:
    """Flags the rows by the `first` evidence, and then by what was `learned` from checked rows."""
    is_labelled = rows.is_labelled
    checks = review.checks

    # 1. The model alone gives each row a p_wrong. If no row has been checked, that is final.
    by_model = _flag(rows, first, first.log_odds_at_share(is_labelled))

    # 2. Checked rows bound the number of wrong labels, and p_wrong is set again within the bounds.
    draws = draw(np.nan_to_num(by_model.p_wrong), review.orders.clocks, is_labelled)
    labelled_ranking = by_model.order[is_labelled[by_model.order]]
    bounds = bound_errors(labelled_ranking, draws, checks)
    log_odds = np.full(len(is_labelled), np.nan)
    log_odds[is_labelled] = _log_odds_after_review(learned, review, is_labelled, bounds)
    final = _flag(rows, learned, log_odds, most_flags=bounds.most)

    # 3. Checked rows may show suggestions to be safe. They are a fair test only of the suggestions
    # in `first`, since those in `learned` were fitted to them.
    suggestions = _suggestions(rows, first, by_model)
    certainty = certify(suggestions, checks, by_model.order, review.orders.spot_checks)
    still_needs_change = final.flagged | ~is_labelled
    sure = certainty.sure & rows.keeps_suggestion & still_needs_change
    if rows.is_majority_of_votes:  # No label of the user's is overwritten, so no check is needed.
        sure |= final.flagged & ~checks.seen

    return Verdict(
        p_wrong=final.p_wrong,
        order=final.order,
        flagged=final.flagged,
        certainty=certainty._replace(sure=sure),
        cut=final.cut,
        share=float(scipy.special.expit(log_odds[is_labelled]).mean()),
        bounds=bounds,
        draws=draws,
        first_order=by_model.order,
        doubted_classes=final.doubted_classes,
    )


def _log_odds_after_review(
    evidence: Evidence, review: Review, is_labelled: np.ndarray, bounds: ErrorBounds
) -> np.ndarray:
    """Returns the labelled rows' log odds, with a share within the bounds.

    A row that a person has decided gets +inf if its label is wrong, and -inf if it is right.
    """
    wrong = review.checks.wrong[is_labelled]
    undecided = ~review.checks.decided[is_labelled]
    log_odds = evidence.log_odds_at_share(is_labelled)[is_labelled]

    if undecided.any():
        expected_errors = wrong.sum() + scipy.special.expit(log_odds[undecided]).sum()
        allowed_errors = np.clip(expected_errors, bounds.fewest, bounds.most)
        if allowed_errors != expected_errors:
            undecided_share = (allowed_errors - wrong.sum()) / undecided.sum()
            log_odds[undecided] = with_share(log_odds[undecided], undecided_share)

    certain_log_odds = np.where(wrong, np.inf, -np.inf)
    return np.where(undecided, log_odds, certain_log_odds)


def _flag(
    rows: AuditedRows, evidence: Evidence, log_odds: np.ndarray, most_flags: int | None = None
) -> _Flags:
    """Flags the rows above the best cut, but no more than `most_flags`, and never a whole class."""
    if rows.classes is not None and not rows.has_votes:
        # A row that is alone in its class was predicted by models that never saw that class. So it
        # cannot be judged, unless a person has decided it, which makes its log odds infinite.
        class_sizes = np.bincount(rows.classes[rows.is_labelled])
        is_lone = class_sizes[rows.classes] == 1
        log_odds = np.where(is_lone & np.isfinite(log_odds), np.nan, log_odds)
    p_wrong = scipy.special.expit(log_odds)
    order = np.argsort(-log_odds, kind="stable")
    is_estimated = np.isfinite(log_odds)  # The other rows are decided, or cannot be judged.

    if rows.has_votes:
        cut = _CUT_WITH_VOTES
        # A label that is still the most probable one is not flagged, unless a person overruled it.
        is_consensus = is_estimated & evidence.agrees
        flagged = (p_wrong > cut) & ~is_consensus
    else:
        cut = best_cut(p_wrong[is_estimated])
        flagged = p_wrong > cut

    if most_flags is not None and flagged.sum() > most_flags:
        flagged_by_suspicion = order[flagged[order]]
        surplus = flagged_by_suspicion[most_flags:]
        flagged[surplus] = False
        cut = float(p_wrong[surplus[0]])

    doubted_classes = np.zeros(0, int)
    if rows.classes is not None:
        # A class is doubted if the model flags some of its rows, and none is left unflagged.
        flagged_classes = rows.classes[flagged & is_estimated]
        unflagged_classes = rows.classes[rows.is_labelled & ~flagged]
        doubted_classes = np.setdiff1d(flagged_classes, unflagged_classes)
    for doubted in doubted_classes:
        # Only its more suspect half is flagged, so that applying all suggestions cannot empty it.
        in_class = (rows.classes == doubted) & is_estimated
        class_by_suspicion = order[in_class[order]]
        half = len(class_by_suspicion) // 2
        flagged[class_by_suspicion[half:]] = False
    return _Flags(p_wrong, order, flagged, cut, doubted_classes)


def _suggestions(rows: AuditedRows, evidence: Evidence, flags: _Flags) -> Suggestions:
    """Returns the suggestions that checks could show to be safe."""
    changes_label = flags.flagged
    if rows.classes is not None:
        changes_label = changes_label & ~np.isin(rows.classes, flags.doubted_classes)

    offered = rows.needs_label  # The rows whose suggestion needs checks before it is applied.
    # A label that is only the majority of the votes is replaced by the consensus with no check.
    if not rows.is_majority_of_votes:
        offered = offered | changes_label
    if evidence.is_prediction is not None:
        # A predicted number is a mere estimate. Only an exact repair can be safe to apply.
        offered = offered & ~evidence.is_prediction

    p_wrong_or_missing = np.where(rows.needs_label, 1, flags.p_wrong)
    return Suggestions(
        offered=offered,
        fills_gap=rows.needs_label,
        probability=p_wrong_or_missing * evidence.p_suggestion,
        change=rows.change,
        confirmed=rows.confirmed,
    )
