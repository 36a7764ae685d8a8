"""Learning the errors of each source of labels.

A source is who or what gave a label: a vendor, a model's version, a site. `source` is always [N],
the number of each row's source, from 0 to S - 1. What is learned of one source is shrunk towards
what all have in common, and is used only if the sources really differ.
"""

import numpy as np
import scipy

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import FALSE_ALARMS, Evidence

_FEWEST_SURPLUS_ERRORS = 3  # A group with fewer errors beyond its due is not worth a mention.
# In log likelihood. Sources that are alike gain a little too, as each row's label reaches its own
# counts through the posteriors of the others.
_LEAST_GAIN = 7.5
_SHARE_STEPS = 50
_MATRIX_STEPS = 10


def with_source_shares(
    evidence: Evidence, is_labelled: np.ndarray, source: np.ndarray | None
) -> Evidence:
    """Returns the evidence with the odds of each source's rows raised or lowered by its record."""
    if source is None or not evidence.informative:
        return evidence
    shifts = source_shifts(evidence.log_odds, is_labelled, source)
    return with_log_odds(evidence, evidence.log_odds + shifts[source], is_labelled)


def with_log_odds(evidence: Evidence, log_odds: np.ndarray, is_labelled: np.ndarray) -> Evidence:
    """Returns the evidence with other log odds. Any errors that they add raise its share."""
    gains = scipy.special.expit(log_odds) - scipy.special.expit(evidence.log_odds)
    added_share = max(gains[is_labelled].mean(), 0)
    return evidence._replace(log_odds=log_odds, share=min(evidence.share + added_share, 1))


def source_shifts(log_odds: np.ndarray, is_labelled: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Returns [S]: the log odds of a wrong label in each source, less those in all together.

    They are all 0 unless a likelihood ratio test finds that the sources' shares differ.
    """
    source_count = source.max() + 1
    log_odds = log_odds[is_labelled]
    source = source[is_labelled]
    prior_share = np.clip(scipy.special.expit(log_odds).mean(), assume.FLOOR, 1 - assume.FLOOR)
    # How much more likely each label is if it is wrong than if it is right, whatever its source.
    log_ratios = log_odds - scipy.special.logit(prior_share)

    all_as_one_source = np.zeros_like(source)
    [common_share], common_log_likelihood = _fit_shares(
        log_ratios, all_as_one_source, source_count=1, prior_share=prior_share
    )
    shares, log_likelihood = _fit_shares(log_ratios, source, source_count, prior_share)
    degrees_of_freedom = max(len(np.unique(source)) - 1, 1)
    statistic = 2 * (log_likelihood - common_log_likelihood)
    p_value = scipy.stats.chi2.sf(statistic, degrees_of_freedom)
    if p_value > FALSE_ALARMS:
        return np.zeros(source_count)
    return scipy.special.logit(shares) - scipy.special.logit(common_share)


def _fit_shares(
    log_ratios: np.ndarray, source: np.ndarray, source_count: int, prior_share: float
) -> tuple[np.ndarray, float]:
    """Returns each source's share of wrong labels [S], by EM, and the labels' log likelihood."""
    rows = np.bincount(source, minlength=source_count)
    shares = np.full(source_count, prior_share)
    for _ in range(_SHARE_STEPS):
        p_wrong = scipy.special.expit(log_ratios + scipy.special.logit(shares)[source])
        errors = np.bincount(source, weights=p_wrong, minlength=source_count)
        shares = (errors + assume.SOURCE_ROWS * prior_share) / (rows + assume.SOURCE_ROWS)
    if_right = np.log1p(-shares[source])
    if_wrong = np.log(shares[source]) + log_ratios
    return shares, float(np.logaddexp(if_right, if_wrong).sum())


def label_likelihoods(
    p: np.ndarray, labels: np.ndarray, q: np.ndarray, source: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Returns [N, K]: the chance that a row's source gives its label, for each true class.

    Each source has the common Q, with errors at its own rate. It also gets its own pattern of
    confusions, if that predicts the labels better than one pattern for all does.

    Args:
        p: [N, K], the probability of each true class.
        labels: [N], class numbers. Every row has one.
        q: [K, K], the q[label, true] of all sources together.
        source: [N].
        shifts: [S], from `source_shifts`.
    """
    classes = len(q)
    error_factor = np.exp(shifts[source])[:, None]  # [N, 1], on all entries off Q's diagonal.
    is_label = labels[:, None] == np.arange(classes)  # [N, K], one-hot.
    scaled_q_of_label = np.where(is_label, 1, error_factor) * q[labels]  # [N, K]
    column_sums = q.diagonal() + error_factor * (1 - q.diagonal())  # [N, K], of each scaled Q.
    with_own_rate = scaled_q_of_label / column_sums

    with_own_confusions, log_likelihood = _learn_confusions(p, labels, source, start=with_own_rate)
    all_as_one_source = np.zeros_like(source)
    _, common_log_likelihood = _learn_confusions(p, labels, all_as_one_source, start=with_own_rate)
    is_clearly_better = log_likelihood - common_log_likelihood > _LEAST_GAIN
    return with_own_confusions if is_clearly_better else with_own_rate


def _learn_confusions(
    p: np.ndarray, labels: np.ndarray, source: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, float]:
    """Refines the likelihoods `start` [N, K] by EM. Also returns the labels' log likelihood.

    A row's own label is left out of the counts that judge it.
    """
    classes = p.shape[1]
    # [N]: a number that the rows of one source and one label share.
    _, source_and_label = np.unique(source * classes + labels, return_inverse=True)
    prior_rows = assume.SOURCE_ROWS * classes  # In each column of a source's Q.
    likelihoods = start
    for _ in range(_MATRIX_STEPS):
        joint = likelihoods * p
        posterior = joint / joint.sum(axis=1, keepdims=True)
        with_this_label = _sum_of_others(posterior, source_and_label)
        with_any_label = _sum_of_others(posterior, source)
        likelihoods = (with_this_label + prior_rows * start) / (with_any_label + prior_rows)
    p_label = np.sum(likelihoods * p, axis=1)
    return likelihoods, float(np.log(p_label).sum())


def _sum_of_others(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Returns [N, K]: for each row, the sum of the `values` of the other rows in its group."""
    sums = sum_by_group(values, group)
    return np.maximum(sums[group] - values, 0)  # Rounding must not leave a negative count.


def sum_by_group(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Returns [groups, K]: the sum of the `values` [N, K] over the rows of each group."""
    sums = np.zeros((group.max() + 1, values.shape[1]))
    np.add.at(sums, group, values)
    return sums


def stand_out(
    p_wrong: np.ndarray, group: np.ndarray, least_ratio: float, searches: int = 1
) -> np.ndarray:
    """Returns which groups of rows have a clearly higher share of wrong labels than all the others.

    Args:
        p_wrong: [N], probabilities or flags.
        group: [N], the number of each row's group, such as its source.
        least_ratio: A group's share must be so many times that of the other rows.
        searches: In how many ways the caller groups the rows. Each is another chance of an alarm.
    """
    rows = np.bincount(group)
    errors = np.bincount(group, weights=p_wrong)
    other_rows = np.maximum(len(group) - rows, 1)
    others_share = (errors.sum() - errors) / other_rows
    errors_if_alike = others_share * rows
    is_much_higher = errors > least_ratio * errors_if_alike
    is_much_higher &= errors - errors_if_alike >= _FEWEST_SURPLUS_ERRORS
    if np.count_nonzero(rows) < 2 or not is_much_higher.any():
        return np.zeros(len(rows), bool)

    # Could chance explain it? The test treats the errors as heads, in flips of a biased coin.
    share = p_wrong.mean()
    # A flag of 0 or 1 is one flip. A probability varies less, as the mean of several flips does.
    variance_of_one_flip = share * (1 - share)
    flips_per_row = variance_of_one_flip / p_wrong.var()
    heads = flips_per_row * errors + assume.FLOOR
    tails = np.maximum(flips_per_row * (rows - errors), 0)
    # The binomial chance of at least so many heads, if every group had the same share.
    p_value = scipy.special.betainc(heads, tails + 1, share)
    corrected_p_value = p_value * len(rows) * searches  # Bonferroni's correction, for all tests.
    return is_much_higher & (corrected_p_value < FALSE_ALARMS)
