"""Data and a list of runs in, trained runs out: the one door to training."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisyjax.data.dataset import Dataset, check_classes, check_features
from noisyjax.errors import InputError
from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.fitting.job import Job
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.runs import Draw, RowSource, Run, TrainedRun
from noisyjax.fitting.warm_start import Start
from noisyjax.methods.base import Prepared, Rows
from noisyjax.methods.fields import MethodLike, fields
from noisyjax.progress import TrainingBar
from noisyjax.training.engine.scheduler import Engine
from noisyjax.training.recipe import Training
from noisyjax.training.settings import refuse_idle
from noisyjax.training.step import Plan


def fit(
    data: Dataset | tuple[ArrayLike, ...] | Job,
    runs: Sequence[Run | MethodLike] = ("posterior_q",),
    training: Training | None = None,
    *,
    model: Start | None = None,
    wave_width: int | None = None,
    progress: bool = True,
    keep: Callable[[TrainedRun], Any] = lambda trained: trained,
    on_evaluation: Callable[[Run, dict[str, Any]], object] = lambda run, point: None,
    checkpoints: Checkpoints | None = None,
) -> list[Any]:
    """Trains models on your labels as they are, in memory, and all in batched programs.

    Args:
        data: A `Dataset`, or `(x, y)`, or `(x, y, x_test, y_test)`. Rows with no label are left
            out. The sweep and the audit pass a `Job`, which also holds the recipe and the model.
        runs: For each model to train, a method or a `Run`.
        training: The recipe that all runs share; `Training()` by default.
        model: As for `run_sweep`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.
        keep: What to keep of each `TrainedRun`. It is called as soon as the run ends.
        on_evaluation: Is given a run and each point of its curve, as soon as that is known.
        checkpoints: Where the sweep and the audit save unfinished runs.

    Returns:
        A `TrainedRun` for each of `runs`, in their order.

    Raises:
        InputError: Before any training, if a method, a setting or the data cannot be used.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> [trained] = fit((x, x[:, 0] > 0), ["gce"], progress=False)
        >>> print(trained.model.predict_proba([[3.0, 0.0]]).round(1))
        [[0. 1.]]
    """
    width = ExecutionOptions.checked(wave_width, 0, progress).wave_width
    job = data if isinstance(data, Job) else Job(_as_dataset(data), training or Training(), model)
    if isinstance(runs, str) or not isinstance(runs, Sequence):
        raise InputError(f'runs must be a list of methods, such as ["plain", "gce"], not {runs!r}.')
    asked = [run if isinstance(run, Run) else Run(run) for run in runs]
    if not asked:
        return []
    if job is not data:
        refuse_idle(job.training, job.unmet_needs([run.method for run in asked]))
    groups, kept = job.group(asked), {}
    trainer = _Trainer(job, Engine(job.inputs, job.test, groups, width, checkpoints), on_evaluation)
    steps = sum(plan.shape.steps * len(group) for plan, group in groups.items())
    with TrainingBar(f"0/{len(asked)} runs", steps, progress) as bar:
        for wave in trainer.train(groups, job.scored, bar.update):
            kept.update({trained.run: keep(trained) for trained in wave})
            if checkpoints:
                checkpoints.clear()
            bar.set_description_str(f"{len(kept)}/{len(asked)} runs", refresh=False)
    return [kept[run] for run in asked]


def _as_dataset(data: Dataset | tuple[ArrayLike, ...]) -> Dataset:
    if isinstance(data, tuple) and len(data) in (2, 4):
        data = Dataset.from_arrays(*data)
    if not isinstance(data, Dataset):
        raise InputError("fit takes a Dataset, or its arrays as one tuple: fit((x, y), [method]).")
    check_classes(data)
    check_features(data)
    return data


@dataclasses.dataclass
class _Trainer:
    job: Job
    engine: Engine
    on_evaluation: Callable[[Run, dict[str, Any]], object]
    plain: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def train(
        self, groups: dict[Plan, list[Run]], scored: bool, progress: Callable[[int], object]
    ) -> Iterator[list[TrainedRun]]:
        for plan, runs in groups.items():
            work = functools.partial(self._wave, plan, scored, progress)
            yield from self.engine.in_waves(plan, runs, work)

    def _wave(
        self,
        plan: Plan,
        scored: bool,
        progress: Callable[[int], object],
        runs: Sequence[Run],
        size: int,
    ) -> list[TrainedRun]:
        job, width = self.job, size // self.engine.mesh.size
        draws = [job.draw(run, scored) for run in runs]
        each = list(zip(runs, draws, self._prepare(runs, draws), strict=True))
        wave = self.engine.start(plan, [job.lane(plan, *x) for x in each], size)
        each = each[: wave.count]
        watches = [
            job.watch(x, draw, functools.partial(self.on_evaluation, x)) for x, draw, _ in each
        ]
        outcomes = wave.complete(watches if scored else None, progress)
        return [job.trained(plan, *x, end, width) for x, end in zip(each, outcomes, strict=True)]

    def _prepare(self, runs: Sequence[Run], draws: Sequence[Draw]) -> list[Prepared]:
        """Calls each method once, for all of its runs that stand together."""
        prepared: list[Prepared] = []
        pairs = zip(runs, draws, strict=True)
        for _, group in itertools.groupby(pairs, lambda x: fields(self.job.method(x[0]))):
            some = list(group)
            samples = [self.job.sample(*pair) for pair in some]
            prepared += self.job.method(some[0][0]).prepare(samples, self._fit_plain)
        return prepared

    def _fit_plain(self, requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
        """The `FitPlain` that methods prepare with. Runs that ask for the same model share it."""
        keys = [f"{seed} {hashlib.sha256(np.stack(x).data).hexdigest()}" for seed, x in requests]
        known = {key: self.plain[key] for key in keys if key in self.plain}
        runs = {
            key: Run(
                "plain", seed, source=RowSource(len(rows.rows), 0, functools.partial(Draw, rows))
            )
            for key, (seed, rows) in zip(keys, requests, strict=True)
            if key not in known
        }
        key_of = {run: key for key, run in runs.items()}
        for wave in self.train(self.job.group(list(key_of), scored=False), False, lambda _: None):
            known |= {key_of[t.run]: t.model.summarise(self.job.data.x, _top_class) for t in wave}
        self.plain = known  # Runs come sorted by seed, so older ones will not be asked for again.
        return [known[key] for key in keys]


def _top_class(logits: Any) -> Any:
    return logits.argmax(-1)
