"""A sweep's result folder: each finished run under a hash of its settings."""

import dataclasses
from pathlib import Path
from typing import cast

from absl import logging

from noisyjax.errors import InputError
from noisyjax.storage import first_release, formats
from noisyjax.storage.archive import Damaged, read_archive, read_json, write_archive
from noisyjax.storage.folder import CONFIG, Folder
from noisyjax.sweep.config import SweepConfig
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.results import RunResult
from noisyjax.trained import TrainedModel


class SweepFolder(Folder):
    """A sweep's folder. It takes any grids over its setup."""

    def __init__(self, path: Path, config: SweepConfig) -> None:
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
        if not with_model or _read_run(path, self.config).diverged:
            return True
        try:
            return (path := self.file("models", run_id)).exists() and bool(
                read_archive(path, formats.MODEL)
            )
        except Damaged as error:
            logging.warning("%s That run trains again.", error)
            return False

    def save(self, run: RunResult, model: TrainedModel | None) -> None:
        """Stores a finished run, and its model unless that diverged."""
        if model and not run.diverged:
            model.save(self.file("models", run.run_id))
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
        arrays = {name: fields.pop(name) for name in ("q", "realised_q")}
        for table in ("curve", "ambiguous"):
            arrays |= {f"{table}/{name}": value for name, value in fields.pop(table).items()}
        header = fields | {"spec": dataclasses.asdict(run.spec)}
        path = self.file("runs", run.run_id)
        write_archive(path, formats.RUN, header, {k: v for k, v in arrays.items() if v is not None})


def read_config(folder: Path) -> SweepConfig:
    """The configuration of a sweep's folder."""
    return cast(SweepConfig, read_json(folder / CONFIG, formats.SWEEP))


def stored_config(folder: Path) -> SweepConfig | None:
    """The same, or None if the folder holds no sweep."""
    try:
        return read_config(folder)
    except InputError:
        return None


def read_runs(folder: Path, config: SweepConfig) -> list[RunResult]:
    """All finished runs of a result folder."""
    return [_read_run(path, config) for path in sorted(folder.glob("runs/[0-9a-f]*.npz"))]


def _read_run(path: Path, config: SweepConfig) -> RunResult:
    try:
        header = read_archive(path, formats.RUN)
    except InputError as error:
        raise InputError(f"{error} Delete the file to train that run again.") from error
    arrays = header.pop("arrays")
    fields = {name: value for name, value in header.items() if not name.startswith("format")}
    if (params := header["spec"]["params"]) is None:
        params = first_release.implied_params(header["spec"], config["setup"]).items()
    spec = RunSpec(**header["spec"] | {"params": tuple(map(tuple, params))})
    fields |= {"spec": spec, "curve": {}, "ambiguous": {}}
    for key, array in arrays.items():
        table, _, name = key.rpartition("/")
        (fields[table] if table else fields)[name] = array
    return RunResult(**fields)
