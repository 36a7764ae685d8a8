"""Attention, computed a few rows at a time, so that its scores never leave the cache.

The backward pass computes the scores again. The arrays have their tokens first, as dense layers
make them: [B, Q, ..., D] for the queries, and [B, K, ..., D] for the keys and the values. The axes
in between are usually the heads. The products need the heads first, so each chunk of rows is
rearranged while it is in the cache.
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
    """Returns the output, and what the backward pass needs to compute the softmax again.

    Beside the operands and the output, that is each query's `highest` score and the inverse of the
    `total` of its exponentials, both [B, ..., Q, 1].
    """

    def of_chunk(query: Array, key: Array, value: Array, mask: Array) -> tuple[tuple, None]:
        """Returns the two things that `in_chunks` collects: results by row, and no sums."""
        query, key, value = map(heads_first, (query, key, value))
        scores = _scores(query, key, mask)
        highest = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
        exponentials = jnp.exp(scores - highest)
        total = exponentials.sum(-1, keepdims=True)
        output = (exponentials @ value) / total
        return (tokens_first(output), highest, total), None

    operands = (query, key, value, mask)
    (output, highest, total), _ = in_chunks(of_chunk, operands, _scores_per_row(query, key))
    # The backward pass pads this with zeros, which it can multiply by but could not divide by.
    inverse_total = 1 / total
    return output, (*operands, output, highest, inverse_total)


def _backward(saved: tuple[Array, ...], grad: Array) -> tuple[Array | None, ...]:
    """Returns the gradients of the queries, the keys and the values. The mask has none.

    For the softmax's weights P and the output O, the scores' gradient is P * (dP - sum(dO * O)),
    where d marks a gradient. That sum is the mean of dP under the weights, hence `mean_grad`.
    """

    def of_chunk(*arrays: Array) -> tuple[tuple, None]:
        """Returns the three gradients by row, and no sums."""
        query, key, value, mask, output, highest, inverse_total, grad = arrays
        query, key, value, output, grad = map(heads_first, (query, key, value, output, grad))
        # P is exponentials / total. The bare exponentials are used in its place, and dO is divided
        # by the total instead, since dO has fewer values than P.
        exponentials = jnp.exp(_scores(query, key, mask) - highest)
        scaled_grad = grad * inverse_total
        mean_grad = unfused(lambda a, b: (a * b).sum(-1, keepdims=True), scaled_grad, output)
        weights_grad = jnp.einsum("...qd,...kd->...qk", scaled_grad, value)
        scores_grad = jnp.where(mask, exponentials * (weights_grad - mean_grad), 0)
        # XLA has no quick product whose left operand is transposed, so these two are copied.
        query_by_column, grad_by_column = unfused(lambda a, b: (a.mT, b.mT), query, scaled_grad)
        query_grad = scores_grad @ key
        key_grad = (query_by_column @ scores_grad).mT
        value_grad = (grad_by_column @ exponentials).mT
        return (tokens_first(query_grad), tokens_first(key_grad), tokens_first(value_grad)), None

    query, key, *_ = saved
    grads, _ = in_chunks(of_chunk, (*saved, grad), _scores_per_row(query, key))
    return *grads, None


attention.defvjp(_forward, _backward)


def heads_first(array: Array) -> Array:
    """Returns [B, ..., tokens, D] from [B, tokens, ..., D]."""
    return jnp.moveaxis(array, 1, -2)


def tokens_first(array: Array) -> Array:
    """Returns [B, tokens, ..., D] from [B, ..., tokens, D]."""
    return jnp.moveaxis(array, -2, 1)


def _scores(query: Array, key: Array, mask: Array) -> Array:
    scores = jnp.einsum("...qd,...kd->...qk", query, key)
    return jnp.where(mask, scores, _HIDDEN_SCORE)


def _scores_per_row(query: Array, key: Array) -> int:
    queries_of_all_heads = math.prod(query.shape[1:-1])
    key_count = key.shape[1]
    return queries_of_all_heads * key_count
