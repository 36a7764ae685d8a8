"""Telling a user's module whether it is training. Linen and NNX modules share these conventions."""

import inspect
from typing import Any

# The usual names of the argument that sets a module's mode.
_TRUE_IN_TRAINING = ("train", "training", "is_train", "is_training")
_TRUE_IN_INFERENCE = ("deterministic", "use_running_average")


def mode_keywords(module: Any, train: bool) -> dict[str, Any]:
    """Returns the keywords for calling the module in training mode or in inference mode."""
    keywords = {}
    for name in inspect.signature(module.__call__).parameters:
        if name in _TRUE_IN_TRAINING:
            keywords[name] = train
        elif name in _TRUE_IN_INFERENCE:
            keywords[name] = not train
    return keywords
