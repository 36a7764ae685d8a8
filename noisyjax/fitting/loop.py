"""The main loop: it trains each group of runs in waves, scores them and saves checkpoints."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from noisyjax.fitting.checkpoints import Checkpoints, checkpoint_name
from noisyjax.fitting.job import Job
from noisyjax.fitting.plain_models import PlainModels
from noisyjax.fitting.runs import Draw, Run, TrainedRun
from noisyjax.fitting.threads import Workers, threads_have_my_options
from noisyjax.methods.base import Prepared
from noisyjax.methods.fields import fields
from noisyjax.progress import TrainingBar
from noisyjax.training.engine.evaluation import evaluate, outcomes
from noisyjax.training.engine.scheduler import Engine
from noisyjax.training.engine.sizing import is_out_of_memory
from noisyjax.training.engine.waves import Snapshot
from noisyjax.training.plan import Plan

Groups = Mapping[Plan, Sequence[Run]]


class _PlannedWave(NamedTuple):
    plan: Plan
    runs: Sequence[Run]
    size: int  # With any padding.
    is_first_of_group: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingLoop:
    """Trains the runs of one job.

    Attributes:
        job: The data, the network and the recipe.
        checkpoints: Where unfinished runs are saved.
        plain_models: Those that the methods have asked for.
        bar: It counts the steps of all runs.
        on_evaluation: Is given a run and each point of its curve.
        on_finished: Is given the runs of each wave as it ends.
        tell: `tell(function, *arguments)` calls the bar or one of those two, in the user's thread.
    """

    job: Job
    checkpoints: Checkpoints | None
    plain_models: PlainModels
    bar: TrainingBar
    on_evaluation: Callable[[Run, dict[str, Any]], object]
    on_finished: Callable[[list[TrainedRun]], object]
    tell: Callable[..., object] = operator.call

    def train(self, groups: Groups, engines: Sequence[Engine]) -> None:
        """Trains all runs. With several engines, each takes waves in a thread of its own."""
        if len(engines) == 1 or not threads_have_my_options():
            engine = engines[0]
            for plan, runs in groups.items():
                self.tell(self.bar.begin_program)
                self.train_runs(engine, plan, runs, engine.wave_size(plan, len(runs)))
            return

        workers = Workers(engines)
        loop = dataclasses.replace(self, tell=workers.call_in_main_thread)

        def train_wave(wave: _PlannedWave, engine: Engine) -> None:
            if wave.is_first_of_group:
                loop.tell(loop.bar.begin_program)
            loop.train_runs(engine, wave.plan, wave.runs, wave.size)

        waves = _waves_in_order(groups, engines[0])
        workers.run([functools.partial(train_wave, wave) for wave in waves])

    def train_runs(self, engine: Engine, plan: Plan, runs: Sequence[Run], size: int) -> None:
        """Trains runs of one plan in waves of this size, which is halved if memory runs out."""
        done = 0
        while done < len(runs):
            try:
                trained, names = self._train_wave(engine, plan, runs[done : done + size], size)
            except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                size = engine.halved(size)
            else:
                done += len(trained)
                self.tell(self._finish, trained, names)

    def _finish(self, trained: list[TrainedRun], checkpoint_names: list[str]) -> None:
        if self.checkpoints:
            self.checkpoints.mark_finished(checkpoint_names)
        self.on_finished(trained)

    def _train_wave(
        self, engine: Engine, plan: Plan, runs: Sequence[Run], size: int
    ) -> tuple[list[TrainedRun], list[str]]:
        """Trains these runs side by side. Returns them, and the names of their checkpoints.

        A wave's runs must all be at the same step. So if their checkpoints are not, it trains only
        the first few that are.
        """
        job = self.job
        draws = [job.draw(run) for run in runs]
        prepared = self._prepare(engine, runs, draws)
        lanes = [job.lane(plan, run, draws[i], prepared[i]) for i, run in enumerate(runs)]

        names: list[str] = []
        snapshots: list[Snapshot] = []
        if self.checkpoints:
            names = [checkpoint_name(plan, lane) for lane in lanes]
            count, snapshots = self.checkpoints.next_wave(names)
            runs = runs[:count]
            names = names[:count]
        wave = engine.start(plan, lanes[: len(runs)], size, snapshots)

        is_scored = job.is_scored(runs[0])
        monitoring = [job.monitoring(run, draws[i]) for i, run in enumerate(runs)]
        shown_steps = wave.step
        self.tell(self.bar.skip, shown_steps * len(runs))
        evaluation_count = plan.training.evaluations if is_scored else 1
        for stop in wave.evaluation_steps(evaluation_count):
            for step in wave.train_until(stop):
                self.tell(self.bar.update, (step - shown_steps) * len(runs))
                shown_steps = step
                if self.checkpoints:
                    self.checkpoints.offer(wave, names)
            self.tell(self.bar.update, (stop - shown_steps) * len(runs))
            shown_steps = stop

            if is_scored:
                point = wave.add_point(evaluate(wave, monitoring))
                self.tell(self._announce, runs, point)
            else:
                wave.add_point({"finite": wave.weights_finite})

        results = outcomes(wave, with_q=is_scored)
        width = size // engine.mesh.size
        trained = [
            job.trained(plan, run, draws[i], prepared[i], results[i], width)
            for i, run in enumerate(runs)
        ]
        return trained, names

    def _announce(self, runs: Sequence[Run], point: Mapping[str, np.ndarray]) -> None:
        """Tells the caller each run's part of a new point of the wave's curve."""
        for lane, run in enumerate(runs):
            self.on_evaluation(run, {name: values[lane] for name, values in point.items()})

    def _prepare(
        self, engine: Engine, runs: Sequence[Run], draws: Sequence[Draw]
    ) -> list[Prepared]:
        """Calls `Method.prepare`, once for each stretch of runs whose methods have equal fields."""
        job = self.job
        train_helpers = functools.partial(self._train_helpers, engine)
        fit_plain = functools.partial(self.plain_models.predict, train_helpers)
        prepared: list[Prepared] = []

        def fields_at(place: int) -> dict[str, Any]:
            return fields(job.method(runs[place]))

        # Each stretch holds the positions of neighbouring runs whose methods have equal fields.
        for _, stretch in itertools.groupby(range(len(runs)), key=fields_at):
            places = list(stretch)
            samples = [job.sample(runs[i], draws[i]) for i in places]
            method = job.method(runs[places[0]])
            prepared += method.prepare(samples, fit_plain)
        return prepared

    def _train_helpers(
        self, engine: Engine, runs: Sequence[Run], keep: Callable[[TrainedRun], None]
    ) -> None:
        """Trains models that only help a method to prepare, in this thread and with no bar."""

        def keep_each(wave: list[TrainedRun]) -> None:
            for trained in wave:
                keep(trained)

        def call_here(function: Callable[..., object], *arguments: Any) -> None:
            self.tell(self.bar.update, 0)  # This ends the thread if the job has failed.
            function(*arguments)

        hidden_bar = TrainingBar(runs=0, steps=0, shown=False)
        quiet_loop = dataclasses.replace(
            self, bar=hidden_bar, on_finished=keep_each, tell=call_here
        )
        quiet_loop.train(self.job.group(runs), [engine])


def _waves_in_order(groups: Groups, engine: Engine) -> list[_PlannedWave]:
    """Cuts the groups into waves, in the order in which they start.

    A group's first wave goes before the later waves of the group before it. So its program
    compiles while those train.
    """
    waves = []
    held_back: list[_PlannedWave] = []
    for plan, runs in groups.items():
        size = engine.wave_size(plan, len(runs))
        first, *later = [
            _PlannedWave(plan, runs[start : start + size], size, is_first_of_group=start == 0)
            for start in range(0, len(runs), size)
        ]
        waves += [first, *held_back]
        held_back = later
    return waves + held_back
