"""Dawid and Skene's model (1979): a transition matrix for each annotator, fitted by EM.

Annotator a gives a row of the true class t the vote v with the probability q[a, v, t]. So

    P(t | the row's votes) is proportional to prior[t] * (the product of q[a, v, t] over its votes).

Shapes are written with N rows, A annotators, K classes and V votes.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from noisyjax.core.rules import find_rules

_MOST_STEPS = 100
_TOLERANCE = 1e-4  # EM stops when no posterior probability moves by more.
# A prior draws each annotator's matrix towards the one that all share, at their own accuracy.
# The prior counts as so many votes: for the accuracy, and for each entry of a column.
_ACCURACY_PRIOR = 4.0
_ENTRY_PRIOR = 0.5
# The range of the power to which a model of the features is raised. With a lower one, a lone
# annotator would pass for infallible.
_POWERS = (1.0, 2.0)
_POWER_CELLS = 2**15  # The power is fitted on about so many rows times classes.
# Annotators agree on a class if this share of its votes lies in rows that it wins.
_AGREED_SHARE = 0.25
_MOST_EXTRA_VOTES = 30  # That test counts up to so many more votes against the class.
_RULED_OUT = -30.0  # A log prior. It is finite, so that a verified row overrules it.


class Ballots(NamedTuple):
    """The votes."""

    row: np.ndarray  # [V]
    annotator: np.ndarray  # [V]
    label: np.ndarray  # [V]
    shape: tuple[int, int, int]  # N, A and K.


class Consensus(NamedTuple):
    """A fitted model."""

    # [N, K], of each row's true class. A row's own verified class does not enter it.
    log_posterior: np.ndarray
    q: np.ndarray  # [A, K, K], q[annotator, vote, true].
    counts: np.ndarray  # [A, K, K], the expected votes behind q.


def fit_annotators(
    votes: Ballots, log_p: np.ndarray | None = None, verified: np.ndarray | None = None
) -> Consensus:
    """Returns the annotators' matrices and the rows' posteriors, which it fits in turn.

    If an annotator votes for only some classes, its abstentions are evidence too: see `rules.py`.

    Args:
        votes: An annotator who votes on a row several times shares one vote among them.
        log_p: [N, K], from a model of the rows' features that did not train on them. It joins the
            prior (Raykar et al. 2010), to the power under which the votes are most likely.
        verified: [N], each row's verified class, or -1.
    """
    _, annotators, classes = votes.shape
    vote_matrix = _vote_matrix(votes)
    sum_over_annotators = np.tile(np.eye(classes), (annotators, 1))  # [A * K, K]
    tally = vote_matrix @ sum_over_annotators  # [N, K], each row's votes for each class.
    has_votes = tally.any(1)
    # The annotators who vote for only some classes and otherwise abstain, or None.
    rules = find_rules(vote_matrix[has_votes], classes)

    # [N, K], terms to add to a row's logits, which rule out the classes that it cannot have.
    log_allowed = np.where(_is_unsupported(tally), _RULED_OUT, 0.0)
    # During the fit, a verified row is also held to its verified class.
    log_allowed_in_fit = log_allowed.copy()
    if verified is not None:
        is_verified = verified[:, None] >= 0
        is_other_class = verified[:, None] != np.arange(classes)  # [N, K]
        log_allowed_in_fit[is_verified & is_other_class] = -np.inf

    # EM starts from each row's smoothed votes, and from the model of the features at half weight.
    first_logits = np.log(tally + 0.01) + log_allowed_in_fit
    if log_p is not None:
        first_logits += log_p / 2
    posterior = scipy.special.softmax(first_logits, 1)

    for _ in range(_MOST_STEPS):
        # The M step: the matrices and the prior, given the posterior.
        counts = (vote_matrix.T @ posterior).reshape(annotators, classes, classes)
        q = _shrunk(counts)
        class_sizes = posterior[has_votes].sum(0) + 1  # The extra row keeps a prior above zero.
        log_prior = np.log(class_sizes) - np.log(has_votes.sum() + classes)

        # The E step: the posterior, given the matrices and the prior.
        log_q = np.log(q)
        log_silence = np.zeros(classes)  # [K], the log likelihood that no rule votes on a row.
        if rules is not None:
            log_q_of_rules, log_silence = rules.log_likelihoods(counts, class_sizes)
            log_q[rules.annotators] = log_q_of_rules
        log_q_by_vote = log_q.reshape(-1, classes)  # [A * K, K]
        log_likelihood = vote_matrix @ log_q_by_vote + log_silence
        if log_p is not None:
            log_prior = _prior_with_features(log_prior, log_p, log_likelihood)
        log_joint = log_prior + log_likelihood
        previous = posterior
        posterior = scipy.special.softmax(log_joint + log_allowed_in_fit, 1)
        if abs(posterior - previous).max() < _TOLERANCE:
            break

    # The result leaves out each row's own verified class, and so shows what the votes say of it.
    log_posterior = scipy.special.log_softmax(log_joint + log_allowed, axis=1)
    return Consensus(log_posterior, q, counts)


def _vote_matrix(votes: Ballots) -> Any:
    """Returns a sparse matrix [N, A * K], in which each annotator's votes on a row add up to 1."""
    rows, annotators, classes = votes.shape
    # Number each (row, annotator) pair, to count how often an annotator voted on the same row.
    pairs = votes.row.astype(np.int64) * annotators + votes.annotator
    _, pair_of_vote, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    weights = 1 / repeats[pair_of_vote]
    columns = votes.annotator * classes + votes.label
    coordinates = (votes.row, columns)
    return scipy.sparse.csr_array((weights, coordinates), shape=(rows, annotators * classes))


def _is_unsupported(tally: np.ndarray) -> np.ndarray:
    """Returns [N, K] bool: the classes that each row is not allowed to have.

    `tally` [N, K] counts each row's votes, and the class with the most wins the row. A class is
    *agreed* if enough of its votes lie in rows that it wins, and is then allowed in every row.

    A class that is not agreed is allowed only in rows that it wins, or that have no votes. Nothing
    pins down its column of Q, so EM would otherwise make it the class of the rows with split votes.
    """
    totals = tally.sum(0)
    is_leading = tally == tally.max(1, keepdims=True)
    totals_of_leaders = np.where(is_leading, totals, 0)
    winner = totals_of_leaders.argmax(1)  # So a tie goes to the commoner class.
    wins = winner[:, None] == np.arange(len(totals))  # [N, K], the winner as a one-hot mask.
    winning_votes = np.where(wins, tally, 0).sum(0)
    # Some extra votes count against each class, so that a few winning votes show no agreement.
    extra_votes = min(_MOST_EXTRA_VOTES, _AGREED_SHARE * totals.mean())
    is_agreed = winning_votes >= _AGREED_SHARE * (totals + extra_votes)
    has_votes = tally.any(1, keepdims=True)
    is_allowed = is_agreed | wins
    return has_votes & ~is_allowed


def _shrunk(counts: np.ndarray) -> np.ndarray:
    """Returns q [A, K, K] from expected counts, each matrix drawn towards the shared one."""
    classes = counts.shape[-1]
    identity = np.eye(classes)
    # [K, K], the votes of all annotators, plus half a vote in each entry and one more right one.
    shared = counts.sum(0) + 0.5 + identity
    shared_accuracy = np.trace(shared) / shared.sum()

    # Each annotator's accuracy counts `_ACCURACY_PRIOR` more votes, of the shared accuracy.
    right_votes = np.trace(counts, axis1=1, axis2=2) + _ACCURACY_PRIOR * shared_accuracy
    all_votes = counts.sum((1, 2)) + _ACCURACY_PRIOR
    accuracy = (right_votes / all_votes)[:, None, None]  # [A, 1, 1]
    # Each annotator's prior is the shared matrix, rescaled to that annotator's accuracy.
    on_diagonal = accuracy / shared_accuracy
    off_diagonal = (1 - accuracy) / (1 - shared_accuracy)
    expected = shared * np.where(identity, on_diagonal, off_diagonal)

    prior_votes_per_column = _ENTRY_PRIOR * classes
    prior_counts = prior_votes_per_column * expected / expected.sum(1, keepdims=True)
    smoothed = counts + prior_counts
    return smoothed / smoothed.sum(1, keepdims=True)


def _prior_with_features(
    log_shares: np.ndarray, log_p: np.ndarray, log_likelihood: np.ndarray
) -> np.ndarray:
    """Returns the log prior [N, K], proportional to shares^(1 - power) * p^power.

    The power is the one under which the votes, whose `log_likelihood` is [N, K], are most likely.
    """
    stride = max(log_p.size // _POWER_CELLS, 1)  # The power is fitted on every stride-th row.

    def log_prior(power: float, log_p: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax((1 - power) * log_shares + power * log_p, 1)

    def loss(power: float) -> float:
        log_joint = log_prior(power, log_p[::stride]) + log_likelihood[::stride]
        return -scipy.special.logsumexp(log_joint, 1).sum()

    best = scipy.optimize.minimize_scalar(loss, bounds=_POWERS, options={"xatol": 0.01})
    return log_prior(power=best.x, log_p=log_p)


def value_of_a_vote(posterior: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Returns [N]: how many bits one more vote would give, by an annotator with this q [K, K].

    That is the mutual information of the vote and the true class: H(vote) - H(vote | class).
    """
    vote_probabilities = posterior @ q.T  # [N, K]
    entropy = scipy.special.entr(vote_probabilities).sum(1)
    entropy_of_each_class = scipy.special.entr(q).sum(0)  # [K], of the vote, given the true class.
    entropy_given_class = posterior @ entropy_of_each_class
    nats = np.maximum(entropy - entropy_given_class, 0)
    return nats / np.log(2)
