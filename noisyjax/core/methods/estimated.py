"""`estimated_q`: Q is solved for from the clean rows before training, and then left alone."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from noisyjax.core.methods.base import Fit, NoiseLayer, Prior, Rows, Sample
from noisyjax.core.solve import estimate_q
from noisyjax.errors import InputError, listing


@dataclasses.dataclass(frozen=True)
class EstimatedQ(NoiseLayer):
    """Half of the clean rows train a model, and the other half measure its confusion.

    With `two_models`, the confusion on noisy rows is that of a second model, trained on them.
    """

    two_models: bool = False
    needs_clean = True

    def check(self, clean_labels: np.ndarray, classes: Sequence[str]) -> None:
        counts = np.bincount(clean_labels, minlength=len(classes))
        if scarce := [
            f"{name!r} has {n}" for name, n in zip(classes, counts, strict=True) if n < 2
        ]:
            raise InputError(
                f"Estimating Q needs at least 2 clean rows of each class, but among "
                f"{len(clean_labels)} clean rows class {listing(scarce, 5)}. Raise clean_size."
            )

    def prepare(self, samples: Sequence[Sample], fit: Fit) -> list[Prior]:
        halves = [_halves(sample.clean) for sample in samples]
        first = fit([(s.seed, taught) for s, (taught, _) in zip(samples, halves, strict=True)])
        second = fit([(s.seed, s.noisy) for s in samples]) if self.two_models else first
        return list(map(_solve, samples, [held for _, held in halves], first, second))


def _halves(clean: Rows) -> tuple[Rows, Rows]:
    """Deals each class's rows alternately to two halves."""
    dealt = np.argsort(clean.labels, kind="stable")
    return clean.pick(np.sort(dealt[::2])), clean.pick(np.sort(dealt[1::2]))


def _solve(sample: Sample, held: Rows, on_clean: np.ndarray, on_noisy: np.ndarray) -> Prior:
    noisy = sample.noisy
    if (on_clean[held.rows] == held.labels).sum() <= np.bincount(held.labels).max():
        identity = np.eye(sample.classes, dtype=np.float32)
        return Prior(identity, "no estimate of Q: the clean rows' model is no better than a guess")
    estimate = jax.jit(estimate_q, static_argnums=4)(
        on_clean[held.rows], held.labels, on_noisy[noisy.rows], noisy.labels, sample.classes
    )
    if estimate.solution.converged:
        return Prior(np.asarray(estimate.q))
    residual = float(estimate.solution.residual)
    return Prior(
        np.asarray(estimate.q), f"the solve for Q did not converge (residual {residual:.3g})"
    )
