"""The audit as a scikit-learn estimator."""

import contextlib
import itertools
from collections.abc import Iterator, ValuesView
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import scipy
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.utils import check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from noisyjax.audit.audit import run_audit
from noisyjax.audit.leaving_out import rows_to_leave_out
from noisyjax.audit.predicting.fold_fits import Estimator
from noisyjax.audit.predicting.second_opinions import best_mixture, judges_beside
from noisyjax.data.formats.frames import as_pandas
from noisyjax.data.groups import WIDEST_COINCIDENCE, assign_folds, join, without_coincidences
from noisyjax.errors import InputError, check_int
from noisyjax.tasks import DEFAULT_TASK
from noisyjax.tasks.learners import (
    ClassLearner,
    check_square,
    fit_classifier,
    is_pairwise,
    seeded,
    take_columns,
    take_rows,
)

__all__ = ["RobustClassifier"]

_FEWEST_ROWS = 50  # With fewer, no label can be judged.
_MOST_KEYS = 128  # Dicts with more keys in all are bags of words or the like, and no table.


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """Finds the labels that are probably wrong, and fits a classifier to the other rows.

    The labels are judged by held-out predictions of the estimator, of a forest and of a logistic
    regression. Those two get the features that the last step of a pipeline gets, and are left out
    if these are no numbers, or are a precomputed kernel.

    It leaves out the rows that an audit of those predictions flags. If cross-validation shows that
    this predicts held-out labels worse, it leaves out only those whose `p_wrong_` is at least 0.9.

    Args:
        estimator: Any classifier or pipeline that has `predict_proba`. It is given the rows and the
            labels as they come, so a pipeline may take a data frame, text, token lists or dicts.
            A precomputed kernel or distance matrix has a column for every row that `fit` is
            given, in `predict` too. By default, a forest.
        folds: Each row is judged by a copy of the estimator that was fitted to the other folds.
        random_state: Sets the folds, and each `random_state` of the estimator that is None.

    Attributes:
        estimator_: The fitted classifier.
        classes_: The class of each column of `predict_proba`.
        flagged_: [N] bool, the training rows that were left out.
        p_wrong_: [N], the probability that each training label is wrong.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> x = np.linspace(-0.1, 0.1, 1000)[:, None] + np.repeat([[-1], [1]], 500, 0)
        >>> y = (x[:, 0] > 0) ^ (np.arange(1000) % 20 == 0)
        >>> print(RobustClassifier(LogisticRegression()).fit(x, y).flagged_.sum())
        50
    """

    def __init__(self, estimator: Any = None, *, folds: int = 5, random_state: Any = 0) -> None:
        self.estimator = estimator
        self.folds = folds
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> "RobustClassifier":
        """Fits the classifier to rows `X` with labels `y`, of which some may be wrong.

        Args:
            X: The rows.
            y: Their labels.
            sample_weight: [N], passed to every fit. A row of weight zero is not judged.
            groups: [N]. Rows of one group share a fold, as copies of a row always do.
        """
        folds = check_int("folds", self.folds, 2, 100)
        seed = int(check_random_state(self.random_state).randint(2**31))
        base = seeded(self._base(), seed)
        if not hasattr(base, "predict_proba"):
            raise InputError(f"{type(base).__name__} has no predict_proba.")
        X, y = self._checked_rows(X, y)
        check_consistent_length(X, y, groups)
        if is_pairwise(base):
            check_square(X)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, y)
        has_weight = np.ones(len(y), bool) if weights is None else weights != 0
        if self.estimator is None:  # `base` is the default forest.
            base.set_params(min_weight_fraction_leaf=_two_rows_as_share(has_weight, weights))

        self.classes_, codes = np.unique(y, return_inverse=True)
        self.flagged_ = np.zeros(len(y), bool)
        self.p_wrong_ = np.full(len(y), np.nan)
        used_classes = np.unique(codes[has_weight])
        if has_weight.sum() >= _FEWEST_ROWS and len(used_classes) > 1:
            learner = ClassLearner(
                build=lambda: clone(base),
                y=codes,
                class_count=len(self.classes_),
                typed_classes=self.classes_,
                weights=weights,
            )
            estimator = Estimator(type(base).__name__, learner, inputs=lambda: X)
            fold_of = assign_folds(_groups(X, groups), codes, folds, seed)
            # The judges are the forest and the logistic regression, which need features.
            judges = None if is_pairwise(base) else judges_beside(learner, X, seed)
            self._audit(estimator, judges, codes, fold_of, weights)

        kept = np.flatnonzero(~self.flagged_)
        kept_columns = kept if is_pairwise(base) else None
        rows = take_rows(X, kept, columns=kept_columns)
        kept_weights = None if weights is None else weights[kept]
        self.estimator_ = fit_classifier(
            clone(base), rows, codes[kept], self.classes_, kept_weights
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns [N, K]: the probability of each true class."""
        check_is_fitted(self)
        uses_default_forest = self.estimator is None
        if uses_default_forest:
            X = validate_data(
                self, as_pandas(X), reset=False, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
        elif is_pairwise(self.estimator_):
            X = self._kept_columns(_sliceable(X))
        else:
            X = _sliceable(X)
        return self.estimator_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """Returns [N]: the most probable class."""
        top = self.predict_proba(X).argmax(1)
        return self.classes_[top]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._base()).input_tags
        # Some wrappers of a pairwise estimator leave this tag false, so it is worked out afresh.
        tags.input_tags.pairwise = is_pairwise(self._base())
        return tags

    def _base(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        return ExtraTreesClassifier(60, max_features=0.4)

    def _checked_rows(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Validates the training rows. The user's own estimator gets `X` as it came."""
        y = as_pandas(y)
        if self.estimator is None:
            X, y = validate_data(
                self, as_pandas(X), y, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
        else:
            X, y = validate_data(self, _sliceable(X), y, skip_check_array=True)
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        return X, y

    def _kept_columns(self, matrix: Any) -> Any:
        """Returns a pairwise matrix without the columns of the training rows that were left out."""
        shape = np.shape(matrix)
        if shape[1:] != (len(self.flagged_),):
            raise InputError(
                f"X must have a column for each of the {len(self.flagged_)} rows that were given "
                f"to fit, but its shape is {shape}."
            )
        return take_columns(matrix, np.flatnonzero(~self.flagged_))

    def _audit(
        self,
        estimator: Estimator,
        judges: Estimator | None,
        codes: np.ndarray,
        fold_of: np.ndarray,
        weights: np.ndarray | None,
    ) -> None:
        """Sets `p_wrong_` and `flagged_` for the rows whose weight is not zero.

        Args:
            estimator: The user's classifier.
            judges: The forest and the logistic regression, as one model with two predictions.
            codes: [N], each row's label as an index into `classes_`.
            fold_of: [N], each row's fold.
            weights: [N], each row's weight, or None.
        """
        is_used = np.ones(len(codes), bool) if weights is None else weights != 0
        folds = np.unique(fold_of[is_used]).tolist()
        if len(folds) < 2:  # Nothing can be held out.
            return

        def cross_validated(model: Estimator, is_trained_on: np.ndarray) -> np.ndarray:
            """Returns each row's probabilities [N, ..., K], from a fit to other folds' rows."""
            by_fold = dict(model.predict_folds(is_trained_on, fold_of, folds))
            shape_of_row = by_fold[folds[0]].shape[1:]  # [K], or [2, K] for the two judges.
            probabilities = np.zeros((len(codes), *shape_of_row))
            for fold, fold_probabilities in by_fold.items():
                probabilities[fold_of == fold] = fold_probabilities
            return probabilities

        probabilities = cross_validated(estimator, is_used)
        predictions = [probabilities[:, None]]  # Each entry is [N, models, K].
        if judges is not None:
            with contextlib.suppress(InputError):  # Only the user's estimator can read these rows.
                predictions.append(cross_validated(judges, is_used))
        mixture = best_mixture(np.hstack(predictions), codes, weights)  # [N, K]
        used_classes = np.unique(codes[is_used])
        result = run_audit(
            labels=codes[is_used],
            probabilities=mixture[is_used][:, used_classes],
            task=DEFAULT_TASK,
        )

        def agreement(probabilities: np.ndarray) -> float:
            return np.average(probabilities.argmax(axis=1) == codes, weights=weights)

        def hurts(is_left_out: np.ndarray) -> bool:
            """Tests whether the estimator predicts worse if some rows are left out of its fits.

            `is_left_out` has an entry for each used row only.
            """
            is_kept = is_used.copy()
            is_kept[is_used] = ~is_left_out
            trial_probabilities = cross_validated(estimator, is_kept)
            return agreement(trial_probabilities) < agreement(probabilities)

        self.p_wrong_[is_used] = result.labels.sort_index()["p_wrong"]
        self.flagged_[is_used] = rows_to_leave_out(result, hurts)


def _two_rows_as_share(has_weight: np.ndarray, weights: np.ndarray | None) -> float:
    """Returns the `min_weight_fraction_leaf` at which each leaf of a tree needs two rows.

    A row of weight 2 counts as two rows.
    """
    rows = max(has_weight.sum(), 4)  # Two of four is a half, the most that scikit-learn takes.
    if weights is not None:
        rows = max(rows, weights.sum())
    return 1.99 / rows  # Just under 2, so that rounding cannot ask for a third row.


def _sliceable(X: Any) -> Any:
    """Returns the rows in a container that can be indexed: their own, if it already can be."""
    if isinstance(X, Iterator | ValuesView):
        return list(X)
    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect().to_native()
    [rows] = indexable(X)  # It takes several containers, and returns a list of them.
    return rows


def _groups(X: Any, users_groups: Any) -> np.ndarray:
    """Returns [N]: a number that copies share, as do the rows of one of the user's groups."""
    cells = _as_table(X)
    text_columns = cells.select_dtypes(exclude="number").columns
    cells = cells.astype(dict.fromkeys(text_columns, str))
    row_hashes = pd.util.hash_pandas_object(cells, index=False)
    groups, _ = pd.factorize(row_hashes)
    # Rows of a few columns may be equal by chance. But a text that is repeated is always a copy.
    is_one_text = cells.shape[1] == 1 and len(text_columns) == 1
    if not is_one_text:
        # With no `widths`, each column of cells counts by itself.
        groups = without_coincidences(groups, cells.to_numpy(), widths=[])
    if users_groups is None:
        return groups
    named_groups, _ = pd.factorize(np.asarray(users_groups))
    return join(groups, named_groups)


def _as_table(X: Any) -> pd.DataFrame:
    """Returns the rows as a table in which copies are equal. It serves only to find those."""
    if scipy.sparse.issparse(X):
        # Cells are needed only to tell copies from rows that are equal by chance. Wide rows never
        # are, so a hash of each is enough.
        if X.shape[1] > WIDEST_COINCIDENCE:
            return pd.DataFrame(_sparse_row_hashes(X))
        X = X.toarray()
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame):
        cells = X.set_axis(range(X.shape[1]), axis=1)
    elif isinstance(X, np.ndarray) and X.dtype.names:  # A structured array.
        cells = pd.DataFrame(X.tolist())
    elif hasattr(X, "ndim"):  # Any other array.
        cells = pd.DataFrame(np.asarray(X).reshape(len(X), -1))
    elif _are_records(X):
        cells = pd.DataFrame(list(X))
    elif _are_equally_long_lists(X):
        cells = pd.DataFrame([list(row) for row in X])
    else:
        cells = pd.Series(list(X), dtype=object).to_frame()
    return cells.apply(_with_arrays_hashed)


def _sparse_row_hashes(matrix: Any) -> list[str]:
    """Returns a hash of each row of a CSR matrix, from its filled columns and their values."""
    matrix = matrix.sorted_indices()
    hashes = []
    for start, stop in itertools.pairwise(matrix.indptr):
        filled_columns = matrix.indices[start:stop]
        values = matrix.data[start:stop]
        content = (filled_columns.tobytes(), values.tobytes())
        hashes.append(str(hash(content)))
    return hashes


def _are_records(rows: Any) -> bool:
    """Tests whether the rows are dicts with few keys in all."""
    if not all(isinstance(row, dict) for row in rows):
        return False
    distinct_keys = set(itertools.chain.from_iterable(rows))
    return len(distinct_keys) <= _MOST_KEYS


def _are_equally_long_lists(rows: Any) -> bool:
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return False
    return len({len(row) for row in rows}) == 1


def _with_arrays_hashed(column: pd.Series) -> pd.Series:
    """Replaces each array in a column by a hash, since NumPy abridges the text of a long one."""

    def comparable(cell: Any) -> Any:
        if not isinstance(cell, np.ndarray):
            return cell
        full_text = repr(cell.tolist())
        return str(hash(full_text))

    return column.map(comparable) if column.dtype == object else column
