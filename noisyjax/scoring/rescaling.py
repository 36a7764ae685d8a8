"""Bringing a user's predictions of numbers to the scale of the labels.

A model may have been trained on the labels' logarithms, on standardised labels, or in another unit.
"""

import numpy as np
import scipy

from noisyjax.scoring.evidence import ranks_agree
from noisyjax.scoring.missing_codes import find_codes

_ROWS_PER_BIN = 30
_MOST_BINS = 20
_TAIL = 0.05  # So large a share of the labels at each end may be wild.
# The absolute error of a correct mean is at most twice that of the correct median. So predictions
# that rescaling improves by more than this are neither, unless the labels' tails are very heavy.
_LEAST_GAIN = 2
# Rescaled predictions must also beat a constant by this factor. Where most amounts are zero, the
# bins' medians may all be zero, and would lose the predictions' order.
_LEAST_GAIN_OVER_CONSTANT = 1.05
# Predictions that beat a constant by this factor are on the scale. Rescaling would only round them.
_GAIN_ON_SCALE = 5


def rescaled(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Returns the predictions [N] on the scale of the labels [N], of which NaN is none.

    It returns None if they are on that scale already, or say nothing about the labels.

    Example:
        >>> grams = np.linspace(1000, 2000, 101)
        >>> rescaled(grams / 1000, grams)[[0, -1]].round().tolist()
        [1000.0, 2000.0]
    """
    is_labelled = np.isfinite(labels) & ~find_codes(labels, predictions)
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
    converted = line(predictions).clip(known.min(), known.max())
    if not _fit_far_better(converted[is_labelled], predicted, known):
        return None
    return converted.astype(predictions.dtype)


def _fit_far_better(converted: np.ndarray, given: np.ndarray, labels: np.ndarray) -> bool:
    """Returns whether the converted predictions should take the place of the given ones."""
    # The commonest label is left out, since it may be a spike that fills nearly all rows.
    off_spike = labels[labels != scipy.stats.mode(labels).mode]
    low, high = np.quantile(off_spike, [_TAIL, 1 - _TAIL])

    def errors(values: np.ndarray) -> np.ndarray:
        return abs(values.clip(low, high) - labels.clip(low, high))

    old_errors = errors(given)
    new_errors = errors(converted)
    error_of_constant = errors(np.median(labels, keepdims=True)).mean()
    if error_of_constant > _GAIN_ON_SCALE * old_errors.mean():
        return False
    return bool(
        old_errors.mean() > _LEAST_GAIN * new_errors.mean()
        # If only a few rows gain, the line has followed a block of wrong labels.
        and np.median(old_errors) > _LEAST_GAIN * np.median(new_errors)
        and error_of_constant > _LEAST_GAIN_OVER_CONSTANT * new_errors.mean()
    )
