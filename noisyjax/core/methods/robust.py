"""Methods that change the loss and have no noise matrix."""

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.losses import elr_loss, gce_loss, top_down_loss
from noisyjax.core.methods.base import Batch, Belief, Method, Setting

_ELR_MOMENTUM = 0.7


class TopDown(Method):
    """Labels are smoothed by alpha."""

    knobs = ("alpha",)

    def loss(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Array:
        return top_down_loss(logits, batch.labels, batch.knobs.alpha)


class Gce(Method):
    """Generalised cross-entropy."""

    def loss(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Array:
        return gce_loss(logits, batch.labels)


class Elr(Method):
    """Early-learning regularisation. The memory is each row's running mean of p, [M, K]."""

    def init(self, setting: Setting, q: Array) -> Belief:
        return Belief(q, jnp.zeros((setting.rows, setting.classes)))

    def loss(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Array:
        return elr_loss(logits, batch.labels, self._targets(belief, batch, logits))

    def update(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Belief:
        targets = self._targets(belief, batch, logits)
        return Belief(belief.q, belief.memory.at[batch.positions].set(targets))

    @staticmethod
    def _targets(belief: Belief, batch: Batch, logits: Array) -> Array:
        past = belief.memory[batch.positions]
        return _ELR_MOMENTUM * past + (1 - _ELR_MOMENTUM) * jax.nn.softmax(logits)
