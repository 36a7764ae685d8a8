"""Layers that keep each channel to itself, computed as sums or maxima of shifted images.

Each maps [B, ..., C] to [B, ..., C]. Their windows have no input dilation and no negative padding.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.window import NOWHERE, Axis, Window, padded, tap_count, under_taps

_UNROLLED_ROWS = 4  # The kernel gradient's loop adds this many rows before it stores its sums.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def depthwise(window: Window, x: Array, kernel: Array) -> Array:
    """Returns the convolution of each channel with its own column of the kernel [T, C]."""
    y, _ = _depthwise_forward(window, x, kernel)
    return y


def _depthwise_forward(
    window: Window, x: Array, kernel: Array
) -> tuple[Array, tuple[Array, Array]]:
    padded_x = padded(window, x, first_axis=1)
    images = under_taps(window, padded_x, first_axis=1)  # One shifted image for each tap.
    y = _add_up(
        image * jnp.broadcast_to(weights, image.shape)
        for image, weights in zip(images, kernel, strict=True)
    )
    return y, (padded_x, kernel)


def _depthwise_backward(
    window: Window, saved: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """Gives each output's gradient to the pixels under its window, times their taps' weights."""
    padded_x, kernel = saved
    kernel_grad = _depthwise_kernel_grad(window, padded_x, grad)
    # A pixel that is under no tap has the tap number NOWHERE, or -1. A last row of zeros serves it.
    weights_by_tap = jnp.pad(kernel, [(0, 1), (0, 0)])  # [T + 1, C]

    def contribution(tap: np.ndarray, grad: Array) -> Array:
        tap_numbers = tap[..., 0]  # Drop the axis of length 1 that stands in for the channels.
        tap_weights = weights_by_tap[tap_numbers]  # [..., C]
        return tap_weights * grad

    return _spread_to_pixels(window, contribution, [grad]), kernel_grad


def _depthwise_kernel_grad(window: Window, padded_x: Array, grad: Array) -> Array:
    """Returns [T, C]: each tap's shifted image times `grad`, summed over batch and pixels."""
    if jax.default_backend() == "cpu":
        products = _products_summed_over_rows(window, padded_x, grad)  # Each is [1, ..., C].
    else:
        products = [image * grad for image in under_taps(window, padded_x, first_axis=1)]
    channels = grad.shape[-1]
    return jnp.stack([product.reshape(-1, channels).sum(axis=0) for product in products])


def _products_summed_over_rows(window: Window, padded_x: Array, grad: Array) -> list[Array]:
    """Returns [1, ..., C] for each tap: its shifted image times `grad`, summed over the batch.

    On a CPU, XLA's own sum would first copy each shifted image. This loop needs no copy.
    """

    def add_row(index: Array, sums: list[Array]) -> list[Array]:
        def read(array: Array) -> Array:
            """Returns the row as [1, ..., C]. The index needs no check for being negative."""
            return jax.lax.dynamic_index_in_dim(array, index, allow_negative_indices=False)

        images = under_taps(window, read(padded_x), first_axis=1)
        row_grad = read(grad)
        return [total + image * row_grad for total, image in zip(sums, images, strict=True)]

    zeros = [jnp.zeros_like(grad[:1])] * tap_count(window)
    return jax.lax.fori_loop(0, len(grad), add_row, zeros, unroll=_UNROLLED_ROWS)


depthwise.defvjp(_depthwise_forward, _depthwise_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def sum_pool(window: Window, x: Array) -> Array:
    """Returns the sum under each window."""
    padded_x = padded(window, x, first_axis=1)
    return _add_up(under_taps(window, padded_x, first_axis=1))


def _sum_pool_forward(window: Window, x: Array) -> tuple[Array, None]:
    return sum_pool(window, x), None


def _sum_pool_backward(window: Window, _saved: None, grad: Array) -> tuple[Array]:
    """Gives each output's gradient to every pixel under its window."""

    def contribution(tap: np.ndarray, grad: Array) -> Array:
        return jnp.where(tap == NOWHERE, 0, grad)

    return (_spread_to_pixels(window, contribution, [grad]),)


sum_pool.defvjp(_sum_pool_forward, _sum_pool_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def max_pool(window: Window, x: Array) -> Array:
    """Returns the largest pixel under each window. Of equal pixels, the first gets the gradient."""
    padded_x = padded(window, x, first_axis=1, value=-np.inf)
    return functools.reduce(jnp.maximum, under_taps(window, padded_x, first_axis=1))


def _max_pool_forward(window: Window, x: Array) -> tuple[Array, Array]:
    """Returns the maxima, and saves the number of the first tap that has each."""

    def maxima_and_winners(padded_x: Array) -> tuple[Array, Array]:
        images = list(under_taps(window, padded_x, first_axis=1))
        maxima = functools.reduce(jnp.maximum, images)
        winner = jnp.zeros(maxima.shape, jnp.int32)
        for tap in reversed(range(len(images))):  # Backwards, so that the first of equals wins.
            winner = jnp.where(images[tap] == maxima, tap, winner)
        return maxima, winner.astype(jnp.int8)

    return unfused(maxima_and_winners, padded(window, x, first_axis=1, value=-np.inf))


def _max_pool_backward(window: Window, winner: Array, grad: Array) -> tuple[Array]:
    """Gives each output's gradient to the pixel under its winning tap."""

    def contribution(tap: np.ndarray, winner: Array, grad: Array) -> Array:
        return jnp.where(tap == winner, grad, 0)

    return (_spread_to_pixels(window, contribution, [winner, grad], keep_unfused=True),)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)


def _spread_to_pixels(
    window: Window,
    contribution: Callable[..., Array],
    output_arrays: list[Array],
    keep_unfused: bool = False,
) -> Array:
    """Returns the inputs' gradient: for each pixel, a sum over the outputs whose windows hold it.

    The padded image is seen as blocks of one stride each: [B, blocks, stride, ..., C]. All pixels
    of a block lie in the windows of the same few outputs. Which tap of such a window a pixel is
    under depends only on its place in the block. So the sum is again one of shifted images.

    With 3 taps at stride 2, for example, block b has two pixels. Output b reads them with its taps
    0 and 1, and output b - 1 reads only the first, with its tap 2.

    Args:
        window: The layer's window.
        contribution: `contribution(tap, *values)` is what one output adds to a pixel. `tap` is the
            number of the tap that the pixel is under, or NOWHERE.
        output_arrays: Arrays of the output's shape, from which those `values` come.
        keep_unfused: Whether to compute the sum in loops of its own.
    """
    # The blocks cover the image and the padding before it.
    block_counts = [math.ceil((axis.padding[0] + axis.size) / axis.stride) for axis in window]
    # This window slides over the outputs. At each position it covers those that read one block.
    output_window = tuple(
        _outputs_reaching_blocks(axis, block_count)
        for axis, block_count in zip(window, block_counts, strict=True)
    )
    # After the batch, the axes alternate: [B, blocks, stride, blocks, stride, ..., C].
    channel_axis = 1 + 2 * len(window)
    block_axes = range(1, channel_axis, 2)
    stride_axes = range(2, channel_axis, 2)

    def sum_by_block(*padded_arrays: Array) -> Array:
        """Returns the gradient of the padded image, as [B, blocks, stride, ..., C]."""
        slices_by_array = [
            under_taps(output_window, array, first_axis=1) for array in padded_arrays
        ]
        terms = []
        # Each turn takes, for all blocks at once, one of the outputs that reach a block. `values`
        # has that output's slice [B, blocks, ..., C] of each array.
        for taps, *values in zip(_taps_over_block(window), *slices_by_array, strict=True):
            if (taps == NOWHERE).all():  # A dilated window may pass a whole block by.
                continue
            # These broadcast together: the values vary by block, and the taps by place in a block.
            values_by_block = [jnp.expand_dims(value, stride_axes) for value in values]
            taps_by_place = np.expand_dims(taps, (0, *block_axes, -1))  # [1, 1, stride, ..., 1]
            terms.append(contribution(taps_by_place, *values_by_block))
        return _add_up(terms)

    padded_arrays = [padded(output_window, array, first_axis=1) for array in output_arrays]
    if keep_unfused:
        by_block = unfused(sum_by_block, *padded_arrays)
    else:
        by_block = sum_by_block(*padded_arrays)

    padded_sizes = [count * axis.stride for axis, count in zip(window, block_counts, strict=True)]
    padded_grad = by_block.reshape(len(by_block), *padded_sizes, -1)
    without_padding = [slice(axis.padding[0], axis.padding[0] + axis.size) for axis in window]
    return padded_grad[:, *without_padding]


def _blocks_per_window(axis: Axis) -> int:
    """Returns how many blocks of one stride a window reaches into."""
    return math.ceil(axis.kernel_span / axis.stride)


def _outputs_reaching_blocks(axis: Axis, block_count: int) -> Axis:
    """Returns a window over the outputs. At each block, its taps are the outputs that reach it."""
    reach = _blocks_per_window(axis)
    # Block b is reached by the outputs from b - reach + 1 to b. Padding fills in for missing ones.
    before = reach - 1
    after = block_count - axis.outputs
    return Axis(size=axis.outputs, taps=reach, padding=(before, after))


def _taps_over_block(window: Window) -> list[np.ndarray]:
    """Returns, for each output that reaches a block, the tap over each of the block's pixels.

    A block is a piece of the padded image, one stride long on each axis, and each array has that
    shape. The earliest output comes first: the block lies under the last part of its window.
    """
    # Lay out one window, rounded up to whole blocks, with each tap's number at its place.
    shape = [_blocks_per_window(axis) * axis.stride for axis in window]
    tap_numbers = np.full(shape, NOWHERE, np.int8)
    tap_positions = tuple(slice(0, axis.kernel_span, axis.dilation) for axis in window)
    kernel_shape = [axis.taps for axis in window]
    tap_numbers[tap_positions] = np.arange(tap_count(window)).reshape(kernel_shape)

    # Cut that window into blocks, from the last to the first.
    parts_by_axis = []
    for axis, length in zip(window, shape, strict=True):
        starts = reversed(range(0, length, axis.stride))
        parts_by_axis.append([slice(start, start + axis.stride) for start in starts])
    return [tap_numbers[part] for part in itertools.product(*parts_by_axis)]


def _add_up(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)
