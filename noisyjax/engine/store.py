"""A sweep's result folder: each finished run under a hash of its settings."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from noisyjax.engine.archive import (
    read_archive,
    stamp,
    write_archive,
)
from noisyjax.engine.folder import Folder, read_config
from noisyjax.errors import InputError
from noisyjax.grid import RunSpec
from noisyjax.results import RunResult

_VERSION = 1


class Store(Folder):
    """A sweep's folder. It takes any grids over its setup."""

    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        super().__init__(path, "sweep", _VERSION, config)

    def check(self) -> None:
        super().check()
        self.refuse_change("matrices")
        if self.stored:
            self.config["matrices"] |= self.stored["matrices"]

    def file(self, part: str, run_id: str) -> Path:
        """Where a run's result (in `runs`) or its model (in `models`) is kept."""
        return self.path / part / f"{run_id}.npz"

    def save(self, run: RunResult) -> None:
        """Stores a finished run."""
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
        arrays = {name: fields.pop(name) for name in ("q", "realised_q")}
        for table in ("curve", "ambiguous"):
            arrays |= {f"{table}/{name}": value for name, value in fields.pop(table).items()}
        header = stamp("run", _VERSION) | fields | {"spec": dataclasses.asdict(run.spec)}
        path = self.file("runs", run.run_id)
        path.parent.mkdir(exist_ok=True)
        write_archive(path, header, {k: v for k, v in arrays.items() if v is not None})


def run_id(config: dict[str, Any], spec: RunSpec) -> str:
    """The hash of all that a run's result depends on."""
    facts = [config["setup"], config["matrices"].get(spec.noise), dataclasses.asdict(spec)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def read_sweep_config(folder: Path) -> dict[str, Any]:
    """The configuration of a sweep's folder."""
    return read_config(folder, "sweep", _VERSION)


def read_runs(folder: Path) -> list[RunResult]:
    """All finished runs of a result folder."""
    return [_read_run(path) for path in sorted(folder.glob("runs/[0-9a-f]*.npz"))]


def _read_run(path: Path) -> RunResult:
    try:
        header, arrays = read_archive(path, "run", _VERSION)
    except InputError as error:
        raise InputError(f"{error} Delete the file to train that run again.") from error
    fields = {name: value for name, value in header.items() if not name.startswith("format")}
    fields |= {"spec": RunSpec(**header["spec"]), "curve": {}, "ambiguous": {}}
    for key, array in arrays.items():
        table, _, name = key.rpartition("/")
        (fields[table] if table else fields)[name] = array
    return RunResult(**fields)
