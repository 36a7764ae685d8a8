"""Training a sweep's runs, and scoring each as it ends."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from noisyjax.core import counts
from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.fitting.fit import fit
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.runs import Run, TrainedRun
from noisyjax.fitting.trained import load_model
from noisyjax.storage.atomic import wait_until
from noisyjax.sweep.config import run_id
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.corruption import NOISE_KINDS
from noisyjax.sweep.planning.layout import Layout
from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.report.events import scalars
from noisyjax.sweep.results import RunResult, SweepResult, in_order, metric_column
from noisyjax.sweep.revisions import still_to_train, superseded
from noisyjax.sweep.sweep_folder import SweepFolder, current_runs, read_labels
from noisyjax.training.engine import hosts
from noisyjax.training.engine.evaluation import OWN
from noisyjax.training.engine.sizing import check_memory

OnEvaluation = Callable[[RunSpec, int, dict[str, float]], object]


def train_in_memory(
    sweep: Layout, pace: ExecutionOptions, keep_models: bool, listeners: Sequence[OnEvaluation]
) -> SweepResult:
    """All runs, with no folder."""
    specs = {run: spec for spec, run in sweep.runs.items()}

    def keep(trained: TrainedRun) -> RunResult:
        result = _scored(sweep, specs[trained.run], trained)
        kept = keep_models and not result.diverged
        return (
            dataclasses.replace(result, model=trained.model, state=trained.state)
            if kept
            else result
        )

    runs = _by_seed(sweep, sweep.runs)
    results = _fit(sweep, pace, listeners)(runs, progress=pace.progress, keep=keep)
    return SweepResult(in_order(results), sweep.config, None, sweep.labels)


def missing_runs(
    sweep: Layout, folder: SweepFolder, pace: ExecutionOptions, models: bool
) -> list[RunSpec]:
    """Those that the folder lacks, or whose `models` it lacks. Nothing is written yet."""
    stored, before = folder.runs.values(), sweep.config["superseded"]
    folder.set_aside(superseded(stored, before, sweep.runs, sweep.sampler))
    whole = {run.spec for run in stored if not models or run.diverged or folder.has_model(run)}
    missing = still_to_train(sweep.runs, whole)
    check_memory(
        sweep.job.group(_by_seed(sweep, missing)), sweep.job.data.x.shape[1:], pace.wave_width
    )
    return missing


def train_into(
    folder: SweepFolder,
    sweep: Layout,
    missing: list[RunSpec],
    pace: ExecutionOptions,
    models: bool,
    listeners: Sequence[OnEvaluation],
    states: bool,
) -> dict[RunSpec, Any]:
    """Trains this process's share of the runs, and waits for the others to store theirs.

    Returns the methods' last `states`, if those are wanted.
    """
    specs = {run: spec for spec, run in sweep.runs.items()}

    def store(trained: TrainedRun) -> tuple[RunSpec, Any]:
        folder.save(_scored(sweep, specs[trained.run], trained), trained.model if models else None)
        return specs[trained.run], trained.state if states else None

    def is_stored(spec: RunSpec) -> bool:
        run = folder.runs.get(spec)
        has_model = not (models and run) or folder.file("models", folder.run_id(spec)).exists()
        return has_model and folder.file("runs", folder.run_id(spec)).exists()

    mine = _by_seed(sweep, {*hosts.my_part(list(sweep.runs))} & {*missing})
    checkpoints = Checkpoints(folder.path, pace.checkpoint_seconds)
    train = functools.partial(_fit(sweep, pace, listeners), checkpoints=checkpoints, keep=store)
    with checkpoints.catching_signals():
        kept = train(mine, progress=pace.progress and hosts.leads())
    for spec in missing if jax.process_count() > 1 else ():
        wait_until(functools.partial(is_stored, spec))
    return dict(kept)


def stored_result(
    folder: SweepFolder, sweep: Layout, keep_models: bool, states: dict[RunSpec, Any]
) -> SweepResult:
    """All runs of the folder, also those of other grids."""

    def with_model(run: RunResult) -> RunResult:
        if not (keep_models and (path := folder.file("models", run.run_id)).exists()):
            return run
        return dataclasses.replace(
            run, model=load_model(path, sweep.job.model), state=states.get(run.spec)
        )

    def labels(spec: RunSpec) -> pd.DataFrame:
        is_known = spec.noise in (*sweep.sampler.noise.names, *NOISE_KINDS, "none")
        return sweep.labels(spec) if is_known else read_labels(folder.path, spec)

    runs = [*map(with_model, current_runs(folder.path, folder.config))]
    return SweepResult(in_order(runs), folder.config, folder.path, labels)


def _fit(
    sweep: Layout, pace: ExecutionOptions, listeners: Sequence[OnEvaluation]
) -> Callable[..., list[Any]]:
    specs = {run: spec for spec, run in sweep.runs.items()}

    def tell(run: Run, point: dict[str, Any]) -> None:
        for listener in listeners:
            listener(specs[run], *scalars(_as_reported(sweep.problem, specs[run], point)))

    return functools.partial(fit, sweep.job, wave_width=pace.wave_width, on_evaluation=tell)


def _as_reported(problem: Problem, spec: RunSpec, curve: Mapping[str, Any]) -> dict[str, Any]:
    """A curve or a point. Noisy test labels are predicted through Q."""
    found = {}
    for name, values in curve.items():
        if name.startswith(OWN):
            found[metric_column(name.removeprefix(OWN), spec)] = values
        elif not name.startswith("noisy_") and name != "finite":
            found[name] = curve.get(f"noisy_{name}", values) if problem.test_is_noisy else values
    return found


def _by_seed(sweep: Layout, specs: Iterable[RunSpec]) -> list[Run]:
    wanted = set(specs)
    return sorted((run for spec, run in sweep.runs.items() if spec in wanted), key=lambda x: x.seed)


def _scored(sweep: Layout, spec: RunSpec, trained: TrainedRun) -> RunResult:
    """Scores the run against the truth, where that is known."""
    config, problem, ambiguity = sweep.config, sweep.problem, sweep.ambiguity
    curve = _as_reported(problem, spec, trained.curve)
    by_class = curve.pop("class_accuracy")[-1]
    own = [metric_column(x.removeprefix(OWN), spec) for x in trained.curve if x.startswith(OWN)]
    labels, truth = trained.draw.noisy.labels, trained.draw.truth
    share = realised_q = None
    if truth is not None and len(truth):
        share = float(np.mean(labels != truth))
        realised_q = counts.realised_q(labels, truth, len(problem.classes))
    result = functools.partial(
        RunResult,
        run_id=run_id(config, spec),
        spec=spec,
        status=trained.status,
        realised_noise=share,
        realised_q=realised_q,
        curve=curve,
        ambiguous=_ambiguous(trained, sweep, ambiguity) if ambiguity else {},
        environment=config["environment"] | {"wave_width": trained.wave_width},
    )
    if trained.status != "ok":
        return result()

    def error(q: np.ndarray | None) -> float | None:
        return None if q is None or realised_q is None else float(counts.q_error(q, realised_q))

    return result(
        test_accuracy=round(float(curve["test_accuracy"][-1]), 7),
        class_accuracy=by_class,
        metrics={k: round(float(v), 7) if np.isfinite(v := curve[k][-1]) else None for k in own},
        q=trained.q,
        q_error=error(trained.q),
        q_error_before_refit=error(trained.q_before_refit),
    )


def _ambiguous(trained: TrainedRun, sweep: Layout, rule: Ambiguity) -> dict[str, np.ndarray]:
    """The ambiguous rows of the filtered split, the least certain first."""
    problem = sweep.problem
    x, ids = sweep.job.data.x, problem.ids
    rows, labels = map(np.concatenate, zip(trained.draw.noisy, trained.draw.trusted, strict=True))
    if rule.split == "test":
        assert sweep.job.test is not None
        x, labels = sweep.job.test
        ids = problem.test_ids
        rows = np.arange(len(labels))
    found = trained.model.summarise(x, _filter(rule))
    hits = np.flatnonzero(found.ambiguous[rows])
    hits = hits[np.argsort(found.probabilities[rows[hits], 0], kind="stable")]
    return {
        "row": rows[hits],
        "id": ids[rows[hits]].astype(str if ids.dtype == object else int),
        "label": labels[hits],
        "classes": found.classes[rows[hits]],
        "probabilities": found.probabilities[rows[hits]],
    }


@functools.cache  # The same function for each run, so that it compiles once.
def _filter(rule: Ambiguity) -> Callable[[jax.Array], TopTwo]:
    return lambda logits: top_two(rule.top, rule.second, jax.nn.softmax(logits))
