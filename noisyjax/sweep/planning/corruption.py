"""The kinds of noise in one sweep: their names, and what each does to a run's rows.

A flip matrix `flips[new, true]` says where a label goes if it is corrupted. At the level p, that
gives Q = (1 - p) I + p flips. K is the number of classes.
"""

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
from noisyjax.fitting.disk_cache import DiskCache
from noisyjax.methods.base import Rows
from noisyjax.noise import flips
from noisyjax.noise.instance import draw_from_features, part_dependent
from noisyjax.noise.published import MAPS, published_flips
from noisyjax.noise.user_function import NoiseFunction, call_noise
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.expansion import NO_NOISE, distinct_names
from noisyjax.sweep.planning.problem import Problem
from noisyjax.training.engine.lowered import cached_jit

NOISE_KINDS = (*flips.FLIPS, *MAPS, "instance", "part_dependent", "outside")

_CIFAR_SHAPE = (32, 32, 3)


class Corruption:
    """The checked kinds of noise of a sweep, ready to be applied.

    Attributes:
        name_of: The name of each entry of `Grid.noise`.
        names: Those names, in order.
        matrices: The user's flip matrices [K, K], by name.
        functions: The user's noise functions, by name.
    """

    def __init__(self, problem: Problem, noises: Iterable[Any], inputs: Inputs) -> None:
        """Reads and checks the noises. `inputs` are for those that depend on a row's features."""
        self._problem = problem
        self._inputs = inputs
        self._class_count = len(problem.classes)
        # A built-in name is reserved for the noise of that name, so that no function can take it.
        reserved = {name: name for name in (*NOISE_KINDS, NO_NOISE)}
        self.name_of = distinct_names(noises, _noise_name, reserved)
        self.names = list(self.name_of.values())
        self.matrices: dict[str, np.ndarray] = {}
        self.functions: dict[str, NoiseFunction] = {}

        for noise, name in self.name_of.items():
            if callable(noise):
                self.functions[name] = noise
            elif not isinstance(noise, str):
                matrix = np.array(noise)
                self.matrices[name] = as_matrix("the noise matrix", matrix, problem.classes)
            elif _is_path(noise):
                self.matrices[name] = read_matrix(Path(noise).expanduser(), problem.classes)
            else:
                # The last entry is only there for the error message, which lists the choices.
                choices = (*NOISE_KINDS, "or the path of a CSV matrix")
                check_choice("noise", noise, choices, flips.SYNONYMS)

        for name in self.names:
            if name in MAPS:
                published_flips(name, problem.classes)  # It refuses classes that are not its own.
        if "sparse" in self.names and self._class_count > MAX_MATRIX_CLASSES:
            raise InputError(f"The noise sparse takes at most {MAX_MATRIX_CLASSES:,} classes.")

    def knows(self, name: str) -> bool:
        """Returns whether it can apply the noise of that name."""
        return name in self.names or name in NOISE_KINDS or name == NO_NOISE

    def check(self, spec: RunSpec) -> None:
        """Refuses a run that needs more outside rows than there are."""
        needed = _corrupted_count(spec)
        available = len(self._problem.outside)
        if spec.noise == "outside" and needed > available:
            raise InputError(
                f"Noise 'outside' at level {spec.noise_level:g} needs {needed} rows of other "
                f"classes from extra_dataset, which has {available}."
            )

    def corrupt(self, spec: RunSpec, untrusted: Rows) -> tuple[Rows, np.ndarray | None]:
        """Returns the rows with the run's noise added, and its Q [K, K] if the noise has one."""
        if spec.train_size == 0:
            return untrusted, None
        if spec.noise == "outside":
            return self._swap_in_outside_rows(spec, untrusted), None
        matrix = self.flip_matrix(spec.noise, spec.seed)
        if matrix is None:
            return Rows(untrusted.rows, self._labels_without_matrix(spec, untrusted)), None
        labels, q = _corrupt_by_matrix(
            np.uint32(spec.seed), untrusted.labels, matrix, _corrupted_count(spec), spec.noise_level
        )
        return Rows(untrusted.rows, np.asarray(labels)), np.asarray(q)

    def flip_matrix(self, name: str, seed: int) -> np.ndarray | None:
        """Returns the noise's flip matrix [K, K], or None if it has none or that is too large."""
        if name in flips.FLIPS and self._class_count <= MAX_MATRIX_CLASSES:
            return np.asarray(_built_in_flips(np.uint32(seed), name, self._class_count))
        if name in MAPS:
            return published_flips(name, self._problem.classes)
        return self.matrices.get(name)

    def _swap_in_outside_rows(self, spec: RunSpec, untrusted: Rows) -> Rows:
        """Returns the same labels, some of them now on rows that belong to none of the classes."""
        count = _corrupted_count(spec)
        outside = self._problem.outside
        positions = shuffled(spec.seed, Stream.CORRUPTED, len(untrusted.rows))[:count]
        replacements = shuffled(spec.seed, Stream.REPLACEMENTS, len(outside))[:count]
        rows = untrusted.rows.copy()
        rows[positions] = outside[replacements]
        return Rows(rows, untrusted.labels)

    def _labels_without_matrix(self, spec: RunSpec, untrusted: Rows) -> np.ndarray:
        """Returns the noisy labels under a noise that has no flip matrix."""
        if spec.noise == "instance":
            return _replace_some(spec, untrusted.labels, self._favoured_labels(spec, untrusted))
        if spec.noise in flips.SHIFTS:  # It only gets here if its matrix would be too large.
            replacements = flips.draw_by_shifting(
                key_for(spec.seed, Stream.REPLACEMENTS),
                jnp.asarray(untrusted.labels),
                spec.noise,
                self._class_count,
            )
            return _replace_some(spec, untrusted.labels, replacements)

        generator = np.random.default_rng([spec.seed, Stream.REPLACEMENTS])
        if spec.noise == "part_dependent":
            return part_dependent(
                generator,
                untrusted.labels,
                spec.noise_level,
                self._class_count,
                lambda positions: self._scaled_blocks(untrusted.rows[positions]),
            )
        # Each value is worked out only if the user's function has an argument of its name.
        return call_noise(
            self.functions[spec.noise],
            spec.noise,
            untrusted.labels,
            self._class_count,
            level=lambda: spec.noise_level,
            x=lambda: self._inputs.x[untrusted.rows],
            rng=lambda: generator,
            key=lambda: key_for(jnp.uint32(spec.seed), Stream.REPLACEMENTS),
        )

    def _favoured_labels(self, spec: RunSpec, untrusted: Rows) -> np.ndarray:
        """Returns, for each row, the wrong label that its features lead to."""
        favoured = np.empty_like(untrusted.labels)
        start = 0
        for x in self._blocks(untrusted.rows):
            end = start + len(x)
            favoured[start:end] = _favoured_in_block(
                np.uint32(spec.seed),
                start,
                untrusted.labels[start:end],
                self._inputs._replace(x=x),
                self._class_count,
            )
            start = end
        return favoured

    def _blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the inputs of these rows a block at a time, since all may not fit in memory."""
        lazy_rows = pick(on_demand(self._inputs.x), rows)
        yield from blocks(lazy_rows)

    def _scaled_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the inputs of these rows a block at a time, scaled as the network sees them."""
        inputs = self._inputs
        for x in self._blocks(rows):
            standardised = (x - inputs.centre) / inputs.spread
            yield np.clip(standardised, -inputs.bound, inputs.bound)


def check_could_be_cifar(data: Dataset) -> None:
    """Refuses data whose classes are just 0 to 9, unless its images have CIFAR-10's shape."""
    digits = tuple(str(digit) for digit in range(10))
    if data.classes != digits:
        return  # Other names are either CIFAR-10's own, or have been refused already.
    [first_image] = originals(data)[:1]
    if data.source.has_files:
        with Image.open(first_image) as image:
            channels = Image.getmodebands(image.mode)
            shape = (image.width, image.height, channels)
    else:
        shape = first_image.shape
    if shape != _CIFAR_SHAPE:
        raise InputError(
            f"cifar_asymmetric moves trucks to automobiles and so on, but {data.name} has the "
            "classes 0 to 9 and no 32x32 colour images. If it is CIFAR-10, name its classes "
            "(airplane to truck) in the labels, or use the noise cifar_by_number. If not, give a "
            "matrix as noise."
        )


def _is_path(noise: str) -> bool:
    """Returns whether the text stands for a file, and not for a built-in noise or a typo."""
    if noise in NOISE_KINDS:
        return False
    path = Path(noise).expanduser()
    return bool(path.suffix) or path.is_file()


def _noise_name(noise: Any) -> str:
    """Returns what the results call an entry of `Grid.noise`."""
    if isinstance(noise, str):
        return noise
    if callable(noise):
        function = getattr(noise, "func", noise)  # A functools.partial has no name of its own.
        return getattr(function, "__name__", type(noise).__name__)
    digest = hashlib.sha256(repr(noise).encode()).hexdigest()[:6]
    return f"matrix {digest}"


def _corrupted_count(spec: RunSpec) -> int:
    return round(spec.noise_level * spec.train_size)


def _replace_some(
    spec: RunSpec, labels: np.ndarray, replacements: np.ndarray | Array
) -> np.ndarray:
    """Returns the labels, with the run's share of them taken from `replacements`."""
    key = key_for(jnp.uint32(spec.seed), Stream.CORRUPTED)
    count = _corrupted_count(spec)
    noisy = flips.replace_exactly(key, jnp.asarray(labels), jnp.asarray(replacements), count)
    return np.asarray(noisy)


@partial(jax.jit, static_argnames=("name", "classes"))
def _built_in_flips(seed: Array, name: str, classes: int) -> Array:
    return flips.FLIPS[name](key_for(seed, Stream.FLIPS), classes)


@partial(cached_jit, cache=DiskCache())
def _corrupt_by_matrix(
    seed: Array, labels: Array, flip_matrix: Array, count: Array, level: Array
) -> tuple[Array, Array]:
    """Returns the labels with `count` of them drawn anew by the flip matrix, and Q."""
    replacement_key = key_for(seed, Stream.REPLACEMENTS)
    replacements = flips.draw_from_columns(replacement_key, labels, flip_matrix)
    choice_key = key_for(seed, Stream.CORRUPTED)
    noisy_labels = flips.replace_exactly(choice_key, labels, replacements, count)
    return noisy_labels, flips.at_level(flip_matrix, level)


@partial(jax.jit, static_argnames="classes")
def _favoured_in_block(
    seed: Array, start: int, labels: Array, inputs: Inputs, classes: int
) -> Array:
    """Returns the favoured wrong labels of the block of rows that begins at position `start`."""
    key = key_for(seed, Stream.REPLACEMENTS)
    return draw_from_features(key, labels, classes, features=inputs.take, first_row=start)
