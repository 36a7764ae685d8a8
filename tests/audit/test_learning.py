"""Checked rows teach the audit, its queue measures as it repairs, and it says how far it is."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from noisyjax import run_audit
from noisyjax.audit.progress import Progress
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.learning import regression
from noisyjax.scoring.learning.errors import ErrorModel
from noisyjax.scoring.learning.teaching import CheckedRows, as_prior
from noisyjax.scoring.queue import by_instructiveness
from noisyjax.scoring.sequential import Draws, draw, error_bounds

pytestmark = pytest.mark.usefixtures("no_forest")
ROWS = 1500
X = np.random.default_rng(0).normal(size=(ROWS, 4))
TRUTH = X[:, :3].argmax(1)
IN_REGION = X[:, 3] > 0.8  # A fifth of the rows, on which the labeller has a habit.


def review(options, answers, rounds=5, size=30):
    """Returns the audit after a truthful person has gone down its queue."""
    result, checked = run_audit(**options), []
    for _ in range(rounds):
        rows = result.next_rows(size)
        checked.append(rows[["id", "sample"]].assign(label=np.asarray(answers)[rows.index]))
        result = run_audit(**options, verified=checked)
    return result


def habit_in_classes():
    given = np.where(IN_REGION, 0, TRUTH)
    logits = 3 * np.eye(3)[given] + np.random.default_rng(1).normal(size=(ROWS, 3))
    probabilities = softmax(logits, axis=1)
    return {"data": X, "labels": given, "probabilities": probabilities}, TRUTH, given != TRUTH


def habit_in_tags():
    truth = X[:, :3] > 0
    given = truth.copy()
    given[IN_REGION, 1] = True
    names = np.array(["a", "b", "c"])
    frame = pd.DataFrame(X).assign(label=[names[row].tolist() for row in given])
    probabilities = pd.DataFrame(
        expit(4 * given - 2 + np.random.default_rng(1).normal(size=(ROWS, 3)) / 4), columns=names
    )
    answers = [";".join(names[row]) or "(no tags)" for row in truth]
    return {"data": frame, "probabilities": probabilities}, answers, (given != truth).any(1)


def habit_in_numbers():
    truth = (50 + 10 * X[:, 0]).round(1)
    given = (truth + 8 * IN_REGION).round(1)
    predictions = given + np.random.default_rng(1).normal(size=ROWS)
    return {"data": X, "labels": given, "probabilities": predictions}, truth, IN_REGION


def habit_in_votes():
    options, _, wrong = habit_in_classes()
    votes = pd.DataFrame(X).assign(ann=options["labels"], bo=options["labels"], cy=TRUTH)
    options = {"data": votes, "annotator_columns": ["ann", "bo", "cy"]}
    return options | {"probabilities": habit_in_classes()[0]["probabilities"]}, TRUTH, wrong


@pytest.mark.parametrize("make", [habit_in_classes, habit_in_tags, habit_in_numbers])
def test_errors_that_the_model_has_learned_are_found_once_a_few_are(make):
    options, answers, wrong = make()
    by_first_order = wrong[run_audit(**options).labels.index[:150]].sum()
    result = review(options, answers)
    summary = result.summary
    unchecked = result.labels.query("verified == 0")

    assert summary["fixed"] == wrong[result.labels.query("verified == 1").index].sum()
    assert summary["fixed"] > max(1.5 * by_first_order, 60)
    assert wrong[unchecked.index[:40]].mean() > 0.6 > 3 * wrong[unchecked.index].mean()
    low, high = summary["remaining_interval"]
    assert low <= wrong.sum() - summary["fixed"] <= high < ROWS / 2
    assert summary["noise_rate_interval"] == [(summary["fixed"] + n) / ROWS for n in (low, high)]
    assert summary["model_accuracy"]["after"] > summary["model_accuracy"]["before"] + 0.2

    top = unchecked[:40][wrong[unchecked.index[:40]]]
    true_labels = np.asarray(answers)[top.index]
    if make is habit_in_numbers:  # Every label is 8 too high, and so was every prediction.
        assert abs(top["suggested_label"] - true_labels).mean() < 2
    else:
        assert (top["suggested_label"].replace("", "(no tags)") == true_labels).mean() > 0.85


def test_checks_show_that_the_one_who_dissents_is_right():
    options, answers, wrong = habit_in_votes()
    assert run_audit(**options).labels["flagged"][np.flatnonzero(wrong)].mean() < 0.5
    unchecked = review(options, answers, rounds=4).labels.query("verified == 0")
    flagged = unchecked.query("flagged == 1")
    assert wrong[unchecked.index[:100]].mean() > 0.95 and len(flagged) > 50
    assert (flagged["consensus_label"] == TRUTH[flagged.index]).mean() > 0.8


def test_the_regression_is_logistic_regression_under_its_prior():
    random = np.random.default_rng(0)
    features = random.normal(size=(80, 3))
    answers = softmax(2 * features, axis=1).cumsum(1) > random.random((80, 1))
    answers = answers.argmax(1)
    nothing = np.zeros((80, 1, 3))
    design = regression.Design(nothing, nothing, nothing > 0, np.zeros((80, 0)), features)
    weights = regression.fit_weights(design, np.eye(3, dtype=bool)[answers][:, None])
    peer = LogisticRegression(fit_intercept=False, tol=1e-8).fit(features, answers)
    ours = np.exp(regression.log_probabilities(design, weights))[:, 0]
    np.testing.assert_allclose(ours, peer.predict_proba(features), atol=5e-3)


def recalibrated(log_odds, share, wrong, rows, is_hand_picked=False):
    count = len(wrong)
    evidence = Evidence(log_odds, np.zeros(count), np.ones(count), share, True, ~wrong)
    model = ErrorModel(
        prior=as_prior(evidence, np.ones(count, bool)), features=np.zeros((count, 0))
    )
    everyone = np.ones(len(rows), bool)
    checked = CheckedRows(rows, rows, wrong[rows], everyone, everyone & is_hand_picked)
    return expit(model.revise(checked, np.arange(count)).log_odds)


def test_checked_rows_calibrate_the_odds():
    random = np.random.default_rng(0)
    odds = -2 + 2 * random.normal(size=5000)
    wrong = random.random(5000) < expit(odds)
    # They start twice too steep, and with a third of the true share.
    p_wrong = recalibrated(2 * odds, wrong.mean() / 3, wrong, np.arange(1000))
    assert abs(p_wrong - expit(odds)).mean() < 0.02


def test_random_rows_overrule_a_model_that_is_sure_and_wrong():
    log_odds, wrong = np.where(np.arange(5000) < 50, 9.0, -9.0), np.arange(5000) % 4 == 0
    p_wrong = recalibrated(log_odds, 0.01, wrong, np.arange(0, 5000, 15))
    assert p_wrong.mean() == pytest.approx(0.25, abs=0.02)


def test_rows_that_were_picked_for_being_wrong_do_not_set_the_share():
    wrong = np.arange(5000) < 250
    picked = np.arange(100, 350)  # Six in ten are wrong.
    assert recalibrated(np.zeros(5000), 0.05, wrong, picked).mean() > 0.55
    assert recalibrated(np.zeros(5000), 0.05, wrong, picked, is_hand_picked=True).mean() < 0.3


def test_rows_are_drawn_in_proportion_to_their_weights():
    p_wrong, random = np.array([0, 0.5, 1, 1]), np.random.default_rng(0)
    is_labelled = np.array([True, True, True, False])
    firsts = [draw(p_wrong, random.exponential(size=4), is_labelled).order[0] for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(firsts) / 3000, [1 / 6, 2 / 6, 3 / 6], atol=0.025)


@pytest.mark.parametrize("errors", [[5], [2, 3], [4, 5], [1, 3, 4, 5]])
def test_the_bounds_are_ever_false_no_more_often_than_their_risk_over_all_orders(errors):
    p_wrong, wrong = np.array([1, 0.9, 0.5, 0.1, 0, 0]), np.isin(range(6), errors)
    too_high = too_low = 0
    for order in map(np.array, itertools.permutations(range(6), 4)):
        draws = Draws(np.append(order, np.setdiff1d(range(6), order)), p_wrong)
        weights = draws.weights[draws.order]
        chance = np.prod((weights / weights[::-1].cumsum()[::-1])[:4])
        decided = np.isin(range(6), order)
        fewest, most = error_bounds(draws, wrong & decided, decided, risk=0.4)
        too_high += chance * (fewest > len(errors))
        too_low += chance * (most < len(errors))
    assert max(too_high, too_low) <= 0.4 and too_high + too_low > 0


def test_the_bounds_hold_at_every_look_whatever_the_model_and_the_skips():
    random = np.random.default_rng(0)
    covered, widths = [], []
    for _ in range(200):
        odds = random.choice([-4, -2, 0]) + 2 * random.normal(size=2000)
        wrong = random.random(2000) < expit(odds)
        p_wrong = expit(random.choice([-1, 0, 1, 3]) * odds)  # From backwards to overconfident.
        draws = draw(p_wrong, random.exponential(size=2000), np.ones(2000, bool))
        decided = np.isin(range(2000), draws.order[:300]) | (p_wrong > 0.999)
        decided &= ~(wrong & (random.random(2000) < random.choice([0, 0, 0.3])))
        # Each bound is the tightest that any look up to the 300th draw has given.
        fewest, most = error_bounds(draws, wrong & decided, decided, risk=0.025)
        covered.append(fewest <= wrong.sum() <= most)
        widths.append((most - fewest) / 2000)
    assert np.mean(covered) >= 0.95 and np.median(widths) < 0.15


def test_the_queue_mixes_suspects_with_draws_and_does_not_say_which():
    given = np.where(np.arange(ROWS) % 5 == 0, (TRUTH + 1) % 3, TRUTH)
    options = {"labels": given, "probabilities": np.eye(3)[TRUTH] * 0.85 + 0.05}
    first = run_audit(**options)
    rows = first.next_rows(200)
    is_right = (given == TRUTH)[rows.index]
    assert set(rows["sample"]) == {"queue"} and rows["id"].is_unique and rows["label"].isna().all()
    assert 0.1 < is_right.mean() < 0.16 and len(set(np.diff(np.flatnonzero(is_right)))) > 5
    assert first.next_rows(50).equals(rows[:50]) and len(first.next_rows(10**6)) == ROWS

    # A blank is no skip, and comes again.
    answered = rows.assign(label=TRUTH[rows.index]).astype({"label": "Int64"})
    answered.loc[rows.index[is_right][0], "label"] = None
    second = run_audit(**options, verified=answered)
    again = second.next_rows(20).index
    assert set(again) & set(rows.index) == {rows.index[is_right][0]}
    assert second.summary["warnings"] == first.summary["warnings"]


def test_rows_with_no_label_come_doubtful_first_and_unlike_each_other():
    features = np.array([[0, 0], [0, 0], [2, 0], [0, 2], [4, 4], [4, 4]])
    doubt = np.array([0.5, 0.49, 0.3, 0.1, 0.45, 0.9])
    is_decided = np.arange(6) == 5
    order = by_instructiveness(np.arange(6), doubt, features, is_decided)
    assert order.tolist() == [0, 2, 3, 1, 4]

    probabilities = softmax(3 * X[:, :3], axis=1)
    labels = np.where(np.arange(ROWS) % 3 == 0, np.nan, TRUTH)
    rows = run_audit(X, labels, probabilities=probabilities).next_rows(100).index
    gaps = rows[rows % 3 == 0]
    assert len(gaps) == 50 and probabilities.max(1)[gaps].mean() < 0.6 < probabilities.max(1).mean()


def test_progress_in_words():
    progress = Progress(
        rows=2500,
        unchecked=2200,
        fixed=167,
        remaining=123,
        remaining_interval=(70, 181),
        is_bounded=True,
        next_checks=100,
        next_errors=35,
    )
    assert progress.in_words() == (
        "167 fixed, about 120 left (70 to 190). The next 100 checks should find about 35."
    )
    assert "may be missing some" in progress._replace(next_errors=2).in_words()
    nearly_done = progress._replace(next_errors=2, remaining=9, remaining_interval=(0, 60))
    assert nearly_done.in_words().endswith("a good place to stop.")
    assert "Too few rows" in progress._replace(is_bounded=False).in_words()
    assert progress._replace(unchecked=0).in_words() == "167 fixed. Every label has been checked."
