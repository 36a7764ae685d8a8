"""Scoring a wave as it trains, and collecting its results. Nothing flows back into training."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from noisyjax.models.dataflow import reached_from
from noisyjax.models.network import Variables
from noisyjax.training import hooks
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.predictor import Predictor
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
_MOST_KEPT_CELLS = 2**26  # The rows of both splits, times the classes, times the wave's runs.


class Monitoring(NamedTuple):
    """What one run is scored on, besides the test rows."""

    monitors: Mapping[str, Monitor]
    true_labels: np.ndarray | None  # [M], in its lane's order. Only `Method.metrics` sees them.
    # The training rows to predict after the last step, for `Outcome.logits`. None keeps no logits.
    last_rows: np.ndarray | None


class LastLogits(NamedTuple):
    """A finished run's logits [N, K] for each split. A row that was not predicted has NaN."""

    train: Any
    test: Any


class Outcome(NamedTuple):
    """What one run leaves behind, on the host."""

    variables: Variables
    curve: dict[str, np.ndarray]  # Each array leads with the points of the learning curve.
    fault: np.ndarray  # [2], as described in `faults.py`.
    method_state: Any
    q: Any = None  # [K, K], if the method has one.
    q_before_refit: Any = None  # [K, K], if the method refits it.
    logits: LastLogits | None = None


class Evaluation:
    """A wave at its present step, as it is scored.

    The last step is scored several times over: for the curve, for refitting Q and for finding wrong
    labels. So its logits are kept, unless they are very many.
    """

    def __init__(self, wave: Wave, monitoring: Sequence[Monitoring]) -> None:
        self._wave = wave
        self._monitoring = padded(monitoring, len(wave.lanes))
        self._q = wave.transition_matrix()
        self._variables = wave.scored_variables()
        is_last_step = wave.step == wave.plan.sizes.steps
        self._keeps_logits = is_last_step and _has_room_for_logits(wave)
        # Each run has its own training rows, but all have the same test rows.
        self._train = self._predictor(wave.resources.train, same_rows=False)
        test = wave.resources.test
        self._test = None if test is None else self._predictor(test.source, same_rows=True)

    def _predictor(self, source: BatchSource, *, same_rows: bool) -> Predictor:
        wave = self._wave
        predictor = wave.predictor(wave.plan.network, self._variables, source, same_rows=same_rows)
        return predictor.remembering() if self._keeps_logits else predictor

    def scores(self) -> dict[str, np.ndarray]:
        """Returns a point of the runs' learning curves, as arrays [R, ...]."""
        wave = self._wave
        scores = self._test_scores()
        if self._q is not None and wave.plan.sizes.classes <= MAX_CURVE_CLASSES:
            scores["q"] = np.array(self._q)
        if self._monitoring[0].monitors:  # A wave's runs all have the same kinds of monitor.
            scores |= self._monitor_scores()
        if wave.plan.method.overrides("metrics"):
            true_labels = stacked([run.true_labels for run in self._monitoring])
            scores |= _method_metrics(wave, true_labels)
        return scores

    def _test_scores(self) -> dict[str, np.ndarray]:
        wave = self._wave
        test = wave.resources.test
        if test is None:
            return {"finite": wave.weights_finite}
        assert self._test is not None
        test_rows = np.arange(len(test.labels))
        rows_by_run = np.tile(test_rows, (len(wave.lanes), 1))  # [R, N]
        # This applies `classify(logits, q)` to each run's logits for those rows.
        predicted = self._test.summarise(rows_by_run, classify, self._q)
        return score_test_rows(predicted, test.labels, wave.plan.sizes.classes)

    def _monitor_scores(self) -> dict[str, np.ndarray]:
        """Returns each monitor's scores [R], from one prediction of all the monitored rows."""
        monitors_by_run = [run.monitors for run in self._monitoring]
        rows_by_run = []
        for monitors in monitors_by_run:
            rows_by_run.append(np.concatenate([monitor.rows for monitor in monitors.values()]))
        longest = max(len(rows) for rows in rows_by_run)
        length = max(longest, 1)  # If runs train only on trusted rows, `longest` can be 0.
        # `np.resize` pads a run's rows by repeating them. The padding is not scored.
        padded_rows = np.stack([np.resize(rows, length) for rows in rows_by_run])  # [R, length]

        predicted = self._train.summarise(padded_rows, self._monitor_summary(), self._q)
        return score_monitors(predicted, monitors_by_run)

    def _monitor_summary(self) -> Callable[..., Any]:
        plan = self._wave.plan
        validates = plan.training.validation > 0
        has_validation_loss = validates and plan.sizes.classes <= MAX_CURVE_CLASSES
        return classify_with_probabilities if has_validation_loss else classify

    def rehearse(self) -> None:
        """Predicts one row of each split, and refits a built-in method's Q on copies of it.

        The results are thrown away. The point is that JAX compiles those programs.
        """
        wave = self._wave
        first_row = np.zeros((len(wave.lanes), 1), int)  # [R, 1]
        if self._test is not None:
            self._test.summarise(first_row, classify, self._q)
        if self._monitoring[0].monitors:
            self._train.summarise(first_row, self._monitor_summary(), self._q)
        # A user's `refit` gets only real rows. On copies of one it might fail, or loop for ever.
        if self._refits_q() and wave.plan.method.built_in:
            probabilities = self._train.summarise(first_row, jax.nn.softmax)  # [R, 1, K]
            row_count = self._rows_to_refit().shape[1]
            wave.call(hooks.refit, self._q, probabilities.repeat(row_count, axis=1))

    def outcomes(self) -> list[Outcome]:
        """Returns the outcome of each run of a wave that has finished."""
        wave = self._wave
        outcome = _bare_outcome(wave, self._variables)._replace(q=self._q)
        if self._refits_q():
            outcome = outcome._replace(q=self._refitted_q(), q_before_refit=self._q)
        if self._keeps_logits:
            outcome = outcome._replace(logits=self._predict_last_rows())
        return _by_run(outcome, wave)

    def _refits_q(self) -> bool:
        return self._q is not None and self._wave.plan.method.overrides("refit")

    def _rows_to_refit(self) -> np.ndarray:
        """Returns each run's rows [R, n] from which its Q is fitted again."""
        most_rows = MAX_REFIT_CELLS // self._wave.plan.sizes.classes
        return np.stack([lane.rows[:most_rows] for lane in self._wave.lanes])

    def _refitted_q(self) -> jax.Array:
        probabilities = self._train.summarise(self._rows_to_refit(), jax.nn.softmax)  # [R, n, K]
        return self._wave.call(hooks.refit, self._q, probabilities)

    def _predict_last_rows(self) -> LastLogits | None:
        """Returns the kept logits of both splits, or None without `last_rows` or test rows.

        Scoring has already predicted the test rows, and perhaps some of the runs' `last_rows`.
        """
        rows_by_run = [run.last_rows for run in self._monitoring if run.last_rows is not None]
        if not rows_by_run or self._test is None:
            return None
        self._train.remember(rows_by_run)  # Predicts the rows that `known` still lacks.
        return LastLogits(train=self._train.known, test=self._test.known)


def _has_room_for_logits(wave: Wave) -> bool:
    test = wave.resources.test
    rows = wave.resources.train.row_count
    if test is not None:
        rows += test.source.row_count
    return len(wave.lanes) * rows * wave.plan.sizes.classes <= _MOST_KEPT_CELLS


def unscored_outcomes(wave: Wave) -> list[Outcome]:
    """Returns the outcome of each run of a finished wave that gets no scores and no final Q."""
    return _by_run(_bare_outcome(wave, wave.scored_variables()), wave)


def _bare_outcome(wave: Wave, variables: Variables) -> Outcome:
    return Outcome(
        variables=variables,
        curve={name: np.stack(points, axis=1) for name, points in wave.curve.items()},
        fault=wave.faults,
        method_state=wave.state.method_state,
    )


def _by_run(outcome: Outcome, wave: Wave) -> list[Outcome]:
    """Splits an outcome whose arrays lead with the run axis, and drops the wave's padding."""
    on_host = jax.device_get(outcome)
    return [of_lane(on_host, lane) for lane in range(wave.count)]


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
