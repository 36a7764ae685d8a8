"""What held-out rows say of the noise in the labels, and of how far a network has memorised it.

A network's mistakes look like wrong labels: either way, label and prediction disagree. But they
fall in different places. A mistake gives the true class the second or third highest probability,
while a label that was drawn at random falls as often on a class that the network rules out. So the
transition matrix Q is estimated in two parts.

1. The uniform noise is the share u of labels that were drawn at random. It is fitted to the labels
   of rows that the network has not trained on, by their likelihood.
2. The lopsided noise moves labels between particular classes. No likelihood tells it from a
   network's mistakes, so it is counted on the most confident rows alone. `methods/guard.py` does
   that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.methods.base import Batch, RunInfo
from noisyjax.methods.guard import HOLD_EVERY, Guard, fading

# These are shares of the run.
_HOLD_UNTIL = 0.4  # Held-out rows that joined any later would hardly be learned.
# Between these, the guard goes from counting a row for its predicted class to counting it for each
# class by its posterior.
_SOFTEN = (0.35, 0.55)

# The likelihood is summed on a grid of u, and of powers of the network's probabilities. The power
# lets a network be too sure or too unsure, which would otherwise pass for more or less noise.
_POWERS = np.geomspace(0.25, 16, 13, dtype=np.float32)
# The values of u are spaced as in Jeffreys' prior, closest near 0. They stop at 0.9, because a
# network that knows nothing yet suggests 1, and would never learn through such a Q.
_UNIFORM_SHARES = np.sin(np.linspace(0.03, 1.25, 20, dtype=np.float32)) ** 2


class _HeldOutFit(NamedTuple):
    """Sums over recent untrusted rows, which fade at each step."""

    log_likelihood: Array  # [power, u], of the held-out rows' labels.
    label_probability: Array  # [2], the network's, over the held-out rows and the trained ones.
    squared_probability: Array  # [], the same probabilities squared, over the held-out rows.
    rows: Array  # [2], how many of each those sums are over.


class NoiseEstimate(NamedTuple):
    """A part of a method's state that estimates Q, and measures memorising.

    Call `watch` at each step, and do not train on the rows that it holds out.

    Attributes:
        lopsided: [K, K], the counted transition matrix, less its uniform noise.
        uniform_share: [], the share of labels that were drawn at random.
        gap: [], how much more probability the network gives to the label of a row that it has
            trained on than to that of a held-out row, less a margin for chance. It is the largest
            such gap so far, so it does not fall when a method succeeds in stopping the memorising.
            It stays as it is once the held-out rows join the training, at 0.4 of the run.

    Example:
        >>> print(NoiseEstimate.empty(2).q)
        [[1. 0.]
         [0. 1.]]
    """

    lopsided: Array
    uniform_share: Array
    gap: Array
    guard: Guard
    counted_q: Array  # [K, K], the guard's estimate. Its uniform part includes mistakes.
    fit: _HeldOutFit

    @classmethod
    def empty(cls, classes: int) -> "NoiseEstimate":
        """Returns the estimate before the first step, which is that there is no noise."""
        fit = _HeldOutFit(
            log_likelihood=jnp.zeros((len(_POWERS), len(_UNIFORM_SHARES))),
            label_probability=jnp.zeros(2),
            squared_probability=jnp.zeros(()),
            rows=jnp.zeros(2),
        )
        return cls(
            lopsided=jnp.eye(classes),
            uniform_share=jnp.zeros(()),
            gap=jnp.zeros(()),
            guard=Guard.empty(classes),
            counted_q=jnp.eye(classes),
            fit=fit,
        )

    @property
    def q(self) -> Array:
        """[K, K], the estimate of q[noisy, true]."""
        classes = len(self.lopsided)
        u = self.uniform_share
        # The lopsided noise was counted on all labels, though a share u of them were then drawn at
        # random. Under heavy uniform noise it is mostly sampling error, so it is at most doubled.
        counted_noise = self.lopsided * (1 - jnp.eye(classes))
        before_uniform = _with_diagonal(counted_noise / jnp.maximum(1 - u, 0.5))
        return (1 - u) * before_uniform + u / classes

    def watch(self, batch: Batch, log_p: Array, ready: Array) -> tuple["NoiseEstimate", Array]:
        """Counts a batch. Returns the new estimate, and which rows [B] are held out of training.

        Args:
            batch: The step's rows.
            log_p: [B, K], the network's log probabilities for those rows.
            ready: [] bool, whether the network has learned enough for Q to rest on it. Until then,
                or until it memorises, Q stays the identity.
        """
        progress = batch.step / batch.run.steps
        softness = jnp.interp(progress, jnp.array(_SOFTEN), jnp.arange(2.0))
        guard, held_out = self.guard.watch(batch, log_p, self.counted_q, softness, _HOLD_UNTIL)
        counted_q = guard.q_of_distinct_rows(batch.run)

        next_fit = _add_batch(self.fit, batch, log_p, self.lopsided, held_out)
        is_holding = progress < _HOLD_UNTIL
        fit = jax.tree.map(lambda new, old: jnp.where(is_holding, new, old), next_fit, self.fit)

        # In the first epoch, all rows are new to the network. If nearly all rows are trusted, there
        # may be no held-out row to compare with.
        can_compare = (batch.epoch >= 1) & is_holding & (fit.rows[0] >= 1)
        gap = jnp.where(can_compare, _gap(fit, batch.run), 0)

        ready = ready | guard.memorised
        estimate = NoiseEstimate(
            lopsided=jnp.where(ready, _lopsided_part(counted_q), self.lopsided),
            uniform_share=jnp.where(ready, _uniform_share(fit, batch.run), self.uniform_share),
            gap=jnp.maximum(gap, self.gap),
            guard=guard,
            counted_q=jnp.where(ready, counted_q, self.counted_q),
            fit=fit,
        )
        return estimate, held_out


def _add_batch(
    fit: _HeldOutFit, batch: Batch, log_p: Array, lopsided: Array, held_out: Array
) -> _HeldOutFit:
    """Fades the sums, and adds a batch to them."""
    # A very short run holds no rows out. The same tenth serves there, at its first visit.
    is_new = ~batch.trusted & (batch.epoch < 1) & (batch.rows % HOLD_EVERY == 0)
    is_unseen = held_out | is_new
    groups = jnp.stack([is_unseen, ~is_unseen & ~batch.trusted])  # [2, B]
    p_label = jnp.exp(jnp.take_along_axis(log_p, batch.labels[:, None], axis=1)[:, 0])

    # The grid is costly, so it is worked out for a quarter of the batch, the unseen rows first.
    some = jnp.argsort(~is_unseen)[: max(len(is_unseen) // 4, 1)]
    log_likelihoods = _log_likelihoods(log_p[some], lopsided[batch.labels[some]])
    sums = _HeldOutFit(
        log_likelihood=jnp.sum(log_likelihoods, axis=-1, where=is_unseen[some][None, None]),
        label_probability=(groups * p_label[None]).sum(1),
        squared_probability=jnp.sum(p_label**2, where=is_unseen),
        rows=groups.sum(1),
    )
    return jax.tree.map(lambda old, new: fading(batch.run) * old + new, fit, sums)


def _log_likelihoods(log_p: Array, label_given_class: Array) -> Array:
    """Returns [power, u, n]: the log probability of each row's label, at each point of the grid.

    Args:
        log_p: [n, K], the network's log probabilities of the true classes.
        label_given_class: [n, K], the probability of the row's label under the lopsided noise.
    """
    classes = log_p.shape[-1]
    p_true = jax.nn.softmax(_POWERS[:, None, None] * log_p[None])  # [power, n, K]
    p_label = (p_true * label_given_class[None]).sum(-1)  # [power, n], before the uniform noise.
    u = _UNIFORM_SHARES[None, :, None]
    return jnp.log((1 - u) * p_label[:, None] + u / classes)


def _sample_size(fit: _HeldOutFit, run: RunInfo) -> Array:
    """Returns how many independent held-out rows the sums are worth."""
    # A fading sum is as precise as a plain one over twice its rows, but no row counts twice.
    return jnp.maximum(jnp.minimum(2 * fit.rows[0], run.rows / HOLD_EVERY), 1)


def _gap(fit: _HeldOutFit, run: RunInfo) -> Array:
    """Returns the trained rows' mean, minus the held-out rows' mean, minus a margin for chance."""
    rows = jnp.maximum(fit.rows, 1)
    held_out_mean, trained_mean = fit.label_probability / rows
    variance = jnp.maximum(fit.squared_probability / rows[0] - held_out_mean**2, 0)
    sample_size = _sample_size(fit, run)
    # Half a row is the usual continuity correction. Without it, one hard row among three that are
    # held out would pass for memorising.
    margin = jnp.sqrt(variance / sample_size) + 0.5 / sample_size
    return trained_mean - held_out_mean - margin


def _uniform_share(fit: _HeldOutFit, run: RunInfo) -> Array:
    """Returns the mean of u under its posterior, in which the power is summed out."""
    weight = _sample_size(fit, run) / jnp.maximum(fit.rows[0], 1)
    grid_posterior = jax.nn.softmax(weight * fit.log_likelihood, axis=(0, 1))
    return jnp.sum(grid_posterior.sum(0) * _UNIFORM_SHARES)


def _lopsided_part(q: Array) -> Array:
    """Returns Q less its uniform noise, which is taken as the mean of its smaller noise entries."""
    is_noise = ~jnp.eye(len(q), dtype=bool)
    is_large = is_noise & (q > q.mean(where=is_noise) + 1e-6)  # The slack allows for rounding.
    uniform_entry = q.mean(where=is_noise & ~is_large)
    return _with_diagonal(jnp.where(is_large, q - uniform_entry, 0))


def _with_diagonal(noise: Array) -> Array:
    """Returns the transition matrix with these off-diagonal entries. Its columns sum to 1."""
    noise /= jnp.maximum(noise.sum(0, keepdims=True), 1)
    return noise + jnp.diag(1 - noise.sum(0))
