"""Finding Flax's layer norm in a program, as Linen or NNX computes it by default.

That is over the last axis, with a scale and a bias. Any other form is left to XLA.
"""

import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from noisyjax.models.fast.layers.layer_norm import layer_norm
from noisyjax.models.fast.patterns import Fused, Graph, match

_stand_in = jax.jit(layer_norm)


def layer_norm_ending_at(last: JaxprEqn, graph: Graph) -> Fused | None:
    """Returns the layer norm in float32 whose bias this equation adds, if there is one."""
    if jax.default_backend() != "cpu" or not _may_end_layer_norm(last, graph):
        return None
    result: Any = last.outvars[0]
    vector = jax.ShapeDtypeStruct(result.aval.shape[-1:], jnp.float32)
    number = jax.ShapeDtypeStruct((), jnp.float32)
    # NNX is slow to import, and no program can have its layer unless it is imported already.
    flax_layers = [_in_linen, _in_nnx] if "flax.nnx" in sys.modules else [_in_linen]
    for flax_layer in flax_layers:
        found = match(graph, result, flax_layer, result.aval, vector, vector, number)
        if found is None:
            continue
        *_, epsilon = found.operands
        if isinstance(epsilon, Literal) and graph.is_self_contained(found.equations, last):
            return Fused(_stand_in, found.operands, found.equations)
    return None


def _may_end_layer_norm(last: JaxprEqn, graph: Graph) -> bool:
    """Returns whether it is `centred * factor + bias`, with a factor for every value.

    This quick test spares tracing Flax's layers for other sums. Batch norm, for one, has only a
    factor for each channel.
    """
    scaling = graph.producer(last.invars[0]) if last.primitive.name == "add" else None
    if scaling is None or scaling.primitive.name != "mul":
        return False
    centred: Any = scaling.invars[0]
    factor: Any = scaling.invars[1]
    if graph.operation_behind(centred) != "sub" or factor.aval.shape != centred.aval.shape:
        return False
    return centred.aval.dtype == jnp.float32 and centred.aval.ndim > 0 and centred.aval.size > 0


def _in_linen(x: Array, scale: Array, bias: Array, epsilon: Any) -> Any:
    layer = nn.LayerNorm(epsilon, parent=None)  # Or it would join any module that is running.
    return layer.apply({"params": {"scale": scale, "bias": bias}}, x)


def _in_nnx(x: Array, scale: Array, bias: Array, epsilon: Any) -> Array:
    from flax import nnx

    layer = nnx.LayerNorm(
        len(scale),
        epsilon=epsilon,
        scale_init=lambda *_: scale,
        bias_init=lambda *_: bias,
        rngs=nnx.Rngs(0),
    )
    return layer(x)
