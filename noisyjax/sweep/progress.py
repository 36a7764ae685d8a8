"""One progress bar for all rounds of a sweep, which counts the runs that later ones will add."""

from collections.abc import Iterable, Sequence
from typing import Self

import jax

from noisyjax.progress import TrainingBar
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.layout import Layout
from noisyjax.sweep.planning.refinement import Forecast
from noisyjax.sweep.report.chance import chance_on
from noisyjax.sweep.results import metric_for_grid
from noisyjax.sweep.run_result import RunResult


class SweepProgress:
    """Keeps the bar's goal at the runs that have begun, plus those that are expected to follow.

    It is a context manager. The bar appears with the first run that trains.
    """

    def __init__(self, layout: Layout, stored: Iterable[RunResult], shown: bool) -> None:
        """Takes the first round, and the runs that the folder already has."""
        self._layout = layout
        self._shown = shown
        self._bar: TrainingBar | None = None
        self._begun_runs = 0
        self._begun_steps = 0
        metric = metric_for_grid(layout.runs)
        chance = chance_on(layout.problem.test_class_rows, metric)
        self._forecast = Forecast(layout.refined_specs(), metric, chance)
        for run in stored:
            self._forecast.add_result(run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._bar is None:
            return
        if error_type is None:
            self._bar.set_goal(self._begun_runs, self._begun_steps, is_estimate=False)
        self._bar.close()

    def begin_round(self, layout: Layout, specs: Sequence[RunSpec]) -> TrainingBar:
        """Notes that a round begins, and returns the bar.

        Args:
            layout: All of the round's runs. The forecast stops counting them as still to come.
            specs: Those of them that this process trains now, which the bar counts.
        """
        for spec in layout.runs:
            self._forecast.add_run(spec)
        plans = [layout.job.plan(layout.runs[spec]) for spec in specs]
        self._begun_runs += len(plans)
        self._begun_steps += sum(plan.sizes.steps for plan in plans)
        if self._bar is None:
            runs, steps = self._goal()
            self._bar = TrainingBar(
                runs,
                steps,
                self._shown,
                programs=len(set(plans)),
                is_estimate=runs > self._begun_runs,
            )
        self._update_goal()
        return self._bar

    def add_result(self, run: RunResult) -> None:
        """Revises the goal in the light of a run that has ended."""
        self._forecast.add_result(run)
        if self._shown:
            self._update_goal()

    def _update_goal(self) -> None:
        assert self._bar is not None
        runs, steps = self._goal()
        self._bar.set_goal(runs, steps, is_estimate=runs > self._begun_runs)

    def _goal(self) -> tuple[int, int]:
        """Returns the numbers of runs and of steps that this process is expected to train."""
        runs = float(self._begun_runs)
        steps = float(self._begun_steps)
        for spec, count in self._forecast.runs_to_come().items():
            plan = self._layout.job.plan(self._layout.runs[spec])
            my_count = count / jax.process_count()
            runs += my_count
            steps += my_count * plan.sizes.steps
        return round(runs), round(steps)
