"""An audit's folder, and the names of the files in it.

Beside its outputs, the folder keeps each model's held-out predictions and every verified row. So a
second audit there trains nothing, and rounds of review add up. When the data is corrected or
grows, the decisions carry over, and a sub-folder keeps the earlier audit's record.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.audit.audit_result import Corrections
from noisyjax.audit.predicting.crossfit import FoldModel
from noisyjax.audit.steps import HeldOut
from noisyjax.audit.stored_predictions import StoredPredictions, write_held_out
from noisyjax.audit.versions import DataVersion, read_version, write_version
from noisyjax.data.dataset import Dataset
from noisyjax.devices import environment
from noisyjax.errors import InputError
from noisyjax.fitting.checkpoints import CHECKPOINTS, Checkpoints
from noisyjax.review.label_summary import ReviewedData
from noisyjax.review.verified import Verified
from noisyjax.review.verified_store import VERIFIED, decided_labels, load_verified, store_verified
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_archive, read_json, write_archive, write_json
from noisyjax.storage.migrate.audits import (
    AuditedLabels,
    backup_for_outdated_models,
    plan_upgrade,
)
from noisyjax.storage.outputs import Outputs
from noisyjax.storage.result_folder import CONFIG, Folder

LABELS = "labels.csv"
SUMMARY = "summary.json"
REPORT = "report.html"
NEXT_ROWS = "next_rows.csv"
TO_VERIFY = "to_verify.csv"
TO_SETTLE = "to_settle.csv"
SKIPPED = "skipped.csv"
ANNOTATORS = "annotators.csv"
SOURCES = "sources.csv"
CONFUSIONS = "confusions.csv"
CORRECTED = "corrected.csv"
CHANGES = "changes.csv"
MODEL = "model.npz"
ROWS = "rows.npz"
HELD_OUT = "held_out.npz"
COPIES = "corrected"  # The sub-folder of corrected copies, each in its original's format.
_COPY_RECORD = ".copy.json"
_PREDICTIONS = "beliefs"  # The sub-folder of held-out predictions, with a file for each model.


@contextlib.contextmanager
def open_folder(
    path: Path | None, reviewed: ReviewedData, setup: dict[str, Any], checkpoint_seconds: float
) -> Iterator["AuditFolder | None"]:
    """Yields the locked folder, or None without a `path`. Signals wait until the work is saved."""
    if path is None:
        yield None
        return
    config = {
        "dataset": reviewed.data.name,
        "loaded_with": reviewed.data.options,
        "setup": setup,
        "environment": environment(),
    }
    folder = AuditFolder(path, config, reviewed, checkpoint_seconds)
    with folder.open(), folder.checkpoints.catching_signals():
        yield folder


class AuditFolder(Folder):
    """An audit's result folder. Building it checks the folder, and writes nothing.

    Attributes:
        checkpoints: The saved state of models that have not finished training.
        outputs: The files for the user. It exists once the folder is open.
        version: The version of the data that is being audited.
    """

    outputs: Outputs
    version: DataVersion

    def __init__(
        self, path: Path, config: dict[str, Any], reviewed: ReviewedData, checkpoint_seconds: float
    ) -> None:
        self._reviewed = reviewed
        self._labels = _audited_labels(reviewed.data)
        self._is_later_version = False
        self._backup_for_models: Path | None = None
        super().__init__(path, schemas.AUDIT, config)
        self.checkpoints = Checkpoints(path, checkpoint_seconds)

    def check(self) -> None:
        """Also compares the data with the version that the folder has last audited."""
        self._last_version = read_version(self.path / ROWS)
        self.version = DataVersion.of(
            self._reviewed, digest=self.config["setup"]["data"], last=self._last_version
        )
        super().check()

    def refuse_change(self, section: str) -> None:
        """Refuses a folder in which this section of the configuration differs from ours.

        There are two exceptions: our data is a later version of the folder's, or an older release
        trained its models. Either is noted here, and `prepare` then moves the models away.
        """
        try:
            super().refuse_change(section)
        except InputError as error:
            self._is_later_version = self._takes_other_version()
            if self._is_later_version:
                return
            self._backup_for_models = backup_for_outdated_models(
                self.path, self.stored, self._labels
            )
            if self._backup_for_models is not None:
                return
            raise InputError(" ".join([str(error), *self._advice_on_refusal()])) from error

    def _advice_on_refusal(self) -> list[str]:
        sentences = []
        last = self._last_version
        if last and last.is_bare and self.version.is_bare and last.digest != self.version.digest:
            sentences.append(
                "Rows that have only a label or votes are known by their places, so this folder "
                "takes just appended rows, further votes, and labels that you decided or its last "
                "audit suggests. For other changes, give the rows an id column."
            )
        if (self.path / VERIFIED).exists():
            sentences.append(
                "If you have only added a column or changed a setting, take your decisions along "
                f"with --verified={self.path / VERIFIED}."
            )
        return sentences

    def _takes_other_version(self) -> bool:
        """Tests whether our data is another version of the folder's, to which it may move on."""
        last_finished = self._last_version
        if last_finished is None or self.stored is None:
            return False
        our_digest = self.version.digest
        last_started_digest = self.stored["setup"]["data"]
        if our_digest == last_started_digest:  # The folder is already on our version.
            return False
        if our_digest == last_finished.digest:
            return True  # The user stopped an audit of a later version, and went back to ours.
        path = self.path / VERIFIED
        decided = decided_labels(path) if path.exists() else {}
        return self.version.follows(last_finished, decided)

    def prepare(self) -> None:
        """Tidies the folder, and carries out any migration that it needs."""
        super().prepare()
        self.outputs = Outputs(self.path)
        data_file = self._reviewed.data.source.file.path
        if data_file is not None:  # It may be an earlier output, and must not be overwritten.
            self.outputs.protect(data_file)
        if self._is_later_version:
            self._set_earlier_audit_aside()

        upgrade = plan_upgrade(self.path, self.stored, self._labels)
        if upgrade:  # An early release wrote the folder.
            if upgrade.verified:  # The user's decisions could be recovered.
                write_json(self.path / VERIFIED, schemas.VERIFIED, upgrade.verified)
            # That release's outputs may hold edits, so they are backed up before they are replaced.
            self.outputs.adopt(upgrade.outputs, upgrade.backup)

        predictions = self.path / _PREDICTIONS
        if self._backup_for_models and predictions.exists():
            self._backup_for_models.mkdir(exist_ok=True)
            predictions.rename(self._backup_for_models / _PREDICTIONS)

    def _set_earlier_audit_aside(self) -> None:
        """Copies the earlier audit's record to a new sub-folder, and deletes its predictions."""
        earlier_audit_finished = (self.path / HELD_OUT).exists()
        if earlier_audit_finished:
            number = 1
            while (self.path / f"earlier-{number}").exists():
                number += 1
            backup = self.path / f"earlier-{number}"
            backup.mkdir()
            for name in (CONFIG, SUMMARY, LABELS, CHANGES, VERIFIED):
                if (self.path / name).exists():
                    shutil.copy2(self.path / name, backup)
            (self.path / HELD_OUT).unlink()
        for name in (_PREDICTIONS, CHECKPOINTS):
            if (self.path / name).exists():
                shutil.rmtree(self.path / name)

    def keep_version(self, suggested: np.ndarray) -> None:
        """Records this version and its suggested labels [N], so that a later one is recognised."""
        write_version(self.path / ROWS, self.version.with_suggestions(suggested))

    def keep_for_review(self, held_out: HeldOut, model_warnings: list[str]) -> None:
        """Stores the predictions that `noisyjax review` starts from."""
        write_held_out(self.path / HELD_OUT, StoredPredictions(held_out, model_warnings))

    def verified(self) -> Verified:
        """Returns the decisions that earlier audits in this folder were given."""
        path = self.path / VERIFIED
        if not path.exists():
            return Verified()
        return load_verified(path, self._reviewed, self.version.digest)

    def keep_verified(self, verified: Verified) -> None:
        """Stores the decisions for the next audit."""
        path = self.path / VERIFIED
        if verified.decisions or path.exists():
            store_verified(path, verified, self._reviewed, self.version.digest)

    def record_copy(self, corrections: Corrections, verified: Verified) -> None:
        """Notes what the corrected copy has just been made from."""
        record = {"corrections": corrections, "decisions": _decisions_digest(verified)}
        write_json(self.path / _COPY_RECORD, schemas.COPY, record)

    def corrections_of_outdated_copy(self, verified: Verified) -> Corrections | None:
        """Returns the corrected copy's `corrections`, or None if it is missing or up to date."""
        path = self.path / _COPY_RECORD
        if not (path.exists() and (self.path / CORRECTED).exists()):
            return None
        record = read_json(path, schemas.COPY)
        is_up_to_date = record["decisions"] == _decisions_digest(verified)
        return None if is_up_to_date else record["corrections"]

    def read_predictions(
        self, ensemble: str, models: Iterable[FoldModel]
    ) -> dict[FoldModel, np.ndarray]:
        """Returns the held-out predictions of an ensemble's models that have been trained."""
        predictions = {}
        for model in models:
            path = self._predictions_path(ensemble, model)
            if not path.exists():
                continue
            try:
                archive = read_archive(path, schemas.PREDICTIONS)
                predictions[model] = archive["arrays"]["probabilities"]
            except InputError as error:
                raise InputError(f"{error} Delete the file to train that model again.") from error
        return predictions

    def write_predictions(self, ensemble: str, model: FoldModel, predictions: np.ndarray) -> None:
        """Stores one model's held-out predictions, [rows of its fold, outputs]."""
        path = self._predictions_path(ensemble, model)
        write_archive(path, schemas.PREDICTIONS, header={}, arrays={"probabilities": predictions})

    def _predictions_path(self, ensemble: str, model: FoldModel) -> Path:
        prefix = f"{ensemble}-" if ensemble else ""
        return self.path / _PREDICTIONS / f"{prefix}fold{model.fold}-member{model.member}.npz"


def _decisions_digest(verified: Verified) -> str:
    decisions = sorted(
        (int(row), str(decision.label), bool(decision.withdrawn))
        for row, decision in verified.decisions.items()
    )
    return hashlib.sha256(repr(decisions).encode()).hexdigest()


def _audited_labels(data: Dataset) -> AuditedLabels:
    """Returns what a migration needs to know of the data."""
    per_cents = None
    if data.task.is_per_cent:
        labels = data.y[data.labels.is_labelled]
        per_cents = data.task.values[labels]
    return AuditedLabels(
        dataset_name=data.name,
        ids=data.ids,
        row_numbers=data.origin,
        codes=data.y,
        classes=data.classes,
        per_cents=per_cents,
    )
