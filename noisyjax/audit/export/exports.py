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
    """They are described at `run_audit`. Each is checked before anything trains."""

    corrections: Corrections
    copy: bool
    tree: Path | None
    model: bool
    before_correcting: Callable[[AuditResult], object] | None
    votes: object  # Their file gets the consensus, if there is no data set.

    def check(self, out: Path | None, model: object, probabilities: object) -> None:
        """Refuses what the other settings rule out."""
        check_choice("corrections", self.corrections, CORRECTIONS)
        if (self.copy or self.model) and out is None:
            raise InputError("save_corrected and save_model need a folder to save in. Set out.")
        if self.model and probabilities is not None:
            raise InputError("save_model needs a model to be trained. Leave out probabilities.")
        if self.model and is_estimator(model):
            raise InputError("save_model keeps a network. Fit your own estimator to corrected().")

    def check_data(self, data: Dataset, judge: Judge, out: Path | None) -> None:
        """Refuses what the data rule out."""
        if (self.tree or self.model) and not data.has_classes:
            raise InputError(
                f"corrected_folder and save_model need classes, and the task is {data.task}. "
                "Use save_corrected."
            )
        if self.tree:
            check_tree(self.tree, data, out)
        if self.model and (judge.crossfit is None or data.source.sparse is not None):
            raise InputError("save_model needs features: a table, images, text or a dense array.")

    def write(
        self, found: Findings, judge: Judge, pace: ExecutionOptions, folder: AuditFolder | None
    ) -> None:
        """Writes each of them whole, or not at all."""
        result, data = found.result, found.case.data
        if self.before_correcting and (self.copy or self.tree):
            self.before_correcting(result)
        if folder and self.copy:
            corrected = result.corrected(self.corrections)
            changes = result.changes(self.corrections)
            with folder.outputs.together() as stage:
                write_csv(stage / CORRECTED, corrected_table(data, corrected), digits=None)
                write_copy(stage / COPIES, data, corrected, changes, self.votes)
                write_csv(stage / CHANGES, _in_form(changes, data))
        if folder and judge.crossfit and self.model:
            model = judge.crossfit.final_model(rows_to_leave_out(result), found.verified, pace)
            with folder.outputs.together() as stage:
                model.save(stage / MODEL)
        if self.tree:
            write_tree(self.tree, data, result, self.corrections)


def _in_form(changes: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Numbers as the data's own column writes them."""
    if data.number_form is None:
        return changes
    write = data.number_form.write
    columns = ["given_label", "label"]
    return changes.assign(**{key: changes[key].dropna().astype(str).map(write) for key in columns})
