"""`mixup`: training on blends of two rows and of their labels (Zhang et al. 2018)."""

import dataclasses
from typing import Any

import jax
from jax import Array

from noisyjax.core.seeds import mixup_share
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, TrainingModel


@dataclasses.dataclass(frozen=True)
class Mixup(Method):
    """Each batch is blended with a shuffle of itself, by one share from Beta(alpha, alpha)."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        if self.alpha <= 0:
            raise InputError(f"{self} needs an alpha above 0.")

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        share_key, partner_key = jax.random.split(batch.key)
        share = mixup_share(share_key, self.alpha)
        partner = jax.random.permutation(partner_key, len(batch.x))

        def blend(rows: Array) -> Array:
            return share * rows + (1 - share) * rows[partner]

        logits = model(batch.x, blend=blend)
        partner_labels = batch.labels[partner]
        row_losses = self.loss(logits, batch.labels)
        partner_losses = self.loss(logits, partner_labels)
        return share * row_losses + (1 - share) * partner_losses, state
