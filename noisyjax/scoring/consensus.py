"""Several annotators' votes as observations of each row's true class, or of each of its tags."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy

from noisyjax.core.annotators import Ballots, Consensus, fit_annotators
from noisyjax.data.dataset import Dataset, with_labels, with_source
from noisyjax.data.labels.tags import tag_matrix, tag_sets
from noisyjax.review.verified import Verified
from noisyjax.scoring.assumptions import FLOOR
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.wrong_classes import most_probable


class Crowd(NamedTuple):
    """The votes on an audit's rows, and the model of them.

    With tags, each pair of a row and a tag is an item of two classes, absent and present.
    """

    ballots: Ballots
    names: tuple[str, ...]
    fitted: Consensus
    items: int  # In each row.

    def evidence(self, data: Dataset) -> Evidence:
        """The case that the votes make against each row's label."""
        log_p, known = self.fitted.log_posterior, data.y >= 0
        given = _answers(data, data.names(data.y))
        log_p = _without_unknown_tags(data, log_p)
        top = log_p.argmax(1)
        log_right = self.by_row(log_p[np.arange(len(top)), given]).sum(1).clip(-50, -1e-20)
        log_odds = np.log(-np.expm1(log_right)) - log_right
        # The rival is the consensus or, where that is the label, differs in the least sure item.
        others = np.where(given[:, None] == np.arange(log_p.shape[1]), -np.inf, log_p)
        agrees, least = self.by_row(top == given).all(1), self.by_row(others.max(1)).argmax(1)
        moved = (agrees[:, None] & (least[:, None] == np.arange(self.items))).ravel()
        moved &= np.isfinite(others.max(1))
        rival = np.where(moved, others.argmax(1), top)
        log_rival = self.by_row(log_p[np.arange(len(top)), rival]).sum(1)
        return Evidence(
            log_odds,
            _labels(data, rival),
            np.exp(log_rival - known * (log_odds + log_right)).clip(0, 1),
            float(scipy.special.expit(log_odds[known]).mean()),
            True,
            agrees,
            jax.device_get(most_probable(log_p)) if data.has_classes else None,
        )

    def by_row(self, values: Any) -> Any:
        """An array over items, or over the votes on them, with a row's items side by side."""
        return values.reshape(-1, self.items)


def weigh_votes(data: Dataset, logits: np.ndarray | None, verified: Verified) -> Crowd:
    """Fits the annotators, given any logits [N, outputs] from the rows' features."""
    votes, items = data.source.votes, 1 if data.has_classes else data.outputs
    assert votes is not None
    rows = pd.Index(data.origin).get_indexer(votes.places)
    answers = _answers(data, np.array(votes.classes, object)).reshape(-1, items)[votes.label]
    kept = (rows >= 0) & (answers[:, 0] >= 0)
    cells = (items * rows[kept, None] + np.arange(items)).ravel()
    shape = items * len(data.y), len(votes.annotators), data.outputs if data.has_classes else 2
    ballots = Ballots(cells, votes.annotator[kept].repeat(items), answers[kept].ravel(), shape)
    known = np.full(len(data.y), None)
    known[verified.rows] = verified.labels
    if not data.has_classes:
        usual = scipy.special.logit(answers[kept].mean(0).clip(FLOOR, 1 - FLOOR))
        ticks = np.tile(usual, (len(data.y), 1)) if logits is None else logits
        logits = np.outer(ticks, [0, 1])
    log_p = None if logits is None else np.log(scipy.special.softmax(logits, 1) + FLOOR / 10)
    fitted = fit_annotators(ballots, log_p, _answers(data, known))
    return Crowd(ballots, votes.annotators, fitted, items)


def with_consensus(data: Dataset) -> tuple[Dataset, Dataset]:
    """The data to audit, and the data to train on, under the consensus of the votes alone.

    A tie has no majority that could be wrong, so that consensus also settles the audited label.
    """
    if data.source.votes is None:
        return data, data
    crowd = weigh_votes(data, None, Verified())
    best, tally = crowd.fitted.log_posterior.argmax(1), np.zeros(crowd.ballots.shape[::2], np.int32)
    np.add.at(tally, (crowd.ballots.row, crowd.ballots.label), 1)
    voted, leading = crowd.by_row(tally.any(1))[:, 0], tally == tally.max(1, keepdims=True)

    def under(answers: np.ndarray) -> Dataset:
        labels = np.where(voted, _labels(data, answers), data.names(data.y))
        if data.has_classes:
            return dataclasses.replace(data, y=data.codes(labels).astype(np.int32))
        return with_labels(data, labels)

    if data.source.label_column is not None:
        return data, under(best)
    tied = voted & crowd.by_row(leading.sum(1) > 1).any(1)
    notes = [
        f"{count:,} rows have {what}."
        for count, what in (
            (tied.sum(), "tied votes. The annotators' records break the tie"),
            (np.sum(~voted), "no vote, and so no label. They get a suggestion"),
        )
        if count
    ]
    notes += [
        f"Column {column.name!r} holds the same classes as the votes, and is used as a feature. If "
        "it holds labels, give it as label_column to audit it, or as ignore_columns."
        for column in data.columns
        if {*column.categories} == {name.lower() for name in data.classes}
    ]
    majority = np.where(leading, crowd.fitted.log_posterior, -np.inf).argmax(1)
    return with_source(under(majority), notes=[*data.source.notes, *notes]), under(best)


def _without_unknown_tags(data: Dataset, log_p: np.ndarray) -> np.ndarray:
    """A label lacks each tag that it leaves unknown, and no vote can make that wrong."""
    if data.unknown_tags is None:
        return log_p
    return np.where(data.unknown_tags.reshape(-1, 1), [0.0, -np.inf], log_p)


def _answers(data: Dataset, labels: np.ndarray) -> np.ndarray:
    """Labels as the class of each of their items, or -1."""
    if data.has_classes:
        return data.codes(labels)
    ticks = tag_matrix([*labels], data.tags)
    return np.where(pd.isna(labels)[:, None], -1, ticks).ravel()


def _labels(data: Dataset, answers: np.ndarray) -> np.ndarray:
    if data.has_classes:
        return data.names(answers)
    return tag_sets(answers.reshape(-1, data.outputs) == 1, data.tags)
