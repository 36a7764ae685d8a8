"""An audit's folder. It keeps the models' beliefs and the verified rows, so that rounds add up."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit.verified import NONE, Verified
from noisyjax.data.dataset import Dataset
from noisyjax.data.spreadsheet import unguarded
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.errors import InputError
from noisyjax.storage import formats
from noisyjax.storage.archive import read_archive, read_json, write_archive, write_json
from noisyjax.storage.folder import CONFIG, Folder
from noisyjax.storage.outputs import Outputs

LABELS, CORRECTED, SAMPLE = "labels.csv", "corrected.csv", "to_verify.csv"
SUMMARY, SKIPPED, MODEL = "summary.json", "skipped.csv", "model.npz"
CHANGES, DECIDING, REPORT = "changes.csv", "to_settle.csv", "report.html"
ANNOTATORS, CONFUSIONS = "annotators.csv", "confusions.csv"
COPIES = "corrected"  # The folder of copies in the original's format.
_VERIFIED = "verified.json"


class AuditFolder(Folder):
    """Building it checks the folder, and writes nothing."""

    outputs: Outputs  # Once the folder is open.

    def __init__(
        self, path: Path, config: dict[str, Any], data: Dataset, checkpoint_seconds: float
    ) -> None:
        self._data, self._outdated = data, False
        super().__init__(path, formats.AUDIT, config)
        self.checkpoints = Checkpoints(path, checkpoint_seconds)

    def refuse_change(self, section: str) -> None:
        """An earlier release may have read the same rows another way. Its models then give way."""
        try:
            super().refuse_change(section)
        except InputError:
            assert self.stored is not None
            name, same = Path(self.stored["dataset"]).name, Path(self._data.name).name
            if "release" not in self.stored or name != same or self._earlier_table() is None:
                raise
            self._outdated = True

    def prepare(self) -> None:
        """Backs up the files of an earlier release, since it kept no record of edits."""
        super().prepare()
        self.outputs = Outputs(self.path)
        if not self.stored or "release" not in self.stored:
            return
        if (table := self._earlier_table()) is not None:
            self.keep(_verified_in(table, self._data))
        (aside := self.path / f"release-{self.stored['release']}").mkdir(exist_ok=True)
        names = [CONFIG, LABELS, CORRECTED, SUMMARY, SKIPPED, MODEL, CHANGES, REPORT]
        names += [
            ANNOTATORS,
            CONFUSIONS,
            *(f"{COPIES}/{x.name}" for x in self.path.glob(f"{COPIES}/*")),
        ]
        self.outputs.adopt(names, aside)
        for name in ("beliefs", "checkpoints"):
            if self._outdated and (self.path / name).exists():
                (self.path / name).rename(aside / name)

    def verified(self) -> Verified:
        """The rows that earlier audits here were given."""
        if not (path := self.path / _VERIFIED).exists():
            return NONE
        stored = read_json(path, formats.VERIFIED)
        rows, labels = (np.array(stored[key], int) for key in ("rows", "labels"))
        random, by_number = np.array(stored["random"], bool), np.zeros(len(rows), bool)
        return Verified(rows, labels, random, by_number, stored["skipped"], stored["passed"])

    def keep(self, verified: Verified) -> None:
        """Stores them for the next audit. Rows go by their place, since the data cannot change."""
        if len(verified.rows) or verified.skipped or (self.path / _VERIFIED).exists():
            stored = {key: np.asarray(getattr(verified, key)) for key in formats.VERIFIED.required}
            lists = {key: values.tolist() for key, values in stored.items()}
            write_json(self.path / _VERIFIED, formats.VERIFIED, lists)

    def read_beliefs(self, name: str) -> np.ndarray | None:
        """One model's probabilities on the rows of its fold, if it has been trained."""
        if not (path := self.path / "beliefs" / f"{name}.npz").exists():
            return None
        try:
            return read_archive(path, formats.BELIEFS)["arrays"]["probabilities"]
        except InputError as error:
            raise InputError(f"{error} Delete the file to train that model again.") from error

    def write_beliefs(self, name: str, probabilities: np.ndarray) -> None:
        """Keeps them for the next audit."""
        path = self.path / "beliefs" / f"{name}.npz"
        write_archive(path, formats.BELIEFS, {}, {"probabilities": probabilities})

    def _earlier_table(self) -> pd.DataFrame | None:
        """The folder's `labels.csv` in the data's order, if it is of these rows and labels."""
        with contextlib.suppress(OSError, ValueError, KeyError):
            table = pd.read_csv(self.path / LABELS, dtype=str, keep_default_na=False).map(unguarded)
            given = pd.Index(self._data.classes).get_indexer(table["given_label"])
            for ids in (self._data.ids, self._data.origin):
                order = pd.Index(table["id"]).get_indexer(ids.astype(str))
                if (order >= 0).all() and np.array_equal(given[order], self._data.y):
                    return table.iloc[order].reset_index(drop=True)
        return None


def _verified_in(table: pd.DataFrame, data: Dataset) -> Verified:
    checked = table[table["verified"] == "1"]
    labels = pd.Index(data.classes).get_indexer(checked["suggested_label"])
    skipped = table.index[table["skipped"] == "1"].tolist() if "skipped" in table else []
    chosen = np.zeros(len(checked), bool)
    return Verified(checked.index.to_numpy(), labels, chosen, chosen, skipped)
