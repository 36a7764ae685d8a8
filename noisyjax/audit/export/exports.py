"""What an audit writes only if asked: corrected copies and a model."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from noisyjax.audit.audit_folder import CHANGES, COPIES, CORRECTED, MODEL, AuditFolder
from noisyjax.audit.audit_result import CORRECTIONS, AuditResult, Corrections
from noisyjax.audit.export.corrected import corrected_table, write_copy
from noisyjax.audit.export.final_model import train_final_model
from noisyjax.audit.export.tree import check_tree, write_tree
from noisyjax.audit.predicting.estimators import is_estimator
from noisyjax.audit.predicting.plan import PredictionPlan
from noisyjax.audit.reviewing import Findings
from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError, check_choice
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.storage.spreadsheet import write_csv


class Exports(NamedTuple):
    """The arguments of `run_audit` that ask for exports. They are checked before any training."""

    corrections: Corrections = "sure"
    save_corrected: bool = False
    corrected_folder: Path | None = None
    save_model: bool = False
    before_correcting: Callable[[AuditResult], object] | None = None
    votes: object = None  # With no data file, the file of votes is copied, with the consensus.

    def check(self, out: Path | None, model: object, probabilities: object) -> None:
        """Refuses what the other settings rule out."""
        check_choice("corrections", self.corrections, CORRECTIONS)
        if (self.save_corrected or self.save_model) and out is None:
            raise InputError("save_corrected and save_model need a folder to save in. Set out.")
        if self.save_model and probabilities is not None:
            raise InputError("save_model needs a model to be trained. Leave out probabilities.")
        if self.save_model and is_estimator(model):
            raise InputError("save_model keeps a network. Fit your own estimator to corrected().")

    def check_data(self, data: Dataset, plan: PredictionPlan, out: Path | None) -> None:
        """Refuses what the data rule out."""
        if self.corrected_folder and data.task.class_numbers(data.y) is None:
            raise InputError(
                f"corrected_folder needs classes, and the task is {data.task.name}. Use "
                "save_corrected."
            )
        if self.corrected_folder:
            check_tree(self.corrected_folder, data, out)
        trains_on_features = plan.crossfit is not None  # With votes alone, nothing trains.
        has_dense_features = trains_on_features and data.source.sparse is None
        if self.save_model and not has_dense_features:
            raise InputError("save_model needs features: a table, images, text or a dense array.")

    def write(
        self,
        result: AuditResult,
        findings: Findings,
        plan: PredictionPlan,
        execution: ExecutionOptions,
        folder: AuditFolder | None,
    ) -> None:
        """Writes each export that was asked for, either whole or not at all."""
        data = findings.audited.data
        if self.before_correcting and (self.save_corrected or self.corrected_folder):
            self.before_correcting(result)
        # The checks above have refused an export that lacks its `folder` or its `crossfit`.
        if self.save_corrected and folder:
            self.write_corrected(result, findings, folder)
        if self.save_model and folder and plan.crossfit:
            model = train_final_model(plan, result, findings, execution)
            with folder.outputs.together() as stage:
                model.save(stage / MODEL)
        if self.corrected_folder:
            write_tree(self.corrected_folder, data, result, self.corrections)

    def write_corrected(self, result: AuditResult, findings: Findings, folder: AuditFolder) -> None:
        """Writes the corrected table, the copy of the data's own file, and the list of changes."""
        data = findings.audited.data
        corrected = result.corrected(self.corrections)
        changes = result.changes(self.corrections)
        with folder.outputs.together() as stage:
            write_csv(stage / CORRECTED, corrected_table(data, corrected), digits=None)
            write_copy(stage / COPIES, data, corrected, changes, self.votes)
            write_csv(stage / CHANGES, _as_the_data_writes(changes, data))
        folder.record_copy(self.corrections, findings.verified)


def _as_the_data_writes(changes: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Returns the changes with their labels as the data's own column writes them."""
    changes = changes.copy()
    for column in ("given_label", "label"):
        changes[column] = changes[column].dropna().map(data.task.show)
    return changes
