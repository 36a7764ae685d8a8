"""Cross-fitting: each member of an ensemble predicts each fold's rows, without training on them.

The members are a few networks, and then any scikit-learn estimators. All networks of all folds are
the runs of one group, so they share one compiled program.
"""

import contextlib
import dataclasses
import hashlib
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from noisyjax.audit.predicting.estimators import (
    default_estimators,
    is_estimator,
    table_width,
    users_estimator,
)
from noisyjax.audit.predicting.fold_fits import FinishedFolds, Member
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.groups import assign_folds
from noisyjax.data.streamed import on_demand, pick
from noisyjax.errors import InputError, check_int
from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.fitting.fit import fit
from noisyjax.fitting.job import Job
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.runs import Draw, RowSource, Run, TrainedRun
from noisyjax.fitting.warm_start import is_trained
from noisyjax.methods.base import Batch, FitPlain, Method, Prepared, Rows, Sample, TrainingModel
from noisyjax.methods.correction.counted_q import RunningQ
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.progress import progress_bar
from noisyjax.scoring.evidence import Predictions
from noisyjax.tasks.base import UNLABELLED, Recipe, RowLabels
from noisyjax.training.recipe import DEFAULT_EPOCHS, Training

# These inputs have their own recipe, whatever the task. Wide embeddings tolerate far more jitter.
_EMBEDDINGS = Recipe(steps_per_root_row=20, jitters=(0.8, 1.6, 2.6))
_IMAGES = Recipe(steps_per_root_row=7, jitters=(None, None))
_FINETUNING = Recipe(steps_per_root_row=0, jitters=(None,))  # One network, for the default epochs.
_MIN_STEPS = 200
_TABLE_STEPS = 1000  # A table that would take more steps trains at a higher rate instead.


class ModelSettings(NamedTuple):
    """The arguments of `run_audit` that choose its models."""

    model: Any
    training: Training
    folds: int
    seed: int

    @classmethod
    def checked(
        cls, model: Any, training: Training | None, folds: int, seed: int
    ) -> "ModelSettings":
        """Refuses a number of folds or a seed that is out of range."""
        return cls(
            model=model,
            training=Training() if training is None else training,
            folds=check_int("folds", folds, low=2, high=100),
            seed=check_int("seed", seed, low=0, high=2**32 - 1),
        )


class FoldModel(NamedTuple):
    """One member of the ensemble, as it predicts one fold."""

    fold: int
    member: int


class _Networks(NamedTuple):
    """The members that are networks."""

    job: Job
    method: Method
    jitters: tuple[float | None, ...]  # One for each member.
    rows: int  # How many rows each trains on.


class _StartedEstimator(NamedTuple):
    """A member that is an estimator, whose predictions are yet to be collected."""

    member: int
    name: str
    fold_count: int
    finished: FinishedFolds

    def collect(
        self,
        record: Callable[[FoldModel, np.ndarray], None],
        execution: ExecutionOptions,
        checkpoints: Checkpoints | None,
    ) -> None:
        """Records each fold's predictions. After a signal, it records the finished ones first."""
        with progress_bar(f"fitting {self.name}", self.fold_count, execution.progress) as bar:
            for by_fold in self.finished:
                for fold, predictions in by_fold.items():
                    record(FoldModel(fold, self.member), predictions)
                if checkpoints is not None:
                    checkpoints.stop_if_asked()
                bar.update(len(by_fold))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CrossFit:
    """An ensemble and its folds, ready to train.

    Attributes:
        name: It tells this ensemble from others of the same audit. The main one's name is empty.
        data: The rows and their labels.
        fold_of: [N], each row's fold.
        folds: Their number.
        seed: It sets each network's own seed.
        networks: The members that are networks, if any.
        estimators: The other members.
        setup: What a folder stores of the models.
    """

    name: str
    data: Dataset
    fold_of: np.ndarray
    folds: int
    seed: int
    networks: _Networks | None
    estimators: list[Member]
    setup: dict[str, Any]

    @property
    def network_count(self) -> int:
        """How many of the first members are networks."""
        return 0 if self.networks is None else len(self.networks.jitters)

    @property
    def models(self) -> list[FoldModel]:
        """Every member in every fold."""
        members = self.network_count + len(self.estimators)
        return [FoldModel(fold, member) for fold, member in np.ndindex(self.folds, members)]

    def first_member(self, name: str) -> "CrossFit":
        """Returns an ensemble of the first estimator alone, or else of the first network."""
        if self.estimators:
            return dataclasses.replace(
                self, name=name, networks=None, estimators=self.estimators[:1]
            )
        assert self.networks is not None
        first_network = self.one_network(jitter=self.networks.jitters[0])
        return dataclasses.replace(first_network, name=name)

    def one_network(self, jitter: float | None) -> "CrossFit":
        """Returns an ensemble of a single network, which has this strength of noise."""
        assert self.networks is not None
        networks = self.networks._replace(jitters=(jitter,))
        return dataclasses.replace(self, networks=networks, estimators=[])

    def train(
        self,
        execution: ExecutionOptions,
        finished: Mapping[FoldModel, np.ndarray] | None = None,
        on_finished: Callable[[FoldModel, np.ndarray], None] | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> Predictions:
        """Trains the networks and the estimators, and returns all held-out predictions.

        Args:
            execution: How to run the networks.
            finished: The predictions [rows of its fold, outputs] of models that need not train.
            on_finished: Is given each other model's predictions as soon as it has them.
            checkpoints: Where the state of unfinished networks is saved.
        """
        by_model = {} if finished is None else dict(finished)
        missing = [model for model in self.models if model not in by_model]

        def record(model: FoldModel, predictions: np.ndarray) -> None:
            by_model[model] = predictions
            if on_finished is not None:
                on_finished(model, predictions)

        missing_networks = [model for model in missing if model.member < self.network_count]
        with contextlib.ExitStack() as stack:
            started = self._start_estimators(missing, stack)
            # Python is idle while the networks train, so scikit-learn's slow import happens then.
            # It must end before this thread imports another part of scikit-learn, or either fails.
            with ThreadPoolExecutor(1) as thread:
                if started:
                    thread.submit(importlib.import_module, "sklearn.ensemble")
                if missing_networks:
                    self._train_networks(missing_networks, record, execution, checkpoints)
            for estimator in started:
                estimator.collect(record, execution, checkpoints)
        return self._assemble(by_model)

    def _start_estimators(
        self, models: list[FoldModel], stack: contextlib.ExitStack
    ) -> list[_StartedEstimator]:
        """Starts the estimators among these models. Any threads of theirs end with the stack."""
        is_labelled = self.data.y != UNLABELLED
        started = []
        for member, estimator in enumerate(self.estimators, start=self.network_count):
            folds = [model.fold for model in models if model.member == member]
            if folds:
                fits = estimator.start_folds(is_labelled, self.fold_of, folds)
                finished = stack.enter_context(fits)
                started.append(_StartedEstimator(member, estimator.name, len(folds), finished))
        return started

    def _assemble(self, by_model: Mapping[FoldModel, np.ndarray]) -> Predictions:
        """Joins each model's predictions for its fold into one array, [members, N, outputs]."""
        members = self.network_count + len(self.estimators)
        values = np.zeros((members, len(self.fold_of), self.data.outputs), np.float32)
        for model, predictions in by_model.items():
            values[model.member, self.fold_of == model.fold] = predictions
        is_estimator_member = np.arange(members) >= self.network_count  # The networks come first.
        from_text = self.data.source.text_encoding is not None
        # The estimators are plain: they were fitted as if all labels were right.
        return Predictions(values, is_plain=is_estimator_member, from_text=from_text)

    def _train_networks(
        self,
        models: list[FoldModel],
        record: Callable[[FoldModel, np.ndarray], None],
        execution: ExecutionOptions,
        checkpoints: Checkpoints | None,
    ) -> None:
        networks = self.networks
        assert networks is not None
        task = self.data.task
        model_of_run = {self._run(networks, model): model for model in models}

        def predict_its_fold(trained: TrainedRun) -> None:
            model = model_of_run[trained.run]
            rows = np.flatnonzero(self.fold_of == model.fold)
            inputs = pick(on_demand(networks.job.data.x), rows)  # Rows are copied only when read.
            # This predicts the rows, and applies the task's activation to the network's outputs.
            predicted_targets = trained.model.summarise(inputs, task.activation)
            predictions = task.from_targets(predicted_targets)
            if trained.status != "ok" or not np.isfinite(predictions).all():
                raise InputError("Training diverged. Lower learning_rate, and use a new folder.")
            record(model, predictions)

        fit(
            networks.job,
            list(model_of_run),
            wave_width=execution.wave_width,
            progress=execution.progress,
            keep=predict_its_fold,  # Is called with each run as soon as it ends.
            checkpoints=checkpoints,
        )

    def _run(self, networks: _Networks, model: FoldModel) -> Run:
        """Returns the run of one network.

        All runs must have equally many rows, so a run with fewer training rows repeats some.
        """
        seed_sequence = np.random.SeedSequence([self.seed, model.fold, model.member])
        seed = int(seed_sequence.generate_state(1)[0])
        y = networks.job.data.y
        row_count = networks.rows

        def draw() -> Draw:
            is_training_row = (y != UNLABELLED) & (self.fold_of != model.fold)
            rows = np.flatnonzero(is_training_row).astype(np.int32)
            order = shuffled(seed, Stream.ROWS, len(rows))
            rows = np.resize(rows[order], row_count)  # It starts over to reach that length.
            return Draw(noisy=Rows(rows=rows, labels=y[rows]))

        source = RowSource(noisy=row_count, trusted=0, draw=draw)
        return Run(networks.method, seed, source=source, jitter=networks.jitters[model.member])


def plan_crossfit(
    data: Dataset, groups: np.ndarray, settings: ModelSettings, name: str = ""
) -> CrossFit:
    """Deals the `groups` [N] of rows into folds, and checks the models against the data."""
    if settings.training.validation:
        raise InputError("An audit takes no validation split: its folds hold out every row.")
    if is_trained(settings.model):
        raise InputError(
            "An audit cannot start from a trained model, which may have seen these labels. "
            "Name its network instead, or give its held-out probabilities."
        )
    labelled_groups = groups[data.labels.is_labelled]
    group_count = len(np.unique(labelled_groups))
    if group_count < 2:
        raise InputError(f"All labelled rows of {data.name} are identical, or of one group.")
    folds = min(settings.folds, group_count)
    targets = data.task.targets(data.labels)
    fold_of = assign_folds(groups, targets.y, folds, settings.seed)

    networks = None
    if is_estimator(settings.model):
        estimator, description = users_estimator(settings.model, data, settings.seed)
        estimators: list[Member] = [estimator]
        network_setup = {"members": 0, "model": description}
    else:
        has_default_model = settings.model is None
        estimators = default_estimators(data, groups, settings.seed) if has_default_model else []
        networks = _plan_networks(data, fold_of, settings)
        network_setup = {"members": len(networks.jitters), **networks.job.describe()}
    names = [estimator.name for estimator in estimators]
    return CrossFit(
        name=name,
        data=data,
        fold_of=fold_of,
        folds=folds,
        seed=settings.seed,
        networks=networks,
        estimators=estimators,
        setup={"folds": folds, **network_setup, "estimators": names},
    )


def _plan_networks(data: Dataset, fold_of: np.ndarray, settings: ModelSettings) -> _Networks:
    """Settles how many networks train, on what loss, and for how long."""
    fold_sizes = np.bincount(fold_of[data.labels.is_labelled])
    rows = int(fold_sizes.sum() - fold_sizes.min())  # The most that any network can train on.
    training = settings.training
    recipe = _recipe(data) if training.finetune is None else _FINETUNING
    jitters = recipe.jitters
    if training.jitter is not None:
        jitters = (None,) * len(jitters)  # With None, each member takes the user's own strength.

    if training.epochs is None and training.steps is None:
        steps = recipe.steps_per_root_row * math.sqrt(rows)
        if settings.model is None and _has_only_table_features(data) and recipe.most_speedup > 1:
            # A network does not memorise many rows. So it can take a higher learning rate for
            # fewer steps, and the members with the most jitter are left out.
            speedup = float(np.clip(steps / _TABLE_STEPS, 1, recipe.most_speedup))
            steps /= speedup**0.5
            member_count = math.ceil(len(jitters) / speedup)
            jitters = jitters[:member_count]
            if training.learning_rate is None and not training.has_own_rates:
                rate = speedup * ARCHITECTURES["mlp"].learning_rate
                training = dataclasses.replace(training, learning_rate=rate)
        steps_of_default_epochs = DEFAULT_EPOCHS * rows / training.batch_rows
        steps = max(steps, steps_of_default_epochs, _MIN_STEPS)
        training = dataclasses.replace(training, steps=round(steps))

    job, method = job_and_method(data, data.labels, training, settings.model)
    return _Networks(job, method, jitters, rows)


def _has_only_table_features(data: Dataset) -> bool:
    return table_width(data) == data.x.shape[-1]


def job_and_method(
    data: Dataset, labels: RowLabels, training: Training, model: Any
) -> tuple[Job, Method]:
    """Returns the networks' job and method: `RunningQ` for classes, or else the task's own loss."""
    targets = data.task.targets(labels)
    method: Method = RunningQ()
    if not data.task.has_transition_matrix:
        method = FitTargets(data.task.loss, _TargetTable.of(targets.table))
    job = Job(dataclasses.replace(data, y=targets.y), training, model, scored=False)
    return job, method


def _recipe(data: Dataset) -> Recipe:
    if data.source.image_encoding or data.source.text_encoding:
        return _EMBEDDINGS
    has_pixels = data.x.ndim == 4  # [N, H, W, C]
    return _IMAGES if has_pixels else data.task.recipe


@dataclasses.dataclass(frozen=True)
class _TargetTable:
    """An array as a field of a method. Fields must be hashable, and print alike in any process."""

    array: np.ndarray = dataclasses.field(compare=False, repr=False)
    digest: str

    @classmethod
    def of(cls, array: np.ndarray) -> "_TargetTable":
        return cls(array, hashlib.sha256(array.tobytes()).hexdigest())


@dataclasses.dataclass(frozen=True)
class FitTargets(Method):
    """Trains on a task's own loss. A row's label is its place in the table of targets."""

    task_loss: Callable[[Array, Array], Array]
    table: _TargetTable

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        return [Prepared(self.table.array)] * len(samples)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        target_of_label = batch.run.prepared  # `prepare` has put the table of targets there.
        targets = target_of_label[batch.labels]
        return self.task_loss(model(batch.x), targets), state
