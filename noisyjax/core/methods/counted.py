"""`counted_q`: Q from running counts. It needs no penalty, no clean rows and no noise rate."""

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import fit_q, label_counts, posterior, shrunk
from noisyjax.core.methods.base import Batch, Belief, NoiseLayer, Setting

# Shares of the training steps.
_RELEASE = 0.2  # Until then the loss uses the identity.
_SOFTEN = 0.7  # Until then a row counts for its predicted class, and then for its posterior.
_MEMORY = 0.05  # How long a count lasts,
_ROWS_PER_CLASS = 100  # unless that would leave fewer rows than this behind a column of Q.

# The network's own mistakes make the counts flatter than the true Q, and a Q that is too flat
# drives classes to merge. So this share of the identity is mixed in, fading out by _SOFTEN.
_ANCHOR = 0.15


class CountedQ(NoiseLayer):
    """The memory is a decaying table of counts, [K, K], of (label, believed true class).

    A plainly trained network absorbs the noise into its probabilities, but its top class is
    still the true one. So hard counts find Q, and online EM then refines it.
    """

    refits_q = True

    def init(self, setting: Setting, q: Array) -> Belief:
        return Belief(q, jnp.zeros_like(q))

    def update(self, setting: Setting, belief: Belief, batch: Batch, logits: Array) -> Belief:
        progress = (batch.step + 1) / setting.steps
        hard = jax.nn.one_hot(logits.argmax(-1), setting.classes)
        soft = posterior(jax.nn.softmax(logits), batch.labels, belief.q)
        votes = jnp.where(progress < _SOFTEN, hard, soft) * batch.noisy[:, None]

        enough = _ROWS_PER_CLASS * setting.classes / setting.batch_size
        lifetime = max(_MEMORY * setting.steps, enough, 1)
        counts = (1 - 1 / lifetime) * belief.memory + label_counts(batch.labels, votes)

        fading = _ANCHOR * jnp.maximum(_SOFTEN - progress, 0) / (_SOFTEN - _RELEASE)
        anchor = jnp.where(progress < _RELEASE, 1, fading)
        return Belief(anchor * jnp.eye(setting.classes) + (1 - anchor) * shrunk(counts), counts)

    def finish(self, belief: Belief, probabilities: Array, labels: Array, noisy: Array) -> Array:
        return fit_q(probabilities, labels, belief.q, noisy)
