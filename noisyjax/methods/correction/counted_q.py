"""`counted_q`: Q from running counts. It needs no penalty, no clean rows and no noise rate."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import fit_q, label_counts, posterior, shrunk_q
from noisyjax.core.losses import q_loss
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel
from noisyjax.methods.guard import Guard

# Shares of the training steps.
_RELEASE = 0.2  # Until then, at the latest, the loss uses the identity.
_SOFTEN = 0.7  # Until then a row counts for its predicted class, and then for its posterior.
_ADAPTS = (0.35, 0.55)  # Over these, the guard's counts turn from hard to soft.
_MEMORY = 0.05  # How long a count lasts,
_ROWS_PER_CLASS = 100  # unless that would leave fewer rows than this behind a column of Q.

# The network's own mistakes make the counts flatter than the true Q, and a Q that is too flat
# drives classes to merge. So this share of the identity is mixed in, fading out by _SOFTEN.
# Confident rows have fewer mistakes, so the guard needs half of it.
_ANCHOR = 0.15

# How often a class is predicted, as a share of how often it is the label.
_LOST = 0.05  # Under this, another class has taken over its rows.
_REGAINED = 0.6  # Q then admits less noise into its label, until it is back at this.


class _State(NamedTuple):
    q: Array  # [K, K]
    counts: Array  # [K, K], decaying, of (label, believed true class).
    guard: Any = None
    lost: Any = None  # [K] bool, the classes that have been lost since the release.


@dataclasses.dataclass(frozen=True)
class RunningQ(Method):
    """Forward correction, with a transition matrix that is counted as training goes.

    A plainly trained network absorbs the noise into its probabilities, but its top class is
    still the true one. So hard counts find Q, and online EM then refines it. That is enough for a
    network that cannot memorise its labels, such as the audit's, whose inputs are jittered.
    """

    def init(self, run: RunInfo) -> _State:
        return _State(jnp.eye(run.classes), jnp.zeros((run.classes, run.classes)))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits, progress = model(batch.x), (batch.step + 1) / batch.run.steps
        counts = _count(state, batch, jax.lax.stop_gradient(logits), progress)
        q = _anchored(shrunk_q(counts), progress, progress >= _RELEASE, _ANCHOR)
        return q_loss(logits, batch.labels, state.q), _State(q, counts)

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.q


@dataclasses.dataclass(frozen=True)
class CountedQ(RunningQ):
    """`RunningQ` for a network that may memorise.

    Q is released as soon as memorising starts, and is counted on confident rows wherever EM would
    be misled. A class that merges into another is split off again.
    """

    def init(self, run: RunInfo) -> _State:
        guard, lost = Guard.empty(run.classes), jnp.zeros(run.classes, bool)
        return super().init(run)._replace(guard=guard, lost=lost)

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits, progress = model(batch.x), (batch.step + 1) / batch.run.steps
        losses, logits = q_loss(logits, batch.labels, state.q), jax.lax.stop_gradient(logits)
        counts = _count(state, batch, logits, progress)
        softness = jnp.clip((progress - _ADAPTS[0]) / (_ADAPTS[1] - _ADAPTS[0]), 0, 1)
        guard, held = state.guard.watch(batch, logits, state.q, softness)
        released = (progress >= _RELEASE) | guard.memorised
        predicted = (counts.sum(0) + 1) / (counts.sum(1) + 1)
        lost = state.lost | (released & (predicted < _LOST))
        revived = _with_less_noise(guard.q, jnp.where(lost, predicted / _REGAINED, 1))
        q = jnp.where(progress < _SOFTEN, revived, Guard.undrifted(shrunk_q(counts), guard.q))
        q = _anchored(q, progress, released, _ANCHOR / 2 * ~guard.memorised)
        return jnp.where(held, 0, losses), _State(q, counts, guard, lost)

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        return Guard.undrifted(fit_q(probabilities, labels, q, ~trusted), q)


def _count(state: _State, batch: Batch, logits: Array, progress: Array) -> Array:
    run = batch.run
    hard = jax.nn.one_hot(logits.argmax(-1), run.classes)
    soft = posterior(jax.nn.softmax(logits), batch.labels, state.q)
    votes = jnp.where(progress < _SOFTEN, hard, soft) * ~batch.trusted[:, None]
    lifetime = max(_MEMORY * run.steps, _ROWS_PER_CLASS * run.classes / run.batch_size, 1)
    return (1 - 1 / lifetime) * state.counts + label_counts(batch.labels, votes)


def _anchored(q: Array, progress: Array, released: Array, share: Array | float) -> Array:
    fading = share * jnp.maximum(_SOFTEN - progress, 0) / (_SOFTEN - _RELEASE)
    anchor = jnp.where(released, fading, 1)
    return anchor * jnp.eye(len(q)) + (1 - anchor) * q


def _with_less_noise(q: Array, kept: Array) -> Array:
    """Q with only the share `kept` [K] of the noise into each label. The rest stays in its class.

    The network can then explain such a label only by predicting that class.
    """
    removed = q * (1 - jnp.eye(len(q))) * jnp.maximum(1 - kept, 0)[:, None]
    return q - removed + jnp.diag(removed.sum(0))
