"""Max-pool, bias and ReLU in one pass, with a backward pass that keeps one byte per output."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.fusion import unfused

_INACTIVE = 4  # In place of a winning corner, where the ReLU is shut.


def overhang(height: int, width: int) -> np.ndarray | None:
    """[h, 2, w, 2]: minus infinity where a pool window hangs over an odd edge, if any does."""
    if not height % 2 and not width % 2:
        return None
    mask = np.zeros((height, width), np.float32)
    mask = np.pad(mask, [(0, height % 2), (0, width % 2)], constant_values=-np.inf)
    return mask.reshape(len(mask) // 2, 2, -1, 2)


def pool_bias_relu(z: Array, bias: Array, grid: tuple[int, int], mask: np.ndarray | None) -> Array:
    """[h, w, O, B] from `z`, which reshapes to [h, 2, w, 2, O, B] for a `grid` of (h, w).

    `mask` is added to each window's corners. Of equal corners, the first gets the gradient.
    """
    shape = (grid[0], 2, grid[1], 2, len(bias), z.size // (4 * grid[0] * grid[1] * len(bias)))
    if mask is not None:
        z = z.reshape(shape) + mask.reshape(*shape[:4], 1, 1).astype(z.dtype)
    return _pool(z.shape, shape, z, bias)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(given: tuple[int, ...], shape: tuple[int, ...], z: Array, bias: Array) -> Array:
    return unfused(lambda z, bias: _peaks(z.reshape(shape), bias)[0], z, bias)


def _forward(
    given: tuple[int, ...], shape: tuple[int, ...], z: Array, bias: Array
) -> tuple[Array, Array]:
    # Reshaping outside the fence would cost a copy.
    return unfused(lambda z, bias: _peaks(z.reshape(shape), bias), z, bias)


def _peaks(windows: Array, bias: Array) -> tuple[Array, Array]:
    a, b, c, d = (windows[:, i, :, j] for i, j in itertools.product((0, 1), repeat=2))
    peak = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    out = jnp.maximum(peak + bias[None, None, :, None], 0)
    winner = jnp.where(a == peak, 0, jnp.where(b == peak, 1, jnp.where(c == peak, 2, 3)))
    return out, jnp.where(out > 0, winner, _INACTIVE).astype(jnp.int8)


def _backward(
    given: tuple[int, ...], shape: tuple[int, ...], winner: Array, grad: Array
) -> tuple[Array, Array]:
    def scatter(winner: Array, grad: Array) -> tuple[Array, Array]:
        corners = [jnp.where(winner == corner, grad, 0) for corner in range(4)]
        # Stacking vectorises on the CPU, where one broadcast comparison does not.
        windows = jnp.stack([jnp.stack(corners[i : i + 2], axis=2) for i in (0, 2)], axis=1)
        return windows.reshape(given), jnp.where(winner == _INACTIVE, 0, grad).sum((0, 1, 3))

    return unfused(scatter, winner, grad)


_pool.defvjp(_forward, _backward)
