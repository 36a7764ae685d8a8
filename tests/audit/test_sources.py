"""Who or what gave each label, and columns in which the suspects gather."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from sklearn.metrics import average_precision_score

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.scoring.sources import label_likelihoods, source_shifts, stand_out
from noisyjax.scoring.units import source_factors
from tests.synthetic import make_prices, make_tags

pytestmark = pytest.mark.usefixtures("no_forest")

ROWS = 2000
NAMES = np.array(["cat", "dog", "owl"])
VENDORS = np.array([f"vendor {letter}" for letter in "ABCDEFGH"])[np.arange(ROWS) % 8]
IS_POOR = VENDORS == "vendor C"


def make_labels():
    """Calibrated probabilities, their true classes, and labels in which C calls most dogs cats."""
    random = np.random.default_rng(0)
    p = softmax(3 * random.normal(size=(ROWS, 3)), axis=1)
    truth = random.multinomial(1, p).argmax(axis=1)
    slips = random.random(ROWS) < 0.04
    given = np.where(slips, (truth + random.integers(1, 3, ROWS)) % 3, truth)
    given[IS_POOR & (truth == 1) & (random.random(ROWS) < 0.8)] = 0
    return p, truth, given


P, TRUTH, GIVEN = make_labels()
FRAME = pd.DataFrame({"vendor": VENDORS, "label": NAMES[GIVEN]})


def true_p_wrong():
    """Bayes' rule under the matrices from which the labels were drawn."""
    usual_q = 0.94 * np.eye(3) + 0.02
    poor_q = usual_q.copy()
    poor_q[:, 1] = 0.2 * usual_q[:, 1] + [0.8, 0, 0]
    joint = np.where(IS_POOR[:, None], poor_q[GIVEN], usual_q[GIVEN]) * P
    return 1 - joint[np.arange(ROWS), GIVEN] / joint.sum(axis=1)


def test_a_poor_source_is_named_with_its_share_and_its_confusion(tmp_path):
    result = run_audit(FRAME, probabilities=P, source_column="Vendor", out=tmp_path)
    wrong = GIVEN != TRUTH

    worst = result.sources.iloc[0]
    assert (worst["source"], worst["rows"]) == ("vendor C", 250)
    assert worst["confusion"] == "cat in place of dog"
    assert worst["noise_rate"] == pytest.approx(wrong[IS_POOR].mean(), abs=0.08)
    assert result.summary["poor_sources"] == ["vendor C"]
    assert pd.read_csv(tmp_path / "sources.csv")["poor"].tolist() == [1, 0, 0, 0, 0, 0, 0, 0]
    assert "<b>vendor C</b>" in (tmp_path / "report.html").read_text()

    rows = result.labels.sort_index()
    assert rows["source"].tolist() == VENDORS.tolist()
    unaware = run_audit(FRAME, probabilities=P).labels.sort_index()
    ours = average_precision_score(wrong, rows["p_wrong"])
    assert ours > average_precision_score(wrong, unaware["p_wrong"]) + 0.03
    assert ours > average_precision_score(wrong, true_p_wrong()) - 0.03


def test_sources_that_are_alike_change_nothing():
    shuffled = FRAME.assign(vendor=np.random.default_rng(0).permutation(VENDORS))
    result = run_audit(shuffled, probabilities=P, source_column="vendor")
    unaware = run_audit(shuffled, probabilities=P)
    assert result.summary["poor_sources"] == [] and unaware.summary["suspects_gather_in"] is None
    difference = result.labels["p_wrong"] - unaware.labels["p_wrong"]
    assert difference.abs().max() < 0.01


def test_with_no_flag_the_column_in_which_suspects_gather_is_named():
    summary = run_audit(FRAME.assign(shift=np.arange(ROWS) % 3), probabilities=P).summary
    gathering = summary["suspects_gather_in"]
    assert (gathering["column"], gathering["value"], gathering["rows"]) == (
        "vendor",
        "vendor C",
        250,
    )
    assert any("source_column" in warning for warning in summary["warnings"])


def test_a_source_is_no_feature_and_its_spellings_are_one():
    cells = ["Acme  Ltd", " acme ltd", None, "", "Best"] * 4
    frame = pd.DataFrame({"size": np.arange(20.0) ** 2, "by": cells, "label": ["a", "b"] * 10})
    data = load_dataset(frame, source_column="by")
    assert data.x.shape == (20, 1) and data.labels.source[:5].tolist() == [0, 0, 1, 1, 2]
    assert data.source.rows.labellers.names.tolist() == ["Acme  Ltd", "(unknown)", "Best"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_column": "label"}, "holds the labels"),
        ({"source_column": "seller"}, "seller"),
        ({"source_column": VENDORS}, "name of one column"),
        ({"source_column": "vendor", "annotator_columns": ["label"]}, "already name"),
    ],
)
def test_a_column_that_cannot_name_sources_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(FRAME, **options)


def test_a_source_that_never_gives_a_tag_is_found_although_the_model_has_learned_that():
    _, truth, _ = make_tags()
    lab = np.arange(400) % 4
    given = truth & ~np.outer(lab == 0, [1, 0, 0]).astype(bool)
    p = 0.98 * truth * [0.75, 1, 1] + 0.01
    frame = pd.DataFrame(given.astype(int), columns=["a", "b", "c"]).assign(lab=lab)
    result = run_audit(frame, label_column="a,b,c", source_column="lab", probabilities=p)
    assert result.summary["poor_sources"] == ["0"]
    assert result.sources["confusion"][0] == "(no tags) in place of a"
    assert (result.labels.sort_index()["flagged"] == (given != truth).any(axis=1)).all()


def prices_by_site(factor):
    """Prices of which those from one site in eight are so many times too high."""
    x, expected, truth, _ = make_prices()
    is_off = IS_POOR[:400]
    labels = np.where(is_off, factor * truth, truth).round(2)
    return pd.DataFrame(x).assign(site=VENDORS[:400], label=labels), expected, is_off


def test_a_source_in_another_unit_is_found_with_its_factor():
    frame, expected, is_off = prices_by_site(1.2)
    result = run_audit(frame, probabilities=expected, source_column="site")
    assert result.summary["poor_sources"] == ["vendor C"]
    np.testing.assert_allclose(result.sources["factor"], [1.2, *[1] * 7], atol=0.02)
    assert np.sum(result.labels.sort_index()["flagged"] != is_off) <= 5


@pytest.mark.parametrize(("factor", "is_repaired"), [(10, True), (10.76, False)])
def test_only_a_factor_of_just_ten_is_repaired_as_a_slipped_point(factor, is_repaired):
    frame, expected, is_off = prices_by_site(factor)  # A square metre is 10.76 square feet.
    rows = run_audit(frame, probabilities=expected, source_column="site").labels.sort_index()
    assert rows["flagged"][is_off].all()
    assert np.mean(rows["predicted"][is_off] == 0) == pytest.approx(float(is_repaired), abs=0.1)


def test_a_site_whose_unit_a_model_would_learn_is_judged_without_its_column():
    frame, _, is_off = prices_by_site(145)
    result = run_audit(frame, model=LinearRegression(), task="number", progress=False)
    assert result.summary["leaking_columns"] == ["site"]
    assert result.summary["suspects_gather_in"]["value"] == "vendor C"
    assert np.sum(result.labels.sort_index()["flagged"] != is_off) <= 5


def test_a_sources_shift_is_its_log_odds_against_those_of_all():
    """Errors are plain to see: 40 in the first 200 rows, and 10 in the other 800."""
    source = np.repeat([0, 1], [200, 800])
    is_wrong = np.r_[np.arange(200) < 40, np.arange(800) < 10]
    shifts = source_shifts(np.where(is_wrong, 30.0, -30.0), np.ones(1000, bool), source)
    # Ten rows at the common share of 0.05 are added to each source.
    odds = np.array([40.5 / 169.5, 10.5 / 799.5]) / (0.05 / 0.95)
    np.testing.assert_allclose(shifts, np.log(odds), rtol=1e-6)


def test_a_sources_rate_scales_the_errors_of_the_common_q(lopsided_q):
    """The column of the true class 0 is [0.7, 0.3, 0]. With its errors doubled it sums to 1.3."""
    likelihoods = label_likelihoods(
        p=np.full((2, 3), 1 / 3),
        labels=np.array([0, 1]),
        q=lopsided_q,
        source=np.array([0, 0]),
        shifts=np.log([2.0]),
    )
    np.testing.assert_allclose(likelihoods[:, 0], [0.7 / 1.3, 0.6 / 1.3], rtol=1e-6)


def test_groups_that_are_alike_seldom_stand_out_and_a_poor_one_does():
    random = np.random.default_rng(0)
    group = np.arange(ROWS) % 8

    def named(shares):
        flags = random.random(ROWS) < shares
        return stand_out(flags.astype(float), group, least_ratio=1.5)

    assert np.mean([named(0.05).any() for _ in range(400)]) < 0.05
    assert np.mean([named(np.where(group == 2, 0.2, 0.05))[2] for _ in range(400)]) > 0.95


@pytest.mark.parametrize(
    ("p_wrong", "group"),
    [
        (np.full(300, 0.1), np.zeros(300, int)),
        (np.repeat([2e-3, 1e-3], 150), np.repeat([0, 1], 150)),
    ],
    ids=["a lone source", "no error to speak of"],
)
def test_no_source_is_poor_without_cause(p_wrong, group):
    assert not stand_out(p_wrong, group, least_ratio=1.5).any()


@pytest.mark.parametrize(("in_pounds", "empty"), [(30, 150), (100, 0)])
def test_the_usual_unit_is_one_sources_own_and_empty_rows_have_no_say(in_pounds, empty):
    ratios = np.repeat([0, np.log(2.2), np.nan], [100, in_pounds, empty])
    source = np.repeat([0, 1], [100, in_pounds + empty])
    np.testing.assert_allclose(source_factors(ratios, source), [1, 2.2])
