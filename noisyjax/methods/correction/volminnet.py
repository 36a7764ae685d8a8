"""`volminnet`: forward correction with the transition matrix of least volume (Li et al. 2021)."""

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.losses import q_loss
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

_MILESTONES = (30 / 80, 60 / 80)  # Of the authors' epochs on CIFAR.


@dataclasses.dataclass(frozen=True)
class VolMinNet(Method):
    """The loss through a trained Q, plus `volume_weight` times log |det Q|.

    Before its columns are normalised, Q has ones on its diagonal and sigmoids elsewhere. So each
    class stays its own commonest label. Q trains by adam, or by sgd with momentum 0.9, at
    the rate `q_rate`. That falls tenfold twice.
    """

    volume_weight: float = 1e-4
    q_rate: float = 0.01
    q_optimizer: Literal["adam", "sgd"] = "adam"

    def __post_init__(self) -> None:
        if min(self.volume_weight, self.q_rate) < 0:
            raise InputError(f"{self} needs a volume_weight and a q_rate of at least 0.")
        if self.q_optimizer not in ("adam", "sgd"):
            raise InputError(f"{self} needs the q_optimizer adam or sgd.")

    def init_params(self, run: RunInfo) -> Array:
        """Q starts with a half on its diagonal, or two thirds with two classes."""
        return jnp.full((run.classes, run.classes), -math.log(max(run.classes - 2, 1)))

    def optimizer(self, run: RunInfo) -> optax.GradientTransformation:
        falls = {round(share * run.steps): 0.1 for share in _MILESTONES}
        rate = optax.piecewise_constant_schedule(self.q_rate, falls)
        return optax.adam(rate) if self.q_optimizer == "adam" else optax.sgd(rate, momentum=0.9)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        q = self.transition_matrix(state, model.params)
        volume = self.volume_weight * jnp.linalg.slogdet(q).logabsdet
        return q_loss(model(batch.x), batch.labels, q) + volume, state

    def transition_matrix(self, state: Any, params: Array) -> Array:
        weights = jnp.where(jnp.eye(len(params), dtype=bool), 1, jax.nn.sigmoid(params))
        return weights / weights.sum(0, keepdims=True)
