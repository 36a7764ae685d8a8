"""The rows whose true label a person has checked, and how rounds of checking add up.

A *round* is one file of decisions. Where two rounds decide the same row, the newer decision counts.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.errors import listing
from noisyjax.tasks.base import UNLABELLED

DECIDED_AT = "decided_at"  # The name of the column that has each decision's time.
LONG_AGO = 0.0  # The time of a decision that any other decision replaces.


class Sample(enum.StrEnum):
    """How a row came to be checked, from the weakest claim to being random to the strongest."""

    CHOSEN = "chosen"  # Picked by hand, or drawn when the data had other labels.
    QUEUE = "queue"  # Handed out by the queue, as a suspect or as one of its draws.
    CLAIMED = "claimed"  # Drawn at random, but its file does not say from which labels.
    RANDOM = "random"  # Drawn at random from the labels as they now are.


class Decision(NamedTuple):
    """What a person last said of one row."""

    label: str | None  # As text, or NO_CLASS_CELL. None if the row was skipped or withdrawn.
    sample: Sample = Sample.CHOSEN
    withdrawn: bool = False  # Any earlier decision no longer stands.
    stale: bool = False  # It was made when the data had other labels or rows.
    time: float | None = None  # In seconds since 1970, if its file says so.
    by_number: bool = False  # The row is known by nothing but its row number.

    def is_older_than(self, other: "Decision") -> bool:
        """Returns whether both have a time, and this one's is earlier."""
        return self.time is not None and other.time is not None and self.time < other.time

    def followed_by(self, later: "Decision") -> "Decision":
        """Returns the decision that stands after both.

        A later label replaces this one, but a skip does not. A random row stays random.
        """
        if self.withdrawn or later.withdrawn:
            return later
        weakest_first = list(Sample)  # By their claim to be random.
        sample = max(self.sample, later.sample, key=weakest_first.index)
        if later.label is None and self.label is not None:  # A skip follows a label.
            return self._replace(sample=sample)
        if later.label == self.label:
            stale = self.stale or later.stale
            time = self.time if later.time is None else later.time
            return later._replace(sample=sample, stale=stale, time=time)
        if later.time == self.time:
            # Two labels with one time mean that an export was edited, at some unknown later time.
            return later._replace(sample=sample, time=None)
        return later._replace(sample=sample)


@dataclasses.dataclass(frozen=True)
class Verified:
    """The decisions on a data set, by the places of their rows."""

    decisions: Mapping[int, Decision] = dataclasses.field(default_factory=dict)
    name: str = ""  # Of their file, for messages.
    warnings: Sequence[str] = ()
    # For each file with no times, by its name: the labels that it had when it was last given.
    undated: Mapping[str, Mapping[int, str | None]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """[R]: the rows that were given a label, in the data's order."""
        return self._rows_where(lambda decision: decision.label is not None)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """[R]: the label of each of `rows`, as text."""
        return np.array([self.decisions[row].label for row in self.rows.tolist()], object)

    def labels_by_row(self, row_count: int) -> np.ndarray:
        """Returns [N]: the label that each row was given, or None."""
        labels = np.full(row_count, None, object)
        labels[self.rows] = self.labels
        return labels

    @property
    def skipped(self) -> np.ndarray:
        """The rows that were seen and left undecided."""
        return self._rows_where(lambda decision: decision.label is None and not decision.withdrawn)

    @property
    def stale(self) -> np.ndarray:
        """The rows that were checked when the data had other labels or rows."""
        return self._rows_where(lambda decision: decision.stale and not decision.withdrawn)

    def of_sample(self, sample: Sample) -> np.ndarray:
        """Returns the rows that were picked in this way."""
        return self._rows_where(
            lambda decision: decision.sample == sample and not decision.withdrawn
        )

    def overturned(self, data: Dataset) -> np.ndarray:
        """Returns the rows whose label a person found wrong.

        Filling in a missing label, or a tag that was unknown, overturns nothing.
        """
        has_label = data.y[self.rows] != UNLABELLED
        rows = self.rows[has_label]
        is_overturned = data.task.overturns(data.labels, rows, self.labels[has_label])
        return rows[is_overturned]

    def with_ground_truth(self, data: Dataset) -> "Verified":
        """Adds the rows that the data's own file marks as checked, unless they have a decision."""
        label_of_place = data.source.labels.ground_truth  # A place is a row's number in the source.
        places = list(label_of_place)
        rows = pd.Index(data.origin).get_indexer(places).tolist()
        marked = {}
        for row, label in zip(rows, label_of_place.values(), strict=True):
            if row >= 0:  # A place that is left out of the data has the row -1.
                marked[row] = Decision(label, time=LONG_AGO)
        return dataclasses.replace(self, decisions={**marked, **self.decisions})

    def with_repeats_backdated(self, stored: "Verified") -> "Verified":
        """Marks an undated decision as old if its file held the same one in an earlier round.

        A file that is filled in over several rounds must not undo what was decided meanwhile.
        `stored` holds the earlier rounds.
        """
        decisions = dict(self.decisions)
        for file_name, labels in self.undated.items():
            earlier_labels = stored.undated.get(file_name, {})
            for row, label in labels.items():
                if row in earlier_labels and earlier_labels[row] == label:
                    decisions[row] = decisions[row]._replace(time=LONG_AGO)
        return dataclasses.replace(self, decisions=decisions)

    def dated(self, now: float) -> "Verified":
        """Gives this time to the decisions that have none, so no older export replaces them."""
        decisions = dict(self.decisions)
        for row, decision in self.decisions.items():
            if decision.time is None:
                decisions[row] = decision._replace(time=now)
        return dataclasses.replace(self, decisions=decisions)

    def followed_by(self, later: "Verified", ids: np.ndarray) -> "Verified":
        """Joins two rounds. Where they disagree the newer decision counts, and a warning says so.

        Without their times, the `later` round is taken for the newer. The [N] `ids` name the rows
        in the warnings.
        """
        decisions = {**self.decisions, **later.decisions}
        replaced_rows = []
        outdated_rows = []
        for row in sorted(self.decisions.keys() & later.decisions.keys()):
            present = self.decisions[row]
            incoming = later.decisions[row]
            if incoming.is_older_than(present):
                decisions[row] = incoming.followed_by(present)
                # Note the row if the incoming decision would have counted, had it been the newer.
                label_if_incoming_were_newer = present.followed_by(incoming).label
                if label_if_incoming_were_newer != decisions[row].label:
                    outdated_rows.append(row)
            else:
                decisions[row] = present.followed_by(incoming)
                if present.label is not None and present.label != decisions[row].label:
                    replaced_rows.append(row)

        warnings = [*self.warnings, *later.warnings]
        if replaced_rows:
            warnings.append(
                f"{later.name} replaces or withdraws {len(replaced_rows):,} decisions that were "
                f"given before it, on the ids {listing(ids[replaced_rows], most=5)}."
            )
        if outdated_rows:
            warnings.append(
                f"{later.name} has {len(outdated_rows):,} decisions that you have changed since, "
                f"on the ids {listing(ids[outdated_rows], most=5)}. The newer ones stay."
            )
        names = [name for name in (self.name, later.name) if name]
        return Verified(
            decisions=decisions,
            name=" or ".join(names),
            warnings=warnings,
            undated={**self.undated, **later.undated},
        )

    def _rows_where(self, condition: Callable[[Decision], bool]) -> np.ndarray:
        rows = [row for row, decision in self.decisions.items() if condition(decision)]
        return np.array(sorted(rows), int)
