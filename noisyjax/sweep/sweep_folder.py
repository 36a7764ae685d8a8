"""A sweep's result folder: each finished run under a hash of its settings."""

import dataclasses
import hashlib
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import cast

import pandas as pd
from absl import logging

from noisyjax.errors import InputError
from noisyjax.fitting.trained import TrainedModel
from noisyjax.storage import schemas
from noisyjax.storage.archive import Damaged, read_archive, read_json, write_archive
from noisyjax.storage.result_folder import CONFIG, Folder
from noisyjax.storage.spreadsheet import unescape_formula, write_csv
from noisyjax.sweep.config import SweepConfig, run_id
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.report.events import event_folder, scalars, write_events
from noisyjax.sweep.results import RunResult
from noisyjax.sweep.revisions import told_apart


class SweepFolder(Folder):
    """A sweep's folder. It takes any grids over its setup."""

    def __init__(self, path: Path, config: SweepConfig) -> None:
        super().__init__(path, schemas.SWEEP, config)
        self.runs = {run.spec: run for run in read_runs(path, self.config)}

    def check(self) -> None:
        super().check()
        self.refuse_change("matrices")
        if self.stored:
            self.config["matrices"] |= self.stored["matrices"]

    def file(self, part: str, run_id: str) -> Path:
        """Where a run's result (in `runs`) or its model (in `models`) is kept."""
        return self.path / part / f"{run_id}.npz"

    def set_aside(self, run_ids: list[str]) -> None:
        """Keeps these runs out of every table, and says so."""
        self.config["superseded"] = run_ids
        if run_ids:
            self.config["notes"].append(
                f"{len(run_ids)} stored runs are of earlier code of your method or noise, and are "
                "left out. They return if that code does."
            )

    def save_labels(self, spec: RunSpec, table: Callable[[RunSpec], pd.DataFrame]) -> None:
        """Writes a run's labels, unless another method's run has written the same."""
        if not (path := labels_file(self.path, spec)).exists():
            write_csv(path, table(spec))

    def add_event(self, spec: RunSpec, step: int, metrics: dict[str, float]) -> None:
        """Shows a point of a run in TensorBoard."""
        write_events(event_folder(self.path, spec, self.run_id(spec)), [(step, metrics)])

    def complete_events(self, run: RunResult) -> None:
        """Replaces a finished run's event files, which may lack points or repeat them, by one."""
        shutil.rmtree(folder := event_folder(self.path, run.spec, run.run_id), ignore_errors=True)
        points = (
            dict(zip(run.curve, x, strict=True)) for x in zip(*run.curve.values(), strict=True)
        )
        write_events(folder, map(scalars, points))

    def run_id(self, spec: RunSpec) -> str:
        """A stored run keeps its id when it trains again."""
        return self.runs[spec].run_id if spec in self.runs else run_id(self.config, spec)

    def has_model(self, run: RunResult) -> bool:
        """Whether a whole model of that run is stored."""
        path = self.file("models", run.run_id)
        try:
            return path.exists() and bool(read_archive(path, schemas.MODEL))
        except Damaged as error:
            logging.warning("%s That run trains again.", error)
            return False

    def save(self, run: RunResult, model: TrainedModel | None) -> None:
        """Stores a finished run, and its model unless that diverged."""
        run = dataclasses.replace(run, run_id=self.run_id(run.spec))
        if model and not run.diverged:
            model.save(self.file("models", run.run_id))
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
        del fields["model"], fields["state"]
        arrays = {name: fields.pop(name) for name in ("q", "realised_q", "class_accuracy")}
        for table in ("curve", "ambiguous"):
            arrays |= {f"{table}/{name}": value for name, value in fields.pop(table).items()}
        header = fields | {"spec": dataclasses.asdict(run.spec)}
        path = self.file("runs", run.run_id)
        write_archive(path, schemas.RUN, header, {k: v for k, v in arrays.items() if v is not None})


def labels_file(folder: Path, spec: RunSpec) -> Path:
    """Where the labels of a run are kept. All methods on the same labels share the file."""
    rest = repr((spec.noise, spec.noise_code, spec.train_size, spec.clean_size, spec.clean_use))
    rest += f" {spec.imbalance}" * (spec.imbalance > 1)
    name = re.sub(r"\W+", "_", Path(spec.noise).stem)[:40]
    digest = hashlib.sha256(rest.encode()).hexdigest()[:6]
    return folder / "labels" / f"{name}-level{spec.noise_level}-seed{spec.seed}-{digest}.csv"


def read_labels(folder: Path, spec: RunSpec) -> pd.DataFrame:
    """A run's labels, as `save_labels` wrote them."""
    if not (path := labels_file(folder, spec)).exists():
        raise InputError(
            f"{folder} does not hold that run's labels. Repeat its sweep with save_labels, which "
            "trains nothing again."
        )
    return pd.read_csv(path, keep_default_na=False, na_values=[""]).map(
        lambda cell: unescape_formula(cell) if isinstance(cell, str) else cell
    )


def read_config(folder: Path) -> SweepConfig:
    """The configuration of a sweep's folder."""
    return cast(SweepConfig, read_json(folder / CONFIG, schemas.SWEEP))


def stored_config(folder: Path) -> SweepConfig | None:
    """The same, or None if the folder holds no sweep."""
    try:
        return read_config(folder)
    except InputError:
        return None


def read_runs(folder: Path, config: SweepConfig) -> list[RunResult]:
    """All finished runs of a result folder."""
    return [_read_run(path, config) for path in sorted(folder.glob("runs/[0-9a-f]*.npz"))]


def current_runs(folder: Path, config: SweepConfig) -> list[RunResult]:
    """Those that no edit of a user's code has superseded."""
    runs = read_runs(folder, config)
    return told_apart([run for run in runs if run.run_id not in config["superseded"]])


def _read_run(path: Path, config: SweepConfig) -> RunResult:
    try:
        header = read_archive(path, schemas.RUN, setup=config["setup"])
    except InputError as error:
        raise InputError(f"{error} Delete the file to train that run again.") from error
    arrays = header.pop("arrays")
    fields = {
        name: value for name, value in header.items() if name in RunResult.__dataclass_fields__
    }
    place = header["spec"]
    spec = RunSpec(**place | {"params": tuple(map(tuple, place["params"]))})
    fields |= {"spec": spec, "curve": {}, "ambiguous": {}}
    for key, array in arrays.items():
        table, _, name = key.rpartition("/")
        (fields[table] if table else fields)[name] = array
    return RunResult(**fields)
