"""Starting every run from a trained model, in place of random weights."""

import json
import os
from typing import Any, TypeAlias

from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError, listing
from noisyjax.fitting.trained import TrainedModel, describe_model, had_scaled_inputs, load_model
from noisyjax.models.wrapping import Model
from noisyjax.training.recipe import Training

Start: TypeAlias = Model | TrainedModel | os.PathLike[str]

# The entries of a model's header that the new data must share, and words for a difference.
_MUST_MATCH = {
    "task": "another kind of label",
    "classes": "other classes",
    "shape": "rows of another shape",
    "dtype": "values of another type",
    "feature_names": "other columns",
    "columns": "other columns, or columns with other values",
}


def is_trained(model: object) -> bool:
    """Returns whether this is a trained model, or names the file of one."""
    if isinstance(model, str):
        return model.lower().endswith(".npz")
    return isinstance(model, TrainedModel | os.PathLike)


def starting_model(model: Start | None) -> TrainedModel | None:
    """Returns `model` if it is trained, loads it if it names a file, and else returns None."""
    if not is_trained(model):
        return None
    start = model if isinstance(model, TrainedModel) else load_model(str(model))
    if start.header["finetune"]:
        raise InputError("Training cannot start from a fine-tuned model. Give finetune instead.")
    return start


def check_start(start: TrainedModel, data: Dataset, training: Training, takes_ids: bool) -> None:
    """Refuses a model whose weights do not suit this data.

    `takes_ids` says whether its module looks its inputs up, as an embedding does.
    """
    if takes_ids and had_scaled_inputs(start.header):
        raise InputError(
            "Training cannot start from that model: its module looks up ids, but it was trained "
            "on scaled ones. Give the module itself."
        )
    if not training.standardise:  # It is on by default, so the user has asked to turn it off.
        raise InputError("standardise would have no effect. A trained model keeps its scaling.")

    inputs = start.inputs(data.x)
    header = describe_model(start.module, networks=1, data=data, inputs=inputs, convolutions="auto")
    new = _as_in_a_file(header)
    old = _as_in_a_file(start.header)
    refusal = "Training cannot start from that model: it had"
    for name, difference in _MUST_MATCH.items():
        if new[name] != old[name]:
            old_values = f" ({listing(old[name])})" if name in ("classes", "shape") else ""
            raise InputError(f"{refusal} {difference}{old_values} than {data.name}.")
    if _encoder_digest(new) != _encoder_digest(old):
        raise InputError(f"{refusal} another encoder than {data.name}.")


def _as_in_a_file(header: dict[str, Any]) -> dict[str, Any]:
    """Returns the header as it would come back from a file, with lists in place of tuples."""
    return json.loads(json.dumps(header, default=float))


def _encoder_digest(header: dict[str, Any]) -> str | None:
    encoder = header["encoder"] or header["text_encoder"]
    return encoder["digest"] if encoder else None
