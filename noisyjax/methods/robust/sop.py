"""`sop`: sparse over-parameterisation (Liu et al. 2022)."""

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
        logits, hold = model(batch.x), jax.lax.stop_gradient
        label = jax.nn.one_hot(batch.labels, batch.run.classes)
        added = jnp.minimum(model.params["u"][batch.rows] ** 2, 1) * label
        taken = jnp.minimum(model.params["v"][batch.rows] ** 2, 1) * (1 - label)

        p = jnp.maximum(jax.nn.softmax(logits) + added - hold(taken), _FLOOR)
        entropy = -jnp.log(jnp.maximum((p * label).sum(-1) / p.sum(-1), _FLOOR))
        top = jax.nn.one_hot(logits.argmax(-1), batch.run.classes)
        return entropy + ((top + hold(added) - taken - label) ** 2).sum(-1), state
