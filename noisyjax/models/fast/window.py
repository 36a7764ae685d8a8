"""The geometry of a sliding window, and the slices of an image that lie under its taps."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

NOWHERE = -1  # In place of a pixel's number, for a tap that reads padding.


class Axis(NamedTuple):
    """A window along one spatial axis, in the terms of `lax.conv_general_dilated`."""

    size: int
    taps: int = 1
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1
    input_dilation: int = 1

    @property
    def outputs(self) -> int:
        """The length of the output."""
        extent = (self.size - 1) * self.input_dilation + 1 + sum(self.padding)
        return (extent - (self.taps - 1) * self.dilation - 1) // self.stride + 1

    def reads(self) -> np.ndarray:
        """[N, T]: the pixel under each tap of each output."""
        starts = np.arange(self.outputs) * self.stride - self.padding[0]
        places = starts[:, None] + np.arange(self.taps) * self.dilation
        pixel, gap = np.divmod(places, self.input_dilation)
        return np.where((gap == 0) & (pixel >= 0) & (pixel < self.size), pixel, NOWHERE)

    def transposed(self) -> "Axis":
        """The window that takes the outputs' gradient to the inputs', with its taps reversed."""
        reach = (self.taps - 1) * self.dilation
        before = reach - self.padding[0]
        needed = (self.size - 1) * self.input_dilation + reach
        padding = before, needed - (self.outputs - 1) * self.stride - before
        return Axis(
            self.outputs, self.taps, self.input_dilation, padding, self.dilation, self.stride
        )


Window = tuple[Axis, ...]


def transposed(window: Window) -> Window:
    """`Axis.transposed` along every axis."""
    return tuple(axis.transposed() for axis in window)


def reads(window: Window) -> np.ndarray:
    """[N, T]: `Axis.reads` for a flattened image."""
    whole = np.zeros((1, 1), int)
    for axis in window:
        outer, inner = whole[:, None, :, None], axis.reads()[None, :, None, :]
        whole = np.where(np.minimum(outer, inner) == NOWHERE, NOWHERE, outer * axis.size + inner)
        whole = whole.reshape(len(whole) * axis.outputs, -1)
    return whole


def padded(window: Window, x: Array, first: int = 0, value: float = 0) -> Array:
    """`x`, whose spatial axes start at `first`, with the window's padding and input dilation."""
    margins = [(0, 0, 0)] * x.ndim
    margins[first : first + len(window)] = [(*a.padding, a.input_dilation - 1) for a in window]
    return jax.lax.pad(x, np.asarray(value, x.dtype), margins)


def under_taps(window: Window, x: Array, first: int = 0) -> Iterator[Array]:
    """For each tap, the slice of a padded image that it reads."""
    for taps in itertools.product(*(range(axis.taps) for axis in window)):
        starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
        for place, (axis, tap) in enumerate(zip(window, taps, strict=True), first):
            starts[place], strides[place] = tap * axis.dilation, axis.stride
            limits[place] = starts[place] + (axis.outputs - 1) * axis.stride + 1
        yield jax.lax.slice(x, starts, limits, strides)
