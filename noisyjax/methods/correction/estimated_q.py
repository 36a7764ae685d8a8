"""`estimated_q`: Q is solved for from the clean rows before training, and then left alone."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from noisyjax.core.losses import q_loss
from noisyjax.core.solve import estimate_q
from noisyjax.errors import InputError
from noisyjax.methods.base import (
    Batch,
    FitPlain,
    Method,
    Prepared,
    Rows,
    RunInfo,
    Sample,
    TrainingModel,
)


class EstimatedQ(Method):
    """Half of the clean rows train a model, and the other half measure its confusion."""

    _two_models = False

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        taught, held = zip(*map(_halves, samples), strict=True)
        first = fit_plain([(s.seed, rows) for s, rows in zip(samples, taught, strict=True)])
        second = fit_plain([(s.seed, s.noisy) for s in samples]) if self._two_models else first
        return list(map(_solve, samples, held, first, second))

    def init(self, run: RunInfo) -> Array:
        return run.prepared

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        return q_loss(model(batch.x), batch.labels, state), state

    def transition_matrix(self, state: Array, params: object) -> Array:
        return state


class TwoModelQ(EstimatedQ):
    """The confusion on the noisy rows is that of a second model, which is trained on them."""

    _two_models = True


def _halves(sample: Sample) -> tuple[Rows, Rows]:
    """Deals each class's clean rows alternately to two halves."""
    clean = sample.clean
    if not len(clean.rows):
        raise InputError(
            "Estimating Q needs clean rows: set clean_size, with clean_use estimate or both."
        )
    counts = np.bincount(clean.labels, minlength=len(sample.classes))
    if counts.min() < 2:
        raise InputError(
            f"Estimating Q needs at least 2 clean rows of each class, but among {counts.sum()} "
            f"clean rows class {sample.classes[counts.argmin()]!r} has {counts.min()}. "
            "Raise clean_size."
        )
    dealt = np.argsort(clean.labels, kind="stable")
    return clean.pick(np.sort(dealt[::2])), clean.pick(np.sort(dealt[1::2]))


def _solve(sample: Sample, held: Rows, on_clean: np.ndarray, on_noisy: np.ndarray) -> Prepared:
    noisy = sample.noisy
    if (on_clean[held.rows] == held.labels).sum() <= np.bincount(held.labels).max():
        identity = np.eye(len(sample.classes), dtype=np.float32)
        return Prepared(
            identity, "no estimate of Q: the clean rows' model is no better than a guess"
        )
    estimate = jax.jit(estimate_q, static_argnums=4)(
        on_clean[held.rows], held.labels, on_noisy[noisy.rows], noisy.labels, len(sample.classes)
    )
    if estimate.solution.converged:
        return Prepared(np.asarray(estimate.q))
    residual = float(estimate.solution.residual)
    return Prepared(
        np.asarray(estimate.q), f"the solve for Q did not converge (residual {residual:.3g})"
    )
