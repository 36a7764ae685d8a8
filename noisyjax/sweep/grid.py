"""The axes of a sweep, and the place of one run among them.

A row is trusted, or clean, if its label is known to be true. Only untrusted rows get noise.
"""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.methods.fields import MethodLike, method_class
from noisyjax.noise.user_function import NoiseFunction

MAX_RUNS = 10_000
RATES = ("learning_rate", "weight_decay")  # The axes whose default is the recipe's value.
GIVEN_NOISE = "given"  # The noise of labels that came noisy, and were left as they are.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid:
    """What a sweep varies. It runs the product of the lists, and refuses one that no run uses.

    Attributes:
        methods: Names of built-in methods, or instances or subclasses of `Method`. By default
            plain, posterior_q and, where true labels are known, known_q.
        noise: Kinds of noise, matrices m[noisy, true] as arrays or CSV paths, or functions. A
            function returns noisy labels, and takes by name any of `labels`, `level`, `classes`,
            the inputs `x`, a NumPy generator `rng` and a JAX `key`.
        noise_levels: Shares of the untrusted labels to corrupt. By default each noise has four,
            up to the level at which any method must break; labels that are already noisy have 0.
        seeds: Each sets a run's rows, noise, first weights and batches.
        train_size: Untrusted rows to train on, besides any clean ones. By default all. With 0,
            a run trains on the trusted rows alone.
        clean_size: Rows that keep their true label and are trusted. By default none or, beside
            an extra data set, the whole main one.
        clean_use: What the clean rows are for: estimate (Q only), train, or both.
        imbalance: The commonest class's untrusted rows over the rarest's, before any noise. The
            sizes fall exponentially. With 1 the classes stay as they are.
        alpha: top_down's weight on the given label.
        gamma: The weight of an untrusted row's loss. A trusted row's is 1.
        penalty: The strength of learned_q's penalty. By default 0.7 over the number of classes.
        params: Values for the methods' fields. `beta` sweeps that field of each method that has
            it, and `gce.q` that of one method.
        learning_rate: Peak rates to use in place of the recipe's.
        weight_decay: Weight decays to use in place of the recipe's.

    Example:
        >>> grid = Grid(methods=["plain", "gce"], params={"gce.q": [0.5, 0.7]}, seeds=range(5))
        >>> grid.seeds
        (0, 1, 2, 3, 4)
    """

    methods: Sequence[MethodLike] | None = None
    noise: Sequence[str | os.PathLike[str] | ArrayLike | NoiseFunction] = ("uniform",)
    noise_levels: Sequence[float] | None = None
    seeds: Sequence[int] = (0, 1, 2)
    train_size: Sequence[int | None] = (None,)
    clean_size: Sequence[int | None] = (None,)
    clean_use: Literal["estimate", "train", "both"] = "both"
    alpha: Sequence[float] = (0.5,)
    gamma: Sequence[float] = (1.0,)
    penalty: Sequence[float | None] = (None,)
    params: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict, hash=False)
    learning_rate: Sequence[float | None] = (None,)
    weight_decay: Sequence[float | None] = (None,)
    imbalance: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        """Checks every value, and turns each axis into a tuple."""
        check_choice("clean_use", self.clean_use, ("estimate", "train", "both"))
        is_one_matrix = getattr(self.noise, "ndim", 0) == 2
        if is_one_matrix:
            object.__setattr__(self, "noise", [self.noise])

        for name, check in _VALUE_CHECKS.items():
            axis = getattr(self, name)
            if axis is None and name in ("methods", "noise_levels"):
                continue  # Their defaults depend on the data, and are filled in later.
            values = [check(name, value) for value in _as_list(name, axis)]
            # Equal methods are merged later, since a user's class may compare as it likes.
            if name != "methods":
                values = list(dict.fromkeys(values))
            object.__setattr__(self, name, tuple(values))

        params = {name: tuple(_as_list(name, axis)) for name, axis in dict(self.params).items()}
        object.__setattr__(self, "params", params)


def _as_list(name: str, axis: Any) -> list[Any]:
    """Returns an axis's values. It may be one value or any iterable, even an endless one."""
    if isinstance(axis, Iterable) and not isinstance(axis, str):
        values = list(itertools.islice(axis, MAX_RUNS + 1))
    else:
        values = [axis]
    if not 1 <= len(values) <= MAX_RUNS:
        raise InputError(f"{name} must list from 1 to {MAX_RUNS:,} values.")
    return values


def _check_method(_name: str, method: MethodLike) -> MethodLike:
    method_class(method)  # This refuses anything that is no method.
    return method


def _check_noise(_name: str, noise: Any) -> Any:
    """Returns a kind of noise in a hashable form: a function, a text, or a matrix as tuples."""
    if callable(noise):
        return noise
    if isinstance(noise, str | os.PathLike):
        return str(noise)
    try:
        rows = np.asarray(noise, float).tolist()
        return tuple(tuple(row) for row in rows)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"noise must list names, paths, matrices or functions, not {noise!r}."
        ) from error


# A check takes an axis's name and one value. It returns the value, or raises an InputError.
_Check = Callable[[str, Any], Any]


def _allowing_none(check: _Check) -> _Check:
    return lambda name, value: None if value is None else check(name, value)


_VALUE_CHECKS: dict[str, _Check] = {
    "methods": _check_method,
    "noise": _check_noise,
    "noise_levels": partial(check_float, low=0, high=1),
    "seeds": partial(check_int, low=0, high=2**32 - 1),
    "train_size": _allowing_none(partial(check_int, low=0)),
    "clean_size": _allowing_none(partial(check_int, low=0)),
    "imbalance": partial(check_float, low=1),
    "alpha": partial(check_float, low=0, high=1),
    "gamma": partial(check_float, low=0),
    "penalty": _allowing_none(partial(check_float, low=0)),
    "learning_rate": _allowing_none(partial(check_float, low=1e-12)),
    "weight_decay": _allowing_none(partial(check_float, low=0)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One point of a grid, with its defaults filled in. What the run ignores is None.

    Besides a value on each axis of the `Grid`, it has:

    Attributes:
        params: The name and the value of each field of the method.
        oracle: Whether the method was told the true noise.
        revision: The revision of a built-in method's code.
        method_code: A hash of what a user's method computes.
        noise_code: A hash of the labels that a user's noise function gave.
    """

    method: str
    noise: str
    noise_level: float
    seed: int
    train_size: int
    clean_size: int
    clean_use: str | None = None
    imbalance: float = 1.0
    alpha: float | None = None
    gamma: float | None = None
    penalty: float | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    params: tuple[tuple[str, Any], ...] = ()
    oracle: bool = False
    revision: int = 1
    method_code: str | None = None
    noise_code: str | None = None


def recorded_noise(spec: RunSpec, labels_are_all_true: bool) -> str:
    """Returns the name of the run's noise, which is `given` if it came with the labels.

    Args:
        spec: The run.
        labels_are_all_true: Whether all its untrusted labels are known to be true.
    """
    has_noise_function = spec.noise_code is not None  # It may change labels even at level 0.
    adds_noise = spec.noise_level > 0 or has_noise_function
    may_have_come_noisy = not labels_are_all_true and spec.train_size != 0
    if may_have_come_noisy and not adds_noise:
        return GIVEN_NOISE
    return spec.noise


def trusted_rows(spec: RunSpec) -> int:
    """Returns the number of clean rows that the run trains on."""
    return 0 if spec.clean_use == "estimate" else spec.clean_size
