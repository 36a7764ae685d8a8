"""`RobustClassifier` hands the rows to its estimator as they come."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from scipy.spatial.distance import cdist
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from noisyjax import InputError
from noisyjax.sklearn import RobustClassifier
from tests.synthetic import make_blobs

X, TRUTH = make_blobs(300)
WRONG = np.arange(300) % 10 == 0
Y = (TRUTH + WRONG * (1 + np.arange(300) // 10 % 2)) % 3
WORDS = np.array(["cat", "dog", "owl"])[TRUTH].tolist()
TOKENS = [[word] * (3 + row % 3) + [f"row{row}"] for row, word in enumerate(WORDS)]


def numbers_of_mixed_rows(rows):
    assert type(rows) is list and all(type(row[0]) is str for row in rows)
    assert all(type(row[1]) is float for row in rows)
    return [row[1:] for row in rows]


@pytest.mark.parametrize(
    ("reader", "rows"),
    [
        (FunctionTransformer(numbers_of_mixed_rows), [["a", *row] for row in X.tolist()]),
        (CountVectorizer(analyzer=list), TOKENS),
        (CountVectorizer(analyzer=list), pd.Series(TOKENS, index=range(300, 0, -1))),
        (CountVectorizer(analyzer=list), tuple(map(np.array, TOKENS))),
        (DictVectorizer(), [{"word": word, "size": X[row, 5]} for row, word in enumerate(WORDS)]),
        (DictVectorizer(), [dict.fromkeys(tokens, 1) for tokens in TOKENS]),
        (CountVectorizer(analyzer=list), dict(enumerate(TOKENS)).values()),
        (FunctionTransformer(np.ndarray.tolist), np.rec.fromarrays(X.T)),
    ],
    ids=["mixed", "tokens", "series", "arrays", "records", "bags", "values", "fields"],
)
def test_rows_of_any_kind_reach_the_estimator(reader, rows):
    model = RobustClassifier(make_pipeline(reader, LogisticRegression()), folds=3).fit(rows, Y)
    assert model.flagged_.any() and WRONG[model.flagged_].all()
    assert np.mean(model.predict(rows) == TRUTH) > 0.99


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_precomputed_distances_give_what_the_features_give(container):
    new = X[:40] + 0.5
    model = RobustClassifier(KNeighborsClassifier(25, metric="precomputed"), folds=3)
    model.fit(container(cdist(X, X)), Y)
    assert np.sum(model.flagged_ != WRONG) <= 3
    direct = KNeighborsClassifier(25).fit(X[~model.flagged_], Y[~model.flagged_])
    assert np.allclose(model.predict_proba(container(cdist(new, X))), direct.predict_proba(new))
    with pytest.raises(InputError, match="each of the 300 rows"):
        model.predict(cdist(new, X[~model.flagged_]))


def test_a_calibrated_kernel_machine_can_be_cross_validated():
    machine = CalibratedClassifierCV(SVC(kernel="precomputed", C=0.01), cv=2, ensemble=False)
    model = RobustClassifier(machine, folds=2)
    assert cross_val_score(model, X @ X.T, Y, cv=2).mean() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(InputError, match="a column for each of its rows"):
        model.fit(scipy.sparse.csr_array(X), Y)


def test_an_estimator_that_cannot_fit_the_classes_is_not_their_only_judge():
    """A line cannot tell a disc from the ring around it. The pipeline hides a giveaway column."""
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, 300)
    is_ring = np.arange(300) % 2 == 1
    radius = random.uniform(0, 1, 300) + 3 * is_ring
    is_wrong = np.arange(300) < 30
    labels = is_ring ^ is_wrong
    frame = pd.DataFrame({"u": radius * np.cos(angle), "v": radius * np.sin(angle), "y": labels})
    without_giveaway = make_column_transformer(("passthrough", ["u", "v"]))
    model = RobustClassifier(make_pipeline(without_giveaway, LogisticRegression()), folds=3)
    most_suspect = np.argsort(-model.fit(frame, labels).p_wrong_)[:30]
    assert is_wrong[most_suspect].sum() >= 26


def test_rows_that_are_no_numbers_are_judged_by_the_estimator_alone():
    words = make_pipeline(CountVectorizer(analyzer=list), LogisticRegression())
    search = GridSearchCV(
        words, {"logisticregression__max_iter": [100]}, cv=2
    )  # It hides the pipeline.
    assert (RobustClassifier(search, folds=3).fit(TOKENS, Y).flagged_ == WRONG).all()


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_equal_values_of_one_number_are_no_copies(container):
    x = np.arange(300)[:, None] // 150
    y = np.where(WRONG, 1 - x[:, 0], x[:, 0])
    model = RobustClassifier(LogisticRegression(), random_state=0).fit(container(x), y)
    assert model.flagged_.tolist() == WRONG.tolist()


def test_weights_reach_a_pipeline_under_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(LogisticRegression().set_fit_request(sample_weight=True))
        model = RobustClassifier(pipeline).fit(X, Y, sample_weight=np.where(Y == 2, 0, 1.0))
    assert 2 not in model.predict(X)
