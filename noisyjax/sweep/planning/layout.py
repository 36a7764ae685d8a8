"""From a sweep's settings to its checked job, its runs and its configuration."""

import dataclasses
import json
from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.errors import InputError
from noisyjax.fitting.job import ON_IDS, Job
from noisyjax.fitting.runs import Run
from noisyjax.fitting.warm_start import Start
from noisyjax.methods import Method
from noisyjax.sweep.config import SweepConfig, describe
from noisyjax.sweep.grid import MAX_RUNS, Grid, RunSpec
from noisyjax.sweep.planning.corruption import Corruption, check_cifar
from noisyjax.sweep.planning.defaults import complete_grids, has_own_noise
from noisyjax.sweep.planning.expansion import expand
from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.planning.sampling import Sampler, label_table
from noisyjax.training.recipe import Training
from noisyjax.training.settings import FIELD_OWNERS, refuse_idle


class Layout(NamedTuple):
    """A sweep that is ready to train."""

    job: Job
    sampler: Sampler
    config: SweepConfig
    runs: dict[RunSpec, Run]
    problem: Problem
    ambiguity: Ambiguity | None

    def labels(self, spec: RunSpec) -> pd.DataFrame:
        """The rows and labels that a run sees."""
        return label_table(self.problem, self.job.draw(Run(source=self.sampler.source(spec))))


def lay_out(
    problem: Problem,
    grid: Grid,
    training: Training,
    model: Start | None,
    ambiguity: Ambiguity | None,
    earlier: SweepConfig | None,
    spare: Collection[str],
) -> Layout:
    """A folder's `earlier` configuration gives the defaults. `spare` settings need not act."""
    if earlier and training.jitter is None:
        training = dataclasses.replace(training, jitter=earlier["setup"]["jitter"])
    job = Job(problem.data, training, model)
    if earlier and job.takes_ids and job.describe()["model"] == earlier["setup"]["model"] + ON_IDS:
        raise InputError(
            "The folder's runs are from a release that scaled this module's inputs, which it looks "
            "up as ids. They cannot stand beside runs on whole ids. Choose a new folder."
        )
    noise = Corruption(problem, grid.noise, job.scaled_inputs)
    began_with = [kind for old in (earlier["grids"] if earlier else ()) for kind in old["noise"]]
    if "cifar_asymmetric" in noise.names and "cifar_asymmetric" not in began_with:
        check_cifar(problem.data)
    grids = complete_grids(grid, problem, noise, earlier)
    classes = len(problem.classes)
    methods: dict[RunSpec, Method] = {}
    for part in grids:
        names = [noise.name_of[kind] for kind in part.noise]
        methods |= expand(part, names, job.training, classes, problem.sizes)
        if len(methods) > MAX_RUNS:
            raise InputError(f"The grid is past the limit of {MAX_RUNS:,} runs. Split it.")
    needs = job.unmet_needs(grids[0].methods or ()) | _unmet_needs(grid, problem, methods)
    for settings in (training, grid):
        refuse_idle(settings, needs, {*spare, *_as_stored(settings, earlier)})
    sampler, by_default = Sampler(problem, noise), grid.noise_levels is None
    config = describe(problem, job, sampler, grids, by_default, methods, ambiguity, earlier)
    runs = dict(_as_run(job, sampler, *point) for point in methods.items())
    return Layout(job, sampler, config, runs, problem, ambiguity)


def _unmet_needs(grid: Grid, problem: Problem, specs: Collection[RunSpec]) -> dict[str, str]:
    needs = {
        name: "params to leave that field alone, since params outrank it"
        for name, owner in FIELD_OWNERS.items()
        if name in grid.params or f"{owner}.{name}" in grid.params
    }
    if not any(spec.clean_size for spec in specs):
        needs["clean_use"] = "clean rows, from clean_size"
    if grid.noise_levels is None and has_own_noise(problem):
        needs["noise"] = "noise_levels, which are just 0 by default for labels that are noisy"
    return needs


def _as_stored(settings: Training | Grid, earlier: SweepConfig | None) -> set[str]:
    """The settings that only repeat the folder's, which may have served its other runs."""
    records = [earlier["setup"], *earlier["grids"]] if earlier else []
    values = json.loads(json.dumps(vars(settings), default=repr))
    return {name for name, x in values.items() if any(old.get(name) == x for old in records)}


def _as_run(job: Job, sampler: Sampler, spec: RunSpec, method: Method) -> tuple[RunSpec, Run]:
    """The checked run, and its spec with the hashes of the user's code."""
    source = sampler.source(spec)
    rates = {"learning_rate": spec.learning_rate, "weight_decay": spec.weight_decay}
    gamma = 1.0 if spec.gamma is None else spec.gamma
    run = Run(method, spec.seed, gamma=gamma, source=source, **rates)
    spec = dataclasses.replace(spec, noise_code=sampler.noise_code(spec))
    return dataclasses.replace(spec, method_code=job.plan(run).method.code), run
