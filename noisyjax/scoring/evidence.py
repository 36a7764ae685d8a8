"""What the models say about each row's label, whatever its kind, before a person has checked it."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from noisyjax.core.ambiguity import TopTwo
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.scoring.assumptions import FITTED_ROWS, LEVEL

Z = statistics.NormalDist().inv_cdf((1 + LEVEL) / 2)
_FITTED_CELLS = 2**21  # It bounds the time that many classes take.


class Evidence(NamedTuple):
    """Arrays over all N rows. Labels are text, as in `Dataset.classes`."""

    log_odds: np.ndarray  # Of a wrong label, up to a constant that the share sets.
    rival: np.ndarray  # The most probable other label, or for a row with none the most probable.
    p_rival: np.ndarray  # Its probability, given that the row's own label is wrong or missing.
    share: float  # The model's guess at the share of wrong labels. More may hide.
    informative: bool  # Whether the models predict the labels better than their frequencies do.
    agrees: np.ndarray  # Whether they expect the label.
    top_two: TopTwo | None = None  # For classes, the two most probable by the inputs alone.
    predicted: np.ndarray | None = None  # For numbers, the rivals that are mere predictions.
    columns: Mapping[str, np.ndarray] = {}  # Those that `labels.csv` gains.


def fitted_rows(known: np.ndarray, width: int = 1) -> np.ndarray:
    """A sample of the rows of this mask, for fitting a few parameters."""
    rows = np.flatnonzero(known)
    return rows[shuffled(0, Stream.ROWS, len(rows))[: min(FITTED_ROWS, _FITTED_CELLS // width)]]


def beats_chance(predicted: np.ndarray, observed: np.ndarray) -> bool:
    """Whether two arrays [N, K] go together, beyond what shuffling the rows of one would give."""
    a, b = (side - side.mean(0) for side in (predicted, observed.astype(np.float32)))
    variance = np.sum((a.T @ a) * (b.T @ b)) / len(a)
    return bool(np.sum(a * b) > Z * np.sqrt(variance) > 0)


def minimise(
    loss_and_gradient: Callable[..., Any], start: Any, limits: Any, *data: Any, steps: int = 60
) -> tuple[np.ndarray, float]:
    """The best vector within its limits by L-BFGS, and its loss."""
    data = jax.device_put(data)

    def on_host(vector: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = loss_and_gradient(vector.astype(np.float32), *data)
        return float(loss), np.asarray(gradient, float)

    options = {"bounds": limits, "tol": 1e-6, "options": {"maxiter": steps}}
    found = scipy.optimize.minimize(on_host, start, jac=True, method="L-BFGS-B", **options)
    return found.x.astype(np.float32), found.fun
