"""A block is a 5x5 convolution with its bias, ReLU and 2x2 max-pool, which are computed as one.

Inside a block, images are [H, W, C, B]. With the batch last, every matrix product and every
elementwise pass runs along a long contiguous axis. XLA cancels the transposes between two blocks.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import JaxprEqn

from noisyjax.models.fast.layers import FEW_CHANNELS
from noisyjax.models.fast.layers.patches import patch_conv_pool
from noisyjax.models.fast.layers.spectral import is_spectral_faster, spectral_conv_pool
from noisyjax.models.fast.patterns import Fused, Graph

_EQUATION_COUNT = 4
# How `lax` describes Flax's layout: images are NHWC, and kernels HWIO.
_FLAX_DIMENSION_NUMBERS = ((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
_CONV_PARAMS = {
    "window_strides": (1, 1),
    "lhs_dilation": (1, 1),
    "rhs_dilation": (1, 1),
    "padding": ((2, 2), (2, 2)),
    "batch_group_count": 1,
}
_POOL_PARAMS = {
    "window_dimensions": (1, 2, 2, 1),
    "window_strides": (1, 2, 2, 1),
    "base_dilation": (1, 1, 1, 1),
    "window_dilation": (1, 1, 1, 1),
}


class BlockEquations(NamedTuple):
    """The equations of a block in a program. The ReLU may come before the pool or after it."""

    conv: JaxprEqn
    add_bias: JaxprEqn
    relu: JaxprEqn
    pool: JaxprEqn


@jax.jit
def block(x: Array, kernel: Array, bias: Array) -> Array:
    """Returns [B, ceil(H / 2), ceil(W / 2), O] from x [B, H, W, C] and a kernel [5, 5, C, O]."""
    layer = patch_conv_pool if x.shape[-1] <= FEW_CHANNELS else spectral_conv_pool
    batch_last = x.transpose(1, 2, 3, 0)
    pooled = layer(batch_last, kernel, bias.ravel())
    return pooled.transpose(3, 0, 1, 2)  # The batch comes first again.


def block_ending_at(last: JaxprEqn, graph: Graph) -> Fused | None:
    """Returns the block that ends with this equation, if there is one."""
    # Walk back from `last`, each time to the equation that makes the first operand.
    chain = [last]
    while len(chain) < _EQUATION_COUNT:
        operands = chain[0].invars
        producer = graph.producer(operands[0]) if operands else None
        if producer is None:
            return None
        chain.insert(0, producer)

    conv, add_bias, third, fourth = chain  # The last two are the pool and the ReLU, in any order.
    if conv.primitive.name != "conv_general_dilated" or add_bias.primitive.name != "add":
        return None
    if third.primitive.name == "reduce_window_max":
        equations = BlockEquations(conv, add_bias, relu=fourth, pool=third)
    else:
        equations = BlockEquations(conv, add_bias, relu=third, pool=fourth)
    if equations.pool.primitive.name != "reduce_window_max" or not _is_relu(equations.relu):
        return None
    if not graph.is_self_contained(chain, last):  # Something else reads a result along the way.
        return None
    if not _has_block_geometry(equations):
        return None
    _, bias = add_bias.invars
    return Fused(block, operands=[*conv.invars, bias], equations=chain)


def _is_relu(equation: JaxprEqn) -> bool:
    """Returns whether it is a call of `jax.nn.relu`, which is no primitive of its own."""
    if equation.primitive.name != "custom_jvp_call" or len(equation.invars) != 1:
        return False
    # Trace the real one on the same operand, and compare the two programs as text.
    [relu] = jax.make_jaxpr(jax.nn.relu)(equation.invars[0].aval).eqns
    return str(equation.params["call_jaxpr"]) == str(relu.params["call_jaxpr"])


def _has_block_geometry(equations: BlockEquations) -> bool:
    """Returns whether the shapes, types, strides and padding are those that `block` computes.

    With more than a few channels `block` takes a Fourier transform, so that must also be the faster
    way for images of this size.
    """
    x: Any = equations.conv.invars[0].aval
    kernel: Any = equations.conv.invars[1].aval
    bias: Any = equations.add_bias.invars[1].aval
    with_bias: Any = equations.add_bias.outvars[0].aval
    has_flax_layout = tuple(equations.conv.params["dimension_numbers"]) == _FLAX_DIMENSION_NUMBERS
    if not has_flax_layout or x.size == 0:
        return False

    _, height, width, channels = x.shape
    pool_padding = ((0, 0), (0, height % 2), (0, width % 2), (0, 0))  # An odd edge is pooled too.
    dtypes = {array.dtype.name for array in (x, kernel, bias, with_bias)}
    has_one_float_type = dtypes in ({"float32"}, {"bfloat16"})
    features = kernel.shape[-1]
    return (
        _has_params(equations.conv, _CONV_PARAMS)
        and _has_params(equations.pool, _POOL_PARAMS | {"padding": pool_padding})
        and kernel.shape[:3] == (5, 5, channels)
        and bias.shape == (1, 1, 1, features)
        and has_one_float_type
        and (channels <= FEW_CHANNELS or is_spectral_faster(height, width))
    )


def _has_params(equation: JaxprEqn, expected: Mapping[str, Any]) -> bool:
    return all(equation.params.get(name) == value for name, value in expected.items())
