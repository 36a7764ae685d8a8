"""Telling whether a user's module returns logits, or has squashed them already."""

import re
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

Output = Literal["logits", "softmax", "sigmoid"]
_TRIALS = 8
_POOL = 10_007  # Random numbers, which larger arrays repeat.
_ROUNDING = 0.02  # Of a sum in bfloat16.


def kind_of_output(forward: Callable[..., Any], params: Any, buffers: Any, x: Any) -> Output:
    """Tries `forward(params, buffers, x)` on random arrays of these shapes.

    Under random weights and biases logits take any value, and only probabilities stay in [0, 1].
    """
    traced = jax.jit(forward).trace(params, buffers, x)
    if not re.search(r"= (exp|logistic)\b", str(traced.jaxpr)):
        return "logits"  # Which spares compiling it.
    program, random = traced.lower().compile(), np.random.default_rng(0)

    def draw(like: Any) -> np.ndarray:
        values = np.resize(random.standard_normal(_POOL, np.float32), like.shape)
        return (values / np.sqrt(np.prod(like.shape[:-1]))).astype(like.dtype)

    ones = jax.tree.map(lambda like: np.ones(like.shape, like.dtype), buffers)
    trials = (program(jax.tree.map(draw, params), ones, draw(x)) for _ in range(_TRIALS))
    found = np.concatenate([np.asarray(trial, np.float32) for trial in trials])
    found = found[np.isfinite(found).all(1)]
    if not found.size or found.min() < 0 or found.max() > 1 + _ROUNDING or not np.ptp(found):
        return "logits"
    return "softmax" if np.allclose(found.sum(1), 1, atol=_ROUNDING) else "sigmoid"


def as_logits(probabilities: jax.Array) -> jax.Array:
    """Logits whose softmax is these probabilities again."""
    return jnp.log(jnp.maximum(probabilities, 1e-30))
