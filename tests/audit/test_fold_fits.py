"""The ways in which an estimator is fitted, so that it predicts only rows that it has not seen."""

import threading
from typing import NamedTuple

import numpy as np

from noisyjax import Dataset
from noisyjax.audit.predicting import fold_fits
from noisyjax.audit.predicting.estimators import default_estimators
from noisyjax.audit.predicting.fold_fits import BackgroundEstimator, HalvingEstimator
from tests.synthetic import make_blobs

ROWS = 40
GROUPS = np.arange(ROWS) // 2
FOLD_OF = GROUPS % 4
IS_LABELLED = np.arange(ROWS) >= 6
PATIENCE_SECONDS = 60


class Witness(NamedTuple):
    """Predicts, for each held-out row, a 1 for every row that it was fitted to."""

    on_fit: object = lambda: None
    build: object = object

    def predict_held_out(self, fold):
        self.on_fit()
        was_seen = np.isin(np.arange(ROWS), fold.training_rows)
        return np.tile(was_seen, (len(fold.held_out_rows), 1)).astype(np.float32)


def predictions_of(member, folds=range(4)):
    with member.start_folds(IS_LABELLED, FOLD_OF, folds) as by_fold:
        return dict(by_fold)


def halving_witness(seeds, most_rows=ROWS):
    return HalvingEstimator(
        name="a witness",
        learner_of_seed=dict.fromkeys(seeds, Witness()),
        inputs=lambda: None,
        most_rows=most_rows,
        groups=GROUPS,
        outputs=ROWS,
    )


def shares_seen(member):
    """Returns [N, N]: the share of the fits that predict row i which were fitted to row j."""
    shares = np.zeros((ROWS, ROWS))
    for fold, predictions in predictions_of(member).items():
        shares[np.flatnonzero(np.equal(FOLD_OF, fold))] = predictions
    return shares


def test_halvings_show_a_row_every_labelled_row_but_those_of_its_group():
    shares = shares_seen(halving_witness(seeds=range(30)))
    is_other_group = np.not_equal.outer(GROUPS, GROUPS)
    np.testing.assert_array_equal(shares > 0, is_other_group & IS_LABELLED)
    # Of the 17 labelled pairs of rows, the other half has 8 or 9.
    assert (shares.sum(1) >= 16).all()
    assert (shares.sum(1) <= 18).all()


def test_a_large_half_is_sampled():
    shares = shares_seen(halving_witness(seeds=range(3), most_rows=5))
    np.testing.assert_allclose(shares.sum(1), 5, rtol=1e-6)


def test_the_default_forest_resumes_with_the_same_predictions_and_no_two_halvings_are_alike():
    data = Dataset.from_arrays(*make_blobs(ROWS))
    _, forest = default_estimators(data, GROUPS, seed=0)
    whole = predictions_of(forest)
    resumed = predictions_of(forest, folds=[2])
    np.testing.assert_array_equal(resumed[2], whole[2])
    np.testing.assert_allclose(whole[2].sum(1), 1, rtol=1e-6)

    parts = [learner.build() for learner in forest.learner_of_seed.values()]
    assert len({part.random_state for part in parts}) == 5
    assert sum(part.n_estimators for part in parts) == 100


def test_a_background_estimator_fits_before_it_is_read():
    has_fitted = threading.Event()
    member = BackgroundEstimator("a witness", Witness(has_fitted.set), inputs=lambda: None)
    with member.start_folds(IS_LABELLED, FOLD_OF, [3, 1]) as by_fold:
        assert has_fitted.wait(PATIENCE_SECONDS)
        for fold, predictions in by_fold:
            assert (predictions == IS_LABELLED & np.not_equal(FOLD_OF, fold)).all()


def test_an_audit_that_stops_does_not_fit_the_folds_that_wait(monkeypatch):
    monkeypatch.setattr(fold_fits, "count_cores", lambda: 1)
    fits = []
    has_begun = threading.Event()
    may_end = threading.Event()

    def fit():
        fits.append(threading.current_thread())
        has_begun.set()
        may_end.wait(PATIENCE_SECONDS)

    join = threading.Thread.join

    def end_fit_and_join(thread):
        may_end.set()
        join(thread)

    monkeypatch.setattr(threading.Thread, "join", end_fit_and_join)
    member = BackgroundEstimator("a witness", Witness(fit), inputs=lambda: None)
    with member.start_folds(IS_LABELLED, FOLD_OF, range(4)):
        assert has_begun.wait(PATIENCE_SECONDS)
    [thread] = fits
    assert not thread.is_alive()
