"""Scoring a method's choice of rows against the true labels."""

import jax.numpy as jnp
from jax import Array


def selection_scores(kept: Array, labels: Array, true_labels: Array | None) -> dict[str, Array]:
    """Measures how well a method keeps the rows whose label is right, for `Method.metrics`.

    Args:
        kept: [M] or [networks, M], the rows that train on their label.
        labels: [M], those labels.
        true_labels: [M]. Without them, only the share that is kept is known.

    Returns:
        `kept_share`; `precision`, the share of the kept rows that are right; and `recall`, the
        share of the right rows that are kept.

    >>> kept, labels = jnp.array([1, 1, 0, 0], bool), jnp.array([0, 1, 0, 0])
    >>> scores = selection_scores(kept, labels, jnp.zeros(4, int))
    >>> print(f"{scores['precision']:.2f} {scores['recall']:.2f}")
    0.50 0.33
    """
    scores = {"kept_share": kept.mean()}
    if true_labels is None:
        return scores
    is_right = jnp.broadcast_to(labels == true_labels, kept.shape)
    scores["precision"] = is_right.mean(where=kept)
    scores["recall"] = kept.mean(where=is_right)
    return scores
