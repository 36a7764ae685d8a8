"""Working through a batch a few rows at a time, so that what lies between steps stays in cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_CACHED_VALUES = 2**16  # A few arrays of this size fit in a core's own cache.


def in_chunks(
    function: Callable[..., tuple[Any, Any]],
    arrays: tuple[Array, ...],
    values_per_row: int,
    weight_count: int = 0,
) -> tuple[Any, Any]:
    """Returns `function(*arrays)`, computed a chunk of rows at a time on a CPU.

    Args:
        function: Returns two trees, either of which may be None. The first has arrays with an entry
            for each row, and the second has sums over the rows. A row of zeros must add nothing to
            those sums.
        arrays: Its arguments, each [B, ...].
        values_per_row: How many values it makes for each row along the way.
        weight_count: How many weights it reads again for every chunk. A chunk is made large enough
            to compute about `weight_count` values, so that reading the weights does not take most
            of the time.
    """
    row_count = len(arrays[0])
    chunk_count = _chunk_count(row_count, values_per_row, weight_count)
    if chunk_count == 1 or jax.default_backend() != "cpu":
        return function(*arrays)
    chunk_size = math.ceil(row_count / chunk_count)
    arrays = tuple(_padded_to_multiple(array, chunk_size) for array in arrays)
    padded_count = len(arrays[0])
    function = jax.jit(function)  # It is then traced once, for its shapes and for the loop.

    def add_chunk(number: Array, so_far: tuple[Any, Any]) -> tuple[Any, Any]:
        start = number * chunk_size

        def read(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(
                array, start, chunk_size, allow_negative_indices=False
            )

        def write(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(
                whole, part, start, axis=0, allow_negative_indices=False
            )

        by_row, sums = so_far
        chunk = [read(array) for array in arrays]
        chunk_by_row, chunk_sums = function(*chunk)
        by_row = jax.tree.map(write, by_row, chunk_by_row)
        sums = jax.tree.map(jnp.add, sums, chunk_sums)
        return by_row, sums

    def zeros_for_all_rows(of_chunk: Any) -> Array:
        return jnp.zeros((padded_count, *of_chunk.shape[1:]), of_chunk.dtype)

    first_chunk = [array[:chunk_size] for array in arrays]
    by_row_shapes, sum_shapes = jax.eval_shape(function, *first_chunk)
    by_row = jax.tree.map(zeros_for_all_rows, by_row_shapes)
    sums = jax.tree.map(jnp.zeros_like, sum_shapes)
    by_row, sums = jax.lax.fori_loop(0, padded_count // chunk_size, add_chunk, (by_row, sums))
    return jax.tree.map(lambda array: array[:row_count], by_row), sums


def _chunk_count(row_count: int, values_per_row: int, weight_count: int) -> int:
    """Returns how many chunks to split the rows into.

    A chunk has about as many values as fit the cache, or as there are weights if those are more.
    A count that divides the rows evenly is preferred, if it is less than twice the fewest.
    """
    values_per_chunk = max(_CACHED_VALUES, weight_count)
    rows_per_chunk = max(round(values_per_chunk / values_per_row), 1)
    fewest = math.ceil(row_count / rows_per_chunk)
    for count in range(fewest, 2 * fewest):
        if row_count % count == 0:
            return count
    return fewest


def _padded_to_multiple(array: Array, chunk_size: int) -> Array:
    """Returns the array with rows of zeros at its end, so that it splits into whole chunks."""
    missing_rows = -len(array) % chunk_size  # The distance to the next multiple.
    other_axes = [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, [(0, missing_rows), *other_axes])
