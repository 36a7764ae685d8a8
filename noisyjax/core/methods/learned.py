"""`learned_q`: Q moves by projected gradient descent, as in Sukhbaatar and Fergus."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import fit_q, label_counts
from noisyjax.core.losses import q_loss
from noisyjax.core.methods.base import Batch, Belief, NoiseLayer, Setting

_TRAVEL = 10.0  # Q's learning rate times the number of steps, per class,
_MAX_JUMP = 0.15  # unless one row could then move an entry by more than this.
_MIN_LIKELIHOOD = 0.01  # In Q's gradient, which is otherwise unbounded near a zero of Q.
_PENALTY_KEPT = 0.2  # With none, the network takes the noise back and Q drifts to the identity.

# Shares of the steps after the release.
_PENALTY_FADES = (0.15, 0.4)
_RATE_FADES = (0.5, 1.0)

# With release="plateau":
_VALIDATION_EVERY = 10  # One noisy row in so many is kept from training until the release.
_CHECKS = 20  # The validation loss is compared so many times in a run,
_LATEST = 0.5  # and Q is released after this share of the steps if the loss still falls.


class _Release(NamedTuple):
    step: Array  # [], when Q starts to move.
    window: Array  # [2], the validation loss and rows summed since the last check.
    best: Array  # [], the lowest validation loss at any check.


class LearnedQ(NoiseLayer):
    """Q is held at the identity, then released under a penalty that fades.

    Under lopsided noise the identity is a local minimum. Once the network has absorbed pair
    noise, moving Q towards the truth first predicts labels two classes on, which never occur.
    The penalty must outweigh that slope, about (noise level) / K, to get Q across; then most of
    it must go, or it biases Q.
    """

    knobs = ("penalty",)
    refits_q = True

    def init(self, setting: Setting, q: Array) -> Belief:
        release = setting.training.release
        step = round((_LATEST if release == "plateau" else release) * setting.steps)
        return Belief(q, _Release(jnp.int32(step), jnp.zeros(2), jnp.float32(jnp.inf)))

    def loss(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Array:
        losses = q_loss(logits, batch.labels, belief.q)
        return jnp.where(_validating(setting, belief.memory, batch), 0, losses)

    def update(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Belief:
        q, release = belief
        since = (batch.step - release.step) / jnp.maximum(setting.steps - release.step, 1)
        p = jax.nn.softmax(logits)
        likelihood = jnp.maximum(jnp.sum(q[batch.labels] * p, -1, keepdims=True), _MIN_LIKELIHOOD)
        misfit = -label_counts(batch.labels, p / likelihood * batch.noisy[:, None])
        size = jnp.eye(len(q)) if setting.training.penalty_kind == "trace" else q
        kept = jnp.maximum(_fade(since, *_PENALTY_FADES), _PENALTY_KEPT)
        strength = batch.knobs.penalty * kept * batch.noisy.sum()
        gradient = (misfit + strength * size) / setting.batch_size

        safe = _MAX_JUMP * _MIN_LIKELIHOOD * setting.batch_size
        rate = min(_TRAVEL * setting.classes / setting.steps, safe) * _fade(since, *_RATE_FADES)
        moved = project_columns(q - rate * gradient)
        if setting.training.release == "plateau":
            release = _watch(setting, release, batch, q_loss(logits, batch.labels, q))
        return Belief(jnp.where(since >= 0, moved, q), release)

    def finish(self, belief: Belief, probabilities: Array, labels: Array, noisy: Array) -> Array:
        return fit_q(probabilities, labels, belief.q, noisy)


def project_columns(matrix: Array) -> Array:
    """The nearest matrix whose columns lie on the simplex, by Michelot's method (1986).

    Each column's threshold rises to its exact value in a few passes. Optax's projection sorts,
    which with hundreds of classes costs far more than the rest of a step.
    """

    def rise(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        threshold, _ = carry
        above = matrix > threshold
        higher = (jnp.sum(matrix, 0, where=above) - 1) / above.sum(0)
        return jnp.maximum(higher, threshold), jnp.any(higher > threshold)

    start = (matrix.sum(0) - 1) / len(matrix), jnp.array(True)
    threshold, _ = jax.lax.while_loop(lambda carry: carry[1], rise, start)
    return jnp.maximum(matrix - threshold, 0)


def _fade(progress: Array, start: float, end: float) -> Array:
    """1 until `start`, then falling evenly to 0 at `end`."""
    return jnp.clip((end - progress) / (end - start), 0, 1)


def _validating(setting: Setting, release: _Release, batch: Batch) -> Array:
    """[B] bool: the rows that measure the validation loss, and so must not be trained on."""
    waiting = (setting.training.release == "plateau") & (batch.step < release.step)
    return waiting & batch.noisy & (batch.positions % _VALIDATION_EVERY == 0)


def _watch(setting: Setting, release: _Release, batch: Batch, losses: Array) -> _Release:
    """Brings the release forward to now if a check finds no new low in the validation loss."""
    rows = _validating(setting, release, batch)
    window = release.window + jnp.stack([jnp.sum(losses, where=rows), rows.sum()])
    check = ((batch.step + 1) % max(setting.steps // _CHECKS, 1) == 0) & (window[1] > 0)
    loss = window[0] / jnp.maximum(window[1], 1)
    stalled = check & (loss >= release.best)
    return _Release(
        step=jnp.where(stalled, jnp.minimum(release.step, batch.step + 1), release.step),
        window=jnp.where(check, 0, window),
        best=jnp.where(check, jnp.minimum(release.best, loss), release.best),
    )
