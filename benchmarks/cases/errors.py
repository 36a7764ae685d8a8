"""Ways to make some labels wrong. Each takes the true ones, and repeats exactly."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

POUNDS_PER_KILOGRAM = 2.205
# Between kilograms and pounds, and from inches, feet and miles to metric units.
_UNIT_FACTORS = [POUNDS_PER_KILOGRAM, 0.4536, 2.54, 0.3048, 1.609]


def _pick_rows(rows: int, share: float, chances: np.ndarray | None = None) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, round(share * rows), replace=False, p=chances)


def flipped(truth: np.ndarray, share: float, pair: bool = False) -> np.ndarray:
    """Moves this share of the labels to any other class or, with `pair`, to the next."""
    random = np.random.default_rng(0)
    classes, y = np.unique(truth, return_inverse=True)
    rows = random.permutation(len(y))[: round(share * len(y))]
    y[rows] += 1 if pair else random.integers(1, len(classes), len(rows))
    return classes[y % len(classes)]


def mistaken(truth: np.ndarray, share: float, frame: pd.DataFrame) -> np.ndarray:
    """Makes errors on hard rows: as far as a forest doubts a row's class, it gets the next best."""
    classes, y = np.unique(truth, return_inverse=True)
    x = frame.apply(lambda cells: pd.factorize(cells, sort=True)[0])
    forest = RandomForestClassifier(oob_score=True, min_samples_leaf=3, random_state=0).fit(x, y)
    p_others = np.where(np.eye(len(classes))[y], 0, forest.oob_decision_function_ + 1e-3)
    rows = _pick_rows(len(y), share, chances=p_others.sum(1) / p_others.sum())
    y[rows] = p_others[rows].argmax(1)
    return classes[y]


def retagged(truth: np.ndarray, share: float) -> np.ndarray:
    """Drops or adds one tag in this share of the rows of an array [N, K] of bool."""
    random = np.random.default_rng(1)
    tags = truth.copy()
    for row in _pick_rows(len(tags), share):
        drops = tags[row].all() or (tags[row].any() and random.random() < 0.5)
        candidates = np.flatnonzero(tags[row] if drops else ~tags[row])
        tags[row, random.choice(candidates)] = not drops
    return tags


def misrecorded(truth: np.ndarray, share: float) -> np.ndarray:
    """Spoils this share: a third each by another row's value, a decimal place, and another unit."""
    random = np.random.default_rng(1)
    values = truth.astype(float)
    swapped, shifted, converted = np.array_split(_pick_rows(len(values), share), 3)
    values[swapped] = random.choice(truth, len(swapped))
    values[shifted] *= random.choice([0.1, 10], len(shifted))
    values[converted] *= random.choice(_UNIT_FACTORS, len(converted))
    return values


def with_swapped_tags(truth: np.ndarray, share: float) -> np.ndarray:
    """Puts another tag in the place of one, in this share of the rows of an array [N, K]."""
    random = np.random.default_rng(1)
    tags = truth.copy()
    can_swap = tags.any(axis=1) & ~tags.all(axis=1)
    for row in _pick_rows(len(tags), share, chances=can_swap / can_swap.sum()):
        removed = random.choice(np.flatnonzero(truth[row]))
        added = random.choice(np.flatnonzero(~truth[row]))
        tags[row, [removed, added]] = False, True
    return tags


def with_other_rows_tags(truth: np.ndarray, share: float) -> np.ndarray:
    """Gives this share of the rows the whole set of another row, so that several tags are wrong."""
    tags = truth.copy()
    rows = _pick_rows(len(tags), share)
    tags[rows] = np.random.default_rng(1).choice(truth, len(rows))
    return tags


def somewhat_off(truth: np.ndarray, share: float) -> np.ndarray:
    """Moves this share up or down by a half to one and a half standard deviations of all values."""
    random = np.random.default_rng(1)
    values = truth.astype(float)
    rows = _pick_rows(len(values), share)
    distances = random.uniform(0.5, 1.5, len(rows)) * values.std()
    values[rows] += random.choice([-1, 1], len(rows)) * distances
    return values


def in_one_group(truth: np.ndarray, spoiled: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the true labels, but the `spoiled` ones in all rows of the first row's group."""
    labels = truth.copy()
    is_in_group = groups == groups[0]
    labels[is_in_group] = spoiled[is_in_group]
    return labels
