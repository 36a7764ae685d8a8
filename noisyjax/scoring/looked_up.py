"""The evidence that a label looks right only because the models could look it up in a column.

Such a column is a leak. The labels are judged once with all columns, and once without the leaks.
"""

import numpy as np
import scipy

from noisyjax.scoring.assumptions import CONFIDENT
from noisyjax.scoring.calibration import best_cut
from noisyjax.scoring.evidence import Evidence


def score_hidden_by_leaks(
    with_all_columns: Evidence,
    without_leaks: Evidence,
    is_labelled: np.ndarray,
    *,
    classes: np.ndarray | None,
    only_times: bool,
) -> Evidence:
    """Returns the evidence against the labels that look wrong only without the leaks.

    Its share is that of those labels. If a supposed leak is an honest column, they are only the
    mistakes of models that lack it, and the data cannot show that. So models that miss most labels
    of a class, or most of all classes together, do not count against those labels.

    Args:
        with_all_columns: The evidence of the models that read every column.
        without_leaks: The evidence of the models that read no leak.
        is_labelled: [N] bool.
        classes: [N], each row's class or -1, if the labels are classes.
        only_times: Whether every leak is a time. A time is usually honest, so a label then counts
            as wrong only if `without_leaks` is confident of it.
    """
    looks_right_with_leaks = with_all_columns.log_odds < 0
    may_be_hidden = is_labelled & looks_right_with_leaks
    if classes is not None:
        # Models that cannot recognise a class take all of its rows for errors.
        labels = classes[is_labelled]
        class_sizes = np.bincount(labels)
        recognised_rows = np.bincount(labels, weights=without_leaks.agrees[is_labelled])
        is_recognised = recognised_rows > class_sizes / 2  # [K]
        may_be_hidden &= is_recognised[classes]
        # Models that are mostly wrong still seem to recognise the classes that they guess often.
        may_be_hidden &= recognised_rows.sum() > len(labels) / 2

    threshold = CONFIDENT if only_times else 0.5
    looks_wrong = scipy.special.expit(without_leaks.log_odds) > threshold
    share = np.mean(may_be_hidden & looks_wrong, where=is_labelled)
    # The rows that cannot hide an error go to the bottom of this ranking.
    lowest_log_odds = without_leaks.log_odds[is_labelled].min()
    log_odds = np.where(may_be_hidden, without_leaks.log_odds, lowest_log_odds)
    return without_leaks._replace(log_odds=log_odds, share=float(share))


def suspects_added(
    with_all_columns: Evidence, joined: Evidence, is_labelled: np.ndarray
) -> np.ndarray:
    """Returns [N] bool: the labels that are suspect only once both judgements are `joined`."""
    return _is_over_cut(joined, is_labelled) & ~_is_over_cut(with_all_columns, is_labelled)


def _is_over_cut(evidence: Evidence, is_labelled: np.ndarray) -> np.ndarray:
    """Returns [N] bool: the labels whose p_wrong is over the cut of this evidence alone."""
    p_wrong = scipy.special.expit(evidence.log_odds_at_share(is_labelled))
    return p_wrong > best_cut(p_wrong[is_labelled])
