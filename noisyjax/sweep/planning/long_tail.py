"""`imbalance`: classes whose sizes fall exponentially, from the commonest to the rarest.

The tail is the set of untrusted rows with those sizes. `class_sizes` [K] always counts the rows
that the pool has of each class. Clean rows are set aside first, from each class in proportion to
its size.
"""

import numpy as np
import pandas as pd

from noisyjax.errors import InputError

_ROUNDING_ERROR = 1e-9  # So that 9.9999999999 rows count as 10.


def most_rows(class_sizes: np.ndarray, imbalance: float, clean_count: int) -> int:
    """Returns the most rows that a tail can have, beside so many clean rows."""
    is_present = class_sizes > 0
    available = class_sizes - _reserved_for_clean(class_sizes, clean_count)
    shares = _shares(class_sizes, imbalance)
    limit_by_class = available[is_present] / shares[is_present]
    return int(limit_by_class.min())


def quotas(class_sizes: np.ndarray, imbalance: float, tail_count: int) -> np.ndarray:
    """Returns [K], each class's rows in a tail of so many, rounded by the largest remainders.

    Raises:
        InputError: If a class would get no row.
    """
    exact = tail_count * _shares(class_sizes, imbalance)
    counts = np.floor(exact + _ROUNDING_ERROR).astype(int)
    remainders = exact - counts
    by_falling_remainder = np.argsort(-remainders, kind="stable")
    left_over = tail_count - counts.sum()
    counts[by_falling_remainder[:left_over]] += 1
    counts_of_present_classes = counts[class_sizes > 0]
    if (counts_of_present_classes == 0).any():
        raise InputError(
            f"At imbalance {imbalance:g}, {tail_count} rows leave the rarest class with none."
        )
    return counts


def split(
    labels: np.ndarray, class_sizes: np.ndarray, imbalance: float, tail_count: int, clean_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of the clean rows and of the tail, among the shuffled pool's labels.

    The tail is the untrusted rows, of which the largest class gets `imbalance` times as many as the
    smallest.
    """
    # Within each class, the first `reserved` rows may be clean, and the next `quota` are the tail.
    by_class = pd.Series(labels).groupby(labels)
    rank_in_class = by_class.cumcount().to_numpy()
    reserved = _reserved_for_clean(class_sizes, clean_count)[labels]  # Of each row's own class.
    quota = quotas(class_sizes, imbalance, tail_count)[labels]
    clean = np.flatnonzero(rank_in_class < reserved)[:clean_count]
    is_in_tail = (reserved <= rank_in_class) & (rank_in_class < reserved + quota)
    tail = np.flatnonzero(is_in_tail)
    # Rare classes fill their quotas first. Without a shuffle, their rows would all come early.
    return clean, np.random.default_rng(0).permutation(tail)


def _shares(class_sizes: np.ndarray, imbalance: float) -> np.ndarray:
    """Returns [K], each class's share of the tail, in proportion to imbalance^(-rank / last rank).

    The largest class has rank 0. Classes of equal size are ranked in their own order.
    """
    largest_first = np.argsort(-class_sizes, kind="stable")
    rank = np.argsort(largest_first)  # Each class's place in that order.
    present_classes = int(np.count_nonzero(class_sizes))
    last_rank = max(present_classes - 1, 1)  # A single class must not divide by zero.
    weights = np.where(class_sizes > 0, imbalance ** (-rank / last_rank), 0)
    return weights / weights.sum()


def _reserved_for_clean(class_sizes: np.ndarray, clean_count: int) -> np.ndarray:
    """Returns [K], each class's part of the clean rows, rounded up."""
    total = class_sizes.sum()
    return (clean_count * class_sizes + total - 1) // total  # This division rounds up exactly.
