"""`co_teaching`: two networks that choose each other's rows (Han et al. 2018)."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.selection import selection_scores
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

_LONGEST_RAMP = 0.05  # Of the run, as the paper's 10 epochs are of its 200.
_HELD_ROWS, _FEWEST_PER_HELD = 1000, 10
_REMEMBERED_ROWS = 200


class _State(NamedTuple):
    rate: Array  # [], the share to drop.
    kept: Array  # [2, M] bool: by each network, at each row's last visit.


@dataclasses.dataclass(frozen=True)
class CoTeaching(Method):
    """Each network trains on the rows of the batch that have the smallest loss under the other.

    The share that is dropped rises to `forget_rate` over `ramp_epochs`. That rate is a number,
    "oracle" for the true noise rate, or "estimated". For the estimate, about a thousand
    rows never train, since a network would come to agree with them. It is how often
    the networks contradict those labels, among the half of a batch of which they are surest.
    """

    forget_rate: float | Literal["estimated", "oracle"] = "estimated"
    ramp_epochs: float = 10.0
    networks = 2

    def __post_init__(self) -> None:
        rate = self.forget_rate
        valid = rate in ("estimated", "oracle") if isinstance(rate, str) else 0 <= rate < 1
        if not valid or self.ramp_epochs <= 0:
            raise InputError(
                f"{self} needs a forget_rate from 0 to under 1, estimated or oracle, and "
                "ramp_epochs above 0."
            )

    @property
    def oracle(self) -> bool:
        return isinstance(self.forget_rate, str) and self.forget_rate == "oracle"

    def init(self, run: RunInfo) -> _State:
        given = run.true_noise_rate if self.oracle else self.forget_rate
        rate = jnp.asarray(0.0 if isinstance(given, str) else given)
        return _State(rate, jnp.ones((2, run.rows), bool))

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        rate = state.rate
        logits = jnp.stack([model(batch.x, network) for network in range(2)])
        losses = jnp.stack([self.loss(own, batch.labels) for own in logits])
        ramp = jnp.minimum(self.ramp_epochs, _LONGEST_RAMP * batch.run.epochs)
        dropped, candidates = rate * jnp.minimum(batch.epoch / ramp, 1), ~batch.trusted
        if isinstance(self.forget_rate, str) and not self.oracle:
            held = batch.rows % max(batch.run.rows // _HELD_ROWS, _FEWEST_PER_HELD) == 0
            rate = _estimate(rate, batch, candidates & held, jax.nn.softmax(logits).mean(0))
            candidates &= ~held
        count = jnp.maximum(jnp.floor((1 - dropped) * candidates.sum()), 1)
        kept = candidates[None] & (_rank(jnp.where(candidates[None], losses, jnp.inf)) < count)
        state = _State(rate, state.kept.at[:, batch.slots].set(kept | batch.trusted[None]))
        return jnp.where(kept[::-1], losses * (~batch.trusted).sum() / count, 0), state

    def metrics(
        self, state: _State, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        return selection_scores(state.kept, run.labels, true_labels)


def _rank(values: Array) -> Array:
    """From 0, along the last axis. Equal values go by their place."""
    return values.argsort(-1).argsort(-1)


def _estimate(rate: Array, batch: Batch, held: Array, p: Array) -> Array:
    """A running mean, in which each row that counts has a small weight."""
    counted = held & (_rank(-p.max(-1)) < len(p) / 2)
    weight = jnp.minimum(counted.sum() / _REMEMBERED_ROWS, 1)
    found = jnp.sum(p.argmax(-1) != batch.labels, where=counted) / jnp.maximum(counted.sum(), 1)
    return rate + weight * (found - rate)
