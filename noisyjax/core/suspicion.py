"""From out-of-sample probabilities to the odds that each label is wrong."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.counts import (
    expected_counts,
    normalise_columns,
    pair_counts,
    shrunk_q,
)
from noisyjax.core.losses import floored, q_loss

_TINY = 1e-9  # Added to a probability before its logarithm.
_POOLING_STEPS = 100
_MAX_WEIGHT = 3.0
_UNMIXING_STEPS = 20
# The prior on the weights, which matters up to a few thousand rows.
_USUAL_SUM = 2.0
_SUM_PRECISION = 10.0  # Of its logarithm.


class Suspicion(NamedTuple):
    """The case against each row's label."""

    log_odds: Array  # [N], of its being wrong.
    rival: Array  # [N], the most probable true class other than the label.
    p_rival: Array  # [N], its probability if the label is wrong.


def pooled(members: Array, weights: Array) -> Array:
    """[N, K] logits: a weighted product of the probabilities [E, N, K] of E models."""
    return jnp.sum(weights[:, None, None] * jnp.log(members + _TINY), axis=0)


def improve_q(probabilities: Array, labels: Array, q: Array) -> Array:
    """One shrunk step of EM, over the rows whose label is not negative.

    With many classes, a plain step would let each disagreement vouch for its own entry of Q.
    """
    return shrunk_q(expected_counts(probabilities, labels, q, labels >= 0))


def fit_pool(members: Array, labels: Array, q: Array) -> Array:
    """[E]: the weights under which the pool, through a Q fitted with them, best predicts labels.

    They choose among the members, and their sum is a temperature. The noisy labels can judge
    both, since no member trained on the row that it scores. EM starts from `q`.

    A few hundred labels cannot tell a soft pool with little noise from a sharp one with much, so a
    prior draws the weights towards each other and their sum towards its usual value.
    """
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, _POOLING_STEPS))

    def loss(weights: Array, q: Array) -> Array:
        softness = jnp.log((weights.sum() + 1e-3) / _USUAL_SUM)
        prior = _SUM_PRECISION * softness**2 + jnp.sum((weights - weights.mean()) ** 2)
        return q_loss(pooled(members, weights), labels, q).mean() + prior / (2 * len(labels))

    def improve(_: int, carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        weights, q, moments = carry
        updates, moments = optimizer.update(jax.grad(loss)(weights, q), moments)
        weights = jnp.clip(weights + updates, 0, _MAX_WEIGHT)
        p = jax.nn.softmax(pooled(members, weights))
        return weights, improve_q(p, labels, q), moments

    start = jnp.full(len(members), 1.2 / len(members))  # A soft pool would absorb the noise.
    return jax.lax.fori_loop(0, _POOLING_STEPS, improve, (start, q, optimizer.init(start)))[0]


def confident_q(probabilities: Array, labels: Array) -> Array:
    """Q counted on the rows whose top probability is at least the mean for their top class."""
    top, classes = probabilities.argmax(-1), probabilities.shape[-1]
    height = probabilities.max(-1)
    means = jnp.bincount(top, height, length=classes) / jnp.bincount(top, length=classes)
    return shrunk_q(pair_counts(labels, top, classes, height >= 0.999 * means[top]))


def unmix(probabilities: Array, q: Array) -> Array:
    """[N, K]: the p whose Q p is nearest the given rows, in likelihood, by EM.

    A model that was fitted plainly to noisy labels estimates Q p. Inverting Q would give
    negative entries, and would amplify that model's errors.
    """
    q = floored(q)

    def improve(_: int, p: Array) -> Array:
        ratio = probabilities / jnp.matmul(p, q.T, precision="highest")
        return p * jnp.matmul(ratio, q, precision="highest")

    return jax.lax.fori_loop(0, _UNMIXING_STEPS, improve, floored(probabilities))


def suspicion(probabilities: Array, labels: Array, q: Array) -> Suspicion:
    """Weighs the posterior q[y, :] * p of the label against that of all other classes."""
    joint = floored(q[labels]) * (probabilities + _TINY)
    given = jax.nn.one_hot(labels, len(q), dtype=bool)
    others = jnp.where(given, 0, joint)
    odds = others.sum(-1) / jnp.sum(joint, -1, where=given)
    return Suspicion(jnp.log(odds), others.argmax(-1), others.max(-1) / others.sum(-1))


def resemblance(probabilities: Array, q: Array) -> Array:
    """From 0 to 1: how far the noise falls between the classes that the model itself confuses.

    Off the diagonal, Q is regressed on the model's own confusion. The result is the share of the
    noise that the slope accounts for, times the share of the variance beyond what chance would
    explain in so few entries. Two classes give 0.
    """
    classes = len(q)
    if classes == 2:
        return jnp.zeros(())
    own = normalise_columns(jnp.matmul(probabilities.T, probabilities, precision="highest"))
    off_diagonal = jnp.nonzero(1 - jnp.eye(classes), size=classes * (classes - 1))
    noise, own = jnp.asarray(q)[off_diagonal], own[off_diagonal]
    correlation = jnp.corrcoef(noise, own)[0, 1]
    explained = correlation * (noise.std() / noise.mean()) / (own.std() / own.mean())
    by_chance = 4 / (len(noise) - 1)  # Two standard errors of a correlation, squared.
    beyond = jnp.maximum(correlation**2 - by_chance, 0) / (1 - by_chance)
    return jnp.nan_to_num(jnp.clip(explained, 0, 1) * beyond)
