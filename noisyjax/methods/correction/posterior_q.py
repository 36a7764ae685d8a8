"""`posterior_q`, the default method: it trains on each row's probable true class.

The transition matrix Q[noisy, true] says how labels go wrong. A teacher gives each row's class
probabilities. By Bayes' rule, the two give the row's posterior, which is the probability of each
true class given its label y. The network trains by cross-entropy with that posterior as the target:

    target is proportional to teacher * Q[y, :]

Say that a row is labelled dog, and the teacher gives cat 0.7 and dog 0.3. If Q says that 40% of
cats and all dogs are labelled dog, the target is in the ratio 0.7 * 0.4 to 0.3 * 1, or 48% cat.

The teacher comes from the network itself, and so does the estimate of Q (`noise_estimate.py`). A
network that is still learning is harmed by strong remedies, and one that memorises wrong labels
needs them. So a tenth of the rows are held out of the first 0.4 of the run. The gap is how much
more probability the network gives to the label of a trained row than to that of a held-out row. As
it grows from 0 to 0.05, the method's strength grows from 0 to 1:

              At strength 0                   At strength 1
    Q         Only the asymmetric noise,      Also the uniform noise, which replaces labels by
              between particular classes      random ones
    Teacher   The network's probabilities     A geometric mean over the row's visits, sharpened
    Inputs    The rows as they are            Blends of two rows (mixup), more under more noise

At strength 0, the gradient points as in forward correction, whose loss is -log (Q p)[y] for the
network's p. A run of at most 2.5 epochs holds no row out, so its strength stays 0. The Q that is
reported has all of the uniform noise, whatever the strength, and is counted again after training.

`PosteriorQ.objective` is one step of all this, in five parts.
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
# From this much noise on, where 1 is labels at random, full strength blends every row that it may.
_HEAVY_NOISE = 0.4


class _State(NamedTuple):
    estimate: NoiseEstimate
    log_teacher: Array  # [M, K], each row's running mean of the network's log probabilities.
    prior: Array  # [K], the running mean of the teacher's probabilities, over all rows.


@dataclasses.dataclass(frozen=True)
class PosteriorQ(Method):
    """Cross-entropy with each row's posterior as its target. It is told nothing of the noise.

    Attributes:
        sharpening: The power to which the teacher is raised at full strength, relative to the
            classes' overall shares.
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

        # 1. Take the strength and Q from what the earlier steps have estimated.
        strength = jnp.minimum(state.estimate.gap / _FULL_GAP, 1)
        # A weak teacher would confirm its own mistakes, so it gains strength more slowly than Q.
        teacher_strength = strength**2
        q = state.estimate.q_with_uniform(strength * state.estimate.uniform_share)
        noise = (classes - jnp.trace(q)) / (classes - 1)  # 0 for right labels, 1 for random ones.

        # 2. Predict the rows, and add them to the estimate. No gradient flows through `log_p`.
        log_p = jax.lax.stop_gradient(jax.nn.log_softmax(model(batch.x)))
        is_time_to_use_q = batch.step >= _USE_Q_FROM * batch.run.steps
        estimate, held_out = state.estimate.watch(batch, log_p, is_time_to_use_q)

        # 3. Make the teacher from those predictions. At a strength of 0, it equals them.
        momentum = teacher_strength * self.momentum
        log_teacher = momentum * state.log_teacher[batch.rows] + (1 - momentum) * log_p
        class_shares = jax.nn.softmax(log_teacher).mean(0)
        prior = _PRIOR_MOMENTUM * state.prior + (1 - _PRIOR_MOMENTUM) * class_shares
        extra_power = teacher_strength * (self.sharpening - 1)
        teacher = _sharpened(log_teacher, prior, extra_power)

        # 4. A row's target is its posterior. A trusted row gets its own loss from the training
        # step, but may be blended into another row, to which it then brings its label.
        posteriors = posterior(teacher, batch.labels, q)
        one_hot_labels = jax.nn.one_hot(batch.labels, classes)
        targets = jnp.where(batch.trusted[:, None], one_hot_labels, posteriors)

        # 5. Train on the targets, in a second forward pass. Blending keeps the network from
        # learning a row by heart, but costs accuracy. So few rows are blended under little noise.
        blend_probability = teacher_strength * (noise / _HEAVY_NOISE) ** 2
        losses = _blended_cross_entropy(model, batch, targets, blend_probability, held_out)
        # Q shrinks the gradient to about 1 - noise of its size, which would slow the learning.
        # Adam does not undo that, since its running scale still reflects the earlier gradients.
        losses /= jnp.maximum(1 - noise, 1 / _MOST_LOSS_FACTOR)

        log_teacher_of_all_rows = state.log_teacher.at[batch.slots].set(log_teacher)
        next_state = _State(estimate=estimate, log_teacher=log_teacher_of_all_rows, prior=prior)
        return jnp.where(held_out, 0, losses), next_state

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.estimate.q  # With all of the uniform noise, whatever the strength.

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """Counts Q again after training, for the report alone.

        If memorising has made the rows agree with their labels, the running estimate `q` stands.
        """
        counts = _count_surer_half(probabilities, labels, trusted)
        return Guard.undrifted(shrunk_q(counts), fallback_q=q)


def _sharpened(log_teacher: Array, prior: Array, extra_power: Array) -> Array:
    """Returns probabilities [B, K], proportional to teacher * (teacher / prior)^extra_power.

    The class shares in the prior are not sharpened, or common classes would swallow rare ones.
    """
    log_ratio = log_teacher - jnp.log(prior + 1e-12)[None]
    return jax.nn.softmax(log_teacher + extra_power * log_ratio)


def _blended_cross_entropy(
    model: TrainingModel, batch: Batch, targets: Array, blend_probability: Array, held_out: Array
) -> Array:
    """Returns the losses [B], after some rows and their targets are blended with a partner's."""
    # A held-out row must not reach the training by being blended into another row.
    partner_is_held_out = _of_partner(held_out)
    shares = _partner_shares(batch.key, blend_probability, may_blend=~partner_is_held_out)
    logits = model(batch.x, blend=lambda rows: _blended(rows, shares))
    blended_targets = _blended(targets, shares)
    return -(blended_targets * jax.nn.log_softmax(logits)).sum(-1)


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


def _count_surer_half(probabilities: Array, labels: Array, trusted: Array) -> Array:
    """Returns counts [label, predicted class] of the untrusted rows that the network is surest of.

    Among the untrusted rows that are predicted as each class, only the surer half is counted.
    """
    classes = probabilities.shape[-1]
    predicted = probabilities.argmax(-1)
    class_sizes = jnp.zeros(classes).at[predicted].add(~trusted)  # [K], of untrusted rows.

    # Sort by predicted class. Within a class the untrusted rows come first, the surest leading.
    confidence = probabilities.max(-1)
    order = jnp.lexsort((-confidence, trusted, predicted))  # The last key is the main one.
    sorted_classes = predicted[order]
    # For each row, the position of the first row of its class.
    class_starts = jnp.searchsorted(sorted_classes, sorted_classes)
    rank_in_class = jnp.arange(len(sorted_classes)) - class_starts
    is_sure = rank_in_class < class_sizes[sorted_classes] / 2
    return jnp.zeros((classes, classes)).at[labels[order], sorted_classes].add(is_sure)
