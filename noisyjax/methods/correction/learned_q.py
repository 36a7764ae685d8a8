"""`learned_q`: Q moves by projected gradient descent, as in Sukhbaatar and Fergus."""

import dataclasses
import numbers
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.counts import fit_q, label_counts
from noisyjax.core.losses import q_loss
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel
from noisyjax.methods.guard import Guard

# The default penalty is this over the number of classes, since a column of Q meets a K-th of
# the rows and so a K-th of the likelihood's gradient.
PENALTY_TIMES_CLASSES = 0.7
_TRAVEL = 10.0  # Q's learning rate times the number of steps, for each class.
_MAX_JUMP = 0.15  # That rate is capped, so that one row cannot move an entry by more than this.
_MIN_LIKELIHOOD = 0.01  # In Q's gradient, which is otherwise unbounded near a zero of Q.

# These three are shares of the steps after the release, which is when Q starts to move.
_SOFTEN_FROM = 0.15  # Between these two, the `softness` of `Guard.watch` rises from 0 to 1.
_SOFTEN_UNTIL = 0.4
_RATE_FADES_FROM = 0.5  # Q's learning rate falls to 0 between this and the end.

# These three apply to release="plateau".
_VALIDATION_EVERY = 10  # One untrusted row in so many is kept from training until the release.
_CHECKS = 20  # The validation loss is checked so many times in a run.
_LATEST_RELEASE = 0.5  # Q is released after this share of the steps even if that loss still falls.


class _Release(NamedTuple):
    step: Array  # [], when Q starts to move.
    window: Array  # [2], the validation loss and the validation rows, summed since the last check.
    best: Array  # [], the lowest validation loss at any check.


class _State(NamedTuple):
    q: Array  # [K, K]
    release: _Release
    guard: Guard


@dataclasses.dataclass(frozen=True)
class LearnedQ(Method):
    """Q is held at the identity, then released under a penalty.

    Under asymmetric noise the identity is a local minimum. Once the network has absorbed pair
    noise, moving Q towards the truth first predicts labels two classes on, which never occur.
    The penalty must outweigh that slope, about (noise level) / K, to get Q across.

    If the network is often wrong, the loss does not resist the penalty, which would take Q past
    the truth. So the penalty stops on each column whose diagonal has fallen to the guard's: the
    share of that class's confident rows that carry its label. The true diagonal can be no lower.

    Attributes:
        penalty: The penalty's weight. By default it is 0.7 / K.
        release: The share of the steps after which Q moves. With plateau, Q moves once the loss on
            held-out noisy rows stops falling.
        penalty_kind: What is penalised: trace, or decay (half the sum of Q's squares).
    """

    penalty: float | None = None
    release: float | Literal["plateau"] = 0.15
    penalty_kind: Literal["trace", "decay"] = "trace"

    def __post_init__(self) -> None:
        is_number = isinstance(self.release, numbers.Real) and not isinstance(self.release, bool)
        is_share = is_number and 0 <= float(self.release) <= 1
        if not is_share and self.release != "plateau":
            raise InputError(
                f"The release of learned_q must be a number from 0 to 1, or plateau, not "
                f"{self.release!r}."
            )
        if self.penalty_kind not in ("trace", "decay"):
            raise InputError(
                f"The penalty_kind of learned_q must be trace or decay, not {self.penalty_kind!r}."
            )
        if self.penalty is not None and self.penalty < 0:
            raise InputError(f"{self} needs a penalty of at least 0.")

    def init(self, run: RunInfo) -> _State:
        # Q starts to move after this share of the steps. A string can only be "plateau", with
        # which Q may start sooner.
        share = _LATEST_RELEASE if isinstance(self.release, str) else self.release
        # Rounding to three decimals first keeps float32's error from deciding a tie, as at 37.5.
        fractional_step = jnp.round(share * run.steps, 3)
        release = _Release(
            step=jnp.round(fractional_step).astype(jnp.int32),
            window=jnp.zeros(2),
            best=jnp.float32(jnp.inf),
        )
        return _State(q=jnp.eye(run.classes), release=release, guard=Guard.empty(run.classes))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits = model(batch.x)
        losses = q_loss(logits, batch.labels, state.q)
        logits = jax.lax.stop_gradient(logits)
        q = self._descend(state, batch, jax.nn.softmax(logits))

        release = state.release  # When Q starts to move.
        releases_on_plateau = isinstance(self.release, str)
        if releases_on_plateau:
            # These rows measure the validation loss, and so must not be trained on.
            may_validate = (batch.step < release.step) & ~batch.trusted
            validates = may_validate & (batch.rows % _VALIDATION_EVERY == 0)
            release = _release_on_plateau(release, batch, validates, losses)
            losses = jnp.where(validates, 0, losses)

        # The guard counts a Q of its own on confident rows, and holds some rows out of training to
        # detect memorising. It counts predicted classes at a softness of 0, and posteriors at 1.
        progress = _progress_since(state.release, batch)
        softness = 1 - _fade(progress, _SOFTEN_FROM, _SOFTEN_UNTIL)  # It rises from 0 to 1.
        guard, held_out = state.guard.watch(batch, logits, state.q, softness)
        return jnp.where(held_out, 0, losses), _State(q=q, release=release, guard=guard)

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.q

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """Fits Q again by EM on the untrusted rows. If memorising misleads that, `q` stands."""
        by_em = fit_q(probabilities, labels, q, weights=~trusted)
        return Guard.undrifted(by_em, fallback_q=q)

    def _descend(self, state: _State, batch: Batch, p: Array) -> Array:
        """Returns Q after one step of projected gradient descent, given probabilities [B, K]."""
        q = state.q
        run = batch.run
        untrusted = ~batch.trusted
        progress = _progress_since(state.release, batch)

        # A row's loss is -log (Q p)[y], whose gradient in row y of Q is -p / (Q p)[y].
        likelihood = jnp.sum(q[batch.labels] * p, axis=-1, keepdims=True)  # [B, 1]
        likelihood = jnp.maximum(likelihood, _MIN_LIKELIHOOD)
        row_terms = p / likelihood * untrusted[:, None]  # [B, K], and 0 for a trusted row.
        loss_gradient = -label_counts(batch.labels, row_terms)  # [K, K], summed by label.

        # The penalty is trace(Q), whose gradient is I, or half the sum of squares, with gradient Q.
        penalty_gradient = jnp.eye(run.classes) if self.penalty_kind == "trace" else q
        # [1, K]. A column is penalised only until its diagonal has fallen to the guard's.
        is_penalised = (jnp.diag(q) > jnp.diag(state.guard.q))[None]
        penalty = PENALTY_TIMES_CLASSES / run.classes if self.penalty is None else self.penalty
        # The loss's gradient is a sum over the untrusted rows, so the penalty counts once for each.
        penalty_weight = penalty * is_penalised.astype(float) * untrusted.sum()
        gradient = (loss_gradient + penalty_weight * penalty_gradient) / run.batch_size

        # One row's gradient is at most 1 / (_MIN_LIKELIHOOD * B). At the highest rate, that moves
        # an entry of Q by _MAX_JUMP.
        highest_rate = _MAX_JUMP * _MIN_LIKELIHOOD * run.batch_size
        rate = min(_TRAVEL * run.classes / run.steps, highest_rate)
        faded_rate = rate * _fade(progress, _RATE_FADES_FROM, 1.0)
        is_released = progress >= 0
        stepped_q = project_columns(q - faded_rate * gradient)
        return jnp.where(is_released, stepped_q, q)


def project_columns(matrix: Array) -> Array:
    """Returns the nearest matrix whose columns are probability distributions.

    A CPU uses Michelot's loop, because with hundreds of classes sorting would cost far more than
    the rest of a step. An accelerator uses Optax's projection, which sorts, because there a loop
    of unknown length would wait for the host.
    """
    by_sorting = jax.vmap(optax.projections.projection_simplex, in_axes=1, out_axes=1)
    return jax.lax.platform_dependent(matrix, cpu=_by_michelot, default=by_sorting)


def _by_michelot(matrix: Array) -> Array:
    """Subtracts from each column the threshold that leaves a positive part of sum 1.

    The thresholds rise to their exact values in a few passes (Michelot 1986).
    """

    def has_risen(carry: tuple[Array, Array]) -> Array:
        _, rose = carry
        return rose

    def raise_thresholds(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        thresholds, _ = carry
        # Find the thresholds at which the entries that are now above them would sum to 1.
        is_above = matrix > thresholds
        excess = jnp.sum(matrix, axis=0, where=is_above) - 1
        higher = excess / is_above.sum(0)
        return jnp.maximum(higher, thresholds), jnp.any(higher > thresholds)

    lowest = (matrix.sum(0) - 1) / len(matrix)  # The thresholds if all entries stayed positive.
    rose = jnp.ones((), bool)  # True, so that the loop starts.
    thresholds, _ = jax.lax.while_loop(has_risen, raise_thresholds, (lowest, rose))
    return jnp.maximum(matrix - thresholds, 0)


def _progress_since(release: _Release, batch: Batch) -> Array:
    """Returns the share of the steps after the release that have passed. It is negative before."""
    return (batch.step - release.step) / jnp.maximum(batch.run.steps - release.step, 1)


def _fade(progress: Array, start: float, end: float) -> Array:
    """Returns 1 until `start`, and then falls evenly to 0 at `end`."""
    return jnp.clip((end - progress) / (end - start), 0, 1)


def _release_on_plateau(
    release: _Release, batch: Batch, validates: Array, losses: Array
) -> _Release:
    """Brings the release forward to now if a check finds no new low in the validation loss."""
    batch_loss = jnp.sum(losses, where=validates)
    # The window sums the validation loss, and its rows, since the last check.
    window = release.window + jnp.stack([batch_loss, validates.sum()])
    total_loss, rows = window
    steps_per_check = max(batch.run.steps // _CHECKS, 1)
    is_due = (batch.step + 1) % steps_per_check == 0
    is_check = is_due & (rows > 0)
    loss = total_loss / jnp.maximum(rows, 1)
    has_stalled = is_check & (loss >= release.best)
    return _Release(
        step=jnp.where(has_stalled, jnp.minimum(release.step, batch.step + 1), release.step),
        window=jnp.where(is_check, 0, window),
        best=jnp.where(is_check, jnp.minimum(release.best, loss), release.best),
    )
