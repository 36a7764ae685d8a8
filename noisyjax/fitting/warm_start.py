"""Starting every run from a trained model."""

import json
import os
from typing import TypeAlias

from noisyjax.core.inputs import Inputs
from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError, listing
from noisyjax.fitting.trained import TrainedModel, describe_model, had_scaled_inputs, load_model
from noisyjax.models.wrapping import Model
from noisyjax.training.recipe import Training

Start: TypeAlias = Model | TrainedModel | os.PathLike[str]

_MUST_MATCH = {
    "classes": "classes",
    "shape": "rows of another shape",
    "dtype": "values of another type",
    "feature_names": "columns",
    "columns": "columns, or columns with other values",
}


def is_trained(model: object) -> bool:
    """Whether it is a trained model, or names the file of one."""
    is_file = isinstance(model, str) and model.lower().endswith(".npz")
    return is_file or isinstance(model, TrainedModel | os.PathLike)


def starting_model(model: Start | None) -> TrainedModel | None:
    """The trained model that `model` is or names."""
    if not is_trained(model):
        return None
    return model if isinstance(model, TrainedModel) else load_model(str(model))


def check_start(start: TrainedModel, data: Dataset, training: Training, takes_ids: bool) -> None:
    """Refuses a model whose weights do not suit this data."""
    if takes_ids and had_scaled_inputs(start.header):
        raise InputError(
            "Training cannot start from that model: its module looks up ids, but it was trained "
            "on scaled ones. Give the module itself."
        )
    if not training.standardise:
        raise InputError("standardise would have no effect. A trained model keeps its scaling.")
    ours = describe_model(start.module, 1, data, Inputs(data.x, *start.scaling), "auto")
    ours, theirs = json.loads(json.dumps([ours, start.header], default=float))
    for side in (ours, theirs):
        side["encoder"] = (side["encoder"] or side["text_encoder"] or {}).get("digest")
    for name, words in (_MUST_MATCH | {"encoder": "another encoder"}).items():
        if ours[name] != theirs[name]:
            shown = f" ({listing(theirs[name])})" * (name in ("classes", "shape"))
            other = "other " * ("another" not in words)
            raise InputError(
                f"Training cannot start from that model: it had {other}{words}{shown} than "
                f"{data.name}."
            )
