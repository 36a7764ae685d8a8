"""Attention, computed a few rows at a time, so that its scores never leave the cache.

The backward pass computes the scores again. Here the arrays are [B, ..., Q, D] for the queries and
[B, ..., K, D] for the keys and the values, where the axes in between are usually the heads.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.fast.chunks import in_chunks
from noisyjax.models.fast.fusion import unfused

_HIDDEN_SCORE = float(jnp.finfo(jnp.float32).min)


@jax.custom_vjp
def attention(query: Array, key: Array, value: Array, mask: Array) -> Array:
    """Returns softmax(query key^T) value. A query sees a key only where the mask is true.

    The mask has B rows, and broadcasts to [B, ..., Q, K].
    """
    output, _ = _forward(query, key, value, mask)
    return output


def _forward(
    query: Array, key: Array, value: Array, mask: Array
) -> tuple[Array, tuple[Array, ...]]:
    def of_chunk(query: Array, key: Array, value: Array, mask: Array) -> tuple[tuple, None]:
        scores = _scores(query, key, mask)
        highest = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
        exponentials = jnp.exp(scores - highest)
        total = exponentials.sum(-1, keepdims=True)
        return ((exponentials @ value) / total, highest, total), None

    operands = (query, key, value, mask)
    (output, highest, total), _ = in_chunks(of_chunk, operands, _scores_per_row(query, key))
    return output, (*operands, output, highest, total)


def _backward(saved: tuple[Array, ...], grad: Array) -> tuple[Array, Array, Array, None]:
    """For weights P and an output O, the scores' gradient is dS = P * (dP - sum(dO * O))."""
    query, key, value, mask, output, highest, total = saved

    def of_chunk(*arrays: Array) -> tuple[tuple, None]:
        query, key, value, mask, highest, grad, mean_grad = arrays
        exponentials = jnp.exp(_scores(query, key, mask) - highest)
        weights_grad = jnp.einsum("...qd,...kd->...qk", grad, value)
        scores_grad = jnp.where(mask, exponentials * (weights_grad - mean_grad), 0)
        # XLA has no quick product whose left operand is transposed, so these two are copied.
        query_by_column, grad_by_column = unfused(lambda a, b: (a.mT, b.mT), query, grad)
        grads = (scores_grad @ key, query_by_column @ scores_grad, grad_by_column @ exponentials)
        return grads, None

    # The softmax's division is moved from the scores to the gradient, which has fewer values.
    grad = grad / total
    mean_grad = (grad * output).sum(-1, keepdims=True)
    arrays = (query, key, value, mask, highest, grad, mean_grad)
    (query_grad, key_grad, value_grad), _ = in_chunks(of_chunk, arrays, _scores_per_row(query, key))
    # The chunks gave the keys' and the values' gradients transposed, as [B, ..., D, K].
    return query_grad, key_grad.mT, value_grad.mT, None


attention.defvjp(_forward, _backward)


def _scores(query: Array, key: Array, mask: Array) -> Array:
    return jnp.where(mask, jnp.einsum("...qd,...kd->...qk", query, key), _HIDDEN_SCORE)


def _scores_per_row(query: Array, key: Array) -> int:
    return math.prod(query.shape[1:-1]) * key.shape[-2]
