"""Noise that depends on a row's features, and so has no transition matrix."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.noise.flips import draw_by_row

_SHARPNESS = 3.0  # The standard deviation of a row's logits over the wrong classes.
_RATE_SPREAD = 0.1  # The standard deviation of the rows' flip rates, in part-dependent noise.


def draw_from_features(
    key: Array, labels: Array, classes: int, features: Callable[[Array], Array], first_row: int = 0
) -> Array:
    """Returns a wrong label for each row [N], which a random projection of its features favours.

    `features(row)` gives the scaled inputs of one row. `first_row` is as in `draw_by_row`.
    """
    projection_key, draw_key = jax.random.split(key)
    dummy_row = labels[0]  # Any integer will do, since `eval_shape` looks only at its type.
    feature_count = jax.eval_shape(features, dummy_row).size
    projection = jax.random.normal(projection_key, (feature_count, classes))

    def logits_of(row: Array) -> Array:
        scores = jnp.matmul(features(row).ravel(), projection, precision="highest")
        logits = _SHARPNESS * jax.nn.standardize(scores)
        return logits.at[labels[row]].set(-jnp.inf)  # The true class is never drawn.

    return draw_by_row(draw_key, logits_of, jnp.arange(len(labels)), first_row)


def part_dependent(
    random: np.random.Generator,
    labels: np.ndarray,
    level: float,
    classes: int,
    features: Callable[[np.ndarray], Iterator[np.ndarray]],
) -> np.ndarray:
    """Returns the labels [N] under part-dependent noise (Xia et al. 2020).

    Each row has its own flip rate, which is normal around the level and cut to [0, 1]. Each class
    has a random projection, and the softmax of a row under it chooses among the other classes.
    `features(rows)` yields the scaled inputs of those rows, a block at a time.
    """
    if level == 0:  # Rates that are normal around 0, and cut at 0, would still have a mean of 8%.
        return labels
    flip_rates = scipy.stats.truncnorm.ppf(
        random.random(len(labels)),
        a=-level / _RATE_SPREAD,  # The cuts at 0 and 1, in standard deviations from the level.
        b=(1 - level) / _RATE_SPREAD,
        loc=level,
        scale=_RATE_SPREAD,
    )
    is_flipped = random.random(len(labels)) < flip_rates
    quantiles = random.random(len(labels))  # They choose the flipped rows' new labels.

    noisy = labels.copy()
    for true_class, class_random in enumerate(random.spawn(classes)):
        rows = np.flatnonzero(is_flipped & (labels == true_class))
        if len(rows):
            scores = _projected(features(rows), class_random, classes)
            noisy[rows] = _draw_other_class(scores, true_class, quantiles[rows])
    return noisy


def _projected(
    blocks: Iterator[np.ndarray], random: np.random.Generator, classes: int
) -> np.ndarray:
    """Returns the scores [n, K] of the rows in all blocks, under one random projection."""
    projection = None
    scores = []
    for block in blocks:
        x = block.reshape(len(block), -1)
        if projection is None:
            projection = random.standard_normal((x.shape[1], classes), np.float32)
        scores.append(x @ projection)
    return np.concatenate(scores)


def _draw_other_class(scores: np.ndarray, true_class: int, quantiles: np.ndarray) -> np.ndarray:
    """Returns the class at each row's quantile of the softmax over all classes but the true one."""
    other_scores = np.delete(scores, true_class, axis=1)  # [n, K - 1]
    probabilities = scipy.special.softmax(other_scores, axis=1)
    boundaries = probabilities.cumsum(1)[:, :-1]  # [n, K - 2], between neighbouring classes.
    is_passed = boundaries < quantiles[:, None]
    place = is_passed.sum(1)  # [n], counted among the other classes.
    return np.where(place >= true_class, place + 1, place)  # Steps over the true class.
