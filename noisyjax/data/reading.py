"""From a name, a path or a data frame to a `Dataset`, with any image files still unread."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.annotated import with_declared_task, with_ground_truth
from noisyjax.data.dataset import (
    Dataset,
    rename_classes,
    select_rows,
    with_ids,
    with_label_source,
    with_notes,
    with_row_names,
    with_source,
)
from noisyjax.data.formats.arrays.idx import has_idx_files, read_idx_folder
from noisyjax.data.formats.arrays.npz import Archive, read_npy_folder
from noisyjax.data.formats.arrays.tfds import read_tfds
from noisyjax.data.formats.conll import refuse_conll
from noisyjax.data.formats.frames import TABLE_READERS, is_table, reader_of
from noisyjax.data.formats.label_studio.export import read_export
from noisyjax.data.formats.label_studio.table import read_label_studio
from noisyjax.data.images.image_tables import as_image_set, as_paths
from noisyjax.data.images.photos import classify, find_photos
from noisyjax.data.labels.labellers import read_labellers
from noisyjax.data.labels.vote_table import VoteTable
from noisyjax.data.labels.votes import votes_in_columns, with_votes
from noisyjax.data.names import find
from noisyjax.data.provenance import FrameTable, SourceFile, SourceImages
from noisyjax.data.table_source import expected_header, from_frame, from_table_file
from noisyjax.data.tables.table import NamedColumns, from_table
from noisyjax.errors import InputError, check_choice, listing
from noisyjax.tasks import DEFAULT_TASK

Arrays = Mapping[str, np.ndarray]

_ARRAY_READERS: dict[str, Callable[[Path], Arrays]] = {".npz": Archive}
_EMBEDDED = {"mnist_sample": Path(__file__).with_name("sample") / "mnist_sample.npz"}
# Such as cifar10, or emnist/digits:3.0.0 with a configuration and a version.
_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w-]+(\.\d+)*)?(:[\d.*]+)?")
_SPLIT = re.compile(r"train(?:\[(?P<start>-?\d+)?:(?P<stop>-?\d+)?\])?")  # train, or train[:500].


class Request(NamedTuple):
    """What to read from a source."""

    named: NamedColumns
    split: str = "train"
    sheet: str | None = None
    encoding: str | None = None
    votes: VoteTable | None = None  # Votes from another file or frame.
    image_size: int | None = None  # Only TFDS brings images to it as it reads them.


def read_source(source: str | os.PathLike[str] | pd.DataFrame, request: Request) -> Dataset:
    """Reads a data frame, a file, a folder or a TFDS data set, and attaches any votes."""
    if isinstance(source, pd.DataFrame):
        return read_frame("the data frame", source, request)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read data of the type {type(source).__name__}. Give a path or a data frame. "
            "For arrays, use Dataset.from_arrays."
        )
    name = os.fspath(source)
    path = _EMBEDDED.get(name, Path(name).expanduser())
    if name and path.exists():  # As a path, an empty name would be the working folder.
        rows = _rows_of_split(name, request.split)
        data = _select_split(_read_path(name, path, request), rows, request.split)
    elif isinstance(source, str) and _TFDS_NAME.fullmatch(name):
        arrays, class_names = read_tfds(name, request.split, request.image_size)
        data = _from_tfds(name, arrays, class_names, request.named)
        data = _with_any_votes(data, request)
    else:
        raise InputError(f"There is no file or folder {name!r}.")
    _check_all_used(data, request)
    return data


def read_frame(name: str, frame: pd.DataFrame, request: Request) -> Dataset:
    """Reads a data frame, which messages call by this name, and attaches any votes."""
    rows = _rows_of_split(name, request.split)
    data = _with_any_votes(from_frame(name, frame, request.named), request)
    data = _select_split(data, rows, request.split)
    _check_all_used(data, request)
    return data


def _read_path(name: str, path: Path, request: Request) -> Dataset:
    """Reads all rows of a file or a folder. Votes find their rows before a split picks some."""
    named = request.named
    if is_table(path) and reader_of(path) is read_label_studio:
        export = read_export(path, expected_header(named))
        # The question that the annotators answered may settle the task, if the user named none.
        named = with_declared_task(export.question, named)
        data = from_table_file(name, path, named, request.sheet, request.encoding, export)
        data = _with_any_votes(data, request._replace(named=named))
        return with_ground_truth(data, export)

    if is_table(path):
        data = from_table_file(name, path, named, request.sheet, request.encoding, export=None)
    elif path.is_dir() and not _holds_arrays(path):
        data = _from_class_folders(name, path, named)
    else:
        data = _from_arrays(name, _read_arrays(path), named)
        data = with_source(data, file=SourceFile(path=path.absolute()))
    return _with_any_votes(data, request)


def _with_any_votes(data: Dataset, request: Request) -> Dataset:
    if request.votes is not None:
        return with_votes(data, request.votes, request.named.task)
    if data.source.labels.voters:
        return with_votes(data, votes_in_columns(data), request.named.task)
    return data


def _rows_of_split(name: str, split: str) -> slice:
    match = _SPLIT.fullmatch(split)
    if match is None:
        raise InputError(f"{name} has no split {split!r}. Use train, or a slice: train[:5000].")
    start = None if match["start"] is None else int(match["start"])
    stop = None if match["stop"] is None else int(match["stop"])
    return slice(start, stop)


def _select_split(data: Dataset, rows: slice, split: str) -> Dataset:
    data = select_rows(data, rows)
    if len(data.x) == 0:
        raise InputError(f"The split {split} of {data.name} has no rows.")
    return data


def _check_all_used(data: Dataset, request: Request) -> None:
    """Refuses settings for which this kind of source has no use."""
    named = request.named
    if named.group and data.source.rows.groups is None:
        raise InputError(f"{data.name} has no column {named.group} to group its rows by.")
    if named.source and data.source.rows.labellers is None:
        raise InputError(f"{data.name} has no column {named.source} that names sources.")
    may_use_encoding = data.source.file.encoding is not None or request.votes is not None
    if request.encoding and not may_use_encoding:
        raise InputError(
            f"encoding is {request.encoding!r}, but {data.name} is no CSV or JSON Lines file."
        )
    for_tables = [*named.text, *named.ignored, *named.annotators]
    if request.sheet:
        for_tables.append(request.sheet)
    is_table_of_features = bool(data.columns)
    is_table_of_images = not is_table_of_features and data.source.table is not None
    # A table of images may have a sheet, votes and columns to ignore, but no text.
    can_use_them = is_table_of_features or (is_table_of_images and not named.text)
    if for_tables and not can_use_them:
        raise InputError(
            f"{data.name} is no table of features, so it cannot use {listing(for_tables)}."
        )


def _from_class_folders(name: str, path: Path, named: NamedColumns) -> Dataset:
    """Makes a data set of a folder that has a folder of images for each class."""
    columns = [column for column in (named.label, named.clean, named.id) if column]
    if columns:
        raise InputError(f"{name} is a folder of images, and has no column {listing(columns)}.")
    photos = find_photos(path)
    if photos.table.empty:
        raise InputError(
            f"{name} holds no class folders of images, no Parquet files, and no IDX or .npy files."
        )
    if not named.has_votes:  # Without votes, the folders' names are the labels.
        photos = classify(path, photos)
        if named.task is None:  # They are classes, even if they look like numbers or tags.
            named = named._replace(task=DEFAULT_TASK)

    table, skipped, notes = photos
    data = from_table(name, table, named, features=False)
    data = with_source(
        with_notes(data, notes),
        file=SourceFile(folder=path.absolute()),
        table=FrameTable(table),
        images=SourceImages(skipped=skipped),
    )
    return as_image_set(data, table, as_paths(table["path"]))


def _holds_arrays(folder: Path) -> bool:
    if has_idx_files(folder):
        return True
    return any(file.name.lower() in ("x.npy", "x_train.npy") for file in folder.iterdir())


def _read_arrays(path: Path) -> Arrays:
    reader = _ARRAY_READERS.get(path.suffix.lower())
    if path.is_dir():
        reader = read_idx_folder if has_idx_files(path) else read_npy_folder
    if reader is None:
        refuse_conll(path)
        suffixes = listing([*_ARRAY_READERS, *TABLE_READERS])
        raise InputError(
            f"Cannot read {path}. Give a folder of class folders, or a file that ends in one of "
            f"{suffixes}. Save another spreadsheet as .xlsx or CSV."
        )
    try:
        return reader(path)
    except OSError as error:
        file = path if error.filename is None else error.filename
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error


def _from_arrays(name: str, arrays: Arrays, named: NamedColumns) -> Dataset:
    """Makes a data set of arrays that go by their names, such as x_train and y_train."""

    def key_of(*names: str) -> str:
        key = find(name, arrays, *names)
        if key is None:
            raise InputError(
                f"{name} has no array {' or '.join(names)}. It has: {listing(arrays)}."
            )
        return key

    has_test = any(find(name, arrays, key) for key in ("x_test", "y_test"))
    x = arrays[key_of("x_train", "x")]
    label = key_of(named.label) if named.label else key_of("y_train", "y", "label")
    data = Dataset.from_arrays(
        x,
        arrays[label],
        x_test=arrays[key_of("x_test")] if has_test else None,
        y_test=arrays[key_of("y_test")] if has_test else None,
        noisy=bool(named.label),  # Labels count as noisy only if the user names their array.
        y_clean=arrays[key_of(named.clean)] if named.clean else None,
        name=name,
        task=named.task,
    )
    data = with_label_source(data, column=label)

    def one_for_each_row(key: str) -> np.ndarray:
        values = arrays[key_of(key)]
        if values.shape != (len(x),):
            raise InputError(f"{key} of {name} has shape {values.shape}, for {len(x)} rows.")
        return values

    if named.group:
        group_numbers, _ = pd.factorize(one_for_each_row(named.group))
        data = with_row_names(data, groups=group_numbers)
    if named.source:
        cells = pd.Series(one_for_each_row(named.source))
        data = with_row_names(data, labellers=read_labellers(cells))
    id_key = named.id if named.id else find(name, arrays, "id")
    if id_key:
        data = with_ids(data, f"{id_key} of {name}", arrays[key_of(id_key)])
    return data


def _from_tfds(
    name: str, arrays: dict[str, np.ndarray], class_names: dict[str, list[str]], named: NamedColumns
) -> Dataset:
    """Makes a data set of a TFDS set's arrays, and names the classes as TFDS does.

    A feature is TFDS's word for a column. `arrays` has the set's own target as `y_train` and
    `y_test`, and each feature that holds labels as `<feature>` and `<feature>_test`. `class_names`
    has the classes of those features, and of `y_train`.
    """
    chosen = [feature for feature in (named.label, named.clean) if feature]
    for feature in chosen:
        check_choice(f"label feature of {name}", feature, class_names)
    naming_feature = chosen[0] if chosen else "y_train"
    names = class_names[naming_feature]
    if named.clean and class_names[named.clean] != names:
        raise InputError(f"{named.label} and {named.clean} of {name} have different classes.")

    # The set's own target gives the test labels, unless the user has named the true labels, or
    # the named feature has other classes, such as coarser ones.
    has_other_classes = names != class_names["y_train"]
    if named.clean or has_other_classes:
        true_feature = named.clean or naming_feature
        if f"{true_feature}_test" in arrays:
            arrays["y_test"] = arrays[f"{true_feature}_test"]
        # With no label named, `y_train` is trained on, so it must have the same classes.
        if has_other_classes and not named.label:
            arrays["y_train"] = arrays[true_feature]

    used_features = list(chosen)
    if not named.label:
        used_features.insert(0, "y_train")
    if any((arrays[feature] < 0).any() for feature in used_features):
        raise InputError(f"{name} has rows without a label. Choose a labelled split.")
    label_arrays = NamedColumns(label=named.label, clean=named.clean, task=DEFAULT_TASK)
    data = _from_arrays(name, arrays, label_arrays)
    if len(set(names)) < len(names):  # Names that repeat cannot tell classes apart.
        return data
    return rename_classes(data, [names[int(number)] for number in data.classes])
