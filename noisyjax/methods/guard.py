"""The guard: an estimate of Q that memorising does not mislead."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.confident import Tally
from noisyjax.core.counts import posterior
from noisyjax.methods.base import Batch

_UNTIL = 0.7  # After this share of the steps the held-out rows train too, and the tally stands.
_HOLD_EVERY = 10
_DRIFT = (0.02, 0.05)  # Over these excesses of its mean diagonal, EM's Q gives way to the counts.
_ROWS_PER_CLASS = 400  # A count lasts half an epoch, or for so many rows if that is longer.


class Guard(NamedTuple):
    """Method state that counts Q on confident rows, less what the network has memorised.

    A tenth of the untrusted rows are held out for 70% of the run, to measure how much that is.

    Example:
        >>> guard = Guard.empty(2)
        >>> print(guard.memorised, guard.q.shape)
        False (2, 2)
    """

    tally: Tally

    @classmethod
    def empty(cls, classes: int) -> "Guard":
        """The state before the first step."""
        return cls(Tally.empty(classes))

    @property
    def q(self) -> Array:
        """[K, K]: its estimate of q[noisy, true]."""
        return self.tally.q

    @property
    def memorised(self) -> Array:
        """[]: whether the trained rows have ever fitted significantly better than held ones."""
        return self.tally.memorised

    @property
    def gap(self) -> Array:
        """[]: by how much they now fit better, as a share of the rows."""
        return self.tally.gap

    def watch(
        self, batch: Batch, logits: Array, q: Array, softness: Array
    ) -> tuple["Guard", Array]:
        """The state after this batch, and the batch's rows [B] that must not be trained on.

        With `softness` 0 a row counts for its predicted class, and with 1 for its posterior under
        `q`. That allows for the network's own mistakes, but only once it has adapted to `q`.
        """
        run, active = batch.run, batch.step < _UNTIL * batch.run.steps
        # No row is memorised before it is seen, so a single pass holds none out.
        held = active & ~batch.trusted & (batch.rows % _HOLD_EVERY == 0) & (_UNTIL * run.epochs > 1)
        rows = min(max(run.rows / 2, _ROWS_PER_CLASS * run.classes), run.epochs * run.rows / 8)
        decay, groups = max(1 - run.batch_size / rows, 0), jnp.stack([held, ~held & ~batch.trusted])
        soft = posterior(jax.nn.softmax(logits / jnp.maximum(softness, 1e-3)), batch.labels, q)
        beliefs = jnp.where(softness > 0, soft, jax.nn.one_hot(logits.argmax(-1), run.classes))
        added = self.tally.add(logits, batch.labels, beliefs, groups, decay)
        added = added.tested(jnp.where(batch.epoch >= 1, run.rows / _HOLD_EVERY, 0))
        return jax.tree.map(lambda new, old: jnp.where(active, new, old), Guard(added), self), held

    @staticmethod
    def undrifted(by_em: Array, counted: Array) -> Array:
        """EM's Q, which rests on more rows, unless it is nearer the identity than the counts."""
        excess = jnp.trace(by_em - counted) / len(counted)
        return by_em + jnp.interp(excess, jnp.array(_DRIFT), jnp.arange(2.0)) * (counted - by_em)
