"""Telling a user's module whether it is training."""

import inspect
from typing import Any

# The usual names for a module's training switch, and the value of each while training.
_SWITCHES = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def switches(module: Any, train: bool) -> dict[str, Any]:
    """The keywords that set those switches which the module takes."""
    accepted = inspect.signature(module.__call__).parameters
    return {name: value == train for name, value in _SWITCHES.items() if name in accepted}
