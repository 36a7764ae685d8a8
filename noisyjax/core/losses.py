"""Losses for noisy labels. Each takes logits [B, K] and labels [B], and returns losses [B]."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

_FLOOR = 1e-4


def floored(q: Array) -> Array:
    """Mixes Q with a little of the uniform matrix, so that it has no zero.

    A zero in Q would give an infinite loss, and EM could never move it.
    """
    return (1 - _FLOOR) * q + _FLOOR / q.shape[-1]


def plain_loss(logits: Array, labels: Array) -> Array:
    """Cross-entropy: -log p[y]."""
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def q_loss(logits: Array, labels: Array, q: Array) -> Array:
    """Forward correction, the likelihood of the noisy label through a noise layer: -log (Q p)[y].

    This is the bottom-up model of Sukhbaatar and Fergus (arXiv 1406.2080). The network learns
    the true classes, so predict from the logits alone. Q is mixed with 1e-4 of the uniform
    matrix, which keeps the loss and its gradient in Q finite.

    Args:
        logits: [B, K], of the true classes.
        labels: [B], the noisy labels.
        q: [K, K], the transition matrix q[noisy, true].

    Returns:
        [B], each row's loss.

    >>> q = jnp.array([[0.9, 0.3], [0.1, 0.7]])  # q[noisy, true]: columns sum to 1.
    >>> loss = q_loss(jnp.zeros((1, 2)), jnp.array([0]), q)
    >>> print(f"{jnp.exp(-loss[0]):.2f}")
    0.60
    """
    label_given_class = floored(jnp.asarray(q)[labels])
    return -jnp.log(jnp.sum(label_given_class * jax.nn.softmax(logits), axis=-1))


def top_down_loss(logits: Array, labels: Array, alpha: float | Array = 0.5) -> Array:
    """Cross-entropy with smoothed labels: -sum_k S[k, y] log p[k], S = alpha I + (1 - alpha) / K.

    This is the top-down model of Sukhbaatar and Fergus. Alpha 1 is plain cross-entropy, and
    alpha 0 ignores the label.

    Args:
        logits: [B, K].
        labels: [B].
        alpha: The weight of the given label.

    Returns:
        [B], each row's loss.

    >>> loss = top_down_loss(jnp.log(jnp.array([[0.8, 0.2]])), jnp.array([0]), alpha=0.0)
    >>> print(f"{jnp.exp(-loss[0]):.2f}")  # The geometric mean of 0.8 and 0.2.
    0.40
    """
    label_term = alpha * plain_loss(logits, labels)
    mean_log_p_term = (1 - alpha) * jax.nn.log_softmax(logits).mean(-1)
    return label_term - mean_log_p_term


def gce_loss(logits: Array, labels: Array, exponent: float | Array = 0.7) -> Array:
    """Generalised cross-entropy (Zhang and Sabuncu 2018): (1 - p[y]^exponent) / exponent.

    Args:
        logits: [B, K].
        labels: [B].
        exponent: From near 0, for cross-entropy, to 1, for the absolute error.

    Returns:
        [B], each row's loss.

    >>> print(f"{gce_loss(jnp.zeros((1, 4)), jnp.array([0]), exponent=0.5)[0]:.2f}")
    1.00
    """
    # The plain loss is -log p[y], so this expm1 is p[y]^exponent - 1.
    return -jnp.expm1(-exponent * plain_loss(logits, labels)) / exponent


def elr_loss(logits: Array, labels: Array, targets: Array, weight: float | Array = 3.0) -> Array:
    """Early-learning regularisation (Liu et al. 2020): -log p[y] + weight log(1 - t . p).

    Args:
        logits: [B, K].
        labels: [B].
        targets: [B, K], a running mean t of each row's p, which the caller keeps, from zero.
        weight: The strength of the pull towards the targets.

    Returns:
        [B], each row's loss.

    >>> loss = elr_loss(jnp.zeros((1, 2)), jnp.array([0]), jnp.array([[1.0, 0.0]]), weight=2.0)
    >>> print(f"{jnp.exp(loss[0]):.2f}")  # 2 * (1/2)^2
    0.50
    """
    agreement = jnp.sum(jax.lax.stop_gradient(targets) * jax.nn.softmax(logits), axis=-1)
    # The factor just under 1 keeps log(1 - agreement) finite at full agreement.
    return plain_loss(logits, labels) + weight * jnp.log1p(-(1 - _FLOOR) * agreement)
