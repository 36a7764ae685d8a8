"""Settings that act only beside another: handing them to it, and refusing them without it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from noisyjax.errors import InputError
from noisyjax.methods.fields import MethodLike
from noisyjax.training.recipe import Training

# Fields of built-in methods that a recipe or a grid has names of its own for. They reach the
# method where it is given by name: an instance or a class has its own.
FIELD_OWNERS = {
    "alpha": "top_down",
    "penalty": "learned_q",
    "release": "learned_q",
    "penalty_kind": "learned_q",
}


def fields_for(method: MethodLike, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings that are fields of this method."""
    owned = (name for name, owner in FIELD_OWNERS.items() if owner == method)
    return {name: settings[name] for name in owned if name in settings}


def unmet_needs(training: Training, methods: Sequence[MethodLike], scaled: bool) -> dict[str, str]:
    """What each setting lacks that could not act. `scaled` data is a table's, with no text."""
    needs = {
        name: f"the method {owner}, given by its name. For another method's field, set it in the "
        "method or in params"
        for name, owner in FIELD_OWNERS.items()
        if owner not in methods
    }
    if training.optimizer not in ("sgd", "convnet_sgd"):
        needs["momentum"] = "the optimizer sgd or convnet_sgd. For a method's field, use params"
    if training.schedule != "step":
        needs["milestones"] = "the schedule step"
    if training.has_own_rates:
        needs["schedule"] = "the function that builds an optimiser: a finished one has its own"
    if scaled:
        needs["standardise"] = "arrays or images: a table's columns are always scaled"
    return needs


def refuse_idle(settings: Any, needs: Mapping[str, str], spare: Collection[str] = ()) -> None:
    """Refuses a field of a recipe or a grid that has been changed, but lacks what it `needs`."""
    for field in dataclasses.fields(settings):
        name = field.name
        if name in needs and name not in spare and getattr(settings, name) != field.default:
            raise InputError(f"{name} would have no effect. It needs {needs[name]}.")
