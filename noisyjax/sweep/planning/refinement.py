"""Adding noise levels where the curves break, if the user has chosen none.

A breaking point is interpolated between two measured levels, so it is only as good as they are
close. Each round adds, for each curve, the level halfway between those two.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.report.chance import Chance
from noisyjax.sweep.report.statistics import first_broken, stays_at_chance
from noisyjax.sweep.run_result import RunResult

_WIDEST_GAP = 0.1  # Levels that are closer than this need none between them.
_USUAL_ROUNDS = 2  # The default levels leave gaps that take from one round to three.

_Accuracies = dict[float, list[float | None]]  # Of one curve's seeds, by level. None is a failure.


def finer_specs(
    specs: Collection[RunSpec], runs: Iterable[RunResult], metric: str, chance: Chance
) -> dict[RunSpec, RunSpec]:
    """Maps each run of the next round to an earlier one that differs from it only in its level.

    Args:
        specs: The runs so far of the curves to refine.
        runs: Their results, and any others that the folder holds.
        metric: The accuracy by which curves break, as an attribute of `RunResult`.
        chance: A curve that is never clearly above this has no breaking point to refine.
    """
    accuracy_of = {run.spec: getattr(run, metric) for run in runs}
    # A run with no result is one that the folder has from an earlier revision.
    trained = [spec for spec in specs if spec in accuracy_of]
    finer = {}
    for curve_specs in _by_curve(trained).values():
        accuracies: _Accuracies = {}
        for spec in curve_specs:
            accuracies.setdefault(spec.noise_level, []).append(accuracy_of[spec])
        below, above = _breaking_gap(accuracies, chance)  # Both are 0 if there is no gap.
        rounds_needed = _rounds_to_close(above - below)
        if rounds_needed == 0:
            continue
        middle = round((below + above) / 2, 2)
        lowest_level = min(accuracies)
        for spec in curve_specs:
            if spec.noise_level == lowest_level:  # There is one such run for each seed.
                finer[dataclasses.replace(spec, noise_level=middle)] = spec
    return finer


class _CurveSoFar:
    """What is known of one curve while the sweep trains.

    Attributes:
        first_spec: One of its runs in the first round.
        seeds: Its seeds.
        accuracies: Those so far, at each level of the first round.
        rounds: The further rounds that it takes, once each of those levels has an accuracy.
        added: Its runs at other levels that are stored or have begun.
    """

    def __init__(self, first_round: Sequence[RunSpec]) -> None:
        self.first_spec = first_round[0]
        self.seeds = {spec.seed for spec in first_round}
        self.accuracies: _Accuracies = {spec.noise_level: [] for spec in first_round}
        self.rounds: int | None = None
        self.added: set[RunSpec] = set()

    def is_in_first_round(self, spec: RunSpec) -> bool:
        """Returns whether a run of this curve is at one of the levels that it began with."""
        return spec.noise_level in self.accuracies


class Forecast:
    """How many runs the later rounds will add to each curve, as far as the results so far tell."""

    def __init__(self, specs: Iterable[RunSpec], metric: str, chance: Chance) -> None:
        """Takes the first round's runs of the curves to refine, and what to judge them by."""
        self._metric = metric
        self._chance = chance
        self._curves = {}
        for key, first_round in _by_curve(specs).items():
            curve = _CurveSoFar(first_round)
            if len(curve.accuracies) > 1:  # A single level has no gap.
                self._curves[key] = curve

    def add_run(self, spec: RunSpec) -> None:
        """Notes that a run is stored or about to train, so that it is no longer to come."""
        curve = self._curve_of(spec)
        if curve and not curve.is_in_first_round(spec):
            curve.added.add(spec)

    def add_result(self, run: RunResult) -> None:
        """Learns from a finished run where its curve breaks."""
        self.add_run(run.spec)
        curve = self._curve_of(run.spec)
        if not curve or not curve.is_in_first_round(run.spec):
            return
        curve.accuracies[run.spec.noise_level].append(getattr(run, self._metric))
        every_level_has_a_result = all(curve.accuracies.values())
        if every_level_has_a_result:
            below, above = _breaking_gap(curve.accuracies, self._chance)
            curve.rounds = _rounds_to_close(above - below)

    def runs_to_come(self) -> dict[RunSpec, float]:
        """Returns the expected number of further runs of each curve, keyed by its first run.

        A curve whose break is not yet known is expected to take as many rounds as the others.
        """
        known_rounds = [curve.rounds for curve in self._curves.values() if curve.rounds is not None]
        usual_rounds: float = _USUAL_ROUNDS
        if known_rounds:
            usual_rounds = sum(known_rounds) / len(known_rounds)
        counts = {}
        for curve in self._curves.values():
            rounds = usual_rounds if curve.rounds is None else curve.rounds
            expected_in_all = rounds * len(curve.seeds)
            counts[curve.first_spec] = max(expected_in_all - len(curve.added), 0)
        return counts

    def _curve_of(self, spec: RunSpec) -> _CurveSoFar | None:
        """Returns the run's curve, or None if that curve or that seed is not being refined."""
        curve = self._curves.get(_curve_key(spec))
        return curve if curve and spec.seed in curve.seeds else None


def _curve_key(spec: RunSpec) -> RunSpec:
    """Returns a key that runs share if they differ only in their level and their seed.

    `noise_code` is a hash of the noisy labels, and so varies with the level and the seed.
    """
    return dataclasses.replace(spec, noise_level=0, seed=0, noise_code=None)


def _by_curve(specs: Iterable[RunSpec]) -> dict[RunSpec, list[RunSpec]]:
    specs_by_curve: dict[RunSpec, list[RunSpec]] = {}
    for spec in specs:
        specs_by_curve.setdefault(_curve_key(spec), []).append(spec)
    return specs_by_curve


def _breaking_gap(accuracies: _Accuracies, chance: Chance) -> tuple[float, float]:
    """Returns the two neighbouring levels between which a curve breaks, or (0, 0) if none do.

    A level at which a run failed counts as broken, so the gap below it is refined like any other.
    """
    levels = sorted(accuracies)
    means = [np.array(accuracies[level], float).mean() for level in levels]  # None becomes NaN.
    if stays_at_chance(np.array(means), chance):
        return 0, 0
    position = first_broken(np.array(means))
    if position is None or position == 0:  # No level is broken, or already the lowest is.
        return 0, 0
    return levels[position - 1], levels[position]


def _rounds_to_close(gap: float) -> int:
    """Returns how often a gap between two levels must be halved to be at most `_WIDEST_GAP`."""
    gap = round(gap, 2)
    if gap <= _WIDEST_GAP:
        return 0
    return math.ceil(math.log2(gap / _WIDEST_GAP))
