"""A folder of class folders, as a table of `id`, `path`, `label` and `split`."""

import itertools
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from noisyjax.data.images import SUFFIXES
from noisyjax.errors import InputError, listing
from noisyjax.files import LOCK

MAX_PHOTOS = 2_000_000
TEST_NAMES = ("test", "val", "valid", "validation")  # In order of preference.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
# Pictures that we cannot decode. They are listed as skipped, where other files are just ignored.
_OTHER_PICTURES = (
    ".heic",
    ".heif",
    ".avif",
    ".jxl",
    ".jp2",
    ".svg",
    ".psd",
    ".dng",
    ".cr2",
    ".nef",
)


class Listing(NamedTuple):
    """What a folder holds."""

    table: pd.DataFrame
    skipped: list[tuple[str, str]]  # Each id, and the reason.
    notes: list[str]


def is_photo(name: str) -> bool:
    """Whether a file's name is an image's."""
    return name.lower().endswith(SUFFIXES + _OTHER_PICTURES)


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
    parts = table["id"].str.split("/")
    top, split = parts.str[0].where(parts.str.len() > 1), pd.Series("train", table.index)
    kind = top.str.lower() if top.notna().any() else split.where(top.notna())
    nested, splits = parts.str.len() > 2, kind.isin(["train", *TEST_NAMES])
    if (nested & (kind == "train")).any():
        if (strays := top[~splits].dropna().unique()).size:
            raise InputError(
                f"{root} has a folder train of class folders, and beside it {listing(strays, 4)}. "
                "Give the folder train itself or, if train is a class, rename it."
            )
        test = next((name for name in TEST_NAMES if (nested & (kind == name)).any()), None)
        split = split.mask(kind == test, "test")
        read = (kind == "train") | (nested & (kind == test))
        if not read.all():
            notes.append(
                f"{(~read).sum():,} images, such as {table['id'][~read].iloc[0]}, lie outside "
                f"train{f' and the classes of {test}' if test else ''}, and are not read."
            )
        table, top = table[read], parts.str[1].where(nested)
    elif (splits | top.isna()).all():
        raise InputError(
            f"{root} has images, but no class folders. Put each image in a folder that is named "
            "after its class, or give a table with the columns path and label."
        )
    labels = top.dropna().map(lambda name: unicodedata.normalize("NFC", name))
    table = table.assign(label=labels.reindex(table.index), split=split.reindex(table.index))
    return Listing(table.reset_index(drop=True), found.skipped, notes)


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
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        if not (is_photo(entry.name) or path.is_dir()):
            continue
        if (text := id_.encode(errors="replace").decode()) != id_:
            skipped.append((text, "its name is not UTF-8"))
        elif not path.is_dir():
            yield id_
        elif path.resolve() not in above:  # A link back up would never end.
            yield from _walk(path, f"{id_}/", above | {path.resolve()}, skipped)
