"""Which stored runs still count, when the code that trained them has changed since.

A built-in method has a revision number, which a release raises when it changes the method. A user's
method or noise has a hash instead, and runs with another hash are superseded.
"""

import dataclasses
from collections.abc import Collection, Iterable

from noisyjax.methods import EARLIER_DEFAULTS, METHODS
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.layout import Layout
from noisyjax.sweep.run_result import RunResult


def still_to_train(specs: Collection[RunSpec], stored: Collection[RunSpec]) -> list[RunSpec]:
    """Returns those of `specs` that must be trained, given the runs that are `stored`.

    A method's runs in one grid must all be of one revision. If all are stored at an earlier
    revision, nothing trains. But if any is stored at the present revision, or not stored at all,
    then all are brought up to the present one.
    """
    stored_at_any_revision = {_without_revision(spec) for spec in stored}
    present_revisions = {spec.method: spec.revision for spec in specs}
    # A run with the defaults of an earlier revision stands for the run with today's defaults.
    for spec in stored:
        if spec.revision < present_revisions.get(spec.method, 0):
            stored_at_any_revision.add(_without_revision(_with_present_defaults(spec)))

    # One run that is at the present revision, or must train at it, takes its whole method along.
    methods_to_update = set()
    for spec in specs:
        is_stored_at_present_revision = spec in stored
        was_never_trained = _without_revision(spec) not in stored_at_any_revision
        if is_stored_at_present_revision or was_never_trained:
            methods_to_update.add(spec.method)
    return [spec for spec in specs if spec not in stored and spec.method in methods_to_update]


def _without_revision(spec: RunSpec) -> RunSpec:
    return dataclasses.replace(spec, revision=0)


def _with_present_defaults(spec: RunSpec) -> RunSpec:
    """Returns the spec, in which each field that has an earlier default now has today's."""
    params = dict(spec.params)
    for field, earlier_default in EARLIER_DEFAULTS.get(spec.method, {}).items():
        if params[field] == earlier_default:
            params[field] = getattr(METHODS[spec.method], field)
    return dataclasses.replace(spec, params=tuple(params.items()))


def with_old_revisions_renamed(runs: Collection[RunResult]) -> list[RunResult]:
    """Returns the runs, with a name like `sce (0.2.0)` where a later revision is among them too."""
    latest: dict[str, int] = {}
    for run in runs:
        latest[run.spec.method] = max(run.spec.revision, latest.get(run.spec.method, 0))

    renamed = []
    for run in runs:
        if run.spec.revision == latest[run.spec.method]:
            renamed.append(run)
        else:
            spec = dataclasses.replace(run.spec, method=f"{run.spec.method} ({run.release})")
            renamed.append(dataclasses.replace(run, spec=spec))
    return renamed


def superseded_runs(stored: Iterable[RunResult], layout: Layout) -> list[str]:
    """Returns the ids of the stored runs whose method or noise the user has edited since.

    Only code that this sweep uses can be compared. A run that was superseded before stays so,
    unless all its code can be compared and is the same again.
    """
    method_codes = {_method_program(spec): spec.method_code for spec in layout.runs}
    run_ids = []
    for run in stored:
        spec = run.spec
        has_changed = False
        has_unknown_code = False
        if spec.method_code:  # The hash of a user's method. A built-in one has none.
            program = _method_program(spec)
            if program not in method_codes:
                has_unknown_code = True
            elif method_codes[program] != spec.method_code:
                has_changed = True

        if spec.noise in layout.sampler.corruption.functions:
            if layout.sampler.noise_code(spec) != spec.noise_code:
                has_changed = True
        elif spec.noise_code:  # Its noise was a function that this sweep does not have.
            has_unknown_code = True

        stays_superseded = has_unknown_code and run.run_id in layout.config["superseded"]
        if has_changed or stays_superseded:
            run_ids.append(run.run_id)
    return run_ids


def _method_program(spec: RunSpec) -> tuple[object, ...]:
    """Returns the settings that enter the hash of a user's method, besides the method's code.

    So if two runs have the same key but different hashes, the code was edited between them.
    A float field is data to the compiled program, so it does not enter the hash or the key.
    """
    static_fields = tuple(
        (name, value) for name, value in spec.params if not isinstance(value, float)
    )
    return spec.method, static_fields, spec.train_size, spec.clean_size, spec.clean_use
