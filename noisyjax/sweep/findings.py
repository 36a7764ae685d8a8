"""From a trained run to its row of the results."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from noisyjax.core import counts
from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.runs import TrainedRun
from noisyjax.sweep.config import SweepConfig, run_id
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.problem import Problem
from noisyjax.sweep.results import RunResult


def run_result(
    config: SweepConfig,
    spec: RunSpec,
    trained: TrainedRun,
    problem: Problem,
    ambiguity: Ambiguity | None,
) -> RunResult:
    """Scores the run against the truth, where that is known."""
    curve = dict(trained.curve)
    through_q = curve.pop("noisy_test_accuracy")
    if problem.test_is_noisy:
        curve["test_accuracy"] = through_q
    labels, truth = trained.draw.noisy.labels, trained.draw.truth
    share = realised_q = None
    if truth is not None and len(truth):
        share = float(np.mean(labels != truth))
        realised_q = np.asarray(counts.realised_q(labels, truth, len(problem.classes)))
    result = functools.partial(
        RunResult,
        run_id=run_id(config, spec),
        spec=spec,
        status=trained.status,
        realised_noise=share,
        realised_q=realised_q,
        curve=curve,
        ambiguous=_ambiguous(trained, problem, ambiguity) if ambiguity else {},
        environment=config["environment"] | {"wave_width": trained.wave_width},
    )
    if trained.status != "ok":
        return result()

    def error(q: np.ndarray | None) -> float | None:
        return None if q is None or realised_q is None else float(counts.q_error(q, realised_q))

    return result(
        test_accuracy=round(float(curve["test_accuracy"][-1]), 7),
        q=trained.q,
        q_error=error(trained.q),
        q_error_before_refit=error(trained.q_before_refit),
    )


def _ambiguous(trained: TrainedRun, problem: Problem, rule: Ambiguity) -> dict[str, np.ndarray]:
    """The ambiguous rows of the filtered split, the least certain first."""
    x, ids = problem.data.x, problem.ids
    rows, labels = map(np.concatenate, zip(trained.draw.noisy, trained.draw.trusted, strict=True))
    if rule.split == "test":
        x, ids, labels = problem.test_x, problem.test_ids, problem.test_labels
        rows = np.arange(len(labels))
    found = trained.model.summarise(x, _filter(rule))
    hits = np.flatnonzero(found.ambiguous[rows])
    hits = hits[np.argsort(found.probabilities[rows[hits], 0], kind="stable")]
    return {
        "row": rows[hits],
        "id": ids[rows[hits]].astype(str if ids.dtype == object else int),
        "label": labels[hits],
        "classes": found.classes[rows[hits]],
        "probabilities": found.probabilities[rows[hits]],
    }


@functools.cache  # The same function for each run, so that it compiles once.
def _filter(rule: Ambiguity) -> Callable[[jax.Array], TopTwo]:
    return lambda logits: top_two(rule.top, rule.second, jax.nn.softmax(logits))
