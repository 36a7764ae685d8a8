"""cleanlab as the audit's peer, and the scores by which both are compared."""

import time
from typing import Any

import cleanlab
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import noisyjax

Row = dict[str, Any]


def scores(wrong: np.ndarray, flagged: np.ndarray, suspicion: np.ndarray) -> Row:
    """How well the flags and the ranking find the wrong labels."""
    row = {"wrong": wrong.mean(), "flagged": flagged.mean()}
    if wrong.any():
        found = metrics.precision_recall_fscore_support(wrong, flagged, average="binary")
        row |= {"F1": found[2], "precision": found[0], "recall": found[1]}
        row["AP"] = metrics.average_precision_score(wrong, suspicion)
    return row


def audit(wrong: np.ndarray, x: np.ndarray, y: np.ndarray, *models: Any) -> tuple[Row, Any]:
    """Its scores, and the probabilities of the model that has the best held-out log loss."""
    started, folds = time.perf_counter(), StratifiedKFold(5, shuffle=True, random_state=0)
    candidates = [cross_val_predict(m, x, y, cv=folds, method="predict_proba") for m in models]
    p = min(candidates, key=lambda p: metrics.log_loss(y, p))
    flagged = cleanlab.filter.find_label_issues(y, p, n_jobs=1)
    row = scores(wrong, flagged, -cleanlab.rank.get_label_quality_scores(y, p))
    share = cleanlab.count.num_label_issues(y, p) / len(y)
    return row | {"share": share, "s": time.perf_counter() - started}, p


def network() -> MLPClassifier:
    """One hidden layer, stopped early."""
    return MLPClassifier((256,), early_stopping=True, n_iter_no_change=3, random_state=0)


def models(group: str) -> list[Any]:
    """Regularised boosted trees on tables, linear models on embeddings, and else a network."""
    if group.endswith("tables"):
        trees = HistGradientBoostingClassifier(
            max_depth=4, l2_regularization=5, early_stopping=True, random_state=0
        )
        return [trees]
    if group in ("texts", "photos"):
        return [
            make_pipeline(StandardScaler(), LogisticRegression(C=c)) for c in (0.001, 0.01, 0.1)
        ]
    return [make_pipeline(MaxAbsScaler(), network())]


def crowdlab(data: noisyjax.Dataset, truth: np.ndarray) -> Row:
    """The accuracy of its consensus. It needs probabilities, so votes alone get their majority."""
    votes, y, known = data.source.votes, data.y, pd.notna(truth)
    assert votes is not None
    if data.source.text_encoding:
        table = np.full((len(y), len(votes.annotators)), np.nan)
        table[votes.places, votes.annotator] = votes.label
        _, p = audit(np.zeros(len(y), bool), data.x[:], y, *models("texts"))
        found = cleanlab.multiannotator.get_label_quality_multiannotator(
            pd.DataFrame(table),
            p,
            return_detailed_quality=False,
            return_annotator_stats=False,
            verbose=False,
        )
        y = found["label_quality"]["consensus_label"].to_numpy(int)
    return {"consensus": np.mean((np.array(data.classes)[y] == truth)[known])}
