"""From a sweep's settings to its layout: the checked job, the runs and the configuration."""

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.errors import InputError
from noisyjax.fitting.job import ON_IDS, Job
from noisyjax.fitting.runs import Run
from noisyjax.fitting.warm_start import Start
from noisyjax.methods import Method
from noisyjax.storage.migrate.sweeps import refuse_runs_on_scaled_ids
from noisyjax.sweep.config import CompleteGrid, Repetition, SweepConfig, build_config
from noisyjax.sweep.grid import MAX_RUNS, Grid, RunSpec
from noisyjax.sweep.planning.corruption import Corruption, check_could_be_cifar
from noisyjax.sweep.planning.defaults import complete_grids, has_own_noise
from noisyjax.sweep.planning.expansion import expand
from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.planning.sampling import Sampler, label_table
from noisyjax.training.recipe import Training
from noisyjax.training.settings import FIELD_OWNERS, refuse_idle


class Layout(NamedTuple):
    """A sweep that is ready to train.

    Attributes:
        problem: The data, with the role of each row.
        job: The network and the recipe, as `fit` takes them.
        sampler: What draws each run's rows and noisy labels.
        runs: For each point of the grid, the run that `fit` takes.
        config: The contents of `config.json`.
        ambiguity: The filter for ambiguous rows, if there is one.
        refined_noises: The kinds of noise that get more levels where their curves break.
    """

    problem: Problem
    job: Job
    sampler: Sampler
    runs: dict[RunSpec, Run]
    config: SweepConfig
    ambiguity: Ambiguity | None
    refined_noises: frozenset[str]

    def refined_specs(self) -> list[RunSpec]:
        """Returns the runs of the curves that get more levels where they break."""
        return [spec for spec in self.runs if spec.noise in self.refined_noises]

    def at_other_levels(self, template_of: Mapping[RunSpec, RunSpec]) -> "Layout":
        """Returns the layout of new specs.

        Args:
            template_of: For each new spec, one of `runs` that differs from it only in its level.
        """
        runs = {}
        for spec, template in template_of.items():
            method = self.job.method(self.runs[template])
            checked_spec, run = _checked_run(spec, method, self.job, self.sampler)
            runs[checked_spec] = run
        return self._replace(runs=runs)

    def labels(self, spec: RunSpec) -> pd.DataFrame:
        """Returns the rows and labels that a run sees."""
        run = Run(source=self.sampler.source(spec))  # The rows do not depend on the method.
        draw = self.job.draw(run)
        return label_table(self.problem, draw)


def lay_out(
    problem: Problem,
    grid: Grid,
    training: Training,
    *,
    model: Start | None = None,
    ambiguity: Ambiguity | None = None,
    stored: SweepConfig | None = None,
    may_be_unused: Collection[str] = (),
    repetition: Repetition | None = None,
) -> Layout:
    """Checks a sweep's settings together, and returns its runs. Nothing is trained or written.

    Args:
        problem: The data.
        grid: As for `run_sweep`.
        training: As for `run_sweep`.
        model: As for `run_sweep`.
        ambiguity: As for `run_sweep`.
        stored: The configuration that the result folder already has. Its jitter and its noise
            levels are the defaults.
        may_be_unused: Names of settings that are not refused if they have no effect.
        repetition: As for `run_sweep`.
    """
    if stored and training.jitter is None:
        training = dataclasses.replace(training, jitter=stored["setup"]["jitter"])
    if training.finetune is not None and len(problem.parts) > 1:
        raise InputError("finetune takes one data set. Leave out extra_dataset.")
    job = Job(problem.data, training, model, keeps_logits=True)
    if stored and job.takes_ids:  # The module looks up its inputs, as an embedding does.
        # Its stored name is its hash and then ON_IDS. A folder that has the bare hash is from a
        # release that scaled the ids.
        module_hash = job.describe()["model"].removesuffix(ON_IDS)
        refuse_runs_on_scaled_ids(stored["setup"], module_hash)

    corruption = Corruption(problem, grid.noise, job.scaled_inputs)
    # A folder that already has runs of this noise is not checked again.
    if "cifar_asymmetric" in corruption.names and not _has_used(stored, "cifar_asymmetric"):
        check_could_be_cifar(problem.parts[0])
    grids = complete_grids(grid, problem, corruption, stored)
    if repetition and repetition.has_default_levels:
        grids = [part._replace(has_default_levels=True) for part in grids]
    method_of = _all_points(grids, problem, corruption, job.training)

    # Refuse any setting that would have no effect, and say what it would need.
    methods = grids[0].grid.methods or ()  # All of the grids have the same methods.
    unmet_needs = job.unmet_needs(methods) | _unmet_needs(grid, problem, method_of)
    for settings in (training, grid):
        exempt = _settings_as_stored(settings, stored).union(may_be_unused)
        refuse_idle(settings, unmet_needs, exempt)

    config = build_config(
        problem=problem,
        job=job,
        grids=grids,
        specs=method_of,
        matrices=corruption.matrices,
        ambiguity=ambiguity,
        stored=stored,
        repetition=repetition,
    )
    sampler = Sampler(problem, corruption)
    runs = dict(_checked_run(spec, method, job, sampler) for spec, method in method_of.items())
    return Layout(
        problem=problem,
        job=job,
        sampler=sampler,
        runs=runs,
        config=config,
        ambiguity=ambiguity,
        refined_noises=_noises_on_default_levels(grids, corruption),
    )


def _noises_on_default_levels(
    grids: Sequence[CompleteGrid], corruption: Corruption
) -> frozenset[str]:
    names: set[str] = set()
    for grid, has_default_levels in grids:
        if has_default_levels:
            names.update(corruption.name_of[noise] for noise in grid.noise)
    return frozenset(names)


def _has_used(stored: SweepConfig | None, noise: str) -> bool:
    """Returns whether any grid of the folder has this noise."""
    return stored is not None and any(noise in grid["noise"] for grid in stored["grids"])


def _all_points(
    grids: Sequence[CompleteGrid], problem: Problem, corruption: Corruption, training: Training
) -> dict[RunSpec, Method]:
    """Returns the distinct points of all the grids, each with its method."""
    method_of: dict[RunSpec, Method] = {}
    for grid, _ in grids:
        noise_names = [corruption.name_of[noise] for noise in grid.noise]
        method_of |= expand(grid, noise_names, training, len(problem.classes), problem.row_counts)
        if len(method_of) > MAX_RUNS:
            raise InputError(f"The grid is past the limit of {MAX_RUNS:,} runs. Split it.")
    return method_of


def _unmet_needs(grid: Grid, problem: Problem, specs: Collection[RunSpec]) -> dict[str, str]:
    """Returns, for each setting that could not act in this grid, what it would need.

    Each text completes the message "It needs ...".
    """
    needs = {}
    for field, method in FIELD_OWNERS.items():  # Settings that stand for one method's field.
        if field in grid.params or f"{method}.{field}" in grid.params:
            needs[field] = "params to leave that field alone, since params outrank it"
    if not any(spec.clean_size for spec in specs):
        needs["clean_use"] = "clean rows, from clean_size"
    if grid.noise_levels is None and has_own_noise(problem):
        needs["noise"] = "noise_levels, which are just 0 by default for labels that are noisy"
    return needs


def _settings_as_stored(settings: Training | Grid, stored: SweepConfig | None) -> set[str]:
    """Returns the names of the settings whose values the folder has already stored.

    Such a setting may have no effect in this grid, and still matter to the folder's other runs.
    """
    if stored is None:
        return set()
    values = json.loads(json.dumps(vars(settings), default=repr))  # As config.json would hold them.
    names = set()
    for record in [stored["setup"], *stored["grids"]]:
        names |= {name for name, value in values.items() if record.get(name) == value}
    return names


def _checked_run(spec: RunSpec, method: Method, job: Job, sampler: Sampler) -> tuple[RunSpec, Run]:
    """Returns the spec with the hashes of any code of the user's, and the run for `fit`."""
    run = Run(
        method,
        spec.seed,
        learning_rate=spec.learning_rate,
        weight_decay=spec.weight_decay,
        gamma=1.0 if spec.gamma is None else spec.gamma,
        source=sampler.source(spec),
    )
    noise_code = sampler.noise_code(spec)
    method_code = job.plan(run).method.code
    return dataclasses.replace(spec, noise_code=noise_code, method_code=method_code), run
