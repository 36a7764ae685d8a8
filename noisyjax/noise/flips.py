"""Noise that depends only on a row's true class, and so has a transition matrix.

A kind of noise is a matrix `flips[new, true]`, which says where the label of a corrupted row
goes. The noise level is the share of the rows that are corrupted, so the transition matrix is
Q = (1 - level) I + level flips.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

_SPARSE_TARGETS = 3
_ROWS_AT_ONCE = 1024  # A draw holds the logits of this many rows at a time.


def uniform(key: Array, classes: int) -> Array:
    """A label goes to any other class, with equal probability."""
    return (1 - jnp.eye(classes)) / (classes - 1)


def pair(key: Array, classes: int) -> Array:
    """A label goes to the next class."""
    return jnp.roll(jnp.eye(classes), 1, axis=0)


def next_biased(key: Array, classes: int) -> Array:
    """A label is drawn from all classes, and moves on to the next if it hits the true class."""
    to_each_other_class = 1 - jnp.eye(classes)
    to_next_class = pair(key, classes)  # So the next class is twice as likely as the others.
    return (to_each_other_class + to_next_class) / classes


def sparse(key: Array, classes: int) -> Array:
    """Each class has three random other classes to which its labels go, with random weights."""
    choice_key, weight_key = jax.random.split(key)
    is_diagonal = jnp.eye(classes, dtype=bool)
    # A column's targets are its lowest draws, so its own class is given the highest.
    draws = jax.random.uniform(choice_key, (classes, classes))
    draws = jnp.where(is_diagonal, jnp.inf, draws)
    rank_in_column = draws.argsort(0).argsort(0)  # The lowest draw of a column has rank 0.
    # With three classes or fewer, even the highest draw ranks low enough, and must be ruled out.
    is_target = (rank_in_column < _SPARSE_TARGETS) & ~is_diagonal
    log_weights = jax.random.normal(weight_key, (classes, classes))
    return jax.nn.softmax(log_weights, axis=0, where=is_target)


# Each function takes a key and the number of classes, and returns `flips[new, true]`, [K, K].
FLIPS: dict[str, Callable[[Array, int], Array]] = {
    "uniform": uniform,
    "next_biased": next_biased,
    "pair": pair,
    "sparse": sparse,
}
SYNONYMS = {"symmetric": "uniform", "asymmetric": "pair", "pairflip": "pair"}  # As papers say.
SEEDED = ("sparse",)  # The kinds that use their key.
SHIFTS = ("uniform", "next_biased", "pair")  # The kinds that `draw_by_shifting` can draw.


def at_level(flips: Array, level: float | Array) -> Array:
    """Returns the transition matrix Q = (1 - level) I + level flips."""
    return (1 - level) * jnp.eye(len(flips)) + level * flips


def draw_from_columns(key: Array, labels: Array, matrix: Array) -> Array:
    """Returns a new label for each of the `labels` [N], drawn from its column of the matrix."""

    def logits_of(label: Array) -> Array:
        return jnp.log(jnp.asarray(matrix)[:, label])

    return draw_by_row(key, logits_of, labels)


def draw_by_shifting(key: Array, labels: Array, kind: str, classes: int) -> Array:
    """Returns a wrong label for each of the `labels` [N], with no matrix: for very many classes."""
    # A label is shifted onwards by `least` to `most` classes, wrapping around.
    if kind == "pair":
        least, most = 1, 1
    elif kind == "next_biased":
        least, most = 0, classes - 1
    else:  # The kind is "uniform".
        least, most = 1, classes - 1
    shift = jax.random.randint(key, labels.shape, least, most + 1)
    return (labels + jnp.maximum(shift, 1)) % classes  # A shift of 0 moves on to the next class.


def draw_by_row(
    key: Array, logits_of: Callable[[Array], Array], items: Array, first_row: int = 0
) -> Array:
    """Draws a class for each of the `items` [N], from the logits [K] that `logits_of` gives it.

    Each row's key comes from its number, counted from `first_row`. So data that is drawn in parts
    gets the same labels as data that is drawn whole.
    """

    def draw(numbered: tuple[Array, Array]) -> Array:
        row, item = numbered
        return jax.random.categorical(jax.random.fold_in(key, row), logits_of(item))

    rows = first_row + jnp.arange(len(items))
    return jax.lax.map(draw, (rows, items), batch_size=_ROWS_AT_ONCE)


def replace_exactly(key: Array, labels: Array, replacements: Array, count: int | Array) -> Array:
    """Gives exactly `count` random rows their replacement in place of their label.

    Under one key, the rows that are chosen at a smaller count are among those at a larger one. So
    a curve over noise levels is not roughened by a fresh draw at each level.
    """
    random_rank = jax.random.permutation(key, len(labels))
    is_chosen = random_rank < count
    return jnp.where(is_chosen, replacements, labels)
