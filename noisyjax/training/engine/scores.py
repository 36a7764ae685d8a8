"""Turning a wave's predictions into accuracies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MAX_CURVE_CLASSES = 100  # With more classes, a learning curve leaves out its matrices.


class Predicted(NamedTuple):
    """What a score needs of the logits. Each array is [B] for a batch, or [R, n] for a wave."""

    true_class: Any  # The argmax of the probabilities p.
    noisy_label: Any  # The argmax of Q p.
    finite: Any  # Whether all of Q p is finite.
    noisy_probabilities: Any = None  # Q p itself, which has a last axis of K classes.


class Monitor(NamedTuple):
    """Training or validation rows on which a run's agreement with the labels is followed."""

    rows: np.ndarray
    labels: np.ndarray
    through_q: bool = False  # Whether to predict the noisy label, and not the true class.


def classify_with_probabilities(logits: Array, q: Array | None) -> Predicted:
    """Returns the predictions for logits [B, K], with the probability of each noisy label."""
    p = jax.nn.softmax(logits)
    noisy_p = p if q is None else jnp.matmul(p, q.T, precision="highest")
    return Predicted(
        true_class=p.argmax(-1),
        noisy_label=noisy_p.argmax(-1),
        finite=jnp.isfinite(noisy_p).all(-1),
        noisy_probabilities=noisy_p,
    )


def classify(logits: Array, q: Array | None) -> Predicted:
    """Returns the predictions for logits [B, K], without the large array of probabilities."""
    return classify_with_probabilities(logits, q)._replace(noisy_probabilities=None)


def score_monitors(
    predicted: Predicted, monitors_by_run: Sequence[Mapping[str, Monitor]]
) -> dict[str, np.ndarray]:
    """Returns each monitor's accuracy [R] and, given the probabilities, the validation loss [R].

    A run's predictions are for the rows of its first monitor, then those of its second, and so on.
    """

    def nan_for_each_run() -> np.ndarray:
        return np.full(len(monitors_by_run), np.nan, np.float32)

    scores = {name: nan_for_each_run() for name in monitors_by_run[0]}
    for run, monitors in enumerate(monitors_by_run):
        start = 0
        for name, monitor in monitors.items():
            places = np.arange(start, start + len(monitor.rows))
            start += len(monitor.rows)
            if len(places) == 0:
                continue
            predictions = predicted.noisy_label if monitor.through_q else predicted.true_class
            scores[name][run] = np.mean(predictions[run, places] == monitor.labels)
            is_validation = monitor.through_q  # No other monitor predicts the noisy label.
            if is_validation and predicted.noisy_probabilities is not None:
                likelihoods = predicted.noisy_probabilities[run, places, monitor.labels]
                losses = scores.setdefault("validation_loss", nan_for_each_run())
                losses[run] = -np.log(likelihoods + 1e-6).mean()  # The 1e-6 avoids log(0).
    return scores


def score_test_rows(
    predicted: Predicted, labels: np.ndarray, classes: int
) -> dict[str, np.ndarray]:
    """Returns the scores [R, ...] of R runs' predictions for the test rows, with labels [N]."""
    class_accuracy = _class_accuracy(predicted.true_class, labels, classes)
    noisy_class_accuracy = _class_accuracy(predicted.noisy_label, labels, classes)
    scores = {
        "test_accuracy": np.mean(predicted.true_class == labels, axis=1, dtype=np.float32),
        "noisy_test_accuracy": np.mean(predicted.noisy_label == labels, axis=1, dtype=np.float32),
        "finite": predicted.finite.all(axis=1),
        "class_accuracy": class_accuracy,
        "balanced_accuracy": np.nanmean(class_accuracy, axis=1),
        "noisy_class_accuracy": noisy_class_accuracy,
        "noisy_balanced_accuracy": np.nanmean(noisy_class_accuracy, axis=1),
    }
    if classes <= MAX_CURVE_CLASSES:
        matrices = [
            _confusion(predictions, labels, classes) for predictions in predicted.true_class
        ]
        scores["confusion"] = np.stack(matrices)
    return scores


def _class_accuracy(predictions_by_run: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Returns the accuracy [R, K] on each class, which is NaN for a class with no test row."""
    class_sizes = np.bincount(labels, minlength=classes)
    right_counts = np.zeros((len(predictions_by_run), len(class_sizes)), int)
    for run, predictions in enumerate(predictions_by_run):
        is_right = predictions == labels
        right_counts[run] = np.bincount(labels[is_right], minlength=classes)
    accuracy = right_counts / np.maximum(class_sizes, 1)
    return np.where(class_sizes > 0, accuracy, np.nan).astype(np.float32)


def _confusion(predictions: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Returns the confusion matrix c[predicted, label], whose columns sum to 1.

    A label that no row has gets its column from the identity matrix.
    """
    cells = predictions * classes + labels  # Each row's index in the flattened matrix.
    counts = np.bincount(cells, minlength=classes**2).reshape(classes, classes)
    class_sizes = counts.sum(0, keepdims=True)  # [1, K]
    shares = counts / np.maximum(class_sizes, 1)
    return np.where(class_sizes > 0, shares, np.eye(classes)).astype(np.float32)
