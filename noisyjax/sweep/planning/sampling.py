"""From a problem and a point of the grid to the rows and labels that one run sees."""

import hashlib
from functools import partial

import numpy as np
import pandas as pd

from noisyjax.core.counts import realised_q
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.errors import InputError
from noisyjax.fitting.runs import NO_ROWS, Draw, RowSource
from noisyjax.methods.base import Rows
from noisyjax.sweep.grid import RunSpec, trusted_rows
from noisyjax.sweep.planning import long_tail
from noisyjax.sweep.planning.corruption import Corruption
from noisyjax.sweep.planning.problem import Problem


class Sampler:
    """Draws the runs of one problem. All methods at a (noise, level, seed) get the same rows."""

    def __init__(self, problem: Problem, noise: Corruption) -> None:
        self._problem, self.noise = problem, noise
        self._codes: dict[tuple[object, ...], str] = {}

    def source(self, spec: RunSpec) -> RowSource:
        """The run's rows. Refuses a run that cannot be drawn or scored."""
        if spec.train_size + trusted_rows(spec) == 0:
            raise InputError("train_size is 0, and there are no clean rows to train on instead.")
        if spec.oracle and not self._problem.truth_known:
            raise InputError(f"{spec.method} needs the true labels. Name them with clean_column.")
        self.noise.check(spec)
        return RowSource(spec.train_size, trusted_rows(spec), partial(self.draw, spec))

    def draw(self, spec: RunSpec) -> Draw:
        """The run's data."""
        problem, (clean, given) = self._problem, self._split(spec)
        noisy, q = self.noise.corrupt(spec, given)
        truth = problem.truth[noisy.rows] if problem.truth_known else None
        if truth is not None and (q is None or problem.noisy):
            q = realised_q(noisy.labels, truth, len(problem.classes))
        trusted = clean.pick(slice(trusted_rows(spec)))
        return Draw(noisy, trusted, NO_ROWS if spec.clean_use == "train" else clean, truth, q)

    def noise_code(self, spec: RunSpec) -> str | None:
        """For a user's noise function, a hash of the labels that it gives this run."""
        if spec.noise not in self.noise.functions:
            return None
        key = (
            spec.noise,
            spec.noise_level,
            spec.seed,
            spec.train_size,
            spec.clean_size,
            spec.imbalance,
        )
        if key not in self._codes:
            first, again = (self.noise.corrupt(spec, self._split(spec)[1])[0] for _ in range(2))
            if not np.array_equal(first.labels, again.labels):
                raise InputError(
                    f"The noise {spec.noise} gives other labels each time, so methods could not be "
                    "compared. Take its randomness from an argument rng or key."
                )
            self._codes[key] = hashlib.sha256(first.labels.tobytes()).hexdigest()[:16]
        return self._codes[key]

    def _split(self, spec: RunSpec) -> tuple[Rows, Rows]:
        """The clean rows under their true labels, and the untrusted ones under those given."""
        problem = self._problem
        pool = problem.pool[shuffled(spec.seed, Stream.ROWS, len(problem.pool))]
        if spec.imbalance > 1:
            sizes = spec.train_size, spec.clean_size * (problem.trusted is None)
            parts = long_tail.split(
                problem.classes_of(pool), problem.class_sizes, spec.imbalance, *sizes
            )
            pool = pool[np.concatenate(parts)]
        if problem.trusted is None:
            clean, pool = np.split(pool, [spec.clean_size])
        else:
            clean = problem.trusted[shuffled(spec.seed, Stream.ROWS, len(problem.trusted), 1)]
        clean, untrusted = clean[: spec.clean_size], pool[: spec.train_size]
        return Rows(clean, problem.truth[clean]), Rows(untrusted, problem.labels[untrusted])


def label_table(problem: Problem, draw: Draw) -> pd.DataFrame:
    """A run's rows in the data's order, for use in another framework."""
    parts = {"train": draw.noisy, "validation": draw.validation, "trusted": draw.trusted}
    rows, labels = map(np.concatenate, zip(*parts.values(), strict=True))
    integers = problem.data.integer_classes
    names = pd.array([int(name) if integers else name for name in problem.classes])
    table = pd.DataFrame({"id": problem.ids[rows], "label": names.take(labels)}, rows)
    if problem.truth_known:
        table["true_label"] = names.take(problem.truth[rows], allow_fill=True)
    table["role"] = np.repeat(list(parts), [len(part.rows) for part in parts.values()])
    if len(problem.parts) > 1:
        table["dataset"] = np.where(rows < len(problem.parts[0].y), "main", "extra")
    return table.sort_index().reset_index(drop=True)
