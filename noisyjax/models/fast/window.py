"""The geometry of a sliding window, and the slices of an image that lie under its taps."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

NOWHERE = -1  # It stands in place of a pixel's number, for a tap that reads padding.


class Axis(NamedTuple):
    """A window along one spatial axis, in the terms of `lax.conv_general_dilated`.

    Attributes:
        size: The number of pixels of the input.
        taps: The number of positions of the kernel.
        stride: How far the window moves from one output to the next.
        padding: The zeros before the first pixel and after the last. Negative values crop.
        dilation: The distance between two taps.
        input_dilation: The distance between two pixels, with zeros in the gaps.

    Example:
        >>> Axis(size=4, taps=3, stride=2, padding=(1, 0)).pixels_read().tolist()
        [[-1, 0, 1], [1, 2, 3]]
    """

    size: int
    taps: int = 1
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1
    input_dilation: int = 1

    @property
    def kernel_span(self) -> int:
        """The length from the first tap to the last, counting both."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def input_span(self) -> int:
        """The length from the first pixel to the last, counting both, without padding."""
        return (self.size - 1) * self.input_dilation + 1

    @property
    def outputs(self) -> int:
        """The length of the output."""
        padded_length = self.input_span + sum(self.padding)
        return (padded_length - self.kernel_span) // self.stride + 1

    @property
    def output_span(self) -> int:
        """The length from the first window's start to the last one's, counting both."""
        return (self.outputs - 1) * self.stride + 1

    def pixels_read(self) -> np.ndarray:
        """Returns [outputs, taps], the pixel under each tap of each output, or NOWHERE."""
        window_starts = np.arange(self.outputs) * self.stride - self.padding[0]
        tap_offsets = np.arange(self.taps) * self.dilation
        positions = window_starts[:, None] + tap_offsets
        # An input dilation puts gaps between the pixels. A position in a gap has a remainder.
        pixel, remainder = np.divmod(positions, self.input_dilation)
        is_on_a_pixel = (remainder == 0) & (pixel >= 0) & (pixel < self.size)
        return np.where(is_on_a_pixel, pixel, NOWHERE)

    def transposed(self) -> "Axis":
        """Returns the window of the backward pass, which slides over the outputs' gradient.

        With the kernel's taps reversed, it gives the inputs' gradient. Inputs and outputs change
        roles, and so do the stride and the input dilation.
        """
        # The gradient is padded to the length over which the new window has `size` outputs.
        padded_length = self.input_span + self.kernel_span - 1
        # Full padding would give a gradient for the input's padding too, so that much is left off.
        full_padding = self.kernel_span - 1
        before = full_padding - self.padding[0]
        after = padded_length - self.output_span - before
        return Axis(
            size=self.outputs,
            taps=self.taps,
            stride=self.input_dilation,
            padding=(before, after),
            dilation=self.dilation,
            input_dilation=self.stride,
        )


Window = tuple[Axis, ...]  # It has an entry for each spatial axis.


def tap_count(window: Window) -> int:
    """Returns the number of taps of the whole kernel."""
    return math.prod(axis.taps for axis in window)


def transposed(window: Window) -> Window:
    """Returns `Axis.transposed` along every axis."""
    return tuple(axis.transposed() for axis in window)


def pixels_read(window: Window) -> np.ndarray:
    """Returns [outputs, taps], the pixel under each tap of each output, or NOWHERE.

    Outputs, taps and pixels are each numbered over all spatial axes, in row-major order.
    """
    # The table takes in one axis at a time. With none, one output has one tap, which reads pixel 0.
    pixels = np.zeros((1, 1), int)
    for axis in window:
        # Both broadcast to [earlier outputs, this axis's outputs, earlier taps, this axis's taps].
        earlier = pixels[:, None, :, None]
        along_axis = axis.pixels_read()[None, :, None, :]
        is_nowhere = (earlier == NOWHERE) | (along_axis == NOWHERE)
        row_major_numbers = earlier * axis.size + along_axis
        combined = np.where(is_nowhere, NOWHERE, row_major_numbers)
        pixels = combined.reshape(len(pixels) * axis.outputs, -1)
    return pixels


def padded(window: Window, x: Array, first_axis: int = 0, value: float = 0) -> Array:
    """Returns `x` with the window's padding and input dilation, on the axes from `first_axis`."""
    margins = [(0, 0, 0)] * x.ndim
    for i, axis in enumerate(window, start=first_axis):
        before, after = axis.padding
        between = axis.input_dilation - 1
        margins[i] = (before, after, between)
    return jax.lax.pad(x, np.asarray(value, x.dtype), margins)


def under_taps(window: Window, x: Array, first_axis: int = 0) -> Iterator[Array]:
    """Yields, for each tap, the slice of a padded image that it reads for all the outputs."""
    taps_by_axis = [range(axis.taps) for axis in window]
    for taps in itertools.product(*taps_by_axis):
        starts = [0] * x.ndim
        limits = list(x.shape)
        strides = [1] * x.ndim
        for i, (axis, tap) in enumerate(zip(window, taps, strict=True), start=first_axis):
            starts[i] = tap * axis.dilation
            limits[i] = starts[i] + axis.output_span
            strides[i] = axis.stride
        yield jax.lax.slice(x, starts, limits, strides)
