"""The scikit-learn members of an audit's pool: trees, a model of n-grams, or the user's."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import BARRED, Role
from noisyjax.errors import InputError
from noisyjax.memory import check_size

WIDEST_ARRAY = 128  # A wider array holds embeddings or pixels, on which trees are slow and weak.
_MOST_BOOSTED_CLASSES = 50  # Boosting grows a tree for each class in each round.
_BOOSTED_CELLS = 2**24  # Rows x features x classes, past which a member trains on a sample.
_FOREST_ROWS, _FOREST_CELLS = 20_000, 2**19  # Each leaf holds a share for each class.
_LINEAR_ROWS, _QUICK_ROWS = 100_000, 3000
_BYTES_PER_LETTER = 24  # Of its n-grams.
_ROWS_AT_ONCE = 65_536
_BY_NUMBERS = "fitted_to_class_numbers_"


class Estimator(NamedTuple):
    """One member. It is fitted plainly to the noisy labels."""

    name: str
    build: Callable[[], Any]
    inputs: Callable[[], Any]  # All N rows.
    most_rows: int | None = None
    labels: np.ndarray | None = None  # [K]: each class as the user's own estimator knows it.
    weights: np.ndarray | None = None  # [N], of the rows.

    def by_fold(
        self, y: np.ndarray, fold_of: np.ndarray, folds: Sequence[int], classes: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each fold, with its rows' probabilities from a fit to the labelled rows of the others."""
        x = self.inputs() if len(folds) else None
        for fold in folds:
            train = np.flatnonzero((y != UNLABELLED) & (fold_of != fold))
            yield fold, self._held_out(x, y, train, np.flatnonzero(fold_of == fold), classes)

    def _held_out(
        self, x: Any, y: np.ndarray, train: np.ndarray, held: np.ndarray, classes: int
    ) -> np.ndarray:
        train = np.sort(train[shuffled(0, Stream.ROWS, len(train))[: self.most_rows]])
        p, seen = np.zeros((len(held), classes), np.float32), np.unique(y[train])
        if len(seen) == 1:
            return p + np.eye(classes, dtype=np.float32)[seen]
        rows = getattr(x, "iloc", x)
        try:
            with warnings.catch_warnings(action="ignore"):  # Each fold would repeat them.
                weights = None if self.weights is None else self.weights[train]
                model = fitted(self.build(), rows[train], y[train], self.labels, weights)
                if self.labels is not None and not hasattr(model, _BY_NUMBERS):
                    seen = seen[np.argsort(self.labels[seen])]
                for first in range(0, len(held), _ROWS_AT_ONCE):
                    some = slice(first, first + _ROWS_AT_ONCE)
                    p[some, seen] = model.predict_proba(rows[held[some]])
        except Exception as error:  # The user's estimator may raise anything.
            raise InputError(
                f"The model {self.name} fails. {type(error).__name__}: {error}"
            ) from error
        if not np.isfinite(p).all():
            raise InputError(f"The model {self.name} gives probabilities that are not finite.")
        return p


def is_estimator(model: object) -> bool:
    """Whether it is a scikit-learn estimator, or a class of them."""
    return hasattr(model, "fit") and hasattr(model, "get_params")


def own_estimator(model: Any, data: Dataset, seed: int) -> tuple[Estimator, str]:
    """The user's classifier as a member, and a text that changes with its parameters."""
    from sklearn.base import clone

    model = seeded(model() if isinstance(model, type) else model, seed)
    name = type(model).__name__
    if not hasattr(model, "predict_proba"):
        raise InputError(
            f"The model {name} has no predict_proba. Wrap it in CalibratedClassifierCV."
        )
    plain = {k: _described(v) for k, v in _by_numbers(model, data.classes).get_params().items()}
    settings = {k: v for k, v in plain.items() if not is_estimator(v) and " at 0x" not in repr(v)}
    code = f"{name} {hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()[:16]}"
    member = Estimator(name, lambda: clone(model), lambda: _own_inputs(model, data))
    return member._replace(labels=np.asarray(data.decode(np.arange(len(data.classes))))), code


def seeded(model: Any, seed: int) -> Any:
    """A copy in which each `random_state` that was None, at any depth, is the seed."""
    from sklearn.base import clone

    params = model.get_params()
    unseeded = (key for key in params if key.endswith("random_state") and params[key] is None)
    return clone(model).set_params(**dict.fromkeys(unseeded, seed))


def fitted(
    model: Any, x: Any, y: np.ndarray, labels: np.ndarray | None, weights: np.ndarray | None
) -> Any:
    """The model, fitted to the class numbers `y` as the `labels` that they stand for.

    Its parameters may name classes, as `pos_label` does. One that refuses the labels, as XGBoost
    does, gets the numbers.
    """
    last, step = model, ""
    while hasattr(last, "steps"):
        step, last = f"{step}{last.steps[-1][0]}__", last.steps[-1][1]
    options = {} if weights is None else {f"{step}sample_weight": weights}
    if labels is None:
        return model.fit(x, y, **options)
    try:
        return model.fit(x, labels[y], **options)
    except (ValueError, TypeError):
        if any("pos_label" in repr(value) for value in model.get_params().values()):
            raise
    model = _by_numbers(model, labels).fit(x, y, **options)
    setattr(model, _BY_NUMBERS, True)
    return model


def _described(value: Any) -> Any:
    if code := getattr(value, "__code__", None):
        return code.co_code, code.co_names, [x for x in code.co_consts if not hasattr(x, "co_code")]
    return getattr(value, "__qualname__", value)


def _by_numbers(model: Any, classes: Iterable[Any]) -> Any:
    """A copy whose class weights go by the numbers that it is fitted to, and not by name."""
    from sklearn.base import clone

    places, model = {str(name): place for place, name in enumerate(classes)}, clone(model)
    for key, weights in model.get_params().items():
        if key.endswith("class_weight") and isinstance(weights, dict):
            model.set_params(**{key: {places.get(str(k), k): w for k, w in weights.items()}})
    return model


def _own_inputs(model: Any, data: Dataset) -> Any:
    """A pipeline that begins by reading columns or text gets them raw. Others get the features."""
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

    while hasattr(model, "steps") or hasattr(model, "estimator"):
        model = model.steps[0][1] if hasattr(model, "steps") else model.estimator
    if data.source.text_encoding and hasattr(model, "build_analyzer"):
        return _texts(data)
    reads_columns = ColumnTransformer | OneHotEncoder | OrdinalEncoder | TargetEncoder
    if data.columns and data.source.table and isinstance(model, reads_columns):
        table = data.source.table().iloc[data.origin]
        cells = Cells(data.name, table)
        raw = {
            c.name: cells.numbers(c.name)
            if c.role == Role.NUMBER
            else as_text(table[c.name]).to_numpy(object)
            for c in data.columns
            if c.role not in BARRED
        }
        return pd.DataFrame(raw)
    if data.source.sparse is not None:
        return data.source.sparse
    return data.x[:].reshape(len(data.x), -1)


def default_estimators(data: Dataset, seed: int) -> list[Estimator]:
    """Those that suit the data, beside the networks."""
    found, classes = [], len(data.classes)
    width = sum(column.width for column in data.columns)
    if not data.columns and data.x.ndim == 2 and not data.source.encoding:
        width = data.x.shape[1] * (data.x.shape[1] <= WIDEST_ARRAY)

    def features() -> np.ndarray:
        return data.x[:][:, :width]

    if width and classes <= _MOST_BOOSTED_CLASSES:
        most = max(_BOOSTED_CELLS // (width * classes), 2000)
        found.append(Estimator("boosted trees", lambda: _boosted(classes, seed), features, most))
    if width:
        most = min(_FOREST_ROWS, max(_FOREST_CELLS // classes, 2000))
        found.append(Estimator("a forest", lambda: _forest(seed), features, most))
    if data.source.text_encoding:
        name = "a linear model of n-grams"
        found.append(Estimator(name, lambda: _linear(seed), lambda: _ngrams(data), _LINEAR_ROWS))
    elif (sparse := data.source.sparse) is not None:
        found.append(
            Estimator("a linear model", lambda: _linear(seed), lambda: _unit(sparse), _LINEAR_ROWS)
        )
    return found


def forest_error(data: Dataset) -> float:
    """How often a quick forest misses the label of a row that it did not train on."""
    rows = np.flatnonzero(data.y != UNLABELLED)
    rows = rows[shuffled(0, Stream.ROWS, len(rows))[:_QUICK_ROWS]]
    x, y = data.x[rows].reshape(len(rows), -1), data.y[rows]
    forest = _forest(0).set_params(
        bootstrap=True, oob_score=True, max_features="sqrt", min_samples_leaf=1
    )
    with warnings.catch_warnings(action="ignore"):
        return 1 - float(forest.fit(x, y).oob_score_)


def _boosted(classes: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    # Its own early stopping would refuse a class of one row. Few shallow trees stand in for it.
    return HistGradientBoostingClassifier(
        max_iter=60 if classes <= 10 else 30,
        learning_rate=0.1 if classes <= 10 else 0.2,
        max_depth=4,
        l2_regularization=5,
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )


def _forest(seed: int) -> Any:
    from sklearn.ensemble import ExtraTreesClassifier

    return ExtraTreesClassifier(
        100, min_samples_leaf=2, max_features=0.4, n_jobs=-1, random_state=seed
    )


def _linear(seed: int) -> Any:
    from sklearn.linear_model import SGDClassifier

    return SGDClassifier(
        "log_loss", alpha=1e-4, max_iter=15, tol=None, average=True, random_state=seed
    )


def _texts(data: Dataset) -> np.ndarray:
    assert data.source.table is not None
    return texts_of(data.name, data.source.table(), data.columns)[data.origin]


def _ngrams(data: Dataset) -> Any:
    """TF-IDF of character and of word n-grams. It reads no label, so all folds may share it."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    texts, parts = _texts(data), []
    check_size(f"The n-grams of {len(texts):,} texts", _BYTES_PER_LETTER * sum(map(len, texts)), 3)
    for analyzer, lengths in (("char_wb", (2, 5)), ("word", (1, 2))):
        hashing = HashingVectorizer(
            analyzer=analyzer,
            ngram_range=lengths,
            n_features=2**17,
            alternate_sign=False,
            norm=None,
            dtype=np.float32,
        )
        parts.append(TfidfTransformer(sublinear_tf=True).fit_transform(hashing.transform(texts)))
    return scipy.sparse.hstack(parts, "csr")


def _unit(matrix: Any) -> Any:
    from sklearn.preprocessing import normalize

    return normalize(matrix)
