"""Adding noise levels where the curves break, if the user has chosen none.

A breaking point is interpolated between two measured levels, so it is only as good as they are
close. Each round adds, for each curve, the level halfway between those two.
"""

import dataclasses
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.report.statistics import breaking_point, levels_around
from noisyjax.sweep.run_result import RunResult

_WIDEST_GAP = 0.1  # Levels that are closer than this need none between them.


def finer_specs(
    specs: Collection[RunSpec], runs: Iterable[RunResult], metric: str
) -> dict[RunSpec, RunSpec]:
    """Returns the runs of the next round. Each is paired with one that differs only in its level.

    Args:
        specs: The runs of this sweep so far.
        runs: Their results, and any others that the folder holds.
        metric: The accuracy by which curves break, as an attribute of `RunResult`.
    """
    accuracy_of = {run.spec: getattr(run, metric) for run in runs}
    specs_by_curve: dict[RunSpec, list[RunSpec]] = {}
    for spec in specs:
        if spec in accuracy_of:  # Otherwise the folder has it from an earlier revision.
            curve = dataclasses.replace(spec, noise_level=0, seed=0, noise_code=None)
            specs_by_curve.setdefault(curve, []).append(spec)

    finer = {}
    for curve_specs in specs_by_curve.values():
        levels = [spec.noise_level for spec in curve_specs]
        accuracies = pd.Series([accuracy_of[spec] for spec in curve_specs], levels, float)
        level = _level_to_add(accuracies.groupby(level=0).mean(skipna=False))
        if level is None:
            continue
        for spec in curve_specs:
            if spec.noise_level == min(levels):  # There is one such run for each seed.
                finer[dataclasses.replace(spec, noise_level=level)] = spec
    return finer


def _level_to_add(accuracy_by_level: pd.Series) -> float | None:
    """Returns the middle of the gap in which a curve breaks, if that gap is too wide."""
    levels = accuracy_by_level.index.to_numpy()
    point = breaking_point(levels, accuracy_by_level.to_numpy())
    if np.isnan(point) or accuracy_by_level.hasnans:
        return None
    below, above = levels_around(levels, point)
    if round(above - below, 2) <= _WIDEST_GAP:
        return None
    return round(float(below + above) / 2, 2)
