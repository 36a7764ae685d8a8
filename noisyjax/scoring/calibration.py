"""From log odds that only rank the rows to probabilities, and the cut above which rows are flagged.

Every change to the log odds here is a shift, or a positive factor, that all rows share. So the
order of the rows stays.
"""

import numpy as np
import scipy

from noisyjax.scoring.assumptions import FLOOR, LOWEST_CUT

# The grid that `calibrated` searches: the share of wrong labels, and the factor on the log odds.
_SHARES = scipy.special.expit(np.linspace(-10, 6, 401))
_SLOPES = np.geomspace(1 / 64, 2, 15)
_BINS_PER_UNIT = 4  # Rows are counted in bins of their log odds, which makes the search cheap.
_LARGEST_LOG_ODDS = 40


def with_share(log_odds: np.ndarray, share: float) -> np.ndarray:
    """Returns log_odds + c, for the one constant c at which mean(sigmoid(log_odds + c)) = share."""
    share = float(np.clip(share, 1e-9, 1 - 1e-9))

    def excess(shift: float) -> float:
        return scipy.special.expit(log_odds + shift).mean() - share

    largest_shift = abs(log_odds).max() + 25  # It takes every probability to within 1e-9 of 0 or 1.
    return log_odds + scipy.optimize.brentq(excess, -largest_shift, largest_shift, xtol=1e-6)


def calibrated(
    log_odds: np.ndarray, guessed_share: float, wrong: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Returns the log odds, scaled and shifted to fit the checked rows best.

    Args:
        log_odds: [N], of a wrong label, up to a constant.
        guessed_share: The model's share of wrong labels. With no checked row, it sets the shift.
            Otherwise it is the centre of a prior whose tails are heavy, so that checked rows can
            overrule it.
        wrong: [N] bool, the rows that a person found wrong.
        weights: [N], how much each checked row counts. It is 0 for the others.
    """
    if not weights.any():
        return with_share(log_odds, guessed_share)

    # Rows of nearly equal log odds share a bin, so that a search over a grid of fits is cheap.
    bounded = log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
    rounded = np.round(_BINS_PER_UNIT * bounded) / _BINS_PER_UNIT
    bins, bin_of_row = np.unique(rounded, return_inverse=True)
    bin_sizes = np.bincount(bin_of_row)
    wrong_in_bin = np.bincount(bin_of_row, weights=np.where(wrong, weights, 0))
    right_in_bin = np.bincount(bin_of_row, weights=np.where(wrong, 0, weights))

    # [slopes, shares, bins]. The person may slip too, so the floor leaves no outcome impossible.
    p_wrong = np.stack([_at_each_share(slope * bins, bin_sizes) for slope in _SLOPES])
    log_likelihood = (
        np.log(p_wrong + FLOOR) @ wrong_in_bin + np.log(1 - p_wrong + FLOOR) @ right_in_bin
    )

    # The share's logit has a Cauchy prior, and the slope's logarithm a standard normal one.
    guessed_logit = scipy.special.logit(np.clip(guessed_share, FLOOR, 1 - FLOOR))
    distance = scipy.special.logit(_SHARES) - guessed_logit
    share_log_prior = -np.log1p(distance**2)
    slope_penalty = np.log(_SLOPES) ** 2 / 2
    log_prior = share_log_prior - slope_penalty[:, None]  # [slopes, shares]

    best = np.argmax(log_likelihood + log_prior)
    best_slope, best_share = np.unravel_index(best, log_prior.shape)
    return with_share(_SLOPES[best_slope] * log_odds, _SHARES[best_share])


def _at_each_share(log_odds: np.ndarray, bin_sizes: np.ndarray) -> np.ndarray:
    """Returns [shares, bins]: the bins' probabilities, shifted so that their mean is each share.

    The shift for each of `_SHARES` is interpolated in a table of shifts and the shares they give.
    """
    # These shifts take every bin just past the ends of `_SHARES`, whose logits are -10 and 6.
    shifts = np.linspace(-log_odds.max() - 11, -log_odds.min() + 7, 400)
    p_wrong_at_shift = scipy.special.expit(shifts[:, None] + log_odds)  # [shifts, bins]
    share_at_shift = p_wrong_at_shift @ bin_sizes / bin_sizes.sum()
    shift_for_share = np.interp(_SHARES, share_at_shift, shifts)
    return scipy.special.expit(shift_for_share[:, None] + log_odds)


def best_cut(p_wrong: np.ndarray) -> float:
    """Returns the cut on p_wrong that maximises the expected F1 of the flags.

    Flagging the top n rows gives F1 = 2 * (their sum of p_wrong) / (n + the sum over all rows).
    One more row raises that only if its p_wrong is over F1 / 2, so the cut is half the best F1.
    """
    descending = np.sort(p_wrong)[::-1]
    flag_counts = np.arange(1, len(descending) + 1)
    half_f1 = descending.cumsum() / (flag_counts + descending.sum())
    return float(half_f1.max(initial=LOWEST_CUT))  # It is never under LOWEST_CUT.
