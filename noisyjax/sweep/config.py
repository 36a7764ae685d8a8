"""A sweep's configuration, which is stored as `config.json`, and the ids that its runs get."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.devices import environment
from noisyjax.fitting.job import Job
from noisyjax.methods.fields import MethodKind, MethodLike, fields, method_class, plain_value
from noisyjax.noise.published import MAPS
from noisyjax.storage import revisions
from noisyjax.sweep.grid import RATES, Grid, RunSpec, trusted_rows
from noisyjax.sweep.planning import long_tail
from noisyjax.sweep.planning.problem import Problem
from noisyjax.training.recipe import Training

# The key that marks a stored grid whose levels nobody chose. They give way to other defaults if the
# sweep is repeated with another noise. Its value is REFINED if more were added where curves broke.
DEFAULT_LEVELS = "default_levels"
REFINED = "refined"


class CompleteGrid(NamedTuple):
    """A grid with its defaults filled in.

    Attributes:
        grid: The grid. All its kinds of noise have the same levels.
        has_default_levels: Whether nobody chose those, so that more are added where curves break.
    """

    grid: Grid
    has_default_levels: bool


class Repetition(NamedTuple):
    """What a grid must know of the stored one that it repeats.

    Attributes:
        source: The file that holds the stored configuration.
        data_digest: The digest of that sweep's data.
        has_default_levels: Whether the grid's levels count as defaults, although it lists them.
    """

    source: str
    data_digest: str
    has_default_levels: bool


class SweepConfig(TypedDict):
    """The contents of `config.json`. A run's result depends on `setup`, `matrices` and its spec.

    Attributes:
        dataset: The name of the data, as "main + extra" if there are two data sets.
        loaded_with: The keywords that `load_dataset` was given. Empty for data from memory.
        classes: The names of the classes.
        row_shape: The shape of one row's inputs.
        test_rows: The number of test rows.
        test_class_rows: Those of each class, or None if an earlier release wrote the folder.
        test_labels_are_noisy: Whether any run of the folder is scored against noisy labels.
        notes: Sentences that the user should read.
        lasting_notes: Those of them that only one grid could tell, and that later ones carry on.
        grid: The latest grid.
        grids: Every grid that was run in the folder.
        added_runs: The ids of runs that no grid asked for, at levels added where a curve broke.
        superseded: The ids of runs of a user's earlier code, which no table shows.
        own_methods: The first paragraph of the docstring of each of the user's methods.
        setup: What all runs share: the data's digest, the model and the recipe.
        matrices: A digest of each of the user's noise matrices, by its name.
        environment: The versions and the device.
    """

    dataset: str
    loaded_with: dict[str, Any]
    classes: list[str]
    row_shape: list[int]
    test_rows: int
    test_class_rows: list[int] | None
    test_labels_are_noisy: bool
    notes: list[str]
    lasting_notes: list[str]
    grid: dict[str, Any]
    grids: list[dict[str, Any]]
    added_runs: list[str]
    superseded: list[str]
    own_methods: dict[str, str]
    setup: dict[str, Any]
    matrices: dict[str, str]
    environment: dict[str, str]


def build_config(
    *,
    problem: Problem,
    job: Job,
    grids: Sequence[CompleteGrid],
    specs: Collection[RunSpec],
    matrices: Mapping[str, np.ndarray],
    ambiguity: Ambiguity | None,
    stored: SweepConfig | None,
    repetition: Repetition | None,
) -> SweepConfig:
    """Returns the configuration of a sweep.

    Args:
        problem: Its data.
        job: Its model and recipe.
        grids: Its grids, with their defaults filled in.
        specs: Its runs.
        matrices: The user's noise matrices [K, K], by name.
        ambiguity: Its filter for ambiguous rows.
        stored: The configuration that its folder already has, which is carried on.
        repetition: The stored grid that this one repeats.
    """
    # On data with no true labels, a folder may have begun at level 0, and now get runs with added
    # noise. The earlier runs then took the test labels as noisy, and new ones take them as true.
    began_noisy = stored["test_labels_are_noisy"] if stored else False
    earlier_test_is_noisy = began_noisy and problem.has_no_true_labels
    has_noisy_test = problem.test_is_noisy or earlier_test_is_noisy
    mixes_noisy_and_true_tests = earlier_test_is_noisy and not problem.test_is_noisy

    # A folder that began with a noisy test keeps its digest, in which no label counts as true.
    truth_known = problem.truth_known and not has_noisy_test
    setup = {
        "recipe": revisions.SWEEP_TRAINING,
        "data": problem.digest(truth_known=truth_known),
        **job.describe(),
        "ambiguity": dataclasses.asdict(ambiguity) if ambiguity else None,
    }
    stored_grids = []
    lasting_notes = []
    added_runs = []
    superseded = []
    own_methods = {}
    if stored:
        stored_grids = stored["grids"]
        lasting_notes = list(stored["lasting_notes"])
        added_runs = stored["added_runs"]
        superseded = stored["superseded"]
        own_methods = stored["own_methods"]
        for name in RATES:  # Each run has its own rates, so a folder keeps the first that it had.
            setup[name] = stored["setup"][name]

    all_records = _merged_records(stored_grids, grids, job.training)

    lasting_notes += _gamma_notes(specs)
    if repetition and repetition.data_digest != setup["data"]:
        lasting_notes.append(
            f"The data is not the same as that of {repetition.source}: its rows, its labels or how "
            "they are read differ. So these results do not repeat those."
        )
    notes = [*problem.notes, *job.notes]
    if mixes_noisy_and_true_tests:
        notes.append(
            "The runs whose test_labels are noisy are from before noise was added. They predict "
            "those labels through their Q."
        )
    for record in all_records:
        notes += _map_notes(record)
        notes += _imbalance_notes(problem, record)
    notes += lasting_notes

    methods = grids[0].grid.methods or ()  # All of the grids have the same methods.
    _, test_labels = problem.test_split()
    return SweepConfig(
        dataset=problem.name,
        loaded_with=problem.loaded_with,
        classes=list(problem.classes),
        row_shape=list(problem.row_shape),
        test_rows=len(test_labels),
        test_class_rows=problem.test_class_rows,
        test_labels_are_noisy=has_noisy_test,
        notes=list(dict.fromkeys(notes)),
        lasting_notes=list(dict.fromkeys(lasting_notes)),
        grid=all_records[-1],
        grids=all_records,
        added_runs=added_runs,
        superseded=superseded,
        own_methods=own_methods | _own_method_summaries(methods),
        setup=setup,
        matrices={name: short_digest(matrix.tobytes()) for name, matrix in matrices.items()},
        environment=environment(),
    )


def run_id(config: SweepConfig, spec: RunSpec) -> str:
    """Returns the hash of all that a run's result depends on."""
    facts = [config["setup"], config["matrices"].get(spec.noise), vars(spec)]
    return short_digest(json.dumps(facts, sort_keys=True).encode())


def short_digest(content: bytes) -> str:
    """Returns 16 hexadecimal digits of a hash."""
    return hashlib.sha256(content).hexdigest()[:16]


def noise_record(noise: Any) -> Any:
    """Returns a kind of noise as a stored grid lists it. Of a function it has only the name."""
    if callable(noise):
        return {"function": plain_value(noise)}
    return json.loads(json.dumps(noise))  # This turns a matrix's tuples into lists.


def _method_record(method: MethodLike) -> Any:
    """Returns a method as a stored grid lists it: its name and, for an instance, its fields."""
    cls = method_class(method)
    name = MethodKind(cls, static=()).name  # The name depends on no field.
    if isinstance(method, str | type):
        return name
    params = {field: plain_value(value) for field, value in fields(method).items()}
    return {"method": name, "params": params}


def _grid_record(grid: Grid, training: Training) -> dict[str, Any]:
    """Returns the grid as it reads back from JSON."""
    record = dict(vars(grid))
    record["methods"] = [_method_record(method) for method in grid.methods or ()]
    record["noise"] = [noise_record(noise) for noise in grid.noise]
    record["params"] = {}
    for name, values in grid.params.items():
        record["params"][name] = [plain_value(value) for value in values]
    record.update(rate_axes(grid, training))
    text = json.dumps(record, default=float)  # A number of NumPy's is written as a float.
    return json.loads(text)


def rate_axes(grid: Grid, training: Training) -> dict[str, list[float | None]]:
    """Returns the grid's learning rates and weight decays, with the recipe's in place of None."""
    axes = {}
    for name in RATES:
        default = getattr(training, name)
        axes[name] = [default if value is None else value for value in getattr(grid, name)]
    return axes


def _merged_records(
    stored: Sequence[dict[str, Any]], grids: Sequence[CompleteGrid], training: Training
) -> list[dict[str, Any]]:
    """Returns the records of a folder's grids: the stored ones that are not repeated, then the new.

    A stored grid that was refined has runs at added levels. So only another refined grid replaces
    it, and not one for which the user chose the same levels.
    """
    merged = list(stored)
    for grid, has_default_levels in grids:
        # The three forms in which a folder may hold this grid.
        with_chosen_levels = _grid_record(grid, training)
        with_unrefined_defaults = with_chosen_levels | {DEFAULT_LEVELS: True}
        with_refined_defaults = with_chosen_levels | {DEFAULT_LEVELS: REFINED}
        record = with_refined_defaults if has_default_levels else with_chosen_levels
        replaced_records = [with_chosen_levels, with_unrefined_defaults]
        if has_default_levels:
            replaced_records.append(with_refined_defaults)
        merged = [earlier for earlier in merged if earlier not in replaced_records]
        merged.append(record)
    return merged


def _own_method_summaries(methods: Sequence[MethodLike]) -> dict[str, str]:
    """Returns the first paragraph of the docstring of each of the user's methods, by its name."""
    summaries = {}
    for method in methods:
        cls = method_class(method)
        docstring = cls.__doc__ or ""
        first_paragraph = docstring.split("\n\n")[0]
        summary = " ".join(first_paragraph.split())
        # A dataclass with no docstring is given its signature, which says nothing.
        is_signature = summary.startswith(f"{cls.__name__}(")
        if not MethodKind(cls, static=()).built_in and not is_signature:
            summaries[cls.__name__] = summary
    return summaries


def _gamma_notes(specs: Collection[RunSpec]) -> list[str]:
    """Returns a sentence if some run's gamma has no trusted rows to weigh the others against."""
    with_gamma = [spec for spec in specs if spec.gamma not in (None, 1)]
    if any(trusted_rows(spec) == 0 for spec in with_gamma):
        return ["Without trusted training rows gamma only scales the loss, which Adam undoes."]
    return []


def _map_notes(record: Mapping[str, Any]) -> list[str]:
    """Returns a sentence on each noise of a stored grid that leaves half of the classes alone."""
    notes = []
    for name in MAPS:
        if name in record["noise"] and name != "superclass":  # That map moves every class.
            notes.append(
                f"The level of {name} is the share moved within five of the ten classes, so about "
                "half as many labels are wrong in all. realised_noise has the true share."
            )
    return notes


def _imbalance_notes(problem: Problem, record: Mapping[str, Any]) -> list[str]:
    """Returns sentences on a stored grid's imbalance, if that would surprise a user."""
    sizes = problem.class_sizes[problem.class_sizes > 0]
    own_imbalance = sizes.max() / sizes.min()
    notes = []
    for imbalance in record["imbalance"]:
        if imbalance == 1:
            continue
        if imbalance < own_imbalance:
            notes.append(
                f"The data's own imbalance is {own_imbalance:.3g}, so imbalance {imbalance:g} "
                "makes its classes more even than they are."
            )
        kept_rows = long_tail.most_rows(problem.class_sizes, imbalance, clean_count=0)
        asks_for_all_rows = None in record["train_size"]
        if asks_for_all_rows and kept_rows < sizes.sum() / 2:
            notes.append(
                f"Imbalance {imbalance:g} keeps at most {kept_rows:,} of the {sizes.sum():,} "
                "training rows, so its runs also have less data."
            )
    return notes
