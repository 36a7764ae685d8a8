"""A function of the user's as a kind of noise."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from noisyjax.errors import InputError, listing

NoiseFunction = Callable[..., Any]


def call_noise(
    function: NoiseFunction,
    name: str,
    labels: np.ndarray,
    classes: int,
    **offered: Callable[[], Any],
) -> np.ndarray:
    """[N] noisy labels. The function gets those of the `offered` values that it names."""
    offered |= {"labels": labels.copy, "classes": lambda: classes}
    parameters = inspect.signature(function).parameters
    unknown = [k for k, p in parameters.items() if k not in offered and p.default is p.empty]
    if unknown:
        raise InputError(
            f"The noise {name} takes {listing(unknown)}. Name its arguments among: "
            f"{listing(sorted(offered))}."
        )
    try:
        noisy = np.asarray(function(**{k: offered[k]() for k in parameters if k in offered}))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The noise {name} fails. {type(error).__name__}: {error}") from error
    whole = noisy.dtype.kind in "iu"
    if noisy.shape != labels.shape or not whole or noisy.min() < 0 or noisy.max() >= classes:
        raise InputError(
            f"The noise {name} must return {len(labels)} integers from 0 to {classes - 1}, but "
            f"gave {noisy.dtype} of shape {noisy.shape}: {listing(np.unique(noisy), 3, last=1)}."
        )
    return noisy.astype(labels.dtype)
