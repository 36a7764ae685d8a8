"""The model of errors for labels that are sets of tags.

A row truly has tag k with the probability p[k]. A tag that it lacks is added by mistake at the
rate added[k], and one that it has is dropped at the rate dropped[k]. So the odds that the label is
wrong about tag k are

    added[k] / (1 - dropped[k]) * (1 - p[k]) / p[k]     if the label has the tag,
    dropped[k] / (1 - added[k]) * p[k] / (1 - p[k])     if it lacks it.

The odds that one of a row's tags is wrong are the sum of those. The logit of p[k] is a weighted sum
of features: each member's logit, and what the row's other tags say. To that come the odds that
several tags are wrong, from `wrong_sets.py`.

`has_tag` is always the labels, as [N, K] bool. `is_stated` [N, K] is False where a label leaves a
tag unknown.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import (
    Evidence,
    Predictions,
    beats_chance,
    either_error,
    hidden_share,
    minimise,
    rows_to_fit,
)
from noisyjax.scoring.source_tags import score_source_habits
from noisyjax.scoring.sources import with_source_shares
from noisyjax.scoring.wrong_sets import SetEvidence, score_sets

_FOLDS = 5
_NEVER = -50.0  # The log odds that an unknown tag is wrong. Infinite ones mark a checked row.
_PRIOR_WEIGHTS_OF_OTHER_TAGS = [1, 1, 1, 0, 0]  # One for each of `_features_of_other_tags`.
_FIRST_ERROR_LOG_ODDS = -3  # Where the fit starts.


class TagPool(NamedTuple):
    """The fitted model."""

    logits: np.ndarray  # [N, K], of p.
    added: np.ndarray  # [K]
    dropped: np.ndarray  # [K]
    informative: bool  # Whether the members predict the tags better than chance.


def score_tags(
    predictions: Predictions,
    has_tag: np.ndarray,
    is_stated: np.ndarray,
    is_labelled: np.ndarray,
    source: np.ndarray | None = None,
) -> Evidence:
    """Returns the evidence against each set of tags, joined over the kinds of error.

    A label may have one wrong tag, or several. On text, it may have an error that the members have
    learned. If `source` [N] numbers who gave each label, it may also follow a habit of its source.
    """
    one_wrong = _score_single_tags(predictions.values, has_tag, is_stated, is_labelled)
    if not one_wrong.informative:
        return one_wrong
    mean = _clipped(predictions.values.mean(0))
    sets = score_sets(mean, has_tag, is_stated, is_labelled)
    only_one_wrong = _without_share_of_several_wrong(one_wrong, sets)
    evidence = either_error(only_one_wrong, sets.several_wrong, is_labelled)
    if predictions.from_text:
        hidden = _score_hidden_errors(one_wrong, mean, has_tag, is_stated, is_labelled)
        evidence = either_error(evidence, hidden, is_labelled)
    if source is None:
        return evidence
    evidence = with_source_shares(evidence, is_labelled, source)
    habits = score_source_habits(mean, has_tag, is_stated & is_labelled[:, None], source)
    return either_error(evidence, habits, is_labelled)


def _without_share_of_several_wrong(one_wrong: Evidence, sets: SetEvidence) -> Evidence:
    """Lowers the share of single wrong tags, since a swapped or replaced set passes for one too.

    The share is multiplied by the fraction of all errors that the model of sets takes to be single.
    """
    all_errors = sets.one_wrong_share + sets.several_wrong.share
    single_fraction = sets.one_wrong_share / max(all_errors, assume.FLOOR**2)
    return one_wrong._replace(share=single_fraction * one_wrong.share)


def _score_hidden_errors(
    visible: Evidence,
    mean: np.ndarray,
    has_tag: np.ndarray,
    is_stated: np.ndarray,
    is_labelled: np.ndarray,
) -> Evidence:
    """Returns the evidence of errors that the members have learned, and show only as doubt.

    The odds rank the labels by their plain cross-entropy under the probabilities `mean` [N, K].
    Only systematic errors can be learned, and few `visible` errors are a sign that errors are
    systematic. So the share of hidden errors is multiplied by `p_systematic`.
    """
    p_label = np.where(has_tag, mean, 1 - mean)
    cross_entropy = -np.log(p_label, dtype=float).sum(axis=1, where=is_stated)
    p_same_set = np.prod(mean**2 + (1 - mean) ** 2, axis=1)  # In two draws from the probabilities.
    doubt = 1 - p_same_set[is_labelled].mean()
    hidden = hidden_share(doubt, visible.share, is_labelled, from_text=True)
    # If errors are systematic, the visible share has an exponential prior. If they are slips, its
    # prior is flat, with the density 1. The odds are the ratio of those two densities.
    odds_systematic = scipy.stats.expon.pdf(visible.share, scale=assume.RARE_SLIPS)
    p_systematic = odds_systematic / (1 + odds_systematic)
    return visible._replace(
        log_odds=cross_entropy,  # Up to a constant, which the share sets.
        p_suggestion=np.zeros(len(mean)),
        share=float(p_systematic * hidden),
    )


def _score_single_tags(
    members: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray, is_labelled: np.ndarray
) -> Evidence:
    """Returns the evidence that a label has one tag too many or too few."""
    pool = pool_tags(members, has_tag, is_stated, is_labelled, use_other_tags=True)
    logits = pool.logits.astype(float)
    # [N, K], the log odds that a label is wrong about a tag: if it has the tag, and if it lacks it.
    # `added` and `dropped` are the rates at which each tag is given or left out by mistake.
    if_present = np.log(pool.added / (1 - pool.dropped)) - logits
    if_absent = np.log(pool.dropped / (1 - pool.added)) + logits
    tag_log_odds = np.where(has_tag, if_present, if_absent)
    tag_log_odds = np.where(is_stated, tag_log_odds, _NEVER)
    log_odds = scipy.special.logsumexp(tag_log_odds, 1)

    # A labelled row is offered its own set with the most suspect tag flipped.
    most_suspect_tag = tag_log_odds.argmax(1)
    is_most_suspect = most_suspect_tag[:, None] == np.arange(has_tag.shape[1])  # [N, K], one-hot.
    is_flipped = is_stated & is_most_suspect
    flipped = has_tag ^ is_flipped
    p_flipped = np.exp(tag_log_odds.max(1) - log_odds)
    # A row with no label is offered the most probable set.
    likeliest = logits > 0
    p_likelier_answer = scipy.special.expit(abs(logits))  # [N, K]: the larger of p and 1 - p.
    p_likeliest = p_likelier_answer.prod(1)

    share = float(scipy.special.expit(log_odds[is_labelled]).mean())
    return Evidence(
        log_odds=log_odds,
        suggestion=np.where(is_labelled[:, None], flipped, likeliest),
        p_suggestion=np.where(is_labelled, p_flipped, p_likeliest),
        share=share if pool.informative else 0.0,
        informative=pool.informative,
        agrees=(has_tag == likeliest).all(1, where=is_stated),
    )


def pool_tags(
    members: np.ndarray,
    has_tag: np.ndarray,
    is_stated: np.ndarray,
    is_labelled: np.ndarray,
    *,
    use_other_tags: bool,
) -> TagPool:
    """Fits the features' weights and the rates of errors. `members` [E, N, K] are probabilities."""
    tags = has_tag.shape[1]
    rows = rows_to_fit(is_labelled, width=tags * len(members))
    mean = _clipped(members.mean(0))

    features = list(scipy.special.logit(_clipped(members)))  # An array [N, K] for each member.
    prior_weights = np.full(len(members), assume.SHARPNESS / len(members))
    if use_other_tags:
        likely_has_tag = np.where(is_stated, has_tag, mean > 0.5)
        for feature in _features_of_other_tags(mean, likely_has_tag, is_labelled):
            features.append(feature * is_labelled[:, None])  # It is 0 in rows with no label.
        prior_weights = np.r_[prior_weights, _PRIOR_WEIGHTS_OF_OTHER_TAGS]

    # The vector of parameters has the three parts that `_unpack` describes.
    first_weights = prior_weights / 2
    first_per_tag = np.zeros(3 * tags)  # Each tag's offset, and the departures of its two rates.
    first_row_log_odds = np.full(2, _FIRST_ERROR_LOG_ODDS)
    start = np.r_[first_weights, first_per_tag, first_row_log_odds]
    fitted_features = np.stack([feature[rows] for feature in features])
    arguments = (fitted_features, has_tag[rows], is_stated[rows], prior_weights)
    vector, _ = minimise(_loss, start, arguments, steps=150)
    weights, offsets, (added, dropped) = jax.device_get(_unpack(vector, has_tag[rows]))

    weighted = [weight * feature for weight, feature in zip(weights, features, strict=True)]
    # In the test against chance, an unknown tag counts as that tag's average over the rows.
    average_by_tag = mean[rows].mean(0)  # [K]
    observed = np.where(is_stated[rows], has_tag[rows], average_by_tag)
    return TagPool(
        logits=sum(weighted) + offsets,
        added=added,
        dropped=dropped,
        informative=beats_chance(mean[rows], observed),
    )


@jax.jit
def _unpack(vector: Array, has_tag: Array) -> tuple[Array, Array, Array]:
    """Returns the features' weights, the tags' offsets [K], and their rates of errors [2, K].

    The two rates are `added` and `dropped`. The vector has three parts:

    1. The features' weights.
    2. [3, K], flattened: each tag's offset, and how far its two rates depart from even rates.
    3. [2]: the log odds that a row gains some tag by mistake, and that it loses one. Even rates
       divide those odds equally among the tags that a row could gain, or could lose.
    """
    tags = has_tag.shape[1]
    end_of_per_tag = len(vector) - 2
    end_of_weights = end_of_per_tag - 3 * tags
    weights, per_tag, row_log_odds = jnp.split(vector, [end_of_weights, end_of_per_tag])
    per_tag = per_tag.reshape(3, tags)
    offsets = per_tag[0]
    departures = per_tag[1:]

    tags_per_row = has_tag.sum(1).mean()
    # [2]: how many tags an average row could gain, and how many it could lose.
    candidates = jnp.maximum(jnp.array([tags - tags_per_row, tags_per_row]), 1)
    even_log_odds = row_log_odds - jnp.log(candidates)
    tag_log_odds = even_log_odds[:, None] + departures / 2  # [2, K]
    rates = jax.nn.sigmoid(tag_log_odds) / 2  # Each is under a half.
    return weights, offsets, rates


@jax.jit
@jax.value_and_grad
def _loss(
    vector: Array, features: Array, has_tag: Array, is_stated: Array, prior_weights: Array
) -> Array:
    """Returns minus the log posterior of the vector that `_unpack` describes.

    An unsure model with few errors explains the labels as well as a sure one with many. So the
    labels only bound the rates of errors from above. If some rows leave no doubt about a tag, the
    true rates are at that bound. So the prior leans to sure probabilities and to high rates.
    """
    weights, offsets, (added, dropped) = _unpack(vector, has_tag)
    weighted_sum = jnp.tensordot(weights, features, 1, precision="highest")  # [N, K]
    p_true = jax.nn.sigmoid(weighted_sum + offsets)
    # The chance that the label has the tag: p_true * (1 - dropped) + (1 - p_true) * added.
    p_tagged = added + (1 - added - dropped) * p_true

    row_log_odds = vector[-2:]  # That a row gains a tag by mistake, and that it loses one.
    weight_penalty = jnp.sum((weights - prior_weights) ** 2)
    per_tag = vector[len(prior_weights) : -2]  # Between the weights and `row_log_odds`.
    tag_penalty = jnp.sum(per_tag**2)
    imbalance_penalty = (row_log_odds[0] - row_log_odds[1]) ** 2
    penalty = (weight_penalty + tag_penalty + imbalance_penalty) / 2
    penalty -= jax.nn.log_sigmoid(row_log_odds).sum()  # This term favours high rates.

    p_label = jnp.where(has_tag, p_tagged, 1 - p_tagged)
    return penalty - jnp.log(p_label + 1e-12).sum(where=is_stated)


def _features_of_other_tags(
    mean: np.ndarray, has_tag: np.ndarray, is_labelled: np.ndarray
) -> list[np.ndarray]:
    """Returns five arrays [N, K] that say of each tag what the row's other tags suggest.

    What a row's tags suggest is learned only from other rows. `mean` [N, K] is the members' mean
    probability.
    """
    other_tag_count = has_tag.sum(1, keepdims=True) - has_tag  # The row's tags, apart from tag k.
    residual = _residual_from_other_tags(mean, has_tag, is_labelled)
    adjusted_mean = _clipped(mean + residual)
    logit_change = scipy.special.logit(adjusted_mean) - scipy.special.logit(mean)
    features = [
        logit_change,
        residual,
        _log_ratio_of_set_counts(has_tag, is_labelled),
        other_tag_count == 0,
        other_tag_count,
    ]
    return [feature.astype(np.float32) for feature in features]


def _residual_from_other_tags(
    mean: np.ndarray, has_tag: np.ndarray, is_labelled: np.ndarray
) -> np.ndarray:
    """Predicts each tag's residual, has_tag - mean, from the row's others by ridge regression.

    One precision matrix P, from the other folds, gives the regressions of all tags at once: for a
    row's residuals r, the prediction of r[k] from the others is r[k] - (r @ P)[k] / P[k, k].
    """
    rows, tags = mean.shape
    residuals = (has_tag - mean) * is_labelled[:, None]  # They are 0 in rows with no label.
    predicted = np.zeros_like(mean)
    for fold in range(_FOLDS):
        is_held_out = np.arange(rows) % _FOLDS == fold
        gram = residuals[~is_held_out].T @ residuals[~is_held_out]  # [K, K]
        precision = np.linalg.inv(gram + np.eye(tags))
        held_out = residuals[is_held_out]
        predicted[is_held_out] = held_out - held_out @ precision / precision.diagonal()
    return predicted


def _log_ratio_of_set_counts(has_tag: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """Returns [N, K]: how much more often a row's set occurs with each tag than without it."""
    # A set is hashed as the sum of its tags' random codes, so flipping a tag is one addition.
    tag_codes = np.random.default_rng(0).integers(2**40, size=has_tag.shape[1])
    set_hashes = has_tag @ tag_codes
    known_hashes, counts = np.unique(set_hashes[is_labelled], return_counts=True)

    def other_rows_with(tag_value: int) -> np.ndarray:
        """Returns [N, K]: how many other rows have the row's set with tag k set to 1, or to 0."""
        tag_change = tag_value - has_tag  # 1 adds the tag, -1 removes it, and 0 leaves the set.
        hashes = set_hashes[:, None] + tag_codes * tag_change
        # Look each hash up among the known ones, which are sorted.
        places = np.searchsorted(known_hashes, hashes).clip(max=len(known_hashes) - 1)
        set_occurs = known_hashes[places] == hashes
        all_rows = np.where(set_occurs, counts[places], 0)
        counts_itself = (has_tag == tag_value) & is_labelled[:, None]
        return all_rows - counts_itself

    # Each count is set against the tag's overall frequency. Adding 1 keeps the ratio finite.
    frequency = _clipped(has_tag[is_labelled].mean(0))
    with_tag = other_rows_with(1) / frequency + 1
    without_tag = other_rows_with(0) / (1 - frequency) + 1
    return np.log(with_tag / without_tag)


def _clipped(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.clip(assume.FLOOR, 1 - assume.FLOOR)
