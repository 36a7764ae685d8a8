"""A 2x2 max-pool, bias and ReLU in one pass, with a backward pass that keeps one byte per output.

The pooled image has h rows and w columns. The corners of a pool window are numbered from 0 to 3,
row by row.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.models.fast.fusion import unfused

CORNERS = 4
_TOP_LEFT, _TOP_RIGHT, _BOTTOM_LEFT, _BOTTOM_RIGHT = range(CORNERS)
_INACTIVE = CORNERS  # It stands in place of the winning corner, where the ReLU gives zero.

_Shape = tuple[int, ...]


def overhang_mask(height: int, width: int) -> np.ndarray | None:
    """Returns [h, 2, w, 2], with minus infinity where a pool window hangs over an odd edge.

    Its other entries are zero. If both sides are even, there is no mask.
    """
    if height % 2 == 0 and width % 2 == 0:
        return None
    mask = np.zeros((height, width), np.float32)
    mask = np.pad(mask, [(0, height % 2), (0, width % 2)], constant_values=-np.inf)
    pooled_height = len(mask) // 2
    return mask.reshape(pooled_height, 2, -1, 2)


def pool_bias_relu(
    z: Array, bias: Array, pooled_size: tuple[int, int], mask: np.ndarray | None
) -> Array:
    """Returns relu(max-pool(z) + bias) as [h, w, O, B].

    Of equal corners, the first gets the gradient.

    Args:
        z: A convolution's result, in any shape that reshapes to [h, 2, w, 2, O, B].
        bias: [O].
        pooled_size: (h, w).
        mask: An `overhang_mask`, which is added to each window's corners.
    """
    rows, columns = pooled_size
    features = len(bias)
    batch = z.size // (CORNERS * rows * columns * features)
    windows_shape = (rows, 2, columns, 2, features, batch)
    if mask is not None:
        corner_mask = mask.reshape(rows, 2, columns, 2, 1, 1).astype(z.dtype)
        z = z.reshape(windows_shape) + corner_mask
    return _pool(z.shape, windows_shape, z, bias)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(z_shape: _Shape, windows_shape: _Shape, z: Array, bias: Array) -> Array:
    """Returns relu(max-pool(z) + bias). Only the backward rule needs `z_shape`."""

    def outputs_alone(z: Array, bias: Array) -> Array:
        outputs, _ = _outputs_and_winners(windows_shape, z, bias)
        return outputs

    return unfused(outputs_alone, z, bias)


def _forward(z_shape: _Shape, windows_shape: _Shape, z: Array, bias: Array) -> tuple[Array, Array]:
    return unfused(partial(_outputs_and_winners, windows_shape), z, bias)


def _outputs_and_winners(windows_shape: _Shape, z: Array, bias: Array) -> tuple[Array, Array]:
    """Returns the outputs [h, w, O, B], and for each the number of the corner that it came from."""
    # The callers run this function in `unfused`. A reshape outside of that would cost a copy.
    windows = z.reshape(windows_shape)  # [h, 2, w, 2, O, B]
    top_left = windows[:, 0, :, 0]
    top_right = windows[:, 0, :, 1]
    bottom_left = windows[:, 1, :, 0]
    bottom_right = windows[:, 1, :, 1]
    maxima = jnp.maximum(jnp.maximum(top_left, top_right), jnp.maximum(bottom_left, bottom_right))
    outputs = jnp.maximum(maxima + bias[None, None, :, None], 0)

    top_left_wins = top_left == maxima
    top_right_wins = top_right == maxima
    bottom_left_wins = bottom_left == maxima
    # Each line overrides those above it, so the first of equal corners wins.
    winner = jnp.where(bottom_left_wins, _BOTTOM_LEFT, _BOTTOM_RIGHT)
    winner = jnp.where(top_right_wins, _TOP_RIGHT, winner)
    winner = jnp.where(top_left_wins, _TOP_LEFT, winner)
    winner = jnp.where(outputs > 0, winner, _INACTIVE)
    return outputs, winner.astype(jnp.int8)


def _backward(
    z_shape: _Shape, windows_shape: _Shape, winner: Array, grad: Array
) -> tuple[Array, Array]:
    """Returns the gradients of `z` and of the bias. `winner` and `grad` are both [h, w, O, B]."""

    def gradients(winner: Array, grad: Array) -> tuple[Array, Array]:
        by_corner = [jnp.where(winner == corner, grad, 0) for corner in range(CORNERS)]
        # Stacking vectorises on a CPU, where one broadcast comparison does not.
        top = jnp.stack(by_corner[:2], axis=2)  # [h, w, 2, O, B]
        bottom = jnp.stack(by_corner[2:], axis=2)
        windows_grad = jnp.stack([top, bottom], axis=1)  # [h, 2, w, 2, O, B]
        z_grad = windows_grad.reshape(z_shape)
        bias_grad = jnp.where(winner == _INACTIVE, 0, grad).sum(axis=(0, 1, 3))
        return z_grad, bias_grad

    return unfused(gradients, winner, grad)


_pool.defvjp(_forward, _backward)
