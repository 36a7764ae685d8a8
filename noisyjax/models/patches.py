"""A convolution and its pool as one matrix product over patches. Best for few input channels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.pool import edge_mask, pool_bias_relu


def patch_conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """[H, W, C, B] to [h, w, O, B], for an odd square kernel [S, S, C, O].

    The four outputs under a pool window all read one patch of S + 1 pixels a side. Placing the
    kernel at its four offsets in that patch computes them together, from a quarter as many
    patches as a plain im2col would copy.
    """
    height, width, _, batch = x.shape
    size, features = kernel.shape[0], kernel.shape[-1]
    h, w, reach = (height + 1) // 2, (width + 1) // 2, size // 2

    margins = [(reach, reach + height % 2), (reach, reach + width % 2), (0, 0), (0, 0)]
    # The barrier keeps the transpose and scaling of `x` from being redone for every patch.
    padded = jax.lax.optimization_barrier(jnp.pad(x, margins))
    pixels = np.arange(padded.shape[0] * padded.shape[1]).reshape(padded.shape[:2])
    index = np.lib.stride_tricks.sliding_window_view(pixels, (size + 1, size + 1))[::2, ::2]
    patches = padded.reshape(pixels.size, -1)[index.ravel()].reshape(h * w, -1, batch)

    offsets = [[(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)] for i in (0, 1) for j in (0, 1)]
    placed = jnp.concatenate([jnp.pad(kernel, offset) for offset in offsets], axis=-1)
    weights = placed.reshape(-1, 4 * features).T
    windows = jnp.broadcast_to(weights, (h * w, *weights.shape)) @ patches

    mask = edge_mask(height, width).swapaxes(1, 2).reshape(h * w, 2, 1, 2, 1, 1)
    windows = windows.reshape(h * w, 2, 1, 2, features, batch) + mask
    return pool_bias_relu(windows, bias).reshape(h, w, features, batch)
