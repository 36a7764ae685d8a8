"""`sop` and `sop_plus`: sparse over-parameterisation (Liu et al. 2022)."""

import dataclasses
from typing import Any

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

    def init_params(self, run: RunInfo) -> dict[str, Array]:
        start = self.init_scale * jax.random.normal(run.key, (run.rows, 1 + run.classes))
        return {"u": start[:, :1], "v": start[:, 1:]}

    def optimizer(self, run: RunInfo) -> optax.GradientTransformation:
        scale = run.batch_size / _PAPER_BATCH_SIZE  # A row's gradient shrinks as its batch grows.
        rates = {"u": optax.sgd(scale * self.u_rate), "v": optax.sgd(scale * self.v_rate)}
        return optax.partition(rates, {"u": "u", "v": "v"})

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        return _absorbed(model(batch.x), model.params, batch)[0], state


@dataclasses.dataclass(frozen=True)
class SopPlus(Sop):
    """SOP, with a strong view that must agree with the weak one, and classes kept in balance."""

    consistency: float = 0.9
    balance: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.consistency, self.balance) < 0:
            raise InputError(f"{self} needs a consistency and a balance of at least 0.")

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        both = jnp.concatenate([batch.x, batch.augment(batch.key, strong=True)])
        weak, strong = jnp.split(model(both), 2)
        losses, p = _absorbed(weak, model.params, batch)
        teacher = jax.lax.stop_gradient(jax.nn.softmax(weak))
        disagreement = optax.losses.kl_divergence(jax.nn.log_softmax(strong), teacher)
        imbalance = -jnp.log(p.mean(0)).mean()
        return losses + self.consistency * disagreement + self.balance * imbalance, state


def _absorbed(logits: Array, params: dict[str, Array], batch: Batch) -> tuple[Array, Array]:
    """Each row's loss [B], and its probabilities [B, K] once u and v have had their share."""
    label, hold = jax.nn.one_hot(batch.labels, batch.run.classes), jax.lax.stop_gradient
    added = jnp.minimum(params["u"][batch.rows] ** 2, 1) * label
    taken = jnp.minimum(params["v"][batch.rows] ** 2, 1) * (1 - label)

    p = jnp.maximum(jax.nn.softmax(logits) + added - hold(taken), _FLOOR)
    p = jnp.maximum(p / p.sum(-1, keepdims=True), _FLOOR)
    top = jax.nn.one_hot(logits.argmax(-1), batch.run.classes)
    return -jnp.log((p * label).sum(-1)) + ((top + hold(added) - taken - label) ** 2).sum(-1), p
