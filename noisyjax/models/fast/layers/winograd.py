"""A small kernel at stride 1 by Winograd's minimal filtering (Lavin and Gray 2016).

A tile of 4 x 4 outputs of a 3 x 3 kernel takes 36 products in place of 144. Along each axis,

    outputs = finish @ ((lift @ kernel) * (start @ pixels))

for three small constant matrices. A tile reads S pixels and gives M outputs. The tiles of all rows
of a chunk lie along one axis, of length N.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.chunks import in_chunks
from noisyjax.models.fast.fusion import unfused
from noisyjax.models.fast.window import Axis, Window, padded, transposed, under_taps

_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # Where the polynomials are evaluated, besides infinity.
_MOST_OUTPUTS = 5  # Larger tiles lose digits, and their transforms outweigh what they spare.
_dot = functools.partial(jnp.einsum, precision="highest")


class _Tiling(NamedTuple):
    starts: list[np.ndarray]  # For each axis.
    lift: np.ndarray  # [S, T]
    finish: np.ndarray  # [M, S]
    inputs: Window  # The tiles, as a window over the input
    outputs: Window  # and over the output.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def winograd(window: Window, x: Array, kernel: Array) -> Array:
    """[B, ..., O] from [B, ..., C] and [T, C, O]."""
    tiling = _tiling(window)
    lifted = _dot("st,tco->sco", tiling.lift, kernel)

    def work(x: Array) -> tuple[Array, None]:
        return _finished(tiling, _dot("snc,sco->sno", _started(tiling, x), lifted)), None

    return in_chunks(work, (x,), _values_per_row(tiling, kernel), lifted.size)[0]


def _backward(window: Window, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """The inputs' gradient is a convolution of `grad`, whose tiles also give the kernel's."""
    x, kernel = saved
    tiling = _tiling(transposed(window))
    lift = tiling.lift[:, ::-1]
    lifted = _dot("st,tco->sco", lift, kernel)

    def work(x: Array, grad: Array) -> tuple[Array, Array]:
        tiles = _started(tiling, grad)
        to_x = _finished(tiling, _dot("sno,sco->snc", tiles, lifted))
        return to_x, _dot("scn,sno->sco", _unfinished(tiling, x), tiles)

    to_x, to_lifted = in_chunks(work, (x, grad), _values_per_row(tiling, kernel), lifted.size)
    return to_x, _dot("ts,sco->tco", lift.T, to_lifted)


winograd.defvjp(lambda window, *arrays: (winograd(window, *arrays), arrays), _backward)


def products_per_output(window: Window) -> float:
    """For one pair of channels. The plain way takes one for each tap."""
    return math.prod(_products(axis, _tile_outputs(axis)) / axis.outputs for axis in window)


def _started(tiling: _Tiling, x: Array) -> Array:
    """[S, N, C] from [B, ..., C]. The rows move next to the channels, to lengthen the loops."""
    channels, x = x.shape[-1], padded(tiling.inputs, jnp.moveaxis(x, 0, -2))
    values, tiles = 1, 1
    for start, axis, length in zip(tiling.starts, tiling.inputs, x.shape, strict=False):
        x = unfused(functools.partial(_along, start, axis, (values, 1, tiles, length, -1)), x)
        values, tiles = values * axis.taps, tiles * axis.outputs
    return x.reshape(values, -1, channels)


def _along(matrix: np.ndarray, axis: Axis, shape: tuple[int, ...], x: Array) -> Array:
    """The matrix times each tile of axis 3, onto axis 1. Tiles overlap, so this is no product."""
    columns = matrix.T.reshape(axis.taps, 1, -1, 1, 1, 1).astype(x.dtype)
    pixels = under_taps((axis,), x.reshape(shape), 3)
    return functools.reduce(jnp.add, map(jnp.multiply, columns, pixels))


def _finished(tiling: _Tiling, tiles: Array) -> Array:
    """[B, ..., O] from [S, N, O]."""
    window, count = tiling.outputs, len(tiling.outputs)
    x = _dot("ms,sn->mn", tiling.finish, tiles.reshape(len(tiles), -1))
    x = x.reshape(*(a.taps for a in window), *(a.outputs for a in window), -1, tiles.shape[-1])
    x = x.transpose(2 * count, *(j for i in range(count) for j in (count + i, i)), x.ndim - 1)
    x = x.reshape(len(x), *(axis.outputs * axis.taps for axis in window), -1)
    return x[:, *(slice(axis.size) for axis in window)]


def _unfinished(tiling: _Tiling, x: Array) -> Array:
    """[S, C, N] from [B, ..., C]: the transpose of `_finished`, in the layout that is fastest."""
    window, channels = tiling.outputs, x.shape[-1]
    x = padded(window, x, 1)
    x = x.reshape(len(x), *(n for axis in window for n in (axis.outputs, axis.taps)), channels)
    last = x.ndim - 1
    x = unfused(lambda x: x.transpose(*range(2, last, 2), last, *range(1, last, 2), 0), x)
    x = _dot("sm,mn->sn", tiling.finish.T, x.reshape(len(tiling.finish), -1))
    return x.reshape(len(x), channels, -1)


def _values_per_row(tiling: _Tiling, kernel: Array) -> int:
    return math.prod(axis.outputs * axis.taps for axis in tiling.inputs) * max(kernel.shape[1:])


def _tiling(window: Window) -> _Tiling:
    """The matrices are those of a product of polynomials by interpolation, transposed."""
    starts, lift, finish, inputs, outputs = [], np.ones((1, 1)), np.ones((1, 1)), [], []
    for axis in window:
        each = _tile_outputs(axis)
        size, spare, (before, after) = each + axis.taps - 1, -axis.outputs % each, axis.padding
        starts.append(np.linalg.inv(_evaluation(size, size)).T)
        lift = np.kron(lift, _evaluation(size, axis.taps))
        finish = np.kron(finish, _evaluation(size, each).T)
        inputs.append(Axis(axis.size, size, each, (before, after + spare)))
        outputs.append(Axis(axis.outputs, each, each, (0, spare)))
    return _Tiling(
        starts, lift.astype(np.float32), finish.astype(np.float32), (*inputs,), (*outputs,)
    )


def _evaluation(points: int, terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values. The last point is infinity."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, True), np.eye(terms)[-1]])


def _tile_outputs(axis: Axis) -> int:
    most = min(_MOST_OUTPUTS, len(_POINTS) + 2 - axis.taps)
    return min(range(1, most + 1), key=functools.partial(_products, axis))


def _products(axis: Axis, each: int) -> int:
    return math.ceil(axis.outputs / each) * (each + axis.taps - 1)
