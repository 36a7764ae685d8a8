"""`sce`: symmetric cross-entropy (Wang et al. 2019)."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from noisyjax.errors import InputError
from noisyjax.methods.base import Method


@dataclasses.dataclass(frozen=True)
class Sce(Method):
    """The loss is alpha times cross-entropy, plus beta times reverse cross-entropy.

    The reverse term swaps the label and the prediction. With log 0 taken as `log_zero`, it comes
    to -log_zero (1 - p[y]).
    """

    alpha: float = 0.1
    beta: float = 1.0
    log_zero: float = -9.21  # The authors' code takes 0 as 1e-4.

    def __post_init__(self) -> None:
        if self.alpha < 0 or self.beta < 0 or self.log_zero > 0:
            raise InputError(
                f"{self} needs alpha and beta of at least 0, and a log_zero of at most 0."
            )

    def loss(self, logits: Array, labels: Array) -> Array:
        """Returns alpha * -log p[y] + beta * log_zero * (p[y] - 1)."""
        cross_entropy = super().loss(logits, labels)
        # The cross-entropy is -log p[y], so expm1 of its negative is p[y] - 1.
        return self.alpha * cross_entropy + self.beta * self.log_zero * jnp.expm1(-cross_entropy)
