"""From a grid to the runs that it multiplies out to."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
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
from noisyjax.sweep.grid import MAX_RUNS, Grid, RunSpec
from noisyjax.training.recipe import Training
from noisyjax.training.settings import fields_for


def expand(
    grid: Grid,
    noise: Collection[str],
    training: Training,
    classes: int,
    sizes: Callable[[int | None, int | None, float], tuple[int, int]],
) -> dict[RunSpec, Method]:
    """The grid's distinct runs. `sizes` turns the three sizes into counts of rows."""
    assert grid.noise_levels is not None
    methods = _methods(grid, training, classes)
    names = distinct_names(map(type, methods), lambda cls: MethodKind(cls, ()).name, METHODS)
    rates = {
        name: [getattr(training, name) if value is None else value for value in getattr(grid, name)]
        for name in ("learning_rate", "weight_decay")
    }
    axes: dict[str, Collection[Any]] = {"noise": noise, "gamma": grid.gamma, **rates}
    axes |= {"noise_level": grid.noise_levels, "seed": grid.seeds}
    _check_count(methods, *axes.values(), grid.train_size, grid.clean_size, grid.imbalance)

    runs: dict[RunSpec, Method] = {}
    cropped = bool(training.crop)  # The crop is at its second revision, under every method.
    for asked in itertools.product(grid.train_size, grid.clean_size, grid.imbalance):
        train_size, clean_size = sizes(*asked)
        use = grid.clean_use if clean_size else None
        spec = partial(RunSpec, train_size=train_size, clean_size=clean_size, clean_use=use)
        spec = partial(spec, imbalance=asked[2] if train_size else 1.0)
        if train_size == 0:  # With no noisy rows, neither the noise nor the method matters.
            bare: dict[str, Any] = {
                "noise": ["none"],
                "noise_level": [0.0],
                "seed": grid.seeds,
                **rates,
            }
            runs |= {
                spec(method="plain", revision=1 + cropped, **point): Method()
                for point in _points(bare)
            }
            continue
        for method in methods:
            own = {name: plain_value(value) for name, value in fields(method).items()}
            named: dict[str, Any] = {
                "method": names[type(method)],
                "revision": REVISIONS.get(names[type(method)], 1) + cropped,
                "oracle": bool(method.oracle),
                "params": (*own.items(),),
            }
            named |= {k: own[k] for k in ("alpha", "penalty") if isinstance(own.get(k), float)}
            for point in _points(axes):
                if fields(runs.setdefault(spec(**named, **point), method)) != fields(method):
                    raise InputError(
                        f"Two values of a field of {type(method).__name__} print alike, in {own}. "
                        "Give each function a name of its own."
                    )
    return runs


def distinct_names(
    things: Iterable[Any], name: Callable[[Any], str], reserved: dict[str, Any]
) -> dict[Any, str]:
    """A name for each. One that is taken gets a number, so that no two things share a curve."""
    taken: dict[str, Hashable] = dict(reserved)
    found = {}
    for thing in things:
        options = (name(thing) + f" #{n}" * (n > 1) for n in itertools.count(1))
        found[thing] = next(
            option for option in options if taken.setdefault(option, thing) == thing
        )
    return found


def _methods(grid: Grid, training: Training, classes: int) -> list[Method]:
    """Each method, at each combination of the values that the grid gives its fields."""
    assert grid.methods is not None
    unused, found = set(grid.params), []
    for method in grid.methods:
        axes, cls = _implied_axes(method, grid, training, classes), method_class(method)
        for field in dataclasses.fields(cls):
            owners = (cls.__name__, MethodKind(cls, ()).name)
            for key in (field.name, *(f"{owner}.{field.name}" for owner in owners)):
                if key in grid.params:  # The one that names the method comes last, and wins.
                    axes[field.name] = grid.params[key]
                    unused.discard(key)
        _check_count(*axes.values())
        found += [as_method(method, **point) for point in _points(axes)]
    if unused:
        have = {MethodKind.of(m).name: listing(fields(m)) or "none" for m in found}
        raise InputError(
            f"No chosen method has the field {listing(sorted(unused))}. Their fields: "
            + "; ".join(f"{name}: {own}" for name, own in have.items())
            + "."
        )
    return found


def _implied_axes(
    method: MethodLike, grid: Grid, training: Training, classes: int
) -> dict[str, Sequence[Any]]:
    """The fields that the grid and the recipe have names of their own for."""
    default = round(PENALTY_TIMES_CLASSES / classes, 9)
    penalties = [default if penalty is None else penalty for penalty in grid.penalty]
    recipe = {name: [value] for name, value in vars(training).items()}
    return fields_for(method, recipe | {"alpha": grid.alpha, "penalty": penalties})


def _points(axes: Mapping[str, Collection[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def _check_count(*axes: Collection[Any]) -> None:
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise InputError(f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")
