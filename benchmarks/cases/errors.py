"""Ways to make some labels wrong. Each takes the true ones, and repeats exactly."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

# Between kilograms and pounds, and from inches, feet and miles to metric units.
_UNIT_FACTORS = [2.205, 0.4536, 2.54, 0.3048, 1.609]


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
