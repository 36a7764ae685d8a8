"""Noticing verified rows whose row numbers belong to another version of the table.

A label is *trusted* here if the model agrees with it and is confident. A person who checks the
right row seldom overturns such a label. If the row numbers have shifted, then from some row on the
person's labels agree with the trusted ones no more often than chance.
"""

import numpy as np
import scipy

from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError
from noisyjax.review.verified import Sample, Verified
from noisyjax.scoring.calibration import with_share
from noisyjax.scoring.evidence import Evidence
from noisyjax.tasks.base import UNLABELLED

_TRUSTED_LOG_ODDS = -2.0  # A trusted label has lower log odds of being wrong.
_OVERTURN_RATE = 0.15  # A generous figure for how often a person overturns a trusted label.
_DECISIVE_LOG_RATIO = np.log(1e3)  # Of the likelihoods of shifted and of right row numbers.
_ONLY_CORRECTIONS = 0.95  # A file that overturns this share may list nothing but corrections.
_PATTERN_P_VALUE = 1e-3
_SHIFT_P_VALUE = 1e-6
_LARGEST_SHIFT = 50  # In rows, up or down.


def check_row_numbers(data: Dataset, evidence: Evidence, verified: Verified) -> None:
    """Refuses verified labels that, from some row on, fit their rows no better than chance."""
    # For each verified row, whether nothing but its row number ties the decision to it.
    by_number = np.array([verified.decisions[row].by_number for row in verified.rows], bool)
    classes = data.task.class_numbers(data.y)
    if classes is None or not by_number.any() or not evidence.informative:
        return

    # Only labels that the model trusts are tested, since a person seldom overturns those.
    verified_codes = data.codes(verified.labels)
    log_odds = with_share(evidence.log_odds, evidence.share)
    is_trusted = (log_odds < _TRUSTED_LOG_ODDS) & evidence.agrees
    names_a_class = verified_codes >= 0
    is_tested = is_trusted[verified.rows] & by_number & names_a_class
    if not is_tested.any():
        return

    tested_rows = verified.rows[is_tested]
    tested_codes = verified_codes[is_tested]
    given_codes = classes[classes != UNLABELLED]
    class_shares = np.bincount(given_codes) / len(given_codes)
    is_overturned = tested_codes != classes[tested_rows]
    start = _start_of_chance_agreement(is_overturned, chance=class_shares[tested_codes])
    if start is None:
        return

    # Keep the stretch whose row numbers seem shifted, which runs from `start` to the end.
    rows = tested_rows[start:]
    codes = tested_codes[start:]
    is_overturned = is_overturned[start:]
    # Three other things could explain so many overturned labels: a file that lists only
    # corrections, a queue that has learned where the model is wrong, and classes that were swapped,
    # which leaves a pattern.
    is_explained = (
        is_overturned.mean() >= _ONLY_CORRECTIONS
        or np.isin(rows, verified.of_sample(Sample.QUEUE)).any()
        or _are_related(classes[rows], codes)
    )
    # A shift that fits outweighs those explanations. The search for one uses untested rows too.
    is_in_stretch = verified.rows >= rows[0]
    some_shift_fits = _fit_after_a_shift(
        classes, verified.rows[is_in_stretch], verified_codes[is_in_stretch], class_shares
    )
    if some_shift_fits or not is_explained:
        raise InputError(
            f"The verified rows seem made for another version of {data.name}: from row "
            f"{data.ids[rows[0]]} on, they overturn {is_overturned.sum()} of {len(rows)} labels of "
            "which the model is confident. Row numbers shift when rows are added, removed or "
            "sorted. Audit the table that they were made for, or give both files the same ids."
        )


def _start_of_chance_agreement(is_overturned: np.ndarray, chance: np.ndarray) -> int | None:
    """Returns the place among R checks from which the row numbers seem shifted, or None.

    From there on, shifted row numbers explain the checks far better than right ones do.

    Args:
        is_overturned: [R], whether each trusted label was overturned, in the order of the rows.
        chance: [R], the probability that the checked label equals that of a random row.
    """
    # For each check, log(P(its outcome | shifted numbers) / P(its outcome | right numbers)).
    log_ratios = np.where(
        is_overturned,
        np.log((1 - chance) / _OVERTURN_RATE),
        np.log(chance / (1 - _OVERTURN_RATE)),
    )
    sums_to_the_end = log_ratios[::-1].cumsum()[::-1]  # Entry i is the sum of log_ratios[i:].
    start = int(sums_to_the_end.argmax())
    if sums_to_the_end[start] < _DECISIVE_LOG_RATIO:
        return None
    return start


def _are_related(given_codes: np.ndarray, checked_codes: np.ndarray) -> bool:
    """Returns whether the checked labels depend on the given ones, by a chi-squared test."""
    counts = scipy.stats.contingency.crosstab(given_codes, checked_codes).count
    return scipy.stats.chi2_contingency(counts).pvalue < _PATTERN_P_VALUE


def _fit_after_a_shift(
    given_codes: np.ndarray, rows: np.ndarray, checked_codes: np.ndarray, class_shares: np.ndarray
) -> bool:
    """Returns whether the checked labels match the data's labels a few rows up or down.

    The best shift must match far more of them than chance would, and over twice as many as no
    shift does.

    Args:
        given_codes: [N], each row's class in the data.
        rows: [R], the checked rows.
        checked_codes: [R], the class that a person gave each of those.
        class_shares: [K], the share of each class among the data's labels.
    """
    shifts = np.arange(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1)
    shifted_rows = (rows + shifts[:, None]) % len(given_codes)  # [shifts, R]. They wrap around.
    matches_by_shift = (given_codes[shifted_rows] == checked_codes).sum(axis=1)
    best_matches = matches_by_shift.max()
    unshifted_matches = (given_codes[rows] == checked_codes).sum()
    chance = class_shares[checked_codes].mean()
    # The probability of at least so many matches by chance.
    p_value = scipy.stats.binom.sf(best_matches - 1, len(rows), chance)
    return p_value < _SHIFT_P_VALUE and best_matches > 2 * unshifted_matches
