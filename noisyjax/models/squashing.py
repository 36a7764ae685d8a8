"""Telling whether a user's module returns logits, or has squashed them already."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.network import Network, Variables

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


@dataclasses.dataclass(frozen=True)
class EndsInSoftmax:
    """A network whose probabilities are turned back into logits."""

    inner: Network
    modes: tuple[bool, ...]  # In which it does: True for training, and False for inference.

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        found, buffers = self.inner.apply(variables, x, key)
        if (key is not None) in self.modes:
            found = jnp.log(jnp.maximum(found, 1e-30))
        return found, buffers
