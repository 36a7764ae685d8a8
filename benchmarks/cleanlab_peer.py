"""cleanlab as the audit's peer, and the scores by which both are compared."""

import time
from typing import Any

import cleanlab
import numpy as np
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier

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
