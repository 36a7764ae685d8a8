"""Q from a few clean rows: Sukhbaatar and Fergus's sparse solve (arXiv 1406.2080).

A model's predictions are counted against true labels on clean rows and against noisy labels on
noisy rows. With `r[true, noisy] = P(true | noisy)`, the two confusion matrices are tied by
`c_noisy = c_clean @ r`, and Bayes' rule turns r into Q.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import normalise_columns, pair_counts

_matmul = partial(jnp.matmul, precision="highest")  # Accelerators round float32 by default.

# The values of lambda tried, as shares of the one at which a column of r vanishes.
_SHARES = (0.0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_FOLDS = 4


class Solution(NamedTuple):
    """What `solve_r` found. The status is data, because one lane of a `vmap` cannot raise."""

    r: Array  # [K, K], the minimiser. Its columns are not yet normalised.
    residual: Array  # [], the Frobenius norm of c_clean r - c_noisy.
    converged: Array  # [], whether the tolerance was met within the iterations allowed.


class Estimate(NamedTuple):
    """What `estimate_q` found."""

    q: Array  # [K, K], q[noisy, true].
    sparsity: Array  # [], the lambda that did best on held-out counts.
    solution: Solution  # The solve at that lambda, on all counts.


def solve_r(
    c_clean: Array,
    c_noisy: Array,
    sparsity: float | Array = 0.0,
    tolerance: float = 1e-6,
    max_iterations: int = 5000,
) -> Solution:
    """Minimises 1/2 ||c_clean r - c_noisy||^2 + sparsity ||r||_1 over r >= 0.

    The method is FISTA (Beck and Teboulle 2009), with each column's momentum restarted when it
    points uphill. It stops once a projected gradient step moves no entry by `tolerance`.

    Args:
        c_clean: [K, K], a model's confusion c[predicted, true] on clean rows.
        c_noisy: [K, K], its confusion c[predicted, noisy] on noisy rows.
        sparsity: The weight of the L1 term.
        tolerance: See above.
        max_iterations: After so many it gives up, and says so.

    Returns:
        r[true, noisy], with its residual and whether it converged.

    >>> c_clean = jnp.array([[0.8, 0.4], [0.2, 0.6]])
    >>> r = jnp.array([[0.75, 0.0], [0.25, 1.0]])
    >>> print(solve_r(c_clean, c_clean @ r).r.round(2))
    [[0.75 0.  ]
     [0.25 1.  ]]
    """
    gram = _matmul(c_clean.T, c_clean)
    pull = _matmul(c_clean.T, c_noisy) - sparsity
    rate = 1 / abs(gram).sum(1).max()  # A row sum bounds the largest eigenvalue.
    Carry = tuple[Array, Array, Array, Array, Array]

    def unfinished(carry: Carry) -> Array:
        *_, moved, iteration = carry
        return (moved > tolerance) & (iteration < max_iterations)

    def iterate(carry: Carry) -> Carry:
        last, ahead, age, _, iteration = carry
        r = jnp.maximum(ahead - rate * (_matmul(gram, ahead) - pull), 0)
        uphill = jnp.sum((ahead - r) * (r - last), axis=0, keepdims=True) > 0
        age = jnp.where(uphill, 0, age + 1)
        return r, r + age / (age + 3) * (r - last), age, abs(r - ahead).max(), iteration + 1

    zeros = jnp.zeros_like(pull)
    start = (zeros, zeros, zeros[:1], jnp.array(jnp.inf, pull.dtype), jnp.array(0))
    r, _, _, moved, _ = jax.lax.while_loop(unfinished, iterate, start)
    return Solution(r, jnp.linalg.norm(_matmul(c_clean, r) - c_noisy), moved <= tolerance)


def estimate_q(
    clean_predictions: Array,
    clean_labels: Array,
    noisy_predictions: Array,
    noisy_labels: Array,
    classes: int,
) -> Estimate:
    """Estimates Q from one model's predicted classes on clean rows and on noisy rows.

    The model must have trained on neither, and every class must occur in `clean_labels`.
    Lambda is chosen by four-fold cross-validation of the counts. Then, by Bayes' rule,
    q[j, i] is proportional to r[i, j] P(noisy label j).

    Args:
        clean_predictions: [n], the model's classes for the clean rows.
        clean_labels: [n], their true labels.
        noisy_predictions: [N], its classes for the noisy rows.
        noisy_labels: [N], their labels.
        classes: K.

    Returns:
        The transition matrix q[noisy, true], and the solve behind it.

    >>> true = jnp.arange(400) // 200
    >>> noisy = true.at[:50].set(1)
    >>> print(estimate_q(true, true, true, noisy, classes=2).q.round(2))
    [[0.75 0.  ]
     [0.25 1.  ]]
    """
    clean = _fold_counts(clean_predictions, clean_labels, classes)
    noisy = _fold_counts(noisy_predictions, noisy_labels, classes)
    c_clean, c_noisy = normalise_columns(clean.sum(0)), normalise_columns(noisy.sum(0))
    candidates = jnp.array(_SHARES) * _matmul(c_clean.T, c_noisy).max(0).min()

    def misfits(held_out: tuple[Array, Array]) -> Array:
        kept_clean = normalise_columns(clean.sum(0) - held_out[0])
        kept_noisy = normalise_columns(noisy.sum(0) - held_out[1])
        held_clean, held_noisy = map(normalise_columns, held_out)

        def misfit(sparsity: Array) -> Array:
            r = normalise_columns(solve_r(kept_clean, kept_noisy, sparsity, tolerance=1e-5).r)
            return jnp.sum((_matmul(held_clean, r) - held_noisy) ** 2)

        return jax.lax.map(misfit, candidates)

    sparsity = candidates[jax.lax.map(misfits, (clean, noisy)).sum(0).argmin()]
    solution = solve_r(c_clean, c_noisy, sparsity)
    joint = normalise_columns(solution.r).T * noisy.sum((0, 1))[:, None]
    return Estimate(normalise_columns(joint), sparsity, solution)


def _fold_counts(predictions: Array, labels: Array, classes: int) -> Array:
    """[folds, K, K]: counts of (prediction, label), each label's rows dealt round the folds."""
    folds = jnp.argsort(jnp.argsort(labels)) % _FOLDS
    count = partial(pair_counts, predictions, labels, classes)
    return jax.vmap(lambda fold: count(folds == fold))(jnp.arange(_FOLDS))
