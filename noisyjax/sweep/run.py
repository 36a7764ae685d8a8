"""The noise sweep, as one library call."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path

import jax
import pandas as pd

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.data.dataset import Dataset
from noisyjax.data.table import as_first_release
from noisyjax.devices import local_devices
from noisyjax.encoders.images import PIXELS
from noisyjax.engine import hosts
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.engine.sizing import check_memory
from noisyjax.engine.training import Training
from noisyjax.errors import InputError, check_float, check_int
from noisyjax.fit import fit
from noisyjax.load import load_dataset, load_like
from noisyjax.models.network import Model, needs_pixels
from noisyjax.runs import Run, TrainedRun
from noisyjax.storage.files import wait_until
from noisyjax.sweep.config import SweepConfig, run_id
from noisyjax.sweep.corruption import NOISE_KINDS
from noisyjax.sweep.findings import run_result
from noisyjax.sweep.folder import (
    SweepFolder,
    current_runs,
    read_config,
    read_labels,
    read_runs,
    stored_config,
)
from noisyjax.sweep.grid import Grid, RunSpec
from noisyjax.sweep.layout import lay_out
from noisyjax.sweep.problem import build_problem
from noisyjax.sweep.results import RunResult, SweepResult, in_order
from noisyjax.sweep.revisions import superseded
from noisyjax.sweep.sampling import label_table
from noisyjax.trained import TrainedModel, load_model


def run_sweep(
    dataset: str | os.PathLike[str] | Dataset = "mnist_sample",
    grid: Grid | None = None,
    training: Training | None = None,
    *,
    model: Model | None = None,
    extra_dataset: str | os.PathLike[str] | Dataset | None = None,
    ambiguity: Ambiguity | None = None,
    out: str | os.PathLike[str] | None = None,
    save_models: bool = False,
    keep_models: bool = False,
    save_labels: bool = False,
    reference: Mapping[str, Mapping[float, float]] | None = None,
    checkpoint_seconds: float = 60,
    wave_width: int | None = None,
    progress: bool = True,
    plots: bool = True,
    before_report: Callable[[SweepResult], object] | None = None,
    spare: Collection[str] = (),
) -> SweepResult:
    """Trains every run of a grid, and returns the results.

    Args:
        dataset: A `Dataset`, or a source for `load_dataset`.
        grid: The methods, noise, levels and seeds; `Grid()` by default.
        training: The recipe that all runs share; `Training()` by default.
        model: small_cnn (the default for images), mlp (the default for features), tutorial_cnn,
            cifar_cnn, cuda_convnet, resnet18, preact_resnet18 or resnet34; or a Flax module that
            returns logits: Linen, NNX, or a function from `nnx.Rngs` to an NNX module.
        extra_dataset: A second, noisy source of rows. All of `dataset` is then trusted.
        ambiguity: List the rows on which each trained model hesitates.
        out: A folder for the results, plots and report. Runs that it already holds are not
            trained again. Without it nothing is written.
        save_models: Keep each run's model in `out`, for `load_model`.
        keep_models: Keep each run's model in memory, as its `model`. It needs no `out`.
        save_labels: Write the rows and noisy labels of each run to `labels/` in `out`.
        reference: Named curves of {level: accuracy} to draw beside the measured ones.
        checkpoint_seconds: How often unfinished runs are saved in `out`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.
        plots: Draw the figures for `out`, which takes some seconds.
        before_report: Is given the results as soon as they are in `out`, before anything is drawn.
        spare: Names of settings that may have no effect, as those of a preset may. Any other
            that no run would use is refused.

    Returns:
        Every run of the grid, and any others that `out` already held.

    Raises:
        InputError: Before any training, if a method, a setting or the data cannot be used.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(500, 2))
        >>> grid = Grid(methods=["gce"], noise_levels=[0.1], seeds=[0])
        >>> result = run_sweep(Dataset.from_arrays(x, x[:, 0] > 0), grid, progress=False)
        >>> result.runs[0].test_accuracy > 0.9
        True
    """
    local_devices()  # First, since the first JAX operation fixes the devices.
    if wave_width is not None:
        wave_width = check_int("wave_width", wave_width, 1, 4096)
    checkpoint_seconds = check_float("checkpoint_seconds", checkpoint_seconds, 0)
    if jax.process_count() > 1 and out is None:
        raise InputError("Several processes need one folder that they all share. Set out.")
    if (save_models or save_labels) and out is None:
        name = "save_models" if save_models else "save_labels"
        raise InputError(f"{name} needs a folder to save them in. Set out.")
    data = dataset
    if not isinstance(data, Dataset):
        data = load_dataset(
            data, encoder=PIXELS if needs_pixels(model) else None, progress=progress
        )
    extra = extra_dataset
    if extra is not None and not isinstance(extra, Dataset):
        extra = load_like(extra, data, progress=progress)
    grid, training = grid or Grid(), training or Training()
    path = None if out is None else Path(out).expanduser()
    earlier = stored_config(path) if path else None
    adds_noise = any(grid.noise_levels or ()) or bool(
        earlier and not earlier["test_labels_are_noisy"]
    )
    if earlier and earlier["first_release"]:
        data = as_first_release(data)
    problem = build_problem(data, extra, adds_noise)
    job, sampler, config, runs = lay_out(problem, grid, training, model, ambiguity, earlier, spare)
    spec_of = {run: spec for spec, run in runs.items()}
    models: dict[str, TrainedModel] = {}

    def as_result(trained: TrainedRun) -> RunResult:
        result = run_result(config, spec_of[trained.run], trained, problem, ambiguity)
        if keep_models and not result.diverged:
            models[result.run_id] = trained.model
        return result

    def labels(spec: RunSpec) -> pd.DataFrame:
        if path and spec.noise not in (*sampler.noise.names, *NOISE_KINDS, "none"):
            return read_labels(path, spec)  # Of an earlier grid's noise.
        return label_table(problem, job.draw(Run(source=sampler.source(spec))))

    def finished(results: list[RunResult], config: SweepConfig) -> SweepResult:
        results = [dataclasses.replace(run, model=models.get(run.run_id)) for run in results]
        return SweepResult(in_order(results), config, path, labels)

    def by_seed(specs: Iterable[RunSpec]) -> list[Run]:
        return [runs[spec] for spec in sorted(specs, key=lambda spec: spec.seed)]

    train = partial(fit, job, wave_width=wave_width, progress=progress and hosts.leads())
    if path is None:
        return finished(train(by_seed(runs), keep=as_result), config)

    folder, checkpoints = SweepFolder(path, config), Checkpoints(path, checkpoint_seconds)
    with_models = save_models or keep_models

    def is_stored(spec: RunSpec) -> bool:
        return folder.has(run_id(config, spec), with_models)

    def store(trained: TrainedRun) -> None:
        folder.save(as_result(trained), trained.model if with_models else None)

    stored = read_runs(path, folder.config)  # A damaged run is better reported before training.
    folder.set_aside(superseded(stored, config["superseded"], runs, sampler))
    missing = by_seed(spec for spec in hosts.my_part(list(runs)) if not is_stored(spec))
    check_memory(job.group(missing), problem.shape, wave_width)
    with folder.open(jax.process_index()):
        with checkpoints.catching_signals():
            train(missing, checkpoints=checkpoints, keep=store)
        for spec in runs if jax.process_count() > 1 else ():
            wait_until(partial(is_stored, spec))
        for name in {run_id(config, spec) for spec in runs} - set(models) if keep_models else ():
            if (file := folder.file("models", name)).exists():
                models[name] = load_model(file, model)
        result = finished(current_runs(path, folder.config), folder.config)
        if hosts.leads():
            if before_report:
                before_report(result)
            from noisyjax.report.sweep_files import write_files  # Matplotlib is slow to import.

            for spec in runs if save_labels else ():
                folder.save_labels(spec, labels)
            origins = problem.origins(bool(ambiguity and ambiguity.split == "test"))
            write_files(result, path, origins, reference or {}, plots)
    return result


def load_results(folder: str | os.PathLike[str]) -> SweepResult:
    """Reads the runs that a result folder holds. It never needs or runs the code that made them.

    Args:
        folder: The `out` of a sweep, finished or not.

    Returns:
        Its finished runs.
    """
    config = read_config(path := Path(folder).expanduser())
    if not (runs := current_runs(path, config)):
        raise InputError(f"{path} holds no finished run yet.")
    return SweepResult(in_order(runs), config, path, partial(read_labels, path))
