"""A sweep's result folder, which keeps each finished run under a hash of its settings."""

import dataclasses
import hashlib
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import pandas as pd
from absl import logging

from noisyjax.errors import InputError
from noisyjax.fitting.trained import TrainedModel
from noisyjax.storage import schemas
from noisyjax.storage.archive import Damaged, read_archive, read_json, write_archive, write_json
from noisyjax.storage.result_folder import CONFIG, Folder
from noisyjax.storage.spreadsheet import unescape_formula, write_csv
from noisyjax.sweep.config import SweepConfig, run_id
from noisyjax.sweep.grid import GIVEN_NOISE, RunSpec, recorded_noise
from noisyjax.sweep.predictions import RunPredictions, predictions_file
from noisyjax.sweep.report.events import event_folder, points_of, write_events
from noisyjax.sweep.revisions import with_old_revisions_renamed
from noisyjax.sweep.run_result import RunResult

# How the fields of a `RunResult` are stored. Those that are not listed go into the JSON header.
_ARRAY_FIELDS = ("q", "realised_q", "class_accuracy", "class_rows")
_ARRAY_DICT_FIELDS = ("curve", "ambiguous")  # Their arrays get names like "curve/step".
_UNSTORED_FIELDS = ("model", "state")

_MAX_NOISE_LETTERS = 40  # In the name of a file of labels.


class SweepFolder(Folder):
    """A sweep's folder. It takes any number of grids, as long as their setup is the same.

    Attributes:
        runs: The runs that it held when this object was made.
    """

    def __init__(self, path: Path, config: SweepConfig) -> None:
        super().__init__(path, schemas.SWEEP, config)
        self.runs = {run.spec: run for run in _read_runs(path, self.config)}

    def check(self) -> None:
        """Checks the folder as `Folder` does, and refuses a noise matrix changed under its name.

        The new configuration then takes over the matrices of the `stored` one, if there is one.
        """
        super().check()
        self.refuse_change("matrices")
        if self.stored:
            self.config["matrices"] |= self.stored["matrices"]

    def run_file(self, run_id: str) -> Path:
        """Returns the file of a run's result."""
        return self.path / "runs" / f"{run_id}.npz"

    def model_file(self, run_id: str) -> Path:
        """Returns the file of a run's model."""
        return self.path / "models" / f"{run_id}.npz"

    def predictions_file(self, run_id: str) -> Path:
        """Returns the file of a run's probabilities."""
        return predictions_file(self.path, run_id)

    def run_id(self, spec: RunSpec) -> str:
        """Returns the run's id. A stored run keeps its own when it trains again."""
        if spec in self.runs:
            return self.runs[spec].run_id
        return run_id(self.config, spec)

    def read_run(self, spec: RunSpec) -> RunResult | None:
        """Returns the run's result as it is on disk now, or None if there is none."""
        path = self.run_file(self.run_id(spec))
        return _read_run(path, self.config) if path.exists() else None

    def has_predictions(self, run: RunResult) -> bool:
        """Returns whether that run's probabilities are stored."""
        return self.predictions_file(run.run_id).exists()

    def has_model(self, run: RunResult) -> bool:
        """Returns whether an undamaged model of that run is stored."""
        path = self.model_file(run.run_id)
        if not path.exists():
            return False
        try:
            read_archive(path, schemas.MODEL)
        except Damaged as error:
            logging.warning("%s That run trains again.", error)
            return False
        return True

    def set_aside(self, run_ids: list[str]) -> None:
        """Keeps these runs out of every table, and adds a note that says so. Their files stay."""
        self.config["superseded"] = run_ids
        if run_ids:
            self.config["notes"].append(
                f"{len(run_ids)} stored runs are of earlier code of your method or noise, and are "
                "left out. They return if that code does."
            )

    def mark_asked_for(self, specs: Iterable[RunSpec]) -> None:
        """Notes that a grid lists these runs, so that none counts as being at an added level."""
        asked_for = {self.run_id(spec) for spec in specs}
        self.config["added_runs"] = sorted(set(self.config["added_runs"]) - asked_for)

    def mark_added(self, specs: Iterable[RunSpec]) -> None:
        """Records these runs as being at added levels, except those that are already stored."""
        new_ids = {self.run_id(spec) for spec in specs if spec not in self.runs}
        self.config["added_runs"] = sorted(new_ids.union(self.config["added_runs"]))
        write_json(self.path / CONFIG, schemas.SWEEP, self.config)

    def save(
        self, run: RunResult, model: TrainedModel | None, predictions: RunPredictions | None
    ) -> None:
        """Stores a finished run, any predictions, and its model unless that diverged."""
        run = dataclasses.replace(run, run_id=self.run_id(run.spec))
        if model and not run.diverged:
            model.save(self.model_file(run.run_id))
        if predictions is not None:
            path = self.predictions_file(run.run_id)
            header = {"classes": self.config["classes"]}
            write_archive(path, schemas.RUN_PREDICTIONS, header, predictions._asdict())
        _write_run(self.run_file(run.run_id), run)

    def save_labels(
        self, specs: Iterable[RunSpec], labels_of: Callable[[RunSpec], pd.DataFrame]
    ) -> None:
        """Writes each run's labels, unless the run of another method has written the same."""
        for spec in specs:
            if _stored_labels_file(self.path, spec) is not None:
                continue
            labels = labels_of(spec)
            untrusted = labels[labels["role"] != "trusted"]
            knows_truth = "true_label" in labels
            are_all_true = knows_truth and untrusted["label"].equals(untrusted["true_label"])
            noise = recorded_noise(spec, are_all_true)
            write_csv(_labels_file(self.path, spec, noise), labels)

    def add_event(self, spec: RunSpec, step: int, metrics: dict[str, float]) -> None:
        """Shows one point of a run in TensorBoard, while the run trains."""
        write_events(event_folder(self.path, spec, self.run_id(spec)), [(step, metrics)])

    def rewrite_events(self, runs: Iterable[RunResult]) -> None:
        """Writes each run's events afresh, as a resumed run's files may lack or repeat points."""
        for run in runs:
            folder = event_folder(self.path, run.spec, run.run_id)
            shutil.rmtree(folder, ignore_errors=True)
            write_events(folder, points_of(run.curve))


def read_config(folder: Path) -> SweepConfig:
    """Returns the configuration of a sweep's folder."""
    return cast(SweepConfig, read_json(folder / CONFIG, schemas.SWEEP))


def read_config_if_any(folder: Path | None) -> SweepConfig | None:
    """Returns the folder's configuration, or None if there is no folder or it holds no sweep."""
    if folder is None:
        return None
    try:
        return read_config(folder)
    except InputError:
        return None


def current_runs(folder: Path, config: SweepConfig) -> list[RunResult]:
    """Returns the folder's finished runs that no edit of a user's code has superseded."""
    runs = [run for run in _read_runs(folder, config) if run.run_id not in config["superseded"]]
    return with_old_revisions_renamed(runs)


def read_labels(folder: Path, spec: RunSpec) -> pd.DataFrame:
    """Returns a run's labels, as `save_labels` wrote them."""
    path = _stored_labels_file(folder, spec)
    if path is None:
        raise InputError(
            f"{folder} does not hold that run's labels. Repeat its sweep with save_labels, which "
            "trains nothing again."
        )
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    # A cell that a spreadsheet would run as a formula was written with an apostrophe in front.
    return table.map(lambda cell: unescape_formula(cell) if isinstance(cell, str) else cell)


def _stored_labels_file(folder: Path, spec: RunSpec) -> Path | None:
    """Returns the file of a run's labels, or None if the folder has none.

    The file is named after the spec's noise, or after `given` if the labels came noisy and the run
    added no noise. The spec alone does not tell which, so both names are tried.
    """
    for noise in (spec.noise, GIVEN_NOISE):
        path = _labels_file(folder, spec, noise)
        if path.exists():
            return path
    return None


def _labels_file(folder: Path, spec: RunSpec, noise: str) -> Path:
    """Returns the file of a run's labels, which all methods on the same labels share.

    Its name spells out the noise, the level and the seed. A digest stands for the rest.
    """
    rest = repr((spec.noise, spec.noise_code, spec.train_size, spec.clean_size, spec.clean_use))
    if spec.imbalance > 1:
        rest += f" {spec.imbalance}"
    digest = hashlib.sha256(rest.encode()).hexdigest()[:6]
    noise = re.sub(r"\W+", "_", Path(noise).stem)  # "data/my noise.csv" becomes "my_noise".
    noise = noise[:_MAX_NOISE_LETTERS]
    return folder / "labels" / f"{noise}-level{spec.noise_level}-seed{spec.seed}-{digest}.csv"


def _write_run(path: Path, run: RunResult) -> None:
    arrays = {}
    for field_name in _ARRAY_FIELDS:
        if getattr(run, field_name) is not None:
            arrays[field_name] = getattr(run, field_name)
    for field_name in _ARRAY_DICT_FIELDS:
        for name, array in getattr(run, field_name).items():
            arrays[f"{field_name}/{name}"] = array

    not_in_header = _ARRAY_FIELDS + _ARRAY_DICT_FIELDS + _UNSTORED_FIELDS
    header = {name: value for name, value in vars(run).items() if name not in not_in_header}
    header["spec"] = dataclasses.asdict(run.spec)
    write_archive(path, schemas.RUN, header, arrays)


def _read_runs(folder: Path, config: SweepConfig) -> list[RunResult]:
    """Returns all finished runs of a result folder."""
    paths = sorted(folder.glob("runs/[0-9a-f]*.npz"))  # A run's id is hexadecimal.
    return [_read_run(path, config) for path in paths]


def _read_run(path: Path, config: SweepConfig) -> RunResult:
    try:
        content = read_archive(path, schemas.RUN, setup=config["setup"])
    except InputError as error:
        raise InputError(f"{error} Delete the file to train that run again.") from error

    fields: dict[str, Any] = {name: {} for name in _ARRAY_DICT_FIELDS}
    for field in dataclasses.fields(RunResult):
        if field.name in content:
            fields[field.name] = content[field.name]
    for key, array in content["arrays"].items():
        dict_field, _, name = key.rpartition("/")  # A key is like "curve/step", or just "q".
        if dict_field:
            fields[dict_field][name] = array
        else:
            fields[name] = array

    # JSON has turned the tuples into lists, and a spec must be hashable.
    params = tuple((name, value) for name, value in content["spec"]["params"])
    spec_fields = content["spec"] | {"params": params}
    fields["spec"] = RunSpec(**spec_fields)
    return RunResult(**fields)
