"""Judging the labels: by models that never saw them, by given probabilities, or by votes."""

import dataclasses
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
from noisyjax.data.dataset import check_features
from noisyjax.data.groups import join, row_groups
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.tasks import Task
from noisyjax.errors import InputError, check_int, listing
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.review.staleness import check_row_numbers
from noisyjax.review.verified import Verified
from noisyjax.scoring.consensus import weigh_votes
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.wrong_classes import pool_members, score_classes
from noisyjax.scoring.wrong_numbers import score_numbers
from noisyjax.scoring.wrong_ratings import in_order_if_ratings
from noisyjax.scoring.wrong_tags import pool_tags, score_tags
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
        if data.task is None and probabilities is None:
            raise InputError(
                f"The labels of {data.name} ({listing(map(repr, data.classes[-4:]))}) may be "
                "classes, or else tags or numbers. Say which, with --task=classes, tags or number."
            )
        if probabilities is not None:
            own = read_probabilities(probabilities, data)
            self.setup["model"] = f"probabilities {_short_hash(own.tobytes())}"
            self._given = Members(own[None], np.ones(1, bool))
            if data.has_classes:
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

    def read(
        self, verified: Verified, pace: ExecutionOptions, folder: AuditFolder | None
    ) -> Reading:
        """Trains what the folder lacks."""
        data, members, leaks, second = self._case.data, self._given, list[Leak](), None
        if self.crossfit and data.task == Task.NUMBER:
            members = self._without_outliers(self.crossfit, pace, folder)
        elif self.crossfit:
            members = self.crossfit.train(pace, folder, self._prefix(self._groups))
            if leaks := find_leaks(self._case.taught, self._groups):
                second = self._without(leaks, pace, folder)
        if data.source.votes:
            trusted = second if leaks else members
            crowd = weigh_votes(data, trusted and self._logits(trusted), verified)
            return Reading(crowd.evidence(data), crowd, leaks, self._warnings)
        assert members is not None
        evidence = self._score(members)
        check_row_numbers(data, evidence, verified)
        if second:
            evidence = either(evidence, self._score(second))
        return Reading(evidence, None, leaks, self._warnings)

    def _without(
        self, leaks: list[Leak], pace: ExecutionOptions, folder: AuditFolder | None
    ) -> Members | None:
        if is_featureless(blind := without_leaks(self._case.taught, leaks)):
            return None
        together = (join(self._groups, x.groups) for x in leaks if x.groups is not None)
        groups = next(together, self._groups)
        groups = groups if groups.any() else self._groups  # Copies may chain them all.
        prefix = self._prefix(groups, *(leak.name for leak in leaks))
        return self._crossfit_for(blind, groups).train(pace, folder, prefix)

    def _without_outliers(
        self, whole: CrossFit, pace: ExecutionOptions, folder: AuditFolder | None
    ) -> Members:
        """A wild number drags the predictions for its neighbours along, so find those first."""
        data = self._case.data
        first = whole.rough().train(pace, folder, self._prefix(self._groups, "rough"))
        log_odds = self._score(first).log_odds
        wild = log_odds > max(np.median(log_odds[data.y != UNLABELLED]), 0)  # At most half.
        rest = dataclasses.replace(data, y=np.where(wild, UNLABELLED, data.y))
        prefix = self._prefix(self._groups, _short_hash(wild.tobytes()))
        return self._crossfit_for(rest, self._groups).train(pace, folder, prefix)

    def _score(self, members: Members) -> Evidence:
        data, known = self._case.data, self._case.data.y != UNLABELLED
        if data.has_classes:
            pool = pool_members(*members, data.y)
            evidence = score_classes(pool, data.y, np.array(data.classes, object))
            return in_order_if_ratings(evidence, members.p, data.y, data.classes)
        targets = data.target_table[data.y]
        if data.task == Task.NUMBER:
            return score_numbers(members.p[..., 0], np.where(known, targets[:, 0], np.nan))
        tags = pool_tags(members.p, targets, known, False, data.unknown_tags)
        return score_tags(tags, targets, known, data.tags)

    def _logits(self, members: Members) -> np.ndarray | None:
        """What the features alone say, to be weighed beside the votes."""
        data = self._case.taught
        if data.has_classes:
            pool = pool_members(*members, data.y)
            return pool.logits if pool.informative else None
        tags = pool_tags(
            members.p, data.target_table[data.y], data.y != UNLABELLED, True, data.unknown_tags
        )
        return tags.logits if tags.informative else None

    def _prefix(self, groups: np.ndarray, *without: str) -> str:
        """Names the beliefs of models that had other groups than the copies, or fewer columns."""
        if not without and np.array_equal(groups, self._case.duplicates.groups):
            return ""
        return f"{_short_hash(groups.astype(np.int64).tobytes() + repr(without).encode())}-"


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
