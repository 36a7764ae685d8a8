"""Listing a folder of class folders as a table of `id`, `path`, `label` and `split`.

An image's id is its path from that folder. The class folders may lie under `train/` and `test/`.
"""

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
from noisyjax.storage.atomic import FIRST_LOCK

MAX_PHOTOS = 2_000_000
NO_CLASS_FOLDER = "_none_of_these"  # Its images have no label.
TEST_NAMES = ("test", "val", "valid", "validation")  # In order of preference.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
# Files that often lie beside images, to describe them.
_SIDECARS = {".aae", ".csv", ".json", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml"}


class Listing(NamedTuple):
    """What a folder holds."""

    table: pd.DataFrame
    skipped: list[tuple[str, str]]  # The id of each file that is left out, and the reason.
    notes: list[str]


def is_photo(name: str) -> bool:
    """Returns whether a file's name is an image's, even if of a kind that will be skipped."""
    return name.lower().endswith((*SUFFIXES, ".heic", ".heif", ".avif"))


def split_named(name: str) -> str | None:
    """Returns the split that a name stands for, or None.

    >>> split_named("Training"), split_named("test_set"), split_named("cats")
    ('train', 'test', None)
    """
    words = {word.removesuffix("ing") for word in re.findall("[a-z]+", name.lower())}
    for split in ("train", *TEST_NAMES):
        if split in words:
            return split
    return None


def find_photos(root: Path) -> Listing:
    """Lists the `id` and the `path` of every image under `root`."""
    skipped: list[tuple[str, str]] = []
    all_ids = _walk(root, prefix="", ancestors={root.resolve()}, skipped=skipped)
    ids = list(itertools.islice(all_ids, MAX_PHOTOS + 1))
    if len(ids) > MAX_PHOTOS:
        raise InputError(f"{root} is past the limit of {MAX_PHOTOS:,} images. Split it.")
    paths = [str(root.absolute() / photo_id) for photo_id in ids]
    table = pd.DataFrame({"id": ids, "path": paths}, dtype="str")
    return Listing(table=table, skipped=skipped, notes=[])


def classify(root: Path, photos: Listing) -> Listing:
    """Adds the columns `label` and `split`, from paths such as cat/1.jpg or train/cat/1.jpg."""
    folders_above = [photo_id.split("/")[:-1] for photo_id in photos.table["id"]]
    subfolders: dict[str, set[str]] = {}  # Of each top folder.
    for folders in folders_above:
        if folders:
            inner_folders = subfolders.setdefault(folders[0], set())
            if len(folders) > 1:
                inner_folders.add(folders[1])

    training_folder = _training_folder(root, subfolders)
    if training_folder:
        # Paths are split/class/image. An image with a shorter path has no class, and one that lies
        # in the root counts as a training image.
        split_of = {top: split_named(top) for top in subfolders}
        splits = [split_of[folders[0]] if folders else "train" for folders in folders_above]
        class_folders = [folders[1] if len(folders) > 1 else None for folders in folders_above]
        notes = []
    else:
        # Paths are class/image. An image that lies in the root has no class.
        splits = ["train"] * len(folders_above)
        class_folders = [folders[0] if folders else None for folders in folders_above]
        notes = _check_class_folders(root, subfolders)

    folders_and_splits = zip(class_folders, splits, strict=True)
    with_images = {folder for folder, split in folders_and_splits if split == "train"}
    parent_of_classes = root / training_folder  # With no training folder, that is the root.
    empty = [name for name in _visible_folders(parent_of_classes) if name not in with_images]
    if empty:
        notes.append(f"These folders hold no image, so they form no class: {listing(empty)}.")
    labels = [_label_of(folder) for folder in class_folders]
    table = photos.table.assign(label=labels, split=splits)
    return Listing(table=table, skipped=photos.skipped, notes=notes)


def _training_folder(root: Path, subfolders: dict[str, set[str]]) -> str:
    """Returns the one top folder such as `train` that holds class folders, or else empty text."""
    candidates = [top for top in subfolders if split_named(top) == "train"]
    if len(candidates) != 1 or not subfolders[candidates[0]]:
        return ""
    others = [top for top in subfolders if not split_named(top)]
    if others:
        raise InputError(
            f"{root} has a folder {candidates[0]} of class folders, and beside it "
            f"{listing(others, 4)}. Give that folder itself or, if it is a class, rename it."
        )
    return candidates[0]


def _check_class_folders(root: Path, subfolders: dict[str, set[str]]) -> list[str]:
    """Refuses top folders that only name splits. Returns a note if the classes may lie deeper.

    `subfolders` has the names of the folders in each top folder.
    """
    if all(top.lower() in ("train", *TEST_NAMES) for top in subfolders):
        raise InputError(
            f"{root} has images, but no class folders. Put each image in a folder that is named "
            "after its class, or give a table with the columns path and label."
        )
    shared = set.intersection(*subfolders.values())  # Those that every top folder has.
    if len(subfolders) < 2 or len(shared) < 2:
        return []
    return [
        f"The classes are {listing(subfolders, 4)}, and each has the folders "
        f"{listing(sorted(shared), 4)}. If those are the classes, give one of the former."
    ]


def _label_of(class_folder: str | None) -> str | None:
    if class_folder is None or class_folder == NO_CLASS_FOLDER:
        return None
    return unicodedata.normalize("NFC", class_folder)  # macOS stores accents apart from letters.


def _visible_folders(parent: Path) -> list[str]:
    """Returns the names of the sub-folders that a user would take for classes."""
    names = []
    for path in sorted(parent.iterdir()):
        is_result_folder = os.path.lexists(path / FIRST_LOCK)
        if not _is_clutter(path.name) and path.is_dir() and not is_result_folder:
            names.append(path.name)
    return names


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _walk(
    folder: Path, prefix: str, ancestors: set[Path], skipped: list[tuple[str, str]]
) -> Iterator[str]:
    """Yields the ids of the images under a folder, and adds what it leaves out to `skipped`.

    `prefix` is the folder's own id with a slash after it, and is empty for the root. `ancestors`
    has the resolved paths of this folder and of those that led to it.
    """
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        skipped.append((prefix or ".", str(error.strerror).lower()))
        return
    is_result_folder = FIRST_LOCK in names
    is_subfolder = prefix != ""
    if is_subfolder and is_result_folder:
        return
    for name in itertools.filterfalse(_is_clutter, names):
        path = folder / name
        entry_id = prefix + name
        printable_id = entry_id.encode(errors="replace").decode()  # A ? for each invalid byte.
        if printable_id != entry_id:
            skipped.append((printable_id, "its name is not UTF-8"))
        elif path.is_dir():
            if path.resolve() not in ancestors:  # A link back up would never end.
                yield from _walk(path, f"{entry_id}/", ancestors | {path.resolve()}, skipped)
        elif is_photo(name):
            yield entry_id
        elif is_subfolder and path.suffix.lower() not in _SIDECARS:
            # Sidecars and the root's own files are not meant as images, so they go unreported.
            skipped.append((entry_id, "its name does not end as an image's does"))
