"""`Method`, the one extension point, and what its hooks are given."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from noisyjax.core.losses import plain_loss


class Rows(NamedTuple):
    """Some rows of the data with their labels, on the host."""

    rows: np.ndarray
    labels: np.ndarray

    def pick(self, index: np.ndarray | slice) -> "Rows":
        """A subset, by mask, positions or slice."""
        return Rows(self.rows[index], self.labels[index])


class Sample(NamedTuple):
    """One run's data, as `Method.prepare` sees it."""

    seed: int
    classes: tuple[str, ...]
    noisy: Rows  # The untrusted rows.
    clean: Rows  # Rows whose labels are true, for estimating the noise.


class Prepared(NamedTuple):
    """What `Method.prepare` hands to one run."""

    value: Any = None  # Arrays, of the same shapes for all runs.
    status: str = "ok"  # Or what failed, which leaves the run out of the means.


class RunInfo(NamedTuple):
    """What a method knows of its run. The four sizes are Python integers."""

    classes: int  # K
    rows: int  # M
    batch_size: int  # B
    steps: int
    prepared: Any = None  # The value from `Method.prepare`.
    true_q: Any = None  # [K, K], given only to an oracle.


class Batch(NamedTuple):
    """One training step."""

    x: Array  # [B, ...], scaled and augmented.
    labels: Array  # [B]
    rows: Array  # [B], each row's place among the run's M rows, for state that is kept per row.
    trusted: Array  # [B] bool
    step: Array  # [], from 0.
    run: RunInfo


class TrainingModel(Protocol):
    """All that a step trains."""

    def __call__(self, x: Array) -> Array:
        """The logits [B, K] of the network, in training mode."""


# Trains a plain model for each (seed, rows). Returns its predicted class for every row of the data.
FitPlain = Callable[[Sequence[tuple[int, Rows]]], list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to train under label noise. This base class is plain cross-entropy."""

    @property
    def oracle(self) -> bool:
        """Whether the method is told the true noise, which no real user has."""
        return False

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        """Work on the host before training, for several runs. It may raise `InputError`."""
        return [Prepared()] * len(samples)

    def init(self, run: RunInfo) -> Any:
        """The method's state before the first step: any tree of arrays."""
        return ()

    def loss(self, logits: Array, labels: Array) -> Array:
        """[B]: each row's loss, from logits [B, K] and labels [B]."""
        return plain_loss(logits, labels)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        """Owns a step: returns each row's loss, [B], and the next state."""
        return self.loss(model(batch.x), batch.labels), state

    def transition_matrix(self, state: Any) -> Array | None:
        """[K, K]: the method's current q[noisy, true], if it has one."""
        return None

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """The Q to report, given the trained network's probabilities [M, K]."""
        return q
