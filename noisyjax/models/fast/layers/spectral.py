"""A convolution in the frequency domain, as real matrix products. Best for many channels.

The transform is separable: down the rows, then across the columns. Down the rows it uses the
odd frequencies (2k + 1) pi / n, which come in conjugate pairs with no real-only term, so half
of them describe a real image and all have one shape. They make the convolution wrap around
with a change of sign, which is harmless because only padding wraps.

Complex numbers are (real, imaginary) pairs on an axis of 2, placed so that no step transposes:

    [H, W, C, B] -> [F, 2, W, C, B] -> [F, G, 2, C, B] -> mix channels -> and back.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.layers.pool import overhang, pool_bias_relu
from noisyjax.models.fast.product import product
from noisyjax.models.fast.window import Window

_LARGEST_SIDE = 64
_EXACT = jax.lax.Precision.HIGHEST  # Accelerators round float32 products by default.


def spectral_conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """[H, W, C, B] to [h, w, O, B], for an odd square kernel [S, S, C, O]."""
    height, width = x.shape[:2]
    h, w = (height + 1) // 2, (width + 1) // 2
    z = _convolve(x, kernel, (2 * h, 2 * w))
    return pool_bias_relu(z, bias.astype(z.dtype), (h, w), overhang(height, width)).astype(x.dtype)


def suits(height: int, width: int) -> bool:
    """The cost for each pixel grows with the side, and an accelerator has matrix units to fill."""
    return jax.default_backend() == "cpu" and max(height, width) <= _LARGEST_SIDE


def spectral(window: Window, x: Array, kernel: Array) -> Array:
    """The SAME convolution alone: [B, H, W, O] from [B, H, W, C] and [25, C, O]."""
    z = _convolve(x.transpose(1, 2, 3, 0), kernel.reshape(5, 5, *kernel.shape[1:]), x.shape[1:3])
    return z.reshape(*x.shape[1:3], -1, len(x)).transpose(3, 0, 1, 2)


def _convolve(x: Array, kernel: Array, outputs: tuple[int, ...]) -> Array:
    """The first rows and columns of the SAME convolution, as [rows, columns * O * B]."""
    if x.dtype == jnp.bfloat16:  # The transforms need more digits.
        x, kernel = x.astype(jnp.float32), kernel.astype(jnp.float32)
    height, width, channels, batch = x.shape
    size, features, reach = kernel.shape[0], kernel.shape[-1], kernel.shape[0] // 2
    f, g = (height + reach + 1) // 2, width + reach
    down = np.pi * (2 * np.arange(f) + 1) / (2 * f)
    across = 2 * np.pi * np.arange(g) / g

    def rows(count: int) -> np.ndarray:
        return _as_real(_waves(down, np.arange(count)))[:, :, 0].reshape(2 * f, count)

    def columns(count: int) -> np.ndarray:
        return _as_real(_waves(across, np.arange(count))).reshape(2 * g, 2 * count)

    taps = reach - np.arange(size)
    basis = _as_real(np.kron(_waves(down, taps), _waves(across, taps))) / (f * g)
    mixing = _transform(basis.reshape(-1, size**2), kernel.swapaxes(2, 3).reshape(size**2, -1))
    mixing = mixing.reshape(f * g, 2, 2, features, channels).swapaxes(2, 3)

    z = _transform(rows(height), x.reshape(height, -1))
    z = _transform(columns(width), z.reshape(f, 2 * width, -1))
    z = product(mixing.reshape(f * g, 2 * features, -1), z.reshape(f * g, -1, batch), _EXACT)
    z = _transform(columns(outputs[1]).T, z.reshape(f, 2 * g, -1))
    return _transform(rows(outputs[0]).T, z.reshape(2 * f, -1))


def _waves(frequencies: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.exp(-1j * np.outer(frequencies, positions))


def _as_real(matrix: np.ndarray) -> np.ndarray:
    """Complex [M, N] to the real [M, 2, 2, N] that acts on (real, imaginary) pairs."""
    real, imag = matrix.real, matrix.imag
    return np.stack([np.stack([real, -imag], 1), np.stack([imag, real], 1)], 1)


def _transform(matrix: np.ndarray, x: Array) -> Array:
    """A constant matrix times each of the matrices in `x`."""
    return product(jnp.broadcast_to(matrix.astype(x.dtype), x.shape[:-2] + matrix.shape), x, _EXACT)
