"""A sweep's result folder: each finished run under a hash of its settings."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from absl import logging

from noisyjax.core.training import Training
from noisyjax.engine.folder import CONFIG, Folder
from noisyjax.errors import InputError
from noisyjax.grid import RunSpec
from noisyjax.results import RunResult
from noisyjax.storage import formats
from noisyjax.storage.archive import Damaged, read_archive, read_json, write_archive

# A run's id always hashes these fields, which the first release had. Any later one counts only
# where it departs from its default, so that adding a field orphans no stored run.
_FIRST_SETUP = [
    "recipe",
    "data",
    "model",
    "epochs",
    "steps",
    "batch_size",
    "learning_rate",
    "schedule",
    "weight_decay",
    "precision",
    "standardise",
    "crop",
    "flip",
    "jitter",
    "evaluations",
    "release",
    "penalty_kind",
    "ambiguity",
]
_FIRST_SPEC = [
    "method",
    "noise",
    "noise_level",
    "seed",
    "train_size",
    "clean_size",
    "clean_use",
    "alpha",
    "gamma",
    "penalty",
]


class Store(Folder):
    """A sweep's folder. It takes any grids over its setup."""

    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        super().__init__(path, formats.SWEEP, config)

    def check(self) -> None:
        super().check()
        self.refuse_change("matrices")
        if self.stored:
            self.config["matrices"] |= self.stored["matrices"]

    def file(self, part: str, run_id: str) -> Path:
        """Where a run's result (in `runs`) or its model (in `models`) is kept."""
        return self.path / part / f"{run_id}.npz"

    def has(self, run_id: str, with_model: bool) -> bool:
        """Whether a run is stored, with a whole model if it should have one."""
        if not (path := self.file("runs", run_id)).exists():
            return False
        if not with_model or _read_run(path).diverged:
            return True
        try:
            return (path := self.file("models", run_id)).exists() and bool(
                read_archive(path, formats.MODEL)
            )
        except Damaged as error:
            logging.warning("%s That run trains again.", error)
            return False

    def save(self, run: RunResult) -> None:
        """Stores a finished run."""
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
        arrays = {name: fields.pop(name) for name in ("q", "realised_q")}
        for table in ("curve", "ambiguous"):
            arrays |= {f"{table}/{name}": value for name, value in fields.pop(table).items()}
        header = fields | {"spec": dataclasses.asdict(run.spec)}
        path = self.file("runs", run.run_id)
        write_archive(path, formats.RUN, header, {k: v for k, v in arrays.items() if v is not None})


def run_id(config: dict[str, Any], spec: RunSpec) -> str:
    """The hash of all that a run's result depends on."""
    setup = _frozen(config["setup"], _FIRST_SETUP, Training)
    place = _frozen(dataclasses.asdict(spec), _FIRST_SPEC, RunSpec)
    facts = [setup, config["matrices"].get(spec.noise), place]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _frozen(values: dict[str, Any], first: list[str], settings: type) -> dict[str, Any]:
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    return {k: value for k, value in values.items() if k in first or value != defaults.get(k)}


def read_sweep_config(folder: Path) -> dict[str, Any]:
    """The configuration of a sweep's folder."""
    return read_json(folder / CONFIG, formats.SWEEP)


def stored_config(folder: Path) -> dict[str, Any]:
    """The same, or nothing if the folder holds no sweep."""
    try:
        return read_sweep_config(folder)
    except InputError:
        return {}


def read_runs(folder: Path) -> list[RunResult]:
    """All finished runs of a result folder."""
    return [_read_run(path) for path in sorted(folder.glob("runs/[0-9a-f]*.npz"))]


def _read_run(path: Path) -> RunResult:
    try:
        header = read_archive(path, formats.RUN)
    except InputError as error:
        raise InputError(f"{error} Delete the file to train that run again.") from error
    arrays = header.pop("arrays")
    fields = {name: value for name, value in header.items() if not name.startswith("format")}
    fields |= {"spec": RunSpec(**header["spec"]), "curve": {}, "ambiguous": {}}
    for key, array in arrays.items():
        table, _, name = key.rpartition("/")
        (fields[table] if table else fields)[name] = array
    return RunResult(**fields)
