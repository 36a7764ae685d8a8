"""`noise_matrix` and `corrupt`: label noise as two pure functions, for a user's own program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.noise.flips import FLIPS, SEEDED, SYNONYMS, at_level, draw_from_columns
from noisyjax.noise.published import MAPS, published_flips

_KINDS_WITHOUT_MATRIX = ("instance", "part_dependent", "outside")
_SUM_TOLERANCE = 0.02  # A matrix may be typed with two decimals.


def noise_matrix(kind: str, level: ArrayLike, classes: int, *, key: Array | None = None) -> Array:
    """Returns the transition matrix of a kind of noise: Q = (1 - level) I + level flips.

    `flips[new, true]` says where the label of a corrupted row goes. The level and the key may be
    traced, so `jax.vmap` gives a matrix for each of many levels.

    Args:
        kind: `uniform`, `pair`, `next_biased` or `sparse`. Or one of the maps of Patrini et al.
            (2017): `cifar_asymmetric`, `mnist_asymmetric` or `superclass`, for which the classes
            are numbered as in CIFAR-10, MNIST or CIFAR-100.
        level: [], the share of the rows that are corrupted, from 0 to 1.
        classes: K, the number of classes.
        key: A random key, from which `sparse` draws its flips. The other kinds need none.

    Returns:
        [K, K], `q[noisy, true] = P(noisy label | true label)`. Its columns sum to 1.

    >>> print(noise_matrix("pair", 0.25, classes=3))
    [[0.75 0.   0.25]
     [0.25 0.75 0.  ]
     [0.   0.25 0.75]]
    """
    if kind in _KINDS_WITHOUT_MATRIX:
        raise InputError(f"The noise {kind} depends on the features, so it has no matrix.")
    check_choice("noise", kind, [*FLIPS, *MAPS], SYNONYMS)  # A synonym is refused with a hint.
    classes = check_int("classes", classes, low=2)
    if np.ndim(level) != 0:
        raise InputError(
            f"level must be one number, but has shape {np.shape(level)}. For several, use jax.vmap."
        )
    if not _is_traced(level):
        check_float("level", np.asarray(level).item(), low=0, high=1)
    if kind in SEEDED and key is None:
        raise InputError(f"The noise {kind} is drawn at random. Give it key=jax.random.key(seed).")

    if kind in MAPS:
        class_names = [str(number) for number in range(classes)]
        flips = jnp.asarray(published_flips(kind, class_names))
    else:
        if key is None:
            key = jax.random.key(0)  # This kind ignores its key.
        flips = FLIPS[kind](key, classes)
    return at_level(flips, jnp.asarray(level))


def corrupt(key: Array, true_labels: ArrayLike, q: ArrayLike) -> Array:
    """Draws a noisy label for each row, independently, from its true class's column of Q.

    Under one key and one kind of noise, a row that is wrong at one level has the same wrong label
    at every higher level. So a curve over levels is not roughened by a fresh draw at each.

    Arrays that are not traced are checked. Traced ones cannot be.

    Args:
        key: A random key.
        true_labels: [N], integers from 0 to K - 1.
        q: [K, K], the transition matrix q[noisy, true], such as `noise_matrix` returns.

    Returns:
        [N], the noisy labels.

    >>> q = noise_matrix("pair", 0.4, classes=3)
    >>> labels = corrupt(jax.random.key(0), jnp.zeros(10_000, int), q)
    >>> print(np.round(np.bincount(labels, minlength=3) / 10_000, 1))
    [0.6 0.4 0. ]
    """
    _check_matrix(q)
    check_labels("true_labels", true_labels, classes=np.shape(q)[0])
    return draw_from_columns(key, jnp.asarray(true_labels), jnp.asarray(q, float))


def check_labels(name: str, labels: Any, classes: int) -> None:
    """Refuses labels that are not class numbers [N]. JAX would clip them without a word."""
    if not _is_traced(labels):
        labels = np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":  # Signed or unsigned integers.
        raise InputError(
            f"{name} must hold one integer for each row, but is {labels.dtype} of shape "
            f"{labels.shape}."
        )
    if _is_traced(labels) or labels.size == 0:
        return
    if labels.min() < 0 or labels.max() >= classes:
        raise InputError(
            f"With {classes} classes, {name} must run from 0 to {classes - 1}, but they run from "
            f"{labels.min()} to {labels.max()}."
        )


def _check_matrix(q: Any) -> None:
    shape = np.shape(q)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"q must be a square matrix, but has shape {shape}.")
    if _is_traced(q):
        return
    q = np.asarray(q, float)
    if q.min() >= 0 and np.allclose(q.sum(0), 1, atol=_SUM_TOLERANCE):
        return
    message = "q[noisy, true] must hold probabilities, in columns that sum to 1."
    if np.allclose(q.sum(1), 1, atol=_SUM_TOLERANCE) and q.min() >= 0:
        message += " Its rows do, so give q.T."
    raise InputError(message)


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)
