"""Layers that keep each channel to itself, as sums of shifted images. All map [B, ..., C] alike.

Their windows have no input dilation and no negative padding.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.chunks import in_chunks
from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.window import NOWHERE, Axis, Window, padded, under_taps

_MOST_BANDS = 16


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def depthwise(window: Window, x: Array, kernel: Array) -> Array:
    """A convolution with a kernel [T, C]."""
    return _depthwise_forward(window, x, kernel)[0]


def _depthwise_forward(
    window: Window, x: Array, kernel: Array
) -> tuple[Array, tuple[Array, Array]]:
    x = padded(window, x, 1)
    taps = zip(under_taps(window, x, 1), kernel, strict=True)
    return _sum(image * jnp.broadcast_to(own, image.shape) for image, own in taps), (x, kernel)


def _depthwise_backward(
    window: Window, saved: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    x, kernel = saved
    bands = max(n for n in range(1, _MOST_BANDS + 1) if window[0].outputs % n == 0)

    def products(x: Array, grad: Array) -> list[Array]:
        # XLA's reductions would copy each shifted image. Adding up its bands needs no copy.
        return [_sum(jnp.split(image * grad, bands, 1)) for image in under_taps(window, x, 1)]

    sums = in_chunks(
        lambda *chunk: (None, unfused(products, *chunk)), (x, grad), 2 * x.size // len(x)
    )[1]
    to_kernel = jnp.stack(sums).reshape(len(kernel), -1, kernel.shape[1]).sum(1)
    weights = jnp.pad(kernel, [(0, 1), (0, 0)])  # `NOWHERE` is the last row.
    return _spread(window, lambda tap, grad: weights[tap[..., 0]] * grad, grad), to_kernel


depthwise.defvjp(_depthwise_forward, _depthwise_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def sum_pool(window: Window, x: Array) -> Array:
    """The sum under each window."""
    return _sum(under_taps(window, padded(window, x, 1), 1))


def _sum_backward(window: Window, _: None, grad: Array) -> tuple[Array]:
    return (_spread(window, lambda tap, grad: jnp.where(tap == NOWHERE, 0, grad), grad),)


sum_pool.defvjp(lambda window, x: (sum_pool(window, x), None), _sum_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def max_pool(window: Window, x: Array) -> Array:
    """The largest pixel under each window. Of equal pixels, the first gets the gradient."""
    return functools.reduce(jnp.maximum, under_taps(window, padded(window, x, 1, -np.inf), 1))


def _peaks(window: Window, x: Array) -> tuple[Array, Array]:
    taps = list(under_taps(window, x, 1))
    peak = functools.reduce(jnp.maximum, taps)
    winner = jnp.zeros(peak.shape, jnp.int32)
    for number, tap in reversed(list(enumerate(taps))):
        winner = jnp.where(tap == peak, number, winner)
    return peak, winner.astype(jnp.int8)


def _max_forward(window: Window, x: Array) -> tuple[Array, Array]:
    return unfused(functools.partial(_peaks, window), padded(window, x, 1, -np.inf))


def _max_backward(window: Window, winner: Array, grad: Array) -> tuple[Array]:
    def share(tap: np.ndarray, winner: Array, grad: Array) -> Array:
        return jnp.where(tap == winner, grad, 0)

    return (_spread(window, share, winner, grad, run=unfused),)


max_pool.defvjp(_max_forward, _max_backward)


def _spread(
    window: Window,
    share: Callable[..., Array],
    *arrays: Array,
    run: Callable[..., Array] = operator.call,
) -> Array:
    """For each pixel, the sum of `share(tap, *values)` over the outputs whose windows hold it.

    The image is seen as blocks of one stride, [B, blocks, stride, ..., C]. Every pixel of a block
    lies in the windows of the same few outputs, under taps that follow from its place in the block.
    """
    strides, taps = [axis.stride for axis in window], [axis.taps for axis in window]
    blocks = [math.ceil((axis.padding[0] + axis.size) / axis.stride) for axis in window]
    reaches = [(axis.taps - 1) * axis.dilation // axis.stride + 1 for axis in window]
    over_outputs = tuple(
        Axis(axis.outputs, reach, 1, (reach - 1, count - axis.outputs))
        for axis, reach, count in zip(window, reaches, blocks, strict=True)
    )
    numbers = np.full(np.multiply(reaches, strides), NOWHERE, np.int8)
    under = tuple(slice(0, (a.taps - 1) * a.dilation + 1, a.dilation) for a in window)
    numbers[under] = np.arange(math.prod(taps)).reshape(taps)
    block_axes = range(1, 2 * len(window), 2)

    def spread(*arrays: Array) -> Array:
        terms, images = [], (under_taps(over_outputs, x, 1) for x in arrays)
        shifts = itertools.product(*(reversed(range(reach)) for reach in reaches))
        for shift, *values in zip(shifts, *images, strict=True):
            tap = numbers[*(slice(i * s, (i + 1) * s) for i, s in zip(shift, strides, strict=True))]
            if (tap != NOWHERE).any():
                values = [jnp.expand_dims(value, [i + 1 for i in block_axes]) for value in values]
                terms.append(share(np.expand_dims(tap, (0, *block_axes, -1)), *values))
        return _sum(terms)

    whole = run(spread, *(padded(over_outputs, x, 1) for x in arrays))
    whole = whole.reshape(len(whole), *np.multiply(blocks, strides), -1)
    return whole[:, *(slice(axis.padding[0], axis.padding[0] + axis.size) for axis in window)]


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)
