"""A result folder: its configuration, and each finished run under a hash of its settings."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from noisyjax.engine.archive import (
    PARTIAL,
    check_stamp,
    read_archive,
    replacing,
    stamp,
    write_archive,
)
from noisyjax.errors import InputError
from noisyjax.grid import RunSpec
from noisyjax.results import RunResult

_VERSION = 1
_CONFIG = "config.json"


class Store:
    """One folder serves one setup (data, model and training), and any grids over it."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        """Checks that the folder can take this configuration. It writes nothing yet."""
        self.folder = folder
        self.config = stamp("sweep", _VERSION) | json.loads(json.dumps(config))
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a new or empty folder for the results.")
        if folder.exists() and any(path.suffix != PARTIAL for path in folder.iterdir()):
            try:
                stored = read_config(folder)
            except InputError as error:
                raise InputError(f"{error} The folder is not empty, so choose another.") from error
            for section in ("setup", "matrices"):
                self._refuse_change(stored[section], self.config[section])
            self.config["matrices"] |= stored["matrices"]

    def open(self) -> None:
        """Makes the folder, and records the configuration."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / _CONFIG) as partial:
                partial.write_text(json.dumps(self.config, indent=2) + "\n", "utf-8")
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}.") from error

    def path(self, part: str, run_id: str) -> Path:
        """Where a run's result (in `runs`) or its model (in `models`) is kept."""
        return self.folder / part / f"{run_id}.npz"

    def save(self, run: RunResult) -> None:
        """Stores a finished run."""
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
        arrays = {name: fields.pop(name) for name in ("q", "realised_q")}
        for table in ("curve", "ambiguous"):
            arrays |= {f"{table}/{name}": value for name, value in fields.pop(table).items()}
        header = stamp("run", _VERSION) | fields | {"spec": dataclasses.asdict(run.spec)}
        path = self.path("runs", run.run_id)
        path.parent.mkdir(exist_ok=True)
        write_archive(path, header, {k: v for k, v in arrays.items() if v is not None})

    def _refuse_change(self, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
        for name, value in wanted.items():
            if stored.get(name, value) != value:
                raise InputError(
                    f"{self.folder} holds results for another {name} "
                    f"({stored[name]}, not {value}). Choose a new folder."
                )


def run_id(config: dict[str, Any], spec: RunSpec) -> str:
    """The hash of all that a run's result depends on."""
    facts = [config["setup"], config["matrices"].get(spec.noise), dataclasses.asdict(spec)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def read_config(folder: Path) -> dict[str, Any]:
    """The configuration of a result folder."""
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has no readable {_CONFIG} from a noisyjax sweep.") from error
    check_stamp(folder / _CONFIG, config, "sweep", _VERSION)
    return config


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
