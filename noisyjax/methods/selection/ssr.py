"""`ssr`: sample selection and relabelling by neighbours in feature space (Feng et al. 2022)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.seeds import mixup_share
from noisyjax.core.selection import selection_scores
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel


class _State(NamedTuple):
    """The pool holds the last P rows that were trained on, the newest first."""

    pool_features: Array  # [P, D], each of length 1.
    pool_labels: Array  # [P], after relabelling, or -1 where the pool has no row yet.
    labels: Array  # [M], each row's label after relabelling, at its last visit.
    kept: Array  # [M] bool, whether each row was kept at its last visit.


@dataclasses.dataclass(frozen=True)
class Ssr(Method):
    """A row trains if its label wins the vote of its neighbours, in which classes weigh alike.

    First, a row takes the network's class if that has a probability above `relabel_above`. The
    kept rows are blended by mixup, and each class gets the same weight. The neighbours are sought
    among the last `pool` rows, so that a step's cost does not grow with the data.
    """

    neighbours: int = 20
    pool: int = 1024
    relabel_above: float = 0.9
    alpha: float = 4.0

    def __post_init__(self) -> None:
        neighbours_fit_pool = 1 <= self.neighbours <= self.pool
        if not neighbours_fit_pool or min(self.alpha, self.relabel_above) <= 0:
            raise InputError(
                f"{self} needs from 1 to pool neighbours, and a relabel_above and alpha above 0."
            )

    def init(self, run: RunInfo) -> _State:
        pool_size = min(self.pool, run.rows)
        pool_size = max(pool_size, run.batch_size)  # Each step adds a whole batch, which must fit.
        return _State(
            pool_features=jnp.zeros((pool_size, run.features)),
            pool_labels=jnp.full(pool_size, -1),
            labels=run.labels,
            kept=jnp.ones(run.rows, bool),
        )

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits, features = jax.lax.stop_gradient(model.with_features(batch.x, train=False))
        is_confident = jax.nn.softmax(logits).max(-1) > self.relabel_above
        is_relabelled = is_confident & ~batch.trusted
        labels = jnp.where(is_relabelled, logits.argmax(-1), batch.labels)
        labels = labels.astype(state.labels.dtype)
        features /= jnp.linalg.norm(features, axis=-1, keepdims=True) + 1e-12

        # The batch joins the pool of recent rows, and pushes its oldest rows out.
        pool_size = len(state.pool_labels)
        pool_features = jnp.concatenate([features, state.pool_features])[:pool_size]
        pool_labels = jnp.concatenate([labels, state.pool_labels])[:pool_size]
        votes = self._votes(features, pool_features, pool_labels, batch.run.classes)
        one_hot_labels = jax.nn.one_hot(labels, batch.run.classes)
        votes_for_label = (votes * one_hot_labels).sum(-1)
        label_wins = votes_for_label >= votes.max(-1)
        kept = label_wins | batch.trusted

        # Each class's kept rows share a weight of 1, and partners are drawn by those weights.
        kept_per_class = (one_hot_labels * kept[:, None]).sum(0)
        kept_in_own_class = jnp.maximum(kept_per_class, 1)[labels]  # [B]
        weights = kept / kept_in_own_class
        share_key, partner_key = jax.random.split(batch.key)
        share = mixup_share(share_key, self.alpha)
        share = jnp.maximum(share, 1 - share)  # A row outweighs its partner.
        partner = jax.random.choice(partner_key, len(kept), shape=kept.shape, p=weights)

        def blend(rows: Array) -> Array:
            return share * rows + (1 - share) * rows[partner]

        targets = blend(one_hot_labels)
        log_p = jax.nn.log_softmax(model(batch.x, blend=blend))
        losses = -(targets * log_p).sum(-1)
        next_state = _State(
            pool_features=pool_features,
            pool_labels=pool_labels,
            labels=state.labels.at[batch.slots].set(labels),
            kept=state.kept.at[batch.slots].set(kept),
        )
        return losses * weights / (weights.mean() + 1e-12), next_state

    def _votes(
        self, features: Array, pool_features: Array, pool_labels: Array, classes: int
    ) -> Array:
        """Returns each row's votes [B, K], which are its neighbours of each class.

        Each count is divided by that class's rows in the pool, so that classes weigh alike.
        """
        pool_classes = jax.nn.one_hot(pool_labels, classes)  # [P, K]
        is_filled = pool_labels[None] >= 0  # [1, P]. An empty place of the pool has the label -1.
        similarity = jnp.where(is_filled, features @ pool_features.T, -jnp.inf)
        neighbour_count = min(self.neighbours, len(pool_labels))
        _, neighbours = jax.lax.top_k(similarity, neighbour_count)  # Their places in the pool.
        neighbours_per_class = pool_classes[neighbours].sum(1)  # [B, K]
        pool_rows_per_class = pool_classes.sum(0, keepdims=True)  # [1, K]
        return neighbours_per_class / (pool_rows_per_class + 1e-10)

    def metrics(
        self, state: _State, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        return selection_scores(state.kept, state.labels, true_labels)
