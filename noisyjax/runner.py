"""Turns points of a grid into finished runs, a wave at a time."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from noisyjax.core.ambiguity import Ambiguity, Contest, contest
from noisyjax.core.counts import q_error
from noisyjax.core.methods import METHODS
from noisyjax.core.methods.base import Knobs, Method, Prior, Rows, Setting
from noisyjax.core.run import Network, Plan, Run, Variables
from noisyjax.core.training import Training, count_steps
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.engine.devices import replicate
from noisyjax.engine.feed import Feed
from noisyjax.engine.groups import Engine
from noisyjax.engine.progress import progress_bar
from noisyjax.engine.waves import Outcome
from noisyjax.grid import RunSpec, trusted_rows
from noisyjax.problem import Problem
from noisyjax.sampling import Draw, Sampler, as_run

_top_class = partial(jnp.argmax, axis=-1)


class Finished(NamedTuple):
    """A run that has just trained."""

    spec: RunSpec
    findings: dict[str, Any]  # The measured fields of its `RunResult`.
    wave_width: int
    variables: Variables | None  # If they were asked for.


@dataclasses.dataclass(frozen=True)
class Job:
    """What all runs of a sweep share."""

    problem: Problem
    sampler: Sampler
    network: Network
    training: Training
    ambiguity: Ambiguity | None

    def plan(self, method: Method, rows: int) -> Plan:
        """The program that trains this method on so many rows."""
        training, classes = self.training, len(self.problem.classes)
        batch_size, steps = min(training.batch_size, rows), count_steps(training, rows)
        return Plan(self.network, method, Setting(training, classes, rows, batch_size, steps))


class Runner:
    """Trains some runs of a job. Building it checks that they fit, and trains nothing."""

    def __init__(
        self,
        job: Job,
        specs: Sequence[RunSpec],
        wave_width: int | None,
        checkpoints: Checkpoints | None,
    ) -> None:
        self._job = job
        self._groups: dict[Plan, list[RunSpec]] = {}
        for spec in sorted(specs, key=lambda spec: spec.seed):
            plan = job.plan(METHODS[spec.method], spec.train_size + trusted_rows(spec))
            self._groups.setdefault(plan, []).append(spec)
        sizes = {plan: len(group) for plan, group in self._groups.items()}
        self._engine = Engine(job.problem.inputs, sizes, wave_width, checkpoints)
        self._test = Feed(self._engine.mesh, job.problem.test)
        self._labels = replicate(self._engine.mesh, job.problem.test_labels)
        self._predictions: dict[str, np.ndarray] = {}
        rule = job.ambiguity
        self._contest = rule and partial(contest, rule.top, rule.second)

    def train(self, keep_variables: bool, progress: bool) -> Iterator[list[Finished]]:
        """Yields the runs of each wave as it ends."""
        steps = sum(plan.setting.steps * len(group) for plan, group in self._groups.items())
        count, done = sum(map(len, self._groups.values())), 0
        with progress_bar(f"0/{count} runs", steps, progress) as bar:
            for plan, group in self._groups.items():
                work = partial(self._train_wave, plan, keep_variables, bar.update)
                for finished in self._engine.in_waves(plan, group, work):
                    yield finished
                    done += len(finished)
                    bar.set_description_str(f"{done}/{count} runs", refresh=False)

    def _train_wave(
        self,
        plan: Plan,
        keep_variables: bool,
        progress: Callable[[int], object],
        specs: Sequence[RunSpec],
        size: int,
    ) -> list[Finished]:
        draws = [self._job.sampler.draw(spec) for spec in specs]
        priors = plan.method.prepare([draw.sample for draw in draws], self._fit)
        runs = list(map(_as_run, specs, draws, priors))
        wave = self._engine.start(plan, runs, size)
        outcomes = wave.complete(self._test, self._labels, progress)
        variables = wave.variables() if keep_variables else None
        contests = None
        if self._job.ambiguity and self._contest:
            on_test = self._job.ambiguity.split == "test"
            contests = wave.predict(self._test if on_test else self._engine.feed, self._contest)
        finished = []
        for lane, spec in enumerate(specs):
            findings = _findings(
                plan.method, self._job.problem, draws[lane], priors[lane], outcomes[lane]
            )
            findings["ambiguous"] = self._ambiguous(runs[lane], contests[lane]) if contests else {}
            width = size // self._engine.mesh.size
            finished.append(Finished(spec, findings, width, variables[lane] if variables else None))
        return finished

    def _fit(self, requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
        """The `Fit` that methods prepare with. Runs that ask for the same model share it."""
        keys = [
            f"{seed} {hashlib.sha256(np.stack(rows).data).hexdigest()}" for seed, rows in requests
        ]
        known = {key: self._predictions[key] for key in keys if key in self._predictions}
        identity = np.eye(len(self._job.problem.classes), dtype=np.float32)
        groups: dict[Plan, dict[str, Run]] = {}
        for key, (seed, rows) in zip(keys, requests, strict=True):
            if key not in known:
                run = as_run(seed, rows, rows.pick(slice(0)), identity, Knobs())
                groups.setdefault(self._job.plan(Method(), len(rows.rows)), {})[key] = run
        for plan, runs in groups.items():
            waves = self._engine.in_waves(plan, list(runs.values()), partial(self._classify, plan))
            known |= zip(runs, itertools.chain.from_iterable(waves), strict=True)
        self._predictions = known  # Runs are sorted by seed, so older ones will not come again.
        return [known[key] for key in keys]

    def _classify(self, plan: Plan, runs: Sequence[Run], size: int) -> list[np.ndarray]:
        wave = self._engine.start(plan, runs, size)
        wave.advance(plan.setting.steps, lambda _: None)
        return wave.predict(self._engine.feed, _top_class)

    def _ambiguous(self, run: Run, found: Contest) -> dict[str, np.ndarray]:
        """The ambiguous rows of the filtered split, the least certain first."""
        problem, rule = self._job.problem, self._job.ambiguity
        rows, labels, ids = run.rows, run.labels, problem.ids
        if rule and rule.split == "test":
            labels, ids = problem.test_labels, problem.test_ids
            rows = np.arange(len(labels))
        hits = np.flatnonzero(found.ambiguous[rows])
        hits = hits[np.argsort(found.probabilities[rows[hits], 0], kind="stable")]
        return {
            "row": rows[hits],
            "id": ids[rows[hits]].astype(str if ids.dtype == object else int),
            "label": labels[hits],
            "classes": found.classes[rows[hits]],
            "probabilities": found.probabilities[rows[hits]],
        }


def _as_run(spec: RunSpec, draw: Draw, prior: Prior) -> Run:
    knobs = {name: getattr(spec, name) for name in Knobs._fields if getattr(spec, name) is not None}
    trusted = draw.sample.clean.pick(slice(trusted_rows(spec)))
    return as_run(spec.seed, draw.sample.noisy, trusted, prior.q, Knobs(**knobs))


def _findings(
    method: Method, problem: Problem, draw: Draw, prior: Prior, outcome: Outcome
) -> dict[str, Any]:
    steps, losses, score, q_path = outcome.curve
    accuracy = score.noisy_accuracy if problem.test_is_noisy else score.accuracy
    healthy = np.isfinite(losses) & score.finite
    status = prior.status if healthy.all() else f"diverged by step {steps[healthy.argmin()]}"
    curve = {
        "step": steps,
        "train_loss": losses,
        "test_accuracy": np.where(healthy, accuracy, np.nan),
        "q": q_path if method.has_q else None,
        "confusion": score.confusion,
    }
    findings = {
        "status": status,
        "realised_noise": draw.realised_noise,
        "realised_q": draw.realised_q,
        "curve": {name: values for name, values in curve.items() if values is not None},
    }
    if status != "ok":
        return findings
    findings["test_accuracy"] = round(float(accuracy[-1]), 7)
    if method.has_q:
        findings["q"] = outcome.q
    if method.has_q and draw.realised_q is not None:
        findings["q_error"] = float(q_error(outcome.q, draw.realised_q))
        if method.refits_q:
            findings["q_error_before_refit"] = float(q_error(outcome.trained_q, draw.realised_q))
    return findings
