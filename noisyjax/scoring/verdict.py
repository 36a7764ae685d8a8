"""The audit's decisions: each row's flag and suggestion, and the share of wrong labels.

The model ranks the rows and guesses at the share. The interval and the sure suggestions come from
checked rows alone.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.tags import join_tags, tags_in
from noisyjax.scoring.calibration import best_cut, calibrated, with_share
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import Review, share_interval
from noisyjax.scoring.sure import Certainty, Suggestions, certify


class Verdict(NamedTuple):
    """Arrays are over all N rows."""

    p_wrong: np.ndarray  # NaN for a row with no label, or alone in its class.
    order: np.ndarray  # The rows, most suspect first.
    flagged: np.ndarray
    suggested: np.ndarray  # As text.
    certainty: Certainty  # Its sure rows are those whose suggestion the default copy takes.
    cut: float
    share: float  # The estimated share of wrong labels.
    interval: tuple[float, float]
    is_bounded: bool  # Whether checked rows give the interval an upper end.
    doubted: np.ndarray  # The classes in which every label was over the cut.


class _Flags(NamedTuple):
    p_wrong: np.ndarray
    order: np.ndarray
    flagged: np.ndarray
    cut: float
    doubted: np.ndarray


def decide(data: Dataset, evidence: Evidence, review: Review) -> Verdict:
    """Flags the rows by the model alone, and then again in the light of the checked rows."""
    known = data.y != UNLABELLED
    checks = review.checks
    log_odds = np.full(len(known), np.nan)
    log_odds[known] = with_share(evidence.log_odds[known], evidence.share)
    before = _flag(data, evidence, log_odds)

    interval = share_interval(before.order[known[before.order]], checks)
    log_odds[known] = _after_review(evidence, review, known, interval)
    after = _flag(data, evidence, log_odds, most=round(interval[1] * known.sum()))

    suggestions = _suggestions(data, evidence, before, review)
    certainty = certify(suggestions, checks, before.order, review.orders.spot_checks)
    sure = certainty.sure & (after.flagged | ~known)
    if _is_majority_of_votes(data):  # The user gave no label that the consensus could spoil.
        sure |= after.flagged & ~checks.seen

    suggested = np.where(after.flagged | ~known, evidence.rival, data.names(data.y))
    suggested[data.odd_rows] = None
    return Verdict(
        p_wrong=after.p_wrong,
        order=after.order,
        flagged=after.flagged,
        suggested=np.where(checks.decided, review.labels, suggested),
        certainty=certainty._replace(sure=sure),
        cut=after.cut,
        share=float(scipy.special.expit(log_odds[known]).mean()),
        interval=interval,
        is_bounded=bool(checks.random.any() or checks.decided[known].all()),
        doubted=after.doubted,
    )


def _after_review(
    evidence: Evidence, review: Review, known: np.ndarray, interval: tuple[float, float]
) -> np.ndarray:
    """The labelled rows' log odds: infinite if decided, and with a mean within the interval."""
    wrong = review.checks.wrong[known]
    is_open = ~review.checks.decided[known]
    log_odds = calibrated(evidence.log_odds[known], evidence.share, wrong, review.weights[known])
    if is_open.any():
        expected = wrong.sum() + scipy.special.expit(log_odds[is_open]).sum()
        allowed = np.clip(expected, interval[0] * len(wrong), interval[1] * len(wrong))
        if allowed != expected:
            open_share = (allowed - wrong.sum()) / is_open.sum()
            log_odds[is_open] = with_share(log_odds[is_open], open_share)
    return np.where(is_open, log_odds, np.where(wrong, np.inf, -np.inf))


def _flag(
    data: Dataset, evidence: Evidence, log_odds: np.ndarray, most: int | None = None
) -> _Flags:
    """Flags the rows above the best cut, but no more than `most`, and never a whole class."""
    labels = data.y
    known = labels != UNLABELLED
    has_votes = bool(data.source.votes)
    if data.has_classes and not has_votes:  # No model has seen another row of a lone one's class.
        is_lone = np.bincount(labels[known])[labels] == 1
        log_odds = np.where(is_lone & np.isfinite(log_odds), np.nan, log_odds)
    p_wrong = scipy.special.expit(log_odds)
    order = np.argsort(-log_odds, kind="stable")
    is_open = np.isfinite(log_odds)

    cut = 0.5 if has_votes else best_cut(p_wrong[is_open])
    flagged = p_wrong > cut
    if has_votes:
        flagged &= ~(is_open & evidence.agrees)
    if most is not None and flagged.sum() > most:
        too_many = order[flagged[order]][most:]
        flagged[too_many] = False
        cut = float(p_wrong[too_many[0]])

    doubted = np.setdiff1d(labels[flagged & is_open & data.has_classes], labels[known & ~flagged])
    for label in doubted:  # Else a copy with all suggestions would lose the class.
        rows = order[((labels == label) & is_open)[order]]
        flagged[rows[len(rows) // 2 :]] = False
    return _Flags(p_wrong, order, flagged, cut, doubted)


def _suggestions(data: Dataset, evidence: Evidence, flags: _Flags, review: Review) -> Suggestions:
    """Those of the model alone. Checks can only test what they had no part in choosing."""
    fills_gap = (data.y == UNLABELLED) & ~data.odd_rows
    changes_label = flags.flagged & ~np.isin(data.y, flags.doubted)
    offered = fills_gap if _is_majority_of_votes(data) else fills_gap | changes_label
    if evidence.predicted is not None:
        offered = offered & ~evidence.predicted
    change = np.full(len(offered), -1)
    pairs = pd.Series(change_pairs(data, evidence.rival, offered), dtype=object)
    change[offered], _ = pd.factorize(pairs)
    return Suggestions(
        offered=offered,
        fills_gap=fills_gap,
        probability=np.where(fills_gap, 1, flags.p_wrong) * evidence.p_rival,
        change=change,
        confirmed=review.checks.decided & (review.labels == evidence.rival),
    )


def change_pairs(data: Dataset, suggested: np.ndarray, rows: np.ndarray) -> list[tuple[str, str]]:
    """The given and the suggested label of these rows. For tags, only the part that differs."""
    pairs = list(zip(data.names(data.y[rows]), suggested[rows], strict=True))
    if not data.tags:
        return pairs
    sets = [({*tags_in(old)}, {*tags_in(new)}) for old, new in pairs]
    return [(join_tags(old - new), join_tags(new - old)) for old, new in sets]


def _is_majority_of_votes(data: Dataset) -> bool:
    return bool(data.source.votes) and data.source.label_column is None
