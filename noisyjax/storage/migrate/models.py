"""Earlier versions of a saved model's header."""

from noisyjax.storage.migrate.steps import Content

# Version 3 said in words why a column was no feature.
_ROLE_OF_REASON = {
    "it holds the ids": "id",
    "it is the label": "label",
    "it holds votes": "votes",
}


def _to_version_2(model: Content) -> Content:
    """Adds the fields that version 1 lacks, with the values that it took for granted."""
    return model | {"grey_levels": {}, "networks": 1, "convolutions": "auto", "code": {}}


def _to_version_3(model: Content) -> Content:
    """Records that the model has no text encoder."""
    return model | {"text_encoder": None}


def _to_version_4(model: Content) -> Content:
    """Gives each column a role, and writes out how version 3 made features of it.

    Dates were in UTC, an empty cell had no category, and texts were cut sooner.
    """
    settings_by_use: dict[str, Content] = {
        "date": {"zone": "utc", "marks": "-/. "},
        "category": {"gaps": True},
        "text": {"characters": 2000},
    }
    for column in model["columns"]:
        use = column.pop("use")
        reason = column.pop("how")
        if use == "unused":
            column["role"] = _ROLE_OF_REASON.get(reason, "ignored")
        else:
            column["role"] = use
        column.update(settings_by_use.get(use, {}))
    return model | {"labels": None, "feature_names": []}


def _to_version_5(model: Content) -> Content:
    """Records that the model predicts classes, and that it scales all inputs, even any ids."""
    return model | {"id_columns": [], "task": "classes", "decoding": None}


def _to_version_6(model: Content) -> Content:
    """Records that any encoder was frozen."""
    return model | {"finetune": None}


STEPS = [_to_version_2, _to_version_3, _to_version_4, _to_version_5, _to_version_6]
