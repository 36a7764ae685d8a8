"""The model of errors that get several of a row's tags wrong at once.

`wrong_tags.py` judges each tag in the light of the row's others. That finds one added or dropped
tag well. But two wrong tags vouch for each other there, so this model judges a set by the members'
predictions alone. A label is one of four things:

- The true set, in which tag k occurs with the probability p[k].
- That set with one tag added or dropped.
- That set with one tag swapped for another.
- A set that has nothing to do with the row, in which each tag is as common as in all rows.

The last two are this model's errors. The shares of all four, and a factor on the members' logits,
are fitted to the labels. The arrays are those of `wrong_tags.py`.
"""

import numpy as np
import scipy

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import Evidence, rows_to_fit

_RIGHT, _ONE_WRONG, _SWAPPED, _UNRELATED = range(4)
_FIRST_SHARES = np.array([0.85, 0.05, 0.05, 0.05])
_FACTORS = np.geomspace(1, 8, 7)  # On the members' logits. The one that fits best is taken.
_EM_STEPS = 30
_NEVER = -1000.0  # The log odds of what cannot be.


def score_sets(
    mean: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray, is_labelled: np.ndarray
) -> Evidence:
    """Returns the evidence that a set is swapped or unrelated, from probabilities `mean` [N, K].

    Tags that exclude each other look a little like swaps to this model. So the share counts only
    the rows of which it is confident. Weak members are confident of some right sets too, so the
    share fades out where they predict under half of the sets exactly.
    """
    is_stated = is_stated & is_labelled[:, None]
    frequency = (np.sum(has_tag & is_stated, axis=0) + 0.5) / (is_stated.sum(axis=0) + 1)  # [K]
    logits = scipy.special.logit(mean.astype(float))
    rows = rows_to_fit(is_labelled, has_tag.shape[1])
    factor, shares = _fit(logits[rows], has_tag[rows], is_stated[rows], frequency)
    logits = factor * logits

    log_joint = _log_likelihoods(logits, has_tag, is_stated, frequency) + np.log(shares)[:, None]
    log_wrong = np.logaddexp(log_joint[_SWAPPED], log_joint[_UNRELATED])
    log_odds = log_wrong - np.logaddexp(log_joint[_RIGHT], log_joint[_ONE_WRONG])
    log_odds = np.where(is_labelled, log_odds, _NEVER)

    p_swap = np.exp(log_joint[_SWAPPED] - log_wrong)
    unswapped, p_unswapped = _likeliest_swap(logits, has_tag, is_stated)
    likeliest = np.where(is_stated, logits > 0, has_tag)
    p_likeliest = scipy.special.expit(abs(logits)).prod(axis=1, where=is_stated)
    agrees = (likeliest == has_tag).all(axis=1)
    suggests_swap = (p_swap > 0.5) | agrees  # A suggestion must differ from the label.
    is_confident = scipy.special.expit(log_odds) > assume.CONFIDENT
    trust = min(2 * agrees[is_labelled].mean(), 1) ** 2
    return Evidence(
        log_odds=log_odds,
        suggestion=np.where(suggests_swap[:, None], unswapped, likeliest),
        p_suggestion=np.where(suggests_swap, p_swap * p_unswapped, (1 - p_swap) * p_likeliest),
        share=float(trust * is_confident[is_labelled].mean()),
        informative=True,
        agrees=agrees,
    )


def _fit(
    logits: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray, frequency: np.ndarray
) -> tuple[float, np.ndarray]:
    """Returns the most probable factor on the logits, and the shares [4] that EM finds under it."""
    fits = []
    log_posteriors = []
    for factor in _FACTORS:
        log_likelihoods = _log_likelihoods(factor * logits, has_tag, is_stated, frequency)
        shares = _FIRST_SHARES
        for _ in range(_EM_STEPS):
            log_joint = log_likelihoods + np.log(shares)[:, None]
            counts = scipy.special.softmax(log_joint, axis=0).sum(axis=1) + assume.FLOOR
            shares = counts / counts.sum()
        sharpness_z = np.log(factor / assume.SHARPNESS) / assume.SHARPNESS_SPREAD
        fits.append((factor, shares))
        log_posteriors.append(scipy.special.logsumexp(log_joint, axis=0).sum() - sharpness_z**2 / 2)
    return fits[np.argmax(log_posteriors)]


def _log_likelihoods(
    logits: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray, frequency: np.ndarray
) -> np.ndarray:
    """Returns [4, N]: the log probability of each label, if it arose in each of the four ways."""
    if_added, if_dropped = _log_odds_against_tags(logits, has_tag, is_stated)
    against_tag = np.maximum(if_added, if_dropped)  # For each tag, one of the two is _NEVER.
    right = scipy.special.log_expit(-against_tag).sum(axis=1)

    # Each of these sums over the tags that could be the wrong one, and divides by the number of
    # tags among which the error would have picked it.
    present = np.sum(has_tag & is_stated, axis=1)
    absent = np.sum(~has_tag & is_stated, axis=1)
    any_added = scipy.special.logsumexp(if_added, axis=1)
    any_dropped = scipy.special.logsumexp(if_dropped, axis=1)
    one_wrong = np.logaddexp(any_added - np.log(absent + 1), any_dropped - np.log(present + 1))
    swapped = any_added + any_dropped - np.log(np.maximum(present * absent, 1))

    p_at_random = np.where(has_tag, frequency, 1 - frequency)
    unrelated = np.log(p_at_random).sum(axis=1, where=is_stated)
    return np.stack([right, right + one_wrong - np.log(2), right + swapped, unrelated])


def _log_odds_against_tags(
    logits: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns two arrays [N, K]: that a tag of the label is not true, and that a lacking one is."""
    if_added = np.where(has_tag & is_stated, -logits, _NEVER)
    if_dropped = np.where(~has_tag & is_stated, logits, _NEVER)
    return if_added, if_dropped


def _likeliest_swap(
    logits: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each label with its likeliest swap undone [N, K], and that swap's probability [N]."""
    rows = np.arange(len(logits))
    repaired = has_tag.copy()
    probability = np.ones(len(logits))
    for log_odds in _log_odds_against_tags(logits, has_tag, is_stated):
        tag = log_odds.argmax(axis=1)
        is_possible = log_odds[rows, tag] > _NEVER  # An empty set has no tag to remove.
        repaired[rows, tag] ^= is_possible
        probability *= scipy.special.softmax(log_odds, axis=1)[rows, tag]
    return repaired, probability
