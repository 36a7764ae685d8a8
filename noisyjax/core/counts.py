"""Estimating a transition matrix Q from counts, and the posterior over true classes under it.

A count matrix is [K, K], of (noisy label, true class). A row of the data adds a hard count, which
is 1 for a single class, or a soft count, which is its probability of each class.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from noisyjax.core.losses import floored

MAX_MATRIX_CLASSES = 2000  # With more classes, nothing builds a K x K matrix.


def pair_counts(rows: Array, columns: Array, classes: int, weights: Array | float = 1.0) -> Array:
    """Returns [K, K], the total weight of each pair (rows[n], columns[n]) of classes."""
    return jnp.zeros((classes, classes)).at[rows, columns].add(weights)


def label_counts(labels: Array, beliefs: Array) -> Array:
    """For each label, sums the class probabilities of the rows that have that label.

    An accelerator's scatter adds in no fixed order. So there this is a matrix product, which gives
    the same result every time.

    Args:
        labels: [B], the noisy labels.
        beliefs: [B, K], each row's probability of each true class.

    Returns:
        [K, K], of (noisy label, true class).

    >>> print(label_counts(jnp.array([0, 0]), jnp.array([[1.0, 0.0], [0.5, 0.5]])))
    [[1.5 0.5]
     [0.  0. ]]
    """
    classes = beliefs.shape[-1]
    return jax.lax.platform_dependent(
        cpu=lambda: jax.ops.segment_sum(beliefs, labels, classes),
        default=lambda: jnp.matmul(jax.nn.one_hot(labels, classes).T, beliefs, precision="highest"),
    )


def normalise_columns(counts: Array) -> Array:
    """Scales each column to sum to 1. A column of zeros becomes that column of the identity."""
    totals = counts.sum(0, keepdims=True)
    empty = totals == 0
    identity = jnp.eye(len(counts))
    normalised = counts / jnp.where(empty, 1, totals)
    return jnp.where(empty, identity, normalised)


def realised_q(labels: ArrayLike, truth: ArrayLike, classes: int) -> np.ndarray | None:
    """Returns the Q of the flips that were really made, or None if there are too many classes.

    A row that belongs to no class has the true label -1, and is ignored.
    """
    if classes > MAX_MATRIX_CLASSES:
        return None
    return np.asarray(_realised_q(labels, truth, classes))


@partial(jax.jit, static_argnums=2)
def _realised_q(labels: Array, truth: Array, classes: int) -> Array:
    has_class = truth >= 0
    counts = pair_counts(labels, truth, classes, weights=has_class)
    return normalise_columns(counts)


def shrunk_q(counts: Array) -> Array:
    """Estimates Q from counts, and shrinks it towards uniform noise.

    This is an empirical Bayes estimate. A chi-squared statistic measures how far the counts are
    from uniform noise, and the more of that distance chance can explain, the more they are shrunk.
    Without it, a class that is seldom predicted gets a column of sampling noise, and is then never
    predicted again.

    Args:
        counts: [K, K], of (noisy label, true class).

    Returns:
        [K, K], with columns that sum to 1.

    >>> print(shrunk_q(jnp.array([[75.0, 25.0], [25.0, 75.0]])))
    [[0.75 0.25]
     [0.25 0.75]]
    """
    classes = len(counts)
    totals = counts.sum(0, keepdims=True)
    right_share = jnp.trace(counts) / jnp.maximum(totals.sum(), 1e-6)
    uniform = uniform_q(right_share, classes)
    expected = totals * uniform
    chi_squared = jnp.sum((counts - expected) ** 2 / jnp.maximum(expected, 1e-6))
    by_chance = classes * (classes - 1)  # The statistic's mean if the noise is uniform.

    # Each column gets `prior_rows` of uniform noise added, where
    #     prior_rows = mean rows of a column * by_chance / beyond_chance.
    # The floor on `beyond_chance` caps them at 100 times the mean rows.
    mean_rows_times_chance = totals.mean() * by_chance
    beyond_chance = jnp.maximum(chi_squared - by_chance, 0.01 * by_chance)
    prior_rows = mean_rows_times_chance / beyond_chance
    return normalise_columns(counts + prior_rows * uniform)


def uniform_q(right_share: Array, classes: int) -> Array:
    """Returns the Q [K, K] of uniform noise that leaves this share of the labels right."""
    is_diagonal = jnp.eye(classes, dtype=bool)
    return jnp.where(is_diagonal, right_share, (1 - right_share) / (classes - 1))


def posterior(probabilities: Array, labels: Array, q: Array) -> Array:
    """Returns P(true class | input, noisy label y), which is proportional to q[y, :] * p.

    Args:
        probabilities: [B, K], a model's probabilities p of each row's true class.
        labels: [B], the noisy labels.
        q: [K, K], the transition matrix q[noisy, true].

    Returns:
        [B, K], with rows that sum to 1.

    >>> q = jnp.array([[0.9, 0.3], [0.1, 0.7]])
    >>> print(f"{posterior(jnp.array([[0.5, 0.5]]), jnp.array([0]), q)[0, 0]:.2f}")
    0.75
    """
    label_given_class = floored(jnp.asarray(q)[labels])  # [B, K]
    joint = label_given_class * probabilities
    return joint / joint.sum(-1, keepdims=True)


def expected_counts(probabilities: Array, labels: Array, q: Array, weights: Array) -> Array:
    """Returns the soft counts [K, K] of EM's E step: each row adds its weighted posterior."""
    posteriors = posterior(probabilities, labels, q)  # [B, K]
    return label_counts(labels, posteriors * weights[:, None])


def fit_q(
    probabilities: Array,
    labels: Array,
    q: Array | None = None,
    weights: Array | None = None,
    iterations: int = 30,
) -> Array:
    """Fits Q by expectation-maximisation of sum_n w[n] log (Q p[n])[y[n]].

    Args:
        probabilities: [N, K], a model's probabilities p of each row's true class. A model that was
            trained without a noise layer has absorbed the noise, and EM on it drifts to the
            identity: use `iterations=0` there.
        labels: [N], the noisy labels.
        q: [K, K], where EM starts. By default, the counts of (label, most probable class).
        weights: [N], each row's weight; 1 by default.
        iterations: The number of EM steps.

    Returns:
        [K, K], the transition matrix q[noisy, true].

    >>> sure = jnp.eye(2)[jnp.array([0, 0, 0, 0, 1])]
    >>> print(fit_q(sure, jnp.array([0, 0, 0, 1, 1])))
    [[0.75 0.  ]
     [0.25 1.  ]]
    """
    row_weights = jnp.ones(len(labels)) if weights is None else weights
    if q is None:
        predicted = probabilities.argmax(-1)
        classes = probabilities.shape[-1]
        q = normalise_columns(pair_counts(labels, predicted, classes, row_weights))

    def em_step(_: int, q: Array) -> Array:
        return normalise_columns(expected_counts(probabilities, labels, q, row_weights))

    return jax.lax.fori_loop(0, iterations, em_step, q)


def q_error(estimate: ArrayLike, truth: ArrayLike) -> Array:
    """Returns sum |estimate - truth| / K, the mean L1 distance between columns, from 0 to 2.

    Args:
        estimate: [..., K, K], one transition matrix or several.
        truth: [K, K].

    Returns:
        [...], the error of each matrix.

    >>> print(q_error(jnp.eye(2), jnp.array([[0.75, 0.0], [0.25, 1.0]])))
    0.25
    """
    column_distances = abs(jnp.asarray(estimate) - truth).sum(axis=-2)
    return column_distances.mean(axis=-1)
