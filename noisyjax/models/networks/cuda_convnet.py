"""Krizhevsky's "18%" network from cuda-convnet, which Sukhbaatar and Fergus train."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_PIXEL_SPREAD = 64.0  # The weights and rates suit centred pixels of 0 to 255, which vary this much.
_RESPONSE_SCALE = 5e-5  # Of the mean square in a 3x3 window.


class CudaConvnet(nn.Module):
    """Three 5x5 convolutions with overlapping pools and response normalisation."""

    classes: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def weights(name: str, shape: tuple[int, ...], spread: float) -> tuple[Array, Array]:
            kernel = self.param(f"{name}_kernel", nn.initializers.normal(spread), shape)
            return kernel, self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:])

        def conv(name: str, x: Array, features: int, spread: float) -> Array:
            kernel, bias = weights(name, (5, 5, x.shape[-1], features), spread)
            axes = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, axes) + bias

        x = conv("conv1", _PIXEL_SPREAD * x, 32, 1e-4)
        x = _normalise(nn.relu(nn.max_pool(x, (3, 3), (2, 2), _overhang(x))))
        x = _normalise(_mean_pool(nn.relu(conv("conv2", x, 32, 0.01))))
        x = _mean_pool(nn.relu(conv("conv3", x, 64, 0.01))).reshape(len(x), -1)
        kernel, bias = weights("output", (x.shape[1], self.classes), 0.01)
        return x @ kernel + bias


def _overhang(x: Array) -> list[tuple[int, int]]:
    return [(0, 1 + side % 2) for side in x.shape[1:3]]


def _mean_pool(x: Array) -> Array:
    """A window that hangs over the edge takes the mean of the pixels that it does cover."""
    sums, covered = (
        nn.avg_pool(z, (3, 3), (2, 2), _overhang(x)) for z in (x, jnp.ones_like(x[:1]))
    )
    return sums / covered


def _normalise(x: Array) -> Array:
    """Local response normalisation within a channel, with the power 0.75."""
    root = jax.lax.rsqrt(1 + _RESPONSE_SCALE * nn.avg_pool(x * x, (3, 3), padding="SAME"))
    return x * root * jnp.sqrt(root)
