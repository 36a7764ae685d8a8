"""The rows whose true label a person has checked, and how rounds of checking add up."""

import dataclasses
import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.tags import join_tags, tags_in
from noisyjax.errors import listing

NO_CLASS_CELL = "(none of these)"  # The label of a row that belongs to no class.
NO_TAGS_CELL = "(no tags)"
DECIDED_AT = "decided_at"  # The name of the column that has each decision's time.
LONG_AGO = 0.0  # The time of a decision that any other decision replaces.


class Sample(enum.StrEnum):
    """How a row came to be checked. A later member says more of the other rows."""

    CHOSEN = "chosen"  # Picked by hand, or drawn when the data had other labels.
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
        """Whether both have a time, and this one's is earlier."""
        return self.time is not None and other.time is not None and self.time < other.time

    def then(self, later: "Decision") -> "Decision":
        """A later label replaces this one, but a skip does not. A random row stays random."""
        if self.withdrawn or later.withdrawn:
            return later
        sample = max(self.sample, later.sample, key=list(Sample).index)
        if later.label is None and self.label is not None:
            return self._replace(sample=sample)
        if later.label == self.label:
            stale = self.stale or later.stale
            time = self.time if later.time is None else later.time
            return later._replace(sample=sample, stale=stale, time=time)
        if later.time == self.time:  # An export was edited, at some later time.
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
        """The rows that were given a label, in the data's order."""
        return _sorted(row for row, said in self.decisions.items() if said.label is not None)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The label of each of `rows`."""
        return np.array([self.decisions[row].label for row in self.rows.tolist()], object)

    @property
    def skipped(self) -> np.ndarray:
        """The rows that were seen and left undecided."""
        standing = _sorted(row for row, said in self.decisions.items() if not said.withdrawn)
        return np.setdiff1d(standing, self.rows)

    @property
    def stale(self) -> np.ndarray:
        """The rows that were checked when the data had other labels or rows."""
        return _sorted(row for row, said in self.decisions.items() if said.stale)

    def of_sample(self, sample: Sample) -> np.ndarray:
        """The rows that were picked in this way."""
        return _sorted(row for row, said in self.decisions.items() if said.sample == sample)

    def overturned(self, data: Dataset) -> np.ndarray:
        """The rows whose label a person found wrong. Filling in a gap overturns nothing."""
        labels = self.labels.copy()
        if data.unknown_tags is not None:
            for place, row in enumerate(self.rows):
                unknown = np.array(data.tags)[data.unknown_tags[row]]
                labels[place] = join_tags(set(tags_in(labels[place])).difference(unknown))
        given = data.y[self.rows]
        return self.rows[(given != UNLABELLED) & (labels != data.names(given))]

    def with_ground_truth(self, data: Dataset) -> "Verified":
        """Adds the rows that the data's own file marks as checked, unless they have a decision."""
        rows = pd.Index(data.origin).get_indexer(list(data.source.ground_truth)).tolist()
        marked = zip(rows, data.source.ground_truth.values(), strict=True)
        decisions = {row: Decision(label, time=LONG_AGO) for row, label in marked if row >= 0}
        return dataclasses.replace(self, decisions={**decisions, **self.decisions})

    def after(self, stored: "Verified") -> "Verified":
        """One file's decisions, where those that it has given before count as old ones.

        A file that is filled in over several rounds must not undo what was decided meanwhile.
        """
        decisions = dict(self.decisions)
        for file, labels in self.undated.items():
            for row, _ in labels.items() & stored.undated.get(file, {}).items():
                decisions[row] = decisions[row]._replace(time=LONG_AGO)
        return dataclasses.replace(self, decisions=decisions)

    def dated(self, now: float) -> "Verified":
        """With this time on the decisions that have none, so that no older export replaces them."""
        undated = {row: said for row, said in self.decisions.items() if said.time is None}
        dated = {row: said._replace(time=now) for row, said in undated.items()}
        return dataclasses.replace(self, decisions={**self.decisions, **dated})

    def then(self, later: "Verified", ids: np.ndarray) -> "Verified":
        """Both rounds. Where they disagree the newer decision counts, and a warning says so.

        Without their times, the `later` round is taken for the newer. `ids` name the rows.
        """
        decisions = {**self.decisions, **later.decisions}
        replaced = []
        outdated = []
        for row in sorted(self.decisions.keys() & later.decisions.keys()):
            ours = self.decisions[row]
            theirs = later.decisions[row]
            if theirs.is_older_than(ours):
                decisions[row] = theirs.then(ours)
                if ours.then(theirs).label != decisions[row].label:
                    outdated.append(row)
            else:
                decisions[row] = ours.then(theirs)
                if ours.label not in (None, decisions[row].label):
                    replaced.append(row)

        warnings = [*self.warnings, *later.warnings]
        if replaced:
            warnings.append(
                f"{later.name} replaces or withdraws {len(replaced):,} decisions that were given "
                f"before it, on the ids {listing(ids[replaced], 5)}."
            )
        if outdated:
            warnings.append(
                f"{later.name} has {len(outdated):,} decisions that you have changed since, on the "
                f"ids {listing(ids[outdated], 5)}. The newer ones stay."
            )
        name = " or ".join(filter(None, [self.name, later.name]))
        return Verified(decisions, name, warnings, {**self.undated, **later.undated})


def _sorted(rows: Iterable[int]) -> np.ndarray:
    return np.array(sorted(rows), int)
