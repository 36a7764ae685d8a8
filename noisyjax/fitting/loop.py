"""The main loop: it trains each group of runs in waves, scores them and saves checkpoints."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from noisyjax.fitting.checkpoints import Checkpoints, checkpoint_name
from noisyjax.fitting.job import Job
from noisyjax.fitting.runs import Draw, RowSource, Run, TrainedRun
from noisyjax.methods.base import Prepared, Rows
from noisyjax.methods.fields import fields
from noisyjax.progress import TrainingBar
from noisyjax.training.engine.evaluation import evaluate, outcomes
from noisyjax.training.engine.scheduler import Engine
from noisyjax.training.engine.sizing import is_out_of_memory
from noisyjax.training.engine.waves import Snapshot
from noisyjax.training.plan import Plan


@dataclasses.dataclass
class TrainingLoop:
    """Trains the runs of one job on its engine."""

    job: Job
    engine: Engine
    checkpoints: Checkpoints | None
    bar: TrainingBar  # It counts the steps of all runs.
    on_evaluation: Callable[[Run, dict[str, Any]], object]
    # The predicted classes of the plain models that methods last asked for, by `_request_key`.
    _plain_predictions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def train(self, groups: Mapping[Plan, Sequence[Run]]) -> Iterator[list[TrainedRun]]:
        """Yields the runs of each wave as it ends. A wave that overflows memory is halved."""
        for plan, runs in groups.items():
            size = self.engine.wave_size(plan, len(runs))
            self.bar.begin_program()
            done = 0
            while done < len(runs):
                try:
                    trained = self._train_wave(plan, runs[done : done + size], size)
                except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    size = self.engine.halved(size)
                else:
                    done += len(trained)
                    yield trained

    def _train_wave(self, plan: Plan, runs: Sequence[Run], size: int) -> list[TrainedRun]:
        """Trains these runs side by side, and returns them.

        A wave's runs must all be at the same step. So if their checkpoints are not, it trains only
        the first few that are.
        """
        job = self.job
        draws = [job.draw(run) for run in runs]
        prepared = self._prepare(runs, draws)
        lanes = [job.lane(plan, run, draws[i], prepared[i]) for i, run in enumerate(runs)]

        names: list[str] = []
        snapshots: list[Snapshot] = []
        if self.checkpoints:
            names = [checkpoint_name(plan, lane) for lane in lanes]
            count, snapshots = self.checkpoints.next_wave(names)
            runs = runs[:count]
            names = names[:count]
        wave = self.engine.start(plan, lanes[: len(runs)], size, snapshots)

        is_scored = job.is_scored(runs[0])
        monitoring = [job.monitoring(run, draws[i]) for i, run in enumerate(runs)]
        shown_steps = wave.step
        self.bar.skip(shown_steps * len(runs))
        evaluation_count = plan.training.evaluations if is_scored else 1
        for stop in wave.evaluation_steps(evaluation_count):
            for step in wave.train_until(stop):
                self.bar.update((step - shown_steps) * len(runs))
                shown_steps = step
                if self.checkpoints:
                    self.checkpoints.offer(wave, names)
            self.bar.update((stop - shown_steps) * len(runs))
            shown_steps = stop

            if is_scored:
                point = wave.add_point(evaluate(wave, monitoring))
                self._announce(runs, point)
            else:
                wave.add_point({"finite": wave.weights_finite})

        results = outcomes(wave, with_q=is_scored)
        if self.checkpoints:
            self.checkpoints.mark_finished(names)
        width = size // self.engine.mesh.size
        return [
            job.trained(plan, run, draws[i], prepared[i], results[i], width)
            for i, run in enumerate(runs)
        ]

    def _announce(self, runs: Sequence[Run], point: Mapping[str, np.ndarray]) -> None:
        """Tells the caller each run's part of a new point of the wave's curve."""
        for lane, run in enumerate(runs):
            self.on_evaluation(run, {name: values[lane] for name, values in point.items()})

    def _prepare(self, runs: Sequence[Run], draws: Sequence[Draw]) -> list[Prepared]:
        """Calls `Method.prepare`, once for each stretch of runs whose methods have equal fields."""
        job = self.job
        prepared: list[Prepared] = []

        def fields_at(place: int) -> dict[str, Any]:
            return fields(job.method(runs[place]))

        # Each stretch holds the positions of neighbouring runs whose methods have equal fields.
        for _, stretch in itertools.groupby(range(len(runs)), key=fields_at):
            places = list(stretch)
            samples = [job.sample(runs[i], draws[i]) for i in places]
            method = job.method(runs[places[0]])
            prepared += method.prepare(samples, self._fit_plain)
        return prepared

    def _fit_plain(self, requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
        """Trains a plain model for each (seed, rows), and returns its class for every data row.

        `Method.prepare` gets this as its `fit_plain`. Equal requests share one model.
        """
        keys = [_request_key(seed, rows) for seed, rows in requests]
        predictions = {}
        key_of_run: dict[Run, str] = {}
        distinct_requests = dict(zip(keys, requests, strict=True))
        for key, (seed, rows) in distinct_requests.items():
            if key in self._plain_predictions:
                predictions[key] = self._plain_predictions[key]
            else:
                draw = functools.partial(Draw, rows)
                source = RowSource(noisy=len(rows.rows), trusted=0, draw=draw, scored=False)
                key_of_run[Run("plain", seed, source=source)] = key

        hidden_bar = TrainingBar(runs=0, steps=0, shown=False)
        quiet_loop = dataclasses.replace(self, bar=hidden_bar)
        groups = self.job.group(list(key_of_run))
        for wave in quiet_loop.train(groups):
            for trained in wave:
                classes = trained.model.summarise(self.job.data.x, _predicted_class)
                predictions[key_of_run[trained.run]] = classes
        # Runs come sorted by seed, so older models will not be asked for again.
        self._plain_predictions = predictions
        return [predictions[key] for key in keys]


def _request_key(seed: int, rows: Rows) -> str:
    """Returns a text that two requests share only if they would train the same model."""
    rows_and_labels = np.stack([rows.rows, rows.labels])
    digest = hashlib.sha256(rows_and_labels.data).hexdigest()
    return f"{seed} {digest}"


def _predicted_class(logits: Any) -> Any:
    return logits.argmax(-1)
