"""What an audit writes only if asked: corrected copies and a model."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from noisyjax.audit.audit_folder import CHANGES, COPIES, CORRECTED, MODEL, AuditFolder
from noisyjax.audit.audit_result import CORRECTIONS, AuditResult, Corrections
from noisyjax.audit.beliefs.estimators import is_estimator
from noisyjax.audit.export.corrected import corrected_table, write_copy
from noisyjax.audit.export.tree import check_tree, write_tree
from noisyjax.audit.findings import Findings
from noisyjax.audit.judge import Judge
from noisyjax.audit.left_out import rows_to_leave_out
from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError, check_choice
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.storage.spreadsheet import write_csv


class Exports(NamedTuple):
    """The arguments of `run_audit` that ask for them. Each is checked before anything trains."""

    corrections: Corrections
    save_corrected: bool
    corrected_folder: Path | None
    save_model: bool
    before_correcting: Callable[[AuditResult], object] | None
    votes: object  # Their file gets the consensus, if there is no data set.

    def check(self, out: Path | None, model: object, probabilities: object) -> None:
        """Refuses what the other settings rule out."""
        check_choice("corrections", self.corrections, CORRECTIONS)
        if (self.save_corrected or self.save_model) and out is None:
            raise InputError("save_corrected and save_model need a folder to save in. Set out.")
        if self.save_model and probabilities is not None:
            raise InputError("save_model needs a model to be trained. Leave out probabilities.")
        if self.save_model and is_estimator(model):
            raise InputError("save_model keeps a network. Fit your own estimator to corrected().")

    def check_data(self, data: Dataset, judge: Judge, out: Path | None) -> None:
        """Refuses what the data rule out."""
        if (self.corrected_folder or self.save_model) and not data.has_classes:
            raise InputError(
                f"corrected_folder and save_model need classes, and the task is {data.task}. "
                "Use save_corrected."
            )
        if self.corrected_folder:
            check_tree(self.corrected_folder, data, out)
        if self.save_model and (judge.crossfit is None or data.source.sparse is not None):
            raise InputError("save_model needs features: a table, images, text or a dense array.")

    def write(
        self,
        findings: Findings,
        judge: Judge,
        execution: ExecutionOptions,
        folder: AuditFolder | None,
    ) -> None:
        """Writes each export that was asked for, either whole or not at all."""
        result = findings.result
        data = findings.case.data
        if self.before_correcting and (self.save_corrected or self.corrected_folder):
            self.before_correcting(result)
        if self.save_corrected and folder:
            self._write_corrected(result, data, folder)
        if self.save_model and folder and judge.crossfit:
            left_out = rows_to_leave_out(result)
            model = judge.crossfit.final_model(left_out, findings.verified, execution)
            with folder.outputs.together() as stage:
                model.save(stage / MODEL)
        if self.corrected_folder:
            write_tree(self.corrected_folder, data, result, self.corrections)

    def _write_corrected(self, result: AuditResult, data: Dataset, folder: AuditFolder) -> None:
        corrected = result.corrected(self.corrections)
        changes = result.changes(self.corrections)
        with folder.outputs.together() as stage:
            write_csv(stage / CORRECTED, corrected_table(data, corrected), digits=None)
            write_copy(stage / COPIES, data, corrected, changes, self.votes)
            write_csv(stage / CHANGES, _with_numbers_in_form(changes, data))


def _with_numbers_in_form(changes: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Returns the changes with any numeric labels written as the data's own column writes them."""
    if data.number_form is None:
        return changes
    changes = changes.copy()
    for column in ("given_label", "label"):
        changes[column] = changes[column].dropna().astype(str).map(data.number_form.write)
    return changes
