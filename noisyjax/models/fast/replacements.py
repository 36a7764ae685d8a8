"""Which of this folder's functions stands in for one of `lax`'s operations, if any does.

`convolution` and `pool` take the shapes and types of an operation's operands, and its parameters.
They return a function of the operands, or None if the operation is best left to XLA.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core import activations
from noisyjax.models.fast.layers import FEW_CHANNELS
from noisyjax.models.fast.layers.channelwise import depthwise, max_pool, sum_pool
from noisyjax.models.fast.layers.direct import direct
from noisyjax.models.fast.layers.spectral import is_spectral_faster, spectral
from noisyjax.models.fast.layers.text_attention import text_attention
from noisyjax.models.fast.layers.winograd import products_per_output, winograd
from noisyjax.models.fast.product import product
from noisyjax.models.fast.window import Axis, Window, tap_count, under_taps

Replacement = Callable[..., Array]
# A layer takes a window, images [B, ..., C] and a kernel [taps, C, O], and returns [B, ..., O].
_Layer = Callable[[Window, Array, Array], Array]

_MAX_TABLE_ENTRIES = 2**24  # `direct` holds a table of the pixel under each tap of each output.
_MAX_SHIFTED_IMAGES = 81  # A channelwise layer writes one out in the program for each tap.
_MAX_WINOGRAD_TAPS = 5  # Along one axis.
_MAX_WINOGRAD_SHARE = 0.6  # With more than this share of the plain products, it does not pay.


def convolution(x: Any, kernel: Any, *, with_winograd: bool, **params: Any) -> Replacement | None:
    """Returns a stand-in for `conv_general_dilated`.

    Without `with_winograd`, neither Winograd's method nor the Fourier transform is used.
    """
    x_axes, kernel_axes, output_axes = params["dimension_numbers"]
    batch_axis, channel_axis, *pixel_axes = x_axes
    out_feature_axis, in_feature_axis, *tap_axes = kernel_axes
    window = tuple(
        Axis(
            size=x.shape[pixel_axes[i]],
            taps=kernel.shape[tap_axes[i]],
            stride=params["window_strides"][i],
            padding=params["padding"][i],
            dilation=params["rhs_dilation"][i],
            input_dilation=params["lhs_dilation"][i],
        )
        for i in range(len(pixel_axes))
    )
    output_sizes = [axis.outputs for axis in window]
    is_empty = min(x.size, kernel.size, *output_sizes) < 1
    has_batch_groups = params["batch_group_count"] > 1
    if has_batch_groups or not pixel_axes or is_empty:
        return None
    layer = _best_layer(window, x.shape[channel_axis], kernel.shape[in_feature_axis], with_winograd)
    pixel_table_size = math.prod(output_sizes) * tap_count(window)
    if layer is direct and pixel_table_size > _MAX_TABLE_ENTRIES:
        return None

    output_type = params["preferred_element_type"] or x.dtype
    working_type = output_type
    # A CPU multiplies in float32 anyway, and Winograd's transforms need its digits.
    if jax.default_backend() == "cpu" or layer is winograd:
        working_type = jnp.promote_types(output_type, jnp.float32)
    # The layer's result is [B, ..., O], but the operation may ask for another order of axes.
    output_batch_axis, output_feature_axis, *output_pixel_axes = output_axes
    to_layer_layout = [output_batch_axis, *output_pixel_axes, output_feature_axis]
    to_output_layout = np.argsort(to_layer_layout)  # The inverse permutation.

    def convolve(x: Array, kernel: Array) -> Array:
        x = x.transpose(batch_axis, *pixel_axes, channel_axis).astype(working_type)
        kernel = kernel.transpose(*tap_axes, in_feature_axis, out_feature_axis).astype(working_type)
        kernel = kernel.reshape(-1, *kernel.shape[-2:])  # All the taps go on one axis.
        y = layer(window, x, kernel)
        return y.astype(output_type).transpose(to_output_layout)

    return convolve


def pool(kind: str, x: Any, **params: Any) -> Replacement | None:
    """Returns a stand-in for `reduce_window_max`, `_min` or `_sum`, as `kind` says."""
    all_axes = tuple(
        Axis(
            size=x.shape[i],
            taps=params["window_dimensions"][i],
            stride=params["window_strides"][i],
            padding=params["padding"][i],
            dilation=params["window_dilation"][i],
            input_dilation=params["base_dilation"][i],
        )
        for i in range(x.ndim)
    )
    # `Axis(size)`, with all its defaults, is a window that leaves an axis as it is.
    pooled_axes = [i for i, axis in enumerate(all_axes) if axis != Axis(axis.size)]
    output_shape = [axis.outputs for axis in all_axes]
    is_empty = min([x.size, *output_shape]) < 1
    if not pooled_axes or is_empty or not _suits_shifted_images(all_axes):
        return None

    # The axes before the pooled ones count as the batch, and those after them as the channels.
    start = pooled_axes[0]
    end = pooled_axes[-1] + 1
    window = all_axes[start:end]
    batch = math.prod(x.shape[:start])
    channels = math.prod(x.shape[end:])
    layer_shape = (batch, *x.shape[start:end], channels)

    def pooled(x: Array) -> Array:
        x = x.reshape(layer_shape)
        if kind == "sum":
            y = sum_pool(window, x)
        elif kind == "max":
            y = max_pool(window, x)
        else:
            y = -max_pool(window, -x)
        return y.reshape(output_shape)

    return pooled


@jax.jit
def normalisation(x: Array, mean: Array, scale: Array) -> Array:
    """Returns `(x - mean) * scale`, in a form whose gradient keeps no centred copy of `x`."""
    scaled = x * scale
    shift = -mean * scale
    return scaled + shift


gelu = jax.jit(activations.gelu)
attention_within_texts = jax.jit(text_attention)


def _best_layer(
    window: Window, channels: int, channels_per_group: int, with_winograd: bool
) -> _Layer:
    """Returns the fastest layer for a convolution.

    `with_winograd` allows both layers that transform the image: `winograd` and `spectral`.
    """
    is_grouped = channels_per_group < channels
    if is_grouped:
        if channels_per_group == 1 and _suits_shifted_images(window):
            return _depthwise
        return direct
    # A pointwise convolution has one tap and any stride, but no padding or dilation.
    is_pointwise = all(axis == Axis(axis.size, taps=1, stride=axis.stride) for axis in window)
    if is_pointwise:
        return _pointwise
    if with_winograd and channels > FEW_CHANNELS:
        if _suits_spectral(window):
            return spectral
        if _suits_winograd(window):
            return winograd
    return direct


def _depthwise(window: Window, x: Array, kernel: Array) -> Array:
    """Convolves each channel by itself. A channel may give several outputs."""
    outputs_per_channel = kernel.shape[-1] // x.shape[-1]
    if outputs_per_channel > 1:
        x = jnp.repeat(x, outputs_per_channel, axis=-1)
    return depthwise(window, x, kernel[:, 0])  # The kernel is [T, 1, O], of one channel each.


def _pointwise(window: Window, x: Array, kernel: Array) -> Array:
    """Computes a convolution with a single tap as one matrix product."""
    [pixels] = under_taps(window, x, first_axis=1)
    all_pixels = pixels.reshape(-1, pixels.shape[-1])  # [B * pixels, C]
    default_precision = None
    y = product(all_pixels, kernel[0], default_precision)  # The kernel is [1, C, O].
    return y.reshape(*pixels.shape[:-1], -1)


def _suits_shifted_images(window: Window) -> bool:
    """Returns whether the layers of channelwise.py can take this window."""
    for axis in window:
        is_cropped = min(axis.padding) < 0
        if is_cropped or axis.input_dilation != 1:
            return False
    return tap_count(window) <= _MAX_SHIFTED_IMAGES


def _suits_spectral(window: Window) -> bool:
    """Returns whether it is a 5x5 convolution with SAME padding, of a small enough image."""
    # The defaults of `Axis` also demand a stride of 1, and no dilation.
    each_axis_suits = all(axis == Axis(axis.size, taps=5, padding=(2, 2)) for axis in window)
    if len(window) != 2 or not each_axis_suits:
        return False
    return is_spectral_faster(height=window[0].size, width=window[1].size)


def _suits_winograd(window: Window) -> bool:
    """Returns whether Winograd's method applies, and spares more than its transforms cost."""
    if len(window) > 2:
        return False
    for axis in window:
        has_unit_steps = axis.stride == 1 and axis.dilation == 1 and axis.input_dilation == 1
        if not has_unit_steps or axis.taps > _MAX_WINOGRAD_TAPS:
            return False
    plain_products = tap_count(window)
    return products_per_output(window) <= _MAX_WINOGRAD_SHARE * plain_products
