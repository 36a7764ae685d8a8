"""What checked rows prove about the other rows. No model can make these bounds false.

There are two ways to check rows at random. The queue's draws are one, and `sequential.py` has their
bounds. The other is a sample whose size was fixed beforehand, in which all rows are equally likely.
Its count is hypergeometric, and inverting the tails gives exact bounds, which are Clopper and
Pearson's for a finite population.
"""

import bisect
import functools
from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring.assumptions import LEVEL
from noisyjax.scoring.sequential import Draws, error_bounds

SAMPLE_ROWS = 500  # The length of the random sample that is handed out.
_FEWEST_DRAWS = 10  # From so many on there is an interval, even if all unchecked rows may be wrong.
_RISK = (1 - LEVEL) / 2  # The chance that the truth lies beyond one end of an interval.


class Checks(NamedTuple):
    """What a person has found. Each field is a mask [N]."""

    decided: np.ndarray  # The person gave the row's true label.
    wrong: np.ndarray  # The row has a label, and the person gave another.
    skipped: np.ndarray  # The person saw the row, and left it undecided.
    random: np.ndarray  # The row is in a random sample of the present labels, decided or not.
    queued: np.ndarray  # The row was handed out by the queue for the present labels.

    @property
    def seen(self) -> np.ndarray:
        """The rows that were decided or skipped."""
        return self.decided | self.skipped


class Orders(NamedTuple):
    """The random orders in which rows are handed out for checking."""

    sample: np.ndarray  # The labelled rows. Any first part of them is a random sample.
    spot_checks: np.ndarray  # All rows.
    clocks: np.ndarray  # [N] standard exponential numbers, from which the queue's draws follow.


class Review(NamedTuple):
    """A person's work on the data, and what may be concluded from it."""

    checks: Checks
    labels: np.ndarray  # [N], the label that the person gave, or None.
    # Three masks [N] of decided rows, each a part of the one before it:
    teaches: np.ndarray  # A model may learn from the row.
    judges_label: np.ndarray  # The row has a label, which is the one that the person judged.
    # The person picked it, and such rows are wrong more often than the model expected.
    is_hand_picked: np.ndarray
    orders: Orders
    warnings: list[str]


class ErrorBounds(NamedTuple):
    """How many labels of some rows are wrong, including those that a person has found."""

    found: int
    fewest: int
    most: int
    is_bounded: bool  # Whether random checks bear on `most`. If not, it counts all unchecked rows.


@functools.lru_cache(maxsize=1024)
def fewest_in_population(population: int, sample: int, observed: int, risk: float) -> int:
    """Returns a lower bound on the rows with some trait, if a sample has `observed` of them.

    If the population held any fewer, a sample would show so many with a probability of at most
    `risk`.

    >>> fewest_in_population(1000, 30, 30, risk=0.05)
    907
    """
    if observed == 0:
        return 0

    def is_plausible(count: int) -> bool:
        p_at_least_observed = scipy.stats.hypergeom.sf(observed - 1, population, count, sample)
        return p_at_least_observed > risk

    # A binary search for the first count that is plausible.
    return bisect.bisect_left(range(population + 1), x=True, lo=observed, key=is_plausible)


def most_in_population(population: int, sample: int, observed: int, risk: float) -> int:
    """Returns an upper bound on the rows with some trait, if a sample has `observed` of them."""
    fewest_without_trait = fewest_in_population(population, sample, sample - observed, risk)
    return population - fewest_without_trait


def leading(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Returns the rows from the top of a list, up to the first one that a person has not seen."""
    all_seen_so_far = np.logical_and.accumulate(seen[rows])
    return rows[all_seen_so_far]


def bound_errors(ranking: np.ndarray, draws: Draws, checks: Checks) -> ErrorBounds:
    """Returns 95% bounds on the number of wrong labels among the rows of `ranking`.

    `ranking` lists the most suspect row first, and `draws` holds the same rows. Hand-picked rows
    are no fair sample, and only rule out numbers that they contradict. An undecided row may be
    right or wrong.
    """
    known_wrong = int(checks.wrong[ranking].sum())
    undecided = int(np.sum(~checks.decided[ranking]))
    has_sample = checks.random[ranking].any()
    has_draws = checks.queued[ranking].any()
    risk = _RISK / 2 if has_sample and has_draws else _RISK  # Two sets of bounds share the risk.

    most_possible = known_wrong + undecided
    bounds = [(known_wrong, most_possible)]  # Pairs of a lower and an upper bound.
    if has_sample:
        bounds.append(_bounds_from_sample(ranking, checks, risk))
    if has_draws:
        bounds.append(error_bounds(draws, checks.wrong, checks.decided, risk))
    possible_bounds = np.clip(bounds, known_wrong, most_possible)  # [pairs, 2]
    lower_bounds, upper_bounds = possible_bounds.T
    # The two ends cross only if one of them is false. The interval then spans both.
    fewest, most = sorted([int(lower_bounds.max()), int(upper_bounds.min())])

    # `most` counts as a bound if enough random checks lie behind it, or if it says more than that
    # every undecided row may be wrong.
    has_enough_draws = has_draws and len(leading(draws.order, checks.seen)) >= _FEWEST_DRAWS
    has_enough_random_checks = has_sample or has_enough_draws
    rules_something_out = most < most_possible
    is_exact = undecided == 0
    is_bounded = has_enough_random_checks or rules_something_out or is_exact
    return ErrorBounds(found=known_wrong, fewest=fewest, most=most, is_bounded=bool(is_bounded))


def _bounds_from_sample(ranking: np.ndarray, checks: Checks, risk: float) -> tuple[int, int]:
    """Returns the fewest and the most wrong labels that a random sample allows.

    The errors among the top suspects, up to the first unseen one, are counted. Those among the
    other rows are bounded by the part of the sample that lies there.
    """
    top = leading(ranking, checks.seen)
    rest = ranking[len(top) :]
    sample = rest[checks.random[rest]]
    maybe_wrong = checks.wrong | ~checks.decided
    fewest = fewest_in_population(len(rest), len(sample), checks.wrong[sample].sum(), risk)
    most = most_in_population(len(rest), len(sample), maybe_wrong[sample].sum(), risk)
    return checks.wrong[top].sum() + fewest, maybe_wrong[top].sum() + most


def widest_margin(population: int, sample: int) -> float:
    """Returns the largest half-width of the interval that `sample` random rows can give.

    The interval is widest if half of those rows are wrong.
    """
    fewest = fewest_in_population(population, sample, sample // 2, _RISK)
    most = most_in_population(population, sample, sample // 2, _RISK)
    return (most - fewest) / 2 / population
