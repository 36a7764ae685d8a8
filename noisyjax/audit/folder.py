"""An audit's folder. It keeps the models' beliefs, so that verified rows cost no training."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.data.frames import read_table
from noisyjax.data.names import find
from noisyjax.data.spreadsheet import csv_text, write_csv
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.errors import InputError
from noisyjax.storage import formats
from noisyjax.storage.archive import read_archive, read_json, write_archive
from noisyjax.storage.folder import CONFIG, Folder

LABELS, CORRECTED, SAMPLE = "labels.csv", "corrected.csv", "to_verify.csv"
SUMMARY, SKIPPED, MODEL = "summary.json", "skipped.csv", "model.npz"
CHANGES, DECIDING = "changes.csv", "to_settle.csv"
ANNOTATORS, CONFUSIONS = "annotators.csv", "confusions.csv"
COPIES = "corrected"  # The folder of copies in the original's format.


def is_first_release(path: Path | None) -> bool:
    """Whether that release began the audit in this folder, which then goes on as it began."""
    with contextlib.suppress(InputError):
        return bool(path and read_json(path / CONFIG, formats.AUDIT)["first_release"])
    return False


class AuditFolder(Folder):
    """Building it checks the folder, and that the audit will overwrite none of its `inputs`."""

    def __init__(
        self,
        path: Path,
        config: dict[str, Any],
        inputs: Iterable[object],
        checkpoint_seconds: float,
    ) -> None:
        super().__init__(path, formats.AUDIT, config)
        rewritten = {
            (path / name).resolve() for name in (LABELS, CORRECTED, CHANGES, ANNOTATORS, CONFUSIONS)
        }
        for source in (source for source in inputs if isinstance(source, str | os.PathLike)):
            full = Path(source).expanduser().resolve()
            if full in rewritten or full.parent == (path / COPIES).resolve():
                raise InputError(f"The audit would overwrite {source}. Rename that file first.")
        self.checkpoints = Checkpoints(path, checkpoint_seconds)

    def read_beliefs(self, fold: int, member: int) -> np.ndarray | None:
        """One model's probabilities on the rows of its fold, if it has been trained."""
        if not (path := self._file(fold, member)).exists():
            return None
        try:
            return read_archive(path, formats.BELIEFS)["arrays"]["probabilities"]
        except InputError as error:
            raise InputError(f"{error} Delete the file to train that model again.") from error

    def write_beliefs(self, fold: int, member: int, probabilities: np.ndarray) -> None:
        """Keeps them for the next audit."""
        write_archive(
            self._file(fold, member), formats.BELIEFS, {}, {"probabilities": probabilities}
        )

    def mend_sample(self, sample: pd.DataFrame) -> list[str]:
        """Writes the sample to verify, unless its file may hold work. Returns warnings."""
        path, whole = self.path / SAMPLE, csv_text(sample).encode()
        if not path.exists() or whole.startswith(path.read_bytes().rstrip(b"\0")):
            write_csv(path, sample)
            return []
        try:
            if find(str(path), read_table(path, ["id"]).columns, "id"):
                return []
        except InputError as error:
            return [f"{error} For a new sample to verify, move that file away and audit again."]
        return [f"{path} is damaged. For a new sample to verify, move it away and audit again."]

    def offer_deciding(self, rows: pd.DataFrame) -> None:
        """Writes the rows that would settle the share, unless their file has been filled in."""
        path = self.path / DECIDING
        with contextlib.suppress(InputError, KeyError):  # It is not ours to replace.
            if not path.exists() or read_table(path, ["id"])["label"].isna().all():
                path.unlink(missing_ok=True)
                if len(rows):
                    write_csv(path, rows)

    def last_verified_rows(self) -> int:
        """How many the previous audit in this folder had."""
        try:
            return int(read_json(self.path / SUMMARY, formats.SUMMARY)["verified_rows"])
        except (TypeError, ValueError):  # It is about to be written afresh.
            return 0

    def _file(self, fold: int, member: int) -> Path:
        return self.path / "beliefs" / f"fold{fold}-member{member}.npz"
