"""`reweight`: weights for the rows from a look-ahead step on clean ones (Ren et al. 2018)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.selection import selection_scores
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel


@dataclasses.dataclass(frozen=True)
class Reweight(Method):
    """A row counts as far as a step on it would lower the loss of a batch of trusted rows.

    The state says which rows had any weight at their last visit.
    """

    def init(self, run: RunInfo) -> Array:
        return jnp.ones(run.rows, bool)

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        weights, clean = jax.lax.stop_gradient(model.weights), batch.clean

        def loss_ahead(shares: Array) -> Array:
            step = jax.grad(lambda w: shares @ self.loss(model(batch.x, weights=w), batch.labels))
            ahead = jax.tree.map(jnp.subtract, weights, step(weights))
            return self.loss(model(clean.x, weights=ahead), clean.labels).mean()

        gains = jnp.maximum(-jax.grad(loss_ahead)(jnp.zeros(len(batch.x))), 0) * ~batch.trusted
        shares = gains * (~batch.trusted).sum() / jnp.where(gains.any(), gains.sum(), 1)
        kept = state.at[batch.slots].set((gains > 0) | batch.trusted)
        return shares * self.loss(model(batch.x), batch.labels), kept

    def metrics(
        self, state: Array, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        return selection_scores(state, run.labels, true_labels)
