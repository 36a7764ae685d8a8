"""Any convolution, as patches times a matrix.

A patch holds the pixels under the taps of one output. The channels may form G groups, each with a
matrix of its own. N is the number of outputs of one image.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.chunks import in_chunks
from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.window import NOWHERE, Window, pixels_read, transposed


class _Phase(NamedTuple):
    """The numbers of some outputs, and of the only taps with which they read any pixel."""

    outputs: np.ndarray
    taps: np.ndarray


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def direct(window: Window, x: Array, kernel: Array) -> Array:
    """Returns the convolution [B, ..., O] of x [B, ..., C] with a kernel [T, C / G, O]."""
    _, group_channels, features = kernel.shape
    groups = x.shape[-1] // group_channels
    pixels = pixels_read(window)  # [N, T]
    # A phase is a set of outputs that use the same taps, and so the same part of the kernel.
    phases = _phases(window, pixels)
    matrices = []
    for phase in phases:
        phase_kernel = kernel[phase.taps].reshape(-1, groups, features // groups)
        matrices.append(phase_kernel.swapaxes(0, 1))  # [G, the phase's taps * C / G, O / G]
    # Where each output lies among the phases' results. One that reads only padding is in no phase.
    outputs_by_phase = np.concatenate([phase.outputs for phase in phases])
    result_positions = np.full(len(pixels), NOWHERE)
    result_positions[outputs_by_phase] = np.arange(len(outputs_by_phase))
    output_sizes = [axis.outputs for axis in window]

    def convolve_chunk(x: Array) -> tuple[Array, None]:
        """Returns the convolution of some rows, and no sums over the rows."""
        results = []
        for phase, matrix in zip(phases, matrices, strict=True):
            phase_pixels = pixels[phase.outputs][:, phase.taps]  # [its outputs, its taps]
            patches = _patches(x, phase_pixels, groups)
            by_group = patches @ matrix  # [G, B * its outputs, O / G]
            by_output = by_group.swapaxes(0, 1).reshape(len(x), -1, features)  # [B, its outputs, O]
            results.append(by_output)
        in_phase_order = jnp.concatenate(results, axis=1)
        y = _gather_pixels(in_phase_order, result_positions)
        return y.reshape(len(x), *output_sizes, features), None

    patch_pixels = sum(len(phase.outputs) * len(phase.taps) for phase in phases)
    y, _ = _in_chunks_if_worthwhile(
        convolve_chunk,
        (x,),
        patch_values=patch_pixels * x.shape[-1],
        output_values=len(pixels) * features,
        weight_count=kernel.size,
    )
    return y


def _forward(window: Window, x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return direct(window, x, kernel), (x, kernel)


def _backward(window: Window, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """Returns the gradients of `x` and of the kernel."""
    x, kernel = saved
    taps, group_channels, features = kernel.shape
    groups = x.shape[-1] // group_channels
    pixels = pixels_read(window)

    def sum_chunk(x: Array, grad: Array) -> tuple[None, Array]:
        """Returns no results by row, and the gradient of each group's matrix."""
        grad_by_output = grad.reshape(-1, groups, features // groups)
        grad_by_group = grad_by_output.swapaxes(0, 1)  # [G, B * N, O / G]
        patches = _patches(x, pixels, groups)  # [G, B * N, T * C / G]
        return None, jnp.einsum("gnc,gno->gco", patches, grad_by_group)

    _, matrix_grad = _in_chunks_if_worthwhile(
        sum_chunk,
        (x, grad),
        patch_values=pixels.size * x.shape[-1],
        output_values=len(pixels) * features,
        weight_count=kernel.size,
    )

    # The inputs' gradient is a convolution of `grad`. Its kernel has the taps reversed, and within
    # each group the channels that enter and those that leave are swapped.
    by_group = kernel[::-1].reshape(taps, group_channels, groups, -1)  # [T, C / G, G, O / G]
    swapped = by_group.transpose(0, 3, 2, 1)  # [T, O / G, G, C / G]
    back_kernel = swapped.reshape(taps, -1, groups * group_channels)
    x_grad = direct(transposed(window), grad, back_kernel)
    kernel_grad = matrix_grad.swapaxes(0, 1).reshape(kernel.shape)
    return x_grad, kernel_grad


direct.defvjp(_forward, _backward)


def _in_chunks_if_worthwhile(
    function: Callable[..., Any],
    arrays: tuple[Array, ...],
    *,
    patch_values: int,
    output_values: int,
    weight_count: int,
) -> Any:
    """Returns `function(*arrays)`, computed a few rows at a time where that pays.

    It does not pay if a row's patches are no larger than its outputs, as in a network's first
    layer. The function returns a pair: its results by row, and its sums over the rows.
    """
    if patch_values <= output_values:
        return function(*arrays)
    return in_chunks(function, arrays, patch_values, weight_count)


def _patches(x: Array, pixels: np.ndarray, groups: int) -> Array:
    """Returns the patches [G, B * N, T * C / G], given the pixel under each tap as [N, T]."""
    output_count, taps = pixels.shape
    patch_count = len(x) * output_count
    patches = _gather_pixels(x, pixels.ravel()).reshape(patch_count, taps, groups, -1)
    groups_first = patches.transpose(2, 0, 1, 3)  # [G, B * N, T, C / G]
    return groups_first.reshape(groups, patch_count, -1)


def _gather_pixels(x: Array, pixels: np.ndarray) -> Array:
    """Returns [B * len(pixels), C]: these pixels of each image, and zeros for those NOWHERE."""
    row_count = len(x)
    image_size = math.prod(x.shape[1:-1])
    all_pixels = x.reshape(row_count * image_size, -1)
    takes_each_pixel_in_order = np.array_equal(pixels, np.arange(image_size))
    if takes_each_pixel_in_order:
        return all_pixels

    # NOWHERE reads one more pixel, of zeros, that is put after those of all the images.
    image_starts = image_size * jnp.arange(row_count)[:, None]  # [B, 1]
    indices = jnp.where(pixels == NOWHERE, len(all_pixels), pixels + image_starts)
    added_pixel_count = 1 if NOWHERE in pixels else 0
    all_pixels = jnp.pad(all_pixels, [(0, added_pixel_count), (0, 0)])

    def gather(all_pixels: Array, indices: Array) -> Array:
        return all_pixels.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return unfused(gather, all_pixels, indices.ravel())


def _phases(window: Window, pixels: np.ndarray) -> list[_Phase]:
    """Splits the outputs into sets that use the same taps, given the pixels [N, T] that they read.

    On a dilated input most taps read the gaps, in a pattern that repeats with the dilation. Without
    an input dilation there is one phase.
    """
    output_sizes = [axis.outputs for axis in window]
    coordinates = np.indices(output_sizes).reshape(len(window), -1)  # [spatial axes, N]
    periods = [axis.input_dilation for axis in window]
    # An output's phase is its coordinates modulo the periods, flattened into one number.
    phase_of_output = np.ravel_multi_index(tuple(coordinates), periods, mode="wrap")

    phases = []
    for number in range(math.prod(periods)):
        outputs = np.flatnonzero(phase_of_output == number)
        reads_a_pixel = pixels[outputs] != NOWHERE  # [outputs, T]
        taps = np.flatnonzero(reads_a_pixel.any(axis=0))
        if len(taps):
            phases.append(_Phase(outputs, taps))
    if not phases:  # Every tap reads padding. One of them is kept, to give the zeros.
        phases.append(_Phase(outputs=np.flatnonzero(phase_of_output == 0), taps=np.arange(1)))
    return phases
