"""The noise sweep, as one library call."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import jax

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.data.dataset import Dataset
from noisyjax.data.encoders.images import PIXELS
from noisyjax.data.load import load_dataset, load_like
from noisyjax.errors import InputError, check_choice
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.warm_start import Start
from noisyjax.models.wrapping import needs_pixels
from noisyjax.sweep.execution import (
    OnEvaluation,
    missing_runs,
    stored_result,
    train_in_memory,
    train_into,
)
from noisyjax.sweep.grid import Grid
from noisyjax.sweep.planning.layout import Layout, lay_out
from noisyjax.sweep.planning.problem import build_problem
from noisyjax.sweep.results import ACCURACIES, NEEDS, SweepResult, in_order
from noisyjax.sweep.sweep_folder import (
    SweepFolder,
    current_runs,
    read_config,
    read_labels,
    stored_config,
)
from noisyjax.training.engine import hosts
from noisyjax.training.recipe import Training

_Source: TypeAlias = str | os.PathLike[str] | Dataset


def run_sweep(
    dataset: _Source = "mnist_sample",
    grid: Grid | None = None,
    training: Training | None = None,
    *,
    model: Start | None = None,
    extra_dataset: _Source | None = None,
    ambiguity: Ambiguity | None = None,
    out: str | os.PathLike[str] | None = None,
    save_models: bool = False,
    keep_models: bool = False,
    save_labels: bool = False,
    table: Sequence[str] | None = None,
    tensorboard: bool = False,
    on_evaluation: OnEvaluation | None = None,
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
            returns logits: Linen, NNX, or a function from `nnx.Rngs` to an NNX module. A
            `TrainedModel` or its file starts every run from its weights.
        extra_dataset: A second, noisy source of rows. All of `dataset` is then trusted.
        ambiguity: List the rows on which each trained model hesitates.
        out: A folder for the results, plots and report. Runs that it already holds are not
            trained again. Without it nothing is written.
        save_models: Keep each run's model in `out`, for `load_model`.
        keep_models: Keep each run's model in memory, as its `model`, with its method's `state`.
        save_labels: Write the rows and noisy labels of each run to `labels/` in `out`.
        table: The accuracies that `table.tex` shows side by side, as for `SweepResult.latex`.
        tensorboard: Write each run's curve to `tensorboard/` in `out`, as it trains.
        on_evaluation: `f(spec, step, metrics)` is called at each point of each run's curve.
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
    pace = ExecutionOptions.checked(wave_width, checkpoint_seconds, progress)
    saved = {"save_models": save_models, "save_labels": save_labels, "tensorboard": tensorboard}
    for name in (name for name, x in (saved | {"table": table}).items() if x and out is None):
        raise InputError(f"{name} needs a folder to save them in. Set out.")
    if out is None and jax.process_count() > 1:
        raise InputError("Several processes need one folder that they all share. Set out.")
    path = None if out is None else Path(out).expanduser()
    grid, earlier = grid or Grid(), stored_config(path) if path else None

    data, extra = _load(dataset, extra_dataset, model, progress)
    began_clean = bool(earlier and not earlier["test_labels_are_noisy"])
    problem = build_problem(data, extra, any(grid.noise_levels or ()) or began_clean)
    sweep = lay_out(problem, grid, training or Training(), model, ambiguity, earlier, spare)
    _check_table(table or (), sweep)
    listeners = [on_evaluation] if on_evaluation else []
    if path is None:
        return train_in_memory(sweep, pace, keep_models, listeners)

    folder, models = SweepFolder(path, sweep.config), save_models or keep_models
    missing = missing_runs(sweep, folder, pace, models)
    listeners += [folder.add_event] * tensorboard
    with folder.open(jax.process_index()):
        states = train_into(folder, sweep, missing, pace, models, listeners, keep_models)
        result = stored_result(folder, sweep, keep_models, states)
        if hosts.leads():
            if before_report:
                before_report(result)
            from noisyjax.sweep.report.sweep_files import write_files  # It imports Matplotlib.

            for spec in sweep.runs if save_labels else ():
                folder.save_labels(spec, sweep.labels)
            for run in result.runs if tensorboard else ():
                folder.complete_events(run)
            origins = problem.origins(bool(ambiguity and ambiguity.split == "test"))
            write_files(result, path, origins, reference or {}, plots, table)
    return result


def _check_table(metrics: Sequence[str], sweep: Layout) -> None:
    training, points = sweep.job.training, sweep.job.training.evaluations
    for name in [metrics] if isinstance(metrics, str) else metrics:
        check_choice("table", name, ACCURACIES)
        if not {"selected_accuracy": training.validation, "last_ten_accuracy": points >= 20}.get(
            name, True
        ):
            raise InputError(f"A table of {name} needs {NEEDS[name]}.")


def _load(
    main: _Source, extra: _Source | None, model: Start | None, progress: bool
) -> tuple[Dataset, Dataset | None]:
    if not isinstance(main, Dataset):
        main = load_dataset(
            main, encoder=PIXELS if needs_pixels(model) else None, progress=progress
        )
    if extra is not None and not isinstance(extra, Dataset):
        extra = load_like(extra, main, progress=progress)
    return main, extra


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
