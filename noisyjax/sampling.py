"""From a problem and a point of the grid to the rows and labels that one run sees."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core import noise
from noisyjax.core.counts import normalise_columns, pair_counts
from noisyjax.core.inputs import Inputs
from noisyjax.core.methods import METHODS
from noisyjax.core.methods.base import Knobs, Rows, Sample
from noisyjax.core.run import Run
from noisyjax.core.seeds import Stream, key_for, shuffled
from noisyjax.data.matrix import read_matrix
from noisyjax.data.streamed import blocks, on_demand, pick
from noisyjax.errors import InputError, check_choice
from noisyjax.grid import RunSpec, trusted_rows
from noisyjax.problem import Problem

NOISE_KINDS = (*noise.FLIPS, "instance", "outside")


class Draw(NamedTuple):
    """A run's data, and the truth about its noise, which is None where unknown."""

    sample: Sample
    realised_noise: float | None
    realised_q: np.ndarray | None  # [K, K]


class Sampler:
    """Draws the runs of one problem. All methods at a (noise, level, seed) get the same rows."""

    def __init__(self, problem: Problem, kinds: Iterable[object]) -> None:
        self._problem = problem
        self.matrices: dict[str, np.ndarray] = {}
        for kind in map(str, kinds):
            path = Path(kind).expanduser()
            if kind not in NOISE_KINDS and (path.suffix or path.is_file()):
                self.matrices[kind] = read_matrix(path, problem.classes)
            else:
                check_choice("noise", kind, (*NOISE_KINDS, "or the path of a CSV matrix"))

    def check(self, spec: RunSpec) -> None:
        """Refuses a run that cannot be drawn or scored."""
        problem, method = self._problem, METHODS[spec.method]
        if spec.train_size + trusted_rows(spec) == 0:
            raise InputError("train_size is 0, and there are no clean rows to train on instead.")
        if method.oracle and not problem.truth_known:
            raise InputError(f"{spec.method} needs the true labels. Name them with clean_column.")
        if spec.noise == "outside" and _count(spec) > len(problem.outside):
            raise InputError(
                f"Noise 'outside' at level {spec.noise_level:g} needs {_count(spec)} rows of other "
                f"classes from extra_dataset, which has {len(problem.outside)}."
            )
        if method.needs_clean:
            if spec.clean_use in (None, "train"):
                raise InputError(
                    f"{spec.method} needs clean rows: set clean_size above 0, with clean_use "
                    "estimate or both."
                )
            method.check(self._split(spec)[0].labels, problem.classes)

    def draw(self, spec: RunSpec) -> Draw:
        """The run's data."""
        problem, classes = self._problem, len(self._problem.classes)
        clean, given = self._split(spec)
        noisy, q = self._corrupt(spec, given)
        share = realised = None
        if problem.truth_known and spec.train_size:
            truth = problem.truth[noisy.rows]
            share = float(np.mean(noisy.labels != truth))
            realised = np.asarray(_realised(noisy.labels, truth, classes))
        true_q = realised if q is None or problem.noisy else q
        sample = Sample(
            spec.seed, classes, noisy, clean, true_q if METHODS[spec.method].oracle else None
        )
        return Draw(sample, share, realised)

    def _split(self, spec: RunSpec) -> tuple[Rows, Rows]:
        """The clean rows under their true labels, and the untrusted ones under those given."""
        problem = self._problem
        pool = problem.pool[shuffled(spec.seed, Stream.ROWS, len(problem.pool))]
        if problem.trusted is None:
            clean, pool = np.split(pool, [spec.clean_size])
        else:
            clean = problem.trusted[shuffled(spec.seed, Stream.ROWS, len(problem.trusted), 1)]
        clean, untrusted = clean[: spec.clean_size], pool[: spec.train_size]
        return Rows(clean, problem.truth[clean]), Rows(untrusted, problem.labels[untrusted])

    def _corrupt(self, spec: RunSpec, given: Rows) -> tuple[Rows, np.ndarray | None]:
        """The rows with noise added, and the Q that describes it, if one does."""
        seed, classes, count = np.uint32(spec.seed), len(self._problem.classes), _count(spec)
        if not spec.train_size:
            return given, None
        if spec.noise == "outside":  # The labels stay, and the inputs are swapped.
            outside = self._problem.outside
            rows = given.rows.copy()
            swapped = shuffled(spec.seed, Stream.CORRUPTED, len(rows))[:count]
            rows[swapped] = outside[shuffled(spec.seed, Stream.REPLACEMENTS, len(outside))[:count]]
            return Rows(rows, given.labels), None
        if spec.noise == "instance":
            labels = _by_features(seed, given, self._problem.inputs, count, classes)
            return Rows(given.rows, np.asarray(labels)), None
        flips = self.matrices.get(spec.noise)
        if flips is None:
            flips = np.asarray(_flips(seed, spec.noise, classes))
        labels, q = _by_flips(seed, given.labels, flips, count, spec.noise_level)
        return Rows(given.rows, np.asarray(labels)), np.asarray(q)


def as_run(seed: int, noisy: Rows, clean: Rows, q: np.ndarray, knobs: Knobs) -> Run:
    """Mixes untrusted and trusted rows into the arrays that the engine trains on."""
    order = shuffled(seed, Stream.MIXING, len(noisy.rows) + len(clean.rows))
    return Run(
        seed=np.uint32(seed),
        rows=np.concatenate([noisy.rows, clean.rows])[order],
        labels=np.concatenate([noisy.labels, clean.labels])[order],
        trusted=order >= len(noisy.rows),
        q=q,
        knobs=Knobs(*map(np.float32, knobs)),
    )


def _count(spec: RunSpec) -> int:
    return round(spec.noise_level * spec.train_size)


@partial(jax.jit, static_argnums=(1, 2))
def _flips(seed: Array, kind: str, classes: int) -> Array:
    return noise.FLIPS[kind](key_for(seed, Stream.FLIPS), classes)


@jax.jit
def _by_flips(
    seed: Array, labels: Array, flips: Array, count: Array, level: Array
) -> tuple[Array, Array]:
    wrong = noise.draw_from_flips(key_for(seed, Stream.REPLACEMENTS), labels, flips)
    labels = noise.corrupt(key_for(seed, Stream.CORRUPTED), labels, wrong, count)
    return labels, noise.noise_matrix(flips, level)


def _by_features(seed: np.uint32, given: Rows, inputs: Inputs, count: int, classes: int) -> Array:
    wrong, first = np.empty_like(given.labels), 0
    for x in blocks(pick(on_demand(inputs.x), given.rows)):
        some = slice(first, first + len(x))
        wrong[some] = _favoured(seed, first, given.labels[some], inputs._replace(x=x), classes)
        first += len(x)
    key = key_for(jnp.asarray(seed), Stream.CORRUPTED)
    return noise.corrupt(key, jnp.asarray(given.labels), jnp.asarray(wrong), count)


@partial(jax.jit, static_argnums=4)
def _favoured(seed: Array, first: int, labels: Array, inputs: Inputs, classes: int) -> Array:
    key = key_for(seed, Stream.REPLACEMENTS)
    return noise.draw_from_features(key, labels, classes, inputs.take, first)


@partial(jax.jit, static_argnums=2)
def _realised(labels: Array, truth: Array, classes: int) -> Array:
    return normalise_columns(pair_counts(labels, truth, classes, truth >= 0))
