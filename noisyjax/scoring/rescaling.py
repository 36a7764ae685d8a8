"""Bringing a user's predictions of numbers to the scale of the labels.

A model may have been trained on the labels' logarithms, on standardised labels, or in another unit.
"""

import numpy as np
import scipy

from noisyjax.scoring.evidence import ranks_agree

_ROWS_PER_BIN = 30
_MOST_BINS = 20
_TAIL = 0.05  # So large a share of the labels at each end may be wild.
# The absolute error of a correct mean is at most twice that of the correct median. So predictions
# that rescaling improves by more than this are neither.
_LEAST_GAIN = 2


def rescaled(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Returns the predictions [N] on the scale of the labels [N], of which NaN is none.

    It returns None if they are on that scale already, or say nothing about the labels.

    Example:
        >>> grams = np.linspace(1000, 2000, 101)
        >>> rescaled(grams / 1000, grams)[[0, -1]].round().tolist()
        [1000.0, 2000.0]
    """
    is_labelled = np.isfinite(labels)
    known = labels[is_labelled]
    # The rows are sorted by their predictions, and cut into bins. Each bin gives one point of a
    # broken line from predictions to labels.
    predicted = predictions[is_labelled].astype(float)
    bin_count = np.clip(len(known) // _ROWS_PER_BIN, 2, _MOST_BINS)
    bins = np.array_split(predicted.argsort(), bin_count)
    knots, places = np.unique([np.median(predicted[rows]) for rows in bins], return_index=True)
    if len(knots) < 2 or not ranks_agree(predicted, known):
        return None
    medians = np.array([np.median(known[rows]) for rows in bins])
    line = scipy.interpolate.make_interp_spline(knots, medians[places], k=1)

    low, high = np.quantile(known, [_TAIL, 1 - _TAIL])

    def error(values: np.ndarray) -> float:
        return np.mean(abs(values.clip(low, high) - known.clip(low, high)))

    if error(predicted) <= _LEAST_GAIN * error(line(predicted)):
        return None
    return line(predictions).astype(predictions.dtype)
