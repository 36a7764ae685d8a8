"""The audit claims only what checked rows have shown: of the share, and of its suggestions."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from noisyjax import Dataset, run_audit
from noisyjax.audit.steps import decide
from noisyjax.review.random_sample import weigh_review
from noisyjax.review.verified import Decision, Sample, Verified
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import Orders, fewest_in_population, most_in_population
from tests.synthetic import make_blobs, make_prices, make_tags


def test_the_bounds_are_those_of_counting_every_sample():
    def chance(wrong, event):
        return np.mean([event(sum(x < wrong for x in drawn)) for drawn in samples])

    samples = list(itertools.combinations(range(12), 5))
    for found in range(6):
        at_least = [n for n in range(13) if chance(n, lambda k, found=found: k >= found) > 0.05]
        at_most = [n for n in range(13) if chance(n, lambda k, found=found: k <= found) > 0.05]
        assert fewest_in_population(12, 5, found, 0.05) == min(at_least)
        assert most_in_population(12, 5, found, 0.05) == max(at_most)


ROWS = 1000
BLANK = Dataset.from_arrays(np.zeros(ROWS), np.arange(ROWS) % 3)


def draw_world(random):
    """True classes, labels with errors of some kind, and what some model makes of them."""
    x = random.normal(size=(ROWS, 3))
    truth = x.argmax(1)
    share = random.choice([0.005, 0.05, 0.2, 0.4])
    kind = random.choice(["slips", "one class", "hard rows", "one region"])
    proneness = {
        "slips": random.random(ROWS),
        "one class": random.random(ROWS) + (truth == 0),
        "hard rows": random.normal(0, 0.3, ROWS) - x.max(1),
        "one region": x[:, 1] - x[:, 2],
    }[kind]
    steps = random.integers(1, 3, ROWS) if kind == "slips" else 1
    labels = np.where(proneness > np.quantile(proneness, 1 - share), (truth + steps) % 3, truth)
    learned = labels if kind == "one region" else truth  # The features explain these errors.
    skill, boldness = random.choice([1, 2.5, 3.5, 6]), random.choice([0.5, 5])
    p = softmax(boldness * (skill * np.eye(3)[learned] + random.normal(size=(ROWS, 3))), 1) + 1e-9
    others = p * (1 - np.eye(3)[labels])
    p_wrong = (others.sum(1) / p.sum(1)).clip(1e-9, 1 - 1e-9)
    evidence = Evidence(
        log_odds=logit(p_wrong),
        suggestion=others.argmax(1),
        p_suggestion=others.max(1) / others.sum(1),
        share=p_wrong.mean(),
        informative=True,
        agrees=p.argmax(1) == labels,
    )
    return dataclasses.replace(BLANK, y=labels), truth.astype(str), evidence


def decided(data, evidence, verified, orders):
    """The audit's decisions, from evidence that has learned nothing."""
    review = weigh_review(data, evidence, verified, orders)
    return decide(data.task, data.labels, evidence, evidence, review, votes=None)


def draw_review(random, data, truth, evidence, orders):
    """A truthful person does some of each list in any order, and may skip the wrong labels."""
    first = decided(data, evidence, Verified(), orders).verdict
    lists = [
        (first.order, Sample.CHOSEN, [0, 20, 60]),
        (first.order[data.y[first.order] == 0], Sample.CHOSEN, [0, 20, 60]),
        (first.certainty.spot_checks, Sample.CHOSEN, [0, 40, 60, 60]),
        (orders.sample, Sample.RANDOM, [30, 100, 300]),
    ]
    skips = (random.random(ROWS) < random.choice([0, 0, 0.2])) & (data.y.astype(str) != truth)
    decisions = {}
    for place in random.permutation(4):
        rows, sample, lengths = lists[place]
        if sample == Sample.CHOSEN:
            rows = [row for row in rows if row not in decisions]
        for row in rows[: random.choice(lengths)]:
            decisions[int(row)] = Decision(None if skips[row] else truth[row], sample)
    return Verified(decisions)


def test_intervals_cover_and_sure_suggestions_are_repairs():
    random = np.random.default_rng(0)
    covered, widths, repairs = [], [], []
    for _ in range(600):
        orders = Orders(random.permutation(ROWS), random.permutation(ROWS), clocks=np.ones(ROWS))
        data, truth, evidence = draw_world(random)
        verified = draw_review(random, data, truth, evidence, orders)
        verdict, suggested = decided(data, evidence, verified, orders)
        low, high = verdict.interval
        assert verdict.bounds.is_bounded and low - 1e-6 <= verdict.share <= high + 1e-6
        covered.append(low <= np.mean(data.y.astype(str) != truth) <= high)
        widths.append(high - low)
        if verdict.certainty.sure.any():
            repairs.append((suggested == truth)[verdict.certainty.sure])
    assert np.mean(covered) >= 0.93 and np.median(widths) < 0.15
    assert len(repairs) > 25 and np.concatenate(repairs).mean() >= 0.9
    assert np.mean([some.mean() >= 0.9 for some in repairs]) >= 0.9


X, TRUTH = make_blobs(1500)
Y = np.where(np.arange(1500) % 5 == 0, (TRUTH + 1 + np.arange(1500) // 5 % 2) % 3, TRUTH)
P = np.eye(3)[TRUTH] * 0.85 + 0.05


def answered(rows, truth):
    return rows.assign(label=np.asarray(truth)[rows.index])


def unreviewed_audits():
    x, _, given_tags = make_tags()
    features, _, _, prices = make_prices()
    frame = pd.DataFrame({"id": range(1500), "label": Y})
    votes = pd.concat([frame.assign(annotator=who, label=TRUTH) for who in "abc"])
    return {
        "a strong model": {"labels": Y, "probabilities": P},
        "a tree": {"data": X[:, 2:], "labels": TRUTH, "model": DecisionTreeClassifier()},
        "missing labels": {"labels": np.where(Y == TRUTH, Y, np.nan), "probabilities": P},
        "votes beside labels": {"data": frame, "label_column": "label", "votes": votes},
        "tags": {"data": x, "labels": given_tags, "model": LogisticRegression()},
        "numbers": {"data": features, "labels": prices, "model": LinearRegression()},
    }


@pytest.mark.parametrize("name", unreviewed_audits())
def test_with_no_review_there_is_no_upper_bound_and_no_change(name):
    result = run_audit(**unreviewed_audits()[name], progress=False)
    assert result.summary["noise_rate_interval"] == [0, 1]
    assert "may hide" in result.summary["verdict"] and "random rows" in result.summary["verdict"]
    assert result.changes().empty and not result.changes("all").empty


def test_errors_that_the_features_explain_get_no_all_clear():
    options = {"labels": Y, "probabilities": np.eye(3)[Y] * 0.85 + 0.05}
    first = run_audit(**options)
    assert first.summary["flagged"] == 0 and "%" not in first.summary["verdict"]
    summary = run_audit(**options, verified=answered(first.to_verify[:200], TRUTH)).summary
    low, high = summary["noise_rate_interval"]
    assert 0.1 < low < 0.2 < high < 0.3 and low < summary["noise_rate"] < high


def test_spot_checks_make_the_rest_sure_and_the_top_suspects_do_not():
    options = {"labels": Y, "probabilities": P}
    first = run_audit(**options)
    assert (len(first.to_settle), first.summary["spot_checks_cover"]) == (60, 240)
    top = first.labels[["id"]].head(150).assign(sample="chosen")
    assert run_audit(**options, verified=answered(top, TRUTH)).summary["changes"]["model"] == 0
    result = run_audit(**options, verified=answered(first.to_settle, TRUTH))
    assert result.summary["changes"] == {"yours": 60, "model": 240}
    assert result.corrected()["label"].tolist() == TRUTH.tolist()
    assert result.summary["left_for_review"] == 0 and result.to_settle.empty
    assert result.summary["noise_rate_interval"] == [60 / 1500, 1]


def test_spot_checks_lead_the_queues_suspects_and_are_not_counted_twice():
    result = run_audit(labels=Y, probabilities=P)
    suspects = result.queue_state.queue.suspects
    assert suspects[:60].tolist() == result.to_settle["id"].tolist()
    assert sorted(suspects) == list(range(1500))


def test_spot_checks_that_fail_make_nothing_sure():
    truth = np.where(np.arange(1500) % 20 == 0, Y, TRUTH)  # A quarter of the suggestions are wrong.
    first = run_audit(labels=Y, probabilities=P)
    result = run_audit(labels=Y, probabilities=P, verified=answered(first.to_settle, truth))
    right = np.sum((truth == TRUTH)[first.to_settle.index])
    assert result.summary["changes"]["model"] == result.summary["spot_checks_cover"] == 0
    assert any(f"confirmed {right} of 60" in warning for warning in result.summary["warnings"])


def test_a_group_that_fails_leaves_another_sure():
    places = np.arange(ROWS)
    doubt = np.select([places < 200, places < 400], [5.0, 0.5], -5)
    data = dataclasses.replace(BLANK, y=places % 2)
    rival = (1 - data.y).astype(str).astype(object)
    evidence = Evidence(doubt, 1 - data.y, np.ones(ROWS), 0.33, True, places >= 400)
    truth = np.where((places < 200) | (places % 4 < 2), rival, data.y.astype(str))
    shuffled = np.random.default_rng(0).permutation(ROWS)
    decisions, sure = {}, []
    for _ in range(3):
        orders = Orders(shuffled, shuffled, clocks=np.ones(ROWS))
        certainty = decided(data, evidence, Verified(decisions), orders).verdict.certainty
        decisions = decisions | {int(row): Decision(truth[row]) for row in certainty.spot_checks}
        sure.append(certainty.sure.sum())
    assert sure == [0, 140, 140] and len(certainty.failures) == 1


def test_a_change_that_the_person_rejected_is_not_made_elsewhere():
    labels = np.where(np.arange(1500) % 5 == 0, 1 - TRUTH.clip(max=1), TRUTH)
    rare = np.flatnonzero((TRUTH == 0) & (labels == 0))[:4]
    labels[rare] = 2  # These are right, although the model takes them for class 0.
    truth = np.where(np.isin(np.arange(1500), rare), 2, TRUTH)
    first = run_audit(labels=labels, probabilities=P)
    rejected = pd.DataFrame({"id": rare[:1], "label": 2, "sample": "chosen"})
    rounds = [answered(first.to_settle, truth), answered(first.to_verify, truth), rejected]
    result = run_audit(labels=labels, probabilities=P, verified=rounds)
    assert result.summary["changes"]["model"] > 100
    assert (result.corrected()["label"][rare] == 2).all()


def test_missing_labels_need_checks_of_their_own():
    labels = np.where(np.arange(1500) % 5 == 1, np.nan, Y)
    options = {"labels": labels, "probabilities": P}
    changes = answered(run_audit(**options).to_settle, TRUTH)
    second = run_audit(**options, verified=changes)
    assert second.corrected()["label"].isna().sum() == 300
    third = run_audit(**options, verified=[changes, answered(second.to_settle, TRUTH)])
    assert third.corrected()["label"].tolist() == TRUTH.tolist()


def test_only_a_moved_decimal_point_is_ever_written_unseen():
    _, expected, truth, _ = make_prices(1500)
    given = np.where(np.arange(1500) % 10 == 0, (10 * truth).round(1), truth)
    given[1:21:10], given[2] = (2.5 * truth[1:21:10]).round(2), np.nan
    options = {"labels": given, "probabilities": expected}
    result = run_audit(**options, verified=answered(run_audit(**options).to_settle, truth))
    assert result.labels.loc[[1, 11, 2], "predicted"].tolist() == [1, 1, 1]
    mended = np.where(np.arange(1500) % 10 == 0, truth, given)
    for corrections in ("sure", "all"):
        np.testing.assert_array_equal(result.corrected(corrections)["label"], mended)


def test_votes_with_no_label_column_get_their_consensus():
    truth = np.arange(200) % 2
    careless = np.random.default_rng(0).integers(2, size=(2, 200))
    columns = {"a": truth, "b": truth, "c": careless[0], "d": careless[1], "e": 1 - truth}
    votes = pd.DataFrame(columns).reset_index(names="id").melt("id", var_name="annotator")
    result = run_audit(votes=votes.rename(columns={"value": "label"}))
    assert result.summary["flagged"] > 20 and result.corrected()["label"].tolist() == [*truth]


def test_checking_every_row_gives_the_exact_share():
    checked = pd.DataFrame({"id": range(100), "label": TRUTH[:100], "sample": "chosen"})
    summary = run_audit(labels=Y[:100], probabilities=P[:100], verified=checked).summary
    assert summary["noise_rate_interval"] == [0.2, 0.2] and "20 of 100" in summary["verdict"]


@pytest.mark.parametrize("handling", ["sorted, then filled in", "blanks sorted last", "deleted"])
def test_a_rearranged_sample_gives_no_all_clear(handling):
    sample = answered(run_audit(labels=Y, probabilities=P).to_verify, TRUTH)
    is_easy = (Y == TRUTH)[sample.index]
    if handling == "sorted, then filled in":
        is_filled = is_easy & (Y[sample.index] == 0)
    else:
        is_filled = is_easy & (np.arange(500) < 200)
    blanks = sample[~is_filled].assign(label=None)
    checked = sample[is_filled] if handling == "deleted" else pd.concat([sample[is_filled], blanks])
    summary = run_audit(labels=Y, probabilities=P, verified=checked).summary
    assert summary["noise_rate_interval"][1] > 0.2
    assert any("passed over" in warning for warning in summary["warnings"])


def test_the_top_of_a_file_is_no_random_sample():
    checked = pd.DataFrame({"id": range(100), "label": TRUTH[:100]})
    summary = run_audit(labels=Y, probabilities=P, verified=checked).summary
    assert summary["noise_rate_interval"] == [20 / 1500, 1]
