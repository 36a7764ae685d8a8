"""The main loop: it trains each group of runs in waves, scores them and saves checkpoints."""

import contextlib
import dataclasses
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from noisyjax.fitting.checkpoints import Checkpoints, checkpoint_name
from noisyjax.fitting.job import Job
from noisyjax.fitting.plain_models import PlainModels
from noisyjax.fitting.runs import Draw, Run, TrainedRun
from noisyjax.fitting.threads import Workers, threads_have_my_options
from noisyjax.methods.base import Prepared, Rows
from noisyjax.methods.fields import fields
from noisyjax.progress import TrainingBar
from noisyjax.training.engine.evaluation import Evaluation, Outcome, unscored_outcomes
from noisyjax.training.engine.scheduler import Engine
from noisyjax.training.engine.sizing import is_out_of_memory, may_rehearse_scoring
from noisyjax.training.engine.waves import Snapshot, Wave
from noisyjax.training.plan import Plan

Groups = Mapping[Plan, Sequence[Run]]


class _PlannedWave(NamedTuple):
    plan: Plan
    runs: Sequence[Run]
    size: int  # With any padding.
    is_first_of_group: bool


class FinishedWave(NamedTuple):
    """The runs of a wave, and the checkpoints to remove once those runs are stored."""

    runs: list[TrainedRun]
    checkpoint_names: list[str]
    last_point: dict[str, np.ndarray]  # Of their curves. It is yet to be announced.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingLoop:
    """Trains the runs of one job.

    Attributes:
        job: The data, the network and the recipe.
        checkpoints: Where unfinished runs are saved.
        plain_models: The helper models, trained plainly, that methods ask for in `prepare`.
        bar: It counts the steps of all runs.
        on_evaluation: Is given a run and each point of its curve.
        on_finished: Is given each wave as it ends.
        call_back: `call_back(function, *arguments)` calls the bar or `on_evaluation`. In a worker
            thread, it leaves that call to the user's thread.
        keep_pace: In a worker thread, it waits while many of those calls are left to make, and
            ends the work if the job has failed elsewhere.
        user_code_lock: A user's noise function or `prepare` may use global state, such as NumPy's
            seed. So only one thread at a time runs either.
        rehearsed: The plans whose scoring has been compiled ahead, with `Evaluation.rehearse`.
    """

    job: Job
    checkpoints: Checkpoints | None
    plain_models: PlainModels
    bar: TrainingBar
    on_evaluation: Callable[[Run, dict[str, Any]], object]
    on_finished: Callable[[FinishedWave], object]
    call_back: Callable[..., object] = operator.call
    keep_pace: Callable[[], None] = lambda: None
    user_code_lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    rehearsed: set[Plan] = dataclasses.field(default_factory=set)

    def train(self, groups: Groups, engines: Sequence[Engine]) -> None:
        """Trains all runs, in a thread for each entry of `engines`.

        Threads may share one engine, which is then listed once for each. No thread is started
        if it would lose JAX options that hold only in this one, as in `with jax.debug_nans():`.
        """
        if len(engines) == 1 or not threads_have_my_options():
            engine = engines[0]
            for plan, runs in groups.items():
                self.bar.begin_program()
                self.train_runs(engine, plan, runs, engine.wave_size(plan, len(runs)))
            return

        workers = Workers(engines)
        loop = dataclasses.replace(
            self,
            on_finished=functools.partial(workers.deliver, self.on_finished),
            call_back=workers.call_back,
            keep_pace=workers.keep_pace,
        )

        def train_wave(wave: _PlannedWave, engine: Engine) -> None:
            if wave.is_first_of_group:
                loop.call_back(loop.bar.begin_program)
            loop.train_runs(engine, wave.plan, wave.runs, wave.size)

        waves = _waves_in_order(groups, engines[0])
        workers.run([functools.partial(train_wave, wave) for wave in waves])

    def train_runs(self, engine: Engine, plan: Plan, runs: Sequence[Run], size: int) -> None:
        """Trains runs of one plan in waves of this size, which is halved if memory runs out."""
        done = 0
        while done < len(runs):
            try:
                finished = self._train_wave(engine, plan, runs[done : done + size], size)
            except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                size = engine.halved(size)
            else:
                done += len(finished.runs)
                self._finish(finished)

    def _finish(self, wave: FinishedWave) -> None:
        """Announces the wave's last point, and hands over its runs even if that callback raises."""
        runs = [trained.run for trained in wave.runs]
        try:
            if self.job.is_scored(runs[0]):
                self.call_back(self._announce, runs, wave.last_point)
        finally:
            self.on_finished(wave)

    def _train_wave(
        self, engine: Engine, plan: Plan, runs: Sequence[Run], size: int
    ) -> FinishedWave:
        """Trains these runs side by side.

        A wave's runs must all be at the same step. So if their checkpoints are not, it trains only
        the first few that are.
        """
        job = self.job
        with self.user_code_lock:
            draws = [job.draw(run) for run in runs]
        lock_if_needed = contextlib.nullcontext() if plan.method.built_in else self.user_code_lock
        with lock_if_needed:
            prepared, helper_checkpoints = self._prepare(engine, runs, draws)
        lanes = [job.lane(plan, run, draws[i], prepared[i]) for i, run in enumerate(runs)]

        names: list[str] = []  # Of the runs' checkpoints.
        snapshots: list[Snapshot] = []
        if self.checkpoints:
            are_helpers = runs[0].is_helper  # Helper models train in waves of their own.
            names = [checkpoint_name(plan, lane, are_helpers) for lane in lanes]
            count_at_same_step, snapshots = self.checkpoints.next_wave(names)
            runs = runs[:count_at_same_step]
            lanes = lanes[:count_at_same_step]
            names = names[:count_at_same_step]
        wave = engine.start(plan, lanes, size, snapshots)
        outcomes = self._train_and_score(wave, runs, draws, names)

        width = size // engine.mesh.size
        trained = [
            job.trained(plan, run, draws[i], prepared[i], outcomes[i], width)
            for i, run in enumerate(runs)
        ]
        last_point = {name: points[-1] for name, points in wave.curve.items()}
        return FinishedWave(trained, names + helper_checkpoints, last_point)

    def _train_and_score(
        self, wave: Wave, runs: Sequence[Run], draws: Sequence[Draw], checkpoint_names: list[str]
    ) -> list[Outcome]:
        """Takes the wave to its last step, with a pause for each point of its curve."""
        steps_before_resuming = wave.step * len(runs)
        self.call_back(self.bar.skip, steps_before_resuming)
        if not self.job.is_scored(runs[0]):
            self._train_until(wave.plan.sizes.steps, wave, checkpoint_names)
            # Even a run with no scores gets one point at its end, to show whether it diverged.
            wave.add_point({"finite": wave.weights_finite})
            return unscored_outcomes(wave)

        monitoring = [self.job.monitoring(run, draws[i]) for i, run in enumerate(runs)]
        *earlier_stops, last_stop = wave.evaluation_steps()

        def train_and_evaluate(stop: int) -> Evaluation:
            self._train_until(stop, wave, checkpoint_names)
            evaluation = Evaluation(wave, monitoring)
            point = wave.add_point(evaluation.scores())
            if stop != last_stop:  # `_finish` announces the last point.
                self.call_back(self._announce, runs, point)
            return evaluation

        with ThreadPoolExecutor(1) as thread:
            if self._needs_rehearsal(wave):
                self.rehearsed.add(wave.plan)
                # An error in this thread is not raised, since the scoring itself will meet it.
                thread.submit(Evaluation(wave, monitoring).rehearse)
            for stop in earlier_stops:
                train_and_evaluate(stop)
            return train_and_evaluate(last_stop).outcomes()

    def _needs_rehearsal(self, wave: Wave) -> bool:
        is_allowed = may_rehearse_scoring(wave.resources.mesh, wave.plan, len(wave.lanes))
        return is_allowed and wave.plan not in self.rehearsed and threads_have_my_options()

    def _train_until(self, stop: int, wave: Wave, checkpoint_names: list[str]) -> None:
        """Trains up to this step. Between chunks, it moves the bar and saves any checkpoint."""
        run_count = wave.count
        steps_on_bar = wave.step
        for step in wave.train_until(stop):  # It yields the step at which each chunk starts.
            self.call_back(self.bar.update, (step - steps_on_bar) * run_count)
            steps_on_bar = step
            if self.checkpoints:
                self.checkpoints.save_if_due(wave, checkpoint_names)
            self.keep_pace()
        self.call_back(self.bar.update, (stop - steps_on_bar) * run_count)  # The last chunk.

    def _announce(self, runs: Sequence[Run], point: Mapping[str, np.ndarray]) -> None:
        """Tells the caller each run's part of a new point of the wave's curve."""
        for lane, run in enumerate(runs):
            self.on_evaluation(run, {name: values[lane] for name, values in point.items()})

    def _prepare(
        self, engine: Engine, runs: Sequence[Run], draws: Sequence[Draw]
    ) -> tuple[list[Prepared], list[str]]:
        """Calls `Method.prepare`, once for each stretch of runs whose methods have equal fields.

        A method may ask for plain helper models there, through `fit_plain`. The names of their
        checkpoints are returned too.
        """
        job = self.job
        prepared: list[Prepared] = []
        helper_checkpoints: list[str] = []

        def train_helpers(helpers: Sequence[Run], keep: Callable[[TrainedRun], None]) -> None:
            checkpoint_names = self._train_helpers(engine, helpers, keep)
            helper_checkpoints.extend(checkpoint_names)

        def fit_plain(requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
            """Returns the classes that a plain model of each (seed, rows) predicts for the data."""
            return self.plain_models.predict(train_helpers, requests)

        def fields_at(place: int) -> dict[str, Any]:
            return fields(job.method(runs[place]))

        # Each stretch holds the positions of neighbouring runs whose methods have equal fields.
        for _, stretch in itertools.groupby(range(len(runs)), key=fields_at):
            places = list(stretch)
            samples = [job.sample(runs[i], draws[i]) for i in places]
            method = job.method(runs[places[0]])
            prepared += method.prepare(samples, fit_plain)
        return prepared, helper_checkpoints

    def _train_helpers(
        self, engine: Engine, helpers: Sequence[Run], keep: Callable[[TrainedRun], None]
    ) -> list[str]:
        """Trains helper models in this thread, with no bar. Returns their checkpoints' names."""
        names = []

        def keep_wave(wave: FinishedWave) -> None:
            for trained in wave.runs:
                keep(trained)
            names.extend(wave.checkpoint_names)

        hidden_bar = TrainingBar(runs=0, steps=0, shown=False)
        quiet_loop = dataclasses.replace(
            self,
            bar=hidden_bar,
            on_finished=keep_wave,
            call_back=operator.call,
            # This thread may already hold the shared lock. Helpers run none of the user's code.
            user_code_lock=threading.Lock(),
        )
        quiet_loop.train(self.job.group(helpers), [engine])
        return names


def _waves_in_order(groups: Groups, engine: Engine) -> list[_PlannedWave]:
    """Cuts the groups into waves, in the order in which they start.

    For two groups A and B of three waves, that is A1, B1, A2, A3, B2, B3. So B's program compiles
    while A's waves train.
    """
    ordered = []
    rest_of_previous_group: list[_PlannedWave] = []
    for plan, runs in groups.items():
        size = engine.wave_size(plan, len(runs))
        waves = [
            _PlannedWave(plan, runs[start : start + size], size, is_first_of_group=start == 0)
            for start in range(0, len(runs), size)
        ]
        ordered += [waves[0], *rest_of_previous_group]
        rest_of_previous_group = waves[1:]
    return ordered + rest_of_previous_group
