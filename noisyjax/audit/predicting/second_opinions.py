"""A forest and a logistic regression that judge the labels beside the user's own classifier.

A classifier is a poor judge of the labels that it is to learn from. It doubts the right labels that
it cannot fit, and leaving those out only confirms its mistakes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from noisyjax.audit.predicting.fold_fits import Estimator
from noisyjax.scoring.assumptions import FLOOR
from noisyjax.tasks import learners
from noisyjax.tasks.learners import ClassLearner, Fold

_EM_STEPS = 30


class _Judges(NamedTuple):
    """Fits the judges to the features that the last step of the user's pipeline would get."""

    users: ClassLearner  # The user's own classifier, with the labels and their weights.
    seed: int

    @property
    def build(self) -> Callable[[], Any]:
        """Makes a fresh copy of the user's estimator."""
        return self.users.build

    def predict_held_out(self, fold: Fold) -> np.ndarray:
        """Returns [held-out rows, 2, K]: each judge's probability of each class."""
        features = self._features(fold)
        rows = fold.training_rows
        weights = None if self.users.weights is None else self.users.weights[rows]
        # The same fold, with its rows numbered as in `features`, where the training rows are first.
        renumbered_fold = Fold(
            inputs=features,
            training_rows=np.arange(len(rows)),
            held_out_rows=np.arange(len(rows), features.shape[0]),
        )
        builders = [
            lambda: _forest(len(rows), self.seed),
            lambda: _logistic_regression(scipy.sparse.issparse(features)),
        ]
        predictions = []
        for build in builders:
            judge = ClassLearner(build, self.users.y[rows], self.users.class_count, weights=weights)
            predictions.append(judge.predict_held_out(renumbered_fold))
        return np.stack(predictions, axis=1)

    def _features(self, fold: Fold) -> Any:
        """Returns one matrix of features: the training rows first, and then the held-out rows."""
        from sklearn.utils import check_array

        model = self.build()
        training = learners.take_rows(fold.inputs, fold.training_rows)
        held_out = learners.take_rows(fold.inputs, fold.held_out_rows)
        # Apply all steps of a pipeline but the last, which may itself be a pipeline.
        while hasattr(model, "steps"):
            if len(model.steps) > 1:
                preparation = model[:-1]
                training = preparation.fit_transform(training, self.users.y[fold.training_rows])
                held_out = preparation.transform(held_out)
            model = model[-1]
        parts = [
            check_array(part, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan")
            for part in (training, held_out)
        ]
        if scipy.sparse.issparse(parts[0]):
            return scipy.sparse.vstack(parts, "csr")
        return np.vstack(parts)


def judges_beside(users: ClassLearner, inputs: Any, seed: int) -> Estimator:
    """Returns both judges as one member. It fails where the features are not numbers."""
    return Estimator(
        name="the judges",
        learner=_Judges(users, seed),
        inputs=lambda: inputs,
        most_rows=learners.FOREST_ROWS,
    )


def _forest(rows: int, seed: int) -> Any:
    # The features may be many thousands of words, of which a split can afford to try only a few.
    trees = learners.forest_size(rows)
    return learners.forest_classifier(trees, seed).set_params(max_features="sqrt")


def _logistic_regression(is_sparse: bool) -> Any:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler, StandardScaler

    scaler = MaxAbsScaler() if is_sparse else StandardScaler()
    return make_pipeline(SimpleImputer(), scaler, LogisticRegression())


def best_mixture(members: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Returns [N, K]: the weighted mean of members [N, E, K] that makes the labels most likely."""
    rows, member_count, _ = members.shape
    p_label = members[np.arange(rows), :, labels] + FLOOR  # [N, E]
    shares = np.full(member_count, 1 / member_count)
    for _ in range(_EM_STEPS):
        joint = shares * p_label
        # [N, E]: the posterior probability that each member is the one that gave the row's label.
        responsibilities = joint / joint.sum(axis=1, keepdims=True)
        shares = np.average(responsibilities, axis=0, weights=weights)
    return np.einsum("e,nek->nk", shares, members)
