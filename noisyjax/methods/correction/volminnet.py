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

_MILESTONES = (30 / 80, 60 / 80)  # The authors lower the rate after 30 and 60 of 80 epochs.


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
        """Returns the logits [K, K] of a Q whose diagonal is 1/2, or 2/3 with two classes."""
        # With K > 2, this logit's sigmoid is 1 / (K - 1). So the K - 1 sigmoids of a column sum to
        # 1, and weigh as much as the 1 on its diagonal. With two classes, the sigmoid is 1/2.
        logit = -math.log(max(run.classes - 2, 1))
        return jnp.full((run.classes, run.classes), logit)

    def optimizer(self, run: RunInfo) -> optax.GradientTransformation:
        factor_at_step = {round(share * run.steps): 0.1 for share in _MILESTONES}
        rate = optax.piecewise_constant_schedule(self.q_rate, factor_at_step)
        if self.q_optimizer == "adam":
            return optax.adam(rate)
        return optax.sgd(rate, momentum=0.9)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        q = self.transition_matrix(state, model.params)
        volume_penalty = self.volume_weight * jnp.linalg.slogdet(q).logabsdet
        return q_loss(model(batch.x), batch.labels, q) + volume_penalty, state

    def transition_matrix(self, state: Any, params: Array) -> Array:
        """Returns Q from its logits [K, K]. Each class stays its own commonest label."""
        is_diagonal = jnp.eye(len(params), dtype=bool)
        weights = jnp.where(is_diagonal, 1, jax.nn.sigmoid(params))
        return weights / weights.sum(0, keepdims=True)
