"""Out-of-sample probabilities for every row: folds and seeds as the runs of one group."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from noisyjax.auditing.folder import AuditFolder
from noisyjax.auditing.folds import deal
from noisyjax.auditing.result import Findings
from noisyjax.core.inputs import Inputs
from noisyjax.core.methods import METHODS
from noisyjax.core.methods.base import Knobs, Rows, Setting
from noisyjax.core.run import Plan, Run
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.core.training import DEFAULT_EPOCHS, Training, count_steps
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.scaling import input_scaling
from noisyjax.engine.groups import Engine
from noisyjax.engine.progress import progress_bar
from noisyjax.errors import InputError
from noisyjax.models.network import Model, as_network, complete_training, in_precision, model_name
from noisyjax.sampling import as_run
from noisyjax.trained import save_model


class _Recipe(NamedTuple):
    model: str
    steps_per_root_row: int  # Few rows need many epochs, and many rows few.
    jitters: tuple[float | None, ...]  # A member of the ensemble for each.


# Noise on the inputs keeps a network from memorising wrong labels, but blurs fine boundaries.
# No one strength suits all tables, so several are trained and the held-out labels weigh them.
_FEATURES = _Recipe("mlp", 20, (0.1, 0.6, 1.1))
_IMAGES = _Recipe("small_cnn", 7, (None, None))
_MIN_STEPS = 200


class CrossFit:
    """Trains each member of an ensemble once per fold. Building it checks, and trains nothing."""

    def __init__(
        self,
        data: Dataset,
        groups: np.ndarray,
        model: Model | None,
        training: Training,
        folds: int,
        seed: int,
    ) -> None:
        recipe = _IMAGES if data.x.ndim == 4 else _FEATURES
        if training.jitter is not None:
            recipe = recipe._replace(jitters=(None,) * len(recipe.jitters))
        model = recipe.model if model is None else model
        self._data, self._jitters, self._seed, self._model = data, recipe.jitters, seed, model
        self._labelled = data.y != UNLABELLED
        distinct = len(np.unique(groups[self._labelled]))
        if distinct < 2:
            raise InputError(f"All labelled rows of {data.name} are identical.")
        self._folds = min(folds, distinct)
        self._fold_of = deal(groups, data.y, self._folds, seed)

        rows = int(self._labelled.sum() - np.bincount(self._fold_of[self._labelled]).min())
        shape, classes = data.x.shape[1:], len(data.classes)
        network = in_precision(as_network(model, shape, classes), training.precision)
        training = complete_training(training, model, shape)
        if training.epochs is None and training.steps is None:
            by_epochs = DEFAULT_EPOCHS * rows / training.batch_size
            steps = max(recipe.steps_per_root_row * math.sqrt(rows), by_epochs, _MIN_STEPS)
            training = dataclasses.replace(training, steps=round(steps))
        batch_size, steps = min(training.batch_size, rows), count_steps(training, rows)
        setting = Setting(training, classes, rows, batch_size, steps)
        self._plan = Plan(network, METHODS["counted_q"], setting)
        self.setup = {
            "model": model_name(model, network, shape),
            "folds": self._folds,
            "members": len(self._jitters),
            **dataclasses.asdict(training),
        }

    def train(
        self,
        wave_width: int | None,
        progress: bool,
        folder: AuditFolder | None = None,
    ) -> np.ndarray:
        """[E, N, K]: each member's belief in each true class, from a model that lacked the row."""
        data, plan, setting = self._data, self._plan, self._plan.setting
        members = np.zeros((len(self._jitters), len(data.y), setting.classes), np.float32)
        jobs = []
        for fold, member in np.ndindex(self._folds, len(self._jitters)):
            if folder and (p := folder.read_beliefs(fold, member)) is not None:
                members[member, self._fold_of == fold] = p
            else:
                jobs.append((fold, member))
        if not jobs:
            return members

        engine = Engine(
            self._inputs, {plan: len(jobs)}, wave_width, folder.checkpoints if folder else None
        )
        most_held = np.bincount(self._fold_of).max()

        def work(some: Sequence[tuple[int, int]], size: int) -> None:
            wave = engine.start(plan, [self._run(*job) for job in some], size)
            wave.advance(setting.steps, bar.update)
            held = [np.flatnonzero(self._fold_of == fold) for fold, _ in some]
            found = wave.probabilities([np.resize(rows, most_held) for rows in held])
            if not np.isfinite(found).all():
                raise InputError("Training diverged. Lower learning_rate, and use a new folder.")
            for (fold, member), rows, p in zip(some, held, found, strict=True):
                members[member, rows] = p[: len(rows)]
                if folder:
                    folder.write_beliefs(fold, member, p[: len(rows)])

        with progress_bar(f"{len(jobs)} models", len(jobs) * setting.steps, progress) as bar:
            for _ in engine.in_waves(plan, jobs, work):
                if folder:
                    folder.checkpoints.clear()
        return members

    def save_model(
        self,
        path: Path,
        members: np.ndarray,
        found: Findings,
        wave_width: int | None,
        progress: bool,
    ) -> None:
        """Trains the member that did best out of sample again, on all unflagged rows.

        Verified rows are trusted. A small set would have its flagged labels memorised, Q or not.
        """
        y, verified = self._data.y, found.verified
        kept = self._labelled & (found.result.labels["flagged"].sort_index().to_numpy() == 0)
        member = int(np.argmax([np.mean(p.argmax(-1) == y) for p in members]))
        rows = np.setdiff1d(np.flatnonzero(kept), verified.rows).astype(np.int32)
        clean = Rows(verified.rows.astype(np.int32), verified.labels.astype(np.int32))
        run = self._as_run(self._seed, Rows(rows, y[rows]), clean, member)
        setting, count = self._plan.setting, len(run.rows)
        setting = setting._replace(rows=count, batch_size=min(setting.batch_size, count))
        plan = dataclasses.replace(self._plan, setting=setting)
        engine = Engine(self._inputs, {plan: 1}, wave_width)
        wave = engine.start(plan, [run], engine.wave_size(plan, 1))
        with progress_bar("the final model", plan.setting.steps, progress) as bar:
            wave.advance(plan.setting.steps, bar.update)
        if not np.isfinite(wave.probabilities([run.rows[: setting.batch_size]])).all():
            raise InputError(
                f"The final model diverged, so {path.name} is not saved. The audit's other files "
                "are. Lower learning_rate, and use a new folder."
            )
        save_model(path, self._model, wave.variables()[0], self._data, self._inputs)

    @functools.cached_property
    def _inputs(self) -> Inputs:
        standardise = self._plan.setting.training.standardise and not self._data.columns
        return Inputs(self._data.x, *input_scaling(self._data.x, standardise))

    def _run(self, fold: int, member: int) -> Run:
        """Runs of a group have equally many rows, so a smaller training set repeats a few."""
        setting = self._plan.setting
        seed = int(np.random.SeedSequence([self._seed, fold, member]).generate_state(1)[0])
        rows = np.flatnonzero(self._labelled & (self._fold_of != fold)).astype(np.int32)
        rows = np.resize(rows[shuffled(seed, Stream.ROWS, len(rows))], setting.rows)
        noisy = Rows(rows, self._data.y[rows])
        return self._as_run(seed, noisy, noisy.pick(slice(0)), member)

    def _as_run(self, seed: int, noisy: Rows, clean: Rows, member: int) -> Run:
        identity = np.eye(len(self._data.classes), dtype=np.float32)
        run, jitter = as_run(seed, noisy, clean, identity, Knobs()), self._jitters[member]
        return run if jitter is None else run._replace(jitter=np.float32(jitter))
