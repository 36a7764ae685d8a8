"""From log odds that only rank the rows to probabilities, and the cut above which rows are flagged.

Every change to the log odds here is a shift that all rows share, so the order of the rows stays.
"""

import numpy as np
import scipy

from noisyjax.scoring.assumptions import LOWEST_CUT


def with_share(log_odds: np.ndarray, share: float) -> np.ndarray:
    """Returns log_odds + c, for the one constant c at which mean(sigmoid(log_odds + c)) = share."""
    share = float(np.clip(share, 1e-9, 1 - 1e-9))

    def excess(shift: float) -> float:
        return scipy.special.expit(log_odds + shift).mean() - share

    largest_shift = abs(log_odds).max() + 25  # It takes every probability to within 1e-9 of 0 or 1.
    return log_odds + scipy.optimize.brentq(excess, -largest_shift, largest_shift, xtol=1e-6)


def best_cut(p_wrong: np.ndarray) -> float:
    """Returns the cut on p_wrong that maximises the expected F1 of the flags.

    Flagging the top n rows gives F1 = 2 * (their sum of p_wrong) / (n + the sum over all rows).
    One more row raises that only if its p_wrong is over F1 / 2, so the cut is half the best F1.
    """
    descending = np.sort(p_wrong)[::-1]
    flag_counts = np.arange(1, len(descending) + 1)
    half_f1 = descending.cumsum() / (flag_counts + descending.sum())
    return float(half_f1.max(initial=LOWEST_CUT))  # It is never under LOWEST_CUT.
