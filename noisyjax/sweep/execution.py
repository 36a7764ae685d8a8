"""Training a sweep's runs, in memory or into a folder."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import pandas as pd

from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.fitting.fit import fit
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.runs import Run, TrainedRun
from noisyjax.fitting.trained import load_model
from noisyjax.storage.atomic import wait_until
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.layout import Layout
from noisyjax.sweep.report.events import step_and_scalars
from noisyjax.sweep.results import SweepResult, in_order
from noisyjax.sweep.revisions import still_to_train
from noisyjax.sweep.run_result import RunResult
from noisyjax.sweep.run_scores import reported_curve, score_run
from noisyjax.sweep.sweep_folder import SweepFolder, current_runs, read_labels
from noisyjax.training.engine import hosts
from noisyjax.training.engine.sizing import check_memory

# It is called with a run's spec, the step, and the scores at that step.
OnEvaluation = Callable[[RunSpec, int, dict[str, float]], object]


def train_in_memory(
    layout: Layout,
    execution: ExecutionOptions,
    listeners: Sequence[OnEvaluation],
    keep_models: bool,
) -> SweepResult:
    """Trains all runs, and returns their results without writing anything."""

    def as_result(spec: RunSpec, trained: TrainedRun) -> RunResult:
        result = score_run(layout, spec, trained)
        if keep_models and not result.diverged:
            return dataclasses.replace(result, model=trained.model, state=trained.state)
        return result

    results = _train(layout, layout.runs, execution, listeners, keep=as_result)
    return SweepResult(in_order(results), layout.config, None, layout.labels)


def missing_runs(
    layout: Layout, folder: SweepFolder, execution: ExecutionOptions, stores_models: bool
) -> list[RunSpec]:
    """Returns the runs that the folder lacks. With `stores_models`, it must have their models too.

    Raises:
        InputError: If those runs would not fit in memory.
    """
    complete = set()
    for run in folder.runs.values():
        needs_model = stores_models and not run.diverged
        if not needs_model or folder.has_model(run):
            complete.add(run.spec)
    missing = still_to_train(layout.runs, complete)
    groups = layout.job.group(_runs_by_seed(layout, missing))
    check_memory(groups, execution.wave_width)
    return missing


def train_into_folder(
    folder: SweepFolder,
    layout: Layout,
    missing: Sequence[RunSpec],
    execution: ExecutionOptions,
    listeners: Sequence[OnEvaluation],
    *,
    stores_models: bool,
    keeps_states: bool,
) -> dict[RunSpec, Any]:
    """Trains and stores this process's share of the missing runs, and waits for the others' shares.

    Returns:
        The method's last state for each run that it trained, or None unless `keeps_states`.
    """

    def store(spec: RunSpec, trained: TrainedRun) -> tuple[RunSpec, Any]:
        model = trained.model if stores_models else None
        folder.save(score_run(layout, spec, trained), model)
        state = trained.state if keeps_states else None
        return spec, state

    def is_stored(spec: RunSpec) -> bool:
        run_id = folder.run_id(spec)
        # A run that the folder already had is missing only its model, so that is what to wait for.
        trains_for_its_model = stores_models and spec in folder.runs
        if trains_for_its_model and not folder.model_file(run_id).exists():
            return False
        return folder.run_file(run_id).exists()

    # The whole grid is shared out, since processes may see different runs as missing.
    my_share = hosts.my_part(list(layout.runs))
    my_specs = set(my_share).intersection(missing)
    checkpoints = Checkpoints(folder.path, execution.checkpoint_seconds)
    with checkpoints.catching_signals():
        states = _train(layout, my_specs, execution, listeners, keep=store, checkpoints=checkpoints)
    if jax.process_count() > 1:
        for spec in missing:
            wait_until(functools.partial(is_stored, spec))
    return dict(states)


def stored_result(
    folder: SweepFolder, layout: Layout, states: Mapping[RunSpec, Any], keep_models: bool
) -> SweepResult:
    """Reads all runs of the folder back, also those of other grids."""
    runs = []
    for run in current_runs(folder.path, folder.config):
        model_file = folder.model_file(run.run_id)
        if keep_models and model_file.exists():
            model = load_model(model_file, layout.job.model)
            runs.append(dataclasses.replace(run, model=model, state=states.get(run.spec)))
        else:
            runs.append(run)

    def labels_of(spec: RunSpec) -> pd.DataFrame:
        if layout.sampler.corruption.knows(spec.noise):
            return layout.labels(spec)
        return read_labels(folder.path, spec)  # Only an earlier grid had this run's noise.

    return SweepResult(in_order(runs), folder.config, folder.path, labels_of)


def _train(
    layout: Layout,
    specs: Iterable[RunSpec],
    execution: ExecutionOptions,
    listeners: Sequence[OnEvaluation],
    *,
    keep: Callable[[RunSpec, TrainedRun], Any],
    checkpoints: Checkpoints | None = None,
) -> list[Any]:
    """Trains these runs, and returns what `keep` makes of each as it ends."""
    spec_of = {run: spec for spec, run in layout.runs.items()}

    def tell_listeners(run: Run, point: dict[str, Any]) -> None:
        spec = spec_of[run]
        for listener in listeners:
            step, scalars = step_and_scalars(reported_curve(point, spec, layout.problem))
            listener(spec, step, scalars)

    return fit(
        layout.job,
        _runs_by_seed(layout, specs),
        wave_width=execution.wave_width,
        progress=execution.progress and hosts.leads(),
        keep=lambda trained: keep(spec_of[trained.run], trained),
        on_evaluation=tell_listeners,
        checkpoints=checkpoints,
    )


def _runs_by_seed(layout: Layout, specs: Iterable[RunSpec]) -> list[Run]:
    """Returns the runs of these specs, sorted by seed, so that neighbours can share their work."""
    wanted = set(specs)
    runs = [run for spec, run in layout.runs.items() if spec in wanted]
    return sorted(runs, key=lambda run: run.seed)
