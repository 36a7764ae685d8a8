"""Telling whether a user's module returns logits, or has squashed them into probabilities."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.network import Network, Variables

OutputKind = Literal["logits", "softmax", "sigmoid"]

_SQUASHING_OPERATION = re.compile(r"= (exp|logistic)\b")  # As in a jaxpr's "b:f32[2] = exp a".
_TRIALS = 8
_DISTINCT_VALUES = 10_007  # A larger random array repeats its values, which is quicker to draw.
_ROUNDING_ERROR = 0.02  # A sum of probabilities in bfloat16 may be off by so much.
_SMALLEST_PROBABILITY = 1e-30  # It keeps the logarithm finite.


def kind_of_output(forward: Callable[..., Any], params: Any, buffers: Any, x: Any) -> OutputKind:
    """Returns the kind of output of `forward(params, buffers, x)`, by trying random arrays.

    Under random weights and biases logits take any value, and only probabilities stay in [0, 1].
    """
    traced = jax.jit(forward).trace(params, buffers, x)
    if not _SQUASHING_OPERATION.search(str(traced.jaxpr)):
        return "logits"  # This spares compiling it.

    outputs = _random_outputs(traced.lower().compile(), params, buffers, x)
    is_finite_row = np.isfinite(outputs).all(axis=1)
    outputs = outputs[is_finite_row]
    if outputs.size == 0 or outputs.min() == outputs.max():
        return "logits"  # The trials show nothing.
    if outputs.min() < 0 or outputs.max() > 1 + _ROUNDING_ERROR:
        return "logits"
    if np.allclose(outputs.sum(axis=1), 1, atol=_ROUNDING_ERROR):
        return "softmax"
    return "sigmoid"


def _random_outputs(forward: Callable[..., Any], params: Any, buffers: Any, x: Any) -> np.ndarray:
    """Returns [trials * B, K], the outputs for random weights and inputs, with buffers of ones."""
    generator = np.random.default_rng(0)

    def random_like(array: Any) -> np.ndarray:
        draws = generator.standard_normal(_DISTINCT_VALUES, np.float32)
        values = np.resize(draws, array.shape)  # It repeats them as often as needed.
        # Scale every array like a layer's first weights, so that deep networks do not overflow.
        fan_in = np.prod(array.shape[:-1])
        return (values / np.sqrt(fan_in)).astype(array.dtype)

    ones = jax.tree.map(lambda array: np.ones(array.shape, array.dtype), buffers)
    outputs = []
    for _ in range(_TRIALS):
        random_params = jax.tree.map(random_like, params)
        output = forward(random_params, ones, random_like(x))
        outputs.append(np.asarray(output, np.float32))
    return np.concatenate(outputs)


@dataclasses.dataclass(frozen=True)
class EndsInSoftmax:
    """A network whose probabilities are turned back into logits.

    Attributes:
        inner: The network that ends in a softmax.
        modes: The modes in which it does: True stands for training, and False for inference.
    """

    inner: Network
    modes: tuple[bool, ...]

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        output, buffers = self.inner.apply(variables, x, key)
        train = key is not None
        gives_probabilities = train in self.modes
        if gives_probabilities:
            output = jnp.log(jnp.maximum(output, _SMALLEST_PROBABILITY))
        return output, buffers
