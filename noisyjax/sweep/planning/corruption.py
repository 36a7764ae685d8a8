"""The kinds of noise in one sweep: their names, and what each does to a run's rows."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from noisyjax.core.counts import MAX_MATRIX_CLASSES
from noisyjax.core.inputs import Inputs
from noisyjax.core.seeds import Stream, key_for, shuffled
from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.formats.matrix import as_matrix, read_matrix
from noisyjax.data.streamed import blocks, on_demand, pick
from noisyjax.errors import InputError, check_choice
from noisyjax.methods.base import Rows
from noisyjax.noise import flips
from noisyjax.noise.own import NoiseFunction, call_noise
from noisyjax.noise.part_dependent import part_dependent
from noisyjax.noise.published import MAPS, published_flips
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.expansion import distinct_names
from noisyjax.sweep.planning.problem import Problem
from noisyjax.training.engine.lowered import kept_jit

NOISE_KINDS = (*flips.FLIPS, *MAPS, "instance", "part_dependent", "outside")


class Corruption:
    """Building it reads and checks the matrices."""

    def __init__(self, problem: Problem, kinds: Iterable[Any], inputs: Inputs) -> None:
        self._problem, self._inputs = problem, inputs
        named = distinct_names(kinds, _name, {kind: kind for kind in (*NOISE_KINDS, "none")})
        self.name_of, self.names = named, list(named.values())
        self.matrices: dict[str, np.ndarray] = {}  # The user's own.
        self.functions: dict[str, NoiseFunction] = {}
        for kind, name in named.items():
            if callable(kind):
                self.functions[name] = kind
            elif not isinstance(kind, str):
                self.matrices[name] = as_matrix("the noise matrix", np.array(kind), problem.classes)
            elif kind not in NOISE_KINDS and (
                (path := Path(kind).expanduser()).suffix or path.is_file()
            ):
                self.matrices[name] = read_matrix(path, problem.classes)
            else:
                check_choice("noise", kind, (*NOISE_KINDS, "or the path of a CSV matrix"))
        for name in MAPS.keys() & self.names:
            published_flips(name, problem.classes)
        self._many = len(problem.classes) > MAX_MATRIX_CLASSES
        if self._many and "sparse" in self.names:
            raise InputError(f"The noise sparse takes at most {MAX_MATRIX_CLASSES:,} classes.")

    def check(self, spec: RunSpec) -> None:
        """Refuses a run that cannot be drawn."""
        if spec.noise == "outside" and _count(spec) > len(self._problem.outside):
            raise InputError(
                f"Noise 'outside' at level {spec.noise_level:g} needs {_count(spec)} rows of other "
                f"classes from extra_dataset, which has {len(self._problem.outside)}."
            )

    def corrupt(self, spec: RunSpec, given: Rows) -> tuple[Rows, np.ndarray | None]:
        """The rows with noise added, and the Q that describes it, if one does."""
        if not spec.train_size:
            return given, None
        if spec.noise == "outside":  # The labels stay, and the inputs are swapped.
            outside, rows, count = self._problem.outside, given.rows.copy(), _count(spec)
            swapped = shuffled(spec.seed, Stream.CORRUPTED, len(rows))[:count]
            rows[swapped] = outside[shuffled(spec.seed, Stream.REPLACEMENTS, len(outside))[:count]]
            return Rows(rows, given.labels), None
        if (matrix := self.matrix(spec.noise, spec.seed)) is None:
            return Rows(given.rows, self._by_row(spec, given)), None
        labels, q = _by_flips(
            np.uint32(spec.seed), given.labels, matrix, _count(spec), spec.noise_level
        )
        return Rows(given.rows, np.asarray(labels)), np.asarray(q)

    def matrix(self, name: str, seed: int) -> np.ndarray | None:
        """Where a corrupted label goes, flips[new, true], if that depends only on its class."""
        if name in flips.FLIPS and not self._many:
            return np.asarray(_flips(np.uint32(seed), name, len(self._problem.classes)))
        if name in MAPS:
            return published_flips(name, self._problem.classes)
        return self.matrices.get(name)

    def _by_row(self, spec: RunSpec, given: Rows) -> np.ndarray:
        """The labels under a noise that no matrix describes."""
        classes, inputs = len(self._problem.classes), self._inputs
        if spec.noise == "instance":
            return np.asarray(
                _by_features(np.uint32(spec.seed), given, inputs, _count(spec), classes)
            )
        if spec.noise in flips.SHIFTS:
            keys = [key_for(spec.seed, x) for x in (Stream.REPLACEMENTS, Stream.CORRUPTED)]
            labels = jnp.asarray(given.labels)
            wrong = flips.draw_without_matrix(keys[0], labels, spec.noise, classes)
            return np.asarray(flips.corrupt(keys[1], labels, wrong, _count(spec)))
        random = np.random.default_rng([spec.seed, Stream.REPLACEMENTS])

        def scaled(some: np.ndarray) -> Iterator[np.ndarray]:
            for x in blocks(pick(on_demand(inputs.x), given.rows[some])):
                yield np.clip((x - inputs.centre) / inputs.spread, -inputs.bound, inputs.bound)

        if spec.noise == "part_dependent":
            return part_dependent(random, given.labels, spec.noise_level, classes, scaled)
        return call_noise(
            self.functions[spec.noise],
            spec.noise,
            given.labels,
            classes,
            level=lambda: spec.noise_level,
            x=lambda: inputs.x[given.rows],
            rng=lambda: random,
            key=lambda: key_for(jnp.uint32(spec.seed), Stream.REPLACEMENTS),
        )


def check_cifar(data: Dataset) -> None:
    """Refuses to take the classes 0 to 9 for CIFAR-10's, unless the images could be its own."""
    if data.classes != tuple("0123456789"):
        return  # They are its names, or are refused anyway.
    first = originals(data)[:1][0]
    if data.source.has_files:
        with Image.open(first) as image:
            shape = (*image.size, Image.getmodebands(image.mode))
    else:
        shape = first.shape
    if shape != (32, 32, 3):
        raise InputError(
            f"cifar_asymmetric moves trucks to automobiles and so on, but {data.name} has the "
            "classes 0 to 9 and no 32x32 colour images. If it is CIFAR-10, name its classes "
            "(airplane to truck) in the labels, or use the noise cifar_by_number. If not, give a "
            "matrix as noise."
        )


def _name(kind: Any) -> str:
    if callable(kind):
        return getattr(getattr(kind, "func", kind), "__name__", type(kind).__name__)
    return (
        kind
        if isinstance(kind, str)
        else f"matrix {hashlib.sha256(repr(kind).encode()).hexdigest()[:6]}"
    )


def _count(spec: RunSpec) -> int:
    return round(spec.noise_level * spec.train_size)


@partial(jax.jit, static_argnums=(1, 2))
def _flips(seed: Array, kind: str, classes: int) -> Array:
    return flips.FLIPS[kind](key_for(seed, Stream.FLIPS), classes)


@kept_jit
def _by_flips(
    seed: Array, labels: Array, matrix: Array, count: Array, level: Array
) -> tuple[Array, Array]:
    wrong = flips.draw_from_flips(key_for(seed, Stream.REPLACEMENTS), labels, matrix)
    labels = flips.corrupt(key_for(seed, Stream.CORRUPTED), labels, wrong, count)
    return labels, flips.noise_matrix(matrix, level)


def _by_features(seed: np.uint32, given: Rows, inputs: Inputs, count: int, classes: int) -> Array:
    wrong, first = np.empty_like(given.labels), 0
    for x in blocks(pick(on_demand(inputs.x), given.rows)):
        some = slice(first, first + len(x))
        wrong[some] = _favoured(seed, first, given.labels[some], inputs._replace(x=x), classes)
        first += len(x)
    key = key_for(jnp.asarray(seed), Stream.CORRUPTED)
    return flips.corrupt(key, jnp.asarray(given.labels), jnp.asarray(wrong), count)


@partial(jax.jit, static_argnums=4)
def _favoured(seed: Array, first: int, labels: Array, inputs: Inputs, classes: int) -> Array:
    key = key_for(seed, Stream.REPLACEMENTS)
    return flips.draw_from_features(key, labels, classes, inputs.take, first)
