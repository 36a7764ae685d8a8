"""Finding dense layers in a program, and their stand-ins in float32 and in bfloat16.

A dense layer is a product over the last axes of its left operand and the first axes of its right.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from noisyjax.models.fast.product import bfloat16_product, product


def is_dense(equation: JaxprEqn) -> bool:
    """Returns whether the equation is a dense layer, whose arrays are floats of one type."""
    if equation.primitive.name != "dot_general":
        return False
    a: Any = equation.invars[0].aval
    b: Any = equation.invars[1].aval
    result: Any = equation.outvars[0].aval
    (summed_in_a, summed_in_b), (batch_axes, _) = equation.params["dimension_numbers"]
    summed_count = len(summed_in_a)
    sums_last_of_a = summed_in_a == tuple(range(a.ndim - summed_count, a.ndim))
    sums_first_of_b = summed_in_b == tuple(range(summed_count))
    has_dense_axes = sums_last_of_a and sums_first_of_b and not batch_axes
    # To reshape into a matrix, each operand needs an axis that is summed over and one that is not.
    has_both_kinds_of_axes = 0 < summed_count < min(a.ndim, b.ndim)
    are_matrices = has_both_kinds_of_axes and a.size > 0 and b.size > 0
    has_one_type = a.dtype == b.dtype == result.dtype
    is_float = jnp.issubdtype(a.dtype, jnp.floating)
    return has_dense_axes and are_matrices and has_one_type and is_float


def may_round(equation: JaxprEqn) -> bool:
    """Returns whether the equation is a dense layer that asks for no precision of its own."""
    return is_dense(equation) and equation.params["precision"] is None


def stand_in(equation: JaxprEqn, *, in_bfloat16: bool) -> Callable[..., Array]:
    """Returns a jitted function that computes a dense layer as one product of two matrices."""
    (summed_axes, _), _ = equation.params["dimension_numbers"]
    return _stand_in(len(summed_axes), equation.params["precision"], in_bfloat16)


@functools.cache  # A layer that recurs is then traced and lowered once.
def _stand_in(summed_count: int, precision: Any, in_bfloat16: bool) -> Callable[..., Array]:
    """Returns the product over the last `summed_count` axes of `a` and the first of `b`."""

    def multiply(a: Array, b: Array) -> Array:
        if not in_bfloat16:
            return product(a, b, precision)
        # This product takes and returns float32, and rounds its operands to bfloat16 itself.
        result = bfloat16_product(a.astype(jnp.float32), b.astype(jnp.float32))
        return result.astype(a.dtype)  # A module may have a type of its own.

    def as_matrices(a: Array, b: Array) -> Array:
        summed_size = math.prod(b.shape[:summed_count])
        result = multiply(a.reshape(-1, summed_size), b.reshape(summed_size, -1))
        return result.reshape(*a.shape[:-summed_count], *b.shape[summed_count:])

    return jax.jit(as_matrices)
