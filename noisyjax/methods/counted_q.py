"""`counted_q`: Q from running counts. It needs no penalty, no clean rows and no noise rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import fit_q, posterior, shrunk_q
from noisyjax.core.losses import q_loss
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

# Shares of the training steps.
_RELEASE = 0.2  # Until then the loss uses the identity.
_SOFTEN = 0.7  # Until then a row counts for its predicted class, and then for its posterior.
_MEMORY = 0.05  # How long a count lasts,
_ROWS_PER_CLASS = 100  # unless that would leave fewer rows than this behind a column of Q.

# The network's own mistakes make the counts flatter than the true Q, and a Q that is too flat
# drives classes to merge. So this share of the identity is mixed in, fading out by _SOFTEN.
_ANCHOR = 0.15


class _State(NamedTuple):
    q: Array  # [K, K]
    counts: Array  # [K, K], decaying, of (label, believed true class).


class CountedQ(Method):
    """Forward correction, with a transition matrix that is counted as training goes.

    A plainly trained network absorbs the noise into its probabilities, but its top class is
    still the true one. So hard counts find Q, and online EM then refines it.
    """

    def init(self, run: RunInfo) -> _State:
        return _State(jnp.eye(run.classes), jnp.zeros((run.classes, run.classes)))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits = model(batch.x)
        counted = _count(state, batch, jax.lax.stop_gradient(logits))
        return q_loss(logits, batch.labels, state.q), counted

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.q

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        return fit_q(probabilities, labels, q, ~trusted)


def _count(state: _State, batch: Batch, logits: Array) -> _State:
    run, progress = batch.run, (batch.step + 1) / batch.run.steps
    hard = jax.nn.one_hot(logits.argmax(-1), run.classes)
    soft = posterior(jax.nn.softmax(logits), batch.labels, state.q)
    votes = jnp.where(progress < _SOFTEN, hard, soft) * ~batch.trusted[:, None]

    lifetime = max(_MEMORY * run.steps, _ROWS_PER_CLASS * run.classes / run.batch_size, 1)
    new = jax.ops.segment_sum(votes, batch.labels, run.classes)
    counts = (1 - 1 / lifetime) * state.counts + new

    fading = _ANCHOR * jnp.maximum(_SOFTEN - progress, 0) / (_SOFTEN - _RELEASE)
    anchor = jnp.where(progress < _RELEASE, 1, fading)
    return _State(anchor * jnp.eye(run.classes) + (1 - anchor) * shrunk_q(counts), counts)
