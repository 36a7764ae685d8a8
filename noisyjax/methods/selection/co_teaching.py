"""`co_teaching`: two networks that choose each other's rows (Han et al. 2018)."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.selection import selection_scores
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

_LONGEST_RAMP = 0.05  # As a share of the run. The paper's ramp takes 10 of its 200 epochs.

# These three apply to forget_rate="estimated".
_HELD_OUT_ROWS = 1000
_LEAST_SPACING = 10  # At most one row in so many is held out.
_REMEMBERED_ROWS = 200  # The estimate is a running mean over about so many rows.


class _State(NamedTuple):
    rate: Array  # [], the share of the rows to drop once the ramp has ended.
    kept: Array  # [2, M] bool, whether each network kept each row at its last visit.


@dataclasses.dataclass(frozen=True)
class CoTeaching(Method):
    """Each network trains on the rows of the batch that have the smallest loss under the other.

    The share that is dropped rises to `forget_rate` over `ramp_epochs`. That rate is a number,
    "oracle" for the true noise rate, or "estimated". For the estimate, about a thousand
    rows never train, since a network would come to agree with them. The estimate is how often
    the networks contradict those labels, among the half of a batch of which they are surest.
    """

    forget_rate: float | Literal["estimated", "oracle"] = "estimated"
    ramp_epochs: float = 10.0
    networks = 2

    def __post_init__(self) -> None:
        if isinstance(self.forget_rate, str):
            is_valid_rate = self.forget_rate in ("estimated", "oracle")
        else:
            is_valid_rate = 0 <= self.forget_rate < 1
        if not is_valid_rate or self.ramp_epochs <= 0:
            raise InputError(
                f"{self} needs a forget_rate from 0 to under 1, estimated or oracle, and "
                "ramp_epochs above 0."
            )

    @property
    def oracle(self) -> bool:
        # The type is tested first, because a number may be a traced array.
        return isinstance(self.forget_rate, str) and self.forget_rate == "oracle"

    @property
    def _estimates_rate(self) -> bool:
        return isinstance(self.forget_rate, str) and self.forget_rate == "estimated"

    def init(self, run: RunInfo) -> _State:
        if self.oracle:
            rate = run.true_noise_rate
        elif self._estimates_rate:
            rate = 0.0
        else:
            rate = self.forget_rate
        return _State(rate=jnp.asarray(rate), kept=jnp.ones((2, run.rows), bool))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        logits = jnp.stack([model(batch.x, network=0), model(batch.x, network=1)])  # [2, B, K]
        losses = jnp.stack([self.loss(network_logits, batch.labels) for network_logits in logits])

        ramp_epochs = jnp.minimum(self.ramp_epochs, _LONGEST_RAMP * batch.run.epochs)
        dropped_share = state.rate * jnp.minimum(batch.epoch / ramp_epochs, 1)
        candidates = ~batch.trusted  # [B], the rows among which the networks choose.
        rate = state.rate
        if self._estimates_rate:
            # One row in every `spacing` never trains, and serves to estimate the rate.
            spacing = max(batch.run.rows // _HELD_OUT_ROWS, _LEAST_SPACING)
            held_out = batch.rows % spacing == 0
            held_out_candidates = candidates & held_out
            mean_probabilities = jax.nn.softmax(logits).mean(0)  # [B, K], over both networks.
            rate = _updated_rate(rate, batch, held_out_candidates, mean_probabilities)
            candidates &= ~held_out

        # Each network keeps the candidates on which its own loss is smallest.
        kept_count = jnp.floor((1 - dropped_share) * candidates.sum())
        kept_count = jnp.maximum(kept_count, 1)
        candidate_losses = jnp.where(candidates[None], losses, jnp.inf)  # Other rows rank last.
        loss_rank = _rank(candidate_losses)
        kept = candidates[None] & (loss_rank < kept_count)  # [2, B]
        # Record the choice for `metrics`. A trusted row always trains, so it counts as kept.
        all_kept = state.kept.at[:, batch.slots].set(kept | batch.trusted[None])

        # Each network trains on the rows that the other kept. Their losses are scaled up, so that
        # together they weigh as much as all untrusted rows.
        kept_by_other = kept[::-1]  # This swaps the two networks.
        untrusted_count = (~batch.trusted).sum()
        scaled_losses = losses * untrusted_count / kept_count
        return jnp.where(kept_by_other, scaled_losses, 0), _State(rate=rate, kept=all_kept)

    def metrics(
        self, state: _State, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        return selection_scores(state.kept, run.labels, true_labels)


def _rank(values: Array) -> Array:
    """Returns each value's rank along the last axis, from 0. Equal values go by their place."""
    order = values.argsort(-1)  # For each rank, the position of its value.
    return order.argsort(-1)  # The inverse: for each position, the rank.


def _updated_rate(rate: Array, batch: Batch, held_out: Array, probabilities: Array) -> Array:
    """Moves the rate towards the share of confident held-out rows that contradict their label."""
    confidence_rank = _rank(-probabilities.max(-1))  # The surest row has rank 0.
    is_confident = confidence_rank < len(probabilities) / 2
    counted = held_out & is_confident
    weight = jnp.minimum(counted.sum() / _REMEMBERED_ROWS, 1)
    contradictions = jnp.sum(probabilities.argmax(-1) != batch.labels, where=counted)
    batch_rate = contradictions / jnp.maximum(counted.sum(), 1)
    return rate + weight * (batch_rate - rate)
