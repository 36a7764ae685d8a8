"""From a name or a path to a `Dataset`. A new file format is a reader and a line in `_READERS`."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from noisyjax.data.dataset import Dataset, check_size, select_classes, select_rows, with_ids
from noisyjax.data.idx import read_idx_folder
from noisyjax.data.images import resize
from noisyjax.data.names import LABEL_NAMES, find
from noisyjax.data.npz import Archive
from noisyjax.data.table import TABLE_READERS, from_table, read_table, tidy
from noisyjax.data.tfds import read_tfds
from noisyjax.errors import InputError, check_choice, listing, whole

Arrays = Mapping[str, np.ndarray]

_READERS: dict[str, Callable[[Path], Arrays]] = {".npz": Archive}
_EMBEDDED = {"mnist_sample": Path(__file__).with_name("mnist_sample.npz")}
_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w-]+(\.\d+)*)?(:[\d.*]+)?")


def load_dataset(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    label_column: str | None = None,
    clean_column: str | None = None,
    id_column: str | None = None,
    split: str = "train",
    classes: Sequence[str | int] | None = None,
    image_size: int | None = None,
) -> Dataset:
    """Reads and checks a data set.

    Args:
        source: `mnist_sample`, a folder of IDX files, an `.npz` archive, a CSV or Parquet table,
            a data frame or a TFDS name.
        label_column: The column, array or TFDS feature that holds labels which are already noisy.
            Without it and `clean_column`, the set's own labels are taken as true.
        clean_column: The one that holds the true labels of the same rows.
        id_column: The one that names the rows. By default `id`, if there is one.
        split: The training rows: any TFDS split, or for files a slice such as `train[:5000]`.
        classes: Keep only the rows of these classes.
        image_size: Bring images to this many pixels a side.
    """
    name = "the data frame" if isinstance(source, pd.DataFrame) else os.fspath(source)
    if image_size is not None:
        image_size = whole("image_size", image_size, 1, 1024)
    path = _EMBEDDED.get(name, Path(name).expanduser())
    if isinstance(source, pd.DataFrame) or (name and path.exists()):
        rows, keys = _rows(name, split), (label_column, clean_column, id_column)
        if isinstance(source, pd.DataFrame):
            data = from_table(name, tidy(name, source), *keys)
        elif path.suffix.lower() in TABLE_READERS and path.is_file():
            expected = [key for key in (label_column, clean_column) if key] or LABEL_NAMES
            data = from_table(name, read_table(path, expected), *keys)
            pa.default_memory_pool().release_unused()
        else:
            data = _assemble(name, _read(path), *keys)
        data = select_rows(data, rows)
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
            f"Cannot read {path}. Give a folder of IDX files, or a file that ends in one of "
            f"{listing([*_READERS, *TABLE_READERS])}. Save a spreadsheet as CSV."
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


def _assemble(
    name: str,
    arrays: Arrays,
    label_column: str | None,
    clean_column: str | None,
    id_column: str | None = None,
) -> Dataset:
    def get(*keys: str) -> np.ndarray:
        if key := find(name, arrays, *keys):
            return arrays[key]
        raise InputError(f"{name} has no array {' or '.join(keys)}. It has: {listing(arrays)}.")

    tested = find(name, arrays, "x_test") or find(name, arrays, "y_test")
    data = Dataset.from_arrays(
        get("x_train", "x"),
        get(label_column) if label_column else get("y_train", "y", "label"),
        get("x_test") if tested else None,
        get("y_test") if tested else None,
        noisy=bool(label_column),
        y_clean=get(clean_column) if clean_column else None,
        name=name,
    )
    if key := id_column or find(name, arrays, "id"):
        return with_ids(data, f"{key} of {name}", get(key))
    return data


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
