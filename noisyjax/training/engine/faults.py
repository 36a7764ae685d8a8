"""Finding the step at which a run stopped being finite, and the value that went first.

Training checks only the end of each span of steps. A span that ends badly is replayed step by
step, so a healthy run pays nothing for this.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.training import step as one
from noisyjax.training.step import BatchIndices, Lane, Plan, Report, State

# In the order in which a step computes them. Checkpoints store a place in this list.
_VALUES = ("the loss was", "the gradient was", "the weights were", "the method's state was")
_LOSS, _GRADIENT, _WEIGHTS, _STATE = range(len(_VALUES))
NONE = -1


def no_faults(runs: int) -> np.ndarray:
    """[R, 2]: for each run, the step of its first fault and the value that had it."""
    return np.full((runs, 2), NONE)


def unhealthy(report: Report) -> np.ndarray:
    """[R] bool."""
    return ~(np.isfinite(report.loss) & report.weights_finite & report.state_finite)


def gradient_is_finite(
    plan: Plan, inputs: Inputs, number: Array, lane: Lane, state: State, indices: BatchIndices
) -> Array:
    """For the first batch of `indices` [S, B]."""
    batch = jax.tree.map(lambda field: field[0], indices)
    return one.all_finite(one.gradients(plan, inputs, lane, state, number, batch)[1])


def locate(
    faults: np.ndarray,
    sought: np.ndarray,
    steps: range,
    state: State,
    take_step: Callable[[int, State], tuple[State, Report]],
    check_gradient: Callable[[int, State], Any],
) -> np.ndarray:
    """`faults` with those of the `sought` runs, from the `state` before the `steps`."""
    faults, sought = faults.copy(), sought.copy()
    for number in steps:
        after, report = take_step(number, state)
        if (found := sought & unhealthy(report)).any():
            bad_loss, bad_weights = ~np.isfinite(report.loss), ~report.weights_finite
            bad_gradient = found & ~bad_loss & bad_weights
            if bad_gradient.any():
                bad_gradient &= ~np.asarray(check_gradient(number, state))
            value = np.select(
                [bad_loss, bad_gradient, bad_weights], [_LOSS, _GRADIENT, _WEIGHTS], _STATE
            )
            faults[found, 0], faults[found, 1] = number, value[found]
        if not (sought := sought & ~found).any():
            break
        state = after
    return faults


def judged(
    fault: np.ndarray, steps: np.ndarray, healthy: np.ndarray
) -> tuple[str | None, np.ndarray]:
    """What failed in a run, or None, and at which `steps` of its curve it was still healthy.

    A method's state may hold an infinity on purpose, so that counts only if more goes wrong.
    """
    step, value = fault
    if value not in (NONE, _STATE):
        healthy = healthy & (steps <= step)
    if healthy.all():
        return None, healthy
    if value != NONE and step < steps[healthy.argmin()]:
        return f"diverged at step {step}: {_VALUES[value]} not finite", healthy
    return f"diverged by step {steps[healthy.argmin()]}: the predictions were not finite", healthy
