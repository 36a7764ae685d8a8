"""Fitting a model to the checked rows, and testing it on those that it has not seen."""

from typing import NamedTuple, Protocol

import numpy as np
import scipy

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.scoring.assumptions import FITTED_ROWS, FLOOR
from noisyjax.scoring.evidence import Evidence

_FOLDS = 4
# The prior on the share of labels that are wrong for no reason that the model can see: a grid whose
# points are equally likely, and which is dense near 0.
_UNFORESEEN_SHARES = 0.5 * np.linspace(0.005, 1, 200) ** 6
# Log odds from this to 0 stay as they are. Beyond either end, they grow only logarithmically once
# they are about _BEND past it.
_LOWEST_PLAIN_LOG_ODDS = -6.0
_BEND = 2.0


class CheckedRows(NamedTuple):
    """The n rows whose true label a person has given. Each field is an array [n]."""

    rows: np.ndarray
    names: np.ndarray  # The name of the true label.
    wrong: np.ndarray  # Whether the row's own label is wrong.
    # Whether that label is the one that the person judged. If it is missing, or may have been
    # corrected since, the row teaches only how its true label follows from its features.
    judges_label: np.ndarray
    is_hand_picked: np.ndarray  # Whether the person may have picked the row for being wrong.

    def pick(self, places: np.ndarray) -> "CheckedRows":
        """Returns the checked rows that a mask or a list of positions selects."""
        return CheckedRows(
            rows=self.rows[places],
            names=self.names[places],
            wrong=self.wrong[places],
            judges_label=self.judges_label[places],
            is_hand_picked=self.is_hand_picked[places],
        )


class Revision(NamedTuple):
    """New values, for some rows, of these fields of the `Evidence`."""

    log_odds: np.ndarray
    suggestion: np.ndarray
    p_suggestion: np.ndarray
    agrees: np.ndarray  # Whether the label is the most probable one.


class ReviewModel(Protocol):
    """A model that corrects the evidence in the light of checked rows."""

    def revise(self, checked: CheckedRows, rows: np.ndarray) -> Revision:
        """Fits the model to `checked`, and returns what it then says of `rows`."""


def as_prior(evidence: Evidence, is_labelled: np.ndarray) -> Evidence:
    """Returns the evidence from which a `ReviewModel` starts.

    The log odds are shifted so that the mean p_wrong is the guessed share of wrong labels. That
    share is kept above 0, so that checked rows can overrule a model that found nothing.

    Extreme log odds are compressed, since a million to one is hardly more reliable than a thousand
    to one. Uncompressed, they would overrule the checks, or make the fit flatten all odds.
    """
    with_some_errors = evidence._replace(share=max(evidence.share, FLOOR))
    log_odds = with_some_errors.log_odds_at_share(is_labelled)
    log_odds = np.nan_to_num(log_odds)  # A row with no label gets 0.
    moderate = log_odds.clip(_LOWEST_PLAIN_LOG_ODDS, 0)
    excess = log_odds - moderate
    compressed_excess = _BEND * np.arcsinh(excess / _BEND)  # Linear near 0, and then logarithmic.
    return evidence._replace(log_odds=moderate + compressed_excess)


def folds_of_rows(row_count: int) -> np.ndarray:
    """Returns [N]: a fixed fold for every row, which does not depend on which rows are checked."""
    return shuffled(0, Stream.ROWS, row_count) % _FOLDS


def teach(
    model: ReviewModel, evidence: Evidence, checked: CheckedRows, is_labelled: np.ndarray
) -> Evidence:
    """Returns the evidence as the model revises it.

    A checked row gets what the model says when it is fitted without that row's fold. So those rows
    can measure what has been learned.
    """
    row_count = len(evidence.log_odds)
    random_order = shuffled(0, Stream.ROWS, len(checked.rows))
    checked = checked.pick(random_order[:FITTED_ROWS])  # Of very many rows, a sample is enough.
    revision = model.revise(checked, np.arange(row_count))

    fold_of_row = folds_of_rows(row_count)[checked.rows]
    for fold in np.unique(fold_of_row):
        held_out_rows = checked.rows[fold_of_row == fold]
        held_out = model.revise(checked.pick(fold_of_row != fold), held_out_rows)
        revision.log_odds[held_out_rows] = held_out.log_odds
        revision.suggestion[held_out_rows] = held_out.suggestion
        revision.p_suggestion[held_out_rows] = held_out.p_suggestion
        revision.agrees[held_out_rows] = held_out.agrees

    # The errors that the model misses are counted without the hand-picked rows, which have more
    # than their share of errors.
    is_unbiased = checked.judges_label & ~checked.is_hand_picked
    unbiased = checked.pick(is_unbiased)
    unforeseen = _unforeseen_share(revision.log_odds[unbiased.rows], unbiased.wrong)
    # A share u of the labels that look right is wrong anyway. So p_wrong rises from p to
    # p + u * (1 - p), and the odds to (odds + u) / (1 - u).
    log_odds = np.logaddexp(revision.log_odds, np.log(unforeseen)) - np.log1p(-unforeseen)
    revision = revision._replace(log_odds=log_odds)
    share = float(scipy.special.expit(revision.log_odds[is_labelled]).mean())
    return evidence._replace(share=share, **revision._asdict())


def _unforeseen_share(log_odds: np.ndarray, wrong: np.ndarray) -> float:
    """Returns the posterior mean of the share of labels that look right, and are wrong anyway.

    A logistic model has no such share, since its p_wrong falls to 0 as its log odds fall.
    `log_odds` [n] must come from models that have not seen their rows.
    """
    if len(wrong) == 0:
        return float(_UNFORESEEN_SHARES[0])
    p_right = scipy.special.expit(-log_odds) * (1 - _UNFORESEEN_SHARES[:, None])  # [shares, n]
    likelihoods = np.where(wrong, 1 - p_right, p_right) + np.finfo(float).tiny
    log_likelihood_of_shares = np.log(likelihoods).sum(1)  # [shares]
    posterior = scipy.special.softmax(log_likelihood_of_shares)
    return float(posterior @ _UNFORESEEN_SHARES)
