"""Krizhevsky's "18%" network from cuda-convnet, which Sukhbaatar and Fergus train."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_PIXEL_SPREAD = 64.0  # The weights and rates suit centred pixels of 0 to 255, which vary this much.
_RESPONSE_SCALE = 5e-5
_POOL_WINDOW = (3, 3)
_POOL_STRIDES = (2, 2)


class CudaConvnet(nn.Module):
    """Three 5x5 convolutions with overlapping pools and response normalisation."""

    classes: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def weights(name: str, shape: tuple[int, ...], deviation: float) -> tuple[Array, Array]:
            kernel = self.param(f"{name}_kernel", nn.initializers.normal(deviation), shape)
            bias = self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:])
            return kernel, bias

        def conv(name: str, x: Array, features: int, deviation: float) -> Array:
            kernel, bias = weights(name, (5, 5, x.shape[-1], features), deviation)
            y = jax.lax.conv_general_dilated(
                x,
                kernel,
                window_strides=(1, 1),
                padding="SAME",
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
            return y + bias

        x = conv("conv1", _PIXEL_SPREAD * x, features=32, deviation=1e-4)
        x = nn.max_pool(x, _POOL_WINDOW, _POOL_STRIDES, _pool_padding(x))
        x = _normalise_response(nn.relu(x))

        x = conv("conv2", x, features=32, deviation=0.01)
        x = _mean_pool(nn.relu(x))
        x = _normalise_response(x)

        x = conv("conv3", x, features=64, deviation=0.01)
        x = _mean_pool(nn.relu(x))

        x = x.reshape(len(x), -1)
        kernel, bias = weights("output", (x.shape[1], self.classes), deviation=0.01)
        return x @ kernel + bias


def _pool_padding(x: Array) -> list[tuple[int, int]]:
    """Returns padding after each side of the image, so that a pool halves it, rounding up."""
    _, height, width, _ = x.shape
    # The last 3x3 window hangs over an even side by one pixel, and over an odd side by two.
    return [(0, 1 + height % 2), (0, 1 + width % 2)]


def _mean_pool(x: Array) -> Array:
    """Returns each window's mean. One that hangs over the edge counts only the pixels it covers."""
    ones = jnp.ones_like(x[:1])
    mean_with_zeros = nn.avg_pool(x, _POOL_WINDOW, _POOL_STRIDES, _pool_padding(x))
    covered_share = nn.avg_pool(ones, _POOL_WINDOW, _POOL_STRIDES, _pool_padding(x))
    return mean_with_zeros / covered_share


def _normalise_response(x: Array) -> Array:
    """Returns x / (1 + scale * m)^0.75, where m is a channel's mean square in a 3x3 window."""
    mean_square = nn.avg_pool(x * x, (3, 3), padding="SAME")
    inverse_root = jax.lax.rsqrt(1 + _RESPONSE_SCALE * mean_square)
    return x * inverse_root * jnp.sqrt(inverse_root)  # The powers -1/2 and -1/4 make -3/4.
