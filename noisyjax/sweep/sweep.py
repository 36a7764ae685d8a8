"""The noise sweep, as one library call, and reading its folder back."""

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
from noisyjax.fitting.finetuning import check_no_other_model
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.warm_start import Start
from noisyjax.models.wrapping import needs_pixels
from noisyjax.sweep.config import Repetition, SweepConfig
from noisyjax.sweep.execution import (
    OnEvaluation,
    Stores,
    missing_runs,
    stored_result,
    train_in_memory,
    train_into_folder,
)
from noisyjax.sweep.grid import Grid
from noisyjax.sweep.planning.layout import lay_out
from noisyjax.sweep.planning.problem import build_problem
from noisyjax.sweep.results import ACCURACY_NEEDS, TABLE_METRICS, SweepResult, in_order
from noisyjax.sweep.revisions import superseded_runs
from noisyjax.sweep.run_result import MIN_EVALUATIONS_FOR_LAST_TEN
from noisyjax.sweep.sweep_folder import (
    SweepFolder,
    current_runs,
    read_config,
    read_config_if_any,
    read_labels,
)
from noisyjax.training.engine import hosts
from noisyjax.training.recipe import Training

_DataSource: TypeAlias = str | os.PathLike[str] | Dataset


def run_sweep(
    dataset: _DataSource = "mnist_sample",
    grid: Grid | None = None,
    training: Training | None = None,
    *,
    model: Start | None = None,
    extra_dataset: _DataSource | None = None,
    ambiguity: Ambiguity | None = None,
    out: str | os.PathLike[str] | None = None,
    save_models: bool = False,
    keep_models: bool = False,
    save_labels: bool = False,
    save_predictions: bool = False,
    table: Sequence[str] | None = None,
    tensorboard: bool = False,
    on_evaluation: OnEvaluation | None = None,
    reference: Mapping[str, Mapping[float, float]] | None = None,
    checkpoint_seconds: float = 60,
    wave_width: int | None = None,
    progress: bool = True,
    plots: bool = True,
    before_report: Callable[[SweepResult], object] | None = None,
    may_be_unused: Collection[str] = (),
    repetition: Repetition | None = None,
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
        save_predictions: Keep each run's probabilities for its training and test rows in `out`,
            for `SweepResult.predictions`.
        table: The scores that `table.tex` shows side by side. They are named as for
            `SweepResult.latex`, which alone also takes a method's own metrics.
        tensorboard: Write each run's curve to `tensorboard/` in `out`, as it trains.
        on_evaluation: `f(spec, step, metrics)` is called at each point of each run's curve.
        reference: Named curves of {level: accuracy} to draw beside the measured ones.
        checkpoint_seconds: How often unfinished runs are saved in `out`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.
        plots: Draw the figures for `out`, which takes some seconds.
        before_report: Called with the results once they are in `out`, before anything is drawn.
        may_be_unused: Names of settings that may have no effect, as those of a preset may. Any
            other setting that no run would use is refused.
        repetition: For `--config`: what is known of the stored grid that this one repeats.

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
    # Check everything, and list the runs. Nothing is written yet.
    execution = ExecutionOptions.checked(wave_width, checkpoint_seconds, progress)
    path = _result_path(
        out,
        save_models=save_models,
        save_labels=save_labels,
        save_predictions=save_predictions,
        tensorboard=tensorboard,
        table=table,
    )
    if grid is None:
        grid = Grid()
    if training is None:
        training = Training()
    stored_config = read_config_if_any(path)
    main_data, extra_data = _load(dataset, extra_dataset, model, training, progress)
    problem = build_problem(main_data, extra_data, _takes_labels_as_true(grid, stored_config))
    layout = lay_out(
        problem,
        grid,
        training,
        model=model,
        ambiguity=ambiguity,
        stored=stored_config,
        may_be_unused=may_be_unused,
        repetition=repetition,
    )
    _check_table(table, layout.job.training)

    listeners = [on_evaluation] if on_evaluation else []
    if path is None:
        return train_in_memory(layout, execution, listeners, keep_models)

    # Find out what the folder lacks.
    folder = SweepFolder(path, layout.config)
    folder.set_aside(superseded_runs(folder.runs.values(), layout))
    folder.mark_asked_for(layout.runs)
    stores = Stores(models=save_models or keep_models, predictions=save_predictions)
    missing = missing_runs(layout, folder, execution, stores)
    if tensorboard:
        listeners.append(folder.add_event)

    # Train those runs, and write every view of the folder afresh.
    with folder.open(jax.process_index()):
        all_runs, states = train_into_folder(
            folder, layout, missing, execution, listeners, stores=stores, keeps_states=keep_models
        )
        result = stored_result(folder, layout, states, keep_models)
        if not hosts.leads():  # Of several processes, only the first writes the views.
            return result
        if before_report:
            before_report(result)
        if save_labels:
            folder.save_labels(all_runs, layout.labels)
        if tensorboard:
            folder.rewrite_events(result.runs)

        # This imports Matplotlib, which is slow, and which a sweep in memory does not need.
        from noisyjax.sweep.report.sweep_files import write_files

        write_files(result, path, problem, reference or {}, with_plots=plots, table_metrics=table)
    return result


def load_results(folder: str | os.PathLike[str]) -> SweepResult:
    """Reads the runs that a result folder holds. It never needs or runs the code that made them.

    Args:
        folder: The `out` of a sweep, finished or not.

    Returns:
        Its finished runs.
    """
    path = Path(folder).expanduser()
    config = read_config(path)
    runs = current_runs(path, config)
    if not runs:
        raise InputError(f"{path} holds no finished run yet.")
    return SweepResult(in_order(runs), config, path, partial(read_labels, path))


def _result_path(out: str | os.PathLike[str] | None, **outputs: object) -> Path | None:
    """Returns `out` as a path. Without it, any of the `outputs` that is asked for is refused."""
    if out is not None:
        return Path(out).expanduser()
    for name, is_asked_for in outputs.items():
        if is_asked_for:
            raise InputError(f"{name} needs a folder to save them in. Set out.")
    if jax.process_count() > 1:
        raise InputError("Several processes need one folder that they all share. Set out.")
    return None


def _load(
    main: _DataSource,
    extra: _DataSource | None,
    model: Start | None,
    training: Training,
    progress: bool,
) -> tuple[Dataset, Dataset | None]:
    """Returns the main and the extra data set, loading each that is given by its source."""
    check_no_other_model(training, model)
    if not isinstance(main, Dataset):
        encoder = PIXELS if needs_pixels(model) else None
        main = load_dataset(
            main, encoder=encoder, for_finetune=training.finetune, progress=progress
        )
    if extra is not None and not isinstance(extra, Dataset):
        extra = load_like(extra, main, progress=progress)
    return main, extra


def _takes_labels_as_true(grid: Grid, stored_config: SweepConfig | None) -> bool:
    """Returns whether the labels must count as true, because noise is added to them.

    Once a folder has taken its labels as true, it keeps doing so, even for a grid at level 0.
    """
    # A folder marks its test labels as noisy unless it took the data's labels as true.
    if stored_config and not stored_config["test_labels_are_noisy"]:
        return True
    return grid.noise_levels is not None and max(grid.noise_levels) > 0


def _check_table(metrics: Sequence[str] | None, training: Training) -> None:
    """Refuses an accuracy for `table.tex` that these runs would not have."""
    if not metrics:
        return
    if isinstance(metrics, str):
        metrics = [metrics]
    unavailable = set()
    if not training.validation:
        unavailable.update(["selected_accuracy", "validation_accuracy"])
    if training.evaluations < MIN_EVALUATIONS_FOR_LAST_TEN:
        unavailable.add("last_ten_accuracy")
    for name in metrics:
        check_choice("table", name, TABLE_METRICS)
        if name in unavailable:
            raise InputError(f"A table of {name} needs {ACCURACY_NEEDS[name]}.")
