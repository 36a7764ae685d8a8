"""Finding codes such as -999, which many files write in place of a missing number."""

import re

import numpy as np

from noisyjax.scoring.evidence import Evidence

# Such as 99, -999 or 9999.9. Surveys also end them with 6, 7 or 8, for reasons such as "refused".
_NINES = re.compile(r"-9|-?9+[6-9]|-?99+\.9+")
_TAIL = 0.01  # The other labels' range leaves out this share at each end, which may be wild.
_FEWEST_VALUES = 5  # Fewer distinct labels show no range for a code to lie outside of.
_LOG_ODDS_OF_CODE = 30.0  # As good as certain. Infinite odds would mean that a person has checked.


def find_codes(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Returns [N] bool: the labels that are made of nines, recur, and lie far from the others.

    Only the order of the predictions [N] matters.

    Example:
        >>> labels = np.array([-999, -999, 1, 5, 20, 40, 60, 99, 99])
        >>> labels[find_codes(labels, predictions=np.zeros(9))].tolist()
        [-999, -999]
    """
    values, counts = np.unique(labels[np.isfinite(labels)], return_counts=True)
    if not _nines_among(values[counts > 1]):  # This spares spelling out every distinct label.
        return np.zeros(len(labels), bool)
    nines = _nines_among(values)
    if len(values) - len(nines) < _FEWEST_VALUES:
        return np.zeros(len(labels), bool)
    is_other = np.isfinite(labels) & ~np.isin(labels, nines)
    others = labels[is_other]
    low, high = np.quantile(others, [_TAIL, 1 - _TAIL])
    width = high - low
    lowest = 0 if others.min() >= 0 else low - width
    highest = high + width
    high_prediction = np.quantile(predictions[is_other], 1 - _TAIL)
    # In a heavy tail, a number such as 999 is just one of many that lie far out.
    far_others = np.sum((others < lowest) | (others > highest))

    codes = []
    for value in np.intersect1d(nines, values[counts > max(far_others, 1)]):
        # A price such as 99 may be far above the others and right, which its predictions show.
        is_predicted = np.median(predictions[labels == value]) > high_prediction
        if value < lowest or (value > highest and not is_predicted):
            codes.append(value)
    return np.isin(labels, codes)


def _nines_among(values: np.ndarray) -> list[float]:
    return [value for value in values.tolist() if _NINES.fullmatch(f"{value:.15g}")]


def with_codes(evidence: Evidence, is_code: np.ndarray, is_labelled: np.ndarray) -> Evidence:
    """Marks the codes as wrong, in evidence that took their rows for unlabelled."""
    share_of_codes = is_code[is_labelled].mean()
    return evidence._replace(
        log_odds=np.where(is_code, _LOG_ODDS_OF_CODE, evidence.log_odds),
        share=share_of_codes + (1 - share_of_codes) * evidence.share,
        agrees=evidence.agrees & ~is_code,
    )
