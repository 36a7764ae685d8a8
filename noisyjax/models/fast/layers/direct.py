"""Any convolution, as patches times a matrix."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.chunks import in_chunks
from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.window import NOWHERE, Window, reads, transposed


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def direct(window: Window, x: Array, kernel: Array) -> Array:
    """[B, ..., O] from [B, ..., C] and [T, C / G, O], for G groups of channels."""
    (_, channels, features), pixels, phases = kernel.shape, reads(window), _phases(window)
    groups = x.shape[-1] // channels
    matrices = [
        kernel[taps].reshape(-1, groups, features // groups).swapaxes(0, 1) for _, taps in phases
    ]

    def work(x: Array) -> tuple[Array, None]:
        parts = [
            (_patches(x, pixels[outputs][:, taps], groups) @ matrix)
            .swapaxes(0, 1)
            .reshape(len(x), -1, features)
            for (outputs, taps), matrix in zip(phases, matrices, strict=True)
        ]
        done, places = (
            np.concatenate([outputs for outputs, _ in phases]),
            np.full(len(pixels), NOWHERE),
        )
        places[done] = np.arange(len(done))
        y = _gathered(jnp.concatenate(parts, 1), places)
        return y.reshape(len(x), *(axis.outputs for axis in window), features), None

    per_row = sum(len(outputs) * len(taps) for outputs, taps in phases) * x.shape[-1]
    return _chunked(work, (x,), per_row, len(pixels) * features, kernel)[0]


def _backward(window: Window, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    (taps, channels, features), pixels = kernel.shape, reads(window)
    groups = x.shape[-1] // channels

    def work(x: Array, grad: Array) -> tuple[None, Array]:
        grad = grad.reshape(-1, groups, features // groups).swapaxes(0, 1)
        return None, jnp.einsum("gnc,gno->gco", _patches(x, pixels, groups), grad)

    per_row = pixels.size * x.shape[-1]
    to_kernel = _chunked(work, (x, grad), per_row, len(pixels) * features, kernel)[1]
    back = kernel[::-1].reshape(taps, channels, groups, -1).transpose(0, 3, 2, 1)
    return (
        direct(transposed(window), grad, back.reshape(taps, -1, groups * channels)),
        to_kernel.swapaxes(0, 1).reshape(kernel.shape),
    )


direct.defvjp(lambda window, *arrays: (direct(window, *arrays), arrays), _backward)


def _chunked(
    work: Callable[..., Any], arrays: tuple[Array, ...], patches: int, outputs: int, kernel: Array
) -> Any:
    """Chunks do not pay where a row's patches are smaller than its outputs, as in a first layer."""
    return work(*arrays) if patches <= outputs else in_chunks(work, arrays, patches, kernel.size)


def _patches(x: Array, pixels: np.ndarray, groups: int) -> Array:
    """[G, B N, T C / G]"""
    patches = _gathered(x, pixels.ravel()).reshape(
        len(x) * len(pixels), pixels.shape[1], groups, -1
    )
    return patches.transpose(2, 0, 1, 3).reshape(groups, len(patches), -1)


def _gathered(x: Array, pixels: np.ndarray) -> Array:
    """[B len(pixels), C]: these pixels of each row, and zeros for those that are nowhere."""
    rows, size = len(x), math.prod(x.shape[1:-1])
    x = x.reshape(rows * size, -1)
    if np.array_equal(pixels, np.arange(size)):
        return x
    places = jnp.where(pixels == NOWHERE, len(x), pixels + size * jnp.arange(rows)[:, None])

    def gather(x: Array, places: Array) -> Array:
        return x.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return unfused(gather, jnp.pad(x, [(0, int(NOWHERE in pixels)), (0, 0)]), places.ravel())


def _phases(window: Window) -> list[tuple[np.ndarray, np.ndarray]]:
    """Sets of outputs, each with the taps that it needs. On a dilated input, most read gaps."""
    pixels = reads(window)
    grid = np.indices([axis.outputs for axis in window]).reshape(len(window), -1)
    periods = [axis.input_dilation for axis in window]
    phase = np.ravel_multi_index(tuple(grid), periods, mode="wrap")
    outputs = [np.flatnonzero(phase == number) for number in range(math.prod(periods))]
    found = [(some, np.flatnonzero((pixels[some] != NOWHERE).any(0))) for some in outputs]
    return [(some, taps) for some, taps in found if len(taps)] or [(outputs[0], np.arange(1))]
