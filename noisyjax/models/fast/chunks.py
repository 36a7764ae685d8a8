"""Working through a batch a few rows at a time, so that what lies between steps stays in cache."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_CACHED_VALUES = 2**16  # A few arrays of this size fit in a core's own cache.


def in_chunks(
    work: Callable[..., tuple[Any, Any]], arrays: tuple[Array, ...], per_row: int, weights: int = 0
) -> tuple[Any, Any]:
    """`work(*arrays)`, which returns arrays over the rows, and arrays that are sums over the rows.

    `work` makes `per_row` values for each row, and rows of zeros must add nothing to its sums. It
    reads so many `weights` for every chunk, so a chunk is never much smaller than they are. An
    accelerator takes all rows at once.
    """
    rows = len(arrays[0])
    count = math.ceil(rows / max(round(max(_CACHED_VALUES, weights) / per_row), 1))
    count = next((n for n in range(count, 2 * count) if rows % n == 0), count)
    if count == 1 or jax.default_backend() != "cpu":
        return work(*arrays)
    size = math.ceil(rows / count)
    arrays = tuple(jnp.pad(x, [(0, -rows % size)] + [(0, 0)] * (x.ndim - 1)) for x in arrays)
    work = jax.jit(work)  # It is then traced once, for its shapes and for the loop.

    def one(number: Array, found: tuple[Any, Any]) -> tuple[Any, Any]:
        cut: dict[str, Any] = {"start_index": number * size, "allow_negative_indices": False}
        by_row, summed = work(
            *(jax.lax.dynamic_slice_in_dim(x, slice_size=size, **cut) for x in arrays)
        )
        place = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0, **cut)
        return jax.tree.map(place, found[0], by_row), jax.tree.map(jnp.add, found[1], summed)

    by_row, summed = jax.eval_shape(work, *(x[:size] for x in arrays))
    by_row = jax.tree.map(lambda x: jnp.zeros((len(arrays[0]), *x.shape[1:]), x.dtype), by_row)
    start = by_row, jax.tree.map(jnp.zeros_like, summed)
    by_row, summed = jax.lax.fori_loop(0, len(arrays[0]) // size, one, start)
    return jax.tree.map(lambda leaf: leaf[:rows], by_row), summed
