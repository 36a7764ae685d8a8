"""The audit's peers, cleanlab and a plain residual, and the scores by which all are compared.

A peer makes several attempts, with several models and scores. It counts with its best AP and its
best F1, although only the true labels can tell which those are.
"""

from typing import Any

import cleanlab
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import noisyjax
from noisyjax.audit.predicting.estimators import ngrams_of

Row = dict[str, Any]
_FOLDS = KFold(5, shuffle=True, random_state=0)


def scores(wrong: np.ndarray, flagged: np.ndarray, suspicion: np.ndarray) -> Row:
    """Returns how well the flags and the ranking find the wrong labels."""
    row = {"wrong": wrong.mean(), "flagged": flagged.mean()}
    if wrong.any():
        row["F1"] = metrics.f1_score(wrong, flagged)
        row["AP"] = metrics.average_precision_score(wrong, suspicion)
    return row


def probabilities(x: np.ndarray, y: np.ndarray, *models: Any) -> np.ndarray:
    """Returns the held-out probabilities of the model that has the best log loss."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    candidates = [cross_val_predict(m, x, y, cv=folds, method="predict_proba") for m in models]
    return min(candidates, key=lambda p: metrics.log_loss(y, p))


def best_of(attempts: list[Row]) -> Row:
    """Returns the highest value of each score."""
    return pd.DataFrame(attempts).max().to_dict()


def audit(wrong: np.ndarray, x: np.ndarray, y: np.ndarray, *models: Any) -> Row:
    """Returns the peers' scores on classes, or none where a class is too small for the models."""
    try:
        p = probabilities(x, y, *models)
    except ValueError:
        return {}
    return audit_probabilities(wrong, y, p)


def audit_probabilities(wrong: np.ndarray, y: np.ndarray, p: np.ndarray) -> Row:
    """Returns the peers' scores on classes. cleanlab's self-confidence is the plain residual."""
    flagged = cleanlab.filter.find_label_issues(y, p, n_jobs=1)
    attempts = []
    for method in ("self_confidence", "normalized_margin"):
        quality = cleanlab.rank.get_label_quality_scores(y, p, method=method)
        attempts.append(scores(wrong, flagged, -quality))
    return best_of(attempts)


def audit_tags(wrong: np.ndarray, x: Any, ticks: np.ndarray, *models: Any) -> Row:
    """Returns the peers' scores on tags. The plain residual is the label's cross-entropy."""
    from cleanlab import multilabel_classification as peer

    labels = [np.flatnonzero(row).tolist() for row in ticks]
    attempts = []
    for model in models:
        for_each_tag = OneVsRestClassifier(model)
        p = cross_val_predict(for_each_tag, x, ticks.astype(int), cv=_FOLDS, method="predict_proba")
        flagged = peer.filter.find_label_issues(labels, p, n_jobs=1)
        attempts.append(scores(wrong, flagged, -peer.rank.get_label_quality_scores(labels, p)))
        p_label = np.where(ticks, p, 1 - p).clip(min=1e-6)
        attempts.append(scores(wrong, flagged, -np.log(p_label).sum(axis=1)))
    return best_of(attempts)


def audit_numbers(wrong: np.ndarray, x: np.ndarray, y: np.ndarray) -> Row:
    """Returns the peers' scores on numbers, over a ridge regression and boosted trees."""
    from cleanlab.regression import learn, rank

    attempts = []
    for model in (
        RidgeCV(np.geomspace(0.1, 10_000, 6)),
        HistGradientBoostingRegressor(max_iter=50, learning_rate=0.2, max_depth=4),
    ):
        issues = learn.CleanLearning(model, seed=0).find_label_issues(x, y)
        flagged = issues["is_label_issue"]
        predicted = cross_val_predict(model, x, y, cv=_FOLDS)
        attempts.append(scores(wrong, flagged, -issues["label_quality"]))
        attempts.append(scores(wrong, flagged, -rank.get_label_quality_scores(y, predicted)))
        attempts.append(scores(wrong, flagged, abs(y - predicted)))
    return best_of(attempts)


def network() -> MLPClassifier:
    """Returns a network with one hidden layer, stopped early."""
    return MLPClassifier((256,), early_stopping=True, n_iter_no_change=3, random_state=0)


def boosted_trees() -> list[Any]:
    """Returns the model for the classes of a table."""
    trees = HistGradientBoostingClassifier(
        max_depth=4, l2_regularization=5, early_stopping=True, random_state=0
    )
    return [trees]


def linear_models() -> list[Any]:
    """Returns the models for embeddings."""
    return [make_pipeline(StandardScaler(), LogisticRegression(C=c)) for c in (0.001, 0.01, 0.1)]


def ngram_models() -> list[Any]:
    """Returns the models for the n-grams of texts."""
    return [
        make_pipeline(VarianceThreshold(), LogisticRegression(C=c, max_iter=40)) for c in (1, 10)
    ]


def tag_models() -> list[Any]:
    """Returns the models for one tag, on a table or on embeddings."""
    linear = [make_pipeline(StandardScaler(), LogisticRegression(C=c)) for c in (0.01, 1)]
    trees = HistGradientBoostingClassifier(max_iter=50, max_depth=4, max_bins=31, max_features=0.3)
    return [*linear, trees]


def audit_dataset(wrong: np.ndarray, data: noisyjax.Dataset) -> Row:
    """Returns the peers' scores on the audit's own features, with models that suit them."""
    x = data.x[:].reshape(len(data.x), -1).astype(np.float32)
    values = data.task.values[data.y]
    is_text = data.source.text_encoding is not None
    if data.task.name == "number":
        return audit_numbers(wrong, x, values)
    if data.task.name == "tags":
        attempts = [audit_tags(wrong, x, values, *tag_models())]
        if is_text:
            attempts.append(audit_tags(wrong, ngrams_of(data), values, *ngram_models()))
        return best_of(attempts)
    if is_text:
        on_embeddings = audit(wrong, x, data.y, *linear_models())
        return best_of([on_embeddings, audit(wrong, ngrams_of(data), data.y, *ngram_models())])
    if data.source.image_encoding:
        return audit(wrong, x, data.y, *linear_models())
    if data.columns:
        return audit(wrong, x, data.y, *boosted_trees())
    return audit(wrong, x, data.y, make_pipeline(MaxAbsScaler(), network()))


def crowdlab(data: noisyjax.Dataset, truth: np.ndarray) -> Row:
    """Scores CROWDLAB's consensus. It needs probabilities, so votes alone get their majority."""
    votes = data.source.labels.votes
    y = data.y
    assert votes is not None
    if data.source.text_encoding:
        table = np.full((len(y), len(votes.annotators)), np.nan)
        table[votes.places, votes.annotator] = votes.label
        p = probabilities(data.x[:], y, *linear_models())
        report = cleanlab.multiannotator.get_label_quality_multiannotator(
            pd.DataFrame(table),
            p,
            return_detailed_quality=False,
            return_annotator_stats=False,
            verbose=False,
        )
        y = report["label_quality"]["consensus_label"].to_numpy(int)
    return {"consensus": np.mean((np.array(data.classes)[y] == truth)[pd.notna(truth)])}
