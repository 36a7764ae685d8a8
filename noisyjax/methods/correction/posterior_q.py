"""`posterior_q`, the default method: it trains on each row's probable true class.

The transition matrix Q[noisy, true] says how labels go wrong, and `methods/noise_estimate.py`
estimates it during training. A teacher gives each row's class probabilities. By Bayes' rule, the
two give the row's posterior, which is the probability of each true class given its label y:

    target is proportional to teacher * Q[y, :]

The network trains by cross-entropy with that target. If the teacher is the network's own
probabilities p, that is forward correction, whose loss is -log (Q p)[y].

A network that is still learning needs little of that, and one that memorises wrong labels needs
more. So the method has a strength, from 0 to 1, which grows with how much better the network fits
its training rows than a tenth that are held out of the first 0.4 of the run. At 0 it corrects only
the lopsided noise, which moves labels between particular classes. As the strength grows, four
things set in:

1. Q includes the uniform noise too, which replaces labels by random ones.
2. The teacher remembers the row's earlier visits.
3. The teacher is sharpened, so a label that it doubts loses weight at each visit.
4. Rows are blended in pairs, as in mixup, so that the network cannot learn one row by heart.

So a step has two forward passes: one for the teacher, and one on the blended rows, which trains. A
run of at most 2.5 epochs holds no row out, so its strength stays 0.

In shares of the run's steps, the estimate of Q goes through these stages:

    0            A tenth of the rows is held out, and Q is the identity.
    0.2          Q is used from here on, or from when the network memorises, if that is sooner.
    0.35 - 0.55  The count of Q moves from each row's predicted class to its posterior.
    0.4          The held-out rows join the training. The strength and the uniform noise are final.
    0.7          The counting stops, and the network trains with that Q to the end.
    1            `refit` counts Q once more, from the trained network. That is the Q reported.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import posterior, shrunk_q
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel
from noisyjax.methods.guard import Guard
from noisyjax.methods.noise_estimate import NoiseEstimate

_USE_Q_FROM = 0.2  # Q is the identity for this share of the run, unless memorising begins sooner.
_FULL_GAP = 0.05  # The `NoiseEstimate.gap` at which the strength reaches 1.
_PRIOR_MOMENTUM = 0.9  # Class shares that lag by more than some ten batches make the teacher swing.
_MOST_LOSS_FACTOR = 3  # The loss is scaled up by at most this, to make up for the noise.

_LEAST_PARTNER_SHARE = 0.3  # Of a blend. Lighter blends cost as much accuracy and protect less.
_MOST_PARTNER_SHARE = 0.5
_HEAVY_NOISE = 0.4  # From this much noise on, where 1 is labels at random, every row is blended.


class _State(NamedTuple):
    estimate: NoiseEstimate
    log_teacher: Array  # [M, K], each row's running mean of the network's log probabilities.
    prior: Array  # [K], the running mean of the teacher's probabilities, over all rows.


@dataclasses.dataclass(frozen=True)
class PosteriorQ(Method):
    """Cross-entropy with each row's posterior as its target. It is told nothing of the noise.

    Attributes:
        sharpening: The power to which the teacher's odds are raised, at full strength.
        momentum: The weight of a row's earlier visits in its teacher, at full strength.
    """

    sharpening: float = 2.0
    momentum: float = 0.3

    def __post_init__(self) -> None:
        if self.sharpening < 1 or not 0 <= self.momentum < 1:
            raise InputError(
                f"{self} needs a sharpening of at least 1, and a momentum from 0 to under 1."
            )

    def init(self, run: RunInfo) -> _State:
        return _State(
            estimate=NoiseEstimate.empty(run.classes),
            log_teacher=jnp.zeros((run.rows, run.classes)),
            prior=jnp.full(run.classes, 1 / run.classes),
        )

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        classes = batch.run.classes
        strength = jnp.minimum(state.estimate.gap / _FULL_GAP, 1)
        # A weak teacher would confirm its own mistakes, so its part sets in later than Q's.
        teacher_strength = strength**2
        uniform_share = strength * state.estimate.uniform_share
        # The Q to train with has all the lopsided noise, and that part of the uniform noise.
        q = state.estimate._replace(uniform_share=uniform_share).q
        noise = (classes - jnp.trace(q)) / (classes - 1)  # 0 for right labels, 1 for random ones.

        # The first pass sees the rows unblended. It feeds the estimate and the teacher, and gives
        # no gradient.
        log_p = jax.lax.stop_gradient(jax.nn.log_softmax(model(batch.x)))
        is_ready = batch.step >= _USE_Q_FROM * batch.run.steps
        estimate, held_out = state.estimate.watch(batch, log_p, is_ready)

        # At a strength of 0, the teacher is just the network.
        momentum = teacher_strength * self.momentum
        log_teacher = momentum * state.log_teacher[batch.rows] + (1 - momentum) * log_p
        class_shares = jax.nn.softmax(log_teacher).mean(0)
        prior = _PRIOR_MOMENTUM * state.prior + (1 - _PRIOR_MOMENTUM) * class_shares
        extra_power = teacher_strength * (self.sharpening - 1)
        teacher = _sharpened(log_teacher, prior, extra_power)

        # An untrusted row's target is its posterior, and a trusted row's is its label.
        posteriors = posterior(teacher, batch.labels, q)
        one_hot_labels = jax.nn.one_hot(batch.labels, classes)
        targets = jnp.where(batch.trusted[:, None], one_hot_labels, posteriors)

        # Some rows are blended with a partner, and so are their targets. Few are when there is
        # little noise, because blending costs accuracy. A held-out row must not be a partner.
        blend_probability = teacher_strength * (noise / _HEAVY_NOISE) ** 2
        shares = _partner_shares(batch.key, blend_probability, may_blend=~_of_partner(held_out))
        logits = model(batch.x, blend=lambda rows: _blended(rows, shares))
        blended_targets = _blended(targets, shares)
        losses = -(blended_targets * jax.nn.log_softmax(logits)).sum(-1)  # [B], cross-entropies.

        # Q shrinks the gradient to about 1 - noise of its size, which would slow the learning.
        # Adam does not make up for that, since it remembers the larger gradients for long.
        losses /= jnp.maximum(1 - noise, 1 / _MOST_LOSS_FACTOR)

        log_teacher_of_all_rows = state.log_teacher.at[batch.slots].set(log_teacher)
        next_state = _State(estimate=estimate, log_teacher=log_teacher_of_all_rows, prior=prior)
        return jnp.where(held_out, 0, losses), next_state

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.estimate.q  # With all of the uniform noise, whatever the strength.

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """Counts Q again, on the surer half of each predicted class's untrusted rows.

        If memorising has made those rows agree with their labels, the running estimate `q` stands.
        """
        predicted = probabilities.argmax(-1)
        class_sizes = jnp.zeros(len(q)).at[predicted].add(~trusted)  # [K], of untrusted rows.

        # Sort by predicted class. Within a class the untrusted rows come first, the surest leading.
        confidence = probabilities.max(-1)
        order = jnp.lexsort((-confidence, trusted, predicted))  # The last key is the main one.
        sorted_classes = predicted[order]
        # For each row, the position of the first row of its class.
        class_starts = jnp.searchsorted(sorted_classes, sorted_classes)
        rank_in_class = jnp.arange(len(sorted_classes)) - class_starts
        is_sure = rank_in_class < class_sizes[sorted_classes] / 2

        # Count the sure rows by (label, predicted class).
        counts = jnp.zeros_like(q).at[labels[order], sorted_classes].add(is_sure)
        return Guard.undrifted(shrunk_q(counts), q)


def _sharpened(log_teacher: Array, prior: Array, extra_power: Array) -> Array:
    """Returns probabilities [B, K], proportional to teacher * (teacher / prior)^extra_power.

    The class shares in the prior are not sharpened, or common classes would swallow rare ones.
    """
    log_ratio = log_teacher - jnp.log(prior + 1e-12)[None]
    return jax.nn.softmax(log_teacher + extra_power * log_ratio)


def _partner_shares(key: Array, blend_probability: Array, may_blend: Array) -> Array:
    """Returns how much [B] of each row is replaced by its partner: 0 if it is not blended."""
    blend_draw, share_draw = jax.random.uniform(key, (2, len(may_blend)))
    is_blended = may_blend & (blend_draw < blend_probability)
    shares = _LEAST_PARTNER_SHARE + share_draw * (_MOST_PARTNER_SHARE - _LEAST_PARTNER_SHARE)
    return jnp.where(is_blended, shares, 0)


def _of_partner(values: Array) -> Array:
    """Returns the values of each row's partner, which is the row before it in the random batch."""
    return jnp.roll(values, 1, axis=0)


def _blended(rows: Array, shares: Array) -> Array:
    """Moves each of the rows [B, ...] towards its partner, by its share [B]."""
    shares = jnp.expand_dims(shares, range(1, rows.ndim))  # [B, 1, ...]
    return rows + shares * (_of_partner(rows) - rows)
