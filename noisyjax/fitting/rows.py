"""Which rows one run trains on, which it validates on, and which its learning curve follows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.core.counts import realised_q
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError
from noisyjax.fitting.runs import Draw, RowSource
from noisyjax.methods.base import Rows
from noisyjax.tasks.base import UNLABELLED
from noisyjax.training.engine.scores import Monitor

# The curves of memorising follow this share of the untrusted rows, within these bounds.
_MONITORED_SHARE = 1 / 16
_FEWEST_MONITORED = 512
_MOST_MONITORED = 2048


class MixedRows(NamedTuple):
    """A run's untrusted and trusted rows, shuffled together. Each array is [M]."""

    rows: np.ndarray
    labels: np.ndarray
    trusted: np.ndarray


def all_labelled_rows(data: Dataset, seed: int) -> RowSource:
    """Returns the source of a run that trains on every row that has a label, and trusts none."""
    labelled = np.flatnonzero(data.y != UNLABELLED).astype(np.int32)

    def draw() -> Draw:
        order = shuffled(seed, Stream.ROWS, len(labelled))
        rows = labelled[order]
        noisy = Rows(rows, data.y[rows])
        if data.y_clean is None:
            return Draw(noisy)
        truth = data.y_clean[rows]
        return Draw(noisy, truth=truth, true_q=realised_q(noisy.labels, truth, len(data.classes)))

    return RowSource(noisy=len(labelled), trusted=0, draw=draw)


def with_validation(draw: Draw, count: int, group_of_row: np.ndarray) -> Draw:
    """Takes `count` of the untrusted rows out of training, to validate on.

    Rows of one group, such as copies of each other, stay on one side. If the cut falls inside a
    group, the rest of that group is used for neither.
    """
    # Groups are numbered as they first appear, so sorting by number keeps their random order.
    groups, _ = pd.factorize(group_of_row[draw.noisy.rows])
    by_group = np.argsort(groups, kind="stable")
    train = by_group[:-count]  # This and `validation` are positions among the untrusted rows.
    validation = by_group[-count:]
    last_training_group = groups[train[-1]]  # Only this one can lie on both sides of the cut.
    is_in_another_group = groups[validation] != last_training_group
    validation = validation[is_in_another_group]
    if len(validation) == 0:
        raise InputError("validation is too small to hold out a whole group of rows.")
    return draw._replace(
        noisy=draw.noisy.pick(train),
        truth=None if draw.truth is None else draw.truth[train],
        validation=draw.noisy.pick(validation),
    )


def mix(draw: Draw, seed: int) -> MixedRows:
    """Returns the run's training rows, in the order that its lane has them."""
    noisy_count = len(draw.noisy.rows)
    order = _mixing_order(draw, seed)
    return MixedRows(
        rows=np.concatenate([draw.noisy.rows, draw.trusted.rows])[order],
        labels=np.concatenate([draw.noisy.labels, draw.trusted.labels])[order],
        trusted=order >= noisy_count,  # Before the shuffle, the trusted rows come last.
    )


def mixed_true_labels(draw: Draw, seed: int) -> np.ndarray | None:
    """Returns the true labels [M] of the rows that `mix` gives, or None if they are unknown."""
    if draw.truth is None:
        return None
    true_labels = np.concatenate([draw.truth, draw.trusted.labels]).astype(np.int32)
    return true_labels[_mixing_order(draw, seed)]


def _mixing_order(draw: Draw, seed: int) -> np.ndarray:
    return shuffled(seed, Stream.MIXING, len(draw.noisy.rows) + len(draw.trusted.rows))


def monitors(draw: Draw, validates: bool) -> dict[str, Monitor]:
    """Returns the sets of rows that the learning curve follows, by the name of their score.

    If the true labels are known, some rows with right labels and some with wrong ones are among
    them. A network is memorising when it comes to agree with the wrong ones.
    """
    chosen = {}
    if validates:
        rows, labels = draw.validation
        # These labels are noisy, so the predictions first pass through the transition matrix Q.
        chosen["validation_accuracy"] = Monitor(rows, labels, through_q=True)
    if draw.truth is not None:
        wanted = _MONITORED_SHARE * len(draw.truth)
        count = int(np.clip(wanted, _FEWEST_MONITORED, _MOST_MONITORED))
        each_kind = count // 2
        is_right = draw.noisy.labels == draw.truth
        right_positions = np.flatnonzero(is_right)[:each_kind]
        wrong_positions = np.flatnonzero(~is_right)[:each_kind]
        right = draw.noisy.pick(right_positions)
        wrong = draw.noisy.pick(wrong_positions)
        chosen["accuracy_on_right_labels"] = Monitor(right.rows, right.labels)
        chosen["accuracy_on_wrong_labels"] = Monitor(wrong.rows, wrong.labels)
    return chosen
