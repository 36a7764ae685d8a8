"""Scoring a network while it trains. Nothing flows from here back into training."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MAX_PATH_CLASSES = 100  # With more, a learning curve leaves out its matrices.
OWN = "metric_"  # Before the names of a method's own metrics, in a curve.


class Predicted(NamedTuple):
    """Arrays over rows."""

    true_class: Any
    noisy_label: Any  # The largest entry of Q p.
    finite: Any
    noisy_p: Any = None  # [B, K], Q p.


def classify(logits: Array, q: Array | None) -> Predicted:
    """All that a score needs of the logits [B, K]."""
    p = jax.nn.softmax(logits)
    noisy = p if q is None else jnp.matmul(p, q.T, precision="highest")
    return Predicted(p.argmax(-1), noisy.argmax(-1), jnp.isfinite(noisy).all(-1))


def classify_fully(logits: Array, q: Array | None) -> Predicted:
    """The same, with the probability of each noisy label."""
    p = jax.nn.softmax(logits)
    noisy = p if q is None else jnp.matmul(p, q.T, precision="highest")
    return classify(logits, q)._replace(noisy_p=noisy)


class Monitor(NamedTuple):
    """Training or validation rows on which a run's agreement with the labels is followed."""

    rows: np.ndarray
    labels: np.ndarray
    through_q: bool = False  # Whether to predict the noisy label, and not the true class.


class Watch(NamedTuple):
    """How one run is followed."""

    monitors: Mapping[str, Monitor]
    truth: np.ndarray | None  # [M], in its lane's order, for `Method.metrics` alone.
    tell: Callable[[dict[str, Any]], object]  # Is given each point of the curve.


def score_monitors(
    found: Predicted, monitors: Sequence[Mapping[str, Monitor]]
) -> dict[str, np.ndarray]:
    """For each of R runs, from its predictions [R, n] for its monitors' rows, end to end."""
    scores = {name: np.full(len(monitors), np.nan, np.float32) for name in monitors[0]}
    for lane, own in enumerate(monitors):
        first = 0
        for name, (rows, labels, through_q) in own.items():
            predicted = (found.noisy_label if through_q else found.true_class)[lane]
            places = np.arange(first, first := first + len(rows))
            if len(rows):
                scores[name][lane] = np.mean(predicted[places] == labels)
            if len(rows) and through_q and found.noisy_p is not None:
                losses = scores.setdefault("validation_loss", np.nan * scores[name])
                losses[lane] = -np.log(found.noisy_p[lane, places, labels] + 1e-6).mean()
    return scores


def score_test_rows(found: Predicted, labels: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """For each of R runs, from its predictions [R, N]."""
    scores = {
        "test_accuracy": np.mean(found.true_class == labels, 1, np.float32),
        "noisy_test_accuracy": np.mean(found.noisy_label == labels, 1, np.float32),
        "finite": found.finite.all(1),
    }
    sizes = np.bincount(labels, None, classes)
    for prefix, predicted in (("", found.true_class), ("noisy_", found.noisy_label)):
        right = np.stack([np.bincount(labels, row == labels, classes) for row in predicted])
        by_class = np.where(sizes, right / np.maximum(sizes, 1), np.nan).astype(np.float32)
        scores[f"{prefix}class_accuracy"] = by_class
        scores[f"{prefix}balanced_accuracy"] = np.nanmean(by_class, 1)
    if classes <= MAX_PATH_CLASSES:
        pairs = (np.bincount(row * classes + labels, None, classes**2) for row in found.true_class)
        counts = np.stack(list(pairs)).reshape(-1, classes, classes)
        totals = counts.sum(1, keepdims=True)  # c[predicted, label]: columns sum to 1.
        shares = np.where(totals, counts / np.maximum(totals, 1), np.eye(classes))
        scores["confusion"] = shares.astype(np.float32)
    return scores
