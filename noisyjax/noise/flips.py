"""Noise that moves a chosen share of the labels: by a matrix of flips, or by the features."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

_SPARSE_TARGETS = 3
_INSTANCE_SHARPNESS = 3.0  # The spread of a row's logits over the wrong classes.
_ROWS_AT_ONCE = 1024


def uniform(key: Array, classes: int) -> Array:
    """Any other class, equally."""
    return (1 - jnp.eye(classes)) / (classes - 1)


def pair(key: Array, classes: int) -> Array:
    """The next class."""
    return jnp.roll(jnp.eye(classes), 1, axis=0)


def next_biased(key: Array, classes: int) -> Array:
    """A draw from all classes, moved on by one if it hits the true class."""
    return (1 - jnp.eye(classes) + pair(key, classes)) / classes


def sparse(key: Array, classes: int) -> Array:
    """Three random other classes for each class, with random weights."""
    choice_key, weight_key = jax.random.split(key)
    own = jnp.eye(classes, dtype=bool)
    order = jnp.where(own, jnp.inf, jax.random.uniform(choice_key, own.shape))
    chosen = (order.argsort(0).argsort(0) < _SPARSE_TARGETS) & ~own
    return jax.nn.softmax(jax.random.normal(weight_key, own.shape), axis=0, where=chosen)


# Each returns `flips[new, true]`, [K, K]: where the label of a corrupted row goes.
FLIPS: dict[str, Callable[[Array, int], Array]] = {
    "uniform": uniform,
    "next_biased": next_biased,
    "pair": pair,
    "sparse": sparse,
}
# The range of how many classes on a label moves, where 0 stands for 1.
SHIFTS: dict[str, Callable[[int], tuple[int, int]]] = {
    "uniform": lambda classes: (1, classes),
    "next_biased": lambda classes: (0, classes),
    "pair": lambda classes: (1, 2),
}


def draw_without_matrix(key: Array, labels: Array, kind: str, classes: int) -> Array:
    """[N]: as `draw_from_flips`, for so many classes that no matrix is built."""
    low, high = SHIFTS[kind](classes)
    return (labels + jnp.maximum(jax.random.randint(key, labels.shape, low, high), 1)) % classes


def noise_matrix(flips: Array, level: float | Array) -> Array:
    """Q = (1 - level) I + level flips."""
    return (1 - level) * jnp.eye(len(flips)) + level * flips


def draw_from_flips(key: Array, labels: Array, flips: Array) -> Array:
    """[N]: for each row, a label drawn from its class's column of `flips`."""
    return _draw(key, lambda label: jnp.log(flips[:, label]), labels)


def draw_from_features(
    key: Array, labels: Array, classes: int, features: Callable[[Array], Array], first: int = 0
) -> Array:
    """[N]: for each row, a wrong label that a random projection of `features(row)` favours.

    The rows may be a part of a longer draw, which begins `first` rows earlier.
    """
    projection_key, draw_key = jax.random.split(key)
    size = jax.eval_shape(features, labels[0]).size
    projection = jax.random.normal(projection_key, (size, classes))

    def logits(row: Array) -> Array:
        scores = jax.nn.standardize(
            jnp.matmul(features(row).ravel(), projection, precision="highest")
        )
        return (_INSTANCE_SHARPNESS * scores).at[labels[row]].set(-jnp.inf)

    return _draw(draw_key, logits, jnp.arange(len(labels)), first)


def corrupt(key: Array, labels: Array, replacements: Array, count: int | Array) -> Array:
    """Swaps exactly `count` random entries for their replacements.

    Under one key, the entries swapped at a smaller count are among those at a larger one, so
    that a curve over levels is not roughened by a fresh draw at each.
    """
    return jnp.where(jax.random.permutation(key, len(labels)) < count, replacements, labels)


def _draw(key: Array, logits: Callable[[Array], Array], items: Array, first: int = 0) -> Array:
    def one(keyed: tuple[Array, Array]) -> Array:
        return jax.random.categorical(jax.random.fold_in(key, keyed[0]), logits(keyed[1]))

    return jax.lax.map(one, (first + jnp.arange(len(items)), items), batch_size=_ROWS_AT_ONCE)
