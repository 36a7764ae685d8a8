"""Telling a model's own doubt from the annotators' that it has learned, by how embeddings cluster.

People err on some pictures more than on others, and a network learns which. It is then unsure of
rows that lie well inside their class. A linear discriminant models the embeddings and not the
labels, so it is unsure only where the classes overlap.
"""

import numpy as np
import scipy

from noisyjax.audit.estimators import WIDEST_ARRAY
from noisyjax.audit.evidence import DOUBTFUL, Evidence, Pool, score_labels, with_fitted_q
from noisyjax.audit.folds import assign_folds
from noisyjax.core.counts import pair_counts, posterior, shrunk_q
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.core.suspicion import improve_q
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.streamed import Stored, blocks

_WIDEST = 2048  # A fit solves a system of this size.
_FITTED_CELLS = 2**24  # Rows x the greater of features and classes.
_FOLDS = 5
_EM_STEPS = 3  # With more, the Gaussians follow the embeddings' shape and leave the classes.
_RIDGE = 0.1
_LEAST = 0.01  # Added to the discriminant's probabilities, whose tails are far too thin.
_CONFIRMED = (0.4, 0.6)  # The discriminant's say fades as it confirms this share of the doubt.


def has_embeddings(data: Dataset) -> bool:
    """Whether the rows are an encoder's embeddings of photos, or a dense array as wide as those."""
    if data.columns or data.source.sparse is not None or data.x.ndim != 2:
        return False
    return data.x.shape[1] <= _WIDEST and bool(
        data.source.encoding or data.x.shape[1] > WIDEST_ARRAY
    )


def score_with_clusters(pool: Pool, x: Stored, labels: np.ndarray) -> Evidence:
    """As `score_labels`, with a discriminant in the pool as far as it shows the doubt unfounded."""
    evidence, doubt = score_labels(pool, labels), 1 - pool.p.max(-1).mean()
    if not pool.informative or doubt <= DOUBTFUL[0]:
        return evidence
    p = _discriminant(pool, x, labels)
    errors = 1 - p[np.arange(len(p)), pool.p.argmax(-1)].mean()  # The pool's, if p is right.
    say = np.interp(doubt, DOUBTFUL, (0, 1)) * np.interp(errors / doubt, _CONFIRMED, (1, 0))
    if not say:
        return evidence
    joint = pool.p * (p + _LEAST) ** np.float32(say)
    joint /= joint.sum(-1, keepdims=True)
    sharper = score_labels(with_fitted_q(pool._replace(p=joint), labels), labels)
    ends = evidence.bounds + sharper.bounds  # Clusters can mislead, so both readings count.
    return sharper._replace(bounds=(min(ends), max(ends)))


def _discriminant(pool: Pool, x: Stored, labels: np.ndarray) -> np.ndarray:
    """[N, K]: probabilities under a Gaussian for each true class, fitted to the other folds."""
    folds = assign_folds(np.arange(len(labels)), labels, _FOLDS, 0)
    known = np.flatnonzero(labels != UNLABELLED)
    most = _FITTED_CELLS // max(x.shape[1], len(pool.q))
    some = np.sort(known[shuffled(0, Stream.ROWS, len(known))[:most]])
    rows = np.asarray(x[some], float)
    centre, scale = rows.mean(0), np.where(np.ptp(rows, axis=0), rows.std(0), 1)
    rows, y, p = (rows - centre) / scale, labels[some], pool.p[some]
    q = shrunk_q(pair_counts(y, p.argmax(-1), len(pool.q)))  # The pool's lacks the learned noise.
    for _ in range(_EM_STEPS):
        beliefs, q = np.asarray(posterior(p, y, q)), improve_q(p, y, q)
        others = (folds[some] != fold for fold in range(_FOLDS))
        planes = [_planes(rows[other], beliefs[other]) for other in others]
        p = _probabilities(rows, folds[some], planes)
    parts, first = [], 0
    for block in blocks(x):
        parts.append(_probabilities((block - centre) / scale, folds[first:][: len(block)], planes))
        first += len(block)
    return np.concatenate(parts)


def _planes(x: np.ndarray, beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights [D, K] and offsets [K] of the logits, for Gaussians of one covariance."""
    (rows, width), sizes = x.shape, beliefs.sum(0, dtype=float) + 1e-3
    means = x.T @ beliefs / sizes
    within = (x.T @ x - (means * sizes) @ means.T) / rows
    ridge = (_RIDGE + width / rows) * np.trace(within) / width + 1e-6  # Few rows need more.
    weights = np.linalg.solve(within + ridge * np.eye(width), means)
    return weights, np.log(sizes) - np.sum(means * weights, 0) / 2


def _probabilities(
    x: np.ndarray, folds: np.ndarray, planes: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    p = np.zeros((len(x), len(planes[0][1])), np.float32)
    for fold, (weights, offsets) in enumerate(planes):
        p[folds == fold] = scipy.special.softmax(x[folds == fold] @ weights + offsets, -1)
    return p
