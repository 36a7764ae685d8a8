"""The model of errors that get several of a row's tags wrong at once.

`wrong_tags.py` judges each tag in the light of the row's others. That finds one added or dropped
tag well. But two wrong tags vouch for each other there, so this model judges a set as a whole.

The members predict each tag by itself, and give a set t the probability I(t), a product over the
tags. But tags go together or exclude each other. So each of the S sets that the labels show more
than twice, the known sets, gets a weight of its own on top of the weight that every set has:

    P(t) is proportional to (base_weight + weight[t]) * I(t).

Its two terms are counted apart: a set is true by way of the base weight, or of its own weight.

Some share of the labels is replaced by the set of another row. Any other label is the true set
after one edit. The edit (k, j) adds tag k and drops tag j, and the place K stands for no tag. So
(K, K) leaves the label right, (k, K) only adds, (K, j) only drops, and (k, j) is a swap. An edit
that the true set allows has the odds `edit_odds[k, j]` against a right label.

The swaps and the replacements are this model's errors. All of it is fitted by
expectation-maximisation (EM), and no row is judged by weights that count its own label.
"""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import FITTED_CELLS, Evidence, rows_to_fit

_FACTORS = np.geomspace(0.5, 4, 7)  # On the members' logits. The one that fits best is taken.
_EM_STEPS = 12
_FIRST_SHARE = 0.04  # Of each of the four kinds of error, where EM starts.
_PRIOR_SWAPS = 2.0  # One swap's odds are shrunk towards those of all, as if by so many swaps.
_MOST_SETS = 500  # Only so many of the commonest sets are known.
_FOLDS = 50  # A row is judged by the sets of the rows in the other folds.
_NEVER = -1000.0  # The log odds of what cannot be.
_SMALLEST = np.finfo(float).tiny

# The parts of a table of edits, [K + 1, K + 1].
_ADDITIONS = np.s_[:-1, -1:]
_DROPS = np.s_[-1:, :-1]
_SWAPS = np.s_[:-1, :-1]


class SetEvidence(NamedTuple):
    """What this model makes of the labels."""

    several_wrong: Evidence  # That a tag is swapped, or the whole set replaced.
    one_wrong_share: float  # The share of rows in which a tag is only added, or only dropped.


class _Pairs(NamedTuple):
    """Each pair of a row and a known set that one edit turns into its label, as arrays [P]."""

    row: np.ndarray
    known_set: np.ndarray
    added: np.ndarray
    dropped: np.ndarray
    is_right: np.ndarray  # The edit changes nothing.
    is_swap: np.ndarray


class _Allowed(NamedTuple):
    """Which edits n sets allow, as two arrays [n, K + 1] of 0 and 1. The last place is always 1."""

    gain: np.ndarray
    lose: scipy.sparse.csr_array  # A set has few of many tags, so products with this are quick.

    @classmethod
    def of_sets(cls, has_tag: np.ndarray, lacks_tag: np.ndarray) -> "_Allowed":
        """Returns the edits of the sets that have and lack these tags [n, K]."""
        return cls(
            gain=_with_last_place(lacks_tag).astype(float),
            lose=scipy.sparse.csr_array(_with_last_place(has_tag), dtype=float),
        )

    def total_odds(self, edit_odds: np.ndarray) -> np.ndarray:
        """Returns [n]: for each set, the sum over k and j of gain[k] * edit_odds[k, j] * lose[j].

        An edit's probability is its odds divided by this total.
        """
        by_added_tag = self.lose @ edit_odds.T  # [n, K + 1]
        return np.sum(self.gain * by_added_tag, axis=1)

    def opportunities(self, weights: np.ndarray) -> np.ndarray:
        """Returns [K + 1, K + 1]: the summed weights [n] of the sets that allow each edit."""
        return (self.gain.T * weights) @ self.lose


class _Labels(NamedTuple):
    """The labels of N rows, and how they relate to the known sets."""

    has_tag: np.ndarray  # [N, K] bool
    lacks_tag: np.ndarray  # [N, K] bool. An unknown tag is in neither of the two.
    fold: np.ndarray  # [N]
    log_by_chance: np.ndarray  # [N], of the label, if each tag were drawn at its usual frequency.
    allowed: _Allowed
    known: np.ndarray  # [S, K] bool
    allowed_by_known: _Allowed
    pairs: _Pairs


class _Independent(NamedTuple):
    """What the members say of N rows, with each tag by itself."""

    logits: np.ndarray  # [N, K]
    log_label: np.ndarray  # [N], log I of the label.
    log_known: np.ndarray  # [N, S], log I of each known set.
    known: np.ndarray  # [N, S], I of each known set.
    # [N, K + 1]: the factor on I if a tag of the label is taken away, or one that it lacks is put
    # back. It is 0 where that cannot be done, and 1 in the last place.
    if_added: scipy.sparse.csr_array
    if_dropped: np.ndarray


class _Errors(NamedTuple):
    """How a true set becomes a label."""

    edit_odds: np.ndarray  # [K + 1, K + 1]
    replaced_share: float


class _Prior(NamedTuple):
    """Which sets are true."""

    base_weight: float
    weights: np.ndarray  # [folds, S]
    frequencies: np.ndarray  # [folds, S], the share of rows whose true set is each known one.


class _Posterior(NamedTuple):
    """How each label arose. For each row, the probabilities of all ways add up to 1."""

    pairs: np.ndarray  # [P], from a known set, by way of its own weight.
    # [N], by way of the base weight and with no edit. With the edit (k, j), it is this times
    # if_added[k] * edit_odds[k, j] * if_dropped[j].
    base: np.ndarray
    replaced: np.ndarray  # [N], from another row.


class _Judgement(NamedTuple):
    """Bayes' rule, applied to each row."""

    posterior: _Posterior
    # These three are [N], and add up to 1.
    p_right: np.ndarray
    p_one_wrong: np.ndarray
    p_several_wrong: np.ndarray
    total_weight: np.ndarray  # [N], the sum over all sets by which P(t) is divided.
    log_likelihood: float  # Of all labels.


def score_sets(
    mean: np.ndarray, has_tag: np.ndarray, is_stated: np.ndarray, is_labelled: np.ndarray
) -> SetEvidence:
    """Returns the evidence that a label has a tag swapped, or is another row's set.

    Args:
        mean: [N, K], the members' mean probability of each tag.
        has_tag: [N, K] bool, the labels.
        is_stated: [N, K] bool. It is False where a label leaves a tag unknown.
        is_labelled: [N] bool, the rows that have a label.
    """
    logits = scipy.special.logit(mean.astype(float))
    is_stated = is_stated & is_labelled[:, None]
    rows_with_tag = np.sum(has_tag & is_stated, axis=0)  # [K]
    frequency = (rows_with_tag + 0.5) / (is_stated.sum(axis=0) + 1)  # It is never 0 or 1.
    fitted_rows = rows_to_fit(is_labelled, width=has_tag.shape[1])
    known = _known_sets(has_tag[fitted_rows])

    def labels_of(rows: np.ndarray) -> _Labels:
        return _relate_to_known_sets(
            has_tag[rows], is_stated[rows], fold=rows % _FOLDS, known=known, frequency=frequency
        )

    factor, prior, errors = _fit(logits[fitted_rows], labels_of(fitted_rows))

    log_odds = np.full(len(logits), _NEVER)
    p_one_wrong = np.zeros(len(logits))
    suggestion = has_tag.copy()
    p_suggestion = np.zeros(len(logits))
    labelled_rows = np.flatnonzero(is_labelled)
    # The rows are judged in blocks, to bound the memory of the arrays [N, S].
    block_count = 1 + len(labelled_rows) * len(known) // FITTED_CELLS
    for rows in np.array_split(labelled_rows, block_count):
        labels = labels_of(rows)
        members = _independent(factor * logits[rows], labels)
        judgement = _judge(prior, errors, members, labels)
        p_otherwise = judgement.p_right + judgement.p_one_wrong
        log_odds[rows] = np.log(judgement.p_several_wrong) - np.log(p_otherwise)
        p_one_wrong[rows] = judgement.p_one_wrong
        suggestion[rows], p_suggestion[rows] = _suggest(prior, errors, members, labels, judgement)

    several_wrong = Evidence(
        log_odds=log_odds,
        suggestion=suggestion,
        p_suggestion=p_suggestion,
        share=float(scipy.special.expit(log_odds[is_labelled]).mean()),
        informative=True,
        agrees=log_odds < 0,
    )
    return SetEvidence(several_wrong, one_wrong_share=float(p_one_wrong[is_labelled].mean()))


def _known_sets(has_tag: np.ndarray) -> np.ndarray:
    """Returns [S, K]: the commonest sets that occur more than twice, or else the commonest one."""
    sets, counts = np.unique(has_tag, axis=0, return_counts=True)
    repeated_set_count = np.sum(counts > 2)
    known_count = np.clip(repeated_set_count, 1, _MOST_SETS)
    commonest_first = np.argsort(-counts, kind="stable")
    return sets[commonest_first[:known_count]]


def _relate_to_known_sets(
    has_tag: np.ndarray,
    is_stated: np.ndarray,
    fold: np.ndarray,
    known: np.ndarray,
    frequency: np.ndarray,
) -> _Labels:
    """Finds the known sets that are at most one edit away from each label.

    Args:
        has_tag: [N, K] bool, the labels.
        is_stated: [N, K] bool, the tags that they do not leave unknown.
        fold: [N], each row's fold.
        known: [S, K] bool, the known sets.
        frequency: [K], the share of all labels that have each tag.
    """
    lacks_tag = is_stated & ~has_tag
    has_tag = is_stated & has_tag
    # [N, S]: how many tags must be added to each known set, and dropped from it, to give the label.
    added_count = has_tag.astype(np.float32) @ ~known.T
    dropped_count = lacks_tag.astype(np.float32) @ known.T
    row, known_set = np.nonzero((added_count <= 1) & (dropped_count <= 1))
    is_added = has_tag[row] & ~known[known_set]  # [P, K], with at most one True for each pair.
    is_dropped = lacks_tag[row] & known[known_set]
    # argmax finds the first True: the one tag that differs, or else the place for no tag.
    added = _with_last_place(is_added).argmax(axis=1)
    dropped = _with_last_place(is_dropped).argmax(axis=1)
    no_tag = has_tag.shape[1]
    is_right = (added == no_tag) & (dropped == no_tag)
    is_swap = (added != no_tag) & (dropped != no_tag)
    p_by_chance = np.where(has_tag, frequency, 1 - frequency)
    return _Labels(
        has_tag=has_tag,
        lacks_tag=lacks_tag,
        fold=fold,
        log_by_chance=np.log(p_by_chance).sum(axis=1, where=is_stated),
        allowed=_Allowed.of_sets(has_tag, lacks_tag),
        known=known,
        allowed_by_known=_Allowed.of_sets(has_tag=known, lacks_tag=~known),
        pairs=_Pairs(row, known_set, added, dropped, is_right, is_swap),
    )


def _with_last_place(by_tag: np.ndarray) -> np.ndarray:
    """Returns [n, K + 1]: the array [n, K], and 1 or True in the place that stands for no tag."""
    return np.pad(by_tag, [(0, 0), (0, 1)], constant_values=1)


def _independent(logits: np.ndarray, labels: _Labels) -> _Independent:
    """Returns what these logits [N, K] say of the labels, and of the known sets."""
    # As log p = logit + log(1 - p), log I of a set is the sum of its tags' logits, plus that of
    # log(1 - p) over all tags.
    log_absent = scipy.special.log_expit(-logits)  # [N, K], log(1 - p).
    is_stated = labels.has_tag | labels.lacks_tag
    log_known = logits @ labels.known.T + log_absent.sum(axis=1, keepdims=True)
    log_label = np.sum(logits * labels.has_tag + log_absent * is_stated, axis=1)

    # To undo an addition multiplies I by (1 - p) / p, and to undo a drop by p / (1 - p).
    if_added = np.exp(-logits) * labels.has_tag
    if_dropped = np.exp(logits) * labels.lacks_tag
    return _Independent(
        logits=logits,
        log_label=log_label,
        log_known=log_known,
        known=np.exp(log_known),
        if_added=scipy.sparse.csr_array(_with_last_place(if_added)),
        if_dropped=_with_last_place(if_dropped),
    )


def _judge(prior: _Prior, errors: _Errors, members: _Independent, labels: _Labels) -> _Judgement:
    """Applies Bayes' rule to each row."""
    pairs = labels.pairs
    own_weight_terms = prior.weights[labels.fold] * members.known  # [N, S], weight[t] * I(t).
    total_weight = prior.base_weight + np.sum(own_weight_terms, axis=1)
    log_of_other_row = _log_chance_of_other_row(prior, labels)
    # A set of many tags has a tiny probability. Against underflow, all probabilities of a row are
    # divided by exp(log_unit).
    log_unit = np.maximum(members.log_label, log_of_other_row)  # [N]

    # P(t) of the label by way of the base weight, and of each pair's set by way of its own weight.
    p_base = prior.base_weight * np.exp(members.log_label - log_unit) / total_weight
    log_pairs = members.log_known[pairs.row, pairs.known_set] - log_unit[pairs.row]
    fold_of_pair = labels.fold[pairs.row]
    pair_weights = prior.weights[fold_of_pair, pairs.known_set]
    p_pairs = pair_weights * np.exp(log_pairs) / total_weight[pairs.row]
    p_label_by_own_weight = _sum_by_row(p_pairs * pairs.is_right, labels)
    # [N]: P(t) of the label by both ways. This one is needed undivided, hence the exp(log_unit).
    p_label_is_true = (p_base + p_label_by_own_weight) * np.exp(log_unit)

    # The label's probability jointly with each of the three ways that `_Posterior` lists.
    # By way of the base weight, a true set is taken to allow the same edits as the label does.
    edited_share = 1 - errors.replaced_share
    base = edited_share * p_base / labels.allowed.total_odds(errors.edit_odds)  # [N]
    total_odds_of_known = labels.allowed_by_known.total_odds(errors.edit_odds)  # [S]
    p_edit = errors.edit_odds[pairs.added, pairs.dropped] / total_odds_of_known[pairs.known_set]
    by_pair = edited_share * p_pairs * p_edit  # [P]
    replaced = errors.replaced_share * np.exp(log_of_other_row - log_unit)  # [N]

    def by_base(edits: tuple[slice, slice]) -> np.ndarray:
        """Returns [N]: the label's chance by way of the base weight and any of these edits.

        It is the sum over the edits (k, j) of base * if_added[k] * edit_odds[k, j] * if_dropped[j].
        """
        added, dropped = edits
        by_dropped_tag = members.if_added[:, added] @ errors.edit_odds[edits]
        return base * np.sum(by_dropped_tag * members.if_dropped[:, dropped], axis=1)

    is_one_wrong = ~pairs.is_right & ~pairs.is_swap
    right = base + _sum_by_row(by_pair * pairs.is_right, labels)
    one_wrong = by_base(_ADDITIONS) + by_base(_DROPS) + _sum_by_row(by_pair * is_one_wrong, labels)
    several_wrong = by_base(_SWAPS) + _sum_by_row(by_pair * pairs.is_swap, labels)
    # The other row's set may happen to be the true one.
    right += replaced * p_label_is_true
    several_wrong += replaced * np.maximum(1 - p_label_is_true, 0)
    total = right + one_wrong + several_wrong
    return _Judgement(
        posterior=_Posterior(
            pairs=by_pair / total[pairs.row], base=base / total, replaced=replaced / total
        ),
        p_right=right / total + _SMALLEST,
        p_one_wrong=one_wrong / total,
        p_several_wrong=several_wrong / total + _SMALLEST,
        total_weight=total_weight,
        log_likelihood=np.sum(np.log(total) + log_unit),
    )


def _sum_by_row(by_pair: np.ndarray, labels: _Labels) -> np.ndarray:
    """Returns [N]: the sum of an array [P] over each row's pairs."""
    return np.bincount(labels.pairs.row, weights=by_pair, minlength=len(labels.fold))


def _log_chance_of_other_row(prior: _Prior, labels: _Labels) -> np.ndarray:
    """Returns [N]: the log probability that a random row's true set is the label."""
    pairs = labels.pairs
    fold_of_pair = labels.fold[pairs.row]
    frequencies = prior.frequencies[fold_of_pair, pairs.known_set]  # [P]
    as_known_set = _sum_by_row(frequencies * pairs.is_right, labels)
    share_of_other_sets = 1 - prior.frequencies.sum(axis=1)  # [folds]
    log_as_other_set = np.log(share_of_other_sets[labels.fold]) + labels.log_by_chance
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log(as_known_set), log_as_other_set)


# Fitting.


def _fit(logits: np.ndarray, labels: _Labels) -> tuple[float, _Prior, _Errors]:
    """Returns the most likely factor on the logits, and the parameters that EM finds under it."""
    fits = []
    log_likelihoods = []
    for factor in _FACTORS:
        members = _independent(factor * logits, labels)
        prior = _first_prior(members, labels)
        errors = _first_errors(labels)
        for _ in range(_EM_STEPS):
            judgement = _judge(prior, errors, members, labels)
            prior = _refit_prior(judgement.posterior, judgement.total_weight, members, labels)
            errors = _refit_errors(judgement.posterior, errors, members, labels)
        fits.append((factor, prior, errors))
        log_likelihoods.append(judgement.log_likelihood)
    return fits[np.argmax(log_likelihoods)]


def _first_prior(members: _Independent, labels: _Labels) -> _Prior:
    """Returns the prior that counts each label as true, or nearly so."""
    pairs = labels.pairs
    rows = len(labels.fold)
    # [N]: how many known sets match each label. With unknown tags, there may be several.
    match_count = _sum_by_row(pairs.is_right, labels)
    matches_of_pair = np.maximum(match_count[pairs.row], 1)  # [P]. They share the probability.
    p_pairs = (1 - _FIRST_SHARE) * pairs.is_right / matches_of_pair
    posterior = _Posterior(pairs=p_pairs, base=np.zeros(rows), replaced=np.zeros(rows))
    return _refit_prior(posterior, total_weight=np.ones(rows), members=members, labels=labels)


def _first_errors(labels: _Labels) -> _Errors:
    """Returns errors whose kinds are equally common, and strike all tags alike."""
    rows = len(labels.fold)
    opportunities = labels.allowed.opportunities(weights=np.ones(rows))  # [K + 1, K + 1]
    errors_of_each_kind = _FIRST_SHARE * rows
    edit_odds = np.ones_like(opportunities)  # The edit that changes nothing keeps the odds 1.
    for kind in (_ADDITIONS, _DROPS, _SWAPS):
        edit_odds[kind] = errors_of_each_kind / (opportunities[kind].sum() + 1)
    return _Errors(edit_odds, replaced_share=_FIRST_SHARE)


def _refit_prior(
    posterior: _Posterior, total_weight: np.ndarray, members: _Independent, labels: _Labels
) -> _Prior:
    """Returns the weights under which each known set is expected as often as it seems to be true.

    A weight is its set's count, over the count that a weight of 1 would give while each row keeps
    its `total_weight` [N]. A replaced label says nothing of its row's true set.
    """
    pairs = labels.pairs
    in_fold = np.zeros((_FOLDS, len(labels.known)))  # [folds, S]: how often each set is true.
    np.add.at(in_fold, (labels.fold[pairs.row], pairs.known_set), posterior.pairs)
    # One row is taken off each count. The same error may strike twice, so a single other row does
    # not yet vouch for a set.
    in_other_folds = np.maximum(in_fold.sum(axis=0) - in_fold - 1, 0)
    p_edited = 1 - posterior.replaced  # [N], that the label comes from the row's own true set.
    # At a weight of 1, a row adds p_edited * I(t) / total_weight to the count of the set t.
    row_factors = p_edited / total_weight  # [N]
    i_of_known_sets = members.known  # [N, S]
    count_at_unit_weight = row_factors @ i_of_known_sets + assume.FLOOR**2  # [S]
    counted_rows = p_edited.sum() + 1  # One more row keeps a new set possible.
    rows_by_own_weight = in_other_folds.sum(axis=1).mean()
    rows_by_base_weight = counted_rows - rows_by_own_weight
    count_at_unit_base_weight = row_factors.sum()  # Since I(t) adds up to 1 over all sets.
    return _Prior(
        base_weight=rows_by_base_weight / count_at_unit_base_weight,
        weights=in_other_folds / count_at_unit_weight,
        frequencies=in_other_folds / counted_rows,
    )


def _refit_errors(
    posterior: _Posterior, errors: _Errors, members: _Independent, labels: _Labels
) -> _Errors:
    """Returns each edit's odds: its count, over that of the right labels that would allow it.

    All additions share their odds, as do all drops. Tags are confused in pairs, so each swap has
    its own, which are shrunk towards those of all swaps.
    """
    pairs = labels.pairs
    # The expected count of each edit, [K + 1, K + 1]. By way of the base weight, it is the sum over
    # the rows of base * if_added[k] * edit_odds[k, j] * if_dropped[j]. The pairs add the rest.
    base_if_dropped = posterior.base[:, None] * members.if_dropped  # [N, K + 1]
    counts = errors.edit_odds * (members.if_added.T @ base_if_dropped)
    np.add.at(counts, (pairs.added, pairs.dropped), posterior.pairs)
    p_unedited = posterior.base + _sum_by_row(posterior.pairs * pairs.is_right, labels)
    opportunities = labels.allowed.opportunities(weights=p_unedited)
    edit_odds = np.ones_like(counts)
    for kind in (_ADDITIONS, _DROPS, _SWAPS):
        edit_odds[kind] = (counts[kind].sum() + assume.FLOOR) / (opportunities[kind].sum() + 1)

    # Each swap gets `_PRIOR_SWAPS` more counts, and the opportunities that would yield so many.
    prior_opportunities = _PRIOR_SWAPS / edit_odds[_SWAPS]
    swap_counts = counts[_SWAPS] + _PRIOR_SWAPS
    swap_opportunities = opportunities[_SWAPS] + prior_opportunities
    edit_odds[_SWAPS] = swap_counts / swap_opportunities
    replaced_share = (posterior.replaced.sum() + assume.FLOOR) / (len(labels.fold) + 1)
    return _Errors(edit_odds, replaced_share)


# Suggesting.


def _suggest(
    prior: _Prior, errors: _Errors, members: _Independent, labels: _Labels, judgement: _Judgement
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the likeliest true set [N, K] if several tags are wrong, and its probability [N].

    It is the label with a swap undone, or else the set that is predicted for the row.
    """
    unswapped, p_unswapped = _undo_likeliest_swap(errors, members, labels, judgement.posterior)
    predicted, weight_of_predicted = _predicted_set(prior, members, labels)
    predicted &= labels.has_tag | labels.lacks_tag  # An unknown tag is left as it is.
    # [N]: the probability that the label is another row's, and the predicted set is the true one.
    p_predicted = judgement.posterior.replaced * weight_of_predicted / judgement.total_weight
    predicts_own_label = (predicted == labels.has_tag).all(axis=1)
    p_predicted[predicts_own_label] = 0  # The label itself is no correction.

    prefers_predicted = p_predicted > p_unswapped
    suggestion = np.where(prefers_predicted[:, None], predicted, unswapped)
    # If both candidates are the same set, it can be true in either way, so their chances add up.
    are_equal = (predicted == unswapped).all(axis=1)
    p_preferred = np.maximum(p_predicted, p_unswapped)
    p_true = np.where(are_equal, p_predicted + p_unswapped, p_preferred)
    p_if_several_wrong = np.minimum(p_true / judgement.p_several_wrong, 1)
    return suggestion, p_if_several_wrong


def _undo_likeliest_swap(
    errors: _Errors, members: _Independent, labels: _Labels, posterior: _Posterior
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each label with a swap undone [N, K], and the probability of that swap [N].

    The added tag is chosen first, and then the dropped one that goes best with it.

    No swap can lead to a label that has no tag, or that lacks none. Such a label gets only its most
    suspect tag flipped, and the probability 0.
    """
    rows = np.arange(len(labels.fold))
    swap_odds = errors.edit_odds[_SWAPS]
    # [N, K]: without the last place, which stands for no tag.
    if_added = members.if_added.toarray()[:, :-1]
    if_dropped = members.if_dropped[:, :-1]
    base = posterior.base[:, None]
    is_swap = labels.pairs.is_swap
    swaps = _Pairs._make(field[is_swap] for field in labels.pairs)  # Only the pairs that are swaps.
    p_swaps = posterior.pairs[is_swap]

    # [N, K]: the probability that a swap added each tag, whichever tag it dropped.
    p_added = base * if_added * (if_dropped @ swap_odds.T)
    np.add.at(p_added, (swaps.row, swaps.added), p_swaps)
    is_added = _most_probable(p_added, labels.has_tag, fallback=if_added)
    added = is_added.argmax(axis=1)

    # [N, K]: the probability that a swap added the chosen tag, and dropped each tag.
    if_chosen_added = if_added[rows, added, None]  # [N, 1]
    p_dropped = base * if_chosen_added * swap_odds[added] * if_dropped
    adds_chosen_tag = swaps.added == added[swaps.row]
    np.add.at(p_dropped, (swaps.row, swaps.dropped), p_swaps * adds_chosen_tag)
    is_dropped = _most_probable(p_dropped, labels.lacks_tag, fallback=if_dropped)

    unswapped = labels.has_tag ^ is_added ^ is_dropped  # Both tags are flipped back.
    return unswapped, p_dropped.max(axis=1)


def _most_probable(p: np.ndarray, is_allowed: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Returns [N, K] bool: marks each row's tag of the highest `p`, if that tag is allowed.

    In a row whose `p` are all 0, the scores `fallback` take their place.
    """
    scores = np.where(p.any(axis=1, keepdims=True), p, fallback)
    best_tag = scores.argmax(axis=1)
    is_highest = best_tag[:, None] == np.arange(p.shape[1])  # [N, K], one-hot.
    return is_highest & is_allowed


def _predicted_set(
    prior: _Prior, members: _Independent, labels: _Labels
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the set [N, K] of the highest P(t), and that probability times the total weight."""
    weight_of_known = (prior.base_weight + prior.weights[labels.fold]) * members.known  # [N, S]
    best_known = labels.known[weight_of_known.argmax(axis=1)]
    weight_of_best_known = weight_of_known.max(axis=1)

    # The other candidate is the set of the highest I(t), which has each tag with p over a half.
    best_by_tag = members.logits > 0
    p_likelier_answer = scipy.special.expit(abs(members.logits))  # The larger of p and 1 - p.
    weight_of_best_by_tag = prior.base_weight * p_likelier_answer.prod(axis=1)

    prefers_known = weight_of_best_known > weight_of_best_by_tag
    predicted = np.where(prefers_known[:, None], best_known, best_by_tag)
    return predicted, np.maximum(weight_of_best_known, weight_of_best_by_tag)
