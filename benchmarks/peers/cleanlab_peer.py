"""cleanlab as the audit's peer, and the scores by which both are compared."""

from typing import Any

import cleanlab
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import noisyjax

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


def audit(wrong: np.ndarray, x: np.ndarray, y: np.ndarray, *models: Any) -> Row:
    """Returns cleanlab's scores on classes, or none where a class is too small for the models."""
    try:
        p = probabilities(x, y, *models)
    except ValueError:
        return {}
    flagged = cleanlab.filter.find_label_issues(y, p, n_jobs=1)
    return scores(wrong, flagged, -cleanlab.rank.get_label_quality_scores(y, p))


def audit_tags(wrong: np.ndarray, x: np.ndarray, ticks: np.ndarray) -> Row:
    """Returns cleanlab's best AP and best F1 on tags, over linear models and boosted trees."""
    from cleanlab import multilabel_classification as peer

    labels = [np.flatnonzero(row).tolist() for row in ticks]
    attempts = []
    linear = [make_pipeline(StandardScaler(), LogisticRegression(C=c)) for c in (0.01, 1)]
    trees = HistGradientBoostingClassifier(max_iter=50, max_depth=4, max_bins=31, max_features=0.3)
    for model in [*linear, trees]:
        for_each_tag = OneVsRestClassifier(model)
        p = cross_val_predict(for_each_tag, x, ticks.astype(int), cv=_FOLDS, method="predict_proba")
        flagged = peer.filter.find_label_issues(labels, p, n_jobs=1)
        attempts.append(scores(wrong, flagged, -peer.rank.get_label_quality_scores(labels, p)))
    return pd.DataFrame(attempts).max().to_dict()


def audit_numbers(wrong: np.ndarray, x: np.ndarray, y: np.ndarray) -> Row:
    """Returns cleanlab's best AP and best F1 on numbers, over a linear model and boosted trees."""
    from cleanlab.regression import learn, rank

    attempts = []
    for model in (
        Ridge(),
        HistGradientBoostingRegressor(max_iter=50, learning_rate=0.2, max_depth=4),
    ):
        issues = learn.CleanLearning(model, seed=0).find_label_issues(x, y)
        flagged = issues["is_label_issue"]
        predicted = cross_val_predict(model, x, y, cv=_FOLDS)
        attempts.append(scores(wrong, flagged, -issues["label_quality"]))
        attempts.append(scores(wrong, flagged, -rank.get_label_quality_scores(y, predicted)))
    return pd.DataFrame(attempts).max().to_dict()


def network() -> MLPClassifier:
    """Returns a network with one hidden layer, stopped early."""
    return MLPClassifier((256,), early_stopping=True, n_iter_no_change=3, random_state=0)


def models(group: str) -> list[Any]:
    """Returns boosted trees for tables, linear models for embeddings, and else a network."""
    if group.endswith("tables"):
        trees = HistGradientBoostingClassifier(
            max_depth=4, l2_regularization=5, early_stopping=True, random_state=0
        )
        return [trees]
    if group.endswith(("texts", "photos")):
        return [
            make_pipeline(StandardScaler(), LogisticRegression(C=c)) for c in (0.001, 0.01, 0.1)
        ]
    return [make_pipeline(MaxAbsScaler(), network())]


def crowdlab(data: noisyjax.Dataset, truth: np.ndarray) -> Row:
    """Scores CROWDLAB's consensus. It needs probabilities, so votes alone get their majority."""
    votes = data.source.labels.votes
    y = data.y
    assert votes is not None
    if data.source.text_encoding:
        table = np.full((len(y), len(votes.annotators)), np.nan)
        table[votes.places, votes.annotator] = votes.label
        p = probabilities(data.x[:], y, *models("texts"))
        report = cleanlab.multiannotator.get_label_quality_multiannotator(
            pd.DataFrame(table),
            p,
            return_detailed_quality=False,
            return_annotator_stats=False,
            verbose=False,
        )
        y = report["label_quality"]["consensus_label"].to_numpy(int)
    return {"consensus": np.mean((np.array(data.classes)[y] == truth)[pd.notna(truth)])}
