"""Finding the step at which a run stopped being finite, and the value that went first.

Training checks only the end of each chunk. A chunk that ends badly is replayed step by step, so a
healthy run pays nothing for this.

A run's fault is two integers: its step, and the place of the value in `_VALUES`.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.training.engine.chunks import Report, all_finite
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.step import differentiate

# They are in the order in which a step computes them. Checkpoints store a place in this list.
_VALUES = ("the loss was", "the gradient was", "the weights were", "the method's state was")
_LOSS, _GRADIENT, _WEIGHTS, _STATE = range(len(_VALUES))
_NONE = -1


def no_faults(runs: int) -> np.ndarray:
    """Returns the faults [R, 2] of runs that have had none."""
    return np.full((runs, 2), _NONE)


def newly_faulty(faults: np.ndarray, report: Report) -> np.ndarray:
    """Returns which runs [R] have a value that is not finite, and had no fault before."""
    is_healthy = np.isfinite(report.loss) & report.weights_finite & report.state_finite
    fault_steps = faults[:, 0]  # Each run's fault is its step, and the value that failed.
    had_no_fault = fault_steps == _NONE
    return ~is_healthy & had_no_fault


def gradient_is_finite(
    plan: Plan, inputs: Inputs, step: Array, lane: Lane, state: State, indices: BatchIndices
) -> Array:
    """Returns whether the gradient on the first batch of `indices` [S, B] is finite."""
    batch = jax.tree.map(lambda array: array[0], indices)
    gradients = differentiate(plan, inputs, lane, state, step, batch)
    return all_finite((gradients.of_weights, gradients.of_method_params))


def value_that_failed(
    report: Report, is_faulty: np.ndarray, check_gradients: Callable[[], Array]
) -> np.ndarray:
    """Returns [R], the place in `_VALUES` of what first stopped being finite in a one-step chunk.

    Checking the gradients takes a program of its own, so it is done only if they may be the cause.
    """
    bad_loss = ~np.isfinite(report.loss)
    bad_weights = ~report.weights_finite
    gradient_is_suspect = is_faulty & ~bad_loss & bad_weights
    bad_gradient = np.zeros_like(gradient_is_suspect)
    if gradient_is_suspect.any():
        gradient_finite = np.asarray(check_gradients())
        bad_gradient = gradient_is_suspect & ~gradient_finite
    # For each run, the first condition that holds decides.
    conditions = [bad_loss, bad_gradient, bad_weights]
    return np.select(conditions, [_LOSS, _GRADIENT, _WEIGHTS], default=_STATE)


def describe_failure(
    fault: np.ndarray, steps: np.ndarray, is_finite: np.ndarray
) -> tuple[str | None, np.ndarray]:
    """Returns what failed in one run, or None, and at which points of its curve it was healthy.

    Args:
        fault: [2], the run's first fault.
        steps: [points], the step of each point of its curve.
        is_finite: [points] bool, whether its loss and its predictions were finite there.
    """
    fault_step, failed_value = fault
    has_fault = failed_value != _NONE
    # A method's state may hold an infinity on purpose, so that alone does not fail a run.
    fault_is_fatal = has_fault and failed_value != _STATE
    is_healthy = is_finite
    if fault_is_fatal:
        is_healthy = is_healthy & (steps <= fault_step)
    if is_healthy.all():
        return None, is_healthy

    # The run has failed. Any fault before its first bad point, fatal or not, is named as the cause.
    first_bad_step = steps[~is_healthy][0]
    if has_fault and fault_step < first_bad_step:
        return f"diverged at step {fault_step}: {_VALUES[failed_value]} not finite", is_healthy
    return f"diverged by step {first_bad_step}: the predictions were not finite", is_healthy
