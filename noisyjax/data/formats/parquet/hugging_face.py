"""What Hugging Face's `datasets` stores beside a table: the names of its classes."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from noisyjax.data.images.photos import split_named
from noisyjax.errors import InputError, listing
from noisyjax.tasks.cells import is_list

_METADATA_KEY = b"huggingface"
_NO_LABEL = -1
_SHARD = re.compile(r"-\d{5}-of-\d{5}")  # As in train-00000-of-00001.parquet.

ClassNames = Mapping[str, Sequence[str]]  # By column: the name of each class number.


def class_names(schema: pa.Schema) -> ClassNames:
    """Returns the names for each column of the type `ClassLabel`, or of lists of that type."""
    try:
        metadata = json.loads((schema.metadata or {})[_METADATA_KEY])
        return _names_in(metadata["info"]["features"], prefix="")
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def _names_in(features: Mapping[str, Any], prefix: str) -> dict[str, list[str]]:
    """Returns the class names among these features, and within those that are structs."""
    names = {}
    for column, feature in features.items():
        item = _item_type(feature)
        if not isinstance(item, dict):
            continue
        if isinstance(item.get("names"), list):
            names[prefix + column] = [str(name) for name in item["names"]]
        elif "_type" not in item:  # It is a struct, whose keys are its fields.
            names.update(_names_in(item, f"{prefix}{column}."))
    return names


def _item_type(feature: Any) -> Any:
    """Returns the type of a list's items, or any other type as it is.

    A list is spelled either as `[item]`, or as `{"_type": "Sequence", "feature": item}`.
    """
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if isinstance(feature, dict) and isinstance(feature.get("_type"), str):
        return feature.get("feature", feature)  # Only a list has the key "feature".
    return feature


def with_class_names(
    frame: pd.DataFrame, names: ClassNames, columns: Collection[str]
) -> pd.DataFrame:
    """In these columns, replaces each class number by its name, and -1 by no label."""
    wanted = {column.strip().casefold() for column in columns}
    named = {}
    for column, classes in names.items():
        if column in frame and column.casefold() in wanted:
            named[column] = _as_names(frame[column], classes)
    return frame.assign(**named) if named else frame


def _as_names(cells: pd.Series, classes: Sequence[str]) -> pd.Series:
    """Returns the cells with each class number replaced by its name.

    All the numbers stay if any of them has no name, or if two classes have the same name.
    """
    numbers = cells.explode().dropna()
    names_are_distinct = len(set(classes)) == len(classes)
    known_numbers = range(_NO_LABEL, len(classes))  # -1, and then those of the classes.
    can_be_named = names_are_distinct and numbers.isin(known_numbers).all()
    holds_lists = cells.dtype == object and cells.map(is_list).any()
    if holds_lists:
        return cells.map(lambda cell: _tag_names(cell, classes)) if can_be_named else cells
    if can_be_named:
        return cells.map(dict(enumerate(classes)))  # -1 is not a key, so it becomes missing.
    return cells.mask(cells.isin([_NO_LABEL]))  # The numbers stay, but -1 becomes missing.


def _tag_names(cell: Any, classes: Sequence[str]) -> list[str] | None:
    """Returns the names for a list of class numbers, or None if it is missing or holds a -1."""
    if not is_list(cell):
        return None
    is_class = np.asarray(cell, float) >= 0  # It is false for NaN too.
    if not is_class.all():
        return None
    return [classes[int(number)] for number in cell]


def as_numbers(label: Any, classes: Sequence[str]) -> Any:
    """Undoes `with_class_names` for one cell."""
    if is_list(label):
        return [as_numbers(tag, classes) for tag in label]
    return classes.index(label) if isinstance(label, str) else label


def check_configurations(root: Path, schemas: Mapping[Path, pa.Schema]) -> list[str]:
    """Refuses parts whose classes may differ, and returns a note if it joins configurations.

    A *configuration* is a variant of a data set, such as one language, in a folder of its own.
    Several are one table only if all of them name the same classes.
    """
    names_of_part = {part: class_names(schema) for part, schema in schemas.items()}
    parts_with_classes = [part for part in schemas if names_of_part[part]]
    first_names = names_of_part[parts_with_classes[0]] if parts_with_classes else {}
    differing_parts = [part for part in parts_with_classes if names_of_part[part] != first_names]
    hub_parts = [part for part, schema in schemas.items() if _is_from_hugging_face(part, schema)]
    folders = sorted({_configuration(root, part) for part in hub_parts})

    has_several_configurations = len(folders) > 1
    has_parts_without_classes = len(parts_with_classes) < len(schemas)
    if has_several_configurations and (differing_parts or has_parts_without_classes):
        verdict = "differ" if differing_parts else "may differ"
        raise InputError(
            f"{root} holds several configurations of a data set, whose classes {verdict}: "
            f"{listing(folders)}. Give one of these folders, such as {root / folders[-1]}."
        )
    if differing_parts:
        raise InputError(
            f"The files in {root} name their classes in different ways, so they are not parts of "
            f"one table. Give one file, such as {differing_parts[0]}, or a folder of those that "
            "agree."
        )
    if has_several_configurations:
        return [f"The configurations {listing(folders)} have the same classes, and are one table."]
    return []


def _is_from_hugging_face(part: Path, schema: pa.Schema) -> bool:
    has_its_metadata = _METADATA_KEY in (schema.metadata or {})
    is_named_like_its_files = bool(_SHARD.search(part.name))
    return has_its_metadata or is_named_like_its_files


def _configuration(root: Path, part: Path) -> Path:
    """Returns a part's folder, without the folders on its way that name a partition or a split."""
    folders = part.relative_to(root).parent.parts
    kept = [folder for folder in folders if "=" not in folder and split_named(folder) is None]
    return Path(*kept)
