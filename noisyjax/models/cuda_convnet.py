"""Krizhevsky's "18%" network from cuda-convnet, which Sukhbaatar and Fergus train."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fusion import unfused
from noisyjax.models.patches import map_row_pairs
from noisyjax.models.product import product
from noisyjax.models.spectral import spectral_conv

_PIXEL_SPREAD = 64.0  # The weights and rates suit centred pixels of 0 to 255, which vary this much.
_RESPONSE_SCALE = 5e-5 / 9  # Per pixel of the 3x3 window.


class CudaConvnet(nn.Module):
    """Three 5x5 convolutions with overlapping pools and response normalisation, then a linear map.

    It takes standardised images. Inside, arrays are [H, W, C, B].
    """

    classes: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def layer(name: str, shape: tuple[int, ...], spread: float) -> tuple[Array, Array]:
            kernel = self.param(f"{name}_kernel", nn.initializers.normal(spread), shape)
            return kernel, self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:])

        batch, height, width, channels = x.shape
        first = layer("conv1", (5, 5, channels, 32), 1e-4)
        second, third = layer("conv2", (5, 5, 32, 32), 0.01), layer("conv3", (5, 5, 32, 64), 0.01)
        kernel, bias = layer("output", (-(-height // 8) * -(-width // 8) * 64, self.classes), 0.01)
        if self.is_initializing():  # Only the shape matters, and tracing the layers takes long.
            return jnp.zeros((batch, self.classes))
        x = _conv_max_pool(x.transpose(1, 2, 3, 0) * _PIXEL_SPREAD, *first)
        x = _conv_mean_pool(_normalise(x), *second)
        x = _conv_mean_pool(_normalise(x), *third)
        return product(x.reshape(-1, batch).T, kernel, None) + bias


def _conv_max_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """The 3x3 pool goes across each row while that is in the cache, and then down the columns."""
    shape = (2, 2, len(bias), -1, x.shape[3])
    rows = map_row_pairs(lambda z: _peaks(z.reshape(shape), 1, 2), x, kernel)  # [h, 2, O, w, B]
    return nn.relu(_peaks(rows, 1, 0).swapaxes(1, 2) + bias[None, None, :, None])


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _peaks(x: Array, pair: int, along: int) -> Array:
    """The largest of an even pixel, its odd neighbour, and the next even pixel `along` the result.

    The axis `pair` holds the first two. The backward pass keeps one byte per output.
    """
    return _peaks_forward(x, pair, along)[0]


def _peaks_forward(x: Array, pair: int, along: int) -> tuple[Array, Array]:
    def peaks(x: Array) -> tuple[Array, Array]:
        even, odd = jnp.unstack(x, axis=pair)
        peak = jnp.maximum(jnp.maximum(even, odd), _shifted(even, along, -1, -np.inf))
        return peak, jnp.where(even == peak, 0, jnp.where(odd == peak, 1, 2)).astype(jnp.int8)

    return unfused(peaks, x)


def _peaks_backward(pair: int, along: int, winner: Array, grad: Array) -> tuple[Array]:
    def scatter(winner: Array, grad: Array) -> Array:
        even, odd, following = (jnp.where(winner == place, grad, 0) for place in range(3))
        return jnp.stack([even + _shifted(following, along, 1), odd], pair)

    return (unfused(scatter, winner, grad),)


_peaks.defvjp(_peaks_forward, _peaks_backward)


def _shifted(x: Array, axis: int, by: int, fill: float = 0) -> Array:
    margins = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), margins)


def _conv_mean_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """A window that hangs over the edge takes the mean of the pixels that it does cover."""
    (height, width, _, batch), features = x.shape, len(bias)
    if jax.default_backend() == "cpu":
        z = spectral_conv(x, kernel, (height, width)).astype(x.dtype)
    else:
        z = jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("HWCN", "HWIO", "HWCN")
        )
    z = nn.relu(z.reshape(height, width, features, batch) + bias[None, None, :, None])
    down, across = (_band(side + 1)[1::2, :side] for side in (height, width))
    return _along_both(z, down / down.sum(1, keepdims=True), across / across.sum(1, keepdims=True))


def _normalise(x: Array) -> Array:
    """Local response normalisation within a channel, with the power 0.75."""
    root = jax.lax.rsqrt(1 + _along_both(x * x, _band(len(x)), _RESPONSE_SCALE * _band(x.shape[1])))
    return x * root * jnp.sqrt(root)


def _band(side: int) -> np.ndarray:
    """[side, side]: ones where two pixels are the same or next to each other."""
    return np.tri(side, k=1) - np.tri(side, k=-2)


def _along_both(x: Array, down: np.ndarray, across: np.ndarray) -> Array:
    """Applies one matrix to the image's columns, and one to its rows."""
    z = product(jnp.asarray(down, x.dtype), x.reshape(len(x), -1), None)
    across = np.broadcast_to(across, (len(down), *across.shape))
    z = product(jnp.asarray(across, x.dtype), z.reshape(len(down), x.shape[1], -1), None)
    return z.reshape(*z.shape[:2], *x.shape[2:])
