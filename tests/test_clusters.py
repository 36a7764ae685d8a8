"""The discriminant that joins a doubtful pool on embeddings."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import noisyjax
from noisyjax.audit import clusters
from noisyjax.audit.evidence import Pool, score_labels
from noisyjax.data import streamed

ROWS, CLASSES, WIDTH = 3000, 4, 130
TRUTH = np.arange(ROWS) % CLASSES
FAINT_NOISE = 0.96 * np.eye(CLASSES, dtype=np.float32) + 0.01


def embeddings(apart):
    """Unit Gaussians, each class `apart` along an axis of its own."""
    x = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    x[np.arange(ROWS), TRUTH] += apart
    return x


def drawn(p):
    return (p.cumsum(1) < np.random.default_rng(1).random((ROWS, 1))).sum(1).clip(max=CLASSES - 1)


@pytest.fixture(scope="module")
def misjudged():
    """Distinct classes, and annotators who err up to 45% of the time on one kind of picture."""
    x = embeddings(6)
    erring = 0.45 * (x[:, -1:] > -0.5)
    p = (1 - erring) * np.eye(CLASSES)[TRUTH] + erring * np.eye(CLASSES)[TRUTH ^ 1]
    return x, drawn(p), (0.999 * p + 0.001 / CLASSES).astype(np.float32)


def test_errors_that_the_pool_took_for_doubt_are_found(misjudged, monkeypatch):
    x, y, p = misjudged
    pool, wrong = Pool(p, FAINT_NOISE, True, None), y != TRUTH
    monkeypatch.setattr(streamed, "_BLOCK_BYTES", 2**17)  # So that the rows come in many blocks.
    alone, joined = score_labels(pool, y), clusters.score_with_clusters(pool, x, y)
    assert np.mean((alone.log_odds > 0) != wrong) > 0.05
    assert np.mean((joined.log_odds > 0) != wrong) < 0.005
    assert np.all(joined.rival[wrong] == TRUTH[wrong])
    assert joined.bounds[0] <= alone.bounds[0] < wrong.mean() < alone.bounds[1] <= joined.bounds[1]


def test_unlabelled_rows_and_constant_features_change_little(misjudged):
    x, y, p = misjudged
    x, known = np.where(np.arange(WIDTH) == 9, np.float32(0.1), x), np.arange(ROWS) % 3 > 0
    found = clusters.score_with_clusters(
        Pool(p, FAINT_NOISE, True, None), x, np.where(known, y, -1)
    )
    assert np.mean(((found.log_odds > 0) != (y != TRUTH))[known]) < 0.005
    assert np.mean(found.top_two.classes[:, 0] == TRUTH) > 0.995


def test_doubt_about_classes_that_overlap_is_left_alone():
    x = embeddings(2)
    pool = Pool(softmax(2 * x[:, :CLASSES], -1), FAINT_NOISE, True, None)  # Bayes' rule.
    assert 1 - pool.p.max(-1).mean() > 0.15
    np.testing.assert_array_equal(
        clusters.score_with_clusters(pool, x, TRUTH).log_odds, score_labels(pool, TRUTH).log_odds
    )


def test_the_discriminant_is_scikit_learns():
    x, y = embeddings(2)[:, :6].astype(float), np.minimum(TRUTH, 2)
    ridge = 0.1 + 6 / ROWS  # Shrinking mixes where a ridge adds, which only rescales the weights.
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=ridge / (1 + ridge)).fit(x, y)
    weights, offsets = clusters._planes(x, np.eye(3)[y])
    np.testing.assert_allclose((1 + ridge) * weights.T, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(
        (1 + ridge) * (offsets - np.log(np.bincount(y))),
        theirs.intercept_ - np.log(theirs.priors_),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("shape", "expected"), [((128,), False), ((129,), True), ((2049,), False), ((16, 16, 3), False)]
)
def test_which_arrays_count_as_embeddings(shape, expected):
    x = np.random.default_rng(0).random((8, *shape), np.float32)
    assert clusters.has_embeddings(noisyjax.Dataset.from_arrays(x, TRUTH[:8])) == expected
