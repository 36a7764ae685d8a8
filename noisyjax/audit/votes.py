"""Several annotators' votes in an audit: the labels that they settle, and the tables on them.

A label consists of *items*: its one class, or each of its tags. A vote gives an *answer* to each
item of its row, and each such answer is a *ballot*.

Shapes: N rows, V votes, I items in a label, and C possible answers to an item.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.core.annotators import Ballots
from noisyjax.data.dataset import Dataset, with_notes
from noisyjax.data.provenance import Votes
from noisyjax.scoring.consensus import Crowd, ballots_of_items, fit_crowd
from noisyjax.scoring.evidence import Evidence, Predictions
from noisyjax.scoring.verdict import Verdict
from noisyjax.tasks.base import UNLABELLED, RowLabels, Voting

_MOST_CONFUSIONS = 3  # So many are listed for each annotator.


class RowVotes(NamedTuple):
    """The votes on the N audited rows, and their consensus before any model has trained."""

    ballots: Ballots
    annotators: tuple[str, ...]
    are_the_labels: bool  # The user gave no labels, so the votes' majority stands in for them.
    consensus: RowLabels  # What the models train on.
    voting: Voting  # From the task whose labels `consensus.y` numbers.

    def prior_logits(self, predictions: Predictions | None) -> np.ndarray | None:
        """Returns each item's prior [N * I, C]: from the features, if those say anything."""
        if predictions is not None:
            logits = self.voting.logits_from_features(predictions, self.consensus)
            if logits is not None:
                return logits
        return _logits_without_features(self.voting, self.ballots, len(self.consensus.y))


class SettledVotes(NamedTuple):
    """A data set whose votes have been weighed."""

    data: Dataset  # Under the labels to audit.
    training_data: Dataset  # Under the consensus.
    votes: RowVotes


def settle_votes(data: Dataset, votes: Votes) -> SettledVotes:
    """Finds the consensus of the votes alone.

    Where the user gave no labels, their majority is audited. A tie has no majority that could be
    wrong, so the consensus breaks it.
    """
    voting = _voting(data)
    ballots = _ballots(data, votes)
    label_answers = voting.answers_of(data.names(data.y))
    prior_logits = _logits_without_features(voting, ballots, len(data.y))
    no_checks = np.full_like(label_answers, UNLABELLED)
    crowd = fit_crowd(ballots, prior_logits, checked_answers=no_checks)
    has_votes = crowd.votes_per_row() > 0

    def labelled_by(voted_answers: np.ndarray) -> Dataset:
        """Returns the data under these answers [N, I]. A row with no votes keeps its label."""
        answers = np.where(has_votes[:, None], voted_answers, label_answers)
        is_labelled = answers[:, 0] != UNLABELLED  # A missing label shows in its first item.
        task, y = data.task.with_row_values(voting.values_of(answers), is_labelled)
        return dataclasses.replace(data, task=task, y=y)

    training_data = labelled_by(crowd.consensus())
    row_votes = RowVotes(
        ballots=ballots,
        annotators=votes.annotators,
        are_the_labels=data.source.labels.column is None,
        consensus=training_data.labels,
        voting=_voting(training_data),
    )
    if row_votes.are_the_labels:
        by_majority = labelled_by(crowd.majority())
        data = with_notes(by_majority, _notes_on_majority(data, crowd))
    return SettledVotes(data, training_data, row_votes)


def _voting(data: Dataset) -> Voting:
    voting = data.task.voting
    assert voting is not None, "Only a task that takes votes is given any."
    return voting


def _ballots(data: Dataset, votes: Votes) -> Ballots:
    """Returns the votes whose row and whose label the data still has, as votes on items."""
    voting = _voting(data)
    rows = votes.rows_in(data.origin)
    answers_of_classes = voting.answers_of(np.array(votes.classes, object))
    answers = answers_of_classes[votes.label]  # [V, I]
    has_known_label = answers[:, 0] != UNLABELLED  # An unknown label shows in its first item.
    is_kept = (rows >= 0) & has_known_label
    shape = (len(data.y), len(votes.annotators), len(voting.answer_names))
    return ballots_of_items(rows[is_kept], votes.annotator[is_kept], answers[is_kept], shape)


def _logits_without_features(voting: Voting, ballots: Ballots, rows: int) -> np.ndarray | None:
    """Returns each item's prior [N * I, C] from the votes alone, or None if all share one."""
    item_count, _, _ = ballots.shape
    items_per_row = item_count // rows
    vote_answers = ballots.label.reshape(-1, items_per_row)  # [V, I]
    return voting.logits_without_features(vote_answers, rows)


def _notes_on_majority(data: Dataset, crowd: Crowd) -> list[str]:
    notes = []
    tied_rows = crowd.is_tied().sum()
    if tied_rows:
        notes.append(f"{tied_rows:,} rows have tied votes. The annotators' records break the tie.")
    unvoted_rows = np.sum(crowd.votes_per_row() == 0)
    if unvoted_rows:
        notes.append(f"{unvoted_rows:,} rows have no vote, and so no label. They get a suggestion.")
    voted_labels = {name.lower() for name in data.classes}  # Categories are kept in lower case.
    for column in data.columns:
        if set(column.categories) == voted_labels:
            notes.append(
                f"Column {column.name!r} holds the same classes as the votes, and is used as a "
                "feature. If it holds labels, give it as label_column to audit it, or as "
                "ignore_columns."
            )
    return notes


def consensus_columns(
    crowd: Crowd, evidence: Evidence, verdict: Verdict, is_decided: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the columns that `labels.csv` gains beside `consensus_label`."""
    keeps_label = ~verdict.flagged & ~np.isnan(verdict.p_wrong)
    # `evidence.p_suggestion` is conditional on the row's own label being wrong or missing.
    p_wrong_or_missing = np.nan_to_num(verdict.p_wrong, nan=1)
    p_suggestion_is_true = p_wrong_or_missing * evidence.p_suggestion
    confidence = np.where(keeps_label, 1 - verdict.p_wrong, p_suggestion_is_true)
    return {
        "confidence": np.where(is_decided, 1.0, confidence),
        "votes": crowd.votes_per_row(),
        "needs_vote": np.where(is_decided, 0.0, crowd.value_of_another_vote()),
    }


def annotator_table(crowd: Crowd, votes: RowVotes) -> pd.DataFrame:
    """Returns `annotators.csv`, the least accurate annotator first."""
    ballots = crowd.ballots
    # A vote on a row is a ballot on each of the row's items: its class, or each of its tags.
    by_vote = crowd.by_row  # It reshapes a value for each ballot to [V, I].
    item_of_ballot = ballots.row
    log_p_ballot_right = crowd.fitted.log_posterior[item_of_ballot, ballots.label]
    log_p_vote_right = by_vote(log_p_ballot_right).sum(1)  # All of a vote's ballots must be right.
    p_vote_right = np.exp(log_p_vote_right)
    annotator_of_vote = by_vote(ballots.annotator)[:, 0]  # A vote's ballots have one annotator.
    vote_counts = np.bincount(annotator_of_vote, minlength=len(votes.annotators))
    right_votes = np.bincount(
        annotator_of_vote, weights=p_vote_right, minlength=len(votes.annotators)
    )

    answers = votes.voting.answer_names
    table = pd.DataFrame(
        {
            "annotator": votes.annotators,
            "labels": vote_counts,
            "accuracy": right_votes / np.maximum(vote_counts, 1),
            "confusions": [
                _commonest_confusions(counts, answers) for counts in crowd.fitted.counts
            ],
        }
    )
    return table[vote_counts > 0].sort_values("accuracy", kind="stable", ignore_index=True)


def _commonest_confusions(counts: np.ndarray, answers: tuple[str, ...]) -> str:
    """Describes the largest errors in one annotator's expected counts [vote, true]."""
    is_right_vote = np.eye(len(answers), dtype=bool)
    mistakes = np.where(is_right_vote, 0, counts)
    confusions = []
    largest_first = np.argsort(-mistakes, axis=None, kind="stable")  # Places in the flat matrix.
    for cell in largest_first[:_MOST_CONFUSIONS]:
        vote, true = divmod(cell, len(answers))
        if mistakes[vote, true] >= 1:
            how_often = f"{counts[vote, true]:.0f} of {counts[:, true].sum():.0f}"
            confusions.append(f"{answers[true]} as {answers[vote]} ({how_often})")
    return "; ".join(confusions)


def confusion_table(crowd: Crowd, votes: RowVotes) -> pd.DataFrame:
    """Returns `confusions.csv`: the entries of the annotators' matrices that votes support."""
    counts = crowd.fitted.counts
    answers = np.array(votes.voting.answer_names, object)
    annotator, vote, true = np.nonzero(counts >= 0.5)  # The counts that round to a vote or more.
    return pd.DataFrame(
        {
            "annotator": np.array(votes.annotators, object)[annotator],
            "true_label": answers[true],
            "vote": answers[vote],
            "probability": crowd.fitted.q[annotator, vote, true],
            "votes": counts[annotator, vote, true].round(1),
        }
    )
