"""`posterior_q`, the default method: it trains on each row's probable true class.

The transition matrix Q[noisy, true] says how labels go wrong, and the method estimates it as it
trains. A teacher gives each row's class probabilities. By Bayes' rule, the two give the row's
posterior, which is the probability of each true class given its label y:

    target is proportional to teacher * Q[y, :]

The network trains by cross-entropy with that target. There are two phases. The guard, in
`methods/guard.py`, estimates Q and says when the network has begun to memorise wrong labels.

1. Until then, the teacher is the network's own probabilities p. That gives the gradient of forward
   correction, whose loss is -log (Q p)[y]. Only the lopsided part of Q is corrected, which is what
   exceeds uniform noise. Uniform noise leaves the most probable class alone, and correcting it
   with a weak network's counts would do more harm than good.
2. Forward correction only slows memorising. So from then on, the teacher is a running mean over
   the row's visits, and is sharpened: a label that it doubts loses weight at each visit. Rows are
   also blended in pairs, as in mixup, so that the network cannot learn one row by heart.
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

# These three are shares of the run.
_USE_Q_FROM = 0.2  # Q is the identity until then, unless memorising begins sooner.
_SOFTEN_FROM = 0.35  # Between these two, the `softness` of `Guard.watch` rises from 0 to 1.
_SOFTEN_UNTIL = 0.55

# The second phase needs trained rows to agree with their labels this much more often than
# held-out ones. With many rows any gap is significant, but a network with a smaller one is still
# learning, and sharpening it would confirm its mistakes.
_LEAST_GAP = 0.05
_PRIOR_MOMENTUM = 0.98  # The class shares rest on about fifty batches.

_LEAST_PARTNER_SHARE = 0.3  # Of a blend. Lighter blends cost as much accuracy and protect less.
_MOST_PARTNER_SHARE = 0.5
_HEAVY_NOISE = 0.4  # From this much noise on, where 1 is labels at random, every row is blended.


class _State(NamedTuple):
    q: Array  # [K, K], the current estimate of Q.
    guard: Guard
    log_teacher: Array  # [M, K], each row's running mean of the network's log probabilities.
    prior: Array  # [K], the running mean of the network's probabilities, over all rows.
    second_phase: Array  # [] bool


@dataclasses.dataclass(frozen=True)
class PosteriorQ(Method):
    """Cross-entropy with each row's posterior as its target. It is told nothing of the noise.

    Attributes:
        sharpening: The power to which the teacher's odds are raised in the second phase.
        momentum: The weight of a row's earlier visits in its teacher, in the second phase.
    """

    sharpening: float = 1.5
    momentum: float = 0.5

    def __post_init__(self) -> None:
        if self.sharpening < 1 or not 0 <= self.momentum < 1:
            raise InputError(
                f"{self} needs a sharpening of at least 1, and a momentum from 0 to under 1."
            )

    def init(self, run: RunInfo) -> _State:
        return _State(
            q=jnp.eye(run.classes),
            guard=Guard.empty(run.classes),
            log_teacher=jnp.zeros((run.rows, run.classes)),
            prior=jnp.full(run.classes, 1 / run.classes),
            second_phase=jnp.zeros((), bool),
        )

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        # The guard counts the network's predictions, and says which phase this is.
        log_p = jax.lax.stop_gradient(jax.nn.log_softmax(model(batch.x)))
        progress = (batch.step + 1) / batch.run.steps
        softness = jnp.clip((progress - _SOFTEN_FROM) / (_SOFTEN_UNTIL - _SOFTEN_FROM), 0, 1)
        guard, held_out = state.guard.watch(batch, log_p, state.q, softness)
        clearly_memorises = guard.memorised & (guard.gap > _LEAST_GAP)
        second_phase = state.second_phase | clearly_memorises

        # The teacher is a running mean of each row's predictions, made sharper. In the first phase
        # it has no memory and is not sharpened, so it is just the network.
        phase_weight = second_phase.astype(float)  # 0 in the first phase, and 1 in the second.
        momentum = self.momentum * phase_weight
        log_teacher = momentum * state.log_teacher[batch.rows] + (1 - momentum) * log_p
        prior = _PRIOR_MOMENTUM * state.prior + (1 - _PRIOR_MOMENTUM) * jnp.exp(log_p).mean(0)
        teacher = _sharpened(log_teacher, prior, extra_power=(self.sharpening - 1) * phase_weight)

        # An untrusted row's target is its posterior, and a trusted row's is its label.
        q = jnp.where(second_phase, state.q, _lopsided_part(state.q))
        one_hot_labels = jax.nn.one_hot(batch.labels, batch.run.classes)
        posteriors = posterior(teacher, batch.labels, q)
        targets = jnp.where(batch.trusted[:, None], one_hot_labels, posteriors)

        # In the second phase some rows are blended with a partner, and so are their targets.
        # A held-out row must not be trained on even as a partner.
        partner_is_held_out = _of_partner(held_out)
        shares = _partner_shares(batch.key, state.q, may_blend=second_phase & ~partner_is_held_out)
        logits = model(batch.x, blend=lambda rows: _blended(rows, shares))
        blended_targets = _blended(targets, shares)
        losses = -(blended_targets * jax.nn.log_softmax(logits)).sum(-1)

        q_is_ready = (progress >= _USE_Q_FROM) | guard.memorised
        next_state = _State(
            q=jnp.where(q_is_ready, guard.q, state.q),
            guard=guard,
            log_teacher=state.log_teacher.at[batch.slots].set(log_teacher),
            prior=prior,
            second_phase=second_phase,
        )
        return jnp.where(held_out, 0, losses), next_state

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.q

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """Counts Q again, on the surer half of each predicted class's untrusted rows.

        If memorising has made those rows agree with their labels, the guard's `q` stands.
        """
        predicted = probabilities.argmax(-1)
        class_sizes = jnp.zeros(len(q)).at[predicted].add(~trusted)  # [K], of untrusted rows.

        # Sort by predicted class. Within a class the untrusted rows come first, the surest leading.
        order = jnp.lexsort((-probabilities.max(-1), trusted, predicted))
        predicted = predicted[order]
        class_starts = jnp.searchsorted(predicted, predicted)  # Where each row's class begins.
        rank_in_class = jnp.arange(len(predicted)) - class_starts
        is_sure = rank_in_class < class_sizes[predicted] / 2

        # Count the sure rows by (label, predicted class).
        counts = jnp.zeros_like(q).at[labels[order], predicted].add(is_sure)
        return Guard.undrifted(shrunk_q(counts), q)


def _sharpened(log_teacher: Array, prior: Array, extra_power: Array) -> Array:
    """Returns probabilities [B, K], proportional to teacher * (teacher / prior)^extra_power.

    The class shares in the prior are not sharpened, or common classes would swallow rare ones.
    """
    log_ratio = log_teacher - jnp.log(prior + 1e-12)[None]
    return jax.nn.softmax(log_teacher + extra_power * log_ratio)


def _lopsided_part(q: Array) -> Array:
    """Returns Q without its uniform noise: only what exceeds the mean off-diagonal entry stays."""
    classes = len(q)
    noise = q * (1 - jnp.eye(classes))  # Q without its diagonal.
    mean_entry = noise.sum() / (classes * (classes - 1))
    excess = jnp.maximum(noise - mean_entry, 0)
    return excess + jnp.diag(1 - excess.sum(0))  # The diagonal fills each column up to 1.


def _partner_shares(key: Array, q: Array, may_blend: Array) -> Array:
    """Returns the share [B] of its partner in each row, which is 0 if the row is not blended.

    The more noise there is, the more rows are blended. Few are when there is little, because
    blending costs accuracy, and the network's own mistakes pass for a little noise.
    """
    classes = len(q)
    noise = (classes - jnp.trace(q)) / (classes - 1)  # 0 for right labels, 1 for random ones.
    blend_draw, share_draw = jax.random.uniform(key, (2, len(may_blend)))
    blend_probability = (noise / _HEAVY_NOISE) ** 2
    is_blended = may_blend & (blend_draw < blend_probability)
    shares = _LEAST_PARTNER_SHARE + share_draw * (_MOST_PARTNER_SHARE - _LEAST_PARTNER_SHARE)
    return is_blended.astype(float) * shares


def _of_partner(values: Array) -> Array:
    """Returns the values of each row's partner, which is the row before it in the random batch."""
    return jnp.roll(values, 1, axis=0)


def _blended(rows: Array, shares: Array) -> Array:
    """Moves each of the rows [B, ...] towards its partner, by its share [B]."""
    shares = jnp.expand_dims(shares, range(1, rows.ndim))  # [B, 1, ...]
    return rows + shares * (_of_partner(rows) - rows)
