"""Rows that belong together stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from noisyjax import Dataset, InputError, Run, Training, load_dataset, run_audit
from noisyjax.data.groups import join, row_groups
from noisyjax.fitting.job import Job
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.looked_up import score_hidden_by_leaks
from noisyjax.sweep.planning.problem import build_problem

GROUP = np.arange(480) // 8
TRUTH = np.random.default_rng(0).integers(2, size=60)[GROUP]
WRONG = GROUP % 10 == 3
SIGNAL = pd.DataFrame(np.random.default_rng(1).normal(size=(480, 2)) + 4 * TRUTH[:, None])
SIGNAL = SIGNAL.add_prefix("x").assign(label=TRUTH ^ WRONG)
LEAKS = {
    "patient_id": [f"P{n}" for n in GROUP],
    "day": pd.date_range("2024-01-01", periods=480).astype(str),
    "drawer": [f"d{n}" for n in 2 * SIGNAL["label"] + GROUP % 2],
}


def audit(frame, **options):
    forest = ExtraTreesClassifier(30, min_samples_leaf=3)
    result = run_audit(frame, model=forest, progress=False, **options)
    return result.summary, result.labels.sort_index()["flagged"].to_numpy() == 1


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_vouches_for_wrong_labels_does_not_hide_them(name):
    summary, flagged = audit(SIGNAL.assign(**{name: LEAKS[name]}))
    assert summary["leaking_columns"] == [name]
    assert flagged[WRONG].mean() > 0.7 and flagged[~WRONG].mean() < 0.05


def test_an_honest_date_costs_nothing():
    """The season decides the label, and the other column hardly tells it."""
    random = np.random.default_rng(0)
    is_summer = np.sin(2 * np.pi * np.arange(480) / 365) > 0
    is_flipped = random.random(480) < 0.1
    columns = {"day": LEAKS["day"], "wind": is_summer + 1.5 * random.normal(size=480)}
    summary, flagged = audit(pd.DataFrame(columns).assign(label=is_summer ^ is_flipped))
    assert summary["leaking_columns"] == ["day"]
    assert summary["noise_rate"] == pytest.approx(is_flipped.mean(), abs=0.03)
    assert flagged[is_flipped].mean() > 0.8 and flagged[~is_flipped].mean() < 0.03


def test_an_honest_column_that_decides_the_label_causes_no_change():
    frame = SIGNAL.assign(drawer=LEAKS["drawer"])
    assert audit(frame)[0]["changes"] == {"yours": 0, "model": 0}


def test_flags_that_rest_on_the_second_judgement_are_marked_and_counted():
    """The first row's error shows with all columns. The drawer vouches for the other errors."""
    frame = SIGNAL.assign(drawer=LEAKS["drawer"])
    frame.loc[0, "label"] ^= 1
    result = run_audit(frame, model=LogisticRegression(), progress=False)
    rows = result.labels.sort_index()
    assert rows.loc[0, ["flagged", "second_judgement"]].tolist() == [1, 0]
    assert rows["second_judgement"][WRONG].mean() > 0.7
    count = rows["second_judgement"].sum()
    assert f"alone gives {count} of the flags" in result.summary["warnings"][1]


@pytest.mark.parametrize(("recognised", "share"), [((6, 2), 0), ((6, 5), 0.2), ((6, 6), 0.4)])
def test_a_second_judge_that_misses_most_labels_adds_no_errors(recognised, share):
    """Of two classes with ten rows each, it agrees with so many, and finds the others wrong."""
    classes = np.repeat([0, 1], 10)
    agrees = np.concatenate([np.arange(10) < count for count in recognised])
    second = Evidence(np.where(agrees, -3, 3), 1 - classes, np.ones(20), 0.5, True, agrees)
    first = second._replace(log_odds=np.full(20, -9), share=0)
    hidden = score_hidden_by_leaks(first, second, classes >= 0, classes=classes, only_times=False)
    assert hidden.share == pytest.approx(share)


def test_a_named_group_shares_a_fold_and_is_no_feature():
    trait = np.random.default_rng(2).normal(size=(60, 3))[GROUP]  # It tells each ward apart.
    frame = SIGNAL.join(pd.DataFrame(trait).add_prefix("t")).assign(ward=GROUP)
    summary, flagged = audit(frame, group_column="Ward")
    assert flagged[WRONG].mean() > 0.7
    assert summary["columns"][-1]["use"] == "unused"
    with pytest.raises(InputError, match="no column bed"):
        load_dataset(frame, group_column="bed")


def test_joined_groups_part_no_group_of_either():
    found = join(np.array([0, 0, 1, 2, 3, 4]), np.array([-1, 7, 7, -1, 5, 5]))
    assert found.tolist() == [0, 0, 0, 1, 2, 2]


def test_rows_that_are_equal_by_chance_are_no_copies():
    x = np.random.default_rng(0).integers(2, size=(200, 3))
    assert len(set(row_groups(Dataset.from_arrays(x, x[:, 0])))) == 200


@pytest.mark.parametrize("named", [False, True])
def test_a_sweep_tests_and_validates_on_other_groups_than_it_trains_on(named):
    frame = SIGNAL.assign(ward=GROUP) if named else SIGNAL.iloc[8 * GROUP]
    problem = build_problem(load_dataset(frame, group_column="ward" if named else None), None)
    assert not {*GROUP[problem.data.ids]} & {*GROUP[problem.data.test_ids]}
    assert 0.15 < len(problem.data.test_ids) / 480 <= 0.2
    draw = Job(problem.data, Training(validation=0.2), None).draw(Run("plain"))
    trained, held = (GROUP[problem.data.ids[part.rows]] for part in (draw.noisy, draw.validation))
    assert len(held) > 60 and not {*trained} & {*held}


def test_copies_that_span_groups_do_not_chain_them_into_one():
    x = np.random.default_rng(0).normal(size=(60, 3))
    x[[1, 2]] = x[0]
    frame = pd.DataFrame(x).assign(site=np.arange(60) % 3, label=np.arange(60) // 30)
    groups = row_groups(load_dataset(frame, group_column="site"))
    assert groups.tolist() == frame["site"].tolist()
