"""The noise sweep, as one library call."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import jax

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.data.dataset import Dataset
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
from noisyjax.runs import Run, Setup, TrainedRun
from noisyjax.storage.files import wait_until
from noisyjax.sweep.config import describe, run_id
from noisyjax.sweep.findings import run_result
from noisyjax.sweep.folder import SweepFolder, read_config, read_runs, stored_config
from noisyjax.sweep.grid import Grid, RunSpec, complete_grid, expand
from noisyjax.sweep.problem import build_problem
from noisyjax.sweep.results import RunResult, SweepResult, in_order
from noisyjax.sweep.sampling import Sampler

# A few thousand wide embeddings are memorised within an epoch or two, before any Q can help.
_EMBEDDING_JITTER = 2.0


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
    reference: Mapping[str, Mapping[float, float]] | None = None,
    checkpoint_seconds: float = 60,
    wave_width: int | None = None,
    progress: bool = True,
) -> SweepResult:
    """Trains every run of a grid, and returns the results.

    Args:
        dataset: A `Dataset`, or a source for `load_dataset`.
        grid: The methods, noise, levels and seeds; `Grid()` by default.
        training: The recipe that all runs share; `Training()` by default.
        model: small_cnn (the default for images), tutorial_cnn, cifar_cnn or mlp (the default
            for features); or a Flax module that returns logits: Linen, NNX, or a function from
            `nnx.Rngs` to an NNX module.
        extra_dataset: A second, noisy source of rows. All of `dataset` is then trusted.
        ambiguity: List the rows on which each trained model hesitates.
        out: A folder for the results, plots and report. Runs that it already holds are not
            trained again. Without it nothing is written.
        save_models: Keep each run's model in `out`, for `load_model`.
        reference: Named curves of {level: accuracy} to draw beside the measured ones.
        checkpoint_seconds: How often unfinished runs are saved in `out`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.

    Raises:
        InputError: Before any training, if a setting or the data cannot be used.
    """
    local_devices()  # First, since the first JAX operation fixes the devices.
    if wave_width is not None:
        wave_width = check_int("wave_width", wave_width, 1, 4096)
    checkpoint_seconds = check_float("checkpoint_seconds", checkpoint_seconds, 0)
    if jax.process_count() > 1 and out is None:
        raise InputError("Several processes need one folder that they all share. Set out.")
    if save_models and out is None:
        raise InputError("save_models needs a folder to save them in. Set out.")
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
    problem = build_problem(data, extra, adds_noise)
    if training.jitter is None:
        jitter = _EMBEDDING_JITTER * bool(data.source.encoding)
        training = dataclasses.replace(training, jitter=jitter)
    setup = Setup(problem.data, training, model)

    grid = complete_grid(grid, problem, earlier and earlier["grid"]["noise_levels"])
    sampler = Sampler(problem, grid.noise, setup.inputs)
    methods = expand(grid, setup.training, len(problem.classes), problem.sizes)
    runs = {spec: sampler.run(spec, method) for spec, method in methods.items()}
    for run in runs.values():
        setup.check(run)
    config = describe(problem, setup, sampler, grid, runs, ambiguity, earlier)
    spec_of = {run: spec for spec, run in runs.items()}

    def as_result(trained: TrainedRun) -> RunResult:
        return run_result(config, spec_of[trained.run], trained, problem, ambiguity)

    def by_seed(specs: Iterable[RunSpec]) -> list[Run]:
        return [runs[spec] for spec in sorted(specs, key=lambda spec: spec.seed)]

    train = partial(fit, setup, wave_width=wave_width, progress=progress and hosts.leads())
    if path is None:
        return SweepResult(in_order(train(by_seed(runs), keep=as_result)), config, None)

    folder, checkpoints = SweepFolder(path, config), Checkpoints(path, checkpoint_seconds)

    def is_stored(spec: RunSpec) -> bool:
        return folder.has(run_id(config, spec), save_models)

    def store(trained: TrainedRun) -> None:
        folder.save(as_result(trained), trained.model if save_models else None)

    read_runs(path, folder.config)  # A damaged run is better reported now than after training.
    missing = by_seed(spec for spec in hosts.my_part(list(runs)) if not is_stored(spec))
    check_memory(setup.group(missing), problem.shape, wave_width)
    with folder.open(jax.process_index()):
        with checkpoints.catching_signals():
            train(missing, checkpoints=checkpoints, keep=store)
        for spec in runs if jax.process_count() > 1 else ():
            wait_until(partial(is_stored, spec))
        result = SweepResult(in_order(read_runs(path, folder.config)), folder.config, path)
        if hosts.leads():
            from noisyjax.report.sweep_files import write_files  # Matplotlib is slow to import.

            write_files(result, path, problem.pictures, reference or {})
    return result


def load_results(folder: str | os.PathLike[str]) -> SweepResult:
    """Reads the runs that a result folder holds."""
    config = read_config(path := Path(folder).expanduser())
    if not (runs := read_runs(path, config)):
        raise InputError(f"{path} holds no finished run yet.")
    return SweepResult(in_order(runs), config, path)
