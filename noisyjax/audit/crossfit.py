"""Out-of-sample probabilities for every row: folds and seeds as the runs of one group."""

import dataclasses
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from noisyjax.audit.folder import AuditFolder
from noisyjax.audit.folds import assign_folds
from noisyjax.audit.result import Findings
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.streamed import on_demand, pick
from noisyjax.engine.training import DEFAULT_EPOCHS, Training
from noisyjax.errors import InputError
from noisyjax.fit import fit
from noisyjax.job import Job
from noisyjax.methods.base import Rows
from noisyjax.models.network import Model
from noisyjax.runs import Draw, RowSource, Run, TrainedRun


class _Recipe(NamedTuple):
    steps_per_root_row: int  # Few rows need many epochs, and many rows few.
    jitters: tuple[float | None, ...]  # A member of the ensemble for each.


# Noise on the inputs keeps a network from memorising wrong labels, but blurs fine boundaries.
# No one strength suits all tables, so several are trained and the held-out labels weigh them.
_FEATURES = _Recipe(20, (0.1, 0.6, 1.1))
_IMAGES = _Recipe(7, (None, None))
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
        if training.validation:
            raise InputError("An audit takes no validation split: its folds hold out every row.")
        recipe = _IMAGES if data.x.ndim == 4 else _FEATURES
        if training.jitter is not None:
            recipe = recipe._replace(jitters=(None,) * len(recipe.jitters))
        self._data, self._jitters, self._seed = data, recipe.jitters, seed
        self._labelled = data.y != UNLABELLED
        distinct = len(np.unique(groups[self._labelled]))
        if distinct < 2:
            raise InputError(f"All labelled rows of {data.name} are identical.")
        self._folds = min(folds, distinct)
        self._fold_of = assign_folds(groups, data.y, self._folds, seed)

        rows = int(self._labelled.sum() - np.bincount(self._fold_of[self._labelled]).min())
        if training.epochs is None and training.steps is None:
            by_epochs = DEFAULT_EPOCHS * rows / training.batch_size
            steps = max(recipe.steps_per_root_row * math.sqrt(rows), by_epochs, _MIN_STEPS)
            training = dataclasses.replace(training, steps=round(steps))
        self._rows, self._job = rows, Job(data, training, model, scored=False)
        self.setup = {"folds": self._folds, "members": len(self._jitters), **self._job.describe()}

    def train(
        self, wave_width: int | None, progress: bool, folder: AuditFolder | None = None
    ) -> np.ndarray:
        """[E, N, K]: each member's belief in each true class, from a model that lacked the row."""
        data = self._data
        members = np.zeros((len(self._jitters), len(data.y), len(data.classes)), np.float32)
        jobs = {}
        for fold, member in np.ndindex(self._folds, len(self._jitters)):
            if folder and (p := folder.read_beliefs(fold, member)) is not None:
                members[member, self._fold_of == fold] = p
            else:
                jobs[self._run(fold, member)] = fold, member

        def score_its_fold(trained: TrainedRun) -> None:
            fold, member = jobs[trained.run]
            held = np.flatnonzero(self._fold_of == fold)
            members[member, held] = p = trained.model.summarise(pick(on_demand(data.x), held))
            if trained.status != "ok" or not np.isfinite(p).all():
                raise InputError("Training diverged. Lower learning_rate, and use a new folder.")
            if folder:
                folder.write_beliefs(fold, member, p)

        train = partial(fit, wave_width=wave_width, progress=progress, keep=score_its_fold)
        train(self._job, list(jobs), checkpoints=folder.checkpoints if folder else None)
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
        source = RowSource(len(rows), len(clean.rows), partial(Draw, Rows(rows, y[rows]), clean))
        run = Run("counted_q", self._seed, source=source, jitter=self._jitters[member])
        [trained] = fit(self._job, [run], wave_width=wave_width, progress=progress)
        if trained.status != "ok":
            raise InputError(
                f"The final model diverged, so {path.name} is not saved. The audit's other files "
                "are. Lower learning_rate, and use a new folder."
            )
        trained.model.save(path)

    def _run(self, fold: int, member: int) -> Run:
        """Runs of a group have equally many rows, so a smaller training set repeats a few."""
        seed = int(np.random.SeedSequence([self._seed, fold, member]).generate_state(1)[0])

        def draw() -> Draw:
            rows = np.flatnonzero(self._labelled & (self._fold_of != fold)).astype(np.int32)
            rows = np.resize(rows[shuffled(seed, Stream.ROWS, len(rows))], self._rows)
            return Draw(Rows(rows, self._data.y[rows]))

        return Run(
            "counted_q", seed, source=RowSource(self._rows, 0, draw), jitter=self._jitters[member]
        )
