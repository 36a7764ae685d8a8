"""A workload's network as a user would write it, with Flax's own layers."""

import math
from collections.abc import Sequence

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


def _through(layers: Sequence[Layer], x: Array, train: bool) -> Array:
    for layer in layers:
        match layer:
            case ("conv", features, size, stride, groups, bias):
                x = nn.Conv(
                    features,
                    (size, size),
                    stride,
                    size // 2,
                    feature_group_count=groups,
                    use_bias=bias,
                )(x)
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
                x = nn.max_pool(x, (2, 2), (2, 2))
            case ("mean_pool",):
                x = nn.avg_pool(x, (2, 2), (2, 2))
            case ("mean",):
                x = x.mean((1, 2))
            case ("flatten",):
                x = x.reshape(len(x), -1)
    return x


def flops(name: str) -> int:
    """Per row and training step, with direct convolutions. The inputs need no gradient."""
    module, x = Plain(name), jnp.zeros((1, *NETWORKS[name].shape))
    variables = jax.eval_shape(lambda: module.init(jax.random.key(0), x, False))
    products = [
        math.prod(equation.outvars[0].aval.shape) * math.prod(equation.invars[1].aval.shape[:-1])
        for equation in jax.make_jaxpr(lambda v: module.apply(v, x, False))(variables).eqns
        if equation.primitive.name in ("conv_general_dilated", "dot_general")
    ]
    return 2 * (3 * sum(products) - products[0])
