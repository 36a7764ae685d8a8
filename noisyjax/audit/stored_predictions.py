"""`held_out.npz`: all that an audit's models predicted, so that its review needs none of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from noisyjax.audit.predicting.leaks import Leak
from noisyjax.audit.steps import HeldOut
from noisyjax.scoring.evidence import Predictions
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_archive, write_archive


class StoredPredictions(NamedTuple):
    """The file's content."""

    held_out: HeldOut
    model_warnings: list[str]


def write_held_out(path: Path, stored: StoredPredictions) -> None:
    """Stores the predictions, in place of any others."""
    held_out = stored.held_out
    arrays: dict[str, np.ndarray] = {}
    ensembles = {}
    by_name = {"predictions": held_out.predictions, "without_leaks": held_out.without_leaks}
    for name, predictions in by_name.items():
        if predictions is not None:
            arrays[name] = predictions.values
            ensembles[name] = {
                "is_plain": predictions.is_plain.tolist(),
                "from_text": bool(predictions.from_text),
            }
    leaks = []
    for number, leak in enumerate(held_out.leaks):
        if leak.groups is not None:
            arrays[f"groups{number}"] = leak.groups
        leaks.append(
            {
                "name": leak.name,
                "change_rate": float(leak.change_rate),
                "is_time": bool(leak.is_time),
                "factor": None if leak.factor is None else float(leak.factor),
            }
        )
    header = {"ensembles": ensembles, "leaks": leaks, "model_warnings": stored.model_warnings}
    write_archive(path, schemas.HELD_OUT, header, arrays, compress=False)


def read_held_out(path: Path) -> StoredPredictions:
    """Undoes `write_held_out`."""
    archive = read_archive(path, schemas.HELD_OUT)
    arrays = archive["arrays"]
    ensembles = {
        name: Predictions(
            values=arrays[name],
            is_plain=np.array(ensemble["is_plain"]),
            from_text=ensemble["from_text"],
        )
        for name, ensemble in archive["ensembles"].items()
    }
    leaks = [
        Leak(groups=arrays.get(f"groups{number}"), **fields)
        for number, fields in enumerate(archive["leaks"])
    ]
    held_out = HeldOut(ensembles.get("predictions"), leaks, ensembles.get("without_leaks"))
    return StoredPredictions(held_out, archive["model_warnings"])
