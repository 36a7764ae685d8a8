"""An audit's folder. It keeps the models' beliefs and the verified rows, so that rounds add up."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.audit.review.verified import NONE, Verified
from noisyjax.data.dataset import Dataset
from noisyjax.devices import environment
from noisyjax.errors import InputError
from noisyjax.storage import migrate, schemas
from noisyjax.storage.archive import read_archive, read_json, write_archive, write_json
from noisyjax.storage.outputs import Outputs
from noisyjax.storage.result_folder import CONFIG, Folder
from noisyjax.training.engine.checkpoints import Checkpoints

LABELS, CORRECTED, SAMPLE = "labels.csv", "corrected.csv", "to_verify.csv"
SUMMARY, SKIPPED, MODEL = "summary.json", "skipped.csv", "model.npz"
CHANGES, DECIDING, REPORT = "changes.csv", "to_settle.csv", "report.html"
ANNOTATORS, CONFUSIONS = "annotators.csv", "confusions.csv"
COPIES = "corrected"  # The folder of copies in the original's format.
_VERIFIED = "verified.json"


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
        self._data, self._outdated = data, False
        super().__init__(path, schemas.AUDIT, config)
        self.checkpoints = Checkpoints(path, checkpoint_seconds)

    def refuse_change(self, section: str) -> None:
        """An earlier release may have read the same rows another way. Its models then give way."""
        try:
            super().refuse_change(section)
        except InputError:
            if not (migrate.backup_folder(self.path, self.stored) and self._earlier_verified()):
                raise
            self._outdated = True

    def prepare(self) -> None:
        super().prepare()
        self.outputs = Outputs(self.path)
        if not (backup := migrate.backup_folder(self.path, self.stored)):
            return
        if verified := self._earlier_verified():
            write_json(self.path / _VERIFIED, schemas.VERIFIED, verified)
        names = [CONFIG, LABELS, CORRECTED, SUMMARY, SKIPPED, MODEL, CHANGES, REPORT, ANNOTATORS]
        copies = (f"{COPIES}/{path.name}" for path in self.path.glob(f"{COPIES}/*"))
        self.outputs.adopt([*names, CONFUSIONS, *copies], backup)
        if self._outdated and (self.path / "beliefs").exists():
            (self.path / "beliefs").rename(backup / "beliefs")

    def verified(self) -> Verified:
        """The rows that earlier audits here were given."""
        if not (path := self.path / _VERIFIED).exists():
            return NONE
        stored = read_json(path, schemas.VERIFIED)
        rows, labels = np.array(stored["rows"], int), np.array(stored["labels"], object)
        random, by_number = np.array(stored["random"], bool), np.zeros(len(rows), bool)
        return Verified(rows, labels, random, by_number, stored["skipped"], stored["passed"])

    def keep(self, verified: Verified) -> None:
        """Stores them for the next audit. Rows go by their place, since the data cannot change."""
        if len(verified.rows) or verified.skipped or (self.path / _VERIFIED).exists():
            stored = {key: np.asarray(getattr(verified, key)) for key in schemas.VERIFIED.required}
            lists = {key: values.tolist() for key, values in stored.items()}
            write_json(self.path / _VERIFIED, schemas.VERIFIED, lists)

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

    def _earlier_verified(self) -> migrate.Content | None:
        data = self._data
        if not self.stored or Path(self.stored["dataset"]).name != Path(data.name).name:
            return None
        ids = data.ids, data.origin
        return migrate.verified_rows(self.path / LABELS, ids, data.y, data.classes)
