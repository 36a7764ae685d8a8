"""What a random sample of checked rows proves about the other rows. No model enters these bounds.

Rows are drawn without replacement, so the count in a sample is hypergeometric. Inverting its tails
gives exact bounds, which are Clopper and Pearson's for a finite population.
"""

import bisect
import functools
from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring.assumptions import LEVEL

SAMPLE_ROWS = 500  # The length of the random sample that is handed out.
_RISK = (1 - LEVEL) / 2  # The chance that the truth lies beyond one end of an interval.


class Checks(NamedTuple):
    """What a person has found. Each field is a mask [N]."""

    decided: np.ndarray  # The person gave the row's true label.
    wrong: np.ndarray  # The row has a label, and the person gave another.
    skipped: np.ndarray  # The person saw the row, and left it undecided.
    random: np.ndarray  # The row is in a random sample of the present labels, decided or not.

    @property
    def seen(self) -> np.ndarray:
        """The rows that were decided or skipped."""
        return self.decided | self.skipped


class Orders(NamedTuple):
    """The random orders in which rows are handed out for checking."""

    sample: np.ndarray  # The labelled rows. Any first part of them is a random sample.
    spot_checks: np.ndarray  # All rows.


class Review(NamedTuple):
    """A person's work on the data, and what may be concluded from it."""

    checks: Checks
    labels: np.ndarray  # [N], the label that the person gave, or None.
    weights: np.ndarray  # [N], how much a row counts in calibrating the odds of the others.
    orders: Orders
    warnings: list[str]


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


def share_interval(ranking: np.ndarray, checks: Checks) -> tuple[float, float]:
    """Returns bounds on the share of wrong labels among the rows of `ranking`.

    `ranking` lists the most suspect row first. The top suspects that were all seen are counted,
    and the random rows speak for the rest. Other hand-picked rows are no fair sample, and only rule
    out shares that they contradict. An undecided row may be right or wrong. With no random row, the
    upper end is 1.
    """
    known_wrong = int(checks.wrong[ranking].sum())
    undecided = int(np.sum(~checks.decided[ranking]))
    if undecided and not checks.random.any():
        return known_wrong / len(ranking), 1.0

    top = leading(ranking, checks.seen)
    rest = ranking[len(top) :]
    sample = rest[checks.random[rest]]
    maybe_wrong = checks.wrong | ~checks.decided
    fewest = fewest_in_population(len(rest), len(sample), checks.wrong[sample].sum(), _RISK)
    most = most_in_population(len(rest), len(sample), maybe_wrong[sample].sum(), _RISK)
    fewest_wrong = checks.wrong[top].sum() + fewest
    most_wrong = maybe_wrong[top].sum() + most
    possible_counts = np.clip([fewest_wrong, most_wrong], known_wrong, known_wrong + undecided)
    low, high = possible_counts / len(ranking)
    return float(low), float(high)


def widest_margin(population: int, sample: int) -> float:
    """Returns the largest half-width of the interval that `sample` random rows can give.

    The interval is widest if half of those rows are wrong.
    """
    fewest = fewest_in_population(population, sample, sample // 2, _RISK)
    most = most_in_population(population, sample, sample // 2, _RISK)
    return (most - fewest) / 2 / population
