"""`reweight`: weights for the rows from a look-ahead step on clean ones (Ren et al. 2018)."""

import dataclasses
from typing import Any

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
        """Returns [M] bool: whether each row had any weight at its last visit."""
        return jnp.ones(run.rows, bool)

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        network_weights = jax.lax.stop_gradient(model.weights)
        clean = batch.clean

        def clean_loss_after_step(row_weights: Array) -> Array:
            """Returns the trusted batch's loss after a gradient step on rows of these weights."""

            def weighted_loss(weights: Any) -> Array:
                logits = model(batch.x, weights=weights)
                return row_weights @ self.loss(logits, batch.labels)

            gradient = jax.grad(weighted_loss)(network_weights)
            stepped_weights = jax.tree.map(jnp.subtract, network_weights, gradient)
            clean_logits = model(clean.x, weights=stepped_weights)
            return self.loss(clean_logits, clean.labels).mean()

        # A row's gain is how fast the trusted loss falls as that row's weight rises from 0.
        slopes = jax.grad(clean_loss_after_step)(jnp.zeros(len(batch.x)))
        gains = jnp.where(batch.trusted, 0, jnp.maximum(-slopes, 0))
        total_gain = jnp.where(gains.any(), gains.sum(), 1)  # The 1 avoids dividing 0 by 0.
        # The rows' weights are the gains, scaled to a mean of 1 over the untrusted rows.
        untrusted_count = (~batch.trusted).sum()
        row_weights = gains * untrusted_count / total_gain

        kept = state.at[batch.slots].set((gains > 0) | batch.trusted)
        return row_weights * self.loss(model(batch.x), batch.labels), kept

    def metrics(
        self, state: Array, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        return selection_scores(state, run.labels, true_labels)
