"""Noise that moves a chosen share of the labels: by a matrix of flips, or by the features."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.errors import InputError, listing

_SPARSE_TARGETS = 3
_INSTANCE_SHARPNESS = 3.0  # The spread of a row's logits over the wrong classes.
_ROWS_AT_ONCE = 1024
_CIFAR = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_CIFAR_MOVES = {
    "truck": "automobile",
    "bird": "airplane",
    "deer": "horse",
    "cat": "dog",
    "dog": "cat",
}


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


def cifar_asymmetric(classes: Sequence[str]) -> np.ndarray:
    """Patrini et al. 2017: five of CIFAR-10's classes move to one that is like them.

    The other five stay, so a level is the share moved within those five classes.
    """
    names = [name.casefold() for name in classes]
    names = list(_CIFAR) if names == list("0123456789") else names
    if sorted(names) != sorted(_CIFAR):
        raise InputError(
            "cifar_asymmetric needs CIFAR-10's classes, by name or as 0 to 9, but the data has "
            f"{listing(classes)}. Give a matrix for other classes."
        )
    targets = [names.index(_CIFAR_MOVES.get(name, name)) for name in names]
    return np.eye(len(names), dtype=np.float32)[:, targets]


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
