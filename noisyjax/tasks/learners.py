"""scikit-learn estimators as members of the audit's ensemble.

A learner knows the labels. Given the inputs of all rows and a fold, it fits a fresh estimator to
the training rows, and predicts the held-out ones. Inputs stay in the container that they came in,
so a pipeline may take a data frame or text. scikit-learn is slow to import, so each function
imports it.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy

from noisyjax.errors import InputError

FOREST_ROWS = 20_000  # The default forest is fitted to at most so many.
FOREST_HALVINGS = 5  # How often the audit splits the rows in two, and fits trees to each half.
_FOREST_WORK = 300_000  # Rows times trees. A tree on many rows varies less, and costs more.
_MOST_TREES = 100
_TREE_SETTINGS = {"min_samples_leaf": 2, "max_features": 0.4}
_MANY_ROWS = 10_000
_ROWS_AT_ONCE = 65_536  # So many are predicted at a time.
# `fit_classifier` sets this attribute on an estimator that it had to fit to class numbers.
_BY_NUMBERS = "fitted_to_class_numbers_"


class Fold(NamedTuple):
    """One split of the rows."""

    inputs: Any  # Of all N rows.
    training_rows: np.ndarray
    held_out_rows: np.ndarray

    def training_inputs(self, model: Any) -> Any:
        """Returns the inputs that this estimator is fitted to."""
        return self.inputs_of(self.training_rows, model)

    def inputs_of(self, rows: np.ndarray, model: Any) -> Any:
        """Returns these rows' inputs.

        For a model that takes a precomputed kernel, only the training rows' columns are kept.
        """
        columns = self.training_rows if is_pairwise(model) else None
        return take_rows(self.inputs, rows, columns)


class Learner(Protocol):
    """An estimator, and the labels to fit it to."""

    @property
    def build(self) -> Callable[[], Any]:
        """Makes a fresh estimator."""

    def predict_held_out(self, fold: Fold) -> np.ndarray:
        """Returns the predictions [held-out rows, outputs] of a fit to the training rows."""


class DefaultLearners(NamedTuple):
    """A task's own versions of the audit's three estimators."""

    boosted_trees: Learner
    forest: Learner  # It has the trees of one halving.
    linear_model: Learner


class ClassLearner(NamedTuple):
    """Fits a classifier to class numbers."""

    build: Callable[[], Any]
    y: np.ndarray  # [N]
    class_count: int
    typed_classes: np.ndarray | None = None  # [K], each class as the user's estimator knows it.
    weights: np.ndarray | None = None  # [N], of the rows.

    def predict_held_out(self, fold: Fold) -> np.ndarray:
        """Returns the probability of each class. One that no training row has gets 0."""
        held_out = fold.held_out_rows
        y = self.y[fold.training_rows]
        seen_classes = np.unique(y)
        probabilities = np.zeros((len(held_out), self.class_count), np.float32)
        if len(seen_classes) == 1:
            probabilities[:, seen_classes] = 1
            return probabilities

        model = self.build()
        weights = None if self.weights is None else self.weights[fold.training_rows]
        model = fit_classifier(model, fold.training_inputs(model), y, self.typed_classes, weights)
        was_fitted_to_numbers = hasattr(model, _BY_NUMBERS)
        # `predict_proba` has a column for each label that the model was fitted to, in sorted order.
        if self.typed_classes is None or was_fitted_to_numbers:
            class_of_column = seen_classes
        else:
            typed_order = np.argsort(self.typed_classes[seen_classes])
            class_of_column = seen_classes[typed_order]
        for first in range(0, len(held_out), _ROWS_AT_ONCE):
            block = slice(first, first + _ROWS_AT_ONCE)
            inputs = fold.inputs_of(held_out[block], model)
            probabilities[block, class_of_column] = model.predict_proba(inputs)
        return probabilities


class TargetLearner(NamedTuple):
    """Fits an estimator to the targets `table[y]`, which are numbers or are each 0 or 1."""

    build: Callable[[], Any]
    y: np.ndarray  # [N]
    table: np.ndarray  # [L, outputs]
    from_targets: Callable[[np.ndarray], np.ndarray] = np.asarray  # Undoes their scaling.

    def predict_held_out(self, fold: Fold) -> np.ndarray:
        """Returns a regressor's predictions, or a classifier's probability of each 1."""
        training_labels = self.y[fold.training_rows]
        targets = self.table[training_labels]  # The table has a row of targets for each label.
        outputs = targets.shape[1]
        model = self.build()
        held_out = fold.inputs_of(fold.held_out_rows, model)
        if outputs == 1:
            targets = targets[:, 0]  # scikit-learn takes a single target as a vector.
        model = model.fit(fold.training_inputs(model), targets)
        if hasattr(model, "predict_proba"):
            predicted = model.predict_proba(held_out)
        else:
            predicted = model.predict(held_out)
        columns = predicted.reshape(len(predicted), -1)
        # A classifier of a single target has a column for 0, and then one for 1. So the last
        # columns are always the wanted ones.
        return self.from_targets(columns[:, -outputs:])


# The default estimators.


def boosted_classifier(rows: int, seed: int) -> Any:
    """Returns gradient-boosted trees for the classes, or for one tag, of so many rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    if rows > _MANY_ROWS:  # Many rows allow fewer and deeper trees, which take less time.
        rounds = 18
        depth = 5
    else:
        rounds = 30
        depth = 4
    return HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=6 / rounds,
        max_depth=depth,
        max_bins=63,
        l2_regularization=5,
        # Early stopping would refuse a class of one row. So few trees do not need it.
        early_stopping=False,
        random_state=seed,
    )


def boosted_regressor(seed: int) -> Any:
    """Returns gradient-boosted trees for a number."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(
        max_iter=200,
        max_depth=5,
        min_samples_leaf=5,
        l2_regularization=5,
        early_stopping=False,
        random_state=seed,
    )


def forest_size(rows: int) -> int:
    """Returns how many trees should predict each row of a table that has so many rows."""
    fitted_rows = min(rows, FOREST_ROWS)
    affordable_trees = _FOREST_WORK // fitted_rows
    return min(affordable_trees, _MOST_TREES)


def trees_per_halving(rows: int) -> int:
    """Returns how many of those trees the audit fits to each half of the rows, in one halving."""
    return math.ceil(forest_size(rows) / FOREST_HALVINGS)


def forest_classifier(trees: int, seed: int) -> Any:
    """Returns so many extremely randomised trees, for classes."""
    from sklearn.ensemble import ExtraTreesClassifier

    return ExtraTreesClassifier(trees, random_state=seed, **_TREE_SETTINGS)


def forest_regressor(trees: int, seed: int) -> Any:
    """Returns so many extremely randomised trees, for numeric targets."""
    from sklearn.ensemble import ExtraTreesRegressor

    return ExtraTreesRegressor(trees, random_state=seed, **_TREE_SETTINGS)


def linear_classifier(seed: int) -> Any:
    """Returns a logistic regression for wide, sparse inputs."""
    from sklearn.linear_model import SGDClassifier

    return SGDClassifier(
        loss="log_loss", alpha=1e-4, max_iter=15, tol=None, average=True, random_state=seed
    )


def linear_regressor(seed: int) -> Any:
    """Returns a ridge regression."""
    from sklearn.linear_model import Ridge

    return Ridge(random_state=seed)


# The user's own estimator.


def fresh_copy(model: Any) -> Any:
    """Returns an estimator with the same parameters that has not been fitted."""
    from sklearn.base import clone

    return clone(model)


def seeded(model: Any, seed: int) -> Any:
    """Returns a copy in which each `random_state` that was None, at any depth, is the seed."""
    seeds = {}
    for key, value in model.get_params().items():
        if key.endswith("random_state") and value is None:
            seeds[key] = seed
    return fresh_copy(model).set_params(**seeds)


def check_gives_probabilities(model: Any) -> None:
    """Refuses a classifier that has no `predict_proba`."""
    if not hasattr(model, "predict_proba"):
        raise InputError(
            f"The model {type(model).__name__} has no predict_proba. Wrap it in "
            "CalibratedClassifierCV."
        )


def fit_classifier(
    model: Any,
    inputs: Any,
    y: np.ndarray,
    typed_classes: np.ndarray | None,
    weights: np.ndarray | None,
) -> Any:
    """Fits the model to the classes `typed_classes[y]`, and returns it.

    A model's parameters may name classes, as `pos_label` does, so it gets the classes as the user
    knows them. A model that refuses such classes, as XGBoost does, gets the numbers `y` instead.
    """
    options = {}
    if weights is not None:
        options[_weight_keyword(model)] = weights
    if typed_classes is None:
        return model.fit(inputs, y, **options)
    try:
        return model.fit(inputs, typed_classes[y], **options)
    except (ValueError, TypeError):
        # A parameter such as the scorer make_scorer(f1_score, pos_label="spam") names a class.
        names_a_class = any("pos_label" in repr(value) for value in model.get_params().values())
        if names_a_class:  # With numbers for classes, that parameter would mean something else.
            raise

    # The model has refused the typed classes.
    model = with_numbered_class_weights(model, typed_classes).fit(inputs, y, **options)
    setattr(model, _BY_NUMBERS, True)  # This tells in which order its probabilities come.
    return model


def _weight_keyword(model: Any) -> str:
    """Returns the keyword of `fit` that takes weights to the last step of any pipeline."""
    from sklearn import get_config

    # With metadata routing, a pipeline hands the weights to the steps that have asked for them.
    if not hasattr(model, "steps") or get_config()["enable_metadata_routing"]:
        return "sample_weight"
    name, last_step = model.steps[-1]
    return f"{name}__{_weight_keyword(last_step)}"


def with_numbered_class_weights(model: Any, classes: Iterable[Any]) -> Any:
    """Returns a copy whose class weights go by the classes' numbers, and not by their names."""
    number_of = {str(name): number for number, name in enumerate(classes)}
    model = fresh_copy(model)
    for key, weights in model.get_params().items():
        if key.endswith("class_weight") and isinstance(weights, dict):
            numbered = {}
            for name, weight in weights.items():
                number = number_of.get(str(name), name)  # A name that is no class stays as it is.
                numbered[number] = weight
            model.set_params(**{key: numbered})
    return model


# Rows of the inputs, in any container.


def is_pairwise(model: Any) -> bool:
    """Tests whether a model takes a precomputed kernel or distances, and not features.

    Such a pairwise matrix has a column for each training row.
    """
    from sklearn.calibration import CalibratedClassifierCV

    if hasattr(model, "steps"):
        _, first_step = model.steps[0]
        return is_pairwise(first_step)
    if hasattr(model, "__sklearn_tags__") and model.__sklearn_tags__().input_tags.pairwise:
        return True
    # This wrapper hands the matrix on to its estimator, but does not report that it is pairwise.
    return isinstance(model, CalibratedClassifierCV) and is_pairwise(model.estimator)


def take_rows(inputs: Any, rows: np.ndarray, columns: np.ndarray | None = None) -> Any:
    """Returns these rows of the inputs. Of a pairwise matrix, it keeps only these `columns`."""
    from sklearn.utils import _safe_indexing

    if columns is None:
        return _safe_indexing(inputs, rows)
    check_square(inputs)
    return take_columns(_safe_indexing(inputs, rows), columns)


def take_columns(matrix: Any, columns: np.ndarray) -> Any:
    """Returns those columns of a pairwise matrix. A data frame becomes a plain array."""
    if scipy.sparse.issparse(matrix):
        return matrix.tocsr()[:, columns]
    return np.asarray(matrix)[:, columns]


def check_square(matrix: Any) -> None:
    """Refuses a matrix that does not pair each row with each row."""
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(
            "The estimator takes a precomputed kernel or distances, so X must have a column for "
            f"each of its rows, but its shape is {shape}."
        )
