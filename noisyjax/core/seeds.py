"""All randomness, derived from a run's seed and never from its place in a grid."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Stream(enum.IntEnum):
    """The independent uses of one seed. Changing a number changes every result."""

    WEIGHTS = 0  # The network's first weights.
    STEPS = 1  # All that a training step draws. `StepStream` divides it further.
    BATCHES = 2  # The order of the rows in each epoch.
    ROWS = 3  # Which rows a run trains on.
    FLIPS = 4  # The matrix of a seeded kind of noise.
    REPLACEMENTS = 5  # The wrong label that each row would get.
    CORRUPTED = 6  # Which rows do get it.
    MIXING = 7  # How trusted and untrusted rows are interleaved.
    HOLD_OUT = 8  # Which rows are set aside, as for a test split.
    SAMPLE = 9  # The audit's random sample.
    METHOD = 10  # `RunInfo.key`.
    SPOT_CHECKS = 11  # The audit's spot checks of its suggestions.
    QUEUE_DRAWS = 12  # The rows that a review's queue draws at random.
    QUEUE_PATTERN = 13  # Where in that queue they come.


class StepStream(enum.IntEnum):
    """The independent uses of one step's key. Changing a number changes every result.

    The numbers begin at 3, because the key is also split in three: for the crop, for the flip and
    for the network's own random layers, such as dropout.
    """

    JITTER = 3
    METHOD = 4  # `Batch.key`.
    USER_AUGMENTATION = 5
    STRONG_AUGMENTATION = 6
    TRUSTED_BATCH = 7


def key_for(seed: Array | int, stream: Stream) -> Array:
    """Returns the JAX key of one of a seed's streams."""
    return jax.random.fold_in(jax.random.key(seed), stream.value)


def key_within_step(step_key: Array, stream: StepStream) -> Array:
    """Returns the JAX key of one of a step's streams."""
    return jax.random.fold_in(step_key, stream.value)


def shuffled(seed: int, stream: Stream, size: int, turn: int = 0) -> np.ndarray:
    """Returns a permutation of `range(size)`, from NumPy. Each `turn` gives another."""
    generator = np.random.default_rng([seed, stream.value, turn])
    return generator.permutation(size).astype(np.int32)


def mixup_share(key: Array, alpha: float | Array) -> Array:
    """Draws one number from Beta(alpha, alpha), in closed form.

    `jax.random.beta` repeats until a draw is accepted, and a GPU would report each try to the
    host. This transforms a Student's t with 2 alpha degrees of freedom, which Bailey's polar
    method (1994) draws from two uniform numbers.

    Args:
        key: A random key.
        alpha: Above 0. At 1 the share is uniform, and above that it gathers around a half.

    Returns:
        [], from 0 to 1.

    >>> print(f"{mixup_share(jax.random.key(0), 1e6):.2f}")
    0.50
    """
    u, v = jax.random.uniform(key, (2,))
    radius = jnp.sqrt(jnp.expm1(-jnp.log1p(-u) / alpha))  # sqrt((1 - u)^(-1 / alpha) - 1)
    scaled_t = radius * jnp.cos(2 * jnp.pi * v)  # Student's t over the root of its degrees.
    # sin(arctan(t)) is t / sqrt(1 + t^2), but stays finite when t overflows.
    return (1 + jnp.sin(jnp.arctan(scaled_t))) / 2
