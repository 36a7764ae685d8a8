"""The audit's decisions: each row's flag and suggestion, and the share of wrong labels."""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.audit.calibration import Predictors, best_cut, calibrated, share_interval
from noisyjax.audit.evidence import Evidence
from noisyjax.audit.verified import Verified
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED
from noisyjax.errors import listing

_ONLY_CORRECTIONS = 0.9
_NOT_RANDOM = 1e-4  # The p-value under which a sample's ranks rule out chance.


class Verdict(NamedTuple):
    """Arrays are over all N rows."""

    p_wrong: np.ndarray  # NaN for a row with no label, or alone in its class.
    order: np.ndarray  # The rows, most suspect first.
    flagged: np.ndarray
    suggested: np.ndarray
    cut: float
    share: float
    interval: tuple[float, float]
    random_rows: int  # The verified rows behind the interval. With none, it is rough bounds.
    warnings: list[str]


def decide(data: Dataset, evidence: Evidence, verified: Verified) -> Verdict:
    """All verified rows calibrate the odds. Only random ones bear on the share."""
    labels = data.y
    known = labels != UNLABELLED
    judged = known[verified.rows]
    rows, random = verified.rows[judged], verified.random[judged]
    wrong = verified.labels[judged] != labels[rows]
    predictors, warnings = Predictors.of(evidence), []

    interval = evidence.bounds
    share = float(np.clip(scipy.special.expit(evidence.log_odds[known]).mean(), *interval))
    if random.any() and not _look_random(evidence.log_odds[known], evidence.log_odds[rows[random]]):
        random = np.zeros_like(random)
        warnings.append(
            "The verified rows do not look like a random sample, going by their ranks. They count "
            "as chosen, and give no interval for the share."
        )
    if random.any():
        places = np.cumsum(known)[rows[random]] - 1
        share, low, high = share_interval(predictors.pick(known), places, wrong[random])
        unseen = len(verified.passed) / (len(verified.passed) + random.sum())
        interval = float(low * (1 - unseen)), float(high + unseen * (1 - high))

    # Rows that are listed because they were wrong would teach that every label is.
    teach = np.ones(len(rows), bool)
    if not random.all() and wrong[~random].mean() >= _ONLY_CORRECTIONS:
        teach = random
        if scipy.special.expit(evidence.log_odds[rows[~random]]).mean() < _ONLY_CORRECTIONS**2:
            warnings.append(
                "Nearly all chosen rows are wrong, so they do not calibrate the flags. If you "
                "listed only corrections, add the rows that you checked and found right."
            )
    log_odds = evidence.log_odds.copy()
    if teach.any():
        log_odds = calibrated(predictors, rows[teach], wrong[teach])
    sizes = np.bincount(labels[known], minlength=len(data.classes))
    log_odds[sizes[labels] == 1] = np.nan  # No model has seen another row of its class.
    log_odds[rows] = np.where(wrong, np.inf, -np.inf)
    log_odds[~known] = np.nan
    p_wrong = scipy.special.expit(log_odds)
    cut = best_cut(p_wrong[np.isfinite(log_odds)])
    flagged = p_wrong > cut
    unchecked = flagged & np.isfinite(log_odds)
    if len(emptied := np.setdiff1d(labels[unchecked], labels[known & ~flagged])):
        flagged &= ~(unchecked & np.isin(labels, emptied))
        warnings.append(
            f"The model doubts every row of {listing(repr(data.classes[k]) for k in emptied)}, "
            "perhaps because it could not learn the class. They keep their label, unless you "
            "verify another."
        )
    suggested = np.where(flagged, evidence.rival, labels)
    suggested[~known] = evidence.top_two.classes[~known, 0]
    suggested[verified.rows] = verified.labels
    order = np.argsort(-log_odds, kind="stable")
    return Verdict(
        p_wrong, order, flagged, suggested, cut, share, interval, int(random.sum()), warnings
    )


def _look_random(scores: np.ndarray, sample: np.ndarray) -> bool:
    """A Kolmogorov-Smirnov test of the sample's ranks. Tied scores only make it more lenient."""
    ordered = np.sort(sample)
    gaps = [
        np.searchsorted(ordered, sample, side) / len(sample)
        - np.searchsorted(np.sort(scores), sample, side) / len(scores)
        for side in ("left", "right")
    ]
    # The Dvoretzky-Kiefer-Wolfowitz bound on the p-value.
    return bool(2 * np.exp(-2 * len(sample) * np.abs(gaps).max() ** 2) > _NOT_RANDOM)
