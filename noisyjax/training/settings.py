"""Settings that act only together with another: passing them on, and refusing them without it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from noisyjax.errors import InputError
from noisyjax.methods.fields import MethodLike
from noisyjax.training.recipe import Training

# `Training` and `Grid` have these keywords as shortcuts to a field of one built-in method. The
# method has the field's default and checks its value. A shortcut applies only where the method is
# given by its name, since an instance already has its fields.
FIELD_OWNERS = {
    "alpha": "top_down",
    "penalty": "learned_q",
    "release": "learned_q",
    "penalty_kind": "learned_q",
}


def fields_for(method: MethodLike, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that `FIELD_OWNERS` lists as shortcuts to this method's fields."""
    return {
        name: settings[name]
        for name, owner in FIELD_OWNERS.items()
        if owner == method and name in settings
    }


def unmet_needs(
    training: Training, methods: Sequence[MethodLike], is_scaled: bool
) -> dict[str, str]:
    """Returns the settings that would have no effect with this recipe, these methods and this data.

    Each setting's name maps to the words that complete the message "It needs ...".

    `is_scaled` says that the data comes already standardised, as a table with no text does.
    """
    needs: dict[str, str] = {}
    for name, owner in FIELD_OWNERS.items():
        if owner not in methods:
            needs[name] = (
                f"the method {owner}, given by its name. For another method's field, set it in the "
                "method or in params"
            )
    if training.optimizer not in ("sgd", "convnet_sgd"):
        needs["momentum"] = "the optimizer sgd or convnet_sgd. For a method's field, use params"
    if training.schedule != "step":
        needs["milestones"] = "the schedule step"
    if training.has_own_rates:
        needs["schedule"] = "the function that builds an optimiser: a finished one has its own"
    if training.finetune is not None:
        needs["standardise"] = "a model on embeddings: a fine-tuned encoder keeps its own scaling"
    if is_scaled:
        needs["standardise"] = "arrays or images: a table's columns are always scaled"
    return needs


def refuse_idle(settings: Any, needs: Mapping[str, str], exempt: Collection[str] = ()) -> None:
    """Refuses a field that was changed from its default, but would have no effect.

    Args:
        settings: A `Training` or a `Grid`.
        needs: The fields that would have no effect, each with what it lacks, from `unmet_needs`.
        exempt: The fields that are never refused.
    """
    for field in dataclasses.fields(settings):
        if field.name not in needs or field.name in exempt:
            continue
        if getattr(settings, field.name) != field.default:
            raise InputError(f"{field.name} would have no effect. It needs {needs[field.name]}.")
