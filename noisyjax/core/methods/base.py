"""What a method is: a few functions with a state of their own."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from noisyjax.core.losses import plain_loss, q_loss
from noisyjax.core.training import Training


class Setting(NamedTuple):
    """What all runs of a group share. Static: these are Python values under `jit`."""

    training: Training
    classes: int  # K
    rows: int  # M
    batch_size: int  # B
    steps: int


class Knobs(NamedTuple):
    """The hyperparameters that may differ between the runs of a group. Each is a scalar."""

    alpha: Any = 1.0
    gamma: Any = 1.0
    penalty: Any = 0.0


class Batch(NamedTuple):
    """What a method sees of one step, besides the logits."""

    step: Array  # []
    positions: Array  # [B], among the run's M rows.
    labels: Array  # [B]
    noisy: Array  # [B] bool. Trusted rows get plain cross-entropy, and say nothing about Q.
    knobs: Knobs


class Belief(NamedTuple):
    """A method's state."""

    q: Array  # [K, K], the noise matrix in use; the identity for a method that has none.
    memory: Any = ()  # Whatever else the method carries.


class Rows(NamedTuple):
    """Some rows of the shared inputs with their labels, on the host."""

    rows: np.ndarray
    labels: np.ndarray

    def pick(self, index: np.ndarray | slice) -> "Rows":
        """A subset, by mask, positions or slice."""
        return Rows(self.rows[index], self.labels[index])


class Sample(NamedTuple):
    """One run's data, on the host."""

    seed: int
    classes: int
    noisy: Rows
    clean: Rows
    true_q: np.ndarray | None  # [K, K], withheld from a method that is not an oracle.


class Prior(NamedTuple):
    """What `Method.prepare` hands to a run."""

    q: np.ndarray  # [K, K]
    status: str = "ok"


# Trains a plain model for each (seed, rows). Returns its predicted class for every input, [N].
Fit = Callable[[Sequence[tuple[int, Rows]]], list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Method:
    """Plain cross-entropy, and the defaults that other methods override.

    `check` and `prepare` run on the host; the others are pure and run under `jit` and `vmap`.
    """

    knobs: ClassVar[tuple[str, ...]] = ()  # The knobs that it reads. Gamma applies to all.
    has_q: ClassVar[bool] = False
    refits_q: ClassVar[bool] = False
    oracle: ClassVar[bool] = False  # It reads the true labels of noisy rows.
    needs_clean: ClassVar[bool] = False

    def check(self, clean_labels: np.ndarray, classes: Sequence[str]) -> None:
        """Refuses clean rows that the method cannot work with, before any training."""

    def prepare(self, samples: Sequence[Sample], fit: Fit) -> list[Prior]:
        """The Q that each run of a wave starts from."""
        return [Prior(np.eye(sample.classes, dtype=np.float32)) for sample in samples]

    def init(self, setting: Setting, q: Array) -> Belief:
        """The state before the first step."""
        return Belief(q)

    def loss(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Array:
        """[B]: each row's loss, were it noisy."""
        return plain_loss(logits, batch.labels)

    def update(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Belief:
        """The state after this batch."""
        return belief

    def finish(self, belief: Belief, probabilities: Array, labels: Array, noisy: Array) -> Array:
        """The Q to report, given the trained network's probabilities on the training rows."""
        return belief.q


class NoiseLayer(Method):
    """A method that trains through its current Q."""

    has_q = True

    def loss(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Array:
        return q_loss(logits, batch.labels, belief.q)


class KnownQ(NoiseLayer):
    """Q is fixed at the truth. It shows what an estimate of Q could at best achieve."""

    oracle = True

    def prepare(self, samples: Sequence[Sample], fit: Fit) -> list[Prior]:
        return [Prior(np.asarray(sample.true_q, np.float32)) for sample in samples]
