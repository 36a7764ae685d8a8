"""The guard: it notices when a network memorises wrong labels, and estimates Q despite that.

A network memorises when it comes to predict the wrong labels of its own training rows. Counts on
those rows then say that there is no noise. The guard has two answers to that.

1. It counts Q only on confident rows: the quarter or so of each predicted class that the network is
   surest of. Nearly all of them truly are of that class, so their labels sample its column of Q.
2. It holds a tenth of the rows out of training. If the trained rows agree with their labels more
   often than those do, the network is memorising. From then on, the counts of the held-out rows say
   how much of Q lies off its diagonal, if they are enough, and those of all rows say where.

To count Q is to tally rows by (label, probable true class), and scale each column to sum to 1.
`shrunk_q` does the scaling, and draws the result towards uniform noise where the counts are few.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.counts import label_counts, posterior, shrunk_q
from noisyjax.methods.base import Batch, RunInfo

HOLD_EVERY = 10  # One row in so many is held out.
_COUNT_UNTIL = 0.7  # After this share of the steps counting stops, and all rows train.
# A count fades over half an epoch, or over so many rows for each class if that is longer. It never
# lasts longer than an eighth of the run.
_ROWS_PER_CLASS = 400
_CONFIDENT_MARGIN = 0.6  # In standard deviations above the mean margin of the predicted class.
_SIGNIFICANT = 2.5  # Standard errors by which trained rows must fit better, to count as memorised.
# The confident held-out rows have no say in Q up to the first of these numbers, and their full say
# from the second on. Among ten, a few of the network's own mistakes would pass for heavy noise.
_CREDIBLE_ROWS = (10, 40)
# `undrifted` measures how far the preferred Q's mean diagonal exceeds the fallback's. Under the
# first of these it takes the preferred Q, over the second the fallback, and between them a blend.
_DRIFT = (0.02, 0.05)
_HELD_OUT = 0  # The held-out rows' place on an axis of the two groups. The trained rows come next.


class Tally(NamedTuple):
    """Sums over recent rows, which fade at each step.

    The rows are in two groups: group 0 is held out, and group 1 is trained on. A row's margin is
    the log odds of its predicted class.
    """

    margins: Array  # [group, 3, predicted class]: the rows, their margins, and those squared.
    agreement: Array  # [group, 2]: the rows that are predicted as labelled, and all rows.
    counts: Array  # [K, K]: the confident rows of both groups, by (label, true class).
    # [2]: the confident held-out rows whose label is right, and all of them, in distinct rows.
    held_counts: Array
    memorised: Array  # [] bool: whether the trained rows have ever fitted significantly better.


class Guard(NamedTuple):
    """A part of a method's state that estimates Q, and resists memorising if it has enough rows.

    Call `watch` at each step, and do not train on the rows that it holds out.

    Example:
        >>> guard = Guard.empty(2)
        >>> print(guard.memorised, guard.q.shape)
        False (2, 2)
    """

    tally: Tally

    @classmethod
    def empty(cls, classes: int) -> "Guard":
        """Returns the guard before the first step."""
        tally = Tally(
            margins=jnp.zeros((2, 3, classes)),
            agreement=jnp.zeros((2, 2)),
            counts=jnp.zeros((classes, classes)),
            held_counts=jnp.zeros(2),
            memorised=jnp.array(False),  # noqa: FBT003  A value, not a flag.
        )
        return cls(tally)

    def watch(
        self,
        batch: Batch,
        logits: Array,
        q: Array,
        softness: Array,
        hold_until: float = _COUNT_UNTIL,
    ) -> tuple["Guard", Array]:
        """Counts a batch. Returns the new guard, and which rows [B] are held out of training.

        Args:
            batch: The step's rows.
            logits: [B, K], the network's, for those rows.
            q: [K, K], the method's current transition matrix.
            softness: [], from 0 to 1. At 0 a row counts for its predicted class, and at 1 for its
                posterior under `q`. The posterior allows for the network's own mistakes, but it is
                right only once the network has adapted to `q`.
            hold_until: The share of the run from which the held-out rows train too, at most 0.7.
        """
        run = batch.run
        is_counting = batch.step < _COUNT_UNTIL * run.steps
        is_holding = batch.step < hold_until * run.steps
        # No row is memorised before it has been seen. So none is held out if the holding would end
        # within the first epoch.
        revisits_rows = hold_until * run.epochs > 1
        is_tenth_row = batch.rows % HOLD_EVERY == 0  # A run's rows are in a random order.
        held_out = is_holding & ~batch.trusted & is_tenth_row & revisits_rows
        trained = ~held_out & ~batch.trusted  # A trusted row is in neither group.
        groups = jnp.stack([held_out, trained])

        # The softness acts as a temperature: near 0, all probability lies on the predicted class.
        # At exactly 0 the posterior is not used, so that a row's label has no say in its class.
        probabilities = jax.nn.softmax(logits / jnp.maximum(softness, 1e-3))
        soft_classes = posterior(probabilities, batch.labels, q)
        is_soft = softness > 0
        hard_classes = jax.nn.one_hot(logits.argmax(-1), run.classes)
        true_classes = jnp.where(is_soft, soft_classes, hard_classes)
        tally = _count_batch(self.tally, logits, batch.labels, true_classes, groups, run)

        # Once the holding ends, nothing adds to the held-out rows' counts. They must not fade away.
        held_counts = jnp.where(is_holding, tally.held_counts, self.tally.held_counts)
        tally = tally._replace(held_counts=held_counts)

        # In the first epoch the trained rows are as new to the network as the held-out ones.
        can_compare = (batch.epoch >= 1) & is_holding
        # The test's sample is at most all held-out rows. A sample of 0 rows finds nothing.
        largest_sample = jnp.where(can_compare, run.rows / HOLD_EVERY, 0)
        tally = _test_for_memorising(tally, largest_sample)

        # Once the counting ends, the whole tally stays as it was.
        tally = jax.tree.map(lambda new, old: jnp.where(is_counting, new, old), tally, self.tally)
        return Guard(tally), held_out

    @property
    def memorised(self) -> Array:
        """[] bool, whether the trained rows have ever fitted significantly better than the rest."""
        return self.tally.memorised

    @property
    def agreement_gap(self) -> Array:
        """[], the share of trained rows that agree with their label, less that of held-out ones."""
        agreeing = self.tally.agreement[:, 0]  # [2], among the held-out and the trained rows.
        rows = self.tally.agreement[:, 1]
        held_out_share, trained_share = agreeing / jnp.maximum(rows, 1)
        return trained_share - held_out_share

    @property
    def q(self) -> Array:
        """[K, K], the estimate of q[noisy, true]."""
        tally = self.tally
        q = shrunk_q(tally.counts)
        classes = len(q)

        # Memorising hides wrong labels from the counts. The held-out rows show by what factor.
        right = jnp.trace(tally.counts)
        rows = tally.counts.sum()
        held_out_right, held_out_rows = tally.held_counts
        held_out_noise = 1 - held_out_right / jnp.maximum(held_out_rows, 1e-6)
        counted_noise = 1 - right / jnp.maximum(rows, 1e-6)
        noise_ratio = held_out_noise / jnp.maximum(counted_noise, 1e-6)
        credence = jnp.where(tally.memorised, ramp(held_out_rows, *_CREDIBLE_ROWS), 0)
        factor = 1 + credence * jnp.maximum(noise_ratio - 1, 0)

        # That factor scales up each column's noise, but not past that of labels drawn at random.
        noise = q * (1 - jnp.eye(classes))  # Q without its diagonal.
        largest_factor = (1 - 1 / classes) / jnp.maximum(noise.sum(0, keepdims=True), 1e-6)
        largest_factor = jnp.maximum(largest_factor, 1)  # [1, K]. No column is scaled down.
        noise *= jnp.minimum(factor, largest_factor)
        return noise + jnp.diag(1 - noise.sum(0))  # The diagonal fills each column up to 1.

    def q_of_distinct_rows(self, run: RunInfo) -> Array:
        """Returns `q`, with the counts rescaled to the number of distinct rows that they are worth.

        The smaller the counts, the further Q is shrunk towards uniform noise.
        """
        tally = self.tally._replace(counts=_distinct_rows_per_count(run) * self.tally.counts)
        return Guard(tally).q

    @staticmethod
    def undrifted(preferred_q: Array, fallback_q: Array) -> Array:
        """Returns the preferred estimate of Q, unless it has drifted towards the identity.

        Args:
            preferred_q: [K, K], an estimate that rests on more rows than the guard's. It drifts
                when the network has memorised its labels.
            fallback_q: [K, K], an estimate that rests on the guard's. It is returned in that case.
        """
        excess_diagonal = jnp.trace(preferred_q - fallback_q) / len(fallback_q)
        # The fallback's weight rises from 0 to 1 as the excess crosses the range _DRIFT.
        weight = ramp(excess_diagonal, *_DRIFT)
        return preferred_q + weight * (fallback_q - preferred_q)


def _remembered_rows(run: RunInfo) -> float:
    """Returns over how many recent rows a fading sum extends. A row counts at each visit."""
    half_an_epoch = run.rows / 2
    enough_for_all_classes = _ROWS_PER_CLASS * run.classes
    eighth_of_run = run.epochs * run.rows / 8
    return min(max(half_an_epoch, enough_for_all_classes), eighth_of_run)


def _distinct_rows_per_count(run: RunInfo) -> float:
    """Returns how many distinct rows each row in a fading sum is worth.

    A fading sum is as precise as a plain one over twice its rows, which gives a weight of 2. But in
    a run with few rows the sum spans many epochs, and has counted the same rows again and again.
    So it may weigh at most as much as one visit to each row.
    """
    weight_of_one_visit_each = run.rows / _remembered_rows(run)
    return min(2, weight_of_one_visit_each)


def fading(run: RunInfo) -> float:
    """Returns the factor by which each step multiplies a sum, so that it forgets old rows."""
    return max(1 - run.batch_size / _remembered_rows(run), 0)


def ramp(value: Array, start: float, end: float) -> Array:
    """Returns 0 for a value up to `start` and 1 from `end` on. In between it rises in a line.

    >>> print(ramp(jnp.array([1.0, 3.0, 7.0]), start=2, end=6))
    [0.   0.25 1.  ]
    """
    # `jnp.interp` would do the same, but XLA can fail to compile it for a GPU inside a loop.
    return jnp.clip((value - start) / (end - start), 0, 1)


def _count_batch(
    tally: Tally, logits: Array, labels: Array, true_classes: Array, groups: Array, run: RunInfo
) -> Tally:
    """Fades the tally by one step, and adds a batch to it.

    `true_classes` [B, K] has the share with which each row counts for each class. `groups` [2, B]
    says which rows are held out and which are trained on.
    """
    decay = fading(run)
    predicted = logits.argmax(-1)
    is_predicted = jax.nn.one_hot(predicted, logits.shape[-1])
    top_logit = logits.max(-1)
    logit_of_all_others = jax.nn.logsumexp(logits, -1, where=is_predicted == 0)
    margin = top_logit - logit_of_all_others  # [B], the log odds of the predicted class.

    # Sum the powers 0, 1 and 2 of the margins by group and predicted class, [2, 3, K]. That gives
    # their count, their total and the total of their squares.
    in_group = groups[:, None]  # [2, 1, B]
    moments = in_group * jnp.stack([margin**0, margin**1, margin**2])[None]  # [2, 3, B]
    faded_sums = decay * tally.margins
    margin_sums = faded_sums + jnp.matmul(moments, is_predicted[None], precision="highest")
    threshold = _confidence_threshold(margin_sums)  # [2, K]
    # The slack keeps rounding from dropping a class whose margins are all equal.
    reaches_threshold = margin[None] >= threshold[:, predicted] - 1e-3  # [2, B]
    confident = groups & reaches_threshold

    is_counted = confident.any(0)[:, None]  # [B, 1], confident in either group.
    counts = label_counts(labels, true_classes * is_counted)
    # [B], the share with which each row counts for the class of its own label.
    share_for_label = jnp.take_along_axis(true_classes, labels[:, None], 1)[:, 0]
    held_out_right = jnp.sum(share_for_label, where=confident[_HELD_OUT])
    held_out_rows = confident[_HELD_OUT].sum()
    held_counts = _distinct_rows_per_count(run) * jnp.stack([held_out_right, held_out_rows])
    agrees = groups & (predicted == labels)[None]  # [2, B]
    agreement = jnp.stack([agrees.sum(1), groups.sum(1)], 1)  # Each group's agreeing rows, and all.
    return Tally(
        margins=margin_sums,
        agreement=decay * tally.agreement + agreement,
        counts=decay * tally.counts + counts,
        held_counts=decay * tally.held_counts + held_counts,
        memorised=tally.memorised,
    )


def _confidence_threshold(margins: Array) -> Array:
    """Returns the margin [group, predicted class] above which a row is confident.

    `margins` is `Tally.margins`: the count of the rows' margins, their sum and that of squares.
    """
    rows, total, total_of_squares = jnp.unstack(margins, axis=1)
    mean = total / jnp.maximum(rows, 1e-6)
    mean_square = total_of_squares / jnp.maximum(rows, 1e-6)
    deviation = jnp.sqrt(jnp.maximum(mean_square - mean**2, 0))
    return mean + _CONFIDENT_MARGIN * deviation


def _test_for_memorising(tally: Tally, largest_sample: Array) -> Tally:
    """Sets `memorised` if trained rows fit their labels significantly better than held-out ones.

    The test is z = gap / standard error, where the standard error of a share of n rows is at most
    1 / (2 sqrt(n)). So z = 2 gap sqrt(n). A fading sum is as precise as a plain sum over twice as
    many rows as it counts, so n is twice the counted held-out rows, up to `largest_sample`.
    """
    doubled_gap = 2 * Guard(tally).agreement_gap
    counted_held_out_rows = tally.agreement[_HELD_OUT, 1]  # Column 1 counts all of a group's rows.
    sample_size = jnp.minimum(2 * counted_held_out_rows, largest_sample)
    z_score = doubled_gap * jnp.sqrt(sample_size)
    return tally._replace(memorised=tally.memorised | (z_score > _SIGNIFICANT))
