"""Telling a model's own doubt from the annotators' that it has learned, by how embeddings cluster.

People err on some pictures more than on others, and a network learns which. It is then unsure of
rows that lie well inside their class. A linear discriminant models the embeddings and not the
labels, so it is unsure only where the classes overlap.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from noisyjax.audit.beliefs.estimators import WIDEST_ARRAY
from noisyjax.audit.scoring.evidence import (
    DOUBTFUL,
    Evidence,
    Pool,
    score_labels,
    shift_to,
    with_fitted_q,
)
from noisyjax.core.counts import pair_counts, posterior, shrunk_q
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.core.suspicion import improve_q
from noisyjax.data.dataset import Dataset
from noisyjax.data.groups import assign_folds
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.streamed import Stored, blocks

_WIDEST = 2048  # A fit solves a system of this size.
_FITTED_CELLS = 2**24  # Rows x the greater of features and classes.
_FOLDS = 5
_EM_STEPS = 3  # With more, the Gaussians follow the embeddings' shape and leave the classes.
_RIDGE = 0.1
_LEAST = 0.01  # Added to the discriminant's probabilities, whose tails are far too thin.
_CONFIRMED = (0.4, 0.6)  # The discriminant's weight fades as it confirms this share of the doubt.


def has_embeddings(data: Dataset) -> bool:
    """Whether the rows are embeddings of photos or a wide dense array, of up to 2,048 columns."""
    if data.columns or data.source.sparse is not None or data.x.ndim != 2:
        return False
    return (0 if data.source.encoding else WIDEST_ARRAY) < data.x.shape[1] <= _WIDEST


def score_with_clusters(pool: Pool, x: Stored, labels: np.ndarray, groups: np.ndarray) -> Evidence:
    """As `score_labels`, with a discriminant in the pool as far as it shows the doubt unfounded.

    Rows of one of the `groups` are copies, and are held out together.
    """
    evidence, known = score_labels(pool, labels), np.flatnonzero(labels != UNLABELLED)
    doubt = pool.doubt(labels)
    if not pool.informative or doubt <= DOUBTFUL[0]:
        return evidence
    clusters = _discriminant(pool.p, x, labels, assign_folds(groups, labels, _FOLDS, 0))
    confirmed = (1 - clusters[known, pool.p[known].argmax(-1)].mean()) / doubt
    weight = np.interp(doubt, DOUBTFUL, (0, 1)) * np.interp(confirmed, _CONFIRMED, (1, 0))
    if not weight:
        return evidence
    joint = pool.p * (clusters + _LEAST) ** np.float32(weight)
    joint /= joint.sum(-1, keepdims=True)
    joined = pool._replace(p=joint, q=_counted_q(joint[known], labels[known]))
    sharper = score_labels(with_fitted_q(joined, labels), labels)
    # Rows of one cluster need not share a true class. So the clusters may say which labels are
    # wrong, but not how many, and they make no suggestion sure.
    share = scipy.special.expit(evidence.log_odds[known]).mean()
    log_odds = sharper.log_odds + shift_to(sharper.log_odds[known], share)
    bounds = evidence.bounds[0], max(evidence.bounds[1], sharper.bounds[1])
    return sharper._replace(log_odds=log_odds, bounds=bounds).seconded_by(evidence)


def _counted_q(p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where EM starts. The pool's own Q lacks the noise that the pool has learned."""
    return np.asarray(shrunk_q(pair_counts(jnp.asarray(labels), p.argmax(-1), p.shape[-1])))


def _discriminant(
    start: np.ndarray, x: Stored, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """[N, K]: probabilities under a Gaussian for each true class, fitted to the other folds."""
    known = np.flatnonzero(labels != UNLABELLED)
    most = _FITTED_CELLS // max(x.shape[1], start.shape[1])
    some = np.sort(known[shuffled(0, Stream.ROWS, len(known))[:most]])
    rows, y, p = np.array(x[some], float), labels[some], start[some]
    centre, scale = rows.mean(0), np.where(np.ptp(rows, axis=0), rows.std(0), 1)
    rows = ((rows - centre) / scale).astype(np.float32)
    held = [folds[some] == fold for fold in range(_FOLDS)]
    squares = np.stack([rows[fold].T @ rows[fold] for fold in held])
    squares, q = squares.sum(0) - squares, _counted_q(p, y)
    for _ in range(_EM_STEPS):
        beliefs, q = np.asarray(jax.jit(posterior)(p, y, q)), jax.jit(improve_q)(p, y, q)
        planes = [
            _planes(rows, square, beliefs * ~fold[:, None])
            for fold, square in zip(held, squares, strict=True)
        ]
        p = _probabilities(rows, folds[some], planes)
    parts, first = [], 0
    for block in blocks(x):
        parts.append(_probabilities((block - centre) / scale, folds[first:][: len(block)], planes))
        first += len(block)
    return np.concatenate(parts)


def _planes(
    x: np.ndarray, square: np.ndarray, beliefs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights [D, K] and offsets [K] of the logits, for Gaussians of one covariance.

    A row that is left out has no `beliefs`, and `square` is the product x.T x over the others.
    """
    sizes, width = beliefs.sum(0, dtype=float) + 1e-3, x.shape[1]
    means = x.T @ beliefs / sizes
    within = (square - (means * sizes) @ means.T) / sizes.sum()
    ridge = (_RIDGE + width / sizes.sum()) * np.trace(within) / width  # Few rows need more.
    weights = np.linalg.solve(within + max(ridge, 1e-3) * np.eye(width), means)
    return weights, np.log(sizes) - np.sum(means * weights, 0) / 2


def _probabilities(
    x: np.ndarray, folds: np.ndarray, planes: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    p = np.zeros((len(x), len(planes[0][1])), np.float32)
    for fold, (weights, offsets) in enumerate(planes):
        p[folds == fold] = scipy.special.softmax(x[folds == fold] @ weights + offsets, -1)
    return p
