"""Matrix products whose gradients come out in their operands' layout.

JAX's own rule computes the right operand's gradient transposed. XLA then fuses the transpose into
whatever reads it, such as each of Adam's updates, and those loops run at a third of their speed.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import PrecisionLike

from noisyjax.models.fast.fusion import unfused

# With at least so many rows and columns, a copy of the transposed operand pays for itself.
_MANY_ROWS = 1024
_MANY_COLUMNS = 256
# A narrow layer, such as an output layer, has at most so many outputs, and far more inputs.
_NARROW_COLUMNS = 64
_NARROWING = 4  # Its inputs for each output, at least.


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(a: Array, b: Array, precision: PrecisionLike) -> Array:
    """Returns `a @ b`, for a [..., I, J] and b [..., J, K] with the same leading axes."""
    return jnp.matmul(a, b, precision=precision)


def _forward(a: Array, b: Array, precision: PrecisionLike) -> tuple[Array, tuple[Array, Array]]:
    return product(a, b, precision), (a, b)


def _backward(
    precision: PrecisionLike, operands: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    a, b = operands
    # This is `grad @ b.mT`, without the transpose.
    a_grad = jnp.einsum("...ik,...jk->...ij", grad, b, precision=precision)
    return a_grad, _right_operand_grad(a, grad, precision)


def _right_operand_grad(a: Array, grad: Array, precision: PrecisionLike) -> Array:
    """Returns `a.mT @ grad`. On a CPU, XLA is slow to read a left operand transposed."""
    rows, inputs = a.shape[-2:]
    outputs = grad.shape[-1]
    is_narrow = outputs <= _NARROW_COLUMNS and _NARROWING * outputs <= inputs
    if is_narrow:  # Then `grad` and the result are small, and are transposed in place of `a`.
        transposed_result = jnp.matmul(_transposed_copy(grad), a, precision=precision)
        return _transposed_copy(transposed_result)
    is_large = rows >= _MANY_ROWS and min(inputs, outputs) >= _MANY_COLUMNS
    if is_large:
        return jnp.matmul(_transposed_copy(a), grad, precision=precision)
    # XLA is quicker to read the narrower operand transposed. That repays a copy of the result, if
    # the result is no larger than `grad`.
    if outputs < inputs <= rows:
        return _transposed_copy(jnp.matmul(grad.mT, a, precision=precision))
    return jnp.matmul(a.mT, grad, precision=precision)


def _transposed_copy(matrices: Array) -> Array:
    """Returns `matrices.mT`, which XLA must write out, and cannot fold into a product."""
    return unfused(jnp.matrix_transpose, matrices)


product.defvjp(_forward, _backward)


@jax.custom_vjp
def bfloat16_product(a: Array, b: Array) -> Array:
    """Returns `a @ b` for float32 a [I, J] and b [J, K], which are first rounded to bfloat16.

    The backward pass also rounds the result's gradient. The sums are in float32.

    The XLA of JAX 0.10 uses a CPU's `avx512_bf16` instructions only if the result is float32 and
    the left operand is not transposed. Other products in bfloat16 are no faster than in float32.
    """
    result, _ = _bfloat16_forward(a, b)
    return result


def _bfloat16_forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    a = a.astype(jnp.bfloat16)
    b = b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32), (a, b)


def _bfloat16_backward(operands: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    a, b = operands
    grad = grad.astype(jnp.bfloat16)
    a_grad = jnp.einsum("ik,jk->ij", grad, b, preferred_element_type=jnp.float32)
    transposed = _transposed_copy(a)  # A real copy, or XLA would not use bfloat16.
    b_grad = jnp.matmul(transposed, grad, preferred_element_type=jnp.float32)
    return a_grad, b_grad


bfloat16_product.defvjp(_bfloat16_forward, _bfloat16_backward)
