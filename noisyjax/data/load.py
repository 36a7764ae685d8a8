"""From a name or a path to a `Dataset`. A new file format is a reader and a line in `_READERS`."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from noisyjax.data.dataset import Dataset, check_size, select_classes, select_rows
from noisyjax.data.idx import read_idx_folder
from noisyjax.data.images import resize
from noisyjax.data.npz import Archive
from noisyjax.data.tfds import read_tfds
from noisyjax.errors import InputError, check_choice, listing, whole

Arrays = Mapping[str, np.ndarray]

_READERS: dict[str, Callable[[Path], Arrays]] = {".npz": Archive}
_EMBEDDED = {"mnist_sample": Path(__file__).with_name("mnist_sample.npz")}
_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w-]+(\.\d+)*)?(:[\d.*]+)?")


def load_dataset(
    source: str | os.PathLike[str],
    *,
    label_column: str | None = None,
    clean_column: str | None = None,
    split: str = "train",
    classes: Sequence[str | int] | None = None,
    image_size: int | None = None,
) -> Dataset:
    """Reads and checks a data set.

    Args:
        source: `mnist_sample`, a folder of IDX files, an `.npz` archive or a TFDS name.
        label_column: The array or TFDS feature that holds labels which are already noisy.
            Without it and `clean_column`, the set's own labels are taken as true.
        clean_column: The one that holds the true labels of the same rows.
        split: The training rows: any TFDS split, or for files a slice such as `train[:5000]`.
        classes: Keep only the rows of these classes.
        image_size: Bring images to this many pixels a side.
    """
    name = os.fspath(source)
    if image_size is not None:
        image_size = whole("image_size", image_size, 1, 1024)
    path = _EMBEDDED.get(name, Path(name).expanduser())
    if name and path.exists():
        rows = _rows(name, split)
        data = select_rows(_assemble(name, _read(path), label_column, clean_column), rows)
        if not len(data.x):
            raise InputError(f"The split {split} of {name} has no rows.")
    elif isinstance(source, str) and _TFDS_NAME.fullmatch(name):
        data = _from_tfds(name, *read_tfds(name, split, image_size), label_column, clean_column)
    else:
        raise InputError(f"There is no file or folder {name!r}.")
    if classes is not None:
        data = select_classes(data, classes)
    if image_size is not None:
        data = _resized(data, image_size)
    columns = {"label_column": label_column, "clean_column": clean_column}
    return dataclasses.replace(data, options={**columns, "split": split, "image_size": image_size})


def _read(path: Path) -> Arrays:
    reader = read_idx_folder if path.is_dir() else _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(
            f"Cannot read {path}. Give a folder of IDX files, or an {listing(_READERS)} file."
        )
    try:
        return reader(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def _rows(name: str, split: str) -> slice:
    match = re.fullmatch(r"train(?:\[(-?\d+)?:(-?\d+)?\])?", split)
    if not match:
        raise InputError(f"{name} has no split {split!r}. Use train, or a slice: train[:5000].")
    return slice(*(bound and int(bound) for bound in match.groups()))


def _find(name: str, arrays: Arrays, *keys: str) -> str | None:
    """The array that has one of these names, in any letter case."""
    found = [key for key in arrays if key in keys[:1]] or [
        key for key in arrays if key.lower() in map(str.lower, keys)
    ]
    if len(found) > 1:
        raise InputError(f"{name} has both {found[0]} and {found[1]}. Keep one of them.")
    return found[0] if found else None


def _assemble(
    name: str, arrays: Arrays, label_column: str | None, clean_column: str | None
) -> Dataset:
    def get(*keys: str) -> np.ndarray:
        if key := _find(name, arrays, *keys):
            return arrays[key]
        raise InputError(f"{name} has no array {' or '.join(keys)}. It has: {listing(arrays)}.")

    tested = _find(name, arrays, "x_test") or _find(name, arrays, "y_test")
    return Dataset.from_arrays(
        get("x_train", "x"),
        get(label_column) if label_column else get("y_train", "y"),
        get("x_test") if tested else None,
        get("y_test") if tested else None,
        noisy=bool(label_column),
        y_clean=get(clean_column) if clean_column else None,
        name=name,
    )


def _from_tfds(
    name: str,
    arrays: dict[str, np.ndarray],
    class_names: dict[str, list[str]],
    label_column: str | None,
    clean_column: str | None,
) -> Dataset:
    """Picks the test labels that go with the columns, and names the classes as TFDS does."""
    for column in filter(None, (label_column, clean_column)):
        check_choice(f"label feature of {name}", column, class_names)
    names = class_names[label_column or clean_column or "y_train"]
    if clean_column and class_names[clean_column] != names:
        raise InputError(f"{label_column} and {clean_column} of {name} have different classes.")
    # The set's own target is the truth, unless the labels are of another kind, such as coarser.
    truth = clean_column or (label_column if names != class_names["y_train"] else None)
    if f"{truth}_test" in arrays:
        arrays["y_test"] = arrays[f"{truth}_test"]
    if clean_column and not label_column:
        arrays["y_train"] = arrays["y_train" if names == class_names["y_train"] else clean_column]
    data = _assemble(name, arrays, label_column, clean_column)
    if "-1" in data.classes:
        raise InputError(f"{data.name} has rows without a label. Choose a labelled split.")
    if len(set(names)) < len(names):
        return data
    classes = tuple(names[int(code)] for code in data.classes)
    return dataclasses.replace(data, classes=classes, integer_classes=classes == data.classes)


def _resized(data: Dataset, size: int) -> Dataset:
    if data.x.ndim != 4:
        raise InputError(f"image_size is {size}, but {data.name} holds features, not images.")

    def resized(x: np.ndarray) -> np.ndarray:
        if x.shape[1:3] == (size, size):
            return x
        check_size(f"{data.name} at {size} pixels", len(x) * size**2 * x[0, 0, 0].nbytes)
        return np.stack([resize(image, size) for image in x])

    x_test = None if data.x_test is None else resized(data.x_test)
    return dataclasses.replace(data, x=resized(data.x), x_test=x_test)
