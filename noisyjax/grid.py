"""The axes of a sweep, and the runs that they multiply out to."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal

from noisyjax.core.methods import METHODS
from noisyjax.errors import InputError, check_choice, real, whole

MAX_RUNS = 10_000
# The default levels, as shares of the one at which the true class stops being the commonest label.
_DEFAULT_SHARES = (0, 2 / 3, 5 / 6, 1)
# The default penalty is this over the number of classes, since a column of Q meets a K-th of
# the rows and so a K-th of the likelihood's gradient.
_PENALTY_TIMES_CLASSES = 0.7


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


def default_levels(noise: Sequence[object], classes: int) -> tuple[float, ...]:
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
    "noise_levels": partial(real, low=0, high=1),
    "seeds": partial(whole, low=0, high=2**32 - 1),
    "train_size": _or_none(partial(whole, low=0)),
    "clean_size": _or_none(partial(whole, low=0)),
    "alpha": partial(real, low=0, high=1),
    "gamma": partial(real, low=0),
    "penalty": _or_none(partial(real, low=0)),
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


def trusted_rows(spec: RunSpec) -> int:
    """How many clean rows the run trains on."""
    return 0 if spec.clean_use == "estimate" else spec.clean_size


def expand(
    grid: Grid, classes: int, sizes: Callable[[int | None, int | None], tuple[int, int]]
) -> list[RunSpec]:
    """The grid's distinct runs. `sizes` turns a (train_size, clean_size) into counts of rows."""
    assert grid.methods is not None and grid.noise_levels is not None
    default = round(_PENALTY_TIMES_CLASSES / classes, 9)
    knobs = {"alpha": grid.alpha, "penalty": [default if p is None else p for p in grid.penalty]}
    shared: dict[str, Sequence[Any]] = {
        "noise": grid.noise,
        "gamma": grid.gamma,
        "noise_level": grid.noise_levels,
        "seed": grid.seeds,
    }
    axes = {m: {name: knobs[name] for name in METHODS[m].knobs} | shared for m in grid.methods}
    count = sum(math.prod(map(len, lists.values())) for lists in axes.values())
    count *= len(grid.train_size) * len(grid.clean_size)
    if count > MAX_RUNS:
        raise InputError(f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")

    specs = []
    for asked in itertools.product(grid.train_size, grid.clean_size):
        train_size, clean_size = sizes(*asked)
        use = grid.clean_use if clean_size else None
        spec = partial(RunSpec, train_size=train_size, clean_size=clean_size, clean_use=use)
        if train_size == 0:  # With no noisy rows, neither the noise nor the method matters.
            specs += [
                spec(method="plain", noise="none", noise_level=0.0, seed=s) for s in grid.seeds
            ]
            continue
        for method, lists in axes.items():
            points: Iterable[tuple[Any, ...]] = itertools.product(*lists.values())
            specs += [spec(method=method, **dict(zip(lists, p, strict=True))) for p in points]
    return list(dict.fromkeys(specs))
