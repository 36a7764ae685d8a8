"""`sop` and `sop_plus`: sparse over-parameterisation (Liu et al. 2022)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

_FLOOR = 1e-4
_PAPER_BATCH_SIZE = 128


@dataclasses.dataclass(frozen=True)
class Sop(Method):
    """Each row has a trained u and v, and u^2 y - v^2 (1 - y) is added to p to absorb its label.

    They start at `init_scale` and grow by a factor each epoch, fastest where the label fits worst.
    Cross-entropy trains the network and u. The squared error of the top class trains v.
    """

    u_rate: float = 10.0
    v_rate: float = 10.0
    init_scale: float = 0.1

    def __post_init__(self) -> None:
        if min(self.u_rate, self.v_rate) < 0 or self.init_scale <= 0:
            raise InputError(f"{self} needs rates of at least 0, and an init_scale above 0.")

    def init(self, run: RunInfo) -> Array:
        """[M, 1 + K]: each row's u, and then its v."""
        return self.init_scale * jax.random.normal(run.key, (run.rows, 1 + run.classes))

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        return self._step(model(batch.x), state, batch, 0)

    def _step(
        self, logits: Array, state: Array, batch: Batch, balance: float
    ) -> tuple[Array, Array]:
        """The losses, and a step of gradient descent that touches only the batch's own rows."""

        def losses(logits: Array, own: Array) -> Array:
            found, p = _absorbed(logits, own, batch)
            return found - balance * jnp.log(p.mean(0)).mean()

        own, held = state[batch.rows], jax.lax.stop_gradient(logits)
        slopes = jax.grad(lambda own: jnp.sum(losses(held, own), where=~batch.trusted))(own)
        rates = jnp.where(jnp.arange(own.shape[1]) == 0, self.u_rate, self.v_rate)
        moved = own - rates[None] / _PAPER_BATCH_SIZE * slopes
        return losses(logits, own), state.at[batch.slots].set(moved)


@dataclasses.dataclass(frozen=True)
class SopPlus(Sop):
    """SOP, with a strong view that must agree with the weak one, and classes kept in balance."""

    consistency: float = 0.9
    balance: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.consistency, self.balance) < 0:
            raise InputError(f"{self} needs a consistency and a balance of at least 0.")

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        both = jnp.concatenate([batch.x, batch.augment(batch.key, strong=True)])
        weak, strong = jnp.split(model(both), 2)
        losses, state = self._step(weak, state, batch, self.balance)
        teacher = jax.lax.stop_gradient(jax.nn.softmax(weak))
        disagreement = optax.losses.kl_divergence(jax.nn.log_softmax(strong), teacher)
        return losses + self.consistency * disagreement, state


def _absorbed(logits: Array, own: Array, batch: Batch) -> tuple[Array, Array]:
    """Each row's loss [B], and its probabilities [B, K] once u and v have had their share."""
    label, hold = jax.nn.one_hot(batch.labels, batch.run.classes), jax.lax.stop_gradient
    added = jnp.minimum(own[:, :1] ** 2, 1) * label
    taken = jnp.minimum(own[:, 1:] ** 2, 1) * (1 - label)

    p = jnp.maximum(jax.nn.softmax(logits) + added - hold(taken), _FLOOR)
    p = jnp.maximum(p / p.sum(-1, keepdims=True), _FLOOR)
    top = jax.nn.one_hot(logits.argmax(-1), batch.run.classes)
    return -jnp.log((p * label).sum(-1)) + ((top + hold(added) - taken - label) ** 2).sum(-1), p
