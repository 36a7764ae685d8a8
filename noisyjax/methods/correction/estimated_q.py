"""`estimated_q`: Q is solved for from the clean rows before training, and then left alone."""

from collections.abc import Sequence
from typing import NamedTuple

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

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        """Returns each run's Q, from a plain model that is trained on half of its clean rows."""
        splits = [_split_clean_rows(sample) for sample in samples]
        seeds_and_rows = [(sample.seed, splits[run].train) for run, sample in enumerate(samples)]
        clean_predictions = fit_plain(seeds_and_rows)  # Each model predicts every row of the data.
        noisy_predictions = self._predict_noisy_rows(samples, fit_plain, clean_predictions)
        return [
            _solve_for_q(
                sample, splits[run].held_out, clean_predictions[run], noisy_predictions[run]
            )
            for run, sample in enumerate(samples)
        ]

    def _predict_noisy_rows(
        self, samples: Sequence[Sample], fit_plain: FitPlain, clean_predictions: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Returns the predicted classes that are counted against each run's noisy labels.

        Here they are those of the clean rows' model, which has predicted every row of the data.
        """
        return clean_predictions

    def init(self, run: RunInfo) -> Array:
        return run.prepared

    def objective(self, model: TrainingModel, state: Array, batch: Batch) -> tuple[Array, Array]:
        q = state
        return q_loss(model(batch.x), batch.labels, q), state

    def transition_matrix(self, state: Array, params: object) -> Array:
        return state


class TwoModelQ(EstimatedQ):
    """The confusion on the noisy rows is that of a second model, which is trained on them."""

    def _predict_noisy_rows(
        self, samples: Sequence[Sample], fit_plain: FitPlain, clean_predictions: list[np.ndarray]
    ) -> list[np.ndarray]:
        return fit_plain([(sample.seed, sample.noisy) for sample in samples])


class _Halves(NamedTuple):
    train: Rows
    held_out: Rows


def _split_clean_rows(sample: Sample) -> _Halves:
    """Deals each class's clean rows alternately to two halves."""
    clean = sample.clean
    if not len(clean.rows):
        raise InputError(
            "Estimating Q needs clean rows: set clean_size, and set clean_use to 'estimate' or "
            "'both'."
        )
    counts = np.bincount(clean.labels, minlength=len(sample.classes))
    if counts.min() < 2:
        raise InputError(
            f"Estimating Q needs at least 2 clean rows of each class, but among {counts.sum()} "
            f"clean rows class {sample.classes[counts.argmin()]!r} has {counts.min()}. "
            "Raise clean_size."
        )
    by_class = np.argsort(clean.labels, kind="stable")
    train_positions = np.sort(by_class[::2])
    held_out_positions = np.sort(by_class[1::2])
    return _Halves(train=clean.pick(train_positions), held_out=clean.pick(held_out_positions))


def _solve_for_q(
    sample: Sample, held_out: Rows, clean_predictions: np.ndarray, noisy_predictions: np.ndarray
) -> Prepared:
    """Returns one run's Q. Both arrays hold a predicted class for every row of the data."""
    classes = len(sample.classes)
    held_out_predictions = clean_predictions[held_out.rows]
    right = (held_out_predictions == held_out.labels).sum()
    right_by_guessing = np.bincount(held_out.labels).max()  # Always guess the commonest class.
    if right <= right_by_guessing:
        status = "no estimate of Q: the clean rows' model is no better than a guess"
        return Prepared(np.eye(classes, dtype=np.float32), status)

    estimate = jax.jit(estimate_q, static_argnames="classes")(
        clean_predictions=held_out_predictions,
        clean_labels=held_out.labels,
        noisy_predictions=noisy_predictions[sample.noisy.rows],
        noisy_labels=sample.noisy.labels,
        classes=classes,
    )
    q = np.asarray(estimate.q)
    if estimate.solution.converged:
        return Prepared(q)
    residual = float(estimate.solution.residual)
    return Prepared(q, f"the solve for Q did not converge (residual {residual:.3g})")
