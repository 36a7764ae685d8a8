"""An audit's folder. It keeps the models' beliefs, so that verified rows cost no training."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.engine.archive import read_archive, stamp, write_archive
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.engine.folder import Folder
from noisyjax.errors import InputError

VERSION = 1
LABELS, CORRECTED, SAMPLE = "labels.csv", "corrected.csv", "to_verify.csv"
SUMMARY, SKIPPED, MODEL = "summary.json", "skipped.csv", "model.npz"


class AuditFolder(Folder):
    """Building it checks the folder, and that the audit will overwrite none of its `inputs`."""

    def __init__(
        self,
        path: Path,
        config: dict[str, Any],
        inputs: Iterable[object],
        checkpoint_seconds: float,
    ) -> None:
        super().__init__(path, "audit", VERSION, config)
        rewritten = {(path / name).resolve() for name in (LABELS, CORRECTED)}
        for source in inputs:
            if (
                isinstance(source, str | os.PathLike)
                and Path(source).expanduser().resolve() in rewritten
            ):
                raise InputError(f"The audit would overwrite {source}. Rename that file first.")
        self.checkpoints = Checkpoints(path, checkpoint_seconds)

    def read_beliefs(self, fold: int, member: int) -> np.ndarray | None:
        """One model's probabilities on the rows of its fold, if it has been trained."""
        if not (path := self._file(fold, member)).exists():
            return None
        try:
            return read_archive(path, "beliefs", VERSION)[1]["probabilities"]
        except InputError as error:
            raise InputError(f"{error} Delete the file to train that model again.") from error

    def write_beliefs(self, fold: int, member: int, probabilities: np.ndarray) -> None:
        """Keeps them for the next audit."""
        path = self._file(fold, member)
        path.parent.mkdir(exist_ok=True)
        write_archive(path, stamp("beliefs", VERSION), {"probabilities": probabilities})

    def last_verified_rows(self) -> int:
        """How many the previous audit in this folder had."""
        try:
            return json.loads((self.path / SUMMARY).read_bytes())["verified_rows"]
        except (OSError, ValueError, KeyError):
            return 0

    def _file(self, fold: int, member: int) -> Path:
        return self.path / "beliefs" / f"fold{fold}-member{member}.npz"
