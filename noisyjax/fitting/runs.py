"""What `fit` takes and returns."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from noisyjax.errors import check_float, check_int
from noisyjax.fitting.display import summary_table, summary_text
from noisyjax.fitting.trained import TrainedModel
from noisyjax.methods.base import Rows
from noisyjax.methods.fields import MethodKind, MethodLike, as_method
from noisyjax.training.engine.evaluation import LastLogits

NO_ROWS = Rows(np.zeros(0, np.int32), np.zeros(0, np.int32))


class Draw(NamedTuple):
    """The rows that were drawn for one run."""

    noisy: Rows  # The untrusted rows, whose labels may be wrong, in random order.
    trusted: Rows = NO_ROWS  # Rows with true labels, which train with plain cross-entropy.
    clean: Rows = NO_ROWS  # Rows with true labels, from which a method may estimate the noise.
    truth: np.ndarray | None = None  # The noisy rows' true labels. They score, or inform an oracle.
    true_q: np.ndarray | None = None  # [K, K], for an oracle.
    validation: Rows = NO_ROWS  # Untrusted rows that are held out of training.

    @property
    def has_wrong_labels(self) -> bool:
        """Whether the true labels are known, and show some untrusted label to be wrong."""
        return self.truth is not None and bool((self.noisy.labels != self.truth).any())


class RowSource(NamedTuple):
    """A run's rows, which are drawn when its wave starts, so that many runs take no memory."""

    noisy: int  # How many untrusted rows `draw` will give.
    trusted: int  # How many trusted rows it will give.
    draw: Callable[[], Draw]
    scored: bool = True  # False for a model that only helps a method to prepare.


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One model for `fit` to train.

    Attributes:
        method: A built-in method's name, or a `Method`.
        seed: Sets the first weights and the batches.
        learning_rate: The peak learning rate, in place of the recipe's.
        weight_decay: The weight decay, in place of the recipe's.
        gamma: The weight of an untrusted row's loss.
        jitter: The spread of noise on the inputs, in place of the recipe's.
        source: The sweep and the audit choose each run's rows here. By default it has all.

    Example:
        >>> runs = [Run("gce", seed, learning_rate=rate) for seed in (0, 1) for rate in (0.01, 0.1)]
    """

    method: MethodLike = "posterior_q"
    seed: int = 0
    _: dataclasses.KW_ONLY
    learning_rate: float | None = None
    weight_decay: float | None = None
    gamma: float = 1.0
    jitter: float | None = None
    source: RowSource | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        as_method(self.method)  # Only as a check: it refuses a method that it cannot build.
        check_int("seed", self.seed, 0, 2**32 - 1)
        check_float("gamma", self.gamma, 0)
        if self.learning_rate is not None:
            check_float("learning_rate", self.learning_rate, 1e-12)
        if self.weight_decay is not None:
            check_float("weight_decay", self.weight_decay, 0)
        if self.jitter is not None:
            check_float("jitter", self.jitter, 0)

    @property
    def is_helper(self) -> bool:
        """Whether it is a model that only helps a method to prepare."""
        return self.source is not None and not self.source.scored


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrainedRun:
    """A run that `fit` has finished.

    Attributes:
        run: What was asked for.
        model: The trained model, with `predict`, `predict_proba` and `save`.
        status: `ok`, or what failed.
        curve: Arrays over the evaluations, as in `RunResult`.
        q: [K, K], the method's final transition matrix q[noisy, true], if it has one.
        state: The method's last state.
        q_before_refit: [K, K], its transition matrix at the last step, if it was refitted after.
        draw: The rows that it trained and validated on.
        wave_width: How many runs shared its device.
        logits: In a sweep, any that were kept of its last step. Otherwise None.
    """

    run: Run
    model: TrainedModel
    status: str
    curve: dict[str, np.ndarray]
    q: np.ndarray | None
    state: Any
    q_before_refit: np.ndarray | None
    draw: Draw
    wave_width: int
    logits: LastLogits | None

    def __repr__(self) -> str:
        return summary_text("TrainedRun", self._facts())

    def _repr_html_(self) -> str:
        return summary_table("TrainedRun", self._facts())

    def _facts(self) -> dict[str, str]:
        facts = {
            "method": MethodKind.of(as_method(self.run.method)).name,
            "seed": str(self.run.seed),
            "status": self.status,
            "steps": f"{self.curve['step'][-1]:,}",
            "training loss": f"{self.curve['train_loss'][-1]:.3f}",
        }
        if "test_accuracy" in self.curve:
            facts["test accuracy"] = f"{self.curve['test_accuracy'][-1]:.1%}"
        return facts
