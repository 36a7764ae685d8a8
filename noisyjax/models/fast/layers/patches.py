"""A convolution and its pool as matrix products over patches. It is best for few input channels.

The kernel has S taps a side. The pooled image has the height h = ceil(H / 2) and the width
w = ceil(W / 2).
"""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.layers.pool import CORNERS, overhang_mask, pool_bias_relu


def patch_conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """Returns a block's pooled result [h, w, O, B], from x [H, W, C, B].

    The kernel is [S, S, C, O] with an odd S, and the bias is [O]. The four outputs under a pool
    window read one patch of S + 1 pixels a side. Placing the kernel at its four offsets in that
    patch computes them together, from a quarter as many patches.
    """
    height, width, _, batch = x.shape
    features = kernel.shape[-1]
    radius = kernel.shape[0] // 2
    pooled_height = (height + 1) // 2
    pooled_width = (width + 1) // 2

    strips = _strips(x, radius)
    weights = unfused(_at_four_offsets, kernel)
    mask = overhang_mask(height, width)
    # The pool's loops vectorise best over the batch alone. So a row of w windows with O channels is
    # pooled as one window with O * w channels, each of which needs its bias.
    biases_of_row = jnp.repeat(bias, pooled_width)

    @jax.checkpoint  # The backward pass slices again, which is cheaper than keeping the patches.
    def convolve(row: Array) -> Array:
        """Returns [4 * O, w * B], the four corners of each pool window in one row of them."""
        strips_per_patch = radius + 1  # A patch is S + 1 pixels high, and a strip is two.
        patches = jax.lax.dynamic_slice_in_dim(strips, row, strips_per_patch)
        return weights @ patches.reshape(-1, pooled_width * batch)

    def pooled_row(row: Array) -> Array:
        """Returns [w, O, B], one row of the result."""
        corners = convolve(row)
        if mask is not None:  # Corners that hang over an odd edge must not win the pool.
            masks_by_row = jnp.asarray(mask.swapaxes(2, 3), corners.dtype)  # [h, 2, 2, w]
            row_mask = masks_by_row[row]
            corners = corners.reshape(CORNERS, features, pooled_width, batch)
            corners = corners + row_mask.reshape(CORNERS, 1, pooled_width, 1)
        # The whole row counts as one window with O * w channels, and is masked already.
        pooled = pool_bias_relu(corners, biases_of_row, pooled_size=(1, 1), mask=None)
        return pooled.reshape(features, pooled_width, batch).swapaxes(0, 1)

    # One row at a time stays in a core's cache. An accelerator takes all rows at once.
    if jax.default_backend() == "cpu":
        return jax.lax.map(pooled_row, jnp.arange(pooled_height))
    return jax.vmap(pooled_row)(jnp.arange(pooled_height))


def _strips(x: Array, radius: int) -> Array:
    """Lays the images out so that the patches of one row of pool windows are a contiguous slice.

    The padded image is cut into strips that are two pixels high. From each strip, every one of the
    w columns of windows gets its own copy of the S + 1 pixels across that its patch covers. The
    patches of row i of the windows are then the strips from i to i + radius.

    Returns:
        [strips, 2 * (S + 1) * C, w * B], with h + radius strips.
    """
    height, width, _, batch = x.shape
    strip_count = (height + 1) // 2 + radius
    pooled_width = (width + 1) // 2

    # Pad by the kernel's radius, and by one more pixel after an odd side.
    margins = [(radius, radius + height % 2), (radius, radius + width % 2), (0, 0), (0, 0)]
    # The barriers keep the transpose and the scaling of `x` from being redone for every patch.
    padded = jax.lax.optimization_barrier(jnp.pad(x, margins))
    # Join each two neighbouring columns: [padded rows, 2 * C, pairs of columns, B].
    pairs = padded.reshape(2 * strip_count, pooled_width + radius, -1, batch).swapaxes(1, 2)
    pairs = jax.lax.optimization_barrier(pairs)
    # A patch is radius + 1 of those pairs wide.
    shifted = [pairs[:, :, start : start + pooled_width] for start in range(radius + 1)]
    by_pixel_row = jnp.stack(shifted, axis=1)  # [padded rows, radius + 1, 2 * C, w, B]
    return by_pixel_row.reshape(strip_count, -1, pooled_width * batch)


def _at_four_offsets(kernel: Array) -> Array:
    """Returns [4 * O, (S + 1)^2 * C]: the kernel, placed in each corner of a patch."""
    placed = []
    for down, right in itertools.product((0, 1), repeat=2):
        margins = [(down, 1 - down), (right, 1 - right), (0, 0), (0, 0)]
        placed.append(jnp.pad(kernel, margins))
    all_four = jnp.concatenate(placed, axis=-1)  # [S + 1, S + 1, C, 4 * O]
    return all_four.reshape(-1, all_four.shape[-1]).T
