"""A sweep's configuration, and the ids that its runs get from it."""

import dataclasses
import hashlib
import json
from collections.abc import Collection
from typing import Any, TypedDict

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.devices import environment
from noisyjax.engine.training import Training
from noisyjax.runs import Setup
from noisyjax.storage import first_release
from noisyjax.sweep.grid import Grid, RunSpec, trusted_rows
from noisyjax.sweep.problem import Problem
from noisyjax.sweep.sampling import Sampler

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
    grid: dict[str, Any]
    setup: dict[str, Any]
    matrices: dict[str, str]
    environment: dict[str, str]


def describe(
    problem: Problem,
    setup: Setup,
    sampler: Sampler,
    grid: Grid,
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
    return SweepConfig(
        dataset=problem.name,
        loaded_with=problem.options,
        classes=list(problem.classes),
        row_shape=list(problem.shape),
        test_rows=len(problem.test_labels),
        test_labels_are_noisy=noisy_test,
        notes=notes,
        grid=dataclasses.asdict(grid),
        setup={
            "recipe": _RECIPE,
            "data": problem.digest(problem.truth_known and not noisy_test),
            **setup.describe(),
            "ambiguity": ambiguity and dataclasses.asdict(ambiguity),
        },
        matrices={
            name: hashlib.sha256(matrix.tobytes()).hexdigest()[:16]
            for name, matrix in sampler.matrices.items()
        },
        environment=environment(),
    )


def run_id(config: SweepConfig, spec: RunSpec) -> str:
    """The hash of all that a run's result depends on.

    What came after the first release counts only where it departs from what that release did,
    so that a new setting orphans no stored run.
    """
    setup, place = config["setup"], dataclasses.asdict(spec)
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
    implied = first_release.implied_params(dataclasses.asdict(spec), setup)
    usual = {f.name: f.default for kind in (Training, RunSpec) for f in dataclasses.fields(kind)}
    usual["params"] = tuple(implied.items())
    first = {*first_release.SETUP_KEYS, *first_release.SPEC_KEYS, "oracle"}
    settings = {**setup, **dataclasses.asdict(spec)}
    return {
        key: value for key, value in settings.items() if key not in first and value != usual[key]
    }
