"""Scoring a network while it trains. Nothing flows from here back into training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MAX_PATH_CLASSES = 100  # With more, a learning curve leaves out its matrices.


class Predicted(NamedTuple):
    """Arrays over rows."""

    true_class: Any
    noisy_label: Any  # The largest entry of Q p.
    finite: Any


def classify(logits: Array, q: Array | None) -> Predicted:
    """All that a score needs of the logits [B, K]."""
    p = jax.nn.softmax(logits)
    noisy = p if q is None else jnp.matmul(p, q.T, precision="highest")
    return Predicted(p.argmax(-1), noisy.argmax(-1), jnp.isfinite(noisy).all(-1))


def score_test_rows(found: Predicted, labels: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """For each of R runs, from its predictions [R, N]."""
    scores = {
        "test_accuracy": np.mean(found.true_class == labels, 1, np.float32),
        "noisy_test_accuracy": np.mean(found.noisy_label == labels, 1, np.float32),
        "finite": found.finite.all(1),
    }
    if classes <= MAX_PATH_CLASSES:
        pairs = (np.bincount(row * classes + labels, None, classes**2) for row in found.true_class)
        counts = np.stack(list(pairs)).reshape(-1, classes, classes)
        totals = counts.sum(1, keepdims=True)  # c[predicted, label]: columns sum to 1.
        shares = np.where(totals, counts / np.maximum(totals, 1), np.eye(classes))
        scores["confusion"] = shares.astype(np.float32)
    return scores
