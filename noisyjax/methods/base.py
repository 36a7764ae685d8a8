"""`Method`, the base class of every way to train, and the values that its hooks are given.

A hook is a function of `Method` that a subclass may override, and that training then calls. An
untrusted row has a label that may be wrong. A trusted row, also called a clean one, has a label
that is known to be true. An oracle is a method that is told the true noise, for comparison.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from noisyjax.core.losses import plain_loss

Blend = Callable[[Array], Array]  # From rows [B, ...] to as many, blended or perturbed.


class Rows(NamedTuple):
    """Some rows of the data with their labels, on the host."""

    rows: np.ndarray  # [n], indices into the data.
    labels: np.ndarray  # [n]

    def pick(self, index: np.ndarray | slice) -> "Rows":
        """Returns the rows that a mask, a list of positions or a slice selects."""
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
    rows: int  # M, the rows that it trains on.
    batch_size: int  # B
    steps: int
    labels: Any = None  # [M]
    trusted: Any = None  # [M] bool, the rows whose labels are known to be true.
    key: Any = None  # A random key for the method's own use.
    prepared: Any = None  # The value from `Method.prepare`.
    true_q: Any = None  # [K, K], given only to an oracle.
    true_noise_rate: Any = None  # [], for an oracle: the share of untrusted labels that are wrong.
    count_features: Any = None  # The function behind `features`.

    @property
    def features(self) -> int:
        """D, the width of what `model.with_features` gives."""
        return self.count_features()

    @property
    def epochs(self) -> float:
        """The length of the run, in passes over its rows."""
        return self.steps * self.batch_size / self.rows


class CleanBatch(NamedTuple):
    """A batch of trusted rows alone. If the run has fewer than B, some come twice."""

    x: Array  # [B, ...], scaled and augmented.
    labels: Array  # [B]


class Batch(NamedTuple):
    """The rows of one training step."""

    x: Array  # [B, ...], scaled and augmented. Ids keep their values, as float32.
    labels: Array  # [B]
    rows: Array  # [B], each row's index among the run's M rows, for state that is kept per row.
    trusted: Array  # [B] bool
    step: Array  # [], from 0.
    key: Array  # A random key for the method's own use, new at each step.
    augment: Callable[..., Array]  # `augment(key, strong=False)`: the same rows, augmented afresh.
    run: RunInfo
    draw_clean: Any = None  # The function behind `clean`.

    @property
    def clean(self) -> CleanBatch:
        """A batch of the run's trusted rows. It is drawn only for a method that reads it."""
        return self.draw_clean()

    @property
    def slots(self) -> Array:
        """[B]: where to write each row's state, as in `state.at[batch.slots].set(values)`.

        They are the `rows`, with one exception. A row may come twice in a batch where two epochs
        meet, and a GPU might keep either write. So the first visit gets a slot that is out of
        range, and JAX drops that write.
        """
        is_same_row = self.rows[:, None] == self.rows[None]  # [B, B]
        is_same_and_later = jnp.triu(is_same_row, k=1)
        comes_again = is_same_and_later.any(axis=1)
        out_of_range = self.run.rows  # M, one past the last row.
        return jnp.where(comes_again, out_of_range, self.rows)

    @property
    def epoch(self) -> Array:
        """The passes over the rows so far, as a fraction."""
        return self.step * (self.run.batch_size / self.run.rows)


class TrainingModel(Protocol):
    """All that a step trains: the networks, and the method's own `params`."""

    params: Any
    weights: Any  # The network's, as a tree. With several networks, a tuple of such trees.

    def __call__(
        self,
        x: Array,
        network: int = 0,
        train: bool = True,
        weights: Any = None,
        blend: Blend | None = None,
    ) -> Array:
        """Returns the logits [B, K].

        With `train=False`, dropout is off and the batch statistics are not updated. A pass that is
        given its own `weights` does not update them either, so it may be called inside `jax.grad`.

        With `blend`, the pass is on `blend(x)`. If the module looks `x` up as ids, `blend` is
        applied after its embedding instead.
        """

    def with_features(
        self,
        x: Array,
        network: int = 0,
        train: bool = True,
        weights: Any = None,
        blend: Blend | None = None,
    ) -> tuple[Array, Array]:
        """Returns the logits, and the features [B, D]: the input of the last dense layer."""


# Trains a plain model for each (seed, rows). Returns its predicted class for every row of the data.
FitPlain = Callable[[Sequence[tuple[int, Rows]]], list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to train under label noise. This base class is plain cross-entropy.

    Subclass it as a frozen dataclass, and override `loss`. For more than a loss, override
    `objective` and any other hooks. All but `prepare` run under `jit` and `vmap`.

    The fields are the method's constants. They can be swept, and appear in the results. Float
    fields reach the hooks as traced arrays, so that all their values share one compiled program.

    Attributes:
        networks: How many networks train together. Predictions use the mean of their logits.

    Example:
        >>> import dataclasses, jax, noisyjax
        >>> @dataclasses.dataclass(frozen=True)
        ... class Focal(noisyjax.Method):
        ...     focus: float = 2.0
        ...
        ...     def loss(self, logits, labels):
        ...         entropy = super().loss(logits, labels)
        ...         return (1 - jax.numpy.exp(-entropy)) ** self.focus * entropy
        >>> print(Focal(focus=1.0).loss(jax.numpy.zeros((1, 2)), jax.numpy.array([0])).round(2))
        [0.35]
    """

    networks: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        """Makes a subclass skip its `__post_init__` whenever one of its fields is traced.

        `__post_init__` checks the fields' values, and Python cannot branch on a traced value.
        """
        check_fields = vars(cls).get("__post_init__")
        if check_fields is None:
            return

        @functools.wraps(check_fields)
        def check_unless_traced(self: Method, *arguments: Any) -> None:
            field_values = vars(self).values()
            has_traced_field = any(isinstance(value, jax.core.Tracer) for value in field_values)
            if not has_traced_field:
                check_fields(self, *arguments)

        cls.__post_init__ = check_unless_traced  # type: ignore[attr-defined]

    @property
    def oracle(self) -> bool:
        """Whether the method is told the true noise, which no real user has."""
        return False

    def loss(self, logits: Array, labels: Array) -> Array:
        """Returns each row's loss [B], from logits [B, K] and labels [B]."""
        return plain_loss(logits, labels)

    def init(self, run: RunInfo) -> Any:
        """Returns the method's state before the first step, which is any tree of arrays."""
        return ()

    def init_from_weights(self, state: Any, weights: Any) -> Any:
        """Returns the first state, given what `init` returned and the network's first weights."""
        return state

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        """Returns each row's loss in this step, [B] or [networks, B], and the next state.

        The training step multiplies the untrusted rows' losses by a weight, the run's `gamma`. It
        replaces the trusted rows' losses by plain cross-entropy, and then descends on each
        network's mean loss.
        """
        return self.loss(model(batch.x), batch.labels), state

    def after_epoch(self, state: Any, logits: Array, run: RunInfo) -> Any:
        """Returns the state for the next epoch, given the logits [networks, M, K] of all rows."""
        return state

    def scored_weights(self, state: Any, weights: Any) -> Any:
        """Returns the weights to score and save, as a tree like the trained ones."""
        return weights

    def metrics(
        self, state: Any, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        """Returns scalars for a point of the learning curve. They do not affect the run.

        The logits are as in `after_epoch`. The true labels are [M], or None if they are unknown.
        """
        return {}

    def init_params(self, run: RunInfo) -> Any:
        """Returns parameters to train beside the networks. `objective` reads `model.params`."""
        return ()

    def optimizer(self, run: RunInfo) -> optax.GradientTransformation | None:
        """Returns the optimiser for the parameters of `init_params`. None means the recipe's."""
        return None

    def transition_matrix(self, state: Any, params: Any) -> Array | None:
        """Returns the method's current q[noisy, true], [K, K], or None if it has none."""
        return None

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """Returns the final Q to report, given the trained network's probabilities [M, K]."""
        return q

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        """Returns a `Prepared` value for each of the samples, which are those of several runs.

        It runs on the host before training, in ordinary Python, and may raise `InputError`.
        """
        return [Prepared()] * len(samples)
