"""The axes of a sweep, and the runs that they multiply out to."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal

from noisyjax.engine.training import Training
from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.methods import METHODS, LearnedQ, Method, TopDown
from noisyjax.methods.fields import MethodKind, as_method, fields
from noisyjax.methods.learned_q import PENALTY_TIMES_CLASSES
from noisyjax.sweep.problem import Problem

MAX_RUNS = 10_000
# The default levels, as shares of the one at which the true class stops being the commonest label.
_DEFAULT_SHARES = (0, 2 / 3, 5 / 6, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid:
    """What a sweep varies. It runs the product of the lists.

    Attributes:
        methods: By default plain, counted_q and, where true labels are known, known_q.
        noise: Kinds of noise, or paths of CSV matrices.
        noise_levels: Shares of the untrusted labels to corrupt. By default four, up to the
            level at which any method must break, or just 0 for labels that are already noisy.
        seeds: Each sets a run's rows, noise, first weights and batches.
        train_size: Untrusted rows to train on, besides any clean ones. By default all. With 0,
            a run trains on the trusted rows alone.
        clean_size: Rows that keep their true label and are trusted. By default none or, beside
            an extra data set, the whole main one.
        clean_use: What the clean rows are for: estimate (Q only), train, or both.
        alpha: top_down's weight on the given label.
        gamma: The weight of an untrusted row's loss. A trusted row's is 1.
        penalty: The strength of learned_q's penalty. By default 0.7 over the number of classes.
    """

    methods: Sequence[str] | None = None
    noise: Sequence[str | os.PathLike[str]] = ("uniform",)
    noise_levels: Sequence[float] | None = None
    seeds: Sequence[int] = (0, 1, 2)
    train_size: Sequence[int | None] = (None,)
    clean_size: Sequence[int | None] = (None,)
    clean_use: Literal["estimate", "train", "both"] = "both"
    alpha: Sequence[float] = (0.5,)
    gamma: Sequence[float] = (1.0,)
    penalty: Sequence[float | None] = (None,)

    def __post_init__(self) -> None:
        check_choice("clean_use", self.clean_use, ("estimate", "train", "both"))
        for name, check in _CHECKS.items():
            given = getattr(self, name)
            if given is None and name in ("methods", "noise_levels"):
                continue
            listed = isinstance(given, Iterable) and not isinstance(given, str)
            values = list(itertools.islice(given, MAX_RUNS + 1)) if listed else [given]
            if not 1 <= len(values) <= MAX_RUNS:
                raise InputError(f"{name} must list from 1 to {MAX_RUNS:,} values.")
            checked = dict.fromkeys(check(name, value) for value in values)
            object.__setattr__(self, name, tuple(checked))


def complete_grid(grid: Grid, problem: Problem, earlier_levels: Sequence[float] | None) -> Grid:
    """Fills in the defaults. A folder that is resumed keeps the levels that it had."""
    methods = ("plain", "counted_q", "known_q")[: 2 + problem.truth_known]
    levels = (0.0,) if problem.noisy or problem.trusted is not None else earlier_levels
    levels = grid.noise_levels or levels or _default_levels(grid.noise, len(problem.classes))
    return dataclasses.replace(grid, methods=grid.methods or methods, noise_levels=levels)


def _default_levels(noise: Sequence[object], classes: int) -> tuple[float, ...]:
    """Levels from none up to where the true class stops being the commonest label."""
    limits = {"pair": 1 / 2, "next_biased": classes / (classes + 2)}
    limit = max(limits.get(str(kind), (classes - 1) / classes) for kind in noise)
    return tuple(round(share * limit, 2) for share in _DEFAULT_SHARES)


def _method(_: str, value: str) -> str:
    check_choice("method", value, METHODS)
    return value


def _or_none(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else check(name, value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "methods": _method,
    "noise": lambda _, value: str(value),
    "noise_levels": partial(check_float, low=0, high=1),
    "seeds": partial(check_int, low=0, high=2**32 - 1),
    "train_size": _or_none(partial(check_int, low=0)),
    "clean_size": _or_none(partial(check_int, low=0)),
    "alpha": partial(check_float, low=0, high=1),
    "gamma": partial(check_float, low=0),
    "penalty": _or_none(partial(check_float, low=0)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One point of a grid, with its defaults filled in. What the run ignores is None."""

    method: str
    noise: str
    noise_level: float
    seed: int
    train_size: int
    clean_size: int
    clean_use: str | None = None
    alpha: float | None = None
    gamma: float | None = None
    penalty: float | None = None
    params: tuple[tuple[str, Any], ...] = ()  # All fields of the method.
    oracle: bool = False


def trusted_rows(spec: RunSpec) -> int:
    """How many clean rows the run trains on."""
    return 0 if spec.clean_use == "estimate" else spec.clean_size


def expand(
    grid: Grid,
    training: Training,
    classes: int,
    sizes: Callable[[int | None, int | None], tuple[int, int]],
) -> dict[RunSpec, Method]:
    """The grid's distinct runs. `sizes` turns a (train_size, clean_size) into counts of rows."""
    assert grid.methods is not None and grid.noise_levels is not None
    methods = [m for name in grid.methods for m in _variants(name, grid, training, classes)]
    axes: dict[str, Sequence[Any]] = {
        "noise": grid.noise,
        "gamma": grid.gamma,
        "noise_level": grid.noise_levels,
        "seed": grid.seeds,
    }
    count = math.prod(map(len, (methods, *axes.values(), grid.train_size, grid.clean_size)))
    if count > MAX_RUNS:
        raise InputError(f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")

    runs = {}
    for asked in itertools.product(grid.train_size, grid.clean_size):
        train_size, clean_size = sizes(*asked)
        use = grid.clean_use if clean_size else None
        spec = partial(RunSpec, train_size=train_size, clean_size=clean_size, clean_use=use)
        if train_size == 0:  # With no noisy rows, neither the noise nor the method matters.
            for seed in grid.seeds:
                runs[spec(method="plain", noise="none", noise_level=0.0, seed=seed)] = Method()
            continue
        for method, *point in itertools.product(methods, *axes.values()):
            runs[spec(**_method_fields(method), **dict(zip(axes, point, strict=True)))] = method
    return runs


def _variants(name: str, grid: Grid, training: Training, classes: int) -> list[Method]:
    """A built-in method, with the constants that the grid and the recipe give it by name."""
    if name == "top_down":
        return [TopDown(alpha) for alpha in grid.alpha]
    if name == "learned_q":
        default = round(PENALTY_TIMES_CLASSES / classes, 9)
        penalties = [default if penalty is None else penalty for penalty in grid.penalty]
        return [LearnedQ(penalty, training.release, training.penalty_kind) for penalty in penalties]
    return [as_method(name)]


def _method_fields(method: Method) -> dict[str, Any]:
    own = fields(method)
    named = {"method": MethodKind.of(method).name, "oracle": method.oracle}
    return named | {"params": tuple(own.items())} | {k: own.get(k) for k in ("alpha", "penalty")}
