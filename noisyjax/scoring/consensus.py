"""The evidence against each label where several annotators have voted on the rows.

A label is made of items, each of which has one of a few answers. A class is one item, whose
answers are the classes. A set of tags has an item for each tag, with the answers absent and
present. The annotators' model gives each item's posterior, and a label is right if all its items
are.

Shapes are written with I items to a row, and C answers to an item. An answer of -1 is none.
"""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.core.annotators import Ballots, Consensus, fit_annotators, value_of_a_vote
from noisyjax.scoring.assumptions import FLOOR
from noisyjax.scoring.evidence import Evidence


class Crowd(NamedTuple):
    """The votes on an audit's rows, and the model of the annotators that was fitted to them."""

    ballots: Ballots  # Its rows are the N * I items, with those of one row side by side.
    fitted: Consensus
    items: int  # I

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Reshapes a value for each item [N * I] to [N, I].

        V votes on rows are V * I votes on items, whose values it likewise reshapes to [V, I].
        """
        return values.reshape(-1, self.items)

    def log_posterior(self) -> np.ndarray:
        """Returns [N, I, C]: the log probability that each answer is its item's true one."""
        _, _, answers = self.ballots.shape
        return self.fitted.log_posterior.reshape(-1, self.items, answers)

    def consensus(self) -> np.ndarray:
        """Returns [N, I]: each item's most probable answer."""
        return self.by_row(self.fitted.log_posterior.argmax(1))

    def majority(self) -> np.ndarray:
        """Returns [N, I]: each item's commonest answer. The posterior breaks a tie."""
        log_posterior = np.where(self._is_leading(), self.fitted.log_posterior, -np.inf)
        return self.by_row(log_posterior.argmax(1))

    def is_tied(self) -> np.ndarray:
        """Returns [N] bool: the rows that have votes, and in which some item's top answers tie."""
        item_is_tied = self._is_leading().sum(1) > 1
        return self.by_row(item_is_tied).any(1) & (self.votes_per_row() > 0)

    def votes_per_row(self) -> np.ndarray:
        """Returns [N]: the number of votes on each row."""
        item_count, _, _ = self.ballots.shape
        item_of_vote = self.ballots.row
        votes_per_item = np.bincount(item_of_vote, minlength=item_count)
        return self.by_row(votes_per_item)[:, 0]  # Each vote on a row is on all of its items.

    def value_of_another_vote(self) -> np.ndarray:
        """Returns [N]: the bits that one more vote, by an average annotator, would tell."""
        # [vote, true], summed over the annotators. The small term prevents a division by zero.
        counts = self.fitted.counts.sum(0) + 1e-3
        average_q = counts / counts.sum(0)
        posterior = np.exp(self.fitted.log_posterior)
        bits_per_item = value_of_a_vote(posterior, average_q)
        return self.by_row(bits_per_item).sum(1)

    def _is_leading(self) -> np.ndarray:
        """Returns [N * I, C] bool: the answers that have the most votes on their item."""
        items, _, answers = self.ballots.shape
        tally = np.zeros((items, answers), np.int32)
        np.add.at(tally, (self.ballots.row, self.ballots.label), 1)
        return tally == tally.max(1, keepdims=True)


def ballots_of_items(
    rows: np.ndarray, annotators: np.ndarray, answers: np.ndarray, shape: tuple[int, int, int]
) -> Ballots:
    """Returns the V votes on rows as V * I votes on their items.

    Args:
        rows: [V], the row that each vote is on.
        annotators: [V], who cast it.
        answers: [V, I], what it says.
        shape: The numbers of rows, of annotators and of an item's answers.
    """
    items = answers.shape[1]
    row_count, annotator_count, answer_count = shape
    item_numbers = items * rows[:, None] + np.arange(items)  # [V, I]. Item i of row r is r * I + i.
    return Ballots(
        row=item_numbers.ravel(),
        annotator=annotators.repeat(items),
        label=answers.ravel(),
        shape=(items * row_count, annotator_count, answer_count),
    )


def fit_crowd(ballots: Ballots, logits: np.ndarray | None, checked_answers: np.ndarray) -> Crowd:
    """Returns the votes, with the annotators' model fitted to them.

    Args:
        ballots: The votes on the items.
        logits: [N * I, C], what is known of each item apart from its votes, if anything.
        checked_answers: [N, I], the answers that a person has verified.
    """
    log_prior = None
    if logits is not None:
        prior = scipy.special.softmax(logits, 1)
        log_prior = np.log(prior + FLOOR / 10)  # The floor lets the votes overrule any prior.
    fitted = fit_annotators(ballots, log_prior, checked_answers.ravel())
    return Crowd(ballots, fitted, items=checked_answers.shape[1])


def score_answers(
    log_posterior: np.ndarray, answers: np.ndarray, is_unknown: np.ndarray | None
) -> Evidence:
    """Returns the evidence against labels [N, I]. Its suggestions are answers [N, I] too.

    `log_posterior` [N, I, C] is that of each item's true answer, such as the annotators' model's.
    `is_unknown` [N, I] marks the items that a label leaves unknown. Those have the answer 0, and
    no vote can make that wrong.
    """
    is_labelled = answers[:, 0] >= 0  # A row with no label has -1 for every item.
    _, items, answer_count = log_posterior.shape
    if is_unknown is not None:
        surely_answer_0 = [0.0, -np.inf]  # As log probabilities of a tag's two answers.
        log_posterior = np.where(is_unknown[..., None], surely_answer_0, log_posterior)

    def log_probability(item_answers: np.ndarray) -> np.ndarray:
        """Returns [N]: the log probability that all of a row's answers [N, I] are right."""
        of_items = np.take_along_axis(log_posterior, item_answers[..., None], axis=-1)
        return of_items.sum((1, 2))

    log_right = log_probability(answers).clip(-50, -1e-20)  # The bounds keep the log odds finite.
    p_wrong = -np.expm1(log_right)  # 1 - exp(log_right), with no loss of precision.
    log_odds = np.log(p_wrong) - log_right
    consensus = log_posterior.argmax(-1)
    agrees = np.all(consensus == answers, axis=1)

    # The suggestion is the consensus, but must differ from the label. So where the two agree, one
    # item is changed: the least sure, which is the one whose best other answer is most probable.
    is_label = answers[..., None] == np.arange(answer_count)  # [N, I, C], one-hot.
    log_others = np.where(is_label, -np.inf, log_posterior)
    log_best_other = log_others.max(-1)  # [N, I]
    least_sure_item = log_best_other.argmax(1, keepdims=True)  # [N, 1]
    is_least_sure = least_sure_item == np.arange(items)  # [N, I], one-hot.
    has_other_answer = np.isfinite(log_best_other)
    is_changed = agrees[:, None] & is_least_sure & has_other_answer
    suggestion = np.where(is_changed, log_others.argmax(-1), consensus)

    # A suggestion's probability is conditional on the label's being wrong or missing.
    log_wrong = log_odds + log_right  # Since the odds are p_wrong / p_right.
    log_wrong_or_missing = np.where(is_labelled, log_wrong, 0)  # 0 is the log of certainty.
    p_suggestion = np.exp(log_probability(suggestion) - log_wrong_or_missing)
    return Evidence(
        log_odds=log_odds,
        suggestion=suggestion,
        p_suggestion=p_suggestion.clip(0, 1),
        share=float(p_wrong[is_labelled].sum() / max(is_labelled.sum(), 1)),
        informative=True,
        agrees=agrees,
    )
