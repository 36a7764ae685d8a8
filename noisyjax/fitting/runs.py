"""What `fit` takes and returns."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from noisyjax.errors import check_float, check_int
from noisyjax.fitting.trained import TrainedModel
from noisyjax.methods.base import Rows
from noisyjax.methods.fields import MethodLike, as_method

NO_ROWS = Rows(np.zeros(0, np.int32), np.zeros(0, np.int32))


class Draw(NamedTuple):
    """The rows of one run."""

    noisy: Rows  # In random order.
    trusted: Rows = NO_ROWS  # Trained on with plain cross-entropy.
    clean: Rows = NO_ROWS  # For a method to estimate the noise from.
    truth: np.ndarray | None = None  # For each noisy row. It only scores, and informs an oracle.
    true_q: np.ndarray | None = None
    validation: Rows = NO_ROWS  # Taken from the noisy rows, as the recipe says.


class RowSource(NamedTuple):
    """A run's rows, which are drawn when its wave starts, so that many runs take no memory."""

    noisy: int
    trusted: int
    draw: Callable[[], Draw]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One model for `fit` to train.

    Attributes:
        method: A built-in method's name, or a `Method`.
        seed: Sets the first weights and the batches.
        learning_rate: In place of the recipe's.
        weight_decay: Likewise.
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
        as_method(self.method)
        check_int("seed", self.seed, 0, 2**32 - 1)
        for name in ("learning_rate", "weight_decay", "gamma", "jitter"):
            if (value := getattr(self, name)) is not None or name == "gamma":
                check_float(name, value, 1e-12 if name == "learning_rate" else 0)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedRun:
    """A run that `fit` has finished.

    Attributes:
        run: What was asked for.
        model: The trained model, with `predict`, `predict_proba` and `save`.
        status: `ok`, or what failed.
        curve: Arrays over the evaluations, as in `RunResult`.
        q: [K, K], the method's final transition matrix q[noisy, true], if it has one.
        state: The method's last state.
    """

    run: Run
    model: TrainedModel = dataclasses.field(repr=False)
    status: str
    curve: dict[str, np.ndarray] = dataclasses.field(repr=False)
    q: np.ndarray | None = dataclasses.field(repr=False)
    state: Any = dataclasses.field(repr=False)
    q_before_refit: np.ndarray | None = dataclasses.field(repr=False)
    draw: Draw = dataclasses.field(repr=False)
    wave_width: int = dataclasses.field(repr=False)
