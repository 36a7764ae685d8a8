"""A sweep's configuration, and the ids that its runs get from it."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any, TypedDict

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.devices import environment
from noisyjax.engine.training import Training
from noisyjax.job import Job
from noisyjax.methods.fields import (
    MethodKind,
    MethodLike,
    fields,
    method_class,
    plain_value,
)
from noisyjax.storage import first_release
from noisyjax.sweep.corruption import CIFAR_KINDS
from noisyjax.sweep.grid import Grid, RunSpec, trusted_rows
from noisyjax.sweep.problem import Problem
from noisyjax.sweep.sampling import Sampler

DEFAULT_LEVELS = "default_levels"  # Marks a stored grid whose levels were not given.
_RECIPE = 1  # Raise it when equal settings come to train differently, so that no folder mixes both.


class SweepConfig(TypedDict):
    """`config.json`. A result depends on its `setup`, its `matrices` and its own spec."""

    dataset: str
    loaded_with: dict[str, Any]
    classes: list[str]
    row_shape: list[int]
    test_rows: int
    test_labels_are_noisy: bool
    notes: list[str]
    grid: dict[str, Any]  # The latest.
    grids: list[dict[str, Any]]
    superseded: list[str]  # The runs of a user's earlier code, which no table shows.
    first_release: bool  # Whether its methods are unguarded, and its table's dates unused.
    setup: dict[str, Any]
    matrices: dict[str, str]
    environment: dict[str, str]


def describe(
    problem: Problem,
    job: Job,
    sampler: Sampler,
    grids: Sequence[Grid],
    default_levels: bool,
    specs: Collection[RunSpec],
    ambiguity: Ambiguity | None,
    earlier: SweepConfig | None,
) -> SweepConfig:
    """The configuration of a sweep, whose folder may have an `earlier` one."""
    notes, noisy_test = list(problem.notes), problem.test_is_noisy
    if any(spec.gamma not in (None, 1) and not trusted_rows(spec) for spec in specs):
        notes.append("Without trusted training rows gamma only scales the loss, which Adam undoes.")
    if earlier and earlier["test_labels_are_noisy"] and problem.no_true_labels and not noisy_test:
        noisy_test = True
        notes.append(
            "The runs whose test_labels are noisy are from before noise was added. They predict "
            "those labels through their Q."
        )
    notes += [
        f"The level of {name} is the share moved within five of the ten classes, so about half as "
        "many labels are wrong in all. realised_noise has the true share."
        for name in CIFAR_KINDS
        if name in sampler.noise.names
    ]
    # Each run has its own rates. A folder keeps the first that it had, on which its ids rest.
    rates = {k: earlier["setup"][k] for k in ("learning_rate", "weight_decay")} if earlier else {}
    records = [_record(grid, job.training) for grid in grids]
    stored = earlier["grids"] if earlier else []
    others = [old for old in stored if _axes(old) not in records]
    # Levels that nobody chose give way if the sweep is repeated with another noise.
    chosen = [old["noise_levels"] for old in stored if not old.get(DEFAULT_LEVELS)]
    for record in records:
        if default_levels and record["noise_levels"] not in chosen:
            record[DEFAULT_LEVELS] = True
    return SweepConfig(
        dataset=problem.name,
        loaded_with=problem.options,
        classes=list(problem.classes),
        row_shape=list(problem.shape),
        test_rows=len(problem.test_labels),
        test_labels_are_noisy=noisy_test,
        notes=notes,
        grid=records[-1],
        grids=[*others, *records],
        superseded=earlier["superseded"] if earlier else [],
        first_release=bool(earlier and earlier["first_release"]),
        setup={
            "recipe": _RECIPE,
            "data": problem.digest(problem.truth_known and not noisy_test),
            **job.describe(),
            **rates,
            "ambiguity": ambiguity and dataclasses.asdict(ambiguity),
        },
        matrices={
            name: hashlib.sha256(matrix.tobytes()).hexdigest()[:16]
            for name, matrix in sampler.noise.matrices.items()
        },
        environment=environment(),
    )


def noise_record(kind: Any) -> Any:
    """A kind of noise as a stored grid lists it."""
    return {"function": plain_value(kind)} if callable(kind) else json.loads(json.dumps(kind))


def _axes(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name != DEFAULT_LEVELS}


def _record(grid: Grid, training: Training) -> dict[str, Any]:
    """The grid as JSON. Of a user's code it has only the name."""

    def method(given: MethodLike) -> Any:
        name = MethodKind(method_class(given), ()).name
        if isinstance(given, str | type):
            return name
        return {"method": name, "params": {k: plain_value(v) for k, v in fields(given).items()}}

    values = vars(grid) | {
        "methods": [method(given) for given in grid.methods or ()],
        "noise": [*map(noise_record, grid.noise)],
        "params": {name: [*map(plain_value, x)] for name, x in grid.params.items()},
    }
    for name in ("learning_rate", "weight_decay"):
        values[name] = [getattr(training, name) if x is None else x for x in values[name]]
    return json.loads(json.dumps(values, default=float))


def run_id(config: SweepConfig, spec: RunSpec) -> str:
    """The hash of all that a run's result depends on.

    What came after the first release counts only where it departs from what that release did,
    so that a new setting orphans no stored run.
    """
    setup, place = config["setup"], vars(spec)
    facts: list[Any] = [
        {key: setup[key] for key in first_release.SETUP_KEYS},
        config["matrices"].get(spec.noise),
        {key: place[key] for key in first_release.SPEC_KEYS},
    ]
    if news := departures(setup, spec):
        facts.append(news)
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def departures(setup: dict[str, Any], spec: RunSpec) -> dict[str, Any]:
    """The settings of a run that the first release could not have had."""
    usual = {f.name: f.default for kind in (Training, RunSpec) for f in dataclasses.fields(kind)}
    usual |= {name: setup[name] for name in ("learning_rate", "weight_decay")}
    usual |= {"params": (*first_release.implied_params(vars(spec), setup).items(),)}
    later = {k: v for k, v in setup.items() if k not in first_release.SETUP_KEYS}
    later |= {k: v for k, v in vars(spec).items() if k not in (*first_release.SPEC_KEYS, "oracle")}
    return {k: v for k, v in later.items() if json.dumps(v) != json.dumps(usual[k])}
