"""Out-of-sample probabilities for every row: folds and seeds as the runs of one group."""

import copy
import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from noisyjax.audit.audit_folder import AuditFolder
from noisyjax.audit.beliefs.default_members import default_estimators, table_width
from noisyjax.audit.beliefs.estimators import is_estimator, own_estimator
from noisyjax.audit.beliefs.target_losses import (
    Measuring,
    NumberScale,
    Tagging,
    with_unknown_in_labels,
)
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.groups import assign_folds
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.tasks import Task
from noisyjax.data.streamed import on_demand, pick
from noisyjax.errors import InputError
from noisyjax.fitting.fit import fit
from noisyjax.fitting.job import Job
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.runs import Draw, RowSource, Run, TrainedRun
from noisyjax.fitting.trained import TrainedModel
from noisyjax.fitting.warm_start import is_trained
from noisyjax.methods.base import Rows
from noisyjax.methods.correction.counted_q import RunningQ
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.models.wrapping import Model
from noisyjax.progress import progress_bar
from noisyjax.review.verified import Verified
from noisyjax.training.recipe import DEFAULT_EPOCHS, Training


class _Recipe(NamedTuple):
    steps_per_root_row: int  # Few rows need many epochs, and many rows few.
    jitters: tuple[float | None, ...]  # A member of the ensemble for each.


# Noise on the inputs keeps a network from memorising wrong labels, but blurs fine boundaries.
# No one strength suits all tables, so several are trained and the held-out labels weigh them.
_FEATURES = _Recipe(20, (0.1, 0.6, 1.1))
_EMBEDDINGS = _Recipe(20, (0.8, 1.6, 2.6))  # Hundreds of dimensions bear far more.
_IMAGES = _Recipe(7, (None, None))
_MEASURES = _Recipe(40, (0.03, 0.3))  # A number has finer detail than a class.
_MIN_STEPS = 200
_TABLE_STEPS, _MOST_HASTE = 1000, 3.0


class Members(NamedTuple):
    """Each member's belief in each row's class, from a model that did not train on the row."""

    p: np.ndarray  # [E, N, outputs]: probabilities of classes or of tags, or numbers.
    plain: np.ndarray  # [E] bool: fitted to the noisy labels as they are, so estimating Q p.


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
        if is_trained(model):
            raise InputError(
                "An audit cannot start from a trained model, which may have seen these labels. "
                "Name its network instead, or give its held-out probabilities."
            )
        data = with_unknown_in_labels(data)
        recipe = _MEASURES if data.task == Task.NUMBER else _FEATURES
        recipe = _IMAGES if data.x.ndim == 4 else recipe
        if data.source.encoding or data.source.text_encoding:
            recipe = _EMBEDDINGS
        if training.jitter is not None:
            recipe = recipe._replace(jitters=(None,) * len(recipe.jitters))
        self._data, self._jitters, self._seed = data, recipe.jitters, seed
        self._labelled = data.y != UNLABELLED
        distinct = len(np.unique(groups[self._labelled]))
        if distinct < 2:
            raise InputError(f"All labelled rows of {data.name} are identical, or of one group.")
        self._folds = min(folds, distinct)
        self._fold_of = assign_folds(groups, data.y, self._folds, seed)
        self.setup: dict[str, Any] = {"folds": self._folds}
        if is_estimator(model):
            own, code = own_estimator(model, data, seed)
            self._estimators, self._jitters = [own], ()
            self.setup |= {"members": 0, "model": code, "estimators": [own.name]}
            return
        self._estimators = [] if model is not None else default_estimators(data, seed)

        rows = int(self._labelled.sum() - np.bincount(self._fold_of[self._labelled]).min())
        if training.epochs is None and training.steps is None:
            steps = recipe.steps_per_root_row * math.sqrt(rows)
            if model is None and data.has_classes and table_width(data) == data.x.shape[-1]:
                # Many rows are not memorised. They bear a higher rate, and need less noise.
                haste = float(np.clip(steps / _TABLE_STEPS, 1, _MOST_HASTE))
                steps, self._jitters = steps / haste**0.5, self._jitters[: math.ceil(3 / haste)]
                if training.learning_rate is None and not training.has_own_rates:
                    rate = haste * ARCHITECTURES["mlp"].learning_rate
                    training = dataclasses.replace(training, learning_rate=rate)
            steps = max(steps, DEFAULT_EPOCHS * rows / training.batch_size, _MIN_STEPS)
            training = dataclasses.replace(training, steps=round(steps))
        self._rows, self._job = rows, Job(data, training, model, scored=False)
        self.setup |= {"members": len(self._jitters), **self._job.describe()}
        self.setup["estimators"] = [member.name for member in self._estimators]

    def rough(self) -> "CrossFit":
        """One member alone: the first estimator, or else the first network."""
        alone = copy.copy(self)
        alone._estimators = self._estimators[:1]
        alone._jitters = () if self._estimators else self._jitters[:1]
        return alone

    def train(
        self, pace: ExecutionOptions, folder: AuditFolder | None = None, prefix: str = ""
    ) -> Members:
        """The networks, and then the estimators. What the folder holds is not trained again.

        The `prefix` sets their files apart from those of other folds or other columns.
        """
        data, networks = self._data, len(self._jitters)
        count = networks + len(self._estimators)
        members, missing = np.zeros((count, len(data.y), data.outputs), np.float32), []
        name = f"{prefix}fold{{}}-member{{}}".format
        for fold, member in np.ndindex(self._folds, count):
            if folder and (p := folder.read_beliefs(name(fold, member))) is not None:
                members[member, self._fold_of == fold] = p
            else:
                missing.append((fold, member))

        def keep(fold: int, member: int, p: np.ndarray) -> None:
            members[member, self._fold_of == fold] = p
            if folder:
                folder.write_beliefs(name(fold, member), p)

        def score_its_fold(trained: TrainedRun) -> None:
            fold, member = jobs[trained.run]
            held = np.flatnonzero(self._fold_of == fold)
            p = self._beliefs(trained.model, held)
            if trained.status != "ok" or not np.isfinite(p).all():
                raise InputError("Training diverged. Lower learning_rate, and use a new folder.")
            keep(fold, member, p)

        if jobs := {self._run(*job): job for job in missing if job[1] < networks}:
            train = partial(
                fit, wave_width=pace.wave_width, progress=pace.progress, keep=score_its_fold
            )
            with ThreadPoolExecutor(1) as aside:  # Python is idle while the networks train.
                aside.map(lambda estimator: estimator.build(), self._estimators)  # A slow import.
                train(self._job, list(jobs), checkpoints=folder.checkpoints if folder else None)
        for member, estimator in enumerate(self._estimators, networks):
            folds = [fold for fold, which in missing if which == member]
            shown = pace.progress and bool(folds)
            with progress_bar(f"fitting {estimator.name}", len(folds), shown) as bar:
                for fold, p in estimator.by_fold(data.y, self._fold_of, folds, data.outputs):
                    keep(fold, member, p)
                    if folder:
                        folder.checkpoints.stop_if_asked()
                    bar.update()
        self._agreement = np.mean(members[:networks].argmax(-1) == data.y, axis=1)
        return Members(members, np.arange(count) >= networks)

    def final_model(
        self, wrong: np.ndarray, verified: Verified, pace: ExecutionOptions
    ) -> TrainedModel:
        """After `train`: the network that did best out of sample, on all but the `wrong` rows.

        Verified rows are trusted.
        """
        y, jitter = self._data.y, self._jitters[self._agreement.argmax()]
        rows = np.setdiff1d(np.flatnonzero(self._labelled & ~wrong), verified.rows).astype(np.int32)
        clean = Rows(*np.array([verified.rows, self._data.codes(verified.labels)], np.int32))
        clean = clean.pick(clean.labels >= 0)
        source = RowSource(len(rows), len(clean.rows), partial(Draw, Rows(rows, y[rows]), clean))
        run = Run("posterior_q", self._seed, source=source, jitter=jitter)
        [trained] = fit(self._job, [run], wave_width=pace.wave_width, progress=pace.progress)
        if trained.status != "ok":
            raise InputError(
                "The final model diverged, so it is not saved. The audit's other files are. Lower "
                "learning_rate, and use a new folder."
            )
        return trained.model

    def _beliefs(self, model: TrainedModel, rows: np.ndarray) -> np.ndarray:
        x = pick(on_demand(self._job.data.x), rows)
        if self._data.task == Task.NUMBER:
            return NumberScale.of(self._data.target_table).back(model.summarise(x, jax.nn.identity))
        return model.summarise(x, jax.nn.softmax if self._data.has_classes else jax.nn.sigmoid)

    def _run(self, fold: int, member: int) -> Run:
        """Runs of a group have equally many rows, so a smaller training set repeats a few."""
        seed = int(np.random.SeedSequence([self._seed, fold, member]).generate_state(1)[0])

        def draw() -> Draw:
            rows = np.flatnonzero(self._labelled & (self._fold_of != fold)).astype(np.int32)
            rows = np.resize(rows[shuffled(seed, Stream.ROWS, len(rows))], self._rows)
            return Draw(Rows(rows, self._data.y[rows]))

        method = Tagging(self._data.tags) if self._data.tags else Measuring()
        return Run(
            RunningQ() if self._data.has_classes else method,
            seed,
            source=RowSource(self._rows, 0, draw),
            jitter=self._jitters[member],
        )
