"""`top_down`: label smoothing, the top-down model of Sukhbaatar and Fergus."""

import dataclasses

from jax import Array

from noisyjax.core.losses import top_down_loss
from noisyjax.errors import InputError
from noisyjax.methods.base import Method


@dataclasses.dataclass(frozen=True)
class TopDown(Method):
    """The given label has the weight alpha, and the rest is spread over all classes."""

    alpha: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.alpha <= 1:
            raise InputError(f"{self} needs an alpha from 0 to 1.")

    def loss(self, logits: Array, labels: Array) -> Array:
        return top_down_loss(logits, labels, self.alpha)
