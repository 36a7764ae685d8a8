"""A small kernel at stride 1, by Winograd's minimal filtering (Lavin and Gray 2016).

A tile of 4x4 outputs of a 3x3 kernel takes 36 products in place of 144. Along each axis,

    outputs = output_transform @ ((kernel_transform @ kernel) * (input_transform @ pixels))

for three small constant matrices, which the paper calls A^T, G and B^T. A tile reads S pixels and
gives M outputs. The tiles of all the rows of a chunk lie along one axis, of length N.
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

# The method multiplies polynomials by their values at these points, and at infinity.
_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)
_MAX_TILE_OUTPUTS = 5  # Larger tiles lose digits, and their transforms outweigh what they spare.

_einsum = functools.partial(jnp.einsum, precision="highest")


class _Tiling(NamedTuple):
    """How one convolution is split into tiles, and its three transforms.

    Attributes:
        input_transforms: A square matrix for each axis.
        kernel_transform: [S, T], for all axes at once.
        output_transform: [M, S], for all axes at once.
        input_tiles: The tiles as a window over the input. Its outputs count the tiles, and its taps
            count the pixels of one.
        output_tiles: The tiles as such a window over the output, where they do not overlap.
    """

    input_transforms: list[np.ndarray]
    kernel_transform: np.ndarray
    output_transform: np.ndarray
    input_tiles: Window
    output_tiles: Window


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def winograd(window: Window, x: Array, kernel: Array) -> Array:
    """Returns the convolution [B, ..., O] of x [B, ..., C] with a kernel [T, C, O]."""
    tiling = _tiling(window)
    transformed_kernel = _einsum("st,tco->sco", tiling.kernel_transform, kernel)

    def convolve_chunk(x: Array) -> tuple[Array, None]:
        """Returns the convolution of some rows, and no sums over the rows."""
        x_tiles = _transform_input(tiling, x)
        products = _einsum("snc,sco->sno", x_tiles, transformed_kernel)
        return _transform_output(tiling, products), None

    values_per_row = _values_per_row(tiling, kernel)
    y, _ = in_chunks(convolve_chunk, (x,), values_per_row, transformed_kernel.size)
    return y


def _forward(window: Window, x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return winograd(window, x, kernel), (x, kernel)


def _backward(window: Window, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """Returns the gradients of `x` and of the kernel.

    The gradient of `x` is the transposed convolution of `grad`, so `grad` is cut into tiles and
    transformed. The kernel's gradient is computed from the same tiles.
    """
    x, kernel = saved
    tiling = _tiling(transposed(window))
    # The transposed convolution reads the kernel's taps in reverse.
    kernel_transform = tiling.kernel_transform[:, ::-1]
    transformed_kernel = _einsum("st,tco->sco", kernel_transform, kernel)

    def gradients_of_chunk(x: Array, grad: Array) -> tuple[Array, Array]:
        """Returns the gradient of `x` by row, and the transformed kernel's summed over the rows."""
        grad_tiles = _transform_input(tiling, grad)
        products = _einsum("sno,sco->snc", grad_tiles, transformed_kernel)
        x_grad = _transform_output(tiling, products)
        # `x` has the shape of the transposed convolution's output, so it is cut into output tiles.
        x_tiles = _transform_output_transposed(tiling, x)
        transformed_kernel_grad = _einsum("scn,sno->sco", x_tiles, grad_tiles)
        return x_grad, transformed_kernel_grad

    x_grad, transformed_kernel_grad = in_chunks(
        gradients_of_chunk, (x, grad), _values_per_row(tiling, kernel), transformed_kernel.size
    )
    kernel_grad = _einsum("ts,sco->tco", kernel_transform.T, transformed_kernel_grad)
    return x_grad, kernel_grad


winograd.defvjp(_forward, _backward)


def products_per_output(window: Window) -> float:
    """Returns the multiplications for one output and pair of channels.

    A plain convolution takes one for each tap.
    """
    by_axis = []
    for axis in window:
        products = _products(axis, _best_tile_outputs(axis))
        by_axis.append(products / axis.outputs)
    return math.prod(by_axis)


def _transform_input(tiling: _Tiling, x: Array) -> Array:
    """Returns the transformed tiles [S, N, C] of x [B, ..., C], one spatial axis after another."""
    channels = x.shape[-1]
    x = jnp.moveaxis(x, 0, -2)  # With the rows next to the channels, the inner loops are longer.
    x = padded(tiling.input_tiles, x)
    padded_sizes = x.shape[: len(tiling.input_tiles)]

    # The pixels of one tile and the number of tiles, over the axes transformed so far.
    tile_size = 1
    tile_count = 1
    for matrix, axis, padded_size in zip(
        tiling.input_transforms, tiling.input_tiles, padded_sizes, strict=True
    ):
        # The step cuts the `padded_size` pixels into tiles. Each tile's transformed values spread
        # along the axis of length 1, and so join `tile_size`. The tiles join `tile_count`.
        shape = (tile_size, 1, tile_count, padded_size, -1)
        transform = functools.partial(_transform_along_axis, matrix, axis, shape)
        x = unfused(transform, x)
        tile_size *= axis.taps
        tile_count *= axis.outputs
    return x.reshape(tile_size, -1, channels)


def _transform_along_axis(
    matrix: np.ndarray, tiles: Axis, shape: tuple[int, ...], x: Array
) -> Array:
    """Multiplies the pixels of each tile along one spatial axis by the matrix.

    The tiles overlap, so this is a sum of shifted slices, and not one matrix product. The tile
    size and count in these shapes are those of the spatial axes that are transformed already:

        x.reshape(shape)  [tile size, 1,           tile count, this axis's pixels, the rest]
        the result        [tile size, len(matrix), tile count, this axis's tiles,  the rest]
    """
    # Each of the matrix's columns lies along axis 1, to broadcast against one slice.
    columns = matrix.T.reshape(tiles.taps, 1, -1, 1, 1, 1).astype(x.dtype)
    slices = under_taps((tiles,), x.reshape(shape), first_axis=3)
    terms = (jnp.multiply(column, pixels) for column, pixels in zip(columns, slices, strict=True))
    return functools.reduce(jnp.add, terms)


def _transform_output(tiling: _Tiling, products: Array) -> Array:
    """Returns the images [B, ..., O] from their tiles' products [S, N, O]."""
    tiles = tiling.output_tiles
    tile_shape = [axis.taps for axis in tiles]
    tile_counts = [axis.outputs for axis in tiles]
    features = products.shape[-1]
    flat_products = products.reshape(len(products), -1)  # [S, N * O]
    y = _einsum("ms,sn->mn", tiling.output_transform, flat_products)
    y = y.reshape(*tile_shape, *tile_counts, -1, features)

    # In two dimensions, [tile height, tile width, tiles down, tiles across, B, O] becomes
    # [B, tiles down, tile height, tiles across, tile width, O].
    axis_count = len(tiles)
    batch_axis = 2 * axis_count
    feature_axis = batch_axis + 1
    spatial_axes = []
    for position_axis in range(axis_count):
        tile_axis = axis_count + position_axis
        spatial_axes += [tile_axis, position_axis]
    y = y.transpose(batch_axis, *spatial_axes, feature_axis)

    padded_sizes = [axis.outputs * axis.taps for axis in tiles]
    y = y.reshape(len(y), *padded_sizes, -1)
    without_padding = [slice(axis.size) for axis in tiles]
    return y[:, *without_padding]


def _transform_output_transposed(tiling: _Tiling, x: Array) -> Array:
    """Applies the transpose of `_transform_output` to x [B, ..., C].

    Returns:
        [S, C, N], which is the fastest layout for the product that follows.
    """
    channels = x.shape[-1]
    x = padded(tiling.output_tiles, x, first_axis=1)
    tiled_shape = []
    for axis in tiling.output_tiles:
        tiled_shape += [axis.outputs, axis.taps]
    x = x.reshape(len(x), *tiled_shape, channels)  # [B, tiles, positions in a tile, ..., C]

    channel_axis = x.ndim - 1
    tile_axes = range(1, channel_axis, 2)
    position_axes = range(2, channel_axis, 2)
    # The new order is [positions in a tile, C, tiles, B].
    x = unfused(lambda x: x.transpose(*position_axes, channel_axis, *tile_axes, 0), x)
    matrix = tiling.output_transform
    by_position = x.reshape(len(matrix), -1)  # [M, C * N]
    x = _einsum("sm,mn->sn", matrix.T, by_position)
    return x.reshape(len(x), channels, -1)


def _values_per_row(tiling: _Tiling, kernel: Array) -> int:
    """Returns the size of one row's transformed tiles, on the side with more channels."""
    _, channels, features = kernel.shape
    tile_count = math.prod(axis.outputs for axis in tiling.input_tiles)
    tile_pixels = math.prod(axis.taps for axis in tiling.input_tiles)
    return tile_count * tile_pixels * max(channels, features)


def _tiling(window: Window) -> _Tiling:
    """Returns the tiles and the transforms for a window.

    Two polynomials can be multiplied by evaluating them and interpolating the product. The
    transforms are the matrices of that algorithm, transposed.
    """
    input_transforms = []
    kernel_transform = np.ones((1, 1))
    output_transform = np.ones((1, 1))
    input_tiles = []
    output_tiles = []
    for axis in window:
        tile_outputs = _best_tile_outputs(axis)
        tile_pixels = tile_outputs + axis.taps - 1
        interpolation = np.linalg.inv(_evaluation_matrix(tile_pixels, tile_pixels))
        input_transforms.append(interpolation.T)
        # The Kronecker product joins this axis's transform to those of the earlier axes.
        kernel_evaluation = _evaluation_matrix(tile_pixels, axis.taps)
        output_evaluation = _evaluation_matrix(tile_pixels, tile_outputs)
        kernel_transform = np.kron(kernel_transform, kernel_evaluation)
        output_transform = np.kron(output_transform, output_evaluation.T)

        surplus = -axis.outputs % tile_outputs  # The last tile overhangs by so many outputs.
        before, after = axis.padding
        input_tiles.append(
            Axis(
                axis.size, taps=tile_pixels, stride=tile_outputs, padding=(before, after + surplus)
            )
        )
        output_tiles.append(
            Axis(axis.outputs, taps=tile_outputs, stride=tile_outputs, padding=(0, surplus))
        )
    return _Tiling(
        input_transforms=input_transforms,
        kernel_transform=kernel_transform.astype(np.float32),
        output_transform=output_transform.astype(np.float32),
        input_tiles=tuple(input_tiles),
        output_tiles=tuple(output_tiles),
    )


def _evaluation_matrix(points: int, terms: int) -> np.ndarray:
    """Returns [points, terms], which takes a polynomial's coefficients to its values.

    The last point is infinity, where the value is the highest coefficient.
    """
    at_finite_points = np.vander(_POINTS[: points - 1], terms, increasing=True)
    at_infinity = np.eye(terms)[-1]
    return np.vstack([at_finite_points, at_infinity])


def _best_tile_outputs(axis: Axis) -> int:
    """Returns the number of outputs per tile that takes the fewest products along this axis."""
    max_tile_pixels = len(_POINTS) + 1  # One for each interpolation point, counting infinity.
    most_outputs = max_tile_pixels - axis.taps + 1  # So many windows fit in those pixels.
    largest = min(_MAX_TILE_OUTPUTS, most_outputs)
    return min(range(1, largest + 1), key=lambda tile_outputs: _products(axis, tile_outputs))


def _products(axis: Axis, tile_outputs: int) -> int:
    """Returns the number of products along the whole axis, with tiles of so many outputs."""
    tile_count = math.ceil(axis.outputs / tile_outputs)
    tile_pixels = tile_outputs + axis.taps - 1  # Each pixel of a tile takes one product.
    return tile_count * tile_pixels
