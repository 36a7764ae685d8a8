"""An audit's folder. It keeps the models' beliefs and the verified rows, so that rounds add up."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.audit.case import Case
from noisyjax.data.dataset import Dataset
from noisyjax.devices import environment
from noisyjax.errors import InputError
from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.review.verified import Verified
from noisyjax.review.verified_store import VERIFIED, load_verified, store_verified
from noisyjax.storage import migrate, schemas
from noisyjax.storage.archive import read_archive, write_archive, write_json
from noisyjax.storage.outputs import Outputs
from noisyjax.storage.result_folder import CONFIG, Folder

LABELS, CORRECTED, SAMPLE = "labels.csv", "corrected.csv", "to_verify.csv"
SUMMARY, SKIPPED, MODEL = "summary.json", "skipped.csv", "model.npz"
CHANGES, TO_SETTLE, REPORT = "changes.csv", "to_settle.csv", "report.html"
ANNOTATORS, CONFUSIONS = "annotators.csv", "confusions.csv"
COPIES = "corrected"  # The folder of copies in the original's format.


@contextlib.contextmanager
def open_folder(
    path: Path | None, data: Dataset, setup: dict[str, Any], checkpoint_seconds: float
) -> Iterator["AuditFolder | None"]:
    """Locks the folder, if there is one, and puts off signals until the work is saved."""
    if path is None:
        yield None
        return
    config = {"dataset": data.name, "loaded_with": data.options, "setup": setup}
    folder = AuditFolder(path, config | {"environment": environment()}, data, checkpoint_seconds)
    with folder.open(), folder.checkpoints.catching_signals():
        yield folder


class AuditFolder(Folder):
    """Building it checks the folder, and writes nothing."""

    outputs: Outputs  # Once the folder is open.

    def __init__(
        self, path: Path, config: dict[str, Any], data: Dataset, checkpoint_seconds: float
    ) -> None:
        self._data = data
        self._old_models_go_to: Path | None = None
        super().__init__(path, schemas.AUDIT, config)
        self.checkpoints = Checkpoints(path, checkpoint_seconds)

    def refuse_change(self, section: str) -> None:
        """An earlier release may have read the same rows another way. Its models then give way."""
        try:
            super().refuse_change(section)
        except InputError:
            self._old_models_go_to = self._backup_if_read_another_way()
            if self._old_models_go_to is None:
                raise

    def prepare(self) -> None:
        super().prepare()
        self.outputs = Outputs(self.path)
        if backup := migrate.backup_folder(self.path, self.stored):
            if verified := self._earlier_verified():
                write_json(self.path / VERIFIED, schemas.VERIFIED, verified)
            names = [CONFIG, LABELS, CORRECTED, SUMMARY, SKIPPED, MODEL, CHANGES, REPORT]
            copies = (f"{COPIES}/{path.name}" for path in self.path.glob(f"{COPIES}/*"))
            self.outputs.adopt([*names, ANNOTATORS, CONFUSIONS, *copies], backup)
        if self._old_models_go_to and (self.path / "beliefs").exists():
            self._old_models_go_to.mkdir(exist_ok=True)
            (self.path / "beliefs").rename(self._old_models_go_to / "beliefs")

    def verified(self) -> Verified:
        """The rows that earlier audits here were given."""
        path = self.path / VERIFIED
        return load_verified(path, self._data) if path.exists() else Verified()

    def keep(self, verified: Verified, case: Case) -> None:
        """Stores them for the next audit."""
        if verified.decisions:
            store_verified(self.path / VERIFIED, verified, case)

    def read_beliefs(self, name: str) -> np.ndarray | None:
        """One model's probabilities on the rows of its fold, if it has been trained."""
        if not (path := self.path / "beliefs" / f"{name}.npz").exists():
            return None
        try:
            return read_archive(path, schemas.BELIEFS)["arrays"]["probabilities"]
        except InputError as error:
            raise InputError(f"{error} Delete the file to train that model again.") from error

    def write_beliefs(self, name: str, probabilities: np.ndarray) -> None:
        """Keeps them for the next audit."""
        path = self.path / "beliefs" / f"{name}.npz"
        write_archive(path, schemas.BELIEFS, {}, {"probabilities": probabilities})

    def _backup_if_read_another_way(self) -> Path | None:
        data = self._data
        if (backup := migrate.backup_folder(self.path, self.stored)) and self._earlier_verified():
            return backup
        if self.stored and data.number_form and data.number_form.per_cent:
            values = data.target_table[data.y[data.y >= 0], 0]
            return migrate.outdated_by_per_cents(self.path, self.stored, values)
        return None

    def _earlier_verified(self) -> migrate.Content | None:
        data = self._data
        if not self.stored or Path(self.stored["dataset"]).name != Path(data.name).name:
            return None
        ids = data.ids, data.origin
        return migrate.verified_rows(self.path / LABELS, ids, data.y, data.classes)
