"""Filling in a grid: its methods, and the levels that suit each kind of noise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from noisyjax.core.counts import MAX_MATRIX_CLASSES
from noisyjax.sweep.config import SweepConfig, noise_record
from noisyjax.sweep.grid import Grid
from noisyjax.sweep.planning.corruption import Corruption
from noisyjax.sweep.planning.problem import Problem

# The default levels, as shares of the one at which the true class stops being the commonest label.
_SHARES = (0, 2 / 3, 5 / 6, 1)
_MOST_SEEDS = 10  # Whose matrices are looked at, where each seed has its own.


def complete_grids(
    grid: Grid, problem: Problem, noise: Corruption, earlier: SweepConfig | None
) -> list[Grid]:
    """The grid with its defaults, as one grid for the kinds of noise that share their levels."""
    usual = ("plain", "posterior_q", "known_q")[: 2 + problem.truth_known]
    many = len(problem.classes) > MAX_MATRIX_CLASSES
    methods = grid.methods or (("plain", "gce") if many else usual)
    kinds: dict[tuple[float, ...], list[Any]] = {}
    for kind, name in noise.name_of.items():
        levels = grid.noise_levels or ((0.0,) if has_own_noise(problem) else None)
        levels = levels or _stored_levels(earlier, kind)
        levels = levels or _levels(_limit(noise, name, grid.seeds, len(problem.classes)))
        kinds.setdefault(tuple(levels), []).append(kind)
    return [
        dataclasses.replace(grid, methods=methods, noise=some, noise_levels=levels)
        for levels, some in kinds.items()
    ]


def has_own_noise(problem: Problem) -> bool:
    """Whether its untrusted labels are swept as they are, unless levels are given."""
    return problem.noisy or problem.trusted is not None


def _stored_levels(earlier: SweepConfig | None, kind: Any) -> Sequence[float] | None:
    """A folder that is resumed keeps the levels that this noise last had."""
    grids = reversed(earlier["grids"] if earlier else [])
    return next((x["noise_levels"] for x in grids if noise_record(kind) in x["noise"]), None)


def _levels(limit: float) -> tuple[float, ...]:
    return tuple(round(share * limit, 2) for share in _SHARES)


def _limit(noise: Corruption, name: str, seeds: Sequence[int], classes: int) -> float:
    """The level at which some true class stops being the commonest label of its rows."""
    if name == "next_biased":
        return classes / (classes + 2)
    if name == "pair":
        return 0.5
    matrices = [noise.matrix(name, seed) for seed in seeds[:_MOST_SEEDS]]
    if name == "uniform" or matrices[0] is None:
        return (classes - 1) / classes
    # In a column of (1 - p) I + p flips, the diagonal meets its largest rival at p = 1 / gain.
    flips = np.array(matrices, float)
    gain = 1 - np.diagonal(flips, 0, 1, 2) + (flips * (1 - np.eye(classes))).max(1)
    return 1 / max(float(gain.max()), 1)
