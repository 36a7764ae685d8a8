"""From out-of-sample probabilities to the odds that each label is wrong."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import expected_counts, pair_counts, shrunk_q
from noisyjax.core.losses import floored

_EM_STEPS = 20


class Suspicion(NamedTuple):
    """The case against each row's label."""

    log_odds: Array  # [N], of its being wrong.
    rival: Array  # [N], the most probable true class other than the label.
    p_rival: Array  # [N], its probability if the label is wrong.


def refit_q(probabilities: Array, labels: Array, q: Array) -> Array:
    """Shrunk steps of EM. Plain ones would let each disagreement vouch for its own entry of Q."""

    def improve(_: int, q: Array) -> Array:
        return shrunk_q(expected_counts(probabilities, labels, q, labels >= 0))

    return jax.lax.fori_loop(0, _EM_STEPS // 2, improve, q)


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

    return jax.lax.fori_loop(0, _EM_STEPS, improve, floored(probabilities))


def suspicion(logits: Array, labels: Array, q: Array) -> Suspicion:
    """Weighs the posterior q[y, :] * p of the label against that of all other classes.

    A row whose label is -1 has only p.
    """
    joint = jnp.where(labels[:, None] < 0, 0, jnp.log(floored(q[labels]))) + logits
    others = jnp.where(jax.nn.one_hot(labels, len(q), dtype=bool), -jnp.inf, joint)
    total, own = jax.nn.logsumexp(others, -1), joint[jnp.arange(len(labels)), labels]
    return Suspicion(total - own, others.argmax(-1), jnp.exp(others.max(-1) - total))
