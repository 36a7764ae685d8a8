"""Bounds on the number of wrong labels that hold whenever a person chooses to stop.

The queue draws rows without replacement, each with a probability in proportion to its weight.
Every draw gives an unbiased estimate of the number of errors:

    the errors in earlier draws + the guesses for all rows left
        + (its outcome - its guess) * (the weight left / its weight)

The guesses come from the model. Good ones narrow the bounds, but bad ones cannot make them false.

To test a number of errors, imagine betting at each draw that the estimate will exceed it. If that
number is the truth the bet is fair, and the chance that the stake ever grows 40-fold is at most
1 in 40 (Ville's inequality). So numbers against which it does are ruled out for good. That is a
confidence sequence (Waudby-Smith and Ramdas 2024).
"""

import bisect
from typing import NamedTuple

import numpy as np
import scipy

_SUSPECT_WEIGHT = 2  # A row's weight is 1 + this times its p_wrong.
_GUESS_SHRINKAGE = 0.6  # Its guess is this times its p_wrong, since the model is often too sure.
# The stake is split among three bettors. The bold one wins soonest, and the others win on the
# smaller differences that only a long review can show. A bet's size is its gain for an estimate
# that is too high by all N rows.
_BET_SIZES = np.array([1.3, 0.5, 0.2])
_STAKES = np.array([0.7, 0.2, 0.1])
_MOST_AT_RISK = 0.92  # No bet can lose more than this share of what a bettor has.


class Draws(NamedTuple):
    """The order in which the queue draws from N rows. No checked row has a part in it."""

    order: np.ndarray  # The labelled rows, the first draw first.
    p_wrong: np.ndarray  # [N], by the model alone.

    @property
    def weights(self) -> np.ndarray:
        """[N]: how readily each row is drawn."""
        return 1 + _SUSPECT_WEIGHT * self.p_wrong

    def among(self, is_included: np.ndarray) -> "Draws":
        """Returns the draws from a part of the rows, which are a fair draw from that part."""
        return self._replace(order=self.order[is_included[self.order]])


def draw(p_wrong: np.ndarray, clocks: np.ndarray, is_labelled: np.ndarray) -> Draws:
    """Puts the labelled rows in order of clock / weight.

    With `clocks` [N] from the standard exponential distribution, that is the same as drawing them
    one by one in proportion to their weights.
    """
    rows = np.flatnonzero(is_labelled)
    draws = Draws(rows, p_wrong)
    times = clocks[rows] / draws.weights[rows]
    return draws._replace(order=rows[np.argsort(times)])


def error_bounds(
    draws: Draws, wrong: np.ndarray, decided: np.ndarray, risk: float
) -> tuple[int, int]:
    """Returns the fewest and the most wrong labels that the draws so far allow among their rows.

    A drawn row that is undecided counts as right for the lower bound, and wrong for the upper.

    Args:
        draws: The rows and their order.
        wrong: [N] bool, the labels that a person found wrong.
        decided: [N] bool, the rows whose true label is known.
        risk: For each bound, the chance that it is ever false.
    """
    order = draws.order
    weights = draws.weights[order]
    guesses = _GUESS_SHRINKAGE * draws.p_wrong[order]
    # The bounds use the longest run of draws, from the first on, of which at least half are
    # decided. Later draws would not make them any better.
    decided_so_far = np.cumsum(decided[order])
    draws_so_far = np.arange(1, len(order) + 1)
    is_half_decided = decided_so_far >= draws_so_far / 2
    last_useful_draw = np.flatnonzero(is_half_decided).max(initial=-1)
    drawn_rows = order[: last_useful_draw + 1]

    found_wrong = wrong[drawn_rows]
    found_right = decided[drawn_rows] & ~found_wrong
    fewest_wrong = _fewest_with_trait(found_wrong, guesses, weights, risk)
    fewest_right = _fewest_with_trait(found_right, 1 - guesses, weights, risk)
    return fewest_wrong, len(order) - fewest_right


def _fewest_with_trait(
    outcomes: np.ndarray, guesses: np.ndarray, weights: np.ndarray, risk: float
) -> int:
    """Returns a lower bound on the rows that have some trait.

    Args:
        outcomes: [T] bool, whether each of the first T draws has it.
        guesses: [N], a probability that a row has it, in the order of the draws.
        weights: [N], in that order too.
        risk: The chance that the bound is ever false.
    """
    count = len(outcomes)
    if not outcomes.any():
        return 0
    # These are all [T]. Each draw's estimate follows the formula at the top of this file.
    found_before = np.cumsum(outcomes) - outcomes
    weight_left = _sums_to_the_end(weights)[:count]
    guessed_totals = found_before + _sums_to_the_end(guesses)[:count]
    guess_errors = outcomes - guesses[:count]
    estimates = guessed_totals + guess_errors * weight_left / weights[:count]
    # The worst case is to draw the row with the highest guess / weight, and find the outcome 0.
    lowest_estimates = guessed_totals - weight_left * np.max(guesses / weights)

    def is_plausible(total: int) -> bool:
        """Tests whether bets against this total never multiply the stake by 1 / risk."""
        if total < outcomes.sum():
            return False
        # A bet loses if the estimate falls short of the total. So the worst case limits its size.
        largest_shortfall = np.maximum(total - lowest_estimates, 1)
        wanted_bets = _BET_SIZES[:, None] / len(weights)  # [bettors, 1]
        affordable_bets = _MOST_AT_RISK / largest_shortfall  # [T]
        bets = np.minimum(wanted_bets, affordable_bets)
        gains = bets * (estimates - total)  # [bettors, T], as shares of the bettor's wealth.
        log_wealth = np.log1p(gains).cumsum(axis=1)
        # [T]: the log of the sum over the bettors of stake * wealth.
        log_total_wealth = scipy.special.logsumexp(log_wealth, axis=0, b=_STAKES[:, None])
        return log_total_wealth.max() < -np.log(risk)

    # A binary search for the first total that is plausible.
    return bisect.bisect_left(range(len(weights)), x=True, key=is_plausible)


def _sums_to_the_end(values: np.ndarray) -> np.ndarray:
    """Returns the array whose entry i is the sum of values[i:]."""
    return values[::-1].cumsum()[::-1]
