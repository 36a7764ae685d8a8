"""How a network learns tags or a number. A row's label is then its place in a table of targets."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optax
from jax import Array

from noisyjax.data.labels.tags import tag_matrix
from noisyjax.methods.base import Batch, FitPlain, Method, Prepared, Sample, TrainingModel

_KNEE = 3.0  # Mean deviations from the median, past which a number is squashed.
_HUBER = 0.1


class NumberScale(NamedTuple):
    """A scale on which models learn numbers: logarithmic if they allow it, with no far outlier."""

    is_positive: bool
    centre: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray) -> "NumberScale":
        """For these distinct values."""
        plain = np.log(values) if (is_positive := bool(values.min() > 0)) else values
        centre = np.median(plain)
        return cls(is_positive, centre, _KNEE * np.median(abs(plain - centre)))

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Onto the scale."""
        plain = np.log(values) if self.is_positive else values
        return 2 * np.arcsinh((plain - self.centre) / self.spread)

    def back(self, scaled: np.ndarray) -> np.ndarray:
        """Undoes `forward`."""
        plain = self.centre + self.spread * np.sinh(scaled.astype(float).clip(-40, 40) / 2)
        return np.exp(plain.clip(max=80)) if self.is_positive else plain


@dataclasses.dataclass(frozen=True)
class Tagging(Method):
    """A sigmoid for each tag."""

    tags: tuple[str, ...]

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        return [Prepared(tag_matrix(samples[0].classes, self.tags))] * len(samples)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        ticks = batch.run.prepared[batch.labels]
        return optax.sigmoid_binary_cross_entropy(model(batch.x), ticks).sum(-1), state


@dataclasses.dataclass(frozen=True)
class Measuring(Method):
    """Huber's loss, which a few wild numbers hardly move."""

    def prepare(self, samples: Sequence[Sample], fit_plain: FitPlain) -> list[Prepared]:
        values = np.array(samples[0].classes, float)
        return [Prepared(NumberScale.of(values).forward(values).astype(np.float32))] * len(samples)

    def objective(self, model: TrainingModel, state: Any, batch: Batch) -> tuple[Array, Any]:
        wanted = batch.run.prepared[batch.labels]
        return optax.huber_loss(model(batch.x)[:, 0], wanted, delta=_HUBER) / _HUBER, state
