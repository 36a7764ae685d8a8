"""The members of an audit's ensemble that are scikit-learn estimators, and their inputs.

By default they are trees on a table, and a linear model on text. The task says how each is fitted
to its kind of label.
"""

import functools
import hashlib
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from noisyjax.audit.predicting.fold_fits import (
    BackgroundEstimator,
    Estimator,
    HalvingEstimator,
    Member,
)
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import BARRED, Role
from noisyjax.memory import check_size
from noisyjax.tasks import learners

_WIDEST_ARRAY = 128  # A wider array holds embeddings or pixels, on which trees are slow and weak.
_MOST_BOOSTED_OUTPUTS = 50  # Boosting grows a tree for each output in each round.
# A default estimator trains on a sample of the rows if they exceed these limits.
_BOOSTED_CELLS = 2**24  # Rows x features x outputs.
_FOREST_CELLS = 2**19  # Rows x outputs. Each leaf holds a number for each output.
_LINEAR_ROWS = 100_000
_SMALLEST_SAMPLE = 2000
_QUICK_FOREST_ROWS = 3000
_BYTES_PER_LETTER = 24  # Of a text's n-grams.
# A text's opening ends at a line break, at a colon or with its first sentence. It is often a title,
# a subject or the first of several text columns.
_END_OF_OPENING = re.compile(r"[\n:.!?]")
_OPENING_LETTERS = 80


def table_width(data: Dataset) -> int:
    """Returns how many of the first features are a table's, which suit trees."""
    if data.columns:
        return sum(column.width for column in data.columns)
    is_narrow_array = data.x.ndim == 2 and data.x.shape[1] <= _WIDEST_ARRAY
    if is_narrow_array and not data.source.image_encoding:
        return data.x.shape[1]
    return 0


def default_estimators(data: Dataset, groups: np.ndarray, seed: int) -> list[Member]:
    """Returns the task's default estimators that suit the data, whose rows have `groups` [N]."""
    task_learners = data.task.default_learners(data.labels, seed)
    width = table_width(data)

    def table_features() -> np.ndarray:
        features = data.x[:]  # The slice reads any streamed rows into an array.
        return features[:, :width]

    estimators: list[Member] = []
    if width and data.outputs <= _MOST_BOOSTED_OUTPUTS:
        affordable_rows = _BOOSTED_CELLS // (width * data.outputs)
        rows = max(affordable_rows, _SMALLEST_SAMPLE)
        estimators.append(
            BackgroundEstimator("boosted trees", task_learners.boosted_trees, table_features, rows)
        )
    if width:
        estimators.append(_forest(data, table_features, groups, seed))
    if data.source.text_encoding:
        name = "a linear model of n-grams"
        ngrams = functools.partial(ngrams_of, data)
        estimators.append(Estimator(name, task_learners.linear_model, ngrams, _LINEAR_ROWS))
    elif data.source.sparse is not None:
        unit_rows = functools.partial(_with_unit_rows, data.source.sparse)
        estimators.append(
            Estimator("a linear model", task_learners.linear_model, unit_rows, _LINEAR_ROWS)
        )
    return estimators


def _forest(
    data: Dataset, inputs: Callable[[], np.ndarray], groups: np.ndarray, seed: int
) -> HalvingEstimator:
    """Returns the default forest. Each halving has its own seed, so that its trees differ."""
    halving_seeds = np.random.SeedSequence(seed).generate_state(learners.FOREST_HALVINGS).tolist()
    affordable_rows = min(learners.FOREST_ROWS, _FOREST_CELLS // data.outputs)
    return HalvingEstimator(
        name="a forest",
        learner_of_seed={
            halving_seed: data.task.default_learners(data.labels, halving_seed).forest
            for halving_seed in halving_seeds
        },
        inputs=inputs,
        most_rows=max(affordable_rows, _SMALLEST_SAMPLE),
        groups=groups,
        y=data.y,
        outputs=data.outputs,
    )


def ngrams_of(data: Dataset) -> Any:
    """Returns the n-grams of each text, and beside them those of its opening.

    They read no label, so all folds share them.
    """
    texts = _raw_texts(data)
    openings = [_opening(text) for text in texts]
    letters = sum(len(text) for text in [*texts, *openings])
    check_size(f"The n-grams of {len(texts):,} texts", _BYTES_PER_LETTER * letters, copies=3)
    return scipy.sparse.hstack([_tf_idf(texts), _tf_idf(openings)], format="csr")


def _opening(text: str) -> str:
    """Returns a text's opening, or "" if that is the whole text, which would then count twice."""
    opening = _END_OF_OPENING.split(text[:_OPENING_LETTERS])[0]
    return "" if opening == text else opening


def _tf_idf(texts: Iterable[str]) -> Any:
    """Returns the TF-IDF of character and word n-grams."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    parts = []
    # Runs of 2 to 5 characters within a word, and runs of 1 or 2 words.
    ngram_ranges = {"char_wb": (2, 5), "word": (1, 2)}
    for analyzer, ngram_range in ngram_ranges.items():
        hashing = HashingVectorizer(
            analyzer=analyzer,
            ngram_range=ngram_range,
            n_features=2**17,
            alternate_sign=False,
            norm=None,
            dtype=np.float32,
        )
        counts = hashing.transform(texts)
        parts.append(TfidfTransformer(sublinear_tf=True).fit_transform(counts))
    return scipy.sparse.hstack(parts, "csr")


def _with_unit_rows(matrix: Any) -> Any:
    """Returns the matrix with each row scaled to a Euclidean length of 1."""
    from sklearn.preprocessing import normalize

    return normalize(matrix)


def _raw_texts(data: Dataset) -> np.ndarray:
    """Returns [N]: each row's text."""
    assert data.source.table is not None
    source_texts = texts_of(data.name, data.source.table.read(), data.columns)
    return source_texts[data.origin]


def quick_forest_error(data: Dataset) -> float:
    """Returns how often a quick forest misses the label of a row that it did not train on."""
    rows = np.flatnonzero(data.labels.is_labelled)
    order = shuffled(0, Stream.ROWS, len(rows))
    rows = rows[order[:_QUICK_FOREST_ROWS]]
    forest = learners.forest_classifier(trees=100, seed=0).set_params(
        bootstrap=True, oob_score=True, max_features="sqrt", min_samples_leaf=1, n_jobs=-1
    )
    with warnings.catch_warnings(action="ignore"):
        flat_features = data.x[rows].reshape(len(rows), -1)
        forest.fit(flat_features, data.y[rows])
    out_of_bag_accuracy = float(forest.oob_score_)
    return 1 - out_of_bag_accuracy


# The user's own estimator.


def is_estimator(model: object) -> bool:
    """Tests whether it is a scikit-learn estimator, or a class of them."""
    return hasattr(model, "fit") and hasattr(model, "get_params")


def users_estimator(model: Any, data: Dataset, seed: int) -> tuple[Estimator, str]:
    """Returns the user's estimator as a member, and a text that changes with its parameters."""
    if isinstance(model, type):
        model = model()
    model = learners.seeded(model, seed)
    name = type(model).__name__
    class_numbers = np.arange(len(data.classes))
    classes_as_given = np.asarray(data.decode(class_numbers))  # In the type of the user's labels.
    learner = data.task.users_learner(model, data.labels, classes_as_given)
    estimator = Estimator(name, learner, functools.partial(_users_inputs, model, data))
    return estimator, f"{name} {_hash_of_parameters(model, data.classes)}"


def _hash_of_parameters(model: Any, classes: Sequence[str]) -> str:
    """Returns a hash of a model's parameters that is the same in any process.

    So it leaves out any parameter whose text holds a memory address.
    """
    model = learners.with_numbered_class_weights(model, classes)
    parameters = {}
    for key, value in model.get_params().items():
        description = _describe(value)
        if is_estimator(description):  # An inner estimator's parameters are listed on their own.
            continue
        has_address = " at 0x" in repr(description)
        if not has_address:
            parameters[key] = description
    text = repr(sorted(parameters.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe(value: Any) -> Any:
    """Returns a function's code, a class's name, or else the value itself."""
    code = getattr(value, "__code__", None)
    if code is None:
        return getattr(value, "__qualname__", value)
    # The code of an inner function is left out, since its text holds a memory address.
    constants = [constant for constant in code.co_consts if not hasattr(constant, "co_code")]
    return code.co_code, code.co_names, constants  # Its bytecode, and what that refers to.


def _users_inputs(model: Any, data: Dataset) -> Any:
    """Returns raw text or columns for a pipeline that first reads those, and else features."""
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

    first_step = _first_step(model)
    reads_text = hasattr(first_step, "build_analyzer")  # Every text vectoriser has that method.
    if data.source.text_encoding and reads_text:
        return _raw_texts(data)
    column_readers = ColumnTransformer | OneHotEncoder | OrdinalEncoder | TargetEncoder
    if data.columns and data.source.table and isinstance(first_step, column_readers):
        table = data.source.table.read()
        return _raw_columns(data, table.iloc[data.origin])
    if data.source.sparse is not None:
        return data.source.sparse
    features = data.x[:]  # The slice reads any streamed rows into an array.
    return features.reshape(len(features), -1)


def _first_step(model: Any) -> Any:
    """Returns the estimator that first sees the inputs, within any pipelines and wrappers."""
    if hasattr(model, "steps"):
        _, first_step = model.steps[0]
        return _first_step(first_step)
    if hasattr(model, "estimator"):
        return _first_step(model.estimator)
    return model


def _raw_columns(data: Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """Returns the columns that a model may see, as numbers or as text."""
    cells = Cells(data.name, table)
    raw = {}
    for column in data.columns:
        if column.role == Role.NUMBER:
            raw[column.name] = cells.numbers(column.name)
        elif column.role not in BARRED:
            raw[column.name] = as_text(table[column.name]).to_numpy(object)
    return pd.DataFrame(raw)
