"""Which stored runs still stand for a method, when its code has changed since they trained."""

import dataclasses
from collections.abc import Collection, Iterable

from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.sampling import Sampler
from noisyjax.sweep.results import RunResult


def still_to_train(specs: Collection[RunSpec], stored: Collection[RunSpec]) -> list[RunSpec]:
    """Runs of a built-in method's earlier revision serve until that method needs any new run."""

    def place(spec: RunSpec) -> RunSpec:
        return dataclasses.replace(spec, revision=0)

    filled = {*map(place, stored)}
    renewed = {spec.method for spec in specs if spec in stored or place(spec) not in filled}
    return [spec for spec in specs if spec not in stored and spec.method in renewed]


def told_apart(runs: Collection[RunResult]) -> list[RunResult]:
    """Beside runs of a method's later revision, the earlier ones are named after their release."""
    latest = {run.spec.method: run.spec.revision for run in sorted(runs, key=_revision)}

    def named(run: RunResult) -> RunResult:
        spec = dataclasses.replace(run.spec, method=f"{run.spec.method} ({run.release})")
        return dataclasses.replace(run, spec=spec)

    return [run if _revision(run) == latest[run.spec.method] else named(run) for run in runs]


def _revision(run: RunResult) -> int:
    return run.spec.revision


def superseded(
    stored: Iterable[RunResult], before: Collection[str], specs: Iterable[RunSpec], sampler: Sampler
) -> list[str]:
    """The ids of stored runs whose method or noise has been edited since. Their files stay.

    A run whose code this sweep does not use keeps the standing that it had `before`.
    """
    codes = {_program(spec): spec.method_code for spec in specs}
    found = []
    for run in stored:
        spec, changed = run.spec, []
        if _program(spec) in codes and spec.method_code:
            changed.append(codes[_program(spec)] != spec.method_code)
        if spec.noise in sampler.noise.functions:
            changed.append(sampler.noise_code(spec) != spec.noise_code)
        all_judged = len(changed) == bool(spec.method_code) + bool(spec.noise_code)
        if any(changed) or (run.run_id in before and not all_judged):
            found.append(run.run_id)
    return found


def _program(spec: RunSpec) -> tuple[object, ...]:
    """All that a method's hash depends on, besides its code."""
    static = tuple(pair for pair in spec.params if not isinstance(pair[1], float))
    return spec.method, static, spec.train_size, spec.clean_size, spec.clean_use
