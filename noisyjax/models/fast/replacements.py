"""Which of this folder's functions stands in for one of `lax`'s operations, if any does."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.layers import spectral
from noisyjax.models.fast.layers.channelwise import depthwise, max_pool, sum_pool
from noisyjax.models.fast.layers.direct import direct
from noisyjax.models.fast.layers.winograd import products_per_output, winograd
from noisyjax.models.fast.product import product
from noisyjax.models.fast.window import Axis, Window, under_taps

Replacement = Callable[..., Array]
_MOST_READS = 2**24  # The program holds a table of the pixel under each tap of each output.
_MOST_SHIFTS = 81  # Each is written out in the program.


def convolution(x: Any, kernel: Any, *, with_winograd: bool, **params: Any) -> Replacement | None:
    """For `conv_general_dilated` on operands of these shapes."""
    lhs, rhs, out = params["dimension_numbers"]
    window = _window(
        [x.shape[i] for i in lhs[2:]],
        [kernel.shape[i] for i in rhs[2:]],
        *(params[k] for k in ("window_strides", "padding", "rhs_dilation", "lhs_dilation")),
    )
    sizes = [axis.outputs for axis in window]
    if params["batch_group_count"] > 1 or not window or min(x.size, kernel.size, *sizes) < 1:
        return None
    dtype = params["preferred_element_type"] or x.dtype
    layer = _layer(window, x.shape[lhs[1]], kernel.shape[rhs[1]], with_winograd)
    if layer is direct and math.prod(sizes) * math.prod(a.taps for a in window) > _MOST_READS:
        return None
    # A CPU multiplies in float32 anyway, and Winograd's transforms need its digits.
    is_wide = jax.default_backend() == "cpu" or layer is winograd
    inner = jnp.promote_types(dtype, jnp.float32) if is_wide else dtype

    def convolve(x: Array, kernel: Array) -> Array:
        x = x.transpose(lhs[0], *lhs[2:], lhs[1]).astype(inner)
        kernel = kernel.transpose(*rhs[2:], rhs[1], rhs[0]).astype(inner)
        y = layer(window, x, kernel.reshape(-1, *kernel.shape[-2:]))
        return y.astype(dtype).transpose(np.argsort([out[0], *out[2:], out[1]]))

    return convolve


def pool(kind: str, x: Any, **params: Any) -> Replacement | None:
    """For `reduce_window_max`, `_min` or `_sum`."""
    names = "window_dimensions", "window_strides", "padding", "window_dilation", "base_dilation"
    axes = _window(x.shape, *(params[name] for name in names))
    moving = [place for place, axis in enumerate(axes) if axis != Axis(axis.size)]
    sizes = [axis.outputs for axis in axes]
    if not moving or min(x.size, *sizes) < 1 or not _suits_shifts(axes):
        return None
    first, last = moving[0], moving[-1] + 1
    reduce = functools.partial(sum_pool if kind == "sum" else max_pool, axes[first:last])

    def pooled(x: Array) -> Array:
        x = x.reshape(math.prod(x.shape[:first]), *x.shape[first:last], math.prod(x.shape[last:]))
        return (-reduce(-x) if kind == "min" else reduce(x)).reshape(sizes)

    return pooled


@functools.cache
def dense(precision: Any) -> Replacement:
    """For the product of two matrices."""
    return jax.jit(lambda a, b: product(a, b, precision))


@jax.jit
def normalisation(x: Array, mean: Array, scale: Array) -> Array:
    """For `(x - mean) * scale`, whose gradient would keep and read another array like `x`."""
    return x * scale + -mean * scale


def _layer(window: Window, channels: int, in_group: int, with_winograd: bool) -> Replacement:
    if in_group < channels:
        return _depthwise if in_group == 1 and _suits_shifts(window) else direct
    if all(axis == Axis(axis.size, 1, axis.stride) for axis in window):
        return _pointwise
    is_5x5 = len(window) == 2 and all(axis == Axis(axis.size, 5, 1, (2, 2)) for axis in window)
    if with_winograd and is_5x5 and channels > 4 and spectral.suits(*(a.size for a in window)):
        return spectral.spectral
    return winograd if with_winograd and _suits_winograd(window, channels) else direct


def _depthwise(window: Window, x: Array, kernel: Array) -> Array:
    if (copies := kernel.shape[-1] // x.shape[-1]) > 1:
        x = jnp.repeat(x, copies, -1)
    return depthwise(window, x, kernel[:, 0])


def _pointwise(window: Window, x: Array, kernel: Array) -> Array:
    [x] = under_taps(window, x, 1)
    return product(x.reshape(-1, x.shape[-1]), kernel[0], None).reshape(*x.shape[:-1], -1)


def _window(*fields: Sequence[Any]) -> Window:
    return tuple(Axis(*values) for values in zip(*fields, strict=True))


def _suits_shifts(window: Window) -> bool:
    is_plain = all(min(axis.padding) >= 0 and axis.input_dilation == 1 for axis in window)
    return is_plain and math.prod(axis.taps for axis in window) <= _MOST_SHIFTS


def _suits_winograd(window: Window, channels: int) -> bool:
    """Whether the products that it spares outweigh its transforms."""
    is_plain = all(a.taps <= 5 and a.stride == a.dilation == a.input_dilation == 1 for a in window)
    taps = math.prod(axis.taps for axis in window)
    return (
        is_plain and len(window) <= 2 and channels > 4 and products_per_output(window) <= 0.6 * taps
    )
