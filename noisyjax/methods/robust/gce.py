"""`gce`: generalised cross-entropy (Zhang and Sabuncu 2018)."""

import dataclasses

from jax import Array

from noisyjax.core.losses import gce_loss
from noisyjax.errors import InputError
from noisyjax.methods.base import Method


@dataclasses.dataclass(frozen=True)
class Gce(Method):
    """The exponent q leads from cross-entropy, near 0, to the absolute error, at 1."""

    q: float = 0.7

    def __post_init__(self) -> None:
        if not 0 < self.q <= 1:
            raise InputError(f"{self} needs a q above 0 and at most 1.")

    def loss(self, logits: Array, labels: Array) -> Array:
        return gce_loss(logits, labels, self.q)
