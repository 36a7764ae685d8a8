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
    """Returns the output, and what the backward pass needs to compute the softmax again.

    Beside the operands and the output, that is each query's `highest` score and the `total` of its
    exponentials, both [B, ..., Q, 1].
    """

    def of_chunk(query: Array, key: Array, value: Array, mask: Array) -> tuple[tuple, None]:
        """Returns the two things that `in_chunks` collects: results by row, and no sums."""
        scores = _scores(query, key, mask)
        highest = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
        exponentials = jnp.exp(scores - highest)
        total = exponentials.sum(-1, keepdims=True)
        output = (exponentials @ value) / total
        return (output, highest, total), None

    operands = (query, key, value, mask)
    (output, highest, total), _ = in_chunks(of_chunk, operands, _scores_per_row(query, key))
    return output, (*operands, output, highest, total)


def _backward(saved: tuple[Array, ...], grad: Array) -> tuple[Array, Array, Array, None]:
    """Returns the gradients of the queries, the keys and the values. The mask has none.

    For the softmax's weights P and the output O, the scores' gradient is P * (dP - sum(dO * O)),
    where d marks a gradient. That sum is the mean of dP under the weights, hence `mean_grad`.
    """
    query, key, value, mask, output, highest, total = saved

    def of_chunk(*arrays: Array) -> tuple[tuple, None]:
        """Returns the three gradients by row, and no sums. The last two are [rows, ..., D, K]."""
        query, key, value, mask, highest, scaled_grad, mean_grad = arrays
        exponentials = jnp.exp(_scores(query, key, mask) - highest)
        weights_grad = jnp.einsum("...qd,...kd->...qk", scaled_grad, value)
        scores_grad = jnp.where(mask, exponentials * (weights_grad - mean_grad), 0)
        # XLA has no quick product whose left operand is transposed, so these two are copied.
        query_by_column, grad_by_column = unfused(lambda a, b: (a.mT, b.mT), query, scaled_grad)
        query_grad = scores_grad @ key
        key_grad_by_column = query_by_column @ scores_grad
        value_grad_by_column = grad_by_column @ exponentials
        return (query_grad, key_grad_by_column, value_grad_by_column), None

    # P is exponentials / total. The chunks use the bare exponentials in its place, and dO is
    # divided by the total instead, since dO has fewer values than P.
    scaled_grad = grad / total
    mean_grad = (scaled_grad * output).sum(-1, keepdims=True)
    arrays = (query, key, value, mask, highest, scaled_grad, mean_grad)
    grads, _ = in_chunks(of_chunk, arrays, _scores_per_row(query, key))
    query_grad, key_grad_by_column, value_grad_by_column = grads
    return query_grad, key_grad_by_column.mT, value_grad_by_column.mT, None


attention.defvjp(_forward, _backward)


def _scores(query: Array, key: Array, mask: Array) -> Array:
    scores = jnp.einsum("...qd,...kd->...qk", query, key)
    return jnp.where(mask, scores, _HIDDEN_SCORE)


def _scores_per_row(query: Array, key: Array) -> int:
    queries_of_all_heads = math.prod(query.shape[1:-1])
    key_count = key.shape[-2]
    return queries_of_all_heads * key_count
