"""`sce`: symmetric cross-entropy (Wang et al. 2019)."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from noisyjax.errors import InputError
from noisyjax.methods.base import Method


@dataclasses.dataclass(frozen=True)
class Sce(Method):
    """alpha times cross-entropy, plus beta times its reverse, in which log 0 is log_zero."""

    alpha: float = 0.1
    beta: float = 1.0
    log_zero: float = -9.21  # The authors' code takes 0 as 1e-4.

    def __post_init__(self) -> None:
        if min(self.alpha, self.beta, -self.log_zero) < 0:
            raise InputError(f"{self} needs alpha and beta of at least 0, and a negative log_zero.")

    def loss(self, logits: Array, labels: Array) -> Array:
        entropy = super().loss(logits, labels)
        return self.alpha * entropy + self.beta * self.log_zero * jnp.expm1(-entropy)
