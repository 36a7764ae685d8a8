"""Activation functions that both the pretrained encoders and the fast layers compute."""

import jax
from jax import Array


def gelu(x: Array) -> Array:
    """Returns x times the standard normal's distribution function at x, as PyTorch computes it.

    On a CPU, `erf` takes half the time of the `erfc` that JAX's own exact GELU uses.
    """
    inverse_root_two = 0.5**0.5
    return x * (1 + jax.lax.erf(x * inverse_root_two)) / 2
