"""Scoring a wave as it trains, and collecting its results. Nothing flows back into training."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from noisyjax.models.dataflow import reached_from
from noisyjax.models.network import Variables
from noisyjax.training import hooks
from noisyjax.training.engine.scores import (
    MAX_CURVE_CLASSES,
    Monitor,
    classify,
    classify_with_probabilities,
    score_monitors,
    score_test_rows,
)
from noisyjax.training.engine.sizing import MAX_REFIT_CELLS
from noisyjax.training.engine.waves import Wave, of_lane, padded, stacked

METRIC_PREFIX = "metric_"  # It stands before the names of a method's own metrics, in a curve.


class Monitoring(NamedTuple):
    """What one run is scored on, besides the test rows."""

    monitors: Mapping[str, Monitor]
    true_labels: np.ndarray | None  # [M], in its lane's order. Only `Method.metrics` sees them.


class Outcome(NamedTuple):
    """What one run leaves behind, on the host."""

    variables: Variables
    curve: dict[str, np.ndarray]  # Each array leads with the points of the learning curve.
    fault: np.ndarray  # [2], as described in `faults.py`.
    method_state: Any
    q: Any = None  # [K, K], if the method has one.
    q_before_refit: Any = None  # [K, K], if the method refits it.


def evaluate(wave: Wave, monitoring: Sequence[Monitoring]) -> dict[str, np.ndarray]:
    """Returns the wave's scores at its present step, as arrays [R, ...]."""
    monitoring = padded(monitoring, len(wave.lanes))
    classes = wave.plan.sizes.classes
    q = wave.transition_matrix()

    scores = {}
    if q is not None and classes <= MAX_CURVE_CLASSES:
        scores["q"] = np.array(q)
    test = wave.resources.test
    if test is None:
        scores["finite"] = wave.weights_finite
    else:
        predicted = wave.predict(test.source, np.arange(len(test.labels)), classify, q)
        scores |= score_test_rows(predicted, test.labels, classes)
    if monitoring[0].monitors:
        scores |= _monitor_scores(wave, q, [run.monitors for run in monitoring])
    if wave.plan.method.overrides("metrics"):
        true_labels = stacked([run.true_labels for run in monitoring])
        scores |= _method_metrics(wave, true_labels)
    return scores


def _monitor_scores(
    wave: Wave, q: Any, monitors_by_run: Sequence[Mapping[str, Monitor]]
) -> dict[str, np.ndarray]:
    """Returns each monitor's scores [R], from one prediction of all the monitored rows."""
    rows_by_run = []
    for monitors in monitors_by_run:
        rows_by_run.append(np.concatenate([monitor.rows for monitor in monitors.values()]))
    longest = max(len(rows) for rows in rows_by_run)
    length = max(longest, 1)  # A run on trusted rows alone monitors none.
    padded_rows = np.stack([np.pad(rows, (0, length - len(rows))) for rows in rows_by_run])

    plan = wave.plan
    has_validation_loss = plan.training.validation > 0 and plan.sizes.classes <= MAX_CURVE_CLASSES
    summary = classify_with_probabilities if has_validation_loss else classify
    predicted = wave.predict(wave.resources.train, padded_rows, summary, q)
    return score_monitors(predicted, monitors_by_run)


def _method_metrics(wave: Wave, true_labels: np.ndarray | None) -> dict[str, np.ndarray]:
    # The logits cost a pass over all rows, so they are computed only if they are read.
    logits = wave.training_logits() if _metrics_read_logits(wave, true_labels) else None
    metrics = jax.device_get(wave.call(hooks.metrics, wave.state, true_labels, logits))
    return {METRIC_PREFIX + name: values for name, values in metrics.items()}


def _metrics_read_logits(wave: Wave, true_labels: np.ndarray | None) -> bool:
    """Traces the method's `metrics` for one run, and returns whether anything uses the logits."""
    plan = wave.plan

    def of_one_run(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape[1:], array.dtype)

    state, labels = jax.tree.map(of_one_run, (wave.state, true_labels))
    logits_shape = (plan.method.networks, plan.sizes.rows, plan.sizes.classes)
    logits = jax.ShapeDtypeStruct(logits_shape, np.float32)
    trace = jax.make_jaxpr(hooks.metrics, static_argnums=0)
    program = trace(plan, wave.lanes[0], state, labels, logits).jaxpr
    logits_variable = program.invars[-1]
    dependants = reached_from(program, [logits_variable]) - {logits_variable}
    return bool(dependants)


def outcomes(wave: Wave, with_q: bool) -> list[Outcome]:
    """Returns the outcome of each run of a wave that has finished."""
    plan = wave.plan
    outcome = Outcome(
        variables=wave.scored_variables(),
        curve={name: np.stack(points, axis=1) for name, points in wave.curve.items()},
        fault=wave.faults,
        method_state=wave.state.method_state,
        q=wave.transition_matrix() if with_q else None,
    )
    if outcome.q is not None and plan.method.overrides("refit"):
        most_rows = MAX_REFIT_CELLS // plan.sizes.classes
        rows = np.stack([lane.rows[:most_rows] for lane in wave.lanes])
        probabilities = wave.predict(wave.resources.train, rows, jax.nn.softmax)
        refitted = wave.call(hooks.refit, outcome.q, probabilities)
        outcome = outcome._replace(q=refitted, q_before_refit=outcome.q)
    outcome = jax.device_get(outcome)
    return [of_lane(outcome, lane) for lane in range(wave.count)]
