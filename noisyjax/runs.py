"""What `fit` takes and returns, and how a run becomes a program and arrays for the engine."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from noisyjax.core.inputs import Inputs
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.scaling import input_scaling
from noisyjax.data.streamed import Stored
from noisyjax.engine.step import Lane, Plan
from noisyjax.engine.training import Training, complete_training, count_steps
from noisyjax.engine.waves import Outcome
from noisyjax.methods.base import Method, Prepared, Rows, RunInfo, Sample
from noisyjax.methods.fields import MethodKind, as_method, float_fields
from noisyjax.models.network import Model, as_network, in_precision, model_name
from noisyjax.trained import TrainedModel, describe_model

NO_ROWS = Rows(np.zeros(0, np.int32), np.zeros(0, np.int32))


class Draw(NamedTuple):
    """The rows of one run."""

    noisy: Rows
    trusted: Rows = NO_ROWS  # Trained on with plain cross-entropy.
    clean: Rows = NO_ROWS  # For a method to estimate the noise from.
    true_q: np.ndarray | None = None  # Withheld from a method that is not an oracle.


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One model to train."""

    method: Method | str
    seed: int
    size: int  # The rows that it trains on.
    draw: Callable[[], Draw]  # Called when its wave starts, so that many runs take no memory.
    gamma: float = 1.0
    jitter: float | None = None
    first_release: bool = True  # Whether that release could have begun this run.


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedRun:
    """A run that has finished."""

    run: Run
    draw: Draw
    model: TrainedModel
    status: str
    curve: dict[str, np.ndarray]
    q: np.ndarray | None
    q_before_refit: np.ndarray | None
    wave_width: int

    def predict(self, x: Stored, summary: Callable[[jax.Array], Any] = jax.nn.softmax) -> Any:
        """`summary` of the logits, for rows that are stored as the training rows are."""
        return self.model.summarise(x, summary)


class Setup:
    """What all runs of one job share: the data, the network and the recipe, checked together."""

    def __init__(
        self, data: Dataset, training: Training, model: Model | None, scored: bool = True
    ) -> None:
        """Runs that are not `scored` have no learning curve and no final Q."""
        self.data, self.scored, self._shape = data, scored, data.x.shape[1:]
        default = "small_cnn" if len(self._shape) == 3 else "mlp"
        self._model = default if model is None else model
        self._float32 = as_network(self._model, self._shape, len(data.classes))
        self._network = in_precision(self._float32, training.precision)
        self.training = complete_training(training, self._model, self._shape)

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The training rows, and their scaling. A table's features are scaled already."""
        standardise = self.training.standardise and not self.data.columns
        return Inputs(self.data.x, *input_scaling(self.data.x, standardise))

    @property
    def test(self) -> tuple[Stored, np.ndarray] | None:
        """The rows that score the runs, and their labels."""
        x, y = self.data.x_test, self.data.y_test
        return (x, y) if self.scored and x is not None and y is not None else None

    def describe(self) -> dict[str, Any]:
        """The model and the recipe, as a folder stores them."""
        name = model_name(self._model, self._network, self._shape)
        return {"model": name, **dataclasses.asdict(self.training)}

    def group(self, runs: Sequence[Run]) -> dict[Plan, list[Run]]:
        """The runs of each program."""
        groups: dict[Plan, list[Run]] = {}
        for run in runs:
            batch_size = min(self.training.batch_size, run.size)
            steps = count_steps(self.training, run.size)
            shape = RunInfo(len(self.data.classes), run.size, batch_size, steps)
            kind = MethodKind.of(as_method(run.method))
            groups.setdefault(Plan(self._network, kind, self.training, shape), []).append(run)
        return groups

    def check(self, run: Run) -> None:
        """Lets the run's method refuse its rows, before any training."""
        if MethodKind.of(method := as_method(run.method)).overrides("prepare"):
            untrained = np.zeros(len(self.data.x), int)
            method.prepare([self.sample(run, run.draw())], lambda asked: [untrained] * len(asked))

    def sample(self, run: Run, draw: Draw) -> Sample:
        """What its method may know of a run's data."""
        return Sample(run.seed, self.data.classes, draw.noisy, draw.clean)

    def lane(self, run: Run, draw: Draw, prepared: Prepared) -> Lane:
        """The run's arrays, with its untrusted and trusted rows mixed."""
        method, order = as_method(run.method), shuffled(run.seed, Stream.MIXING, run.size)
        rows, labels = (
            np.concatenate(x)[order] for x in zip(draw.noisy, draw.trusted, strict=True)
        )
        return Lane(
            seed=np.uint32(run.seed),
            rows=rows,
            labels=labels,
            trusted=order >= len(draw.noisy.rows),
            gamma=np.float32(run.gamma),
            floats=jax.tree.map(np.float32, float_fields(method)),
            jitter=jax.tree.map(np.float32, run.jitter),
            prepared=prepared.value,
            true_q=draw.true_q if method.oracle else None,
        )

    def trained(
        self, run: Run, draw: Draw, prepared: Prepared, outcome: Outcome, width: int
    ) -> TrainedRun:
        """Gathers what a run has left behind."""
        variables, curve, q, q_before_refit = outcome
        healthy = np.isfinite(curve["train_loss"]) & curve.pop("finite")
        status = prepared.status
        if not healthy.all():
            status = f"diverged by step {curve['step'][healthy.argmin()]}"
        curve |= {k: np.where(healthy, v, np.nan) for k, v in curve.items() if "accuracy" in k}
        header = describe_model(self._model, self.data, self.inputs)
        model = TrainedModel(self._float32, variables, header)
        return TrainedRun(run, draw, model, status, curve, q, q_before_refit, width)
