"""A convolution and its pool as one matrix product over patches. Best for few input channels."""

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.fusion import unfused
from noisyjax.models.pool import overhang, pool_bias_relu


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
    # Two rounds of stacked slices compile to block copies, where a gather goes value by value.
    pairs = padded.reshape(2 * (h + reach), w + reach, -1)
    strips = jnp.stack([pairs[:, j : j + w] for j in range(reach + 1)], axis=2)
    strips = strips.reshape(h + reach, 2, w, -1).swapaxes(1, 2).reshape(h + reach, w, -1)
    strips = jax.lax.optimization_barrier(strips)
    patches = jnp.stack([strips[i : i + h] for i in range(reach + 1)], axis=2)
    patches = patches.reshape(h * w, -1, batch)

    weights = unfused(_at_four_offsets, kernel)
    windows = jnp.broadcast_to(weights, (h * w, *weights.shape)) @ patches

    mask = overhang(height, width)
    mask = None if mask is None else mask.swapaxes(1, 2)
    return pool_bias_relu(windows, bias, (h * w, 1), mask).reshape(h, w, features, batch)


def _at_four_offsets(kernel: Array) -> Array:
    """[4 O, (S + 1)^2 C]: the kernel at each corner of a patch."""
    offsets = [[(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)] for i in (0, 1) for j in (0, 1)]
    placed = jnp.concatenate([jnp.pad(kernel, offset) for offset in offsets], axis=-1)
    return placed.reshape(-1, placed.shape[-1]).T
