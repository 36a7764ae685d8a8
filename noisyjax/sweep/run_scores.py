"""From a trained run to its `RunResult`: its scores against the truth, and its ambiguous rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from noisyjax.core import counts
from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.fitting.runs import TrainedRun
from noisyjax.sweep.config import run_id
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.layout import Layout
from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.predictions import (
    RunPredictions,
    calibration_scores,
    detection_scores,
    predict_rows,
)
from noisyjax.sweep.results import metric_column
from noisyjax.sweep.run_result import RunResult, rounded
from noisyjax.training.engine.evaluation import METRIC_PREFIX


def score_run(
    layout: Layout, spec: RunSpec, trained: TrainedRun, predictions: RunPredictions | None = None
) -> RunResult:
    """Returns the run's result. A run that failed has its curve, but no final scores.

    Any `predictions` that the caller has already made of this run are used.
    """
    curve = reported_curve(trained.curve, spec, layout.problem)
    class_accuracy = curve.pop("class_accuracy")[-1]  # [K]. Only the last evaluation's is kept.

    labels = trained.draw.noisy.labels
    truth = trained.draw.truth
    realised_noise = None
    realised_q = None
    if truth is not None and len(truth):
        realised_noise = float(np.mean(labels != truth))
        realised_q = counts.realised_q(labels, truth, len(layout.problem.classes))

    # Count the untrusted training rows of each class: by the true class, or else by the label.
    row_classes = labels if truth is None else layout.problem.classes_of(trained.draw.noisy.rows)
    has_class = row_classes >= 0
    class_rows = np.bincount(row_classes[has_class], minlength=len(class_accuracy))

    ambiguous = {}
    if layout.ambiguity:
        ambiguous = _ambiguous_rows(trained, layout, layout.ambiguity)

    result = RunResult(
        run_id=run_id(layout.config, spec),
        spec=spec,
        status=trained.status,
        realised_noise=realised_noise,
        realised_q=realised_q,
        class_rows=class_rows,
        curve=curve,
        ambiguous=ambiguous,
        environment=layout.config["environment"] | {"wave_width": trained.wave_width},
    )
    if trained.status != "ok":
        return result
    if predictions is None:
        predictions = predict_rows(layout.job.data, trained, every_row=False)
    # Noisy test labels are predicted through the method's Q.
    test_q = trained.q if layout.problem.test_is_noisy else None
    scores: dict[str, Any] = detection_scores(predictions, truth)
    scores |= calibration_scores(predictions, test_q)
    return dataclasses.replace(
        result,
        **scores,
        test_accuracy=rounded(curve["test_accuracy"][-1]),
        class_accuracy=class_accuracy,
        metrics=_last_own_metrics(trained.curve, spec),
        q=trained.q,
        q_error=_q_error(trained.q, realised_q),
        q_error_before_refit=_q_error(trained.q_before_refit, realised_q),
    )


def reported_curve(curve: Mapping[str, Any], spec: RunSpec, problem: Problem) -> dict[str, Any]:
    """Returns the engine's curve, or one point of it, under the names that a result has.

    Beside a test score, the engine has one with the prefix `noisy_`, which predicts through the
    method's Q. That one is reported in its place if the test labels are noisy. The entry `finite`
    is no score: it only shows whether the run has diverged.
    """
    reported = {}
    for name, values in curve.items():
        if name.startswith("noisy_") or name == "finite":
            continue
        if name.startswith(METRIC_PREFIX):
            reported[metric_column(name.removeprefix(METRIC_PREFIX), spec)] = values
        elif problem.test_is_noisy:
            reported[name] = curve.get(f"noisy_{name}", values)
        else:
            reported[name] = values
    return reported


def _last_own_metrics(curve: Mapping[str, np.ndarray], spec: RunSpec) -> dict[str, float | None]:
    """Returns the last value of each of the method's own metrics, or None if it is not finite."""
    metrics = {}
    for name, values in curve.items():
        if name.startswith(METRIC_PREFIX):
            column = metric_column(name.removeprefix(METRIC_PREFIX), spec)
            metrics[column] = rounded(values[-1]) if np.isfinite(values[-1]) else None
    return metrics


def _q_error(q: np.ndarray | None, realised_q: np.ndarray | None) -> float | None:
    if q is None or realised_q is None:
        return None
    return float(counts.q_error(q, realised_q))


def _ambiguous_rows(trained: TrainedRun, layout: Layout, rule: Ambiguity) -> dict[str, np.ndarray]:
    """Returns `RunResult.ambiguous`: the rows on which the model hesitates, least sure first."""
    if rule.split == "test":
        assert layout.job.test is not None
        x, labels = layout.job.test
        ids = layout.problem.data.test_ids
        rows = np.arange(len(labels))
    else:
        draw = trained.draw
        x = layout.job.data.x
        labels = np.concatenate([draw.noisy.labels, draw.trusted.labels])
        ids = layout.problem.data.ids
        rows = np.concatenate([draw.noisy.rows, draw.trusted.rows])
    assert ids is not None

    predicted = trained.model.summarise(x, _top_two_function(rule))
    positions = np.flatnonzero(predicted.ambiguous[rows])  # These index `rows` and `labels`.
    top_two_probabilities = predicted.probabilities[rows[positions]]  # [ambiguous rows, 2]
    top_probability = top_two_probabilities[:, 0]
    least_sure_first = np.argsort(top_probability, kind="stable")
    positions = positions[least_sure_first]
    ambiguous_rows = rows[positions]
    id_type = str if ids.dtype == object else int  # An array of objects would need a pickle.
    return {
        "row": ambiguous_rows,
        "id": ids[ambiguous_rows].astype(id_type),
        "label": labels[positions],
        "classes": predicted.classes[ambiguous_rows],
        "probabilities": predicted.probabilities[ambiguous_rows],
    }


@functools.cache
def _top_two_function(rule: Ambiguity) -> Callable[[jax.Array], TopTwo]:
    """Returns the rule as a function of logits. It is cached, so that it compiles only once."""
    return lambda logits: top_two(rule.top, rule.second, jax.nn.softmax(logits))
