"""Where an audit's predictions come from: the user, or cross-fitted models, or nowhere."""

import dataclasses
import functools
import hashlib
from typing import Any

import jax
import numpy as np
import pandas as pd

from noisyjax.audit.admission import AuditedData, is_featureless
from noisyjax.audit.predicting import leaks
from noisyjax.audit.predicting.crossfit import CrossFit, ModelSettings, plan_crossfit
from noisyjax.audit.predicting.estimators import quick_forest_error
from noisyjax.audit.predicting.probabilities import read_probabilities
from noisyjax.data.dataset import Dataset, check_features
from noisyjax.data.groups import join, row_groups
from noisyjax.data.streamed import data_digest
from noisyjax.errors import InputError, listing
from noisyjax.scoring.evidence import Predictions
from noisyjax.storage.revisions import AUDIT_TRAINING
from noisyjax.tasks import TASKS
from noisyjax.tasks.base import UNLABELLED


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PredictionPlan:
    """What will be trained, checked against the data. It has `given`, a `crossfit`, or neither.

    Attributes:
        data: The rows under the labels to train on.
        settings: The models and their folds.
        copies: [N], the groups of rows that are copies of each other.
        groups: [N], the groups of rows that share a fold.
        setup: All that the predictions depend on. A folder refuses another.
        warnings: For the user.
        given: The user's own predictions.
        crossfit: The models to train.
    """

    data: Dataset
    settings: ModelSettings
    copies: np.ndarray
    groups: np.ndarray
    setup: dict[str, Any]
    warnings: list[str] = dataclasses.field(default_factory=list)
    given: Predictions | None = None
    crossfit: CrossFit | None = None

    def rough_crossfit(self) -> CrossFit:
        """Returns one member of the ensemble alone, which is enough to find wild labels."""
        assert self.crossfit is not None
        return self.crossfit.first_member(self.variant_name(self.groups, "rough"))

    def crossfit_without_rows(self, is_dropped: np.ndarray) -> CrossFit:
        """Returns the ensemble that predicts all rows, but trains on none of this mask."""
        kept_labels = np.where(is_dropped, UNLABELLED, self.data.y)
        data = dataclasses.replace(self.data, y=kept_labels)
        mask_hash = _short_hash(is_dropped.tobytes())
        name = self.variant_name(self.groups, mask_hash)
        return plan_crossfit(data, self.groups, self.settings, name)

    def find_leaks(self) -> list[leaks.Leak]:
        """Returns the columns through which a model could look the labels up."""
        magnitudes = self.data.task.magnitudes(self.data.y)
        if magnitudes is not None:  # The labels are numbers.
            return leaks.find_unit_leaks(self.data, magnitudes)
        labels = self.data.task.repeating_labels(self.data.y)
        return [] if labels is None else leaks.find_leaks(self.data, labels, self.groups)

    def crossfit_without_leaks(self, leaking: list[leaks.Leak]) -> CrossFit | None:
        """Returns the ensemble that lacks these columns, or None if it would have no features."""
        data = leaks.without_leaks(self.data, leaking)
        if is_featureless(data):
            return None
        groups = self.groups
        grouping_leak = leaks.grouping_leak(leaking)
        if grouping_leak is not None and grouping_leak.groups is not None:
            joined = join(self.groups, grouping_leak.groups)
            has_several_groups = joined.max() > 0  # Copies may chain all groups into one.
            if has_several_groups:
                groups = joined
        column_names = [leak.name for leak in leaking]
        name = self.variant_name(groups, *column_names)
        return plan_crossfit(data, groups, self.settings, name)

    def variant_name(self, groups: np.ndarray, *differences: str) -> str:
        """Returns the name of an ensemble with these groups of rows, and these other differences.

        It is empty for the main ensemble, whose groups are just the copies. Folders store
        predictions under it, so the way in which it is computed must not change.
        """
        if not differences and np.array_equal(groups, self.copies):
            return ""
        group_bytes = groups.astype(np.int64).tobytes()
        return _short_hash(group_bytes + repr(differences).encode())


def plan_predictions(
    audited: AuditedData, probabilities: Any, settings: ModelSettings
) -> PredictionPlan:
    """Reads the user's `probabilities`, or checks the models against the data. Trains nothing."""
    data = audited.data
    if jax.process_count() > 1:
        raise InputError("An audit runs in one process, on all of its devices.")
    if data.source.labels.is_ambiguous and probabilities is None:
        raise _ambiguous_task(data)

    digest = _digest(audited.training_data)
    training_revision = AUDIT_TRAINING
    plan = PredictionPlan(
        data=audited.training_data,
        settings=settings,
        copies=audited.duplicates.groups,
        groups=row_groups(data, audited.duplicates.groups),
        setup={"recipe": training_revision, "seed": settings.seed, "data": digest},
    )
    if probabilities is not None:
        if settings.training.finetune is not None:
            raise InputError("finetune would have no effect, since probabilities are given.")
        return _with_given_predictions(plan, data, probabilities)
    if is_featureless(data) and audited.votes is not None:
        if settings.training.finetune is not None:
            raise InputError("finetune would have no effect, since the votes have no features.")
        return plan

    check_features(data)
    if is_featureless(data):
        raise InputError("The rows have no features that differ. Give some, or probabilities.")
    crossfit = plan_crossfit(plan.data, plan.groups, settings, name=plan.variant_name(plan.groups))
    warnings = [column.warning for column in data.columns if column.warning]
    if crossfit.networks is not None:
        warnings += crossfit.networks.job.warnings
    return dataclasses.replace(
        plan,
        crossfit=crossfit,
        setup=plan.setup | crossfit.setup,
        warnings=warnings,
    )


def _with_given_predictions(plan: PredictionPlan, data: Dataset, source: Any) -> PredictionPlan:
    """Returns the plan with the user's own predictions, as an ensemble of one member.

    That member counts as plain: it was fitted as if all labels were right.
    """
    predictions = read_probabilities(source, data)
    # Predictions that err far less often than a quick forest were probably made in sample.
    measure_forest_error = (
        None if is_featureless(data) else functools.partial(quick_forest_error, data)
    )
    warnings = data.task.prediction_warnings(predictions, data.y, measure_forest_error)
    digest = _short_hash(predictions.tobytes())
    rescaled = data.task.rescale_predictions(predictions, data.y)
    if rescaled is not None:
        predictions = rescaled
        warnings.append(
            "The predictions follow the labels, but on another scale, as if in another unit or as "
            "logarithms. They were converted to the labels' scale."
        )
    members = predictions[None]  # [1, N, outputs]
    from_text = data.source.text_encoding is not None
    return dataclasses.replace(
        plan,
        given=Predictions(members, is_plain=np.ones(1, bool), from_text=from_text),
        setup=plan.setup | {"model": f"probabilities {digest}"},
        warnings=warnings,
    )


def _ambiguous_task(data: Dataset) -> InputError:
    examples = listing(map(repr, data.classes[-4:]))
    *other_tasks, last_task = sorted(task.name for task in TASKS)
    return InputError(
        f"The labels of {data.name} ({examples}) may be {data.task.name}, or else of another kind. "
        f"Say which, with --task={', '.join(other_tasks)} or {last_task}."
    )


def _digest(data: Dataset) -> str:
    """Returns a hash of all that the models train on, and of the ids."""
    arrays = [data.x, data.y, pd.util.hash_array(data.ids)]
    if data.labels.unknown is not None:
        arrays.append(data.labels.unknown)
    return data_digest((data.classes, data.x.shape), arrays)


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
