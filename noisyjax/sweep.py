"""The noise sweep, as one library call."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.core.training import Training
from noisyjax.data.album import PIXELS
from noisyjax.data.dataset import Dataset
from noisyjax.data.load import load_dataset, load_like
from noisyjax.engine import hosts
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.engine.devices import environment, local_devices
from noisyjax.engine.store import Store, read_runs, read_sweep_config, run_id, stored_config
from noisyjax.errors import InputError, real, whole
from noisyjax.grid import Grid, RunSpec, default_levels, expand, trusted_rows
from noisyjax.models.network import (
    Model,
    as_network,
    complete_training,
    in_precision,
    model_name,
    needs_pixels,
)
from noisyjax.problem import Problem, pose
from noisyjax.results import RunResult, SweepResult, in_order
from noisyjax.runner import Finished, Job, Runner
from noisyjax.sampling import Sampler
from noisyjax.trained import save_model

_RECIPE = 1  # Raise it when equal settings come to train differently, so that no folder mixes both.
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
        wave_width = whole("wave_width", wave_width, 1, 4096)
    checkpoint_seconds = real("checkpoint_seconds", checkpoint_seconds, 0)
    if jax.process_count() > 1 and out is None:
        raise InputError("Several processes need one folder that they all share. Set out.")
    if save_models and out is None:
        raise InputError("save_models needs a folder to save them in. Set out.")
    training = training or Training()
    data = dataset
    if not isinstance(data, Dataset):
        data = load_dataset(
            data, encoder=PIXELS if needs_pixels(model) else None, progress=progress
        )
    extra = extra_dataset
    if extra is not None and not isinstance(extra, Dataset):
        extra = load_like(extra, data, progress=progress)
    grid = grid or Grid()
    earlier = {} if out is None else stored_config(Path(out).expanduser())
    adds_noise = any(grid.noise_levels or ()) or earlier.get("test_labels_are_noisy") is False
    problem = pose(data, extra, training.standardise, adds_noise)
    if model is None:
        model = "small_cnn" if len(problem.shape) == 3 else "mlp"

    grid = _complete_grid(grid, problem, earlier)
    specs = expand(grid, len(problem.classes), problem.sizes)
    network = as_network(model, problem.shape, len(problem.classes))
    network = in_precision(network, training.precision)
    training = complete_training(training, model, problem.shape)
    if training.jitter is None:
        training = dataclasses.replace(
            training, jitter=_EMBEDDING_JITTER * bool(data.source.encoding)
        )
    job = Job(problem, Sampler(problem, grid.noise), network, training, ambiguity)
    for spec in specs:
        job.sampler.check(spec)

    config = _describe(job, model, grid, specs) | {"environment": environment()}
    if earlier.get("test_labels_are_noisy") and problem.no_true_labels and adds_noise:
        _extend_level_zero(config, problem)
    if out is None:
        waves = Runner(job, specs, wave_width, None).train(False, progress)
        runs = [_as_result(config, finished) for wave in waves for finished in wave]
        return SweepResult(in_order(runs), config, None)

    store = Store(Path(out).expanduser(), config)

    def is_stored(spec: RunSpec) -> bool:
        return store.has(run_id(config, spec), save_models)

    read_runs(store.path)  # A damaged run is better reported now than after training.
    checkpoints = Checkpoints(store.path, checkpoint_seconds)
    missing = [spec for spec in hosts.my_part(specs) if not is_stored(spec)]
    runner = Runner(job, missing, wave_width, checkpoints) if missing else None
    with store.open():
        with checkpoints.catching_signals():
            for wave in runner.train(save_models, progress and hosts.leads()) if runner else ():
                for finished in wave:
                    run = _as_result(config, finished)
                    if finished.variables is not None and not run.diverged:
                        path = store.file("models", run.run_id)
                        save_model(
                            path, model, finished.variables, problem.parts[0], problem.inputs
                        )
                    store.save(run)
                checkpoints.clear()
        for spec in specs:
            hosts.wait_until(partial(is_stored, spec), math.inf if jax.process_count() > 1 else 0)
        result = SweepResult(in_order(read_runs(store.path)), store.config, store.path)
        if hosts.leads():
            from noisyjax.report.sweep_files import write_files  # Matplotlib is slow to import.

            write_files(result, store.path, problem, reference or {})
    return result


def load_results(folder: str | os.PathLike[str]) -> SweepResult:
    """Reads the runs that a result folder holds."""
    path = Path(folder).expanduser()
    config, runs = read_sweep_config(path), read_runs(path)
    if not runs:
        raise InputError(f"{path} holds no finished run yet.")
    return SweepResult(in_order(runs), config, path)


def _as_result(config: dict[str, Any], finished: Finished) -> RunResult:
    spec, used = finished.spec, config["environment"] | {"wave_width": finished.wave_width}
    return RunResult(run_id=run_id(config, spec), spec=spec, environment=used, **finished.findings)


def _extend_level_zero(config: dict[str, Any], problem: Problem) -> None:
    """Lets a folder that was scored on noisy labels take runs for which those are the truth."""
    config["setup"]["data"] = problem.digest(truth_known=False)
    config["test_labels_are_noisy"] = True
    config["notes"].append(
        "The runs whose test_labels are noisy are from before noise was added. They predict "
        "those labels through their Q."
    )


def _complete_grid(grid: Grid, problem: Problem, earlier: dict[str, Any]) -> Grid:
    """Fills in the defaults. A folder that is resumed keeps the levels that it had."""
    methods = ("plain", "counted_q", "known_q") if problem.truth_known else ("plain", "counted_q")
    levels = earlier.get("grid", {}).get("noise_levels")
    if problem.noisy or problem.trusted is not None:
        levels = (0.0,)
    levels = levels or default_levels(grid.noise, len(problem.classes))
    return dataclasses.replace(
        grid, methods=grid.methods or methods, noise_levels=grid.noise_levels or levels
    )


def _describe(job: Job, model: Model, grid: Grid, specs: list[RunSpec]) -> dict[str, Any]:
    """The configuration. A result depends on its `setup`, its `matrices` and its own spec."""
    problem, notes = job.problem, list(job.problem.notes)
    if any(spec.gamma not in (None, 1) and not trusted_rows(spec) for spec in specs):
        notes.append("Without trusted training rows gamma only scales the loss, which Adam undoes.")
    return {
        "dataset": problem.name,
        "loaded_with": problem.options,
        "classes": list(problem.classes),
        "row_shape": list(problem.shape),
        "test_rows": len(problem.test_labels),
        "test_labels_are_noisy": problem.test_is_noisy,
        "notes": notes,
        "grid": dataclasses.asdict(grid),
        "setup": {
            "recipe": _RECIPE,
            "data": problem.digest(problem.truth_known),
            "model": model_name(model, job.network, problem.shape),
            **dataclasses.asdict(job.training),
            "ambiguity": job.ambiguity and dataclasses.asdict(job.ambiguity),
        },
        "matrices": {
            path: hashlib.sha256(matrix.tobytes()).hexdigest()[:16]
            for path, matrix in job.sampler.matrices.items()
        },
    }
