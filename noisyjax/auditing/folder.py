"""An audit's folder. It keeps the models' beliefs, so that verified rows cost no training."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.engine.archive import read_archive, stamp, write_archive
from noisyjax.engine.folder import Folder
from noisyjax.errors import InputError

VERSION = 1
LABELS, CORRECTED, SAMPLE = "labels.csv", "corrected.csv", "to_verify.csv"
_BELIEFS = "beliefs.npz"


class AuditFolder(Folder):
    """Building it checks the folder and opens it."""

    def __init__(self, path: Path, config: dict[str, Any], inputs: Iterable[object]) -> None:
        super().__init__(path, "audit", VERSION, config)
        rewritten = {(path / name).resolve() for name in (LABELS, CORRECTED)}
        for source in inputs:
            if (
                isinstance(source, str | os.PathLike)
                and Path(source).expanduser().resolve() in rewritten
            ):
                raise InputError(f"The audit would overwrite {source}. Rename that file first.")
        self.open()

    def stored_beliefs(self) -> np.ndarray | None:
        """[E, N, K], if an earlier audit trained them."""
        if not (self.path / _BELIEFS).exists():
            return None
        try:
            return read_archive(self.path / _BELIEFS, "beliefs", VERSION)[1]["members"]
        except InputError as error:
            raise InputError(f"{error} Delete the file to train again.") from error

    def store_beliefs(self, members: np.ndarray) -> None:
        """Keeps them for the next audit."""
        write_archive(self.path / _BELIEFS, stamp("beliefs", VERSION), {"members": members})
