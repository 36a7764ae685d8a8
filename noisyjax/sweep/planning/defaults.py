"""Filling in a grid: its methods, and the levels that suit each kind of noise.

The critical level of a noise is the one at which some true class stops being the commonest label of
its rows. No method can recover that class from there on.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisyjax.core.counts import MAX_MATRIX_CLASSES
from noisyjax.sweep.config import DEFAULT_LEVELS, CompleteGrid, SweepConfig, noise_record
from noisyjax.sweep.grid import Grid
from noisyjax.sweep.planning.corruption import Corruption
from noisyjax.sweep.planning.problem import Problem

_SHARES_OF_CRITICAL_LEVEL = (0, 2 / 3, 5 / 6, 1)  # The default levels.
_SEEDS_LOOKED_AT = 10  # For the critical level of a noise whose matrix depends on the seed.


class _Levels(NamedTuple):
    """The levels of one kind of noise, and whether nobody has chosen them."""

    values: tuple[float, ...]
    are_default: bool


def complete_grids(
    grid: Grid, problem: Problem, corruption: Corruption, stored: SweepConfig | None
) -> list[CompleteGrid]:
    """Returns the grid with its defaults, split into one grid for each set of noise levels."""
    methods = grid.methods or _default_methods(problem)
    noises_by_levels: dict[_Levels, list[Any]] = {}
    for noise in corruption.name_of:
        levels = _levels(noise, grid, problem, corruption, stored)
        noises_by_levels.setdefault(levels, []).append(noise)

    grids = []
    for levels, noises in noises_by_levels.items():
        part = dataclasses.replace(grid, methods=methods, noise=noises, noise_levels=levels.values)
        grids.append(CompleteGrid(part, has_default_levels=levels.are_default))
    return grids


def has_own_noise(problem: Problem) -> bool:
    """Returns whether the untrusted labels are swept as they are, unless levels are given."""
    has_extra_dataset = problem.trusted is not None
    return problem.pool_is_noisy or has_extra_dataset


def _default_methods(problem: Problem) -> tuple[str, ...]:
    if len(problem.classes) > MAX_MATRIX_CLASSES:
        return ("plain", "gce")
    if problem.truth_known:
        return ("plain", "posterior_q", "known_q")
    return ("plain", "posterior_q")


def _levels(
    noise: Any, grid: Grid, problem: Problem, corruption: Corruption, stored: SweepConfig | None
) -> _Levels:
    """Returns the levels at which to sweep one kind of noise."""
    if grid.noise_levels:
        return _Levels(tuple(grid.noise_levels), are_default=False)
    if has_own_noise(problem):
        return _Levels((0.0,), are_default=True)
    if stored:  # A folder that is resumed keeps the levels that this noise last had.
        for record in reversed(stored["grids"]):
            if noise_record(noise) in record["noise"]:
                return _Levels(tuple(record["noise_levels"]), are_default=DEFAULT_LEVELS in record)
    name = corruption.name_of[noise]
    critical_level = _critical_level(corruption, name, grid.seeds, len(problem.classes))
    values = [round(share * critical_level, 2) for share in _SHARES_OF_CRITICAL_LEVEL]
    return _Levels(tuple(values), are_default=True)


def _critical_level(corruption: Corruption, name: str, seeds: Sequence[int], classes: int) -> float:
    """Returns the level at which a wrong label first becomes as common as the true one.

    A noise with no matrix is treated as uniform.
    """
    if name == "next_biased":  # A label stays with chance 1 - p, and goes to the next with 2 p / K.
        return classes / (classes + 2)
    if name == "pair":
        return 0.5
    matrices = [corruption.flip_matrix(name, seed) for seed in seeds[:_SEEDS_LOOKED_AT]]
    if name == "uniform" or matrices[0] is None:
        return (classes - 1) / classes

    # At level p, Q = (1 - p) I + p flips. Take a column of flips with the diagonal entry `stay` and
    # the largest other entry `rival`. In Q they meet where 1 - p + p stay = p rival, which is at
    # p = 1 / closing_rate.
    flips = np.array(matrices, float)  # [seeds, K, K]
    stay = np.diagonal(flips, axis1=1, axis2=2)  # [seeds, K]
    off_diagonal = flips * (1 - np.eye(classes))
    rival = off_diagonal.max(axis=1)  # [seeds, K]
    closing_rate = 1 - stay + rival
    fastest_rate = float(closing_rate.max())
    return 1 / max(fastest_rate, 1)  # No level is above 1.
