"""Finding attention in a program, as Flax or a user writes it.

It is a product of queries and keys, perhaps a constant factor, perhaps a mask, a softmax, and a
product with values. Attention with a bias or with dropout on its weights is left to XLA.

Each operand of such a product is a stack of matrices. It has batch axes, one axis that is summed
over, and one free axis, which goes into the result. Its side is 0 on the left and 1 on the right.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from noisyjax.models.fast.layers.attention import attention, heads_first, tokens_first
from noisyjax.models.fast.patterns import Fused, Graph, match

_HIGHEST_HIDDEN_SCORE = -1e9  # A masked score must be no higher, so that its weight is zero.


class _Scores(NamedTuple):
    """How the softmax's input is made."""

    product: JaxprEqn
    factor: float
    mask: Any  # A variable, or None.
    equations: list[JaxprEqn]


def attention_ending_at(last: JaxprEqn, graph: Graph) -> Fused | None:
    """Returns the attention whose product with the values is this equation, if there is one."""
    if not _is_batched_product(last):
        return None
    for weight_side, value_side in ((0, 1), (1, 0)):  # The weights may be either operand.
        weights: Any = last.invars[weight_side]
        # The weights must be [..., queries, keys], since the softmax is over their last axis.
        axes_in_order = list(range(weights.aval.ndim))
        is_summed_over_keys = _batch_free_summed_axes(last, weight_side) == axes_in_order
        if not is_summed_over_keys:
            continue
        if graph.producer(weights) is None:  # They are an input or a constant, and so no softmax.
            continue
        softmax = match(graph, weights, jax.nn.softmax, weights.aval)
        if softmax is None:
            continue
        scores = _find_scores(softmax.operands[0], graph)
        if scores is None:
            continue
        equations = [last, *softmax.equations, *scores.equations]
        if graph.is_self_contained(equations, last):  # Nothing else reads the scores or weights.
            operands = [*scores.product.invars, last.invars[value_side]]
            if scores.mask is not None:
                operands.append(scores.mask)
            return Fused(_stand_in(scores, last, value_side), operands, equations)
    return None


def _find_scores(result: Any, graph: Graph) -> _Scores | None:
    """Walks back from the softmax's input, through any mask and any factor, to the product."""
    equations = []
    mask = None
    equation = graph.producer(result)
    if equation is not None and _is_masking(equation):
        equations.append(equation)
        mask, unmasked, _ = equation.invars
        equation = graph.producer(unmasked)

    factor = 1.0
    if equation is not None and equation.primitive.name in ("mul", "div"):
        unscaled, number = equation.invars
        is_multiplication = equation.primitive.name == "mul"
        if is_multiplication and isinstance(unscaled, Literal):  # The factor is on the left.
            unscaled, number = number, unscaled
        if not isinstance(number, Literal):
            return None
        equations.append(equation)
        factor = float(number.val) if is_multiplication else 1 / float(number.val)
        equation = graph.producer(unscaled)

    if equation is None or not _is_batched_product(equation):
        return None
    product_result: Any = equation.outvars[0]
    if product_result.aval.shape != result.aval.shape:  # The mask has more rows than the scores.
        return None
    return _Scores(equation, factor, mask, [*equations, equation])


def _is_masking(equation: JaxprEqn) -> bool:
    """Returns whether it is `jnp.where(mask, scores, a very low number)`."""
    if equation.params.get("name") != "_where":  # `jnp.where` calls a jitted function of this name.
        return False
    mask: Any = equation.invars[0]
    hidden_score = equation.invars[2]
    is_low = isinstance(hidden_score, Literal) and hidden_score.val <= _HIGHEST_HIDDEN_SCORE
    return is_low and mask.aval.dtype == bool


def _is_batched_product(equation: JaxprEqn) -> bool:
    """Returns whether it multiplies stacks of float32 matrices, in any order of their axes."""
    if equation.primitive.name != "dot_general":
        return False
    (summed_axes, _), (batch_axes, _) = equation.params["dimension_numbers"]
    arrays: list[Any] = [var.aval for var in (*equation.invars, *equation.outvars)]
    stack_ndim = len(batch_axes) + 2
    are_stacks = all(array.ndim == stack_ndim and array.size > 0 for array in arrays)
    are_float32 = all(array.dtype == jnp.float32 for array in arrays)
    return bool(batch_axes) and len(summed_axes) == 1 and are_stacks and are_float32


def _batch_free_summed_axes(product: JaxprEqn, side: int) -> list[int]:
    """Returns an operand's axes: those of the batch, the free one, and then the summed one."""
    summed_axes, batch_axes = product.params["dimension_numbers"]
    batch: Sequence[int] = batch_axes[side]
    [summed] = summed_axes[side]
    all_axes = set(range(len(batch) + 2))
    [free] = all_axes - {*batch, summed}
    return [*batch, free, summed]


def _stand_in(scores: _Scores, last: JaxprEqn, value_side: int) -> Callable[..., Array]:
    """Returns the fast `attention`, for arrays whose axes are in the program's own order."""

    def attend(query: Array, key: Array, value: Array, mask: Any = True) -> Array:
        query = query.transpose(_batch_free_summed_axes(scores.product, side=0))  # [B, ..., Q, D]
        query = scores.factor * query
        key = key.transpose(_batch_free_summed_axes(scores.product, side=1))  # [B, ..., K, D]
        # The values are summed over the keys, so this gives [B, ..., D, K] and then [B, ..., K, D].
        value = value.transpose(_batch_free_summed_axes(last, value_side)).mT
        # The mask gets as many axes as the queries, and an entry for each row of the batch.
        mask = jnp.array(mask, ndmin=query.ndim)
        mask = jnp.broadcast_to(mask, (len(query), *mask.shape[1:]))
        # XLA cancels these transposes against those above, if the program has its tokens first.
        output = attention(tokens_first(query), tokens_first(key), tokens_first(value), mask)
        output = heads_first(output)  # [B, ..., Q, D]
        # A product's result has the left operand's free axis first. So with the values on the left,
        # the program expects [B, ..., D, Q].
        return output.mT if value_side == 0 else output

    return jax.jit(attend)
