"""From a problem and a point of the grid to the rows and labels that one run sees."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.counts import normalise_columns, pair_counts
from noisyjax.core.inputs import Inputs
from noisyjax.core.seeds import Stream, key_for, shuffled
from noisyjax.data.matrix import read_matrix
from noisyjax.data.streamed import blocks, on_demand, pick
from noisyjax.errors import InputError, check_choice
from noisyjax.methods.base import Method, Rows
from noisyjax.noise import flips as noise
from noisyjax.runs import NO_ROWS, Draw, Run
from noisyjax.sweep.grid import RunSpec, trusted_rows
from noisyjax.sweep.problem import Problem

NOISE_KINDS = (*noise.FLIPS, "instance", "outside")


class Sampler:
    """Draws the runs of one problem. All methods at a (noise, level, seed) get the same rows."""

    def __init__(self, problem: Problem, kinds: Iterable[object], inputs: Inputs) -> None:
        self._problem, self._inputs = problem, inputs
        self.matrices: dict[str, np.ndarray] = {}
        for kind in map(str, kinds):
            path = Path(kind).expanduser()
            if kind not in NOISE_KINDS and (path.suffix or path.is_file()):
                self.matrices[kind] = read_matrix(path, problem.classes)
            else:
                check_choice("noise", kind, (*NOISE_KINDS, "or the path of a CSV matrix"))

    def run(self, spec: RunSpec, method: Method) -> Run:
        """The run at this point of the grid. Refuses one that cannot be drawn or scored."""
        problem, size = self._problem, spec.train_size + trusted_rows(spec)
        if size == 0:
            raise InputError("train_size is 0, and there are no clean rows to train on instead.")
        if spec.oracle and not problem.truth_known:
            raise InputError(f"{spec.method} needs the true labels. Name them with clean_column.")
        if spec.noise == "outside" and _count(spec) > len(problem.outside):
            raise InputError(
                f"Noise 'outside' at level {spec.noise_level:g} needs {_count(spec)} rows of other "
                f"classes from extra_dataset, which has {len(problem.outside)}."
            )
        gamma = 1.0 if spec.gamma is None else spec.gamma
        return Run(method, spec.seed, size, partial(self.draw, spec), gamma)

    def draw(self, spec: RunSpec) -> Draw:
        """The run's data."""
        clean, given = self._split(spec)
        noisy, q = self._corrupt(spec, given)
        if q is None or self._problem.noisy:
            q = realised_noise(self._problem, noisy)[1]
        trusted = clean.pick(slice(trusted_rows(spec)))
        return Draw(noisy, trusted, NO_ROWS if spec.clean_use == "train" else clean, q)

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
            labels = _by_features(seed, given, self._inputs, count, classes)
            return Rows(given.rows, np.asarray(labels)), None
        flips = self.matrices.get(spec.noise)
        if flips is None:
            flips = np.asarray(_flips(seed, spec.noise, classes))
        labels, q = _by_flips(seed, given.labels, flips, count, spec.noise_level)
        return Rows(given.rows, np.asarray(labels)), np.asarray(q)


def realised_noise(problem: Problem, noisy: Rows) -> tuple[float | None, np.ndarray | None]:
    """The share of these labels that are wrong, and the Q that counts them, if known."""
    if not problem.truth_known or not len(noisy.rows):
        return None, None
    truth = problem.truth[noisy.rows]
    q = _realised(noisy.labels, truth, len(problem.classes))
    return float(np.mean(noisy.labels != truth)), np.asarray(q)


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
