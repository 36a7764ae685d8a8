"""A workload's network as a user would write it, with Flax's own layers."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.workload import CLASSES, NETWORKS, Layer


class Plain(nn.Module):
    """The network of this name in `NETWORKS`."""

    workload: str

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return nn.Dense(CLASSES)(_through(NETWORKS[self.workload].layers, x, train))


def _through(layers: Sequence[Layer], x: Array, train: bool) -> Array:  # noqa: C901  A flat table.
    for layer in layers:
        halves = (2,) * (x.ndim - 2)
        match layer:
            case ("conv", features, size, stride, groups, bias):
                x = nn.Conv(
                    features,
                    (size,) * len(halves),
                    stride,
                    size // 2,
                    feature_group_count=groups,
                    use_bias=bias,
                )(x)
            case ("patches", features, size):
                x = nn.Conv(features, (size, size), size)(x)
            case ("signal",):
                x = x[..., 0]
            case ("tokens",):
                x = x.reshape(len(x), -1, x.shape[-1])
                x += nn.Embed(x.shape[1], x.shape[2]).embedding
            case ("attend", heads, hidden):
                x += nn.MultiHeadDotProductAttention(heads)(nn.LayerNorm()(x))
                x += nn.Dense(x.shape[-1])(
                    nn.gelu(nn.Dense(hidden)(nn.LayerNorm()(x)), approximate=False)
                )
            case ("dense", features):
                x = nn.Dense(features)(x)
            case ("dropout", rate):
                x = nn.Dropout(rate, deterministic=not train)(x)
            case ("sum", *branches):
                x = jnp.add(*(_through(branch, x, train) for branch in branches))
            case ("norm",):
                x = nn.BatchNorm(use_running_average=not train)(x)
            case ("relu",):
                x = nn.relu(x)
            case ("max_pool",):
                x = nn.max_pool(x, halves, halves)
            case ("mean_pool",):
                x = nn.avg_pool(x, halves, halves)
            case ("mean",):
                x = x.mean(range(1, x.ndim - 1))
            case ("flatten",):
                x = x.reshape(len(x), -1)
    return x


def flops(name: str) -> int:
    """Per row and training step, with direct convolutions. The inputs need no gradient."""
    module, x = Plain(name), jnp.zeros((1, *NETWORKS[name].shape))
    variables = jax.eval_shape(lambda: module.init(jax.random.key(0), x, train=False))
    traced = jax.make_jaxpr(lambda v: module.apply(v, x, train=False))(variables)
    products = [count for equation in traced.eqns if (count := _products(equation))]
    return 2 * (3 * sum(products) - products[0])


def _products(equation: Any) -> int:
    if equation.primitive.name not in ("conv_general_dilated", "dot_general"):
        return 0
    outputs, right = equation.outvars[0].aval.size, equation.invars[1].aval.shape
    if equation.primitive.name == "conv_general_dilated":
        return outputs * math.prod(right[:-1])
    return outputs * math.prod(right[axis] for axis in equation.params["dimension_numbers"][0][1])
