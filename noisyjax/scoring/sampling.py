"""What a random sample of checked rows proves about the other rows. No model enters these bounds.

Rows are drawn without replacement, so the count in a sample is hypergeometric. Inverting its tails
gives exact bounds, which are Clopper and Pearson's for a finite population.
"""

import bisect
from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring.assumptions import LEVEL

SAMPLE_ROWS = 500  # The length of the random sample that is handed out.


class Checks(NamedTuple):
    """What a person has found. Each is a mask over all N rows."""

    decided: np.ndarray  # The person gave the row's true label.
    wrong: np.ndarray  # The row has a label, and the person gave another.
    skipped: np.ndarray  # The person saw the row, and left it undecided.
    random: np.ndarray  # The row is of a random sample of today's labels, decided or not.

    @property
    def seen(self) -> np.ndarray:
        """The rows that were decided or skipped."""
        return self.decided | self.skipped


class Orders(NamedTuple):
    """The random orders in which rows are handed out for checking."""

    sample: np.ndarray  # The labelled rows. Any first part of them is a random sample.
    spot_checks: np.ndarray  # All rows.


class Review(NamedTuple):
    """A person's work on the data."""

    checks: Checks
    labels: np.ndarray  # [N], the label that the person gave, or None.
    weights: np.ndarray  # [N], how much a row counts in calibrating the odds of the others.
    orders: Orders
    warnings: list[str]


def fewest_in_population(population: int, sample: int, found: int, risk: float) -> int:
    """The fewest rows with some trait that a population holds, if a sample of it has `found`.

    With any fewer, a sample would show so many with a probability of at most `risk`.

    >>> fewest_in_population(1000, 30, 30, risk=0.05)
    907
    """

    def is_plausible(count: int) -> bool:
        return scipy.stats.hypergeom.sf(found - 1, population, count, sample) > risk

    if not found:
        return 0
    return bisect.bisect_left(range(population + 1), True, lo=found, key=is_plausible)


def most_in_population(population: int, sample: int, found: int, risk: float) -> int:
    """The upper bound that goes with `fewest_in_population`."""
    return population - fewest_in_population(population, sample, sample - found, risk)


def leading(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The rows from the top of a list, up to the first one that a person has not seen."""
    return rows[np.logical_and.accumulate(seen[rows])]


def share_interval(ranking: np.ndarray, checks: Checks) -> tuple[float, float]:
    """Bounds on the share of wrong labels among the rows of `ranking`, the most suspect first.

    The top suspects that were all seen are counted, and the random rows speak for the rest. Other
    hand-picked rows are no fair sample, and only rule out shares that they contradict. An undecided
    row may be right or wrong. With no random row, the upper end is 1.
    """
    found = int(checks.wrong[ranking].sum())
    undecided = int(np.sum(~checks.decided[ranking]))
    if undecided and not checks.random.any():
        return found / len(ranking), 1.0

    top = leading(ranking, checks.seen)
    rest = ranking[len(top) :]
    sample = rest[checks.random[rest]]
    maybe_wrong = checks.wrong | ~checks.decided
    risk = (1 - LEVEL) / 2
    fewest = fewest_in_population(len(rest), len(sample), checks.wrong[sample].sum(), risk)
    most = most_in_population(len(rest), len(sample), maybe_wrong[sample].sum(), risk)
    counts = [checks.wrong[top].sum() + fewest, maybe_wrong[top].sum() + most]
    low, high = np.clip(counts, found, found + undecided) / len(ranking)
    return float(low), float(high)


def widest_margin(population: int, sample: int) -> float:
    """Half the width of the interval from so many random rows, at its widest."""
    risk = (1 - LEVEL) / 2
    fewest = fewest_in_population(population, sample, sample // 2, risk)
    most = most_in_population(population, sample, sample // 2, risk)
    return (most - fewest) / 2 / population
