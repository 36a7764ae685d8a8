"""`sop` and `sop_plus`: sparse over-parameterisation (Liu et al. 2022)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

_LEAST_PROBABILITY = 1e-4
_PAPER_BATCH_SIZE = 128  # The rates are the paper's, whose loss is a mean over so many rows.


@dataclasses.dataclass(frozen=True)
class Sop(Method):
    """Each row has trained parameters u and v, which can absorb a wrong label.

    With y the one-hot label, u^2 y - v^2 (1 - y) is added to the network's probabilities. Both
    start at `init_scale`, and grow by a factor each epoch, fastest where the label fits worst.
    Cross-entropy trains the network and u. The squared error of the predicted class trains v.
    """

    u_rate: float = 10.0
    v_rate: float = 10.0
    init_scale: float = 0.1

    def __post_init__(self) -> None:
        if min(self.u_rate, self.v_rate) < 0 or self.init_scale <= 0:
            raise InputError(f"{self} needs rates of at least 0, and an init_scale above 0.")

    def init(self, run: RunInfo) -> Array:
        """Returns [M, 1 + K]: column 0 holds each row's u, and the other columns its v."""
        return self.init_scale * jax.random.normal(run.key, (run.rows, 1 + run.classes))

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        return self._losses_and_update(model(batch.x), state, batch, balance=0)

    def _losses_and_update(
        self, logits: Array, state: Array, batch: Batch, balance: float
    ) -> tuple[Array, Array]:
        """Returns the losses, and the state after a gradient step on the batch's own u and v.

        `balance` weighs a penalty on a batch whose mean probabilities are far from uniform.
        """

        def row_losses(logits: Array, uv: Array) -> Array:
            losses, probabilities = _losses_with_absorption(logits, uv, batch)
            mean_prediction = probabilities.mean(0)  # [K]
            # -mean(log p) is lowest if the mean prediction p is uniform.
            return losses - balance * jnp.log(mean_prediction).mean()

        def total_loss(uv: Array) -> Array:
            losses = row_losses(jax.lax.stop_gradient(logits), uv)
            return jnp.sum(losses, where=~batch.trusted)

        uv = state[batch.rows]  # [B, 1 + K]: u in column 0, and v in the others.
        gradient = jax.grad(total_loss)(uv)
        is_u = jnp.arange(uv.shape[1]) == 0
        rates = jnp.where(is_u, self.u_rate, self.v_rate)
        updated = uv - rates[None] / _PAPER_BATCH_SIZE * gradient
        return row_losses(logits, uv), state.at[batch.slots].set(updated)


@dataclasses.dataclass(frozen=True)
class SopPlus(Sop):
    """SOP, in which two views of a row must get the same prediction, and classes stay in balance.

    The weak view is the row as the batch has it, and the strong view is strongly augmented.
    """

    consistency: float = 0.9
    balance: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.consistency, self.balance) < 0:
            raise InputError(f"{self} needs a consistency and a balance of at least 0.")

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        both_views = jnp.concatenate([batch.x, batch.augment(batch.key, strong=True)])
        weak_logits, strong_logits = jnp.split(model(both_views), 2)
        losses, state = self._losses_and_update(weak_logits, state, batch, self.balance)
        teacher = jax.lax.stop_gradient(jax.nn.softmax(weak_logits))
        disagreement = optax.losses.kl_divergence(jax.nn.log_softmax(strong_logits), teacher)
        return losses + self.consistency * disagreement, state


def _losses_with_absorption(logits: Array, uv: Array, batch: Batch) -> tuple[Array, Array]:
    """Returns each row's loss [B], and its probabilities [B, K] plus u^2 y - v^2 (1 - y).

    Here y is the one-hot label. `uv` [B, 1 + K] holds each row's own trained parameters, which can
    absorb a wrong label: u in column 0, and v in the others.

    The loss is a cross-entropy plus a squared error, both against y. For the first, the u and v
    terms are added to the probabilities. For the second, they are added to the one-hot prediction.
    """
    label = jax.nn.one_hot(batch.labels, batch.run.classes)
    u_term = jnp.minimum(uv[:, :1] ** 2, 1) * label
    v_term = jnp.minimum(uv[:, 1:] ** 2, 1) * (1 - label)

    # Cross-entropy must not train v, and the squared error below must not train u.
    p = jax.nn.softmax(logits) + u_term - jax.lax.stop_gradient(v_term)
    # The terms may have made p negative, and have changed its sum. Make it a distribution again.
    p = jnp.maximum(p, _LEAST_PROBABILITY)
    p = jnp.maximum(p / p.sum(-1, keepdims=True), _LEAST_PROBABILITY)
    predicted = jax.nn.one_hot(logits.argmax(-1), batch.run.classes)

    cross_entropy = -jnp.log((p * label).sum(-1))
    error = predicted + jax.lax.stop_gradient(u_term) - v_term - label
    squared_error = (error**2).sum(-1)
    return cross_entropy + squared_error, p
