"""From stored rows to a network's inputs: scaling and augmentation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

UNBOUNDED = float(np.finfo(np.float32).max)


class Inputs(NamedTuple):
    """The rows in their stored type, such as uint8, and how to scale them. All runs share them."""

    x: Any  # [N, H, W, C] images or [N, C] features.
    centre: Any  # [C], is subtracted from each channel or feature.
    spread: Any  # [C], then divides it.
    bound: Any = UNBOUNDED  # [], the scaled values are clipped to plus or minus this.
    frozen: Any = None  # Any pretrained weights of the network, which are shared like the rows.

    def take(self, rows: Array) -> Array:
        """Returns the scaled float32 inputs of these rows."""
        stored = jnp.asarray(self.x)[rows]
        return self.scaled(stored.astype(jnp.float32))

    def scaled(self, x: Array) -> Array:
        """Returns stored values [..., C] as the network sees them."""
        centre = jnp.broadcast_to(self.centre, x.shape)
        spread = jnp.broadcast_to(self.spread, x.shape)
        return jnp.clip((x - centre) / spread, -self.bound, self.bound)


def random_crop(key: Array, images: Array, margin: int, fill: Array | float = 0.0) -> Array:
    """Shifts each image of [B, H, W, C] by up to `margin` pixels each way.

    The pixels that a shift leaves empty get `fill`, which is one value or one for each channel.
    """
    border = [(margin, margin), (margin, margin), (0, 0)]
    is_inside = np.pad(np.ones(images.shape[1:], bool), border)  # False on the added border.
    # `jnp.pad` takes no value for each channel, so the border is filled in a second step.
    zero_padded = jnp.pad(images, [(0, 0), *border])
    padded = jnp.where(is_inside[None], zero_padded, jnp.broadcast_to(fill, zero_padded.shape))
    # [B, 2], the top left corner of each crop within its padded image.
    corners = jax.random.randint(key, (len(images), 2), minval=0, maxval=2 * margin + 1)

    def crop(image: Array, corner: Array) -> Array:
        top, left = corner
        return jax.lax.dynamic_slice(image, (top, left, 0), images.shape[1:])

    return jax.vmap(crop)(padded, corners)


def random_flip(key: Array, images: Array) -> Array:
    """Mirrors each image of [B, H, W, C] left to right with probability one half."""
    mirrored = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(mirrored, images[:, :, ::-1], images)


def random_swap(key: Array, x: Array, share: float) -> Array:
    """Replaces this share of the values by those of the previous row.

    Unlike added noise, this keeps integer inputs, such as the ids of tokens, valid.
    """
    is_swapped = jax.random.bernoulli(key, share, x.shape)
    return jnp.where(is_swapped, jnp.roll(x, 1, axis=0), x)


def random_jitter(key: Array, x: Array, spread: Array | float) -> Array:
    """Adds uniform noise of this standard deviation, which is cheaper to draw than normal noise."""
    half_width = 3**0.5  # Uniform noise of this half-width has a standard deviation of 1.
    return x + spread * jax.random.uniform(key, x.shape, x.dtype, -half_width, half_width)
