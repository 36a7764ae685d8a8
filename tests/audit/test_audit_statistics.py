"""The audit's mathematics, against hand calculations and simulation."""

import numpy as np
import pytest
from scipy.special import expit

from noisyjax import Dataset
from noisyjax.audit.beliefs.duplicates import Duplicates
from noisyjax.audit.cautions import about_the_classes
from noisyjax.audit.scoring.calibration import Predictors, best_cut, calibrated, share_interval
from noisyjax.core.suspicion import fit_pool, resemblance, suspicion, unmix
from noisyjax.data.groups import assign_folds, identical_rows


def test_the_odds_of_a_wrong_label(lopsided_q):
    # Label 1 has q = (0.3, 0.8, 0.35), so the joint is (0.15, 0.08, 0.14).
    found = suspicion(np.array([[0.5, 0.1, 0.4]]), np.array([1]), lopsided_q)
    assert np.exp(found.log_odds[0]) == pytest.approx(0.29 / 0.08, rel=1e-3)
    assert found.rival.tolist() == [0]


def test_unmixing_inverts_q(lopsided_q):
    p = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]], np.float32)
    np.testing.assert_allclose(unmix(p @ lopsided_q.T, lopsided_q), p, atol=0.01)


def test_the_pool_drops_a_useless_member_and_sharpens_a_timid_one(lopsided_q):
    random = np.random.default_rng(0)
    logits = 4 * random.normal(size=(8000, 3))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    y = (np.log(lopsided_q.T[truth] + 1e-9) + random.gumbel(size=logits.shape)).argmax(1)
    members = np.exp([logits / 2, random.normal(size=logits.shape)])
    weights = fit_pool(members / members.sum(-1, keepdims=True), y, lopsided_q)
    assert weights.tolist() == [pytest.approx(2, abs=0.3), pytest.approx(0, abs=0.1)]


def test_a_few_hundred_rows_do_not_soften_the_pool():
    """These labels fit a weight of 0.5 with no noise as well as one of 2 with much."""
    truth = np.arange(200) % 2
    y = np.where(np.arange(200) < 50, 1 - truth, truth)
    members = np.array([[0.9, 0.1], [0.1, 0.9]])[truth][None]
    assert fit_pool(members, y, np.array([[0.9, 0.1], [0.1, 0.9]]))[0] == pytest.approx(2, abs=0.1)


def test_only_noise_between_lookalikes_resembles_the_model():
    swap = np.eye(6)[[1, 0, 3, 2, 5, 4]]
    p = 0.8 * np.eye(6) + 0.2 * swap
    assert resemblance(p, 0.9 * np.eye(6) + 0.1 * swap) == pytest.approx(1, abs=1e-4)
    assert resemblance(p, 0.9 * np.eye(6) + 0.1 * np.roll(np.eye(6), 3, 0)) == 0
    assert resemblance(p, np.eye(6)) == 0


def test_the_cut_is_half_the_best_expected_f1():
    # Flagging the first two expects 1.7 hits of 2 flags and 1.8 errors.
    assert best_cut(np.array([0.1, 0.9, 0.8])) == pytest.approx(1.7 / 3.8)
    assert best_cut(np.full(100, 0.01)) == pytest.approx(1 / 3)


def miscalibrated(rows, centre, spread):
    """Scores whose odds are e^1.5 times too low, and the truth."""
    random = np.random.default_rng(0)
    odds = centre + spread * random.normal(size=rows)
    features = np.column_stack([np.ones(rows), odds / 4, random.normal(size=(rows, 3))])
    return Predictors(odds - 1.5, features), random.random(rows) < expit(odds)


def test_verified_rows_calibrate_the_odds():
    predictors, wrong = miscalibrated(5000, -2, 2)
    fitted = expit(calibrated(predictors, np.arange(1000), wrong[:1000]))
    assert expit(predictors.log_odds).mean() < wrong.mean() / 2
    assert fitted.mean() == pytest.approx(wrong.mean(), abs=0.02)


@pytest.mark.parametrize(("centre", "spread"), [(-3, 3), (-6, 1), (-30, 40)])
def test_the_interval_covers_and_beats_the_rows_alone(centre, spread):
    predictors, wrong = miscalibrated(5000, centre, spread)
    random, covered, widths = np.random.default_rng(1), [], []
    for _ in range(150):
        rows = random.choice(5000, 300, replace=False)
        _, low, high = share_interval(predictors, rows, wrong[rows])
        covered.append(low <= wrong.mean() <= high)
        wilson = 2 * 1.96 * np.sqrt(300 * wrong[rows].var() + 1.96**2 / 4) / (300 + 1.96**2)
        widths.append((high - low) / wilson)
    assert np.mean(covered) >= 0.92 and np.mean(widths) < 1


def test_verifying_every_row_gives_the_exact_share():
    predictors, wrong = miscalibrated(50, 0, 1)
    assert share_interval(predictors, np.arange(50), wrong) == pytest.approx([wrong.mean()] * 3)


def test_folds_keep_twins_together_and_classes_even():
    x = np.array([*range(40), -0.0, 7])[:, None]
    labels = np.array([0] * 30 + [1] * 10 + [-1, 1])
    groups = identical_rows(x)
    folds = assign_folds(groups, labels, 5, 0)
    assert (folds[40], folds[41]) == (folds[0], folds[7])
    assert np.flatnonzero(Duplicates.exact(groups).conflicts(labels)).tolist() == [7, 41]
    assert np.bincount(folds[:40]).tolist() == [8] * 5
    assert set(np.bincount(folds[30:40])) <= {1, 2, 3}


@pytest.mark.parametrize(
    ("common", "rare", "typo"),
    [
        ("setosa", "setsoa", True),
        ("big fern", "big_fern", True),
        ("class_1", "class_2", False),
        ("a", "b", False),
        ("female", "male", False),
        ("type a", "type b", False),
    ],
)
def test_typos_are_told_from_similar_names(common, rare, typo):
    data = Dataset.from_arrays(np.zeros(60), [common] * 50 + [rare] * 10)
    assert any("typo" in warning for warning in about_the_classes(data)) == typo
