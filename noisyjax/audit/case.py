"""What is known of the data before any model has seen it, and what the models then make of it."""

import functools
from typing import NamedTuple

import numpy as np

from noisyjax.audit.admission import admit
from noisyjax.audit.beliefs.duplicates import Duplicates, compare
from noisyjax.audit.beliefs.leaks import Leak
from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.groups import identical_rows
from noisyjax.data.streamed import blocks
from noisyjax.review.fingerprints import Fingerprints
from noisyjax.review.question import Question
from noisyjax.scoring.consensus import Crowd, with_consensus
from noisyjax.scoring.evidence import Evidence


class Case(NamedTuple):
    """The data under audit."""

    data: Dataset
    taught: Dataset  # The same rows, under the labels to train on: with votes, their consensus.
    duplicates: Duplicates
    fingerprints: Fingerprints
    question: Question

    @classmethod
    def of(cls, data: Dataset) -> "Case":
        """Settles any votes, and finds the copies."""
        data = admit(data)
        if data.source.table:  # Several files show its cells, and it is read again only once.
            data = with_source(data, table=functools.cache(data.source.table))
        data, taught = with_consensus(data)
        groups = np.arange(len(data.y)) if is_featureless(data) else identical_rows(data.x)
        duplicates = compare(data, groups) if data.source.encoding else Duplicates.exact(groups)
        fingerprints = Fingerprints(data)
        return cls(data, taught, duplicates, fingerprints, Question.of(data, fingerprints))


class Reading(NamedTuple):
    """The case against each label."""

    evidence: Evidence
    crowd: Crowd | None  # The annotators, if there are votes.
    leaks: list[Leak]
    warnings: list[str]


def is_featureless(data: Dataset) -> bool:
    """Whether all rows have the same inputs."""
    return all((block == data.x[0]).all() for block in blocks(data.x))
