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

# These five are shares of the run.
_USE_Q_FROM = 0.2  # The loss uses the identity until then, unless memorising begins sooner.
_EM_FROM = 0.7  # Until then a row counts for its predicted class, and then for its posterior.
_SOFTEN_FROM = 0.35  # Between these two, the `softness` of `Guard.watch` rises from 0 to 1.
_SOFTEN_UNTIL = 0.55
_MEMORY = 0.05  # How long a count lasts.
_ROWS_PER_CLASS = 100  # A count lasts longer if a column of Q would rest on fewer rows than this.

# The network's own mistakes make the counts flatter than the true Q, and a Q that is too flat
# drives classes to merge. So this share of the identity is mixed in, and fades out by _EM_FROM.
# The guard's confident rows have fewer mistakes, so its Q needs only half as much.
_IDENTITY_SHARE = 0.15

# These two are how often a class is predicted, as a share of how often it is the label.
_LOST = 0.05  # Under this the class is lost: another class has taken over its rows.
_REGAINED = 0.6  # Q admits less noise into a lost class's label while it is under this.


class _State(NamedTuple):
    q: Array  # [K, K]
    counts: Array  # [K, K], fading counts of (label, probable true class).
    guard: Any = None  # Only `CountedQ` has this field and the next.
    lost: Any = None  # [K] bool, the classes that have been lost since Q came into use.


@dataclasses.dataclass(frozen=True)
class RunningQ(Method):
    """Forward correction, with a transition matrix that is counted as training goes.

    A plainly trained network absorbs the noise into its probabilities, but its top class is
    still the true one. So hard counts find Q, and online EM then refines it. That is enough for a
    network that cannot memorise its labels, such as the audit's, whose inputs are jittered.
    """

    def init(self, run: RunInfo) -> _State:
        return _State(q=jnp.eye(run.classes), counts=jnp.zeros((run.classes, run.classes)))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits = model(batch.x)
        progress = (batch.step + 1) / batch.run.steps
        counts = _count_batch(state, batch, jax.lax.stop_gradient(logits), progress)
        counted_q = shrunk_q(counts)
        q_is_ready = progress >= _USE_Q_FROM
        next_q = _mixed_with_identity(counted_q, progress, q_is_ready, _IDENTITY_SHARE)
        return q_loss(logits, batch.labels, state.q), _State(q=next_q, counts=counts)

    def transition_matrix(self, state: _State, params: object) -> Array:
        return state.q


@dataclasses.dataclass(frozen=True)
class CountedQ(RunningQ):
    """`RunningQ` for a network that may memorise.

    Q comes into use as soon as memorising starts, and is counted on confident rows wherever EM
    would be misled. A class that merges into another is split off again.
    """

    def init(self, run: RunInfo) -> _State:
        state = super().init(run)
        return state._replace(guard=Guard.empty(run.classes), lost=jnp.zeros(run.classes, bool))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits = model(batch.x)
        progress = (batch.step + 1) / batch.run.steps
        losses = q_loss(logits, batch.labels, state.q)

        logits = jax.lax.stop_gradient(logits)
        counts = _count_batch(state, batch, logits, progress)

        # The guard counts a Q of its own on confident rows, and holds some rows out of training to
        # detect memorising. It counts predicted classes at a softness of 0, and posteriors at 1.
        softness = jnp.clip((progress - _SOFTEN_FROM) / (_SOFTEN_UNTIL - _SOFTEN_FROM), 0, 1)
        guard, held_out = state.guard.watch(batch, logits, state.q, softness)
        q_is_ready = (progress >= _USE_Q_FROM) | guard.memorised

        times_predicted = counts.sum(0) + 1  # [K]. The added 1 keeps the ratio finite.
        times_labelled = counts.sum(1) + 1
        predictions_per_label = times_predicted / times_labelled
        # A class is lost once it is hardly ever predicted, because another has taken its rows.
        lost = state.lost | (q_is_ready & (predictions_per_label < _LOST))

        # Early in the run Q is the guard's, but allows less noise into a lost class's label, until
        # that class is predicted again. Later Q rests on the counts of all untrusted rows, unless
        # memorising has made those drift towards the identity.
        early_q = guard.q
        kept_noise = jnp.where(lost, predictions_per_label / _REGAINED, 1)
        early_q = _with_less_noise(early_q, kept_noise)
        late_q = Guard.undrifted(shrunk_q(counts), fallback_q=guard.q)
        q = jnp.where(progress < _EM_FROM, early_q, late_q)

        still_learning = (~guard.memorised).astype(float)  # 1 until memorising begins, then 0.
        identity_share = _IDENTITY_SHARE / 2 * still_learning  # The guard's Q needs only half.
        q = _mixed_with_identity(q, progress, q_is_ready, identity_share)
        return jnp.where(held_out, 0, losses), _State(q=q, counts=counts, guard=guard, lost=lost)

    def refit(self, q: Array, probabilities: Array, labels: Array, trusted: Array) -> Array:
        """Fits Q again by EM on the untrusted rows. If memorising misleads that, `q` stands."""
        by_em = fit_q(probabilities, labels, q, weights=~trusted)
        return Guard.undrifted(by_em, fallback_q=q)


def _count_batch(state: _State, batch: Batch, logits: Array, progress: Array) -> Array:
    """Returns the state's counts, faded by one step, plus those of the batch's untrusted rows."""
    run = batch.run
    hard_classes = jax.nn.one_hot(logits.argmax(-1), run.classes)
    soft_classes = posterior(jax.nn.softmax(logits), batch.labels, state.q)
    true_classes = jnp.where(progress < _EM_FROM, hard_classes, soft_classes)
    row_weights = (~batch.trusted[:, None]).astype(float)  # A trusted row does not count.
    steps_for_enough_rows = _ROWS_PER_CLASS * run.classes / run.batch_size
    memory_steps = max(_MEMORY * run.steps, steps_for_enough_rows, 1)
    faded_counts = (1 - 1 / memory_steps) * state.counts
    return faded_counts + label_counts(batch.labels, true_classes * row_weights)


def _mixed_with_identity(
    q: Array, progress: Array, q_is_ready: Array, share: Array | float
) -> Array:
    """Returns the identity until Q is ready, and then Q with a fading share of the identity."""
    # The identity's share falls evenly from `share` at _USE_Q_FROM to 0 at _EM_FROM.
    fading_share = share * jnp.maximum(_EM_FROM - progress, 0) / (_EM_FROM - _USE_Q_FROM)
    identity_share = jnp.where(q_is_ready, fading_share, 1)
    return identity_share * jnp.eye(len(q)) + (1 - identity_share) * q


def _with_less_noise(q: Array, kept: Array) -> Array:
    """Keeps the share `kept` [K] of the noise into each label, and puts the rest on the diagonal.

    A share above 1 counts as 1. With less noise into a label, the network can explain that label
    only by predicting its class.
    """
    noise = q * (1 - jnp.eye(len(q)))
    removed = noise * jnp.maximum(1 - kept, 0)[:, None]
    return q - removed + jnp.diag(removed.sum(0))
