"""The way back: the user's data under corrected labels, as a table or as a new folder tree."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.columns import as_text
from noisyjax.data.dataset import Dataset
from noisyjax.data.names import find
from noisyjax.data.photos import split_named
from noisyjax.data.rewrite import write_relabelled
from noisyjax.errors import InputError
from noisyjax.storage.files import PARTIAL

_UNSAFE = re.compile(r"[\x00-\x1f/\\]|^\.")  # It would leave its folder, or be hidden.


def corrected_table(data: Dataset, corrected: pd.DataFrame) -> pd.DataFrame:
    """The whole table that the data came from, with new labels. For arrays, `corrected` itself."""
    if data.source.table is None:
        return corrected
    table, key = data.source.table(), data.source.label_column
    labels = table[key].to_numpy(object, copy=True)
    labels[data.origin] = corrected["label"].to_numpy(object)
    return table.assign(**{str(key): labels})


def write_copy(folder: Path, data: Dataset, corrected: pd.DataFrame) -> None:
    """Copies the file that the data came from, if one did, and changes nothing but its labels."""
    if (source := data.source.path) is None:
        return
    new = pd.Index(data.classes).get_indexer(corrected["label"].astype(object).map(str))
    changed = np.flatnonzero((new != data.y) & (new >= 0))
    donor = dict(zip(data.y[::-1].tolist(), data.origin[::-1].tolist(), strict=True))
    donor |= dict(zip(*_usual_spellings(data), strict=True))
    donors = {int(data.origin[row]): donor[new[row]] for row in changed}
    write_relabelled(source, folder / source.name, str(data.source.label_column), donors)


def _usual_spellings(data: Dataset) -> tuple[list[int], list[int]]:
    """The classes of a table, and for each a row that spells it as the class is named."""
    if data.source.table is None:
        return [], []
    cells = as_text(data.source.table()[data.source.label_column]).drop_duplicates()
    places = pd.Index(data.classes).get_indexer(cells)
    return places[places >= 0].tolist(), cells.index[places >= 0].tolist()


def check_tree(path: Path, data: Dataset, out: Path | None) -> None:
    """Refuses a place where a new tree would mix with other files."""
    if not data.source.has_files:
        raise InputError(f"corrected_folder needs image files, which {data.name} does not hold.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is not empty. Give a new folder as corrected_folder.")
    if path.resolve().is_relative_to(Path(data.name).expanduser().resolve()):
        raise InputError(f"corrected_folder {path} lies inside {data.name}. Put it elsewhere.")
    if out and out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"corrected_folder {path} would hold the results too. Put it elsewhere.")


def write_tree(path: Path, data: Dataset, corrected: pd.DataFrame) -> None:
    """Copies each image into its class's folder. The tree appears whole, or not at all."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        shutil.rmtree(partial, ignore_errors=True)  # A killed job may have left one.
        for folder, photo in _places(data, corrected):
            (partial / folder).mkdir(parents=True, exist_ok=True)
            target, number = partial / folder / photo.name, 1
            while target.exists():
                target = target.with_stem(f"{photo.stem}-{(number := number + 1)}")
            shutil.copy2(photo, target)
        if path.exists():
            path.rmdir()
        partial.rename(path)
    except OSError as error:
        raise InputError(f"Cannot copy the images to {path}: {error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _places(data: Dataset, corrected: pd.DataFrame) -> Iterator[tuple[Path, Path]]:
    """Each image's new folder, and its file. An image with no label lies beside the classes."""
    table = corrected_table(data, corrected)
    key = find(data.name, table.columns, "split")
    splits = [split_named(cell) for cell in table[key]] if key else [None] * len(table)
    assert data.source.photos is not None
    several, labels = len(set(splits)) > 1, table[data.source.label_column]
    for split, label, photo in zip(splits, labels, data.source.photos[:], strict=True):
        if os.access(photo, os.R_OK) and photo.is_file():
            name = "" if pd.isna(label) else _UNSAFE.sub(_escaped, str(label))
            yield Path(split if several and split else "", name), photo


def _escaped(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"
