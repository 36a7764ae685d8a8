"""Training a sweep's runs, in memory or into a folder."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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
from noisyjax.sweep.planning.refinement import finer_specs
from noisyjax.sweep.predictions import predict_rows
from noisyjax.sweep.progress import SweepProgress
from noisyjax.sweep.report.chance import chance_on
from noisyjax.sweep.report.events import step_and_scalars
from noisyjax.sweep.results import SweepResult, headline_metric, in_order
from noisyjax.sweep.revisions import still_to_train
from noisyjax.sweep.run_result import RunResult
from noisyjax.sweep.run_scores import reported_curve, score_run
from noisyjax.sweep.sweep_folder import SweepFolder, current_runs, read_labels
from noisyjax.training.engine import hosts
from noisyjax.training.engine.sizing import choose_devices

# It is called with a run's spec, the step, and the scores at that step.
OnEvaluation = Callable[[RunSpec, int, dict[str, float]], object]


class Stores(NamedTuple):
    """What a folder keeps of each run, besides its result."""

    models: bool
    predictions: bool

    def keeps_model_of(self, run: RunResult) -> bool:
        """Returns whether the folder is to hold this run's model."""
        return self.models and not run.diverged

    def keeps_predictions_of(self, run: RunResult) -> bool:
        """Returns whether the folder is to hold this run's predictions."""
        return self.predictions and run.status == "ok"


def _in_rounds(layout: Layout, train: Callable[[Layout], Sequence[RunResult]]) -> Layout:
    """Trains the layout's runs and, if it asks for them, further levels where the curves break.

    `train` trains the runs of a layout, and returns all results so far.

    Returns:
        The layout with the runs of all rounds.
    """
    results = train(layout)
    while True:
        metric = headline_metric(results)
        chance = chance_on(layout.problem.test_class_rows, metric)
        next_specs = finer_specs(layout.refined_specs(), results, metric, chance)
        if not next_specs:
            return layout
        next_round = layout.at_other_levels(next_specs)
        results = train(next_round)
        layout = layout._replace(runs=layout.runs | next_round.runs)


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

    _check_memory(layout, layout.runs, execution)
    results: list[RunResult] = []
    progress = SweepProgress(layout, stored=[], shown=execution.progress)

    def train_round(round_layout: Layout) -> list[RunResult]:
        specs = round_layout.runs
        results.extend(_train(round_layout, specs, execution, listeners, progress, keep=as_result))
        return results

    with progress:
        _in_rounds(layout, train_round)
    config = layout.config.copy()
    config["added_runs"] = sorted(run.run_id for run in results if run.spec not in layout.runs)
    return SweepResult(in_order(results), config, folder=None, _labels_of=layout.labels)


def missing_runs(
    layout: Layout, folder: SweepFolder, execution: ExecutionOptions, stores: Stores
) -> list[RunSpec]:
    """Returns the runs that the folder lacks, or whose wanted model or predictions it lacks.

    Raises:
        InputError: If those runs would not fit in memory.
    """
    complete = {run.spec for run in _complete_runs(folder, stores)}
    missing = still_to_train(layout.runs, complete)
    _check_memory(layout, missing, execution)
    return missing


def _check_memory(layout: Layout, specs: Iterable[RunSpec], execution: ExecutionOptions) -> None:
    """Refuses runs that would not fit, before the result folder is written."""
    groups = layout.job.group(_runs_by_seed(layout, specs))
    choose_devices(groups, execution.wave_width)  # It raises if a run does not fit.


def _complete_runs(folder: SweepFolder, stores: Stores) -> list[RunResult]:
    """Returns the stored runs that also have the model and predictions that `stores` asks for."""
    complete = []
    for run in folder.runs.values():
        lacks_model = stores.keeps_model_of(run) and not folder.has_model(run)
        lacks_predictions = stores.keeps_predictions_of(run) and not folder.has_predictions(run)
        if lacks_model or lacks_predictions:
            continue
        complete.append(run)
    return complete


def train_into_folder(
    folder: SweepFolder,
    layout: Layout,
    missing: Sequence[RunSpec],
    execution: ExecutionOptions,
    listeners: Sequence[OnEvaluation],
    *,
    stores: Stores,
    keeps_states: bool,
) -> tuple[list[RunSpec], dict[RunSpec, Any]]:
    """Trains and stores the layout's `missing` runs, as the first round.

    Each later round adds noise levels where the curves break, and trains the runs that the folder
    lacks at those levels.

    Returns:
        The specs of all rounds, and the method's last state for each run that this process
        trained, which is None unless `keeps_states`.
    """
    states: dict[RunSpec, Any] = {}
    shown = execution.progress and hosts.leads()
    # The bar needs the stored runs only to foresee how many levels will be added.
    stored = _complete_runs(folder, stores) if layout.refined_noises else []
    progress = SweepProgress(layout, stored, shown)

    def train_round(round_layout: Layout) -> list[RunResult]:
        is_first_round = round_layout is layout
        if is_first_round:
            specs = missing
        else:
            specs = missing_runs(round_layout, folder, execution, stores)
            if hosts.leads():  # Of several processes, only the first writes the shared files.
                folder.mark_added(round_layout.runs)
        results = _train_my_share(
            folder,
            round_layout,
            specs,
            execution,
            listeners,
            progress,
            stores=stores,
            keeps_states=keeps_states,
        )
        states.update({run.spec: run.state for run in results})
        return current_runs(folder.path, folder.config)

    with progress:
        all_rounds = _in_rounds(layout, train_round)
    return list(all_rounds.runs), states


def _train_my_share(
    folder: SweepFolder,
    layout: Layout,
    missing: Sequence[RunSpec],
    execution: ExecutionOptions,
    listeners: Sequence[OnEvaluation],
    progress: SweepProgress,
    *,
    stores: Stores,
    keeps_states: bool,
) -> list[RunResult]:
    """Trains and stores this process's share of the missing runs, and waits for the others' shares.

    Returns:
        The runs that it trained. With `keeps_states`, each has its method's last state.
    """

    def store(spec: RunSpec, trained: TrainedRun) -> RunResult:
        model = trained.model if stores.models else None
        predictions = None
        if stores.predictions and trained.status == "ok":
            predictions = predict_rows(layout.job.data, trained, every_row=True)
        result = score_run(layout, spec, trained, predictions)
        folder.save(result, model, predictions)
        return dataclasses.replace(result, state=trained.state if keeps_states else None)

    # The whole grid is shared out, since processes may see different runs as missing.
    my_share = hosts.my_part(list(layout.runs))
    my_specs = set(my_share).intersection(missing)
    checkpoints = Checkpoints(folder.path, execution.checkpoint_seconds)
    with checkpoints.catching_signals():
        results = _train(
            layout, my_specs, execution, listeners, progress, keep=store, checkpoints=checkpoints
        )
    if jax.process_count() > 1:
        for spec in missing:
            wait_until(functools.partial(_has_arrived, folder, stores, spec))
    return results


def _has_arrived(folder: SweepFolder, stores: Stores, spec: RunSpec) -> bool:
    """Returns whether some process has stored the run, with all the files that it is to have.

    The run's result is read afresh, since a run that diverged, for example, is to have no model.
    """
    run = folder.read_run(spec)
    if run is None:
        return False
    # This is asked again and again, so it does not open the model's file as `has_model` would.
    lacks_model = stores.keeps_model_of(run) and not folder.model_file(run.run_id).exists()
    lacks_predictions = stores.keeps_predictions_of(run) and not folder.has_predictions(run)
    return not (lacks_model or lacks_predictions)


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
    progress: SweepProgress,
    *,
    keep: Callable[[RunSpec, TrainedRun], RunResult],
    checkpoints: Checkpoints | None = None,
) -> list[RunResult]:
    """Trains these runs, and returns what `keep` makes of each as it ends."""
    runs = _runs_by_seed(layout, specs)
    if not runs:
        return []
    layout.job.prepare_inputs(execution.progress)  # Before the runs' own bar opens.
    spec_of = {run: spec for spec, run in layout.runs.items()}

    def finish(trained: TrainedRun) -> RunResult:
        result = keep(spec_of[trained.run], trained)
        progress.add_result(result)
        return result

    def tell_listeners(run: Run, point: dict[str, Any]) -> None:
        spec = spec_of[run]
        for listener in listeners:
            step, scalars = step_and_scalars(reported_curve(point, spec, layout.problem))
            listener(spec, step, scalars)

    return fit(
        layout.job,
        runs,
        wave_width=execution.wave_width,
        bar=progress.begin_round(layout, [spec_of[run] for run in runs]),
        keep=finish,
        on_evaluation=tell_listeners,
        checkpoints=checkpoints,
    )


def _runs_by_seed(layout: Layout, specs: Iterable[RunSpec]) -> list[Run]:
    """Returns the runs of these specs, sorted by seed, so that neighbours can share their work."""
    wanted = set(specs)
    runs = [run for spec, run in layout.runs.items() if spec in wanted]
    return sorted(runs, key=lambda run: run.seed)
