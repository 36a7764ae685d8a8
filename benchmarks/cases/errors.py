"""Ways to make some labels wrong. Each takes the true ones, and repeats exactly."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier


def _some(rows: int, share: float, chances: np.ndarray | None = None) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, round(share * rows), replace=False, p=chances)


def flipped(truth: np.ndarray, share: float, pair: bool = False) -> np.ndarray:
    """Moves this share of the labels to any other class, or to the next."""
    (classes, y), random = np.unique(truth, return_inverse=True), np.random.default_rng(0)
    rows = random.permutation(len(y))[: round(share * len(y))]
    y[rows] += 1 if pair else random.integers(1, len(classes), len(rows))
    return classes[y % len(classes)]


def mistaken(truth: np.ndarray, share: float, frame: pd.DataFrame) -> np.ndarray:
    """Errors on hard rows: as far as a forest doubts a row's class, it gets the forest's next."""
    classes, y = np.unique(truth, return_inverse=True)
    x = frame.apply(lambda cells: pd.factorize(cells, sort=True)[0])
    forest = RandomForestClassifier(oob_score=True, min_samples_leaf=3, random_state=0).fit(x, y)
    others = np.where(np.eye(len(classes))[y], 0, forest.oob_decision_function_ + 1e-3)
    rows = _some(len(y), share, others.sum(1) / others.sum())
    y[rows] = others[rows].argmax(1)
    return classes[y]


def retagged(truth: np.ndarray, share: float) -> np.ndarray:
    """In this share of the rows of a 0/1 array, one tag is dropped or one is added."""
    tags, random = truth.copy(), np.random.default_rng(1)
    for row in _some(len(tags), share):
        drops = tags[row].all() or (tags[row].any() and random.random() < 0.5)
        tags[row, random.choice(np.flatnonzero(tags[row] == drops))] = not drops
    return tags


def misrecorded(truth: np.ndarray, share: float) -> np.ndarray:
    """A third each of this share is another row's value, a decimal place off, or in other units."""
    values, random = truth.astype(float), np.random.default_rng(1)
    swapped, shifted, converted = np.array_split(_some(len(values), share), 3)
    values[swapped] = random.choice(truth, len(swapped))
    values[shifted] *= random.choice([0.1, 10], len(shifted))
    values[converted] *= random.choice([2.205, 0.4536, 2.54, 0.3048, 1.609], len(converted))
    return values
