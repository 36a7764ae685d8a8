"""Part-dependent noise (Xia et al. 2020): each row has its own flip rate and its own targets."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

_SPREAD = 0.1


def part_dependent(
    random: np.random.Generator,
    labels: np.ndarray,
    level: float,
    classes: int,
    features: Callable[[np.ndarray], Iterator[np.ndarray]],
) -> np.ndarray:
    """[N] noisy labels. `features` yields the scaled inputs of some of the rows, in blocks.

    A row's flip rate is normal around the level, and cut to [0, 1]. Each class has a random
    projection, and the softmax of the row under it chooses among the other classes.
    """
    if level == 0:  # The cut would otherwise leave a mean rate of 8%.
        return labels
    ends = -level / _SPREAD, (1 - level) / _SPREAD
    rates = scipy.stats.truncnorm.ppf(random.random(len(labels)), *ends, level, _SPREAD)
    flipped, picks = random.random(len(labels)) < rates, random.random(len(labels))
    noisy = labels.copy()
    for true, own in enumerate(random.spawn(classes)):
        rows, projection, first = np.flatnonzero(flipped & (labels == true)), None, 0
        for x in features(rows) if len(rows) else ():
            x, some = x.reshape(len(x), -1), rows[first : (first := first + len(x))]
            if projection is None:
                projection = own.standard_normal((x.shape[1], classes), np.float32)
            scores = np.delete(x @ projection, true, axis=1)
            below = scipy.special.softmax(scores, axis=1).cumsum(1)[:, :-1]
            target = (below < picks[some, None]).sum(1)
            noisy[some] = target + (target >= true)
    return noisy
