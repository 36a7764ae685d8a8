"""`elr`: early-learning regularisation (Liu et al. 2020)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.losses import elr_loss
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel


@dataclasses.dataclass(frozen=True)
class Elr(Method):
    """Cross-entropy, plus a pull towards what the network predicted for the row before.

    The state, [M, K], is each row's running mean of the network's probabilities.

    Attributes:
        weight: The strength of the pull.
        momentum: The weight of a row's earlier visits in its running mean.
    """

    weight: float = 3.0
    momentum: float = 0.7

    def __post_init__(self) -> None:
        if self.weight < 0 or not 0 <= self.momentum < 1:
            raise InputError(
                f"{self} needs a weight of at least 0, and a momentum from 0 to under 1."
            )

    def init(self, run: RunInfo) -> Array:
        return jnp.zeros((run.rows, run.classes))

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        """Updates the batch's targets in the `state` [M, K], and pulls the network towards them."""
        logits = model(batch.x)
        targets = self.momentum * state[batch.rows] + (1 - self.momentum) * jax.nn.softmax(logits)
        losses = elr_loss(logits, batch.labels, targets, self.weight)
        # The slots are the batch's rows, except that a row that comes twice is written only once.
        return losses, state.at[batch.slots].set(targets)
