"""An audit of several annotators' votes: each row's consensus, and each annotator's record."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy

from noisyjax.audit.review.verified import NONE, Verified
from noisyjax.audit.scoring.evidence import Evidence, rough_bounds
from noisyjax.core.ambiguity import Ambiguity, top_two
from noisyjax.core.annotators import Ballots, Consensus, fit_annotators, value_of_a_vote
from noisyjax.data.dataset import Dataset, with_source

_MOST_CONFUSIONS = 3
_SHARED_ERRORS = 0.05  # An allowance for rows on which all annotators make the same mistake.


class Crowd(NamedTuple):
    """The votes on an audit's rows, and the model of them."""

    ballots: Ballots
    names: tuple[str, ...]
    fitted: Consensus

    def evidence(self, labels: np.ndarray) -> Evidence:
        """The case that the votes make against each row's label."""
        log_p, rows = self.fitted.log_posterior, np.arange(len(labels))
        others = log_p.copy()
        others[rows, labels] = -np.inf
        log_odds = (scipy.special.logsumexp(others, 1) - log_p[rows, labels]).clip(-50, 50)
        rival = others.argmax(1), scipy.special.softmax(others.clip(-1e9), 1).max(1)
        p = np.exp(log_p)
        top = jax.device_get(top_two(Ambiguity.top, Ambiguity.second, p))
        # Annotators err on the same hard rows, which the model takes for agreement on the truth.
        votes = self.ballots
        dissent = np.mean(votes.label != top.classes[votes.row, 0])
        known = labels >= 0
        share = scipy.special.expit(log_odds[known]).mean()
        bounds = rough_bounds(
            share - dissent / 4, share + dissent / 2 + _SHARED_ERRORS, known.sum()
        )
        return Evidence(log_odds, *rival, p[rows, labels], top, bounds, True, from_votes=True)

    def columns(self, data: Dataset) -> dict[str, pd.Series]:
        """Those that `labels.csv` gains."""
        p, shared = np.exp(self.fitted.log_posterior), self.fitted.counts.sum(0) + 1e-3
        found = {
            "consensus_label": data.decode(p.argmax(1)),
            "confidence": p.max(1),
            "votes": np.bincount(self.ballots.row, minlength=len(p)),
            "needs_vote": value_of_a_vote(p, shared / shared.sum(0)),
        }
        return {key: pd.Series(values) for key, values in found.items()}

    def annotators(self, classes: tuple[str, ...]) -> pd.DataFrame:
        """`annotators.csv`, the least accurate first."""
        votes, counts = self.ballots, self.fitted.counts
        right = np.exp(self.fitted.log_posterior[votes.row, votes.label])
        cast = np.bincount(votes.annotator, minlength=len(self.names))
        mistakes = (counts * (1 - np.eye(len(classes)))).reshape(len(counts), -1)

        def confusions(annotator: int) -> str:
            worst = np.argsort(-mistakes[annotator], kind="stable")[:_MOST_CONFUSIONS]
            pairs = (divmod(cell, len(classes)) for cell in worst if mistakes[annotator, cell] >= 1)
            return "; ".join(
                f"{classes[true]} as {classes[vote]} ({counts[annotator, vote, true]:.0f} of "
                f"{counts[annotator, :, true].sum():.0f})"
                for vote, true in pairs
            )

        table = pd.DataFrame(
            {
                "annotator": self.names,
                "labels": cast,
                "accuracy": np.bincount(votes.annotator, right, len(cast)) / np.maximum(cast, 1),
                "confusions": [*map(confusions, range(len(cast)))],
            }
        )
        return table[cast > 0].sort_values("accuracy", kind="stable", ignore_index=True)

    def confusions(self, classes: tuple[str, ...]) -> pd.DataFrame:
        """`confusions.csv`: each annotator's transition matrix, where a vote stands behind it."""
        counts, names = self.fitted.counts, np.array(classes, object)
        who, vote, true = cells = np.nonzero(counts >= 0.5)
        return pd.DataFrame(
            {
                "annotator": np.array(self.names, object)[who],
                "true_label": names[true],
                "vote": names[vote],
                "probability": self.fitted.q[cells],
                "votes": counts[cells].round(1),
            }
        )


def weigh_votes(data: Dataset, p: np.ndarray | None, verified: Verified) -> Crowd:
    """Fits the annotators, given any probabilities [N, K] from the rows' features."""
    votes = data.source.votes
    assert votes is not None
    rows = pd.Index(data.origin).get_indexer(votes.places)
    labels = pd.Index(data.classes).get_indexer(votes.classes)[votes.label]
    kept = (rows >= 0) & (labels >= 0)
    shape = len(data.y), len(votes.annotators), len(data.classes)
    ballots, known = (
        Ballots(rows[kept], votes.annotator[kept], labels[kept], shape),
        np.full(len(data.y), -1),
    )
    known[verified.rows] = verified.labels
    log_p = None if p is None else np.log(p.astype(np.float64) + 1e-4)
    return Crowd(ballots, votes.annotators, fit_annotators(ballots, log_p, known))


def with_consensus(data: Dataset) -> tuple[Dataset, Dataset]:
    """The data to audit, and the data to train on, under the consensus of the votes alone.

    A tie has no majority that could be wrong, so that consensus also settles the audited label.
    """
    if data.source.votes is None:
        return data, data
    crowd, rows = weigh_votes(data, None, NONE), np.arange(len(data.y))
    tally = np.zeros((len(rows), len(data.classes)), np.int32)
    np.add.at(tally, (crowd.ballots.row, crowd.ballots.label), 1)
    y = np.where(tally.any(1), crowd.fitted.log_posterior.argmax(1), data.y).astype(np.int32)
    taught, leading = (
        dataclasses.replace(data, y=y),
        (tally == tally.max(1, keepdims=True)) & (tally > 0),
    )
    if data.source.label_column is not None:
        return data, taught
    notes = [
        f"{count:,} rows have {what}."
        for count, what in (
            (np.sum(leading.sum(1) > 1), "tied votes. The annotators' records break the tie"),
            (np.sum(~tally.any(1)), "no vote, and so no label. They get a suggestion"),
        )
        if count
    ]
    notes += [
        f"Column {column.name!r} holds the same classes as the votes, and is used as a feature. If "
        "it holds labels, give it as label_column to audit it, or as ignore_columns."
        for column in data.columns
        if {*column.categories} == {name.lower() for name in data.classes}
    ]
    audited = dataclasses.replace(data, y=np.where(leading[rows, y], y, data.y))
    return with_source(audited, notes=[*data.source.notes, *notes]), taught
