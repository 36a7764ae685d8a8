"""Choosing the rows that a model is better trained without.

Leaving a row out changes no label in the user's data, so it need not be sure to be wrong.
"""

from collections.abc import Callable

import numpy as np

from noisyjax.audit.audit_result import AuditResult
from noisyjax.scoring.assumptions import CONFIDENT


def rows_to_leave_out(result: AuditResult, hurts: Callable[[np.ndarray], bool]) -> np.ndarray:
    """Returns [N] bool: the flagged rows, or only the most suspect of them.

    Where classes overlap, many flagged rows are only hard, and a model should learn from them. So
    if leaving them out hurts, only the rows whose label is very probably wrong are returned.

    Args:
        result: The audit of N rows.
        hurts: Takes a mask [N]. It returns whether models that train without those rows predict
            held-out labels worse than the audit's own did.
    """
    rows = result.labels.sort_index()
    is_flagged = rows["flagged"].to_numpy() == 1
    p_wrong = rows["p_wrong"].to_numpy()
    is_very_likely = is_flagged & (p_wrong >= CONFIDENT)
    if np.array_equal(is_flagged, is_very_likely):  # There is no choice, so no trial is trained.
        return is_very_likely
    return is_very_likely if hurts(is_flagged) else is_flagged
