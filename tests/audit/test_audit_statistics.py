"""The audit's mathematics, against hand calculations and simulation."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from noisyjax import Dataset, run_audit
from noisyjax.audit.duplicates import Duplicates
from noisyjax.data.groups import assign_folds, identical_rows
from noisyjax.scoring import assumptions
from noisyjax.scoring.calibration import best_cut
from noisyjax.scoring.evidence import Predictions, beats_chance
from noisyjax.scoring.wrong_classes import label_odds, pool_members, unmix
from tests.conftest import ROOT


def test_the_odds_of_a_wrong_label(lopsided_q):
    # Label 1 has q = (0.3, 0.8, 0.35), so the joint is (0.15, 0.08, 0.14).
    found = label_odds(np.log([[0.5, 0.1, 0.4]]), np.array([1]), lopsided_q)
    assert np.exp(found.log_odds[0]) == pytest.approx(0.29 / 0.08, rel=1e-3)
    assert found.suggestion.tolist() == [0]


def test_unmixing_inverts_q(lopsided_q):
    p = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]], np.float32)
    np.testing.assert_allclose(unmix(p @ lopsided_q.T, lopsided_q), p, atol=0.01)


def drawn(p, seed):
    return (np.log(p + 1e-12) + np.random.default_rng(seed).gumbel(size=p.shape)).argmax(1)


LOGITS = 4 * np.random.default_rng(0).normal(size=(5000, 3))
TRUTH = drawn(softmax(LOGITS, 1), 1)


def pooled(labels, *logits):
    members = softmax(np.float32(logits), -1)
    return pool_members(Predictions(members, np.zeros(len(members), bool)), labels)


def test_the_pool_drops_a_useless_member_and_sharpens_a_timid_one(lopsided_q):
    y = drawn(lopsided_q.T[TRUTH], 2)
    pool = pooled(y, LOGITS / 2, LOGITS[::-1])
    assert abs(softmax(pool.logits, 1) - softmax(LOGITS, 1)).mean() < 0.02
    np.testing.assert_allclose(pool.q, lopsided_q, atol=0.04)


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_random_slips_are_counted_although_the_classes_overlap(share):
    y = drawn((np.eye(3) * (1 - 1.5 * share) + share / 2)[TRUTH], 2)
    guess = pooled(y, LOGITS / 2, LOGITS / 2).share
    assert guess == pytest.approx(np.mean(y != TRUTH), abs=0.015)


def test_chance_passes_for_skill_once_in_forty_times():
    random = np.random.default_rng(0)
    p = softmax(LOGITS[:200], 1)
    passed = [beats_chance(p, np.eye(3)[random.permutation(TRUTH[:200])]) for _ in range(2000)]
    assert np.mean(passed) == pytest.approx(0.025, abs=0.012)
    assert beats_chance(p, np.eye(3)[TRUTH[:200]])


def test_the_docs_list_every_constant_of_the_model():
    page = (ROOT / "docs/audit-method.md").read_text()
    listed = dict(re.findall(r"^\| `([A-Z_]+)` \| ([\d.]+) \|", page, re.MULTILINE))
    ours = {name: value for name, value in vars(assumptions).items() if name.isupper()}
    assert {name: float(value) for name, value in listed.items()} == ours and len(ours) <= 20


def test_the_cut_is_half_the_best_expected_f1():
    # Flagging the first two expects 1.7 hits of 2 flags and 1.8 errors.
    assert best_cut(np.array([0.1, 0.9, 0.8])) == pytest.approx(1.7 / 3.8)
    assert best_cut(np.full(100, 0.01)) == pytest.approx(0.2)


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
    assert any("typo" in warning for warning in data.task.label_warnings(data.y)) == typo


def test_the_doubt_of_your_own_model_counts_for_more_errors_if_it_has_read_a_text(no_forest):
    """The labels are drawn from the model's probabilities, sharpened, so that no slip shows."""
    random = np.random.default_rng(0)
    p = random.dirichlet(np.full(3, 0.2), 300)
    labels = random.multinomial(1, softmax(2 * np.log(p), axis=1)).argmax(axis=1)
    texts = [f"the sentence number {row} says something or other" for row in range(300)]
    on_text = run_audit(pd.DataFrame({"text": texts, "label": labels}), probabilities=p)
    on_table = run_audit(labels=labels, probabilities=p)
    assert on_text.summary["noise_rate"] > 1.5 * on_table.summary["noise_rate"] > 0
