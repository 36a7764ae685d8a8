"""A user's function as a kind of noise."""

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
    """Calls the function with the arguments that it names, and returns its noisy labels [N].

    Besides `labels` and `classes`, it may name any of the `offered` arguments. Each of those is
    given as a function, so that a large one is made only if it is wanted.
    """
    offered["labels"] = labels.copy
    offered["classes"] = lambda: classes
    parameters = inspect.signature(function).parameters.values()
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    unknown = [argument for argument in required if argument not in offered]
    if unknown:
        raise InputError(
            f"The noise {name} takes {listing(unknown)}. Name its arguments among: "
            f"{listing(sorted(offered))}."
        )
    wanted = [parameter.name for parameter in parameters if parameter.name in offered]
    try:
        arguments = {argument: offered[argument]() for argument in wanted}
        noisy = np.asarray(function(**arguments))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The noise {name} fails. {type(error).__name__}: {error}") from error

    is_one_integer_per_row = noisy.shape == labels.shape and noisy.dtype.kind in "iu"
    if not is_one_integer_per_row or noisy.min() < 0 or noisy.max() >= classes:
        examples = listing(np.unique(noisy), most=3, last=1)
        raise InputError(
            f"The noise {name} must return {len(labels)} integers from 0 to {classes - 1}, but "
            f"gave {noisy.dtype} of shape {noisy.shape}: {examples}."
        )
    return noisy.astype(labels.dtype)
