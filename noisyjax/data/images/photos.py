"""A folder of class folders, as a table of `id`, `path`, `label` and `split`."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from noisyjax.data.images.decode import SUFFIXES
from noisyjax.errors import InputError, listing
from noisyjax.storage.atomic import LOCK

MAX_PHOTOS = 2_000_000
NO_CLASS_FOLDER = "_none_of_these"  # Its images have no label.
TEST_NAMES = ("test", "val", "valid", "validation")  # In order of preference.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
_SIDECARS = {".aae", ".csv", ".json", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml"}


class Listing(NamedTuple):
    """What a folder holds."""

    table: pd.DataFrame
    skipped: list[tuple[str, str]]  # Each id, and the reason.
    notes: list[str]


def is_photo(name: str) -> bool:
    """Whether a file's name is an image's, even if of a kind that will be skipped."""
    return name.lower().endswith((*SUFFIXES, ".heic", ".heif", ".avif"))


def find_photos(root: Path) -> Listing:
    """Every image under `root`, by its path from there, with neither label nor split."""
    skipped: list[tuple[str, str]] = []
    ids = list(itertools.islice(_walk(root, "", {root.resolve()}, skipped), MAX_PHOTOS + 1))
    if len(ids) > MAX_PHOTOS:
        raise InputError(f"{root} is past the limit of {MAX_PHOTOS:,} images. Split it.")
    paths = [str(root.absolute() / id_) for id_ in ids]
    return Listing(pd.DataFrame({"id": ids, "path": paths}, dtype="str"), skipped, [])


def classify(root: Path, found: Listing) -> Listing:
    """An image's class is the top folder above it, or the next under `train/` or `test/`."""
    table, notes = found.table, []
    parts = [id_.split("/")[:-1] for id_ in table["id"]]
    below: dict[str, set[str]] = {}  # The subfolders of each top folder.
    for folders in filter(None, parts):
        below.setdefault(folders[0], set()).update(folders[1:2])
    splits = {top: split_named(top) for top in below}
    trains = [top for top in below if splits[top] == "train"]
    if by_split := len(trains) == 1 and bool(below[trains[0]]):
        if unsplit := [top for top in below if not splits[top]]:
            raise InputError(
                f"{root} has a folder {trains[0]} of class folders, and beside it "
                f"{listing(unsplit, 4)}. Give that folder itself or, if it is a class, rename it."
            )
        split = [splits[folders[0]] if folders else "train" for folders in parts]
        parts = [folders[1:] for folders in parts]
    elif {top.lower() for top in below} <= {"train", *TEST_NAMES}:
        raise InputError(
            f"{root} has images, but no class folders. Put each image in a folder that is named "
            "after its class, or give a table with the columns path and label."
        )
    else:
        split = ["train"] * len(parts)
        if len(below) > 1 and len(shared := set.intersection(*below.values())) > 1:
            notes.append(
                f"The classes are {listing(below, 4)}, and each has the folders "
                f"{listing(sorted(shared), 4)}. If those are the classes, give one of the former."
            )
    held = {p[0] for p, kind in zip(parts, split, strict=True) if p and kind == "train"}
    parent = root / trains[0] if by_split else root
    if empty := [name for name in _folders(parent) if name not in held]:
        notes.append(f"These folders hold no image, so they form no class: {listing(empty)}.")
    labels = [unicodedata.normalize("NFC", folders[0]) if folders else None for folders in parts]
    labels = [None if label == NO_CLASS_FOLDER else label for label in labels]
    return Listing(table.assign(label=labels, split=split), found.skipped, notes)


def _folders(parent: Path) -> list[str]:
    """Those that a user would take for classes."""
    shown = (path for path in sorted(parent.iterdir()) if not _is_clutter(path.name))
    return [p.name for p in shown if p.is_dir() and not os.path.lexists(p / LOCK.format(0))]


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def split_named(name: str) -> str | None:
    """The split that a name such as Training or test_set stands for."""
    words = {word.removesuffix("ing") for word in re.findall("[a-z]+", name.lower())}
    return next((split for split in ("train", *TEST_NAMES) if split in words), None)


def _walk(
    folder: Path, prefix: str, above: set[Path], skipped: list[tuple[str, str]]
) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        skipped.append((prefix or ".", str(error.strerror).lower()))
        return
    if prefix and any(entry.name == LOCK.format(0) for entry in entries):
        return  # One of our own result folders.
    for entry in entries:
        id_, path = prefix + entry.name, Path(entry.path)
        if _is_clutter(entry.name):
            continue
        if (text := id_.encode(errors="replace").decode()) != id_:
            skipped.append((text, "its name is not UTF-8"))
        elif path.is_dir():
            if path.resolve() not in above:  # A link back up would never end.
                yield from _walk(path, f"{id_}/", above | {path.resolve()}, skipped)
        elif is_photo(entry.name):
            yield id_
        elif prefix and path.suffix.lower() not in _SIDECARS:
            skipped.append((id_, "its name does not end as an image's does"))
