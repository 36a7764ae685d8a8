"""The errors of a source that gives one tag far less often, or far more often, than it should.

The members learn such a habit as doubt about that tag in every row. But the source then falls short
of their predictions, or exceeds them, where most sources do not.
"""

import numpy as np
import scipy

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import FALSE_ALARMS, Evidence
from noisyjax.scoring.sources import sum_by_group


def score_source_habits(
    mean: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray, source: np.ndarray
) -> Evidence:
    """Returns the evidence that a label's source has dropped or added a tag out of habit.

    Args:
        mean: [N, K], the members' mean probability of each tag.
        has_tag: [N, K] bool, the labels.
        is_stated: [N, K] bool, whether the label says yes or no to the tag. It is False in rows
            with no label.
        source: [N], the number of each label's source, from 0 to S - 1.
    """
    mean = mean.astype(float)
    if_dropped = _odds_of_omission(mean, has_tag, is_stated, source)
    # To add a tag is to omit its absence.
    if_added = _odds_of_omission(1 - mean, ~has_tag, is_stated, source)
    tag_odds = if_dropped + if_added + assume.FLOOR**3  # [N, K]. The floor keeps the log finite.
    odds = tag_odds.sum(axis=1)
    most_suspect_tag = tag_odds.argmax(axis=1)
    is_most_suspect = most_suspect_tag[:, None] == np.arange(has_tag.shape[1])  # [N, K], one-hot.
    is_flipped = is_most_suspect & is_stated

    has_habit = if_dropped.any() or if_added.any()
    share = np.mean(odds / (1 + odds), where=is_stated.any(axis=1))
    return Evidence(
        log_odds=np.log(odds),
        suggestion=has_tag ^ is_flipped,
        p_suggestion=tag_odds.max(axis=1) / odds,
        share=float(share) if has_habit else 0.0,
        informative=True,
        agrees=odds < 1,
    )


def _odds_of_omission(
    p: np.ndarray, is_given: np.ndarray, is_stated: np.ndarray, source: np.ndarray
) -> np.ndarray:
    """Returns [N, K]: the odds that a tag which is not given is true, and was omitted by habit.

    `p` has the predicted probability of each tag, `is_given` marks the tags that the labels have,
    and `is_stated` those to which they say yes or no. All three are [N, K].
    """
    # Each of these is [S, K], for a source and a tag.
    given = sum_by_group(is_given & is_stated, source)
    expected = sum_by_group(p * is_stated, source)
    variance = sum_by_group(p * (1 - p) * is_stated, source)
    ratios = (given + 1) / (expected + 1)  # Adding 1 keeps a rare tag's ratio finite.
    source_sizes = np.bincount(source, weights=is_stated.any(axis=1))  # [S]
    # [K]: the median of the sources' ratios, weighted by their sizes. It is taken as the true one.
    usual_ratio = np.quantile(ratios, 0.5, axis=0, weights=source_sizes, method="inverted_cdf")
    due = usual_ratio * expected  # [S, K]: how often a source with no habit would give the tag.
    # The variance counts twice, as the median ratio is uncertain too.
    standard_error = np.sqrt(2 * variance + 1)
    tests = 2 * given.size  # Each source and tag is tested for omissions, and for additions.
    critical_z = scipy.stats.norm.isf(FALSE_ALARMS / tests)  # With Bonferroni's correction.
    is_habit = due - given > critical_z * standard_error

    omission_rate = np.where(is_habit, 1 - given / np.maximum(due, 1), 0)
    # A tag is absent from a label because it is true and was omitted, or because it is not true.
    # The odds are the ratio of those two chances.
    p_true = np.minimum(usual_ratio * p, 1 - assume.FLOOR)
    p_true_and_omitted = omission_rate[source] * p_true
    odds = p_true_and_omitted / (1 - p_true)
    return np.where(is_stated & ~is_given, odds, 0)
