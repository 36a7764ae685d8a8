"""Judging the labels: by models that never saw them, by given probabilities, or by votes."""

import functools
import hashlib
from typing import Any

import jax
import numpy as np

from noisyjax.audit import cautions
from noisyjax.audit.admission import digest
from noisyjax.audit.audit_folder import AuditFolder
from noisyjax.audit.beliefs.crossfit import CrossFit, Members
from noisyjax.audit.beliefs.leaks import Leak, either, find_leaks, without_leaks
from noisyjax.audit.beliefs.probabilities import read_probabilities
from noisyjax.audit.case import Case, Reading, is_featureless
from noisyjax.audit.review.staleness import check_row_numbers
from noisyjax.audit.review.verified import Verified
from noisyjax.audit.scoring.clusters import has_embeddings, score_with_clusters
from noisyjax.audit.scoring.consensus import weigh_votes
from noisyjax.audit.scoring.evidence import Evidence, Pool, pool_members, score_labels
from noisyjax.data.dataset import check_features
from noisyjax.data.groups import join, row_groups
from noisyjax.errors import InputError, check_int
from noisyjax.training.pace import Pace
from noisyjax.training.recipe import Training

_RECIPE = 1  # Raise it when equal settings come to train differently.


class Judge:
    """Building it checks the models against the data, and trains nothing."""

    def __init__(
        self,
        case: Case,
        probabilities: Any,
        model: Any,
        training: Training,
        folds: int,
        seed: int,
    ) -> None:
        folds, seed = check_int("folds", folds, 2, 100), check_int("seed", seed, 0, 2**32 - 1)
        if jax.process_count() > 1:
            raise InputError("An audit runs in one process, on all of its devices.")
        self.seed = seed
        data, featureless = case.data, is_featureless(case.data)
        self._case, self._groups = case, row_groups(data, case.duplicates.groups)
        self._warnings: list[str] = []
        self._given: Members | None = None
        self.crossfit: CrossFit | None = None
        self.setup: dict[str, Any] = {"recipe": _RECIPE, "seed": seed, "data": digest(case.taught)}
        self._crossfit_for = functools.partial(
            CrossFit, model=model, training=training, folds=folds, seed=seed
        )
        if probabilities is not None:
            own = read_probabilities(probabilities, data)
            self.setup["model"] = f"probabilities {_short_hash(own.tobytes())}"
            self._given = Members(own[None], np.ones(1, bool))
            self._warnings += cautions.about_probabilities(data, own, featureless)
        elif not (featureless and data.source.votes):
            check_features(data)
            if featureless:
                raise InputError(
                    "The rows have no features that differ. Give some, or probabilities."
                )
            self.crossfit = self._crossfit_for(case.taught, self._groups)
            self.setup |= self.crossfit.setup
            self._warnings += [column.warning for column in data.columns if column.warning]

    def read(self, verified: Verified, pace: Pace, folder: AuditFolder | None) -> Reading:
        """Trains what the folder lacks."""
        data, taught = self._case.data, self._case.taught
        members, leaks, second = self._given, list[Leak](), None
        if self.crossfit:
            members = self.crossfit.train(pace, folder, self._prefix(self._groups))
            leaks = find_leaks(taught, self._groups)
        if leaks and not is_featureless(blind := without_leaks(taught, leaks)):
            together = (join(self._groups, x.groups) for x in leaks if x.groups is not None)
            groups = next(together, self._groups)
            groups = groups if groups.any() else self._groups  # Copies may chain them all.
            prefix = self._prefix(groups, *(leak.name for leak in leaks))
            beliefs = self._crossfit_for(blind, groups).train(pace, folder, prefix)
            second = pool_members(*beliefs, taught.y)
        pool = members and pool_members(*members, taught.y)
        if data.source.votes:
            pool = second if leaks else pool
            crowd = weigh_votes(data, pool.p if pool and pool.informative else None, verified)
            return Reading(crowd.evidence(data.y), crowd, leaks, self._warnings)
        assert pool is not None
        evidence = self._score(pool)
        check_row_numbers(data, evidence, verified)
        if leaks:
            evidence = either(evidence, second and self._score(second), data.y)
        return Reading(evidence, None, leaks, self._warnings)

    def _score(self, pool: Pool) -> Evidence:
        data = self._case.data
        if pool.alone is None and has_embeddings(data):
            return score_with_clusters(pool, data.x, data.y, self._groups)
        return score_labels(pool, data.y)

    def _prefix(self, groups: np.ndarray, *without: str) -> str:
        """Names the beliefs of models that had other groups than the copies, or fewer columns."""
        if not without and np.array_equal(groups, self._case.duplicates.groups):
            return ""
        return f"{_short_hash(groups.astype(np.int64).tobytes() + repr(without).encode())}-"


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
