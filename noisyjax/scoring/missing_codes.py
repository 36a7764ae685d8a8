"""Finding codes such as -999, which many files write in place of a missing number."""

import re

import numpy as np

from noisyjax.scoring.evidence import Evidence

# Such as 99, -999 or 9999.9. Surveys also end them with 6, 7 or 8, for reasons such as "refused".
_NINES = re.compile(r"-?9+[6-9](\.9+)?")
_FEWEST_VALUES = 5  # Fewer distinct labels show no range for a code to lie outside of.
_LOG_ODDS_OF_CODE = 30.0  # As good as certain. Infinite odds would mean that a person has checked.


def find_codes(labels: np.ndarray) -> np.ndarray:
    """Returns [N] bool: the labels that are made of nines, recur, and lie far from all others.

    Far means by more than the width of the others' range.

    Example:
        >>> labels = np.array([-999, -999, 1, 5, 20, 40, 60, 99, 99])
        >>> labels[find_codes(labels)].tolist()
        [-999, -999]
    """
    values, counts = np.unique(labels[np.isfinite(labels)], return_counts=True)
    is_nines = np.array([bool(_NINES.fullmatch(f"{value:.15g}")) for value in values.tolist()])
    others = values[~is_nines]
    if len(others) < _FEWEST_VALUES:
        return np.zeros(len(labels), bool)
    width = np.ptp(others)
    is_far = (values < others.min() - width) | (values > others.max() + width)
    return np.isin(labels, values[is_nines & is_far & (counts > 1)])


def with_codes(evidence: Evidence, is_code: np.ndarray, is_labelled: np.ndarray) -> Evidence:
    """Marks the codes as wrong, in evidence that took their rows for unlabelled."""
    share_of_codes = is_code[is_labelled].mean()
    return evidence._replace(
        log_odds=np.where(is_code, _LOG_ODDS_OF_CODE, evidence.log_odds),
        share=share_of_codes + (1 - share_of_codes) * evidence.share,
        agrees=evidence.agrees & ~is_code,
    )
