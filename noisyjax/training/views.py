"""The augmented views of a batch that a recipe asks for, and the strong one."""

import hashlib
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.inputs import Inputs, random_crop, random_flip, random_jitter, random_swap
from noisyjax.core.randaugment import cutout, randaugment
from noisyjax.errors import InputError
from noisyjax.training.recipe import Training

_NAMED = {"cutout": [cutout], "randaugment": [randaugment]}
_MASKED = 0.3  # The share of a row's features that its strong view hides.


def view(
    training: Training,
    jitter: Array | None,
    inputs: Inputs,
    x: Array,
    key: Array,
    strong: bool = False,
    takes_ids: bool = False,
) -> Array:
    """The scaled batch `x`, augmented. Ids get their jitter later, after the embedding."""
    crop_key, flip_key, _ = jax.random.split(key, 3)
    if training.crop:
        x = random_crop(crop_key, x, training.crop, inputs.scaled(jnp.zeros(x.shape[-1])))
    if training.flip:
        x = random_flip(flip_key, x)
    if callable(training.augment):
        x = training.augment(jax.random.fold_in(key, 5), x).astype(x.dtype)
    if takes_ids:
        return random_swap(jax.random.fold_in(key, 6), x, _MASKED) if strong else x
    if strong and x.ndim != 4:
        x = x * jax.random.bernoulli(jax.random.fold_in(key, 6), 1 - _MASKED, x.shape)
    elif changes := [randaugment, cutout] if strong else _NAMED.get(str(training.augment)):
        x = _on_pixels(changes, inputs, x, jax.random.fold_in(key, 6))
    spread = jitter_spread(training, jitter)
    return x if spread is None else random_jitter(jax.random.fold_in(key, 3), x, spread)


def jitter_spread(training: Training, own: Array | None) -> Array | float | None:
    """A run's `own` outranks the recipe's. None is no jitter."""
    return (training.jitter or None) if own is None else own


def augment_name(training: Training, shape: tuple[int, ...]) -> str | None:
    """A built-in name or, for a user's function, a hash that changes with what it computes."""
    if not callable(own := training.augment):
        return own
    x = jax.ShapeDtypeStruct((training.batch_size, *shape), np.float32)
    try:
        traced = jax.jit(lambda key, x: own(key, x)).trace(jax.random.key(0), x)
    except Exception as error:  # The user's code may raise anything.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"augment(key, x) fails on a batch of shape {x.shape}. {type(error).__name__}: {cause}"
        ) from error
    if (found := getattr(traced.out_info, "shape", None)) != x.shape:
        raise InputError(f"augment(key, x) must return x's shape {x.shape}, but gave {found}.")
    return f"own augment {hashlib.sha256(traced.lower().as_text().encode()).hexdigest()[:16]}"


def _on_pixels(
    changes: Sequence[Callable[[Array, Array], Array]], inputs: Inputs, x: Array, key: Array
) -> Array:
    """Bytes span 0 to 255. Of other images, the batch's own range stands for black to white."""
    centre, spread = (jnp.broadcast_to(v, x.shape) for v in (inputs.centre, inputs.spread))
    values = x * spread + centre
    black, white = (0, 255) if inputs.x.dtype == np.uint8 else (values.min(), values.max())
    pixels = ((values - black) / jnp.maximum(white - black, 1e-30)).clip(0, 1)
    for change, own in zip(changes, jax.random.split(key, len(changes)), strict=True):
        pixels = change(own, pixels)
    return inputs.scaled(black + pixels * (white - black))
