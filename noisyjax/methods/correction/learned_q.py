"""`learned_q`: Q moves by projected gradient descent, as in Sukhbaatar and Fergus."""

import dataclasses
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
_TRAVEL = 10.0  # Q's learning rate times the number of steps, per class,
_MAX_JUMP = 0.15  # unless one row could then move an entry by more than this.
_MIN_LIKELIHOOD = 0.01  # In Q's gradient, which is otherwise unbounded near a zero of Q.

# Shares of the steps after the release.
_ADAPTS = (0.15, 0.4)  # Over these, the guard's counts turn from hard to soft.
_RATE_FADES = (0.5, 1.0)

# With release="plateau":
_VALIDATION_EVERY = 10  # One noisy row in so many is kept from training until the release.
_CHECKS = 20  # The validation loss is compared so many times in a run,
_LATEST = 0.5  # and Q is released after this share of the steps if the loss still falls.


class _Release(NamedTuple):
    step: Array  # [], when Q starts to move.
    window: Array  # [2], the validation loss and rows summed since the last check.
    best: Array  # [], the lowest validation loss at any check.


class _State(NamedTuple):
    q: Array  # [K, K]
    release: _Release
    guard: Guard


@dataclasses.dataclass(frozen=True)
class LearnedQ(Method):
    """Q is held at the identity, then released under a penalty.

    Under lopsided noise the identity is a local minimum. Once the network has absorbed pair
    noise, moving Q towards the truth first predicts labels two classes on, which never occur.
    The penalty must outweigh that slope, about (noise level) / K, to get Q across.

    A network that errs often never pushes back, so the penalty would take Q past the truth. So
    it stops on each column whose diagonal has fallen to the share of that class's
    confident rows that carry its label, since the true diagonal can be no lower.
    """

    penalty: float | None = None
    release: float | Literal["plateau"] = 0.15
    penalty_kind: Literal["trace", "decay"] = "trace"

    def __post_init__(self) -> None:
        timed = not isinstance(self.release, str) and 0 <= self.release <= 1
        if not timed and self.release != "plateau":
            raise InputError(f"{self} needs a release from 0 to 1, or plateau.")
        if (self.penalty or 0) < 0 or self.penalty_kind not in ("trace", "decay"):
            raise InputError(f"{self} needs a penalty of at least 0, of the kind trace or decay.")

    def init(self, run: RunInfo) -> _State:
        share = _LATEST if isinstance(self.release, str) else self.release
        step = jnp.round(jnp.round(share * run.steps, 3)).astype(jnp.int32)  # Past float32's error.
        release = _Release(step, jnp.zeros(2), jnp.float32(jnp.inf))
        return _State(jnp.eye(run.classes), release, Guard.empty(run.classes))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits, release = model(batch.x), state.release
        losses = q_loss(logits, batch.labels, state.q)
        q = self._descend(state, batch, jax.nn.softmax(jax.lax.stop_gradient(logits)))
        if isinstance(self.release, str):
            # These rows measure the validation loss, and so must not be trained on.
            held = (
                (batch.step < release.step) & ~batch.trusted & (batch.rows % _VALIDATION_EVERY == 0)
            )
            release, losses = _watch(release, batch, held, losses), jnp.where(held, 0, losses)
        softness = 1 - _fade(_since(state.release, batch), *_ADAPTS)
        guard, held = state.guard.watch(batch, jax.lax.stop_gradient(logits), state.q, softness)
        return jnp.where(held, 0, losses), _State(q, release, guard)

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.q

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        return Guard.undrifted(fit_q(probabilities, labels, q, ~trusted), q)

    def _descend(self, state: _State, batch: Batch, p: Array) -> Array:
        (q, release, guard), run, noisy = state, batch.run, ~batch.trusted
        since = _since(release, batch)
        likelihood = jnp.maximum(jnp.sum(q[batch.labels] * p, -1, keepdims=True), _MIN_LIKELIHOOD)
        misfit = -label_counts(batch.labels, p / likelihood * noisy[:, None])
        size = jnp.eye(len(q)) if self.penalty_kind == "trace" else q
        kept = (jnp.diag(q) > jnp.diag(guard.q))[None]
        penalty = PENALTY_TIMES_CLASSES / len(q) if self.penalty is None else self.penalty
        gradient = (misfit + penalty * kept * noisy.sum() * size) / run.batch_size

        safe = _MAX_JUMP * _MIN_LIKELIHOOD * run.batch_size
        rate = min(_TRAVEL * run.classes / run.steps, safe) * _fade(since, *_RATE_FADES)
        return jnp.where(since >= 0, project_columns(q - rate * gradient), q)


def project_columns(matrix: Array) -> Array:
    """The nearest matrix whose columns lie on the simplex.

    Optax's projection sorts, which on a CPU with hundreds of classes costs far more than the rest
    of a step. On an accelerator, a loop of unknown length would wait for the host.
    """
    by_sorting = jax.vmap(optax.projections.projection_simplex, 1, 1)
    return jax.lax.platform_dependent(matrix, cpu=_by_michelot, default=by_sorting)


def _by_michelot(matrix: Array) -> Array:
    """Each column's threshold rises to its exact value in a few passes (Michelot 1986)."""

    def rise(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        threshold, _ = carry
        above = matrix > threshold
        higher = (jnp.sum(matrix, 0, where=above) - 1) / above.sum(0)
        return jnp.maximum(higher, threshold), jnp.any(higher > threshold)

    start = (matrix.sum(0) - 1) / len(matrix), jnp.array(True)
    threshold, _ = jax.lax.while_loop(lambda carry: carry[1], rise, start)
    return jnp.maximum(matrix - threshold, 0)


def _since(release: _Release, batch: Batch) -> Array:
    """The share of the steps after the release that have passed. It is negative before."""
    return (batch.step - release.step) / jnp.maximum(batch.run.steps - release.step, 1)


def _fade(progress: Array, start: float, end: float) -> Array:
    """1 until `start`, then falling evenly to 0 at `end`."""
    return jnp.clip((end - progress) / (end - start), 0, 1)


def _watch(release: _Release, batch: Batch, rows: Array, losses: Array) -> _Release:
    """Brings the release forward to now if a check finds no new low in the validation loss."""
    window = release.window + jnp.stack([jnp.sum(losses, where=rows), rows.sum()])
    check = ((batch.step + 1) % max(batch.run.steps // _CHECKS, 1) == 0) & (window[1] > 0)
    loss = window[0] / jnp.maximum(window[1], 1)
    stalled = check & (loss >= release.best)
    return _Release(
        step=jnp.where(stalled, jnp.minimum(release.step, batch.step + 1), release.step),
        window=jnp.where(check, 0, window),
        best=jnp.where(check, jnp.minimum(release.best, loss), release.best),
    )
