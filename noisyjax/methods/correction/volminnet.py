"""`volminnet`: forward correction with the transition matrix of least volume (Li et al. 2021)."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.losses import q_loss
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel


@dataclasses.dataclass(frozen=True)
class VolMinNet(Method):
    """The loss through a trained Q, plus `volume_weight` times log |det Q|.

    Before its columns are normalised, Q has ones on its diagonal and sigmoids elsewhere. So each
    class stays its own commonest label. Q trains by SGD with momentum 0.9, at the rate `q_rate`.
    """

    volume_weight: float = 1e-4
    q_rate: float = 0.01

    def __post_init__(self) -> None:
        if min(self.volume_weight, self.q_rate) < 0:
            raise InputError(f"{self} needs a volume_weight and a q_rate of at least 0.")

    def init_params(self, run: RunInfo) -> Array:
        """Q starts with a half on its diagonal, or two thirds with two classes."""
        return jnp.full((run.classes, run.classes), -math.log(max(run.classes - 2, 1)))

    def optimizer(self, run: RunInfo) -> optax.GradientTransformation:
        return optax.sgd(self.q_rate, momentum=0.9)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        q = self.transition_matrix(state, model.params)
        volume = self.volume_weight * jnp.linalg.slogdet(q).logabsdet
        return q_loss(model(batch.x), batch.labels, q) + volume, state

    def transition_matrix(self, state: Any, params: Array) -> Array:
        weights = jnp.where(jnp.eye(len(params), dtype=bool), 1, jax.nn.sigmoid(params))
        return weights / weights.sum(0, keepdims=True)
