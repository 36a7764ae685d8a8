"""Noticing verified rows whose row numbers belong to another version of the table."""

import numpy as np
import scipy

from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.errors import InputError
from noisyjax.review.verified import Verified
from noisyjax.scoring.calibration import with_share
from noisyjax.scoring.evidence import Evidence

_CONFIDENT_ODDS = -2.0  # Log odds of a wrong label, under which a person seldom overturns it.
_OVERTURNED = 0.15  # A generous figure for how often.
_ONLY_CORRECTIONS = 0.95
_DECISIVE = np.log(1e3)  # A likelihood ratio.
_MOST_SHIFT = 50


def check_row_numbers(data: Dataset, evidence: Evidence, verified: Verified) -> None:
    """Refuses labels that, from some row on, have no more to do with their rows than chance.

    Those of the right table agree with nearly all labels of which the model is confident too.
    """
    by_number = np.array([verified.decisions[row].by_number for row in verified.rows], bool)
    if not (data.has_classes and by_number.any()):
        return
    codes = data.codes(verified.labels)
    trusted = (with_share(evidence.log_odds, evidence.share) < _CONFIDENT_ODDS) & evidence.agrees
    kept = trusted[verified.rows] & by_number & (codes >= 0)
    rows, labels = verified.rows[kept], codes[kept]
    if not evidence.informative or not len(rows):
        return
    shares = np.bincount(data.y[data.y != UNLABELLED]) / np.sum(data.y != UNLABELLED)
    overturned, chance = labels != data.y[rows], shares[labels]
    stale = np.where(
        overturned, np.log((1 - chance) / _OVERTURNED), np.log(chance / (1 - _OVERTURNED))
    )
    from_here = stale[::-1].cumsum()[::-1]
    first = from_here.argmax()
    rows, labels, overturned = rows[first:], labels[first:], overturned[first:]
    if from_here[first] < _DECISIVE:
        return
    # A list of corrections overturns every label, and swapped classes follow a pattern.
    explained = overturned.mean() >= _ONLY_CORRECTIONS or _related(data.y[rows], labels)
    from_there = verified.rows >= rows[0]
    if _fit_shifted(data, verified.rows[from_there], codes[from_there], shares) or not explained:
        raise InputError(
            f"The verified rows seem made for another version of {data.name}: from row "
            f"{data.ids[rows[0]]} on, they overturn {overturned.sum()} of {len(rows)} labels of "
            "which the model is confident. Row numbers shift when rows are added, removed or "
            "sorted. Audit the table that they were made for, or give both files the same ids."
        )


def _related(given: np.ndarray, verified: np.ndarray) -> bool:
    counts = scipy.stats.contingency.crosstab(given, verified).count
    return scipy.stats.chi2_contingency(counts).pvalue < 1e-3


def _fit_shifted(data: Dataset, rows: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> bool:
    """Whether the labels match those of the rows a few places up or down, far beyond chance."""
    shifts = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)[:, None]
    matches = (data.y[(rows + shifts) % len(data.y)] == labels).sum(1)
    beyond = scipy.stats.binom.sf(matches.max() - 1, len(rows), shares[labels].mean()) < 1e-6
    return beyond and matches.max() > 2 * matches[_MOST_SHIFT]
