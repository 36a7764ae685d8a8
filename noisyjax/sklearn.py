"""The audit as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.utils import _safe_indexing, check_random_state, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from noisyjax.audit.estimators import Estimator, for_class_numbers
from noisyjax.audit.folds import assign_folds
from noisyjax.audit.run import run_audit
from noisyjax.errors import InputError, check_int

__all__ = ["RobustClassifier"]

_FEWEST_ROWS = 50  # With fewer, no label can be judged.


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """Finds the wrong labels by cross-validation, and fits a classifier to the other rows.

    Args:
        estimator: Any classifier or pipeline that has `predict_proba`. It is given the rows as they
            come, so a pipeline may take a data frame or text. By default, a forest.
        folds: Each row is judged by a copy of the estimator that was fitted to the other folds.
        random_state: Sets the folds, and the default forest.

    Attributes:
        estimator_: The fitted classifier.
        classes_: The class of each column of `predict_proba`.
        flagged_: [N] bool, the training rows that were left out.
        p_wrong_: [N], the probability that each training label is wrong.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> x = np.linspace(-1, 1, 200)[:, None] ** 3 + np.repeat([[-1], [1]], 100, 0)
        >>> y = (x[:, 0] > 0) ^ (np.arange(200) % 10 == 0)
        >>> print(RobustClassifier(LogisticRegression()).fit(x, y).flagged_.sum())
        20
    """

    def __init__(self, estimator: Any = None, *, folds: int = 5, random_state: Any = 0) -> None:
        self.estimator = estimator
        self.folds = folds
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "RobustClassifier":
        """Fits it to rows `X` with labels `y`, some of which may be wrong."""
        folds = check_int("folds", self.folds, 2, 100)
        seed = int(check_random_state(self.random_state).randint(2**31))
        base = self._base(seed)
        if not hasattr(base, "predict_proba"):
            raise InputError(f"{type(base).__name__} has no predict_proba.")
        if self.estimator is None:
            X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite="allow-nan")
        else:
            X, y = validate_data(self, X, y, skip_check_array=True)
            X = X.tocsr() if hasattr(X, "tocsr") else X if hasattr(X, "iloc") else np.asarray(X)
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_, codes = np.unique(y, return_inverse=True)
        base = for_class_numbers(base, self.classes_)
        self.flagged_, self.p_wrong_ = np.zeros(len(y), bool), np.full(len(y), np.nan)
        if len(y) >= _FEWEST_ROWS and len(self.classes_) > 1:
            p = self._held_out(base, X, codes, assign_folds(np.arange(len(y)), codes, folds, seed))
            rows = run_audit(labels=codes, probabilities=p).labels.sort_index()
            self.flagged_, self.p_wrong_ = (
                rows["flagged"].to_numpy(bool),
                rows["p_wrong"].to_numpy(),
            )
        kept = np.flatnonzero(~self.flagged_)
        self.estimator_ = clone(base).fit(_safe_indexing(X, kept), codes[kept])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, K]: the probability of each true class."""
        check_is_fitted(self)
        if self.estimator is None:
            X = validate_data(
                self, X, reset=False, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
        return self.estimator_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """[N]: the most probable class."""
        top = self.predict_proba(X).argmax(1)
        return self.classes_[top]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._base(0)).input_tags
        return tags

    def _base(self, seed: int) -> Any:
        if self.estimator is not None:
            return self.estimator
        return ExtraTreesClassifier(60, min_samples_leaf=2, max_features=0.4, random_state=seed)

    def _held_out(self, base: Any, X: Any, codes: np.ndarray, fold_of: np.ndarray) -> np.ndarray:
        member = Estimator(type(base).__name__, lambda: clone(base), lambda: X)
        p = np.zeros((len(codes), len(self.classes_)))
        for held in (fold_of == fold for fold in np.unique(fold_of)):
            p[held] = member.held_out(
                X, codes, np.flatnonzero(~held), np.flatnonzero(held), p.shape[1]
            )
        return p
