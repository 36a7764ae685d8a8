"""The discriminant that joins a doubtful pool on embeddings."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import average_precision_score

import noisyjax
from noisyjax.audit.beliefs.crossfit import CrossFit, Members
from noisyjax.audit.scoring import clusters
from noisyjax.audit.scoring.evidence import Pool, score_labels
from noisyjax.data import streamed

ROWS, CLASSES, WIDTH = 3000, 4, 130
TRUTH = np.arange(ROWS) % CLASSES
GROUPS = np.arange(ROWS)
FAINT_NOISE = 0.96 * np.eye(CLASSES, dtype=np.float32) + 0.01


def embeddings(apart):
    """Unit Gaussians, each class `apart` along an axis of its own."""
    x = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    x[np.arange(ROWS), TRUTH] += apart
    return x


def drawn(p):
    return (p.cumsum(1) < np.random.default_rng(1).random((ROWS, 1))).sum(1).clip(max=CLASSES - 1)


def misjudged(erring, worst=None):
    """Distinct classes, with annotators who err so often on one kind of picture. p knows it."""
    x = embeddings(6)
    erring = np.where(x[:, -1:] > 1.3, worst or erring, erring) * (x[:, -1:] > -0.5)
    p = (1 - erring) * np.eye(CLASSES)[TRUTH] + erring * np.eye(CLASSES)[TRUTH ^ 1]
    return x, drawn(p), (0.999 * p + 0.001 / CLASSES).astype(np.float32)


def ranking(evidence, y):
    return average_precision_score((y != TRUTH)[y >= 0], evidence.log_odds[y >= 0])


def is_left_alone(pool, x, groups):
    found = clusters.score_with_clusters(pool, x, TRUTH, groups)
    return np.array_equal(found.log_odds, score_labels(pool, TRUTH).log_odds)


def test_errors_that_the_pool_took_for_doubt_are_ranked_first(monkeypatch):
    x, y, p = misjudged(0.35, 0.65)
    pool, wrong = Pool(p, FAINT_NOISE, True, None), y != TRUTH
    monkeypatch.setattr(streamed, "_BLOCK_BYTES", 2**17)  # Many blocks,
    monkeypatch.setattr(clusters, "_FITTED_CELLS", 2000 * WIDTH)  # and a fit to a sample.
    alone, joined = score_labels(pool, y), clusters.score_with_clusters(pool, x, y, GROUPS)
    assert ranking(alone, y) < 0.9 and ranking(joined, y) > 0.98
    assert np.all(joined.rival[wrong] == TRUTH[wrong])
    assert joined.bounds[0] == alone.bounds[0] < wrong.mean() < joined.bounds[1]


def test_clusters_flag_no_right_label_of_an_uncertain_outcome(monkeypatch):
    x, y, p = misjudged(0.45)  # Here y is right: within a cluster, the outcome is left to chance.
    monkeypatch.setattr(CrossFit, "train", lambda *_: Members(p[None], np.zeros(1, bool)))
    summary = noisyjax.run_audit(x, y, progress=False).summary
    assert summary["flagged"] < 0.005 * ROWS and summary["changes"]["model"] == 0
    assert summary["undetermined"]


def test_unlabelled_rows_of_no_class_and_constant_features_do_no_harm():
    x, y, p = misjudged(0.35, 0.65)
    stray = np.arange(ROWS) % 5 < 2
    x[stray, :CLASSES], y[stray], p[stray], x[:, 9] = 0, -1, [0.97, 0.01, 0.01, 0.01], 0.1
    found = clusters.score_with_clusters(Pool(p, FAINT_NOISE, True, None), x, y, GROUPS)
    assert ranking(found, y) > 0.98


def test_doubt_about_classes_that_overlap_is_left_alone():
    x = embeddings(2)
    pool = Pool(softmax(2 * x[:, :CLASSES], -1), FAINT_NOISE, True, None)  # Bayes' rule.
    assert 1 - pool.p.max(-1).mean() > 0.15 and is_left_alone(pool, x, GROUPS)


def test_copies_of_a_row_are_no_cluster():
    groups = np.arange(ROWS) % 40
    pool = Pool(0.6 * np.eye(CLASSES, dtype=np.float32)[TRUTH] + 0.1, FAINT_NOISE, True, None)
    x = embeddings(0)[groups]
    assert is_left_alone(pool, x, groups) and not is_left_alone(pool, x, GROUPS)


def test_the_discriminant_is_scikit_learns():
    x, y = embeddings(2)[:, :6].astype(float), np.minimum(TRUTH, 2)
    ridge = 0.1 + 6 / ROWS  # Shrinking mixes where a ridge adds, which only rescales the weights.
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=ridge / (1 + ridge)).fit(x, y)
    weights, offsets = clusters._planes(x, x.T @ x, np.eye(3)[y])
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
