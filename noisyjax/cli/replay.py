"""`--config`: the flags and the grids that repeat a stored sweep.

A stored configuration may come from a stranger, so it is only ever read as data. No value in it may
name code to load. If the sweep used its author's code, the user must name that again.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from noisyjax import Grid, InputError, Training
from noisyjax.cli.command import Options
from noisyjax.methods import METHODS
from noisyjax.methods.fields import MethodLike, as_method, method_class
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json
from noisyjax.sweep.config import DEFAULT_LEVELS, REFINED, Repetition
from noisyjax.sweep.grid import RATES
from noisyjax.sweep.report.repeating import config_in_page

# How a configuration's value begins if it stands for the author's own code, by flag.
_USER_CODE_PREFIXES = {
    "model": "own module",
    "optimizer": "own optimizer",
    "augment": "own augment",
}
# These flags were chosen for the stored model, so their values do not suit a fine-tuned one.
_MODEL_SETTINGS = ("batch_size", "epochs", "steps", "jitter", "standardise", *RATES)
_LOADING_FLAGS = (
    "split",
    "image_size",
    "classes",
    "id_column",
    "text_column",
    "ignore_columns",
    "sheet",
    "encoding",
    "group_column",
    "source_column",
    "task",
)


class StoredSweep(NamedTuple):
    """A sweep's configuration, and the file that it was read from."""

    path: Path
    config: Mapping[str, Any]


def read(source: str) -> StoredSweep:
    """Reads the configuration in a result folder, a `config.json` or a `report.html`."""
    path = Path(source).expanduser()
    if path.is_dir():
        path = path / "config.json"
    if path.suffix.lower() in (".html", ".htm"):
        return StoredSweep(path, config_in_page(path))
    return StoredSweep(path, read_json(path, schemas.SWEEP))


def without_model_settings(stored: StoredSweep) -> StoredSweep:
    """Returns the sweep without its model and the settings that go with it, for `--finetune`."""

    def kept(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name not in _MODEL_SETTINGS}

    setup = kept(stored.config["setup"]) | {"model": None}
    grids = [kept(record) for record in stored.config["grids"]]
    return StoredSweep(stored.path, {**stored.config, "setup": setup, "grids": grids})


def flag_words(stored: StoredSweep, options: Options) -> list[str]:
    """Returns the stored data and training settings as flags, except any that `options` sets."""
    values = _training_flags(stored, options) | _data_flags(stored, options)
    ambiguity = stored.config["setup"]["ambiguity"]
    if ambiguity:
        values["ambiguous"] = ambiguity["split"]
        values["ambiguous_top"] = ambiguity["top"]
        values["ambiguous_second"] = ambiguity["second"]

    words = []
    for name, value in values.items():
        if value is None or options.is_decided(name):
            continue
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        words.append(f"--{name}={text}")
    return words


def _training_flags(stored: StoredSweep, options: Options) -> dict[str, Any]:
    """Returns the stored model and recipe, by flag."""
    setup = stored.config["setup"]
    values = {field.name: setup.get(field.name) for field in dataclasses.fields(Training)}
    # A fine-tuned encoder is itself the model, so `--finetune` takes no `--model`.
    values["model"] = None if values["finetune"] else setup["model"]
    for name, prefix in _USER_CODE_PREFIXES.items():
        text = str(values[name])
        # Either it is stored like "own module ...", or it names code as in mine.py:Net.
        stands_for_code = text.startswith(prefix) or ":" in text
        if stands_for_code and not options.is_decided(name):
            raise _missing_code(stored, f"your own {name}", flag=name)
    return values


def _data_flags(stored: StoredSweep, options: Options) -> dict[str, Any]:
    """Returns the stored data sets and how they were read, by flag."""
    loaded_with = stored.config["loaded_with"]
    extra_loaded_with = loaded_with.get("extra_dataset")
    values = {name: loaded_with.get(name) for name in _LOADING_FLAGS}

    if extra_loaded_with:
        main_name, _, extra_name = stored.config["dataset"].partition(" + ")
        values["dataset"] = main_name
        values["extra_dataset"] = extra_name or None
    else:
        values["dataset"] = stored.config["dataset"]
    was_in_memory = not loaded_with or values["dataset"] == "the data frame"
    if was_in_memory and not options.is_decided("dataset"):
        raise InputError(f"{stored.path} is of data that was in memory. Give it as --dataset.")

    # The label columns belong to the noisy data set, which is the extra one if there are two.
    noisy_loaded_with = extra_loaded_with or loaded_with
    values["label_column"] = noisy_loaded_with.get("label_column")
    values["clean_column"] = noisy_loaded_with.get("clean_column")
    encoder = loaded_with.get("encoder")
    values["encoder"] = encoder["name"] if encoder else "none"
    return values


def grids(
    stored: StoredSweep, overrides: Mapping[str, Any], has_other_data: bool
) -> list[tuple[Grid, Repetition]]:
    """Returns the stored grids, with the fields that the user's flags set, and what each repeats.

    Args:
        stored: The sweep to repeat.
        overrides: Keywords for `Grid`, which replace the stored values. There is one exception:
            if `methods` or `noise` lists any of the user's code, the stored list stays, and that
            code stands for the classes and functions that the stored list names.
        has_other_data: Whether the user has named a data set in place of the stored one.
    """
    overrides = dict(overrides)
    user_code = {}  # Each list that holds a class or a function moves here from `overrides`.
    for name in ("methods", "noise"):
        has_code = any(callable(entry) for entry in overrides.get(name, ()))
        user_code[name] = overrides.pop(name) if has_code else []
    named_classes = [method_class(method) for method in user_code["methods"]]
    classes = METHODS | {cls.__name__: cls for cls in named_classes}
    functions = {noise.__name__: noise for noise in user_code["noise"] if callable(noise)}

    replayed = []
    for record in stored.config["grids"]:
        fields = dict(record)
        fields["methods"] = [_method(stored, entry, classes) for entry in record["methods"]]
        fields["noise"] = [_noise(stored, entry, functions) for entry in record["noise"]]
        # This is False if the user chose the stored levels, and True if they were the defaults. It
        # is REFINED if they were the defaults, and more were added where the curves broke.
        default_levels = fields.pop(DEFAULT_LEVELS, False)
        is_refined = default_levels == REFINED and "noise_levels" not in overrides
        # Another noise has other default levels.
        is_reset_by_noise = default_levels and "noise" in overrides
        # Refined levels came from the stored data's classes and curves, so they suit no other data.
        is_reset_by_data = is_refined and has_other_data
        if is_reset_by_noise or is_reset_by_data:
            fields["noise_levels"] = None
        fields.update(overrides)
        repetition = Repetition(
            source=str(stored.path),
            data_digest=stored.config["setup"]["data"],
            has_default_levels=is_refined,
        )
        replayed.append((Grid(**fields), repetition))
    return replayed


def _method(
    stored: StoredSweep, entry: str | Mapping[str, Any], classes: Mapping[str, Any]
) -> MethodLike:
    """Returns the method of a stored entry, which is a name, or a name with the fields' values."""
    name = entry if isinstance(entry, str) else entry["method"]
    if name not in classes:
        raise _missing_code(stored, f"your method {name}", flag="methods", name=name)
    if isinstance(entry, str):
        # A grid knows a built-in method by its name, but needs the class of a user's.
        return name if name in METHODS else classes[name]
    return as_method(classes[name], **entry["params"])


def _noise(stored: StoredSweep, entry: Any, functions: Mapping[str, Any]) -> Any:
    """Returns the noise of a stored entry, which is a name, a matrix, or a function's name."""
    if not isinstance(entry, dict):
        return entry
    name = entry["function"]
    if name not in functions:
        raise _missing_code(stored, f"your noise {name}", flag="noise", name=name)
    return functions[name]


def _missing_code(stored: StoredSweep, what: str, flag: str, name: str = "Name") -> InputError:
    return InputError(
        f"{stored.path} needs {what}, and never loads code by itself. Add --{flag}=mine.py:{name}."
    )
