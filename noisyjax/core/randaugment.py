"""RandAugment (Cubuk et al. 2020) and Cutout (DeVries and Taylor 2017), on whole batches.

Images are [B, H, W, C], from 0 for black to 1 for white. An operation's strength runs from -1 to
1, and differs between images. Each operation computes what Pillow's of that name does.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_OPERATIONS_PER_IMAGE = 2
_MOVES = 5  # The operations that move pixels: a rotation, two shears and two shifts.
_GREY = 0.5  # It fills what a move or a cut leaves empty.
_LUMINANCE = (0.299, 0.587, 0.114)  # Of red, green and blue.

# What each operation does at strength 1.
_MOST_DEGREES = 30
_MOST_SHEAR = 0.3
_MOST_SHIFT = 0.3  # As a share of the image's side.
_MOST_ENHANCEMENT = 0.9
_MOST_DROPPED_BITS = 4

Recolouring = Callable[[Array, Array], Array]  # From images and strengths [B, 1, 1, 1] to images.


def randaugment(key: Array, images: Array) -> Array:
    """Applies two of the fourteen operations to each image, at random strengths as in FixMatch."""
    count = len(images)
    operation_count = _MOVES + len(RECOLOURINGS)
    for operation_key in jax.random.split(key, _OPERATIONS_PER_IMAGE):
        choice_key, strength_key = jax.random.split(operation_key)
        choice = jax.random.randint(choice_key, (count,), minval=0, maxval=operation_count)
        strength = jax.random.uniform(strength_key, (count,), minval=-1)

        # The first choices are the moves. For any later one `one_hot` gives zeros: no move.
        move_strengths = jax.nn.one_hot(choice, _MOVES) * strength[:, None]
        images = moved(images, move_strengths)

        # Every recolouring is computed, and each image picks its own. An image whose choice is a
        # move picks recolouring 0, the identity.
        candidates = [recolour(images, _per_image(strength)) for recolour in RECOLOURINGS.values()]
        recolouring = _per_image(jnp.maximum(choice - _MOVES, 0))
        images = jax.lax.select_n(jnp.broadcast_to(recolouring, images.shape), *candidates)
        images = images.clip(0, 1)
    return images


def cutout(key: Array, images: Array) -> Array:
    """Greys out a box of half the side in each image. The box may hang over the edge."""
    sides = np.array(images.shape[1:3])
    height, width = sides
    # [B, 2, 1], the row and the column of each box's centre, which may be any pixel.
    centres = jax.random.randint(key, (len(images), 2, 1), minval=0, maxval=sides[None, :, None])
    # The box's top edge is at centre - height // 4, so a row lies row + height // 4 - centre below
    # that edge. Likewise for the columns and the left edge.
    from_top = np.arange(height)[None] + height // 4 - centres[:, 0]  # [B, H]
    from_left = np.arange(width)[None] + width // 4 - centres[:, 1]  # [B, W]
    in_rows = (from_top >= 0) & (from_top < height // 2)
    in_columns = (from_left >= 0) & (from_left < width // 2)
    in_box = in_rows[:, :, None, None] & in_columns[:, None, :, None]  # [B, H, W, 1]
    return jnp.where(in_box, _GREY, images)


def moved(images: Array, strengths: Array) -> Array:
    """Rotates and shears each image about its centre, and shifts it, by `strengths` [B, 5].

    Each pixel of the result is copied from the pixel nearest to its source.
    """
    count, height, width, channels = images.shape
    rotation, shear_x, shear_y, shift_x, shift_y = strengths.T[:, :, None]  # Each is [B, 1].
    angle = np.radians(_MOST_DEGREES) * rotation

    y, x = np.mgrid[:height, :width].reshape(2, 1, -1)  # Each pixel's row and column, [1, H * W].
    # They now go to the middle of the pixel, and are measured from the centre of the image.
    x = x + 0.5 - width / 2
    y = y + 0.5 - height / 2

    # Each pixel's source is its place times a rotation matrix, with the shears off the diagonal.
    source_x = jnp.cos(angle) * x + (_MOST_SHEAR * shear_x - jnp.sin(angle)) * y
    source_y = jnp.cos(angle) * y + (_MOST_SHEAR * shear_y + jnp.sin(angle)) * x
    # The source is then shifted. Half the side is added, to measure from the corner again.
    column = jnp.floor(source_x + width * (0.5 + _MOST_SHIFT * shift_x)).astype(int)
    row = jnp.floor(source_y + height * (0.5 + _MOST_SHIFT * shift_y)).astype(int)
    is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    sources = jnp.where(is_inside, row * width + column, 0)  # [B, H * W], places in a flat image.

    pixels = images.reshape(count, -1, channels)
    copied = jax.vmap(lambda image, places: image[places])(pixels, sources)
    return jnp.where(is_inside[..., None], copied, _GREY).reshape(images.shape)


def _per_image(values: Array) -> Array:
    """Returns values [B] as [B, 1, 1, 1]."""
    return values[:, None, None, None]


def _as_bytes(images: Array) -> Array:
    return jnp.round(255 * images).astype(int)


def _greyscale(images: Array) -> Array:
    if images.shape[-1] != 3:
        return images.mean(-1, keepdims=True)
    weights = np.array(_LUMINANCE, np.float32).reshape(1, 1, 1, 3)
    return (images * weights).sum(-1, keepdims=True)


def _mean_grey(images: Array) -> Array:
    return _greyscale(images).mean((1, 2), keepdims=True)


def _blurred(images: Array) -> Array:
    """Averages 3x3 pixels, of which the middle one counts five times. The border stays."""
    height, width = images.shape[1:3]
    # Nine shifted copies of the interior add up to the sum of each 3x3 window.
    shifted_copies = (
        images[:, top : top + height - 2, left : left + width - 2] for top, left in np.ndindex(3, 3)
    )
    window_sum = sum(shifted_copies)
    interior = images[:, 1:-1, 1:-1]
    # The window has the middle pixel once already, and the weights add up to 8 + 5.
    blurred_interior = (window_sum + 4 * interior) / 13
    return images.at[:, 1:-1, 1:-1].set(blurred_interior)


def _enhancement(degrade: Callable[[Array], Array]) -> Recolouring:
    """Returns the operation that moves an image away from, or towards, its degraded version."""

    def enhance(images: Array, strength: Array) -> Array:
        return images + _MOST_ENHANCEMENT * strength * (images - degrade(images))

    return enhance


def _identity(images: Array, strength: Array) -> Array:
    return images


def _autocontrast(images: Array, strength: Array) -> Array:
    """Stretches each channel of each image to run from 0 to 1."""
    low = images.min((1, 2), keepdims=True)
    high = images.max((1, 2), keepdims=True)
    has_contrast = high > low
    stretched = (images - low) / jnp.maximum(high - low, 1e-6)
    return jnp.where(has_contrast, stretched, images)


def _equalize(images: Array, strength: Array) -> Array:
    """Spreads each channel's levels so that its histogram is flat."""

    def equalize_channel(levels: Array) -> Array:
        histogram = jnp.bincount(levels.ravel(), length=256)
        # As in Pillow, all pixels but the brightest are dealt out evenly over 255 levels.
        brightest_count = histogram[levels.max()]
        pixels_per_level = (levels.size - brightest_count) // 255
        # An old level's new one is its number of darker pixels, divided by `pixels_per_level`.
        half_level = pixels_per_level // 2  # Adding it makes that division round to nearest.
        pixels_up_to_level = histogram.cumsum()
        darker_plus_half = half_level + pixels_up_to_level - histogram
        new_level = darker_plus_half // jnp.maximum(pixels_per_level, 1)
        # A channel with too few pixels to deal out stays as it is.
        return jnp.where(pixels_per_level > 0, new_level[levels], levels) / 255

    equalize_image = jax.vmap(equalize_channel, in_axes=-1, out_axes=-1)
    return jax.vmap(equalize_image)(_as_bytes(images))


def _posterize(images: Array, strength: Array) -> Array:
    """Sets the lowest bits of each 8-bit value to zero."""
    dropped_bits = jnp.round(_MOST_DROPPED_BITS * abs(strength)).astype(int)
    high_bits = _as_bytes(images) >> dropped_bits
    return (high_bits << dropped_bits) / 255


def _solarize(images: Array, strength: Array) -> Array:
    """Inverts the values above a threshold, which falls from 1 to 0 as the strength grows."""
    return jnp.where(images > 1 - abs(strength), 1 - images, images)


RECOLOURINGS: dict[str, Recolouring] = {
    "identity": _identity,
    "autocontrast": _autocontrast,
    "equalize": _equalize,
    "posterize": _posterize,
    "solarize": _solarize,
    "color": _enhancement(_greyscale),
    "contrast": _enhancement(_mean_grey),
    "brightness": _enhancement(jnp.zeros_like),
    "sharpness": _enhancement(_blurred),
}
