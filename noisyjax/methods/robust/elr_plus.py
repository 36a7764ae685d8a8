"""`elr_plus`: ELR with two networks, averaged weights and mixup (Liu et al. 2020)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.losses import elr_loss
from noisyjax.core.seeds import mixup_share
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

_RAMP = 0.5  # The averaging builds up over this share of the run, as the authors' does on CIFAR-10.


class _State(NamedTuple):
    targets: Array  # [2, M, K], each row's running mean of p under the other network's average.
    averages: Any = None  # The running means of both networks' weights.


@dataclasses.dataclass(frozen=True)
class ElrPlus(Method):
    """Each network trains on blended rows, towards what the other's averaged weights predict.

    Attributes:
        weight: The strength of the pull towards the targets, as in `Elr`.
        momentum: The weight of a row's earlier visits in its target.
        averaging: The weight of the earlier steps in the running mean of a network's weights.
        alpha: A blend's share is drawn from Beta(alpha, alpha).
    """

    weight: float = 3.0
    momentum: float = 0.7
    averaging: float = 0.997
    alpha: float = 1.0
    networks = 2

    def __post_init__(self) -> None:
        are_shares = 0 <= self.momentum < 1 and 0 <= self.averaging < 1
        if self.weight < 0 or self.alpha <= 0 or not are_shares:
            raise InputError(
                f"{self} needs a weight of at least 0, an alpha above 0, and a momentum and an "
                "averaging from 0 to under 1."
            )

    def init(self, run: RunInfo) -> _State:
        return _State(targets=jnp.zeros((2, run.rows, run.classes)))

    def init_from_weights(self, state: _State, weights: Any) -> _State:
        return state._replace(averages=weights)

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        # Update the running mean of each network's weights. Its memory is short at first.
        ramp_left = jnp.maximum(1 - batch.step / (_RAMP * batch.run.steps), 0)  # From 1 to 0.
        ramp = jnp.exp(-5 * ramp_left**2)  # From e^-5 to 1.
        averaging = self.averaging * ramp
        weights = jax.lax.stop_gradient(model.weights)
        averages = optax.incremental_update(weights, state.averages, step_size=1 - averaging)

        def predict_with_average(network: int) -> Array:
            return jax.nn.softmax(model(batch.x, network, weights=averages[network]))

        # Each network's targets come from the other network. Both arrays are [2, B, K].
        predictions = jnp.stack([predict_with_average(1), predict_with_average(0)])
        targets = self.momentum * state.targets[:, batch.rows] + (1 - self.momentum) * predictions

        def losses_of(network: int, key: Array) -> Array:
            share_key, partner_key = jax.random.split(key)
            share = mixup_share(share_key, self.alpha)
            share = jnp.maximum(share, 1 - share)  # A row outweighs its partner.
            partner = jax.random.permutation(partner_key, len(batch.x))

            def blend(rows: Array) -> Array:
                return share * rows + (1 - share) * rows[partner]

            logits = model(batch.x, network, blend=blend)
            blended_targets = blend(targets[network])
            partner_labels = batch.labels[partner]
            row_losses = elr_loss(logits, batch.labels, blended_targets, self.weight)
            partner_losses = elr_loss(logits, partner_labels, blended_targets, self.weight)
            return share * row_losses + (1 - share) * partner_losses

        first_key, second_key = jax.random.split(batch.key)
        losses = jnp.stack([losses_of(0, first_key), losses_of(1, second_key)])
        all_targets = state.targets.at[:, batch.slots].set(targets)
        return losses, _State(targets=all_targets, averages=averages)
