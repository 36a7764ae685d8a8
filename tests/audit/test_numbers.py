"""A number as the label."""

import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import LinearRegression, LogisticRegression

from noisyjax import Dataset, InputError, load_model, run_audit
from noisyjax.scoring.evidence import Evidence, Predictions
from noisyjax.scoring.missing_codes import find_codes
from noisyjax.scoring.rescaling import rescaled
from noisyjax.scoring.wrong_classes import two_most_probable
from noisyjax.scoring.wrong_ratings import are_ratings, tells_steps_apart
from tests.audit.test_tags import WRITERS
from tests.synthetic import make_prices

X, EXPECTED, TRUTH, GIVEN = make_prices()
WRONG, SHIFTED = GIVEN != TRUTH, np.isclose(GIVEN, 10 * TRUTH)


@pytest.mark.parametrize("model", [None, LinearRegression()], ids=["default", "own"])
def test_misrecorded_numbers_are_found_and_only_slipped_points_are_mended(model):
    result = run_audit(X, GIVEN, model=model, folds=3, progress=False)
    rows = result.labels.sort_index()
    assert result.summary["task"] == "number"
    assert result.summary["noise_rate"] == pytest.approx(WRONG.mean(), abs=0.02)
    assert np.sum((rows["flagged"] == 1) != WRONG) <= 4
    changed = result.changes("all")["label"]
    assert len(changed) >= 10 and (changed == TRUTH[changed.index]).all()
    covered = (rows["expected_low"] <= TRUTH) & (rows["expected_high"] >= TRUTH)
    assert 0.92 < covered.mean() < 0.995


def test_the_expected_range_follows_the_size_of_the_noise():
    """Prices vary by 4%, so 95% of them lie within about 8% of the prediction."""
    result = run_audit(labels=TRUTH, probabilities=EXPECTED)
    rows = result.labels.sort_index()
    assert result.summary["flagged"] == 0
    np.testing.assert_allclose(rows["expected_high"] / EXPECTED, 1.09, atol=0.025)


@pytest.mark.parametrize("tails", [1, 3])
def test_right_numbers_with_heavy_tails_and_zeros_are_not_rewritten(tails):
    random = np.random.default_rng(0)
    y = np.maximum(20 * X[:, 0] + random.standard_t(tails, len(X)), 0).round(2)
    result = run_audit(labels=y, probabilities=np.maximum(20 * X[:, 0], 0), task="number")
    assert len(result.changes("all")) <= 0.005 * len(y)


def right_labels(kind):
    """Returns 400 labels that have no error, and the best predictions of them."""
    random = np.random.default_rng(0)
    signal = random.normal(size=400)
    if kind == "counts":
        return random.poisson(np.exp(1 + signal / 2)), np.exp(1 + signal / 2)
    strength = {"strong signal": 1, "weak signal": 0.3}[kind]
    return strength * signal + random.normal(size=400), strength * signal


@pytest.mark.parametrize("kind", ["strong signal", "weak signal", "counts"])
def test_right_numbers_of_either_sign_or_with_some_zeros_are_not_flagged(kind):
    labels, predictions = right_labels(kind)
    summary = run_audit(labels=labels, probabilities=predictions, task="number").summary
    assert summary["informative"] and summary["flagged"] <= 4 and summary["noise_rate"] < 0.03


def test_slipped_points_stand_out_among_numbers_of_either_sign():
    labels, predictions = right_labels("strong signal")
    slipped = np.flatnonzero(abs(labels) > 1)[:8]
    labels[slipped] *= 100
    rows = run_audit(labels=labels, probabilities=predictions, task="number").labels
    assert {*rows.index[:8]} == {*slipped} and 8 <= rows["flagged"].sum() <= 12


@pytest.mark.parametrize("codes", [[-999] * 20, [-999] * 100, [997, 998, 999] * 10])
@pytest.mark.parametrize("kind", ["strong signal", "counts"])
def test_codes_for_a_missing_number_are_flagged_and_leave_the_others_alone(kind, codes):
    labels, predictions = right_labels(kind)
    labels[: len(codes)] = codes
    result = run_audit(labels=labels, probabilities=predictions, task="number")
    flagged = result.labels.sort_index()["flagged"]
    assert flagged[: len(codes)].all() and flagged[len(codes) :].sum() <= 2
    assert result.summary["noise_rate"] == pytest.approx(len(codes) / 400, abs=0.02)


def test_codes_are_found_beside_a_wild_label_and_close_under_zero():
    labels = np.r_[[-9] * 30, [9999] * 30, 1e6, TRUTH[61:]]
    assert find_codes(labels, EXPECTED).tolist() == [True] * 60 + [False] * 340


def test_a_high_price_of_nines_is_no_code_if_it_is_predicted():
    random = np.random.default_rng(0)
    prices = random.choice([5, 10, 15, 20, 25, 29, 99.0], 400)
    predictions = prices * random.normal(1, 0.02, 400)
    summary = run_audit(labels=prices, probabilities=predictions, task="number").summary
    assert (summary["flagged"], summary["warnings"]) == (0, [])


def test_codes_are_flagged_even_if_the_predictions_say_nothing():
    labels, _ = right_labels("counts")
    labels[:20] = -99
    result = run_audit(labels=labels, probabilities=np.ones(400), task="number")
    assert {*result.labels.query("flagged == 1").index} == {*range(20)}


@pytest.mark.parametrize(
    "predictions",
    [EXPECTED / 1000, 2.2 * EXPECTED, np.log(EXPECTED), scipy.stats.zscore(EXPECTED)],
    ids=["thousands", "pounds", "logarithms", "standardised"],
)
def test_predictions_on_another_scale_are_converted(predictions):
    labels = np.r_[np.nan, GIVEN[1:]]
    result = run_audit(labels=labels, probabilities=predictions)
    rows = result.labels.sort_index()
    assert np.sum((rows["flagged"] == 1)[1:] != WRONG[1:]) <= 4
    assert rows["suggested_label"][0] == pytest.approx(EXPECTED[0], rel=0.05)
    assert any("another scale" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("slope", [0.7, 2])
@pytest.mark.parametrize("log_odds", [-3.5, -2.5, -1.8, -0.5])
def test_the_mean_of_an_amount_that_is_mostly_zero_is_on_its_scale(slope, log_odds):
    random = np.random.default_rng(0)
    for _ in range(20):
        p_claim = scipy.special.expit(slope * random.normal(size=2000) + log_odds)
        claims = np.where(random.random(2000) < p_claim, random.exponential(500, 2000), 0)
        assert rescaled(500 * p_claim, claims) is None


@pytest.mark.parametrize("factor", [0.001, 0.1, 10])
@pytest.mark.parametrize("block", [slice(150), slice(-250, None)], ids=["cheapest", "dearest"])
def test_right_predictions_are_not_fitted_to_a_block_of_wrong_labels(factor, block):
    prices = np.linspace(100, 1000, 1000)
    predictions = prices * np.random.default_rng(0).normal(1, 0.05, 1000)
    prices[block] *= factor
    assert rescaled(predictions, prices) is None


def test_converted_logarithms_stay_positive():
    random = np.random.default_rng(0)
    logarithms = random.normal(5, 1, 400)
    assert rescaled(logarithms, np.exp(random.normal(logarithms, 0.2))).min() > 0


@pytest.mark.parametrize("limit", ["zero", "cap"])
def test_amounts_that_mostly_lie_at_a_limit_are_judged_on_both_sides_of_it(limit):
    truth = np.where(X[:, 0] > 0.3, TRUTH, 0)
    given = truth.copy()
    zeroed, invented = np.argsort(-X[:, 0])[:3], np.argsort(X[:, 0])[:3]
    given[zeroed], given[invented] = 0, 55.5
    given[invented[0]] = -55.5  # One error lies beyond the limit.
    predictions = np.where(X[:, 0] > 0.3, EXPECTED, 0) + 5 * X[:, 0]
    if limit == "cap":
        given, predictions = 100 - given, 100 - predictions
    labels = run_audit(labels=given, probabilities=predictions, task="number").labels
    assert {*labels.index[:6]} == {*zeroed, *invented} and 3 <= labels["flagged"].sum() <= 8


def test_amounts_that_are_mostly_zero_need_not_take_many_values():
    gifts = np.array([5, 10, 15, 20, 30])[np.digitize(X[:, 1], [-1, -0.3, 0.3, 1])]
    truth = np.where(X[:, 0] > 0.3, gifts, 0)
    slipped = np.flatnonzero(truth)[:5]
    given = truth * np.where(np.isin(np.arange(400), slipped), 100, 1)
    predictions = np.where(X[:, 0] > 0.3, gifts, 0.1) * np.resize([0.8, 1, 1.25], 400)
    labels = run_audit(labels=given, probabilities=predictions, task="number").labels
    assert {*labels.query("flagged == 1").index} == {*slipped}


def test_a_scale_shows_in_predictions_that_are_too_rough_to_pick_neighbours():
    random = np.random.default_rng(0)
    steps = np.arange(6)
    labels = np.rint(2.5 + 2 * X[:, 0] + random.normal(size=400)).clip(0, 5).astype(int)
    logits = -((steps - 2.5 - 2 * X[:, :1]) ** 2) / 4 + random.normal(size=(400, 6))
    probabilities = scipy.special.softmax(logits, axis=1)
    assert are_ratings(probabilities, labels, steps)
    assert not are_ratings(probabilities, labels, np.array([3, 0, 5, 1, 4, 2]))


@pytest.mark.parametrize("is_predictable", [True, False])
def test_a_step_off_is_an_error_only_if_some_member_tells_the_steps_apart(is_predictable):
    steps = np.arange(6)
    centres = np.linspace(-0.49, 5.49, 400)
    truth = np.rint(centres).astype(int)
    is_off = np.arange(400) % 20 == 0
    given = np.where(is_off, abs(truth - 1), truth)
    if not is_predictable:
        given = np.rint(centres + np.random.default_rng(0).normal(size=400)).clip(0, 5).astype(int)
    rough = scipy.special.softmax(-((steps - centres[:, None]) ** 2) / 2, axis=1)
    sharp = 0.94 * np.eye(6)[truth] + 0.01
    members = Predictions(np.float32([rough, rough, sharp]), is_plain=np.array([0, 0, 1], bool))
    assert are_ratings(members.values.mean(0), given, steps)

    data = Dataset.from_arrays(X, given)
    is_suspect = data.task.score(members, data.labels).log_odds > 0
    assert (is_suspect[abs(given - truth) == 1] == is_predictable).all()
    assert not is_suspect[given == truth].any()


def test_a_pool_that_is_sure_of_the_commonest_rating_tells_no_steps_apart():
    labels = np.repeat(np.arange(5), [10, 10, 10, 10, 60])
    pool = two_most_probable(np.tile([0.0, 0, 0, 0, 9], (100, 1)))
    unused = np.zeros(100)
    evidence = Evidence(unused, unused, unused, 0.4, True, agrees=labels == 4, top_two=pool)
    assert not tells_steps_apart(evidence, labels)


def test_ratings_are_judged_by_their_distance_from_the_expected_one():
    truth = np.rint(5.5 + 4 * X[:, 0] + np.random.default_rng(0).normal(0, 0.8, 400)).clip(1, 10)
    given = np.where(np.arange(400) < 30, 11 - truth, truth).astype(int)
    result = run_audit(X, given, model=LogisticRegression(), progress=False)
    flagged = result.labels.sort_index()["flagged"] == 1
    assert result.summary["task"] == "classes"
    assert flagged[abs(given - truth) >= 5].all() and flagged[given == truth].mean() < 0.03


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_copy_differs_only_in_its_numbers(tmp_path, suffix):
    write, read = WRITERS[suffix]
    write(pd.DataFrame({"x": X[:, 0], "label": GIVEN}), source := tmp_path / f"t.{suffix}")
    verified = pd.DataFrame({"id": [100, 101], "label": ["1234567.125", "(none of these)"]})
    options = {"probabilities": EXPECTED, "verified": verified.assign(sample="chosen")}
    run_audit(source, save_corrected=True, corrections="all", out=tmp_path / "out", **options)
    mended = np.where(SHIFTED, TRUTH, GIVEN)
    mended[[100, 101]] = 1234567.125, np.nan
    copy = read(tmp_path / "out/corrected" / source.name)
    pd.testing.assert_frame_equal(copy, read(source).assign(label=mended), check_exact=True)
    listed = pd.read_csv(tmp_path / "out/labels.csv").set_index("id")
    assert listed["suggested_label"][100] == 1234567.125


def test_decimal_commas_are_read_and_written(tmp_path):
    frame = pd.DataFrame({"x": X[:, 0], "label": GIVEN})
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    options = {"save_corrected": True, "corrections": "all", "out": tmp_path / "out"}
    run_audit(tmp_path / "t.csv", probabilities=EXPECTED, **options)
    copy = pd.read_csv(tmp_path / "out/corrected/t.csv", sep=";", decimal=",")
    assert copy["label"].tolist() == np.where(SHIFTED, TRUTH, GIVEN).tolist()


def test_whole_numbers_stay_whole():
    given, truth = (np.rint(100 * values).astype(int) for values in (GIVEN, TRUTH))
    labels = run_audit(labels=given, probabilities=100 * EXPECTED).corrected("all")["label"]
    assert labels.dtype == int and (labels == truth)[SHIFTED | ~WRONG].mean() > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": LogisticRegression()}, "is no regressor"),
        ({"probabilities": np.ones((len(X), 2))}, "shape"),
        ({"probabilities": np.full(len(X), np.nan)}, "no number in row 0"),
        ({"verified": pd.DataFrame({"id": [0, 1], "label": ["3", "x"]})}, "'x'"),
        ({"corrected_folder": "new"}, "needs classes"),
        ({"task": "regression"}, "classes, number, tags"),
    ],
)
def test_what_does_not_suit_numbers_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_audit(X, GIVEN, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_unit_that_three_rows_in_ten_share_is_found():
    in_pounds = np.arange(400) % 10 < 3
    labels = np.where(in_pounds, 2.2 * TRUTH, TRUTH).round(2)
    result = run_audit(labels=labels, probabilities=1.3 * EXPECTED)  # The model was dragged along.
    assert np.sum(result.labels.sort_index()["flagged"] != in_pounds) <= 2


def test_beside_gross_errors_the_rows_are_ranked_by_the_plain_size_of_the_residual():
    """The noise grows with the price, and the errors that matter are the large ones."""
    labels = np.r_[999_999, TRUTH[1:]]  # One gross error must not drown the others.
    p_wrong = run_audit(labels=labels, probabilities=EXPECTED).labels.sort_index()["p_wrong"]
    drawn_back = 0.95 * EXPECTED + 0.05 * np.median(labels)
    assert p_wrong.corr(pd.Series(abs(labels - drawn_back)), method="spearman") > 0.9


def test_a_saved_model_predicts_numbers(tmp_path):
    verified = pd.DataFrame({"id": range(12), "label": TRUTH[:12]})
    run_audit(X, GIVEN, folds=3, progress=False, out=tmp_path, save_model=True, verified=verified)
    model = load_model(tmp_path / "model.npz")
    np.testing.assert_allclose(model.predict(X), EXPECTED, rtol=0.1)
    assert model.predict([[-9.0, -9.0]]) >= TRUTH.min()
    np.save(tmp_path / "new.npy", X[:5])
    assert model.predictions(tmp_path / "new.npy").columns.tolist() == ["id", "label", "problem"]
    with pytest.raises(InputError, match="predicts a number"):
        model.predict_proba(X)


def test_predictions_that_are_far_from_every_label_flag_nothing():
    random = np.random.default_rng(0)
    labels = random.uniform(0, 1, 140)
    result = run_audit(labels=labels, probabilities=random.normal(50, 9, 140), task="number")
    assert result.summary["flagged"] == 0
    assert np.isfinite(result.labels["p_wrong"]).all()
    assert any("too weak to judge" in warning for warning in result.summary["warnings"])
