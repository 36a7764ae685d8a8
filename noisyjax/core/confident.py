"""Counting Q on the rows that a network is surest of, less what it has memorised.

EM takes a network's probabilities at their word, so it drifts to the identity when the network is
timid or has memorised labels. The surest rows of a class are nearly all truly of that class, so
their labels are a sample of its column of Q. Memorising makes those labels agree too often. A few
rows that the network does not train on measure by how much.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import label_counts, shrunk_q

_ABOVE_MEAN = 0.6  # Standard deviations of the margin, which leaves about a quarter of the rows.
_SIGNIFICANT = 2.5  # Standard errors by which trained rows must fit better, to count as memorised.


class Tally(NamedTuple):
    """Decaying sums. `margins` and `agreement` have the held-out rows, then the trained ones."""

    margins: Array  # [2, 3, K], for each predicted class, of the margins to the powers 0 to 2.
    agreement: Array  # [2, 2], of the rows that agree with their label, and of all rows.
    counts: Array  # [K, K], of all confident rows' (label, predicted class).
    held_counts: Array  # [2], the trace and the sum of the held-out rows' part of them.
    memorised: Array  # [] bool, whether the trained rows have ever fitted significantly better.

    @classmethod
    def empty(cls, classes: int) -> "Tally":
        """Before any row."""
        sums = map(jnp.zeros, [(2, 3, classes), (2, 2), (classes, classes), (2,)])
        return cls(*sums, jnp.array(False))  # type: ignore[call-arg]

    def add(
        self, logits: Array, labels: Array, beliefs: Array, groups: Array, decay: float
    ) -> "Tally":
        """With a batch of rows, their `beliefs` [B, K] in each class, and `groups` [2, B]."""
        predicted = logits.argmax(-1)
        top = jax.nn.one_hot(predicted, logits.shape[-1])
        margin = logits.max(-1) - jax.nn.logsumexp(logits, -1, where=top == 0)
        powers = groups[:, None] * jnp.stack([margin**power for power in range(3)])[None]
        margins = decay * self.margins + jnp.matmul(powers, top[None], precision="highest")
        rows, total, squares = jnp.unstack(margins, axis=1)
        mean, square = total / jnp.maximum(rows, 1e-6), squares / jnp.maximum(rows, 1e-6)
        threshold = mean + _ABOVE_MEAN * jnp.sqrt(jnp.maximum(square - mean**2, 0))
        sure = groups & (margin[None] >= threshold[:, predicted] - 1e-3)
        counts = label_counts(labels, beliefs * sure.any(0)[:, None])
        in_label = jnp.take_along_axis(beliefs, labels[:, None], 1)[:, 0]
        held = jnp.stack([jnp.sum(in_label, where=sure[0]), sure[0].sum()])
        agreement = jnp.stack([(groups & (predicted == labels)[None]).sum(1), groups.sum(1)], 1)
        pairs = (self.agreement, agreement), (self.counts, counts), (self.held_counts, held)
        sums = (decay * old + new for old, new in pairs)
        return Tally(margins, *sums, self.memorised)  # type: ignore[call-arg]

    def tested(self, held: Array) -> "Tally":
        """Notes whether the trained rows now fit better than the `held` rows, beyond chance."""
        z = 2 * self.gap * jnp.sqrt(jnp.minimum(2 * self.agreement[0, 1], held))
        return self._replace(memorised=self.memorised | (z > _SIGNIFICANT))

    @property
    def gap(self) -> Array:
        """[]: the share of trained rows that agree with their label, less that of held ones."""
        outside, inside = self.agreement[:, 0] / jnp.maximum(self.agreement[:, 1], 1)
        return inside - outside

    @property
    def q(self) -> Array:
        """[K, K]. Once rows are memorised, the held-out ones say how much is off the diagonal."""
        q, overall = shrunk_q(self.counts), (jnp.trace(self.counts), self.counts.sum())
        wrong = [1 - right / jnp.maximum(n, 1e-6) for right, n in (self.held_counts, overall)]
        scale = jnp.where(self.memorised, jnp.maximum(wrong[0] / jnp.maximum(wrong[1], 1e-6), 1), 1)
        moved = q * (1 - jnp.eye(len(q)))
        most = (1 - 1 / len(q)) / jnp.maximum(moved.sum(0, keepdims=True), 1e-6)
        moved *= jnp.minimum(scale, jnp.maximum(most, 1))
        return moved + jnp.diag(1 - moved.sum(0))
