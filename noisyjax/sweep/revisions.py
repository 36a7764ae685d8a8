"""Keeping the runs of a user's earlier code out of the curves of today's."""

from collections.abc import Collection, Iterable

from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.results import RunResult
from noisyjax.sweep.sampling import Sampler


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
