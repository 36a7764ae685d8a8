"""Max-pool, bias and ReLU in one pass, with a backward pass that keeps one byte per output."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_INACTIVE = 4  # In place of a winning corner, where the ReLU is shut.


def edge_mask(height: int, width: int) -> np.ndarray:
    """[h, 2, w, 2, 1, 1]: minus infinity where a pool window hangs over an odd edge, else 0."""
    mask = np.zeros((height, width), np.float32)
    mask = np.pad(mask, [(0, height % 2), (0, width % 2)], constant_values=-np.inf)
    return mask.reshape(len(mask) // 2, 2, -1, 2, 1, 1)


@jax.custom_vjp
def pool_bias_relu(windows: Array, bias: Array) -> Array:
    """[h, 2, w, 2, O, B] to [h, w, O, B]. Of equal corners, the first gets the gradient."""
    return _forward(windows, bias)[0]


def _forward(windows: Array, bias: Array) -> tuple[Array, Array]:
    a, b, c, d = (windows[:, i, :, j] for i, j in itertools.product((0, 1), repeat=2))
    peak = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    out = jnp.maximum(peak + bias[None, None, :, None], 0)
    winner = jnp.where(a == peak, 0, jnp.where(b == peak, 1, jnp.where(c == peak, 2, 3)))
    winner = jnp.where(out > 0, winner, _INACTIVE).astype(jnp.int8)
    # Without the barrier XLA keeps all of `windows` and finds the winner again going back.
    return out, jax.lax.optimization_barrier(winner)


def _backward(winner: Array, grad: Array) -> tuple[Array, Array]:
    def corner(i: int, j: int) -> Array:
        return jnp.where(winner == 2 * i + j, grad, 0)

    # Stacking vectorises on the CPU, where one broadcast comparison does not.
    rows = [jnp.stack([corner(i, 0), corner(i, 1)], axis=2) for i in (0, 1)]
    return jnp.stack(rows, axis=1), jnp.where(winner == _INACTIVE, 0, grad).sum((0, 1, 3))


pool_bias_relu.defvjp(_forward, _backward)
