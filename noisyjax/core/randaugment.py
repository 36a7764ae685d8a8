"""RandAugment (Cubuk et al. 2020) and Cutout (DeVries and Taylor 2017), on whole batches.

Images are [B, H, W, C], from 0 for black to 1 for white. A strength is [B], from -1 to 1. Each
operation computes what Pillow's of that name does.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_OPERATIONS_PER_IMAGE = 2
_MOST_DEGREES, _MOST_SHEAR, _MOST_SHIFT, _MOST_BLEND = 30, 0.3, 0.3, 0.9
_GREY = 0.5  # It fills what a move or a cut leaves empty.
_MOVES = 5  # A rotation, two shears and two shifts.


def randaugment(key: Array, images: Array) -> Array:
    """Two of the fourteen operations for each image, at random strengths as in FixMatch."""
    for own in jax.random.split(key, _OPERATIONS_PER_IMAGE):
        choice_key, strength_key = jax.random.split(own)
        choice = jax.random.randint(choice_key, (len(images),), 0, _MOVES + len(RECOLOURINGS))
        strength = jax.random.uniform(strength_key, (len(images),), minval=-1)
        images = moved(images, jax.nn.one_hot(choice, _MOVES) * strength[:, None])
        recoloured = [change(images, _each(strength)) for change in RECOLOURINGS.values()]
        chosen = jnp.broadcast_to(_each(jnp.maximum(choice - _MOVES, 0)), images.shape)
        images = jax.lax.select_n(chosen, *recoloured).clip(0, 1)
    return images


def cutout(key: Array, images: Array) -> Array:
    """Greys out a box of half the side. It may hang over the edge."""
    sides = np.array(images.shape[1:3])
    starts = jax.random.randint(key, (len(images), 2, 1), 0, sides[None, :, None])
    places = [np.arange(side)[None] + side // 4 - starts[:, i] for i, side in enumerate(sides)]
    rows, columns = ((at >= 0) & (at < side // 2) for at, side in zip(places, sides, strict=True))
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], _GREY, images)


def moved(images: Array, strengths: Array) -> Array:
    """By [B, 5]: turned and sheared about the centre, and shifted. The nearest pixel counts."""
    count, height, width, channels = images.shape
    turn, shear_x, shear_y, shift_x, shift_y = strengths.T[:, :, None]
    angle, (y, x) = np.radians(_MOST_DEGREES) * turn, np.mgrid[:height, :width].reshape(2, 1, -1)
    x, y = x + 0.5 - width / 2, y + 0.5 - height / 2
    across = jnp.cos(angle) * x + (_MOST_SHEAR * shear_x - jnp.sin(angle)) * y
    down = jnp.cos(angle) * y + (_MOST_SHEAR * shear_y + jnp.sin(angle)) * x
    column = jnp.floor(across + width * (0.5 + _MOST_SHIFT * shift_x)).astype(int)
    row = jnp.floor(down + height * (0.5 + _MOST_SHIFT * shift_y)).astype(int)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    pixels = jnp.where(inside, row * width + column, 0)
    taken = jax.vmap(lambda image, own: image[own])(images.reshape(count, -1, channels), pixels)
    return jnp.where(inside[..., None], taken, _GREY).reshape(images.shape)


def _each(values: Array) -> Array:
    return values[:, None, None, None]


def _levels(images: Array) -> Array:
    return jnp.round(255 * images).astype(int)


def _grey(images: Array) -> Array:
    if images.shape[-1] != 3:
        return images.mean(-1, keepdims=True)
    return (images * np.array([[[[0.299, 0.587, 0.114]]]], np.float32)).sum(-1, keepdims=True)


def _smooth(images: Array) -> Array:
    """The border stays."""
    height, width = images.shape[1:3]
    around = sum(images[:, i : height - 2 + i, j : width - 2 + j] for i, j in np.ndindex(3, 3))
    return images.at[:, 1:-1, 1:-1].set((around + 4 * images[:, 1:-1, 1:-1]) / 13)


def _away_from(dull: Callable[[Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda images, strength: images + _MOST_BLEND * strength * (images - dull(images))


def _autocontrast(images: Array, _: Array) -> Array:
    low, high = images.min((1, 2), keepdims=True), images.max((1, 2), keepdims=True)
    return jnp.where(high > low, (images - low) / jnp.maximum(high - low, 1e-6), images)


def _equalize(images: Array, _: Array) -> Array:
    def channel(levels: Array) -> Array:
        counts = jnp.bincount(levels.ravel(), length=256)
        step = (levels.size - counts[levels.max()]) // 255
        table = (step // 2 + counts.cumsum() - counts) // jnp.maximum(step, 1)
        return jnp.where(step > 0, table[levels], levels) / 255

    return jax.vmap(jax.vmap(channel, -1, -1))(_levels(images))


def _posterize(images: Array, strength: Array) -> Array:
    dropped = jnp.round(4 * abs(strength)).astype(int)
    return (_levels(images) >> dropped << dropped) / 255


RECOLOURINGS: dict[str, Callable[[Array, Array], Array]] = {
    "identity": lambda images, _: images,  # It comes first, and so also follows each move.
    "autocontrast": _autocontrast,
    "equalize": _equalize,
    "posterize": _posterize,
    "solarize": lambda images, strength: jnp.where(images > 1 - abs(strength), 1 - images, images),
    "color": _away_from(_grey),
    "contrast": _away_from(lambda images: _grey(images).mean((1, 2), keepdims=True)),
    "brightness": _away_from(jnp.zeros_like),
    "sharpness": _away_from(_smooth),
}
