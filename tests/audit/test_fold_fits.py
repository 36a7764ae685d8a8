"""The ways in which an estimator is fitted, so that it predicts only rows that it has not seen."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from noisyjax import Dataset
from noisyjax.audit.predicting import fold_fits
from noisyjax.audit.predicting.estimators import default_estimators
from noisyjax.audit.predicting.fold_fits import BackgroundEstimator, HalvingEstimator
from noisyjax.tasks.base import UNLABELLED
from tests.synthetic import make_blobs

ROWS = 40
GROUPS = np.arange(ROWS) // 2
FOLD_OF = GROUPS % 4
IS_LABELLED = np.arange(ROWS) >= 6
NUMBERS = np.arange(ROWS)  # Labels that all differ.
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
    with member.start_folds(IS_LABELLED, FOLD_OF, folds) as finished:
        [by_fold] = finished
    return by_fold


def halving_witness(seeds, most_rows=ROWS, y=NUMBERS):
    return HalvingEstimator(
        name="a witness",
        learner_of_seed=dict.fromkeys(seeds, Witness()),
        inputs=lambda: None,
        most_rows=most_rows,
        groups=GROUPS,
        y=np.where(IS_LABELLED, y, UNLABELLED),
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


def test_the_two_rows_of_a_rare_class_always_see_each_other():
    y = np.isin(np.arange(ROWS), [10, 20]).astype(int)
    shares = shares_seen(halving_witness(seeds=range(10), y=y))
    assert shares[10, 20] == shares[20, 10] == 1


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
    with member.start_folds(IS_LABELLED, FOLD_OF, [3, 1]) as finished:
        assert has_fitted.wait(PATIENCE_SECONDS)
        [by_fold] = finished
    assert list(by_fold) == [3, 1]
    for fold, predictions in by_fold.items():
        assert (predictions == IS_LABELLED & np.not_equal(FOLD_OF, fold)).all()


def test_leaving_a_background_estimator_ends_its_fit_and_drops_the_waiting_folds(monkeypatch):
    fits = []
    has_begun = threading.Event()
    may_end = threading.Event()

    def fit():
        fits.append(threading.current_thread())
        has_begun.set()
        may_end.wait(PATIENCE_SECONDS)

    class Pool(ThreadPoolExecutor):
        """Lets the first fit end only once the pool has been told what to do with the others."""

        def shutdown(self, wait=True, cancel_futures=False):
            super().shutdown(wait=False, cancel_futures=cancel_futures)
            may_end.set()
            super().shutdown(wait)

    monkeypatch.setattr(fold_fits, "ThreadPoolExecutor", Pool)
    monkeypatch.setattr(fold_fits, "count_cores", lambda: 1)
    member = BackgroundEstimator("a witness", Witness(fit), inputs=lambda: None)
    with member.start_folds(IS_LABELLED, FOLD_OF, range(4)):
        assert has_begun.wait(PATIENCE_SECONDS)
    [thread] = fits
    assert not thread.is_alive()


def test_only_the_callers_warnings_show_and_its_filters_come_back(recwarn):
    def warn_with_no_filters():
        warnings.resetwarnings()
        warnings.warn("From a fit", stacklevel=1)

    filters = list(warnings.filters)
    member = BackgroundEstimator("a witness", Witness(warn_with_no_filters), inputs=lambda: None)
    with member.start_folds(IS_LABELLED, FOLD_OF, range(4)) as finished:
        list(finished)
        warnings.warn("From the caller", stacklevel=1)
    assert [str(warning.message) for warning in recwarn] == ["From the caller"]
    assert warnings.filters == filters
