"""A 5x5 convolution with its bias, ReLU and 2x2 max-pool, found in a program and computed as one.

Inside the block, images are [H, W, C, B]. With the batch last, every matrix product and every
elementwise pass runs along a long contiguous axis. XLA cancels the transposes between two blocks.
"""

from collections.abc import Mapping
from typing import Any

import jax
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from noisyjax.models.fast.layers.patches import patch_conv_pool
from noisyjax.models.fast.layers.spectral import spectral_conv_pool, suits

_ORDERS = (["relu", "reduce_window_max"], ["reduce_window_max", "relu"])
_FLAX_AXES = ((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
_FEW_CHANNELS = 4


def block_ending_at(last: JaxprEqn, makers: Mapping[Any, JaxprEqn]) -> list[JaxprEqn]:
    """Its four equations in order, or none. `makers` has only the values that are read once."""
    chain = [last]
    while len(chain) < 4 and chain[0].invars and not isinstance(chain[0].invars[0], Literal):
        if chain[0].invars[0] not in makers:
            break
        chain.insert(0, makers[chain[0].invars[0]])
    if [x.primitive.name for x in chain[:2]] != ["conv_general_dilated", "add"]:
        return []
    if [*map(_name, chain[2:])] not in _ORDERS:
        return []
    conv, add, pool = *chain[:2], next(x for x in chain if x.primitive.name == "reduce_window_max")
    return chain if _fits(conv, add, pool) else []


@jax.jit
def block(x: Array, kernel: Array, bias: Array) -> Array:
    """[B, H, W, C] to [B, h, w, O], where an odd edge is pooled too."""
    layer = patch_conv_pool if x.shape[-1] <= _FEW_CHANNELS else spectral_conv_pool
    return layer(x.transpose(1, 2, 3, 0), kernel, bias.ravel()).transpose(3, 0, 1, 2)


def _name(equation: JaxprEqn) -> str:
    if equation.primitive.name != "custom_jvp_call" or len(equation.invars) != 1:
        return equation.primitive.name
    [relu] = jax.make_jaxpr(jax.nn.relu)(equation.invars[0].aval).eqns
    return "relu" if str(equation.params["call_jaxpr"]) == str(relu.params["call_jaxpr"]) else ""


def _fits(conv: JaxprEqn, add: JaxprEqn, pool: JaxprEqn) -> bool:
    arrays: list[Any] = [var.aval for var in (*conv.invars, add.invars[1], add.outvars[0])]
    x, kernel, bias, _ = arrays
    if tuple(conv.params["dimension_numbers"]) != _FLAX_AXES or not x.size:
        return False
    _, height, width, channels = x.shape
    plain: dict[str, Any] = dict.fromkeys(
        ["window_strides", "lhs_dilation", "rhs_dilation"], (1, 1)
    )
    plain |= {"padding": ((2, 2), (2, 2)), "batch_group_count": 1}
    halving: dict[str, Any] = dict.fromkeys(["window_dimensions", "window_strides"], (1, 2, 2, 1))
    halving |= dict.fromkeys(["base_dilation", "window_dilation"], (1, 1, 1, 1))
    halving |= {"padding": ((0, 0), (0, height % 2), (0, width % 2), (0, 0))}
    return (
        plain.items() <= conv.params.items()
        and halving.items() <= pool.params.items()
        and (kernel.shape[:3], bias.shape) == ((5, 5, channels), (1, 1, 1, kernel.shape[3]))
        and {array.dtype.name for array in arrays} in ({"float32"}, {"bfloat16"})
        and (channels <= _FEW_CHANNELS or suits(height, width))
    )
