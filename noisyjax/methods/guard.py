"""The guard of `counted_q` and `learned_q`: an estimate of Q that memorising does not mislead."""

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.confident import Tally
from noisyjax.core.counts import posterior
from noisyjax.methods.base import Batch

_UNTIL = 0.7  # After this share of the steps the held-out rows train too, and the tally stands.
_HOLD_EVERY = 10
_ROWS_PER_CLASS = 400  # A count lasts half an epoch, or for so many rows if that is longer.


def guard(
    tally: Tally, batch: Batch, logits: Array, q: Array, softness: Array
) -> tuple[Tally, Array]:
    """The tally with this batch, and the batch's rows [B] that must not be trained on.

    With `softness` 0 a row counts for its predicted class, and with 1 for its posterior under `q`.
    The posterior allows for the network's own mistakes, but only once it has adapted to `q`.
    """
    run, active = batch.run, batch.step < _UNTIL * batch.run.steps
    # No row is memorised before it is seen, so a single pass holds none out.
    held = active & ~batch.trusted & (batch.rows % _HOLD_EVERY == 0) & (_UNTIL * run.epochs > 1)
    rows = min(max(run.rows / 2, _ROWS_PER_CLASS * run.classes), run.epochs * run.rows / 8)
    decay, groups = max(1 - run.batch_size / rows, 0), jnp.stack([held, ~held & ~batch.trusted])
    soft = posterior(jax.nn.softmax(logits / jnp.maximum(softness, 1e-3)), batch.labels, q)
    beliefs = jnp.where(softness > 0, soft, jax.nn.one_hot(logits.argmax(-1), run.classes))
    added = tally.add(logits, batch.labels, beliefs, groups, decay)
    added = added.tested(jnp.where(batch.epoch >= 1, run.rows / _HOLD_EVERY, 0))
    return jax.tree.map(lambda new, old: jnp.where(active, new, old), added, tally), held
