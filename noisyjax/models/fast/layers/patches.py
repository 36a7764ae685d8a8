"""A convolution and its pool as matrix products over patches. Best for few input channels."""

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.layers.pool import overhang, pool_bias_relu


def patch_conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """[H, W, C, B] to [h, w, O, B], for an odd square kernel [S, S, C, O].

    The four outputs under a pool window read one patch of S + 1 pixels a side. Placing the kernel
    at its four offsets in that patch computes them together, from a quarter as many patches.
    """
    height, width, _, batch = x.shape
    size, features = kernel.shape[0], kernel.shape[-1]
    h, w, reach = (height + 1) // 2, (width + 1) // 2, size // 2

    margins = [(reach, reach + height % 2), (reach, reach + width % 2), (0, 0), (0, 0)]
    # The barrier keeps the transpose and scaling of `x` from being redone for every patch.
    padded = jax.lax.optimization_barrier(jnp.pad(x, margins))
    pairs = padded.reshape(2 * (h + reach), w + reach, -1, batch).swapaxes(1, 2)
    pairs = jax.lax.optimization_barrier(pairs)
    # Laid out so that the patches of one row of outputs are a contiguous slice.
    strips = jnp.stack([pairs[:, :, j : j + w] for j in range(reach + 1)], axis=1)
    strips = strips.reshape(h + reach, -1, w * batch)
    weights, mask = unfused(_at_four_offsets, kernel), overhang(height, width)
    biases = jnp.repeat(bias, w)  # The pool's loops vectorise best over the batch alone.

    @jax.checkpoint  # The backward pass slices again, which is cheaper than keeping the patches.
    def convolve(row: Array) -> Array:
        return weights @ jax.lax.dynamic_slice_in_dim(strips, row, reach + 1).reshape(-1, w * batch)

    def output(row: Array) -> Array:
        z = convolve(row)
        if mask is not None:
            edges = jnp.asarray(mask.swapaxes(2, 3), z.dtype)[row]
            z = z.reshape(4, features, w, batch) + edges.reshape(4, 1, w, 1)
        return pool_bias_relu(z, biases, (1, 1), None).reshape(features, w, batch).swapaxes(0, 1)

    # A row at a time stays in a core's cache. An accelerator takes all rows at once.
    if jax.default_backend() == "cpu":
        return jax.lax.map(output, jnp.arange(h))
    return jax.vmap(output)(jnp.arange(h))


def _at_four_offsets(kernel: Array) -> Array:
    """[4 O, (S + 1)^2 C]: the kernel at each corner of a patch."""
    offsets = [[(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)] for i in (0, 1) for j in (0, 1)]
    placed = jnp.concatenate([jnp.pad(kernel, offset) for offset in offsets], axis=-1)
    return placed.reshape(-1, placed.shape[-1]).T
