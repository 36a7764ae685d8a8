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

# The sparsities that are tried, as shares of the least that makes a column of r vanish.
_SPARSITY_SHARES = (0.0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_FOLDS = 4


class Solution(NamedTuple):
    """What `solve_r` found. The status is data, because one lane of a `vmap` cannot raise."""

    r: Array  # [K, K], the minimiser. Its columns are not yet normalised.
    residual: Array  # [], the Frobenius norm of c_clean r - c_noisy.
    converged: Array  # [], whether the tolerance was met within the iterations allowed.


class Estimate(NamedTuple):
    """What `estimate_q` found."""

    q: Array  # [K, K], q[noisy, true].
    sparsity: Array  # [], the weight of the L1 term that did best on held-out counts.
    solution: Solution  # The solve at that sparsity, on all counts.


class _Fista(NamedTuple):
    """The state of the solver."""

    r: Array  # [K, K], the latest iterate.
    ahead: Array  # [K, K], that iterate plus its momentum, where the next gradient is taken.
    since_restart: Array  # [1, K], the iterations since each column's momentum was restarted.
    last_move: Array  # [], the largest change of an entry in the latest step.
    iteration: Array  # []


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
        tolerance: The change of an entry under which it has converged.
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
    offset = _matmul(c_clean.T, c_noisy) - sparsity  # The gradient at r is gram @ r - offset.
    rate = 1 / abs(gram).sum(1).max()  # A row sum bounds the largest eigenvalue.

    def is_unfinished(state: _Fista) -> Array:
        return (state.last_move > tolerance) & (state.iteration < max_iterations)

    def iterate(state: _Fista) -> _Fista:
        gradient = _matmul(gram, state.ahead) - offset
        r = jnp.maximum(state.ahead - rate * gradient, 0)
        uphill = state.ahead - r  # The reverse of the gradient step that led to r.
        # [1, K], whether each column's change from the previous iterate points partly uphill.
        is_uphill = jnp.sum(uphill * (r - state.r), axis=0, keepdims=True) > 0
        since_restart = jnp.where(is_uphill, 0, state.since_restart + 1)
        momentum = since_restart / (since_restart + 3)  # Nesterov's schedule, k / (k + 3).
        return _Fista(
            r=r,
            ahead=r + momentum * (r - state.r),
            since_restart=since_restart,
            last_move=abs(r - state.ahead).max(),
            iteration=state.iteration + 1,
        )

    zeros = jnp.zeros_like(offset)
    start = _Fista(
        r=zeros,
        ahead=zeros,
        since_restart=zeros[:1],
        last_move=jnp.array(jnp.inf, offset.dtype),
        iteration=jnp.array(0),
    )
    end = jax.lax.while_loop(is_unfinished, iterate, start)
    residual = jnp.linalg.norm(_matmul(c_clean, end.r) - c_noisy)
    return Solution(r=end.r, residual=residual, converged=end.last_move <= tolerance)


def estimate_q(
    clean_predictions: Array,
    clean_labels: Array,
    noisy_predictions: Array,
    noisy_labels: Array,
    classes: int,
) -> Estimate:
    """Estimates Q from one model's predicted classes on clean rows and on noisy rows.

    The model must have trained on neither, and every class must occur in `clean_labels`.
    `solve_r` finds r[true, noisy] = P(true | noisy) from its confusion matrices on both, with a
    sparsity that is chosen by four-fold cross-validation of the counts. Then, by Bayes' rule,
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
    clean_counts = _counts_by_fold(clean_predictions, clean_labels, classes)
    noisy_counts = _counts_by_fold(noisy_predictions, noisy_labels, classes)
    c_clean = normalise_columns(clean_counts.sum(0))
    c_noisy = normalise_columns(noisy_counts.sum(0))
    shares = jnp.array(_SPARSITY_SHARES)
    # [K], the least sparsity at which each column of r would be all zeros.
    vanishing_sparsity = _matmul(c_clean.T, c_noisy).max(0)
    sparsities = shares * vanishing_sparsity.min()

    def errors_on_fold(fold: tuple[Array, Array]) -> Array:
        """Returns the error of each sparsity on one fold, having solved on the other folds."""
        fold_clean, fold_noisy = fold
        train_clean = normalise_columns(clean_counts.sum(0) - fold_clean)
        train_noisy = normalise_columns(noisy_counts.sum(0) - fold_noisy)
        test_clean = normalise_columns(fold_clean)
        test_noisy = normalise_columns(fold_noisy)

        def error(sparsity: Array) -> Array:
            fold_solution = solve_r(train_clean, train_noisy, sparsity, tolerance=1e-5)
            r = normalise_columns(fold_solution.r)
            return jnp.sum((_matmul(test_clean, r) - test_noisy) ** 2)

        return jax.lax.map(error, sparsities)

    errors_by_fold = jax.lax.map(errors_on_fold, (clean_counts, noisy_counts))
    errors = errors_by_fold.sum(0)  # One for each sparsity.
    sparsity = sparsities[errors.argmin()]
    solution = solve_r(c_clean, c_noisy, sparsity)
    true_given_noisy = normalise_columns(solution.r).T  # [noisy, true], laid out as Q is.
    rows_per_label = noisy_counts.sum((0, 1))  # [noisy], over all folds and predictions.
    q = normalise_columns(true_given_noisy * rows_per_label[:, None])  # By Bayes' rule.
    return Estimate(q=q, sparsity=sparsity, solution=solution)


def _counts_by_fold(predictions: Array, labels: Array, classes: int) -> Array:
    """Returns counts [folds, K, K] of (prediction, label). Each label's rows are dealt evenly."""
    rank_by_label = jnp.argsort(jnp.argsort(labels))  # Each row's place, if sorted by label.
    fold_of_row = rank_by_label % _FOLDS

    def count(fold: Array) -> Array:
        return pair_counts(predictions, labels, classes, weights=fold_of_row == fold)

    return jax.vmap(count)(jnp.arange(_FOLDS))
