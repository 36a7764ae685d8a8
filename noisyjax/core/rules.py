"""Annotators who vote for only some classes and otherwise abstain, as labelling rules do.

Dawid and Skene's model looks only at the rows that an annotator voted on. There a rule gives the
same vote whatever the truth, and so seems to know nothing. Its knowledge lies in whether it
votes at all (Ratner et al. 2019). So a rule counts on every row, with silence as one more vote.

Shapes: N rows, A annotators, R rules among them, K classes.
"""

from typing import NamedTuple

import numpy as np
import scipy

_CHANCE = 0.01  # Below this probability, it is no accident that an annotator leaves out a class.
_SELDOM = 0.5  # A class is left out if it gets at most this part of its usual share of votes.
# On a rule's rows, its class goes at least this part of the way from its usual share to all votes.
_LEAST_LIFT = 0.25
# Rules are modelled if they cast this share of the votes, or this share of rows has no other vote.
# In a crowd with fewer, they are workers who always press the same button.
_SHARE_OF_VOTES = 0.1
_SHARE_OF_ROWS = 0.01
# The prior is that this share of a rule's votes is for the true class, and the rest at random.
_PRIOR_PRECISION = 0.6
# It weighs as a number of votes, plus a share of those on rows where only rules voted. Rules that
# seldom overlap cannot check each other, however often they vote, and EM would drift without that.
_PRIOR_VOTES = 4.0
_PRIOR_SHARE = 0.4
_MOST_COVERAGE = 0.99  # A rule votes on less than this share of the rows.


class Rules(NamedTuple):
    """The annotators that are rules."""

    annotators: np.ndarray  # [R]
    weights: np.ndarray  # [R], under 1 for rules that fire together, so that copies count once.
    unchecked: np.ndarray  # [R], the share of a rule's rows on which only rules voted.

    def log_likelihoods(
        self, counts: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the two parts of the log likelihood of a row's votes, given each true class.

        The first, [R, vote, true], is what a rule adds by casting a vote instead of being silent.
        The second, [K], is what every row starts from: the log likelihood that all rules are
        silent. In both, each rule's term is multiplied by its weight.

        Args:
            counts: [A, vote, true], each annotator's expected votes.
            sizes: [K], the expected number of rows of each true class.
        """
        rule_counts = counts[self.annotators]
        cast = rule_counts.sum(2, keepdims=True)  # [R, vote, 1], how often each vote was cast.

        # Estimate P(true class | vote), under a prior that most of a rule's votes are right.
        at_random = sizes / sizes.sum()
        prior = _PRIOR_PRECISION * np.eye(len(sizes)) + (1 - _PRIOR_PRECISION) * at_random
        # [R, vote, 1], the number of votes that the prior counts as.
        strength = _PRIOR_VOTES + _PRIOR_SHARE * self.unchecked[:, None, None] * cast
        true_given_vote = (rule_counts + strength * prior) / (cast + strength)

        vote_given_true = true_given_vote * cast / sizes  # By Bayes' rule.
        # A rule's coverage is how often it votes at all. Capping it keeps silence possible.
        coverage = vote_given_true.sum(1, keepdims=True)
        excess_factor = np.maximum(coverage / _MOST_COVERAGE, 1)
        vote_given_true /= excess_factor

        log_silence = np.log1p(-vote_given_true.sum(1))  # [R, true], log(1 - coverage).
        log_vote = np.log(vote_given_true.clip(min=1e-12)) - log_silence[:, None]
        log_all_silent = self.weights @ log_silence
        return self.weights[:, None, None] * log_vote, log_all_silent


def find_rules(cast: scipy.sparse.csr_array, classes: int) -> Rules | None:
    """Returns the rules among the annotators, or None if they are too few to matter.

    Args:
        cast: [N, A * K], each annotator's vote on each row, one-hot. Every row has a vote.
        classes: K.
    """
    rows = cast.shape[0]
    votes = cast.sum(0).reshape(-1, classes)  # [A, K], each annotator's votes for each class.
    totals = votes.sum(1)  # [A]
    # [A * K, A]. A product with it sums each annotator's K columns.
    by_annotator = scipy.sparse.kron(scipy.sparse.eye_array(len(votes)), np.ones((classes, 1)))
    fired = scipy.sparse.csr_array(cast @ by_annotator)  # [N, A], 1 where the annotator voted.
    abstains = totals < _MOST_COVERAGE * rows
    is_lopsided = abstains & _leaves_out_a_class(votes)  # [A], those who may be rules.
    if not is_lopsided.any():
        return None
    has_one_class = np.count_nonzero(votes, axis=1) == 1
    # The lopsided annotators are compared with a reference, which is usually all the others. But
    # one busy annotator of a single class can make everyone look lopsided. The reference is then
    # those who vote for several classes.
    all_voters_are_lopsided = is_lopsided[totals > 0].all()
    if all_voters_are_lopsided:
        is_reference = ~has_one_class
    else:
        is_reference = ~is_lopsided
    # [A * K, K], a block for each annotator: the identity if it is in the reference, or else zeros.
    # A product with these blocks sums the reference's votes for each class.
    sum_over_reference = np.kron(is_reference[:, None], np.eye(classes))
    reference_votes = cast @ sum_over_reference  # [N, K]
    is_biased = _is_merely_biased(fired, votes, reference_votes)

    def has_only_rule_votes(is_rule: np.ndarray) -> np.ndarray:
        """Returns [N] bool: the rows on which no annotator outside the mask `is_rule` voted."""
        other_votes = fired @ np.where(is_rule, 0.0, 1.0)
        return other_votes == 0

    is_rule = is_lopsided & ~is_biased
    has_few_votes = totals[is_rule].sum() < _SHARE_OF_VOTES * totals.sum()
    if has_few_votes and has_only_rule_votes(is_rule).mean() < _SHARE_OF_ROWS:
        return None
    # There are clear rules. So an annotator who votes for a single class now counts as a rule too,
    # even if its votes were too few to show that it is lopsided.
    is_rule |= abstains & ~is_biased & has_one_class
    annotators = np.flatnonzero(is_rule)
    # [A], each annotator's count of rows on which only rules voted, so that nobody checks them.
    unchecked_rows = fired.T @ has_only_rule_votes(is_rule)
    unchecked = unchecked_rows[annotators] / totals[annotators]
    return Rules(annotators, _weights(fired[:, annotators]), unchecked)


def _leaves_out_a_class(votes: np.ndarray) -> np.ndarray:
    """Returns [A]: whether each annotator leaves out a class more than chance would explain.

    `votes` [A, K] counts each annotator's votes for each class.
    """
    classes = votes.shape[1]
    totals = votes.sum(1, keepdims=True)
    shares = (votes.sum(0) + 1) / (votes.sum() + classes)  # [K], smoothed, over all annotators.
    # `bdtr` is the binomial distribution function: the chance of at most so many votes.
    chance_of_so_few = scipy.special.bdtr(votes.round(), totals.round().astype(int), shares)
    is_seldom = votes <= _SELDOM * shares * totals
    is_beyond_chance = classes * chance_of_so_few < _CHANCE  # With Bonferroni's correction.
    is_left_out = is_seldom & is_beyond_chance  # [A, K]

    # An annotator may also give all its votes to one class.
    chance_of_all_alike = shares ** (totals - 1)  # That every vote after the first repeats it.
    is_only_class = (votes == totals) & (chance_of_all_alike < _CHANCE)  # [A, K]
    return (is_left_out | is_only_class).any(1)


def _is_merely_biased(
    fired: scipy.sparse.csr_array, votes: np.ndarray, reference_votes: np.ndarray
) -> np.ndarray:
    """Returns [A]: whether each annotator is a person who leans to one class, and not a rule.

    A rule picks rows of its favourite class, so other annotators find that class more often on its
    rows than elsewhere. On a biased person's rows they do not.

    Args:
        fired: [N, A], 1 where the annotator voted on the row.
        votes: [A, K], each annotator's votes for each class.
        reference_votes: [N, K], the votes of those other annotators, which are the reference.
    """
    has_reference = reference_votes.any(1)
    if not has_reference.any():
        return np.zeros(len(votes), bool)
    reference_votes = reference_votes[has_reference]
    fired = fired[has_reference]
    reference_shares = reference_votes / reference_votes.sum(1, keepdims=True)

    # An annotator's favourite is the class in which it most exceeds the votes expected of it.
    expected_votes = votes.sum(1, keepdims=True) * votes.sum(0) / votes.sum()
    favourite = (votes - expected_votes).argmax(1)
    shared_rows = fired.sum(0)  # [A], each annotator's rows on which the reference voted too.
    support = fired.T @ reference_shares  # [A, K], the reference's votes on an annotator's rows.
    agreement = support[np.arange(len(votes)), favourite]  # [A], those for its favourite.
    usual_share = reference_shares.mean(0)[favourite]  # [A], the favourite's share on all rows.

    # An annotator is no rule if its agreement is below a rule's by more than chance would explain.
    two_standard_errors = 2 * reference_shares.std(0)[favourite] * np.sqrt(shared_rows)
    least_share_for_a_rule = usual_share + _LEAST_LIFT * (1 - usual_share)
    least_for_a_rule = shared_rows * least_share_for_a_rule
    return agreement + two_standard_errors < least_for_a_rule


def _weights(fired: scipy.sparse.csr_array) -> np.ndarray:
    """Returns each rule's weight [R], which is 1 / n for each of n rules that fire alike.

    It is one over the sum of the rule's squared positive correlations with all rules, itself too.
    `fired` [N, R] is 1 where the rule voted on the row.
    """
    rows = fired.shape[0]
    rates = fired.sum(0) / rows
    together = (fired.T @ fired).tocoo()  # [R, R], the rows on which both of two rules fire.
    first, second = together.coords  # The two rules of each entry that is not zero.
    covariance = together.data / rows - rates[first] * rates[second]
    variance = rates * (1 - rates)
    squared_correlation = np.maximum(covariance, 0) ** 2 / (variance[first] * variance[second])
    sum_by_rule = np.bincount(first, weights=squared_correlation, minlength=len(rates))
    return 1 / sum_by_rule
