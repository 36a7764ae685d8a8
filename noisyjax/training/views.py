"""Augmenting a batch. An augmented copy of a batch is called a view of it.

The usual view has what the recipe asks for. A method may also ask for a strong view, which adds
RandAugment and Cutout to images, and hides some features of other rows.
"""

import hashlib
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.inputs import Inputs, random_crop, random_flip, random_jitter, random_swap
from noisyjax.core.randaugment import cutout, randaugment
from noisyjax.core.seeds import StepStream, key_within_step
from noisyjax.errors import InputError
from noisyjax.training.recipe import Training

_NAMED = {"cutout": cutout, "randaugment": randaugment}
_HIDDEN_SHARE = 0.3  # The share of a row's features or ids that its strong view hides.


def view(
    training: Training,
    lane_jitter: Array | None,
    inputs: Inputs,
    x: Array,
    key: Array,
    *,
    strong: bool = False,
    takes_ids: bool = False,
) -> Array:
    """Augments the scaled batch `x`. Ids get their jitter later, after the embedding.

    A strong view's changes replace any augmentation that the recipe names, such as cutout.
    """
    crop_key, flip_key, _ = jax.random.split(key, 3)  # `make_batch` gives the network the third.
    if training.crop:
        black = inputs.scaled(jnp.zeros(x.shape[-1]))
        x = random_crop(crop_key, x, training.crop, fill=black)
    if training.flip:
        x = random_flip(flip_key, x)
    if callable(training.augment):
        user_key = key_within_step(key, StepStream.USER_AUGMENTATION)
        x = training.augment(user_key, x).astype(x.dtype)

    change_key = key_within_step(key, StepStream.STRONG_AUGMENTATION)
    if takes_ids:
        return random_swap(change_key, x, _HIDDEN_SHARE) if strong else x
    are_images = x.ndim == 4
    if strong and are_images:
        x = _change_pixels([randaugment, cutout], inputs, x, change_key)
    elif strong:
        is_kept = jax.random.bernoulli(change_key, 1 - _HIDDEN_SHARE, x.shape)
        x = x * is_kept  # A hidden feature becomes 0.
    elif isinstance(training.augment, str):
        x = _change_pixels([_NAMED[training.augment]], inputs, x, change_key)

    spread = jitter_spread(training, lane_jitter)
    if spread is not None:
        x = random_jitter(key_within_step(key, StepStream.JITTER), x, spread)
    return x


def jitter_spread(training: Training, lane_jitter: Array | None) -> Array | float | None:
    """Returns the run's own jitter, or else the recipe's, or None if there is to be none."""
    if lane_jitter is not None:
        return lane_jitter
    return None if training.jitter == 0 else training.jitter


def _change_pixels(
    changes: Sequence[Callable[[Array, Array], Array]], inputs: Inputs, x: Array, key: Array
) -> Array:
    """Applies each change to the scaled images `x`, as pixels from 0 to 1, and scales them back."""
    centre = jnp.broadcast_to(inputs.centre, x.shape)
    spread = jnp.broadcast_to(inputs.spread, x.shape)
    unscaled = x * spread + centre
    is_bytes = inputs.x.dtype == np.uint8  # Other images span the batch's own range of values.
    black = 0 if is_bytes else unscaled.min()
    white = 255 if is_bytes else unscaled.max()
    pixels = (unscaled - black) / jnp.maximum(white - black, 1e-30)
    pixels = pixels.clip(0, 1)
    keys = jax.random.split(key, len(changes))
    for change, change_key in zip(changes, keys, strict=True):
        pixels = change(change_key, pixels)
    return inputs.scaled(black + pixels * (white - black))


def augment_name(training: Training, row_shape: tuple[int, ...]) -> str | None:
    """Returns the augmentation's name or, for a user's function, a hash of what it computes.

    Refuses a function that fails on a batch, or that changes its shape.
    """
    augment = training.augment
    if not callable(augment):
        return augment
    x = jax.ShapeDtypeStruct((training.batch_rows, *row_shape), np.float32)
    try:
        # The lambda keeps the function's own name out of the hash.
        traced = jax.jit(lambda key, x: augment(key, x)).trace(jax.random.key(0), x)  # noqa: PLW0108
    except Exception as error:  # The user's code may raise anything.
        cause, _, _ = str(error).strip().partition("\n")
        raise InputError(
            f"augment(key, x) fails on a batch of shape {x.shape}. {type(error).__name__}: {cause}"
        ) from error
    result_shape = getattr(traced.out_info, "shape", None)
    if result_shape != x.shape:
        raise InputError(
            f"augment(key, x) must return x's shape {x.shape}, but gave {result_shape}."
        )
    program = traced.lower().as_text()
    digest = hashlib.sha256(program.encode()).hexdigest()[:16]
    return f"own augment {digest}"
