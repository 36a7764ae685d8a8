"""A sweep's configuration, and the ids that its runs get from it."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypedDict

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.devices import environment
from noisyjax.fitting.job import Job
from noisyjax.methods.fields import (
    MethodKind,
    MethodLike,
    fields,
    method_class,
    plain_value,
)
from noisyjax.noise.published import MAPS
from noisyjax.sweep.grid import Grid, RunSpec, trusted_rows
from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.planning.sampling import Sampler
from noisyjax.training.recipe import Training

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
    own_methods: dict[str, str]  # The first paragraph of each one's docstring.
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
    began_noisy = bool(earlier and earlier["test_labels_are_noisy"] and problem.no_true_labels)
    noisy_test = problem.test_is_noisy or began_noisy
    # Each run has its own rates. A folder keeps the first that it had.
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
        notes=[*problem.notes, *_notes(specs, noisy_test and not problem.test_is_noisy)],
        grid=records[-1],
        grids=[*others, *records],
        superseded=earlier["superseded"] if earlier else [],
        own_methods=(earlier["own_methods"] if earlier else {}) | _docstrings(grids[0]),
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


def _docstrings(grid: Grid) -> dict[str, str]:
    """A dataclass that has none is given its signature, which says nothing."""
    own = [cls for cls in map(method_class, grid.methods or ()) if not MethodKind(cls, ()).built_in]
    texts = {cls.__name__: " ".join((cls.__doc__ or "").split("\n\n")[0].split()) for cls in own}
    return {name: text for name, text in texts.items() if not text.startswith(f"{name}(")}


def _notes(specs: Collection[RunSpec], has_both_tests: bool) -> Iterator[str]:
    if any(spec.gamma not in (None, 1) and not trusted_rows(spec) for spec in specs):
        yield "Without trusted training rows gamma only scales the loss, which Adam undoes."
    if has_both_tests:
        yield (
            "The runs whose test_labels are noisy are from before noise was added. They predict "
            "those labels through their Q."
        )
    for name in sorted({spec.noise for spec in specs} & ({*MAPS} - {"superclass"})):
        yield (
            f"The level of {name} is the share moved within five of the ten classes, so about half "
            "as many labels are wrong in all. realised_noise has the true share."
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
    """The hash of all that a run's result depends on."""
    facts = [config["setup"], config["matrices"].get(spec.noise), vars(spec)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
