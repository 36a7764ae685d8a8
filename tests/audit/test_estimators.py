"""scikit-learn's models in the audit, the audit as one of them, and what the audit admits to."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.stats import spearmanr
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from noisyjax import InputError, run_audit
from noisyjax.audit.predicting import second_opinions
from noisyjax.sklearn import RobustClassifier
from tests.synthetic import make_blobs

X, TRUTH = make_blobs(600)
WRONG = np.arange(600) % 10 == 0
Y = (TRUTH + WRONG * (1 + np.arange(600) // 10 % 2)) % 3


def flagged(result):
    return result.labels.sort_index()["flagged"].to_numpy() == 1


def test_a_pipeline_gets_the_columns_and_a_frame_keeps_its_index():
    frame = pd.DataFrame({"kind": np.array(["x", "y", "z"])[TRUTH], "noise": X[:, 5], "label": Y})
    frame.index = frame.index[::-1] * 2
    reader = make_column_transformer((OneHotEncoder(), ["kind"]))
    result = run_audit(frame, model=make_pipeline(reader, LogisticRegression()), progress=False)
    assert flagged(result).tolist() == WRONG.tolist()
    assert frame.assign(label=result.corrected("all")["label"])["label"].tolist() == TRUTH.tolist()
    assert (
        frame.loc[result.labels["index"], "label"].to_numpy() == result.labels["given_label"]
    ).all()
    with pytest.raises(InputError, match="no predict_proba"):
        run_audit(frame, model=LinearSVC())


def test_a_wide_sparse_matrix_reaches_the_estimator_whole():
    wide = scipy.sparse.hstack([scipy.sparse.csr_array(X), scipy.sparse.csr_array((600, 1100))])
    result = run_audit(wide, Y, model=LogisticRegression(), progress=False)
    assert np.mean(flagged(result) == WRONG) > 0.995


def test_class_weights_go_by_the_users_class_names():
    names = np.array(["x", "y", "z"])[Y]
    model = LogisticRegression(class_weight={"x": 1, "y": 1, "z": 1e-9})
    result = run_audit(X, names, model=model, progress=False)
    assert any("'z'" in warning for warning in result.summary["warnings"])


def test_the_classifier_leaves_out_the_wrong_labels():
    model = RobustClassifier(make_pipeline(LogisticRegression())).fit(pd.DataFrame(X), Y)
    assert WRONG[model.flagged_].all() and model.flagged_.sum() > 35
    assert np.mean((model.p_wrong_ > 0.3) == WRONG) > 0.99
    assert model.predict_proba(X).max(1).mean() > 0.95  # Fitted to all labels, it would give 0.9.


def test_the_classifier_keeps_every_row_of_an_uncertain_outcome():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 3))
    y = (x[:, 0] + random.logistic(size=1500) / 2).round().clip(-2, 2)
    assert not RobustClassifier().fit(x, y).flagged_.any()


def test_the_estimator_is_fitted_to_the_labels_as_they_came():
    names = np.where(Y == 1, "spam", "ham")
    scorer = make_scorer(f1_score, pos_label="spam")
    search = GridSearchCV(
        LogisticRegression(), {"class_weight": [{"spam": 1e-9}, None]}, scoring=scorer, cv=2
    )
    model = RobustClassifier(search, folds=2).fit(X, names)
    assert (
        model.estimator_.best_params_ == {"class_weight": None}
        and model.estimator_.best_score_ > 0.8
    )


def test_an_estimator_that_takes_only_class_numbers_gets_those():
    class Strict(LogisticRegression):
        def fit(self, X, y):
            return super().fit(X, np.asarray(y).astype(int))

    names = np.array(["z", "y", "x"])
    assert np.mean(RobustClassifier(Strict()).fit(X, names[Y]).predict(X) == names[TRUTH]) > 0.99
    assert np.mean(flagged(run_audit(X, names[Y], model=Strict(), progress=False)) == WRONG) > 0.99


def test_weights_and_the_seed_reach_the_estimator():
    weighted = RobustClassifier(make_pipeline(LogisticRegression())).fit(X, Y, 1.0 * (TRUTH != 2))
    assert np.isnan(weighted.p_wrong_[TRUTH == 2]).all() and np.mean(weighted.predict(X) == 2) < 0.1
    forest = RandomForestClassifier(3)
    a, b, c = (
        RobustClassifier(forest, random_state=n).fit(X, Y).predict_proba(X) for n in (1, 1, 2)
    )
    assert (a == b).all() and (a != c).any() and forest.random_state is None


@pytest.mark.parametrize("named", [False, True])
def test_copies_and_groups_cannot_vouch_for_each_other(named):
    rows = np.repeat(np.arange(300), 3)
    x = X[rows] + named * np.random.default_rng(0).normal(0, 1e-3, (900, 8))
    model = RobustClassifier().fit(x, Y[rows], groups=rows if named else None)
    assert model.p_wrong_[WRONG[rows]].mean() > 0.5


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_passes_scikit_learns_checks(monkeypatch):
    # They fit it some hundred times to a few rows, and nothing that they check needs many trees.
    forest = second_opinions._forest
    monkeypatch.setattr(
        second_opinions, "_forest", lambda *a: forest(*a).set_params(n_estimators=9)
    )
    check_estimator(RobustClassifier(folds=2))


@pytest.fixture(scope="module")
def uncertain():
    """True outcomes, of which no feature makes one surer than nine in ten."""
    random = np.random.default_rng(0)
    p = 0.1 + 0.8 * random.beta(0.5, 0.5, 600)
    return (random.random(600) < p).astype(int), np.column_stack([1 - p, p])


def test_checks_tell_an_uncertain_outcome_from_wrong_labels(uncertain):
    y, p = uncertain
    before = run_audit(labels=y, probabilities=p)
    rows = before.to_settle[:20]
    right, wrong = (
        run_audit(labels=y, probabilities=p, verified=rows.assign(label=y[rows.index] ^ flips))
        for flips in (0, np.arange(20) % 5 > 0)
    )
    assert flagged(right).sum() < 5 < 40 < flagged(wrong).sum()
    for result in (right, wrong):
        summary = result.summary
        assert result.labels["p_wrong"].mean() == pytest.approx(summary["noise_rate"], abs=1e-4)


@pytest.mark.parametrize("lopsided", [False, True])
def test_own_probabilities_rank_as_they_stand_unless_the_noise_is_lopsided(lopsided):
    random = np.random.default_rng(0)
    truth = np.arange(900) % 3
    q = 0.62 * np.eye(3) + 0.38 * np.roll(np.eye(3), 1, 0) if lopsided else 0.85 * np.eye(3) + 0.05
    y = np.array([random.choice(3, p=q[:, k]) for k in truth])
    p = np.array([random.dirichlet(25 * q[:, k] + 0.1) for k in truth])
    ours = run_audit(labels=y, probabilities=p).labels.sort_index()["p_wrong"]
    ranks = ours, -p[np.arange(900), y]
    gain = np.subtract(*(average_precision_score(y != truth, rank) for rank in ranks))
    assert gain > 0.03 if lopsided else spearmanr(*ranks).statistic > 0.99999


def test_good_probabilities_on_an_easy_table_are_not_called_in_sample():
    for y, suspect in ((TRUTH, False), (Y, True)):
        warnings = run_audit(X, y, probabilities=0.97 * np.eye(3)[y] + 0.01).summary["warnings"]
        assert any("in-sample" in warning for warning in warnings) == suspect


def test_the_classifier_leaves_out_the_plain_errors_among_few_rows():
    x, truth = load_wine(return_X_y=True)
    is_wrong = np.arange(len(truth)) % 12 == 0
    model = RobustClassifier().fit(x, (truth + is_wrong) % 3)
    assert model.flagged_[is_wrong].sum() >= 12 and model.flagged_[~is_wrong].sum() <= 3
