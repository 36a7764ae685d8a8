"""`known_q`: forward correction with the true transition matrix."""

from jax import Array

from noisyjax.core.losses import q_loss
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel


class KnownQ(Method):
    """Q is fixed at the truth. It shows what an estimate of Q could at best achieve."""

    oracle = True

    def init(self, run: RunInfo) -> Array:
        return run.true_q

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        q = state
        return q_loss(model(batch.x), batch.labels, q), state

    def transition_matrix(self, state: Array, params: object) -> Array:
        return state
