"""A convolution in the frequency domain, as real matrix products. It is best for many channels.

The transform is separable: down the rows, with F frequencies, and then across the columns, with G.
Down the rows it uses the odd frequencies (2k + 1) pi / n. Those come in conjugate pairs with no
real-only term, so half of them describe a real image and all have one shape. They make the
convolution wrap around with a change of sign, which is harmless because only padding wraps.

Complex numbers are (real, imaginary) pairs on an axis of 2, placed so that no step transposes:

    [H, W, C, B] -> [F, 2, W, C, B] -> [F, G, 2, C, B] -> mix channels -> and back.

The kernel has S taps a side, and S must be odd.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.layers.pool import overhang_mask, pool_bias_relu
from noisyjax.models.fast.product import product
from noisyjax.models.fast.window import Window

_LARGEST_SIDE = 64
_EXACT = jax.lax.Precision.HIGHEST  # Accelerators round float32 products by default.


def is_spectral_faster(height: int, width: int) -> bool:
    """Returns whether a convolution by Fourier transform is the faster one for this image size.

    Its cost for each pixel grows with the side. An accelerator does better with other methods,
    whose larger products fill its matrix units.
    """
    return jax.default_backend() == "cpu" and max(height, width) <= _LARGEST_SIDE


def spectral_conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """Returns a block's pooled result [h, w, O, B], from x [H, W, C, B].

    The kernel is [S, S, C, O], and the bias [O].
    """
    height, width = x.shape[:2]
    pooled_height = (height + 1) // 2
    pooled_width = (width + 1) // 2
    # The pool needs whole windows, so an odd side gets one more output, which the mask then hides.
    z = _convolve(x, kernel, output_height=2 * pooled_height, output_width=2 * pooled_width)
    mask = overhang_mask(height, width)
    pooled = pool_bias_relu(z, bias.astype(z.dtype), (pooled_height, pooled_width), mask)
    return pooled.astype(x.dtype)


def spectral(window: Window, x: Array, kernel: Array) -> Array:
    """Returns the 5x5 SAME convolution [B, H, W, O] of x [B, H, W, C] with a kernel [25, C, O].

    `window` is not read. It is there so that all layers take the same arguments.
    """
    batch, height, width, _ = x.shape
    batch_last = x.transpose(1, 2, 3, 0)
    square_kernel = kernel.reshape(5, 5, *kernel.shape[1:])
    z = _convolve(batch_last, square_kernel, output_height=height, output_width=width)
    z = z.reshape(height, width, -1, batch)
    return z.transpose(3, 0, 1, 2)  # The batch comes first again.


def _convolve(x: Array, kernel: Array, output_height: int, output_width: int) -> Array:
    """Returns the first rows and columns of the SAME convolution, as [rows, columns * O * B]."""
    if x.dtype == jnp.bfloat16:  # The transforms need more digits.
        x = x.astype(jnp.float32)
        kernel = kernel.astype(jnp.float32)
    height, width, _, batch = x.shape

    # A Fourier transform treats the image as periodic. The periods, 2 * F down and G across, exceed
    # the image by at least the kernel's radius, so that only the padding wraps around.
    radius = kernel.shape[0] // 2
    down_count = (height + radius + 1) // 2  # F is half of height + radius, rounded up.
    across_count = width + radius  # G
    down = np.pi * (2 * np.arange(down_count) + 1) / (2 * down_count)  # [F], the odd frequencies.
    across = 2 * np.pi * np.arange(across_count) / across_count  # [G], the usual frequencies.
    pair_count = down_count * across_count
    mixing = _kernel_spectrum(kernel, down, across)

    # Transform the images, first down the rows and then across the columns.
    z = _multiply(_down_matrix(down, height), x.reshape(height, -1))
    z = z.reshape(down_count, 2 * width, -1)  # [F, 2 * W, C * B]
    z = _multiply(_across_matrix(across, width), z)

    # At each pair of frequencies, the convolution only mixes the channels.
    mixing = mixing.reshape(pair_count, 2 * kernel.shape[-1], -1)  # [F * G, 2 * O, 2 * C]
    z = z.reshape(pair_count, -1, batch)  # [F * G, 2 * C, B]
    z = product(mixing, z, _EXACT)

    # The transposed matrices transform back.
    z = z.reshape(down_count, 2 * across_count, -1)  # [F, 2 * G, O * B]
    z = _multiply(_across_matrix(across, output_width).T, z)
    z = z.reshape(2 * down_count, -1)  # [2 * F, columns * O * B]
    return _multiply(_down_matrix(down, output_height).T, z)


def _kernel_spectrum(kernel: Array, down: np.ndarray, across: np.ndarray) -> Array:
    """Returns [F * G, 2, O, 2, C]: the matrix that mixes the channels, at each pair of frequencies.

    It includes the factor 1 / (F * G) of the transform back.
    """
    size, _, channels, features = kernel.shape
    pair_count = len(down) * len(across)
    # A product of spectra is a true convolution, which flips its kernel, and a layer must not.
    # So the kernel is flipped beforehand: its taps are placed from +radius down to -radius.
    tap_offsets = size // 2 - np.arange(size)
    waves = np.kron(_waves(down, tap_offsets), _waves(across, tap_offsets))  # [F * G, S * S]
    basis = _as_real(waves) / pair_count  # [F * G, 2, 2, S * S]
    by_tap = kernel.swapaxes(2, 3).reshape(size**2, -1)  # [S * S, O * C]
    spectrum = _multiply(basis.reshape(-1, size**2), by_tap)
    return spectrum.reshape(pair_count, 2, 2, features, channels).swapaxes(2, 3)


def _down_matrix(frequencies: np.ndarray, length: int) -> np.ndarray:
    """Returns [2 * F, length], the Fourier transform of real values."""
    waves = _waves(frequencies, np.arange(length))
    of_real_parts = _as_real(waves)[:, :, 0]  # [F, 2, length], as the input has no imaginary part.
    return of_real_parts.reshape(2 * len(frequencies), length)


def _across_matrix(frequencies: np.ndarray, length: int) -> np.ndarray:
    """Returns [2 * G, 2 * length], the Fourier transform of complex values."""
    waves = _waves(frequencies, np.arange(length))
    matrix = _as_real(waves)
    return matrix.reshape(2 * len(frequencies), 2 * length)


def _waves(frequencies: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns [frequencies, positions], with the entries exp(-i * frequency * position)."""
    return np.exp(-1j * np.outer(frequencies, positions))


def _as_real(matrix: np.ndarray) -> np.ndarray:
    """Returns a complex [M, N] as the real [M, 2, 2, N] that acts on (real, imaginary) pairs.

    Each entry a + ib becomes the block [[a, -b], [b, a]], on the two middle axes.
    """
    to_real_part = np.stack([matrix.real, -matrix.imag], axis=1)
    to_imaginary_part = np.stack([matrix.imag, matrix.real], axis=1)
    return np.stack([to_real_part, to_imaginary_part], axis=1)


def _multiply(matrix: np.ndarray, x: Array) -> Array:
    """Returns a constant matrix times each of the matrices in the last two axes of `x`."""
    repeated = jnp.broadcast_to(matrix.astype(x.dtype), x.shape[:-2] + matrix.shape)
    return product(repeated, x, _EXACT)
