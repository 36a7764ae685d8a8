"""How good a model's probabilities are: at finding wrong labels, and as probabilities."""

import numpy as np

_BINS = 15  # The usual number, after Guo et al. 2017.
_LEAST_PROBABILITY = 1e-12


def auroc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the chance that a positive row scores higher than a negative one. A tie counts half.

    >>> auroc(np.array([0.1, 0.4, 0.4, 0.9]), np.array([False, False, True, True]))
    0.875
    """
    positives = scores[is_positive]
    negatives = np.sort(scores[~is_positive])
    # For each positive row, count the negative rows that score lower, and those that tie as well.
    lower = np.searchsorted(negatives, positives, side="left")
    lower_or_tied = np.searchsorted(negatives, positives, side="right")
    pairs_won = (lower.sum() + lower_or_tied.sum()) / 2
    return float(pairs_won / (len(positives) * len(negatives)))


def f1(is_flagged: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the harmonic mean of the flags' precision and recall."""
    hits = np.sum(is_flagged & is_positive)
    return float(2 * hits / (is_flagged.sum() + is_positive.sum()))


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Returns the expected calibration error of probabilities [N, K], given labels [N].

    The rows are put into 15 equal bins by their top probability. The error is the gap between a
    bin's mean top probability and its accuracy, averaged over the rows.

    >>> calibration_error(np.array([[1.0, 0.0], [1.0, 0.0]]), np.array([0, 1]))
    0.5
    """
    confidence = probabilities.max(1).astype(float)
    is_right = probabilities.argmax(1) == labels
    bins = np.ceil(confidence * _BINS).clip(1, _BINS).astype(int)
    # A bin's summed gap is its mean gap times its rows, which is how it weighs in the average.
    summed_gaps = np.bincount(bins, weights=confidence - is_right)
    return float(abs(summed_gaps).sum() / len(labels))


def negative_log_likelihood(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean of -log p[label], in nats."""
    p_of_label = probabilities[np.arange(len(labels)), labels].astype(float)
    return float(-np.log(np.maximum(p_of_label, _LEAST_PROBABILITY)).mean())
