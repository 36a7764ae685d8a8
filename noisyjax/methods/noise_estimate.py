"""What held-out rows say of the noise in the labels, and of how far a network has memorised it.

A network's mistakes look like wrong labels: either way, label and prediction disagree. But they
fall in different places. A mistake gives the true class the second or third highest probability,
while a random label is as likely to name a class that the network rules out as any other. So the
transition matrix Q is estimated in two parts, each from sums in which older rows fade.

1. The uniform noise is the share u of labels that were drawn at random. It is fitted to the labels
   of rows that the network has not trained on, by their likelihood.
2. The asymmetric noise moves labels between particular classes. No likelihood tells it from a
   network's mistakes, so it is counted on the most confident rows alone, by `guard.py`.

At every step three matrices are computed, each from the one above it:

    counted_q     The guard's count. Part of what looks like uniform noise in it is mistakes.
    asymmetric_q  That count, with all of its uniform noise taken out. So is the noise of a class
                  that the network predicts for rows which mostly carry another label.
    q             The estimate: `asymmetric_q`, with the fitted uniform noise u put in.

In shares of the run's steps, `posterior_q` takes the estimate through these stages:

    0            A tenth of the rows is held out, and all three matrices are the identity.
    0.2          They are estimated from here on, or sooner if the guard's test finds memorising.
    0.35 - 0.55  The guard goes from counting a row's predicted class to counting its posterior.
    0.4          The held-out rows join the training. From here on, u and the `gap` are final.
    0.7          The counting stops, so Q is final.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.counts import pair_counts
from noisyjax.methods.base import Batch, RunInfo
from noisyjax.methods.guard import HOLD_EVERY, Guard, fading, ramp

# These are shares of the run.
_HOLD_UNTIL = 0.4  # Held-out rows that joined any later would hardly be learned.
# Between these, the guard goes from counting a row for its predicted class to counting it for each
# class by its posterior.
_SOFTEN = (0.35, 0.55)

# A class's lead is the share of the rows predicted as it that carry its label, less the share that
# carry the commonest other label. Between these leads, it keeps from none to all of its noise.
_LEAD = (-0.05, 0.05)

# The likelihood is summed on a grid of u, and of powers of the network's probabilities. The power
# lets a network be too sure or too unsure, which would otherwise pass for more or less noise.
_POWERS = np.geomspace(0.25, 16, 13, dtype=np.float32)
# The values of u are spaced as in Jeffreys' prior, closest near 0. They stop at 0.9, because a
# network that knows nothing yet suggests 1, and would never learn through such a Q.
_UNIFORM_SHARES = np.sin(np.linspace(0.03, 1.25, 20, dtype=np.float32)) ** 2

_HELD_OUT = 0  # Where a pair of sums has that of the held-out rows. The trained rows' comes second.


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
        asymmetric_q: [K, K], the counted transition matrix, less its uniform noise.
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

    asymmetric_q: Array
    uniform_share: Array
    gap: Array
    guard: Guard
    counted_q: Array  # [K, K]
    fit: _HeldOutFit
    by_prediction: Array  # [K, K], fading counts of untrusted rows by (label, predicted class).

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
            asymmetric_q=jnp.eye(classes),
            uniform_share=jnp.zeros(()),
            gap=jnp.zeros(()),
            guard=Guard.empty(classes),
            counted_q=jnp.eye(classes),
            fit=fit,
            by_prediction=jnp.zeros((classes, classes)),
        )

    @property
    def q(self) -> Array:
        """[K, K], the estimate of q[noisy, true]."""
        return self.q_with_uniform(self.uniform_share)

    def q_with_uniform(self, u: Array) -> Array:
        """Returns the Q [K, K] of the asymmetric noise, after which a share `u` is redrawn."""
        classes = len(self.asymmetric_q)
        # Redrawing hides a share u of the asymmetric noise, so dividing by 1 - u recovers it. The
        # divisor stops at 0.5, since under heavy uniform noise the count is mostly sampling error.
        off_diagonal = self.asymmetric_q * (1 - jnp.eye(classes))
        share_not_redrawn = jnp.maximum(1 - u, 0.5)
        before_uniform = _with_diagonal(off_diagonal / share_not_redrawn)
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

        # The guard counts Q. Its softness rises from 0 to 1 as the progress crosses _SOFTEN.
        softness = ramp(progress, *_SOFTEN)
        guard, held_out = self.guard.watch(
            batch, logits=log_p, q=self.counted_q, softness=softness, hold_until=_HOLD_UNTIL
        )
        # This is the guard's Q, allowing for its having counted some rows more than once.
        counted_q = guard.q_of_distinct_rows(batch.run)

        # The held-out rows' labels are added to the sums from which u and the gap are worked out.
        next_fit = _add_batch(self.fit, batch, log_p, self.asymmetric_q, held_out)
        is_holding = progress < _HOLD_UNTIL
        fit = jax.tree.map(lambda new, old: jnp.where(is_holding, new, old), next_fit, self.fit)

        # In the first epoch, all rows are new to the network. If nearly all rows are trusted, there
        # may be no held-out row to compare with.
        can_compare = (batch.epoch >= 1) & is_holding & (fit.rows[_HELD_OUT] >= 1)
        gap = jnp.where(can_compare, _gap(fit, batch.run), 0)

        predicted = log_p.argmax(-1)
        counts = pair_counts(batch.labels, predicted, batch.run.classes, weights=~batch.trusted)
        by_prediction = fading(batch.run) * self.by_prediction + counts
        asymmetric_q = _without_overlap(_without_uniform(counted_q), by_prediction)

        ready = ready | guard.memorised
        estimate = NoiseEstimate(
            asymmetric_q=jnp.where(ready, asymmetric_q, self.asymmetric_q),
            uniform_share=jnp.where(ready, _uniform_share(fit, batch.run), self.uniform_share),
            gap=jnp.maximum(gap, self.gap),
            guard=guard,
            counted_q=jnp.where(ready, counted_q, self.counted_q),
            fit=fit,
            by_prediction=by_prediction,
        )
        return estimate, held_out


def _add_batch(
    fit: _HeldOutFit, batch: Batch, log_p: Array, asymmetric_q: Array, held_out: Array
) -> _HeldOutFit:
    """Fades the sums, and adds a batch to them.

    Args:
        fit: The sums so far.
        batch: The step's rows.
        log_p: [B, K], the network's log probabilities for those rows.
        asymmetric_q: [K, K], the transition matrix without its uniform noise.
        held_out: [B] bool, the rows that the guard holds out of training.
    """
    # A very short run holds no rows out. The rows that it would hold out still serve as unseen
    # ones in the first epoch, because the network has not yet trained on them.
    is_new = ~batch.trusted & (batch.epoch < 1) & (batch.rows % HOLD_EVERY == 0)
    is_unseen = held_out | is_new
    is_trained = ~is_unseen & ~batch.trusted
    groups = jnp.stack([is_unseen, is_trained])  # [2, B]
    log_p_label = jnp.take_along_axis(log_p, batch.labels[:, None], axis=1)[:, 0]  # [B]
    p_label = jnp.exp(log_p_label)

    # The likelihood on the grid of powers and u is costly. So it is worked out for only n rows, a
    # quarter of the batch, among which the unseen rows come first.
    quarter = max(len(is_unseen) // 4, 1)
    unseen_first = jnp.argsort(~is_unseen)  # False sorts before True.
    picked = unseen_first[:quarter]  # [n]
    log_likelihoods = _log_likelihoods(
        log_p[picked], label_given_class=asymmetric_q[batch.labels[picked]]
    )  # [power, u, n]
    picked_is_unseen = is_unseen[picked][None, None]  # [1, 1, n]
    sums = _HeldOutFit(
        log_likelihood=jnp.sum(log_likelihoods, axis=-1, where=picked_is_unseen),
        label_probability=(groups * p_label[None]).sum(1),
        squared_probability=jnp.sum(p_label**2, where=is_unseen),
        rows=groups.sum(1),
    )
    return jax.tree.map(lambda old, new: fading(batch.run) * old + new, fit, sums)


def _log_likelihoods(log_p: Array, label_given_class: Array) -> Array:
    """Returns [power, u, n]: the log probability of each row's label, at each point of the grid.

    Args:
        log_p: [n, K], the network's log probabilities of the true classes.
        label_given_class: [n, K], the probability of the row's label under the asymmetric noise.
    """
    classes = log_p.shape[-1]
    p_true = jax.nn.softmax(_POWERS[:, None, None] * log_p[None])  # [power, n, K]
    p_label = (p_true * label_given_class[None]).sum(-1)  # [power, n], before the uniform noise.
    u = _UNIFORM_SHARES[None, :, None]
    return jnp.log((1 - u) * p_label[:, None] + u / classes)


def _sample_size(fit: _HeldOutFit, run: RunInfo) -> Array:
    """Returns how many independent held-out rows the sums are worth."""
    # A fading sum is as precise as a plain one over twice its rows, but no row counts twice.
    effective_rows = 2 * fit.rows[_HELD_OUT]
    distinct_rows = run.rows / HOLD_EVERY
    return jnp.maximum(jnp.minimum(effective_rows, distinct_rows), 1)


def _gap(fit: _HeldOutFit, run: RunInfo) -> Array:
    """Returns by how much the trained rows' labels are more probable than the held-out rows'.

    That is the difference of the two mean probabilities, less a margin for chance.
    """
    rows = jnp.maximum(fit.rows, 1)
    held_out_mean, trained_mean = fit.label_probability / rows
    held_out_mean_square = fit.squared_probability / rows[_HELD_OUT]
    variance = jnp.maximum(held_out_mean_square - held_out_mean**2, 0)
    sample_size = _sample_size(fit, run)
    # Half a row is the usual continuity correction. Without it, one hard row among three that are
    # held out would pass for memorising.
    margin = jnp.sqrt(variance / sample_size) + 0.5 / sample_size
    return trained_mean - held_out_mean - margin


def _uniform_share(fit: _HeldOutFit, run: RunInfo) -> Array:
    """Returns the posterior mean of u, the share of labels that were drawn at random."""
    # The summed log likelihood is rescaled to the number of independent rows that it is worth.
    weight = _sample_size(fit, run) / jnp.maximum(fit.rows[_HELD_OUT], 1)
    grid_posterior = jax.nn.softmax(weight * fit.log_likelihood, axis=(0, 1))  # [power, u]
    posterior_of_u = grid_posterior.sum(0)
    return jnp.sum(posterior_of_u * _UNIFORM_SHARES)


def _without_uniform(q: Array) -> Array:
    """Returns Q [K, K] without its uniform noise.

    Off the diagonal, the entries up to the average are taken as uniform noise alone, and become 0.
    Their mean is subtracted from the larger ones.
    """
    is_noise = ~jnp.eye(len(q), dtype=bool)
    average_noise = q.mean(where=is_noise)
    is_large = is_noise & (q > average_noise + 1e-6)  # The slack allows for rounding.
    uniform_entry = q.mean(where=is_noise & ~is_large)
    return _with_diagonal(jnp.where(is_large, q - uniform_entry, 0))


def _without_overlap(q: Array, by_prediction: Array) -> Array:
    """Returns Q [K, K] without the noise of any class whose predicted rows mostly deny it.

    A rare class that the features hardly mark out looks as if its label often went to a common one.
    Through such a Q, the network would predict it for ever more of the common class's rows. But Q
    can be found only while a class's own label is the commonest on its rows, so that is the limit.
    """
    is_noise = ~jnp.eye(len(q), dtype=bool)
    own_label = jnp.diag(by_prediction)
    commonest_other_label = (by_prediction * is_noise).max(0)
    lead = (own_label - commonest_other_label) / jnp.maximum(by_prediction.sum(0), 1)
    kept = ramp(lead, *_LEAD)
    return _with_diagonal(q * is_noise * kept[None])


def _with_diagonal(noise: Array) -> Array:
    """Returns the transition matrix with these off-diagonal entries. Its columns sum to 1."""
    column_sums = noise.sum(0, keepdims=True)
    noise /= jnp.maximum(column_sums, 1)  # Only a column whose sum is above 1 changes.
    return noise + jnp.diag(1 - noise.sum(0))
