"""`top_down`: label smoothing, the top-down model of Sukhbaatar and Fergus."""

import dataclasses

from jax import Array

from noisyjax.core.losses import top_down_loss
from noisyjax.methods.base import Method


@dataclasses.dataclass(frozen=True)
class TopDown(Method):
    """The given label has the weight alpha, and the rest is spread over all classes."""

    alpha: float = 0.5

    def loss(self, logits: Array, labels: Array) -> Array:
        return top_down_loss(logits, labels, self.alpha)
