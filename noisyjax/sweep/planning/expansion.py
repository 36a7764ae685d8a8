"""From a grid to the runs that it multiplies out to."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from noisyjax.errors import InputError, listing
from noisyjax.methods import METHODS, REVISIONS, Method
from noisyjax.methods.correction.learned_q import PENALTY_TIMES_CLASSES
from noisyjax.methods.fields import (
    MethodKind,
    MethodLike,
    as_method,
    fields,
    method_class,
    plain_value,
)
from noisyjax.storage import revisions
from noisyjax.sweep.config import rate_axes
from noisyjax.sweep.grid import MAX_RUNS, Grid, RunSpec
from noisyjax.training.recipe import Training
from noisyjax.training.settings import fields_for

NO_NOISE = "none"  # The noise of a run that has no untrusted rows.

_Axes = Mapping[str, Collection[Any]]  # The values to combine, by the name of their field.


def expand(
    grid: Grid,
    noise_names: Collection[str],
    training: Training,
    classes: int,
    row_counts: Callable[[int | None, int | None, float], tuple[int, int]],
) -> dict[RunSpec, Method]:
    """Returns the grid's distinct runs, each with its method.

    Args:
        grid: A grid whose methods and levels are filled in.
        noise_names: The name of each of its kinds of noise.
        training: The recipe, which has the default rates.
        classes: The number of classes.
        row_counts: `Problem.row_counts`, which turns the grid's sizes into numbers of rows.
    """
    assert grid.noise_levels is not None
    methods = _method_variants(grid, training, classes)
    method_classes = [type(method) for method in methods]
    method_names = distinct_names(method_classes, _class_name, reserved=METHODS)
    rates = rate_axes(grid, training)
    axes: _Axes = {
        "noise": noise_names,
        "gamma": grid.gamma,
        **rates,
        "noise_level": grid.noise_levels,
        "seed": grid.seeds,
    }
    size_axes = (grid.train_size, grid.clean_size, grid.imbalance)
    _check_count([methods, *axes.values(), *size_axes])

    method_of: dict[RunSpec, Method] = {}
    for train_size, clean_size, imbalance in itertools.product(*size_axes):
        train_count, clean_count = row_counts(train_size, clean_size, imbalance)
        row_fields: dict[str, Any] = {
            "train_size": train_count,
            "clean_size": clean_count,
            "clean_use": grid.clean_use if clean_count else None,
        }
        if train_count == 0:  # With no untrusted rows, neither the noise nor the method matters.
            for point in _points({"seed": grid.seeds, **rates}):
                spec = RunSpec(
                    method="plain",
                    noise=NO_NOISE,
                    noise_level=0.0,
                    revision=_revision("plain", training),
                    **row_fields,
                    **point,
                )
                method_of[spec] = Method()  # The base class is the method plain.
            continue
        for method in methods:
            method_fields = _spec_fields(method, method_names[type(method)], training)
            for point in _points(axes):
                spec = RunSpec(imbalance=imbalance, **row_fields, **method_fields, **point)
                first_method = method_of.setdefault(spec, method)
                _check_same_fields(first_method, method, spec)
    return method_of


def distinct_names(
    things: Iterable[Any], name_of: Callable[[Any], str], reserved: Mapping[str, Any]
) -> dict[Any, str]:
    """Returns a name for each thing. A name that is taken gets a number, so that curves differ.

    Args:
        things: Hashable things to name.
        name_of: Returns the name that a thing would like.
        reserved: Names that are taken from the start, each with the thing that may have it.

    Example:
        >>> distinct_names(["Gce", "GCE", "elr"], str.lower, reserved={"elr": "elr"})
        {'Gce': 'gce', 'GCE': 'gce #2', 'elr': 'elr'}
    """
    owners = dict(reserved)
    names = {}
    for thing in things:
        name = name_of(thing)
        number = 1
        while name in owners and owners[name] != thing:
            number += 1
            name = f"{name_of(thing)} #{number}"
        owners[name] = thing
        names[thing] = name
    return names


def _class_name(cls: type[Method]) -> str:
    """Returns the name of a built-in method, or else that of the class."""
    return MethodKind(cls, static=()).name


def _revision(method_name: str, training: Training) -> int:
    """Returns a number that rises with each change to the code that this run would use."""
    revision = REVISIONS.get(method_name, 1)
    if training.crop:
        revision += revisions.CROP_CHANGES
    return revision


def _spec_fields(method: Method, name: str, training: Training) -> dict[str, Any]:
    """Returns the fields of a `RunSpec` that describe its method."""
    params = {field: plain_value(value) for field, value in fields(method).items()}
    spec_fields = {
        "method": name,
        "revision": _revision(name, training),
        "oracle": bool(method.oracle),
        "params": tuple(params.items()),
    }
    for field in ("alpha", "penalty"):  # These have axes and columns of their own.
        if isinstance(params.get(field), float):
            spec_fields[field] = params[field]
    return spec_fields


def _check_same_fields(first: Method, second: Method, spec: RunSpec) -> None:
    """Refuses two methods that differ, although they have the same spec."""
    if fields(first) != fields(second):
        raise InputError(
            f"Two values of a field of {type(second).__name__} print alike, in "
            f"{dict(spec.params)}. Give each function a name of its own."
        )


def _method_variants(grid: Grid, training: Training, classes: int) -> list[Method]:
    """Returns each method, at each combination of the values that the grid gives its fields."""
    assert grid.methods is not None
    variants = []
    unused_keys = set(grid.params)
    for method in grid.methods:
        axes = _named_field_axes(method, grid, training, classes)
        for key, field in _param_keys(method).items():
            if key in grid.params:
                axes[field] = grid.params[key]
                unused_keys.discard(key)
        _check_count(axes.values())
        variants += [as_method(method, **point) for point in _points(axes)]

    if unused_keys:
        fields_by_method = {}
        for variant in variants:
            method_name = _class_name(type(variant))
            fields_by_method[method_name] = listing(fields(variant)) or "none"
        described = "; ".join(f"{name}: {names}" for name, names in fields_by_method.items())
        raise InputError(
            f"No chosen method has the field {listing(sorted(unused_keys))}. "
            f"Their fields: {described}."
        )
    return variants


def _param_keys(method: MethodLike) -> dict[str, str]:
    """Returns each key of `Grid.params` that would apply to the method, with the field it sets.

    A key that names the method, such as `gce.q`, comes after the bare `q`, and so outranks it.
    """
    cls = method_class(method)
    keys = {}
    for field in dataclasses.fields(cls):
        keys[field.name] = field.name
        keys[f"{cls.__name__}.{field.name}"] = field.name
        keys[f"{_class_name(cls)}.{field.name}"] = field.name
    return keys


def _named_field_axes(
    method: MethodLike, grid: Grid, training: Training, classes: int
) -> dict[str, Sequence[Any]]:
    """Returns the values of the method's fields that have a keyword in the grid or the recipe.

    For example, `Grid.alpha` sets top_down's alpha, and `Training.release` learned_q's release.
    """
    default_penalty = round(PENALTY_TIMES_CLASSES / classes, 9)
    # Every setting becomes an axis. `fields_for` then keeps those that set a field of this method.
    axes: dict[str, Sequence[Any]] = {name: [value] for name, value in vars(training).items()}
    axes["alpha"] = grid.alpha
    axes["penalty"] = [default_penalty if penalty is None else penalty for penalty in grid.penalty]
    return fields_for(method, axes)


def _points(axes: _Axes) -> list[dict[str, Any]]:
    """Returns every combination of the axes' values. The last axis changes fastest."""
    combinations = itertools.product(*axes.values())
    return [dict(zip(axes, values, strict=True)) for values in combinations]


def _check_count(axes: Iterable[Collection[Any]]) -> None:
    """Refuses axes whose product has too many points."""
    count = math.prod(len(axis) for axis in axes)
    if count > MAX_RUNS:
        raise InputError(f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")
