"""Copying a data set's image files into a new tree of folders, by their corrected classes.

The *root* is the data set's own folder of class folders. Images that a table lists have no root,
and the new tree sorts them by split and class.
"""

import collections
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from noisyjax.audit.audit_result import AuditResult, Corrections
from noisyjax.audit.export.corrected import corrected_table
from noisyjax.data.dataset import Dataset
from noisyjax.data.images.photos import NO_CLASS_FOLDER, split_named
from noisyjax.data.labels.columns import label_column
from noisyjax.data.names import find
from noisyjax.errors import InputError
from noisyjax.storage.atomic import LOCK, PARTIAL
from noisyjax.storage.spreadsheet import write_csv
from noisyjax.tasks.lists.single_items import find_single_items

MOVES = "moves.csv"
# The characters of a class's name that are percent-encoded in its folder's name.
_UNSAFE = re.compile(
    r"""
      [\x00-\x1f/\\:*?"<>|]  # Would leave the folder, or is refused by Windows.
    | ^\.                    # Would hide the folder.
    | [.\ ]\Z                # Is dropped by Windows.
    | %(?=[0-9A-F]{2})       # Would pass for one of these escapes.
    | ^(?=(?:CON|PRN|AUX|NUL|COM\d|LPT\d)\ *(?:\.|\Z)).  # Starts the name of a Windows device.
    """,
    re.VERBOSE | re.IGNORECASE,
)


class _Copy(NamedTuple):
    """One file to copy."""

    source: Path
    target: Path  # Within the new tree.
    reason: str = ""  # Why it moves. Empty if its label stays.


def check_tree(path: Path, data: Dataset, out: Path | None) -> None:
    """Refuses a place where a new tree would mix with other files."""
    if not data.source.has_files:
        raise InputError(f"corrected_folder needs image files, which {data.name} does not hold.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is not empty. Give a new folder as corrected_folder.")
    data_path = Path(data.name).expanduser().resolve()
    if path.resolve().is_relative_to(data_path):
        raise InputError(f"corrected_folder {path} lies inside {data.name}. Put it elsewhere.")
    if out and out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"corrected_folder {path} would hold the results too. Put it elsewhere.")


def write_tree(path: Path, data: Dataset, result: AuditResult, corrections: Corrections) -> None:
    """Copies every file, and lists those that move. The tree appears whole, or not at all."""
    path = path.resolve()
    root = data.source.file.folder
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        shutil.rmtree(partial, ignore_errors=True)  # A killed job may have left one.
        copies = _plan_images(data, result, corrections)
        if root:
            copies += _plan_other_files(root, copies)
        moves = _copy_files(copies, root, partial)
        write_csv(_free_path(partial / MOVES), moves)
        if path.exists():
            path.rmdir()
        partial.rename(path)
    except OSError as error:
        raise InputError(f"Cannot copy the files to {path}: {error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy_files(copies: list[_Copy], root: Path | None, tree: Path) -> pd.DataFrame:
    """Copies the files into `tree`, and returns the table of those that moved."""

    def old_path(copy: _Copy) -> Path:
        return copy.source.relative_to(root) if root else copy.source

    # The files that stay go first, so that each keeps its name, whatever moves in beside it.
    staying = [copy for copy in copies if copy.target == old_path(copy)]
    moving = [copy for copy in copies if copy.target != old_path(copy)]
    moves = []
    for copy in staying + moving:
        (tree / copy.target.parent).mkdir(parents=True, exist_ok=True)
        target = _free_path(tree / copy.target)
        shutil.copy2(copy.source, target)
        new_path = target.relative_to(tree)
        reason = copy.reason
        # Without a root there is no old tree, so only a new label counts as a move.
        has_new_path = root is not None and new_path != old_path(copy)
        if has_new_path and not reason:  # `_free_path` has renamed the file.
            reason = "its label stays, but its name was taken"
        if reason:
            moves.append([_printable(old_path(copy)), _printable(new_path), reason])
    return pd.DataFrame(moves, columns=["from", "to", "reason"])


def _plan_images(data: Dataset, result: AuditResult, corrections: Corrections) -> list[_Copy]:
    """Returns where each readable image goes. One with no label lies beside the class folders."""
    assert data.source.images.photos is not None
    # The photos, their labels and their splits are all indexed by the place in the source.
    photos = data.source.images.photos[:]
    root = data.source.file.folder
    table = corrected_table(data, result.corrected(corrections))
    labels = _class_names(data, table)
    folder_of_class = _folder_names(labels.dropna().unique())
    split_folders = _split_folders(data.name, table)
    root_has_splits = root is not None and _lie_in_split_folders(photos, root)

    changes = result.changes(corrections)
    place_of_row = data.origin
    changed_places = place_of_row[changes.index]
    reasons = dict(zip(changed_places, changes["reason"], strict=True))
    rows_of_no_class = result.labels.index[result.labels["suggested_label"].isna()]
    places_of_no_class = set(place_of_row[rows_of_no_class])

    copies = []
    for place, (photo, label) in enumerate(zip(photos, labels, strict=True)):
        is_readable = os.access(photo, os.R_OK) and photo.is_file()
        if not is_readable:
            continue
        if place in places_of_no_class:
            folder = NO_CLASS_FOLDER
        else:
            folder = folder_of_class.get(label, "")
        if root is None:
            target = Path(split_folders[place], folder, photo.name)
        elif place in reasons:  # Its label changes.
            target = _path_in_new_class(root, photo, root_has_splits, folder, str(label))
        else:
            target = photo.relative_to(root)
        copies.append(_Copy(source=photo, target=target, reason=reasons.get(place, "")))
    return copies


def _class_names(data: Dataset, table: pd.DataFrame) -> pd.Series:
    """Returns each row's class as text, or a missing value. The cells may hold them in lists."""
    cells = table[data.source.labels.column or "label"]
    cells_are_bare_labels = data.source.labels.written is None
    if not cells_are_bare_labels:
        one_item_lists = find_single_items(label_column(cells))
        if one_item_lists is not None:  # Such as ["cat"], which stands for the class cat.
            class_of_distinct_cell = pd.Series(one_item_lists.items, dtype=object)
            cells = class_of_distinct_cell.take(one_item_lists.codes)
    return cells.astype(object).map(str, na_action="ignore")


def _split_folders(data_name: str, table: pd.DataFrame) -> list[str]:
    """Returns the name of each row's split, or empty text if the table has only one split."""
    column = find(data_name, table.columns, "split")
    splits = [split_named(cell) for cell in table[column]] if column else []
    if len(set(splits)) < 2:
        return [""] * len(table)
    return [split or "" for split in splits]


def _lie_in_split_folders(photos: Iterable[Path], root: Path) -> bool:
    """Returns whether each top folder that holds photos is named after a split, such as train."""
    top_folders = set()
    for photo in photos:
        folders = photo.relative_to(root).parent.parts
        if folders:
            top_folders.add(folders[0])
    return all(split_named(folder) for folder in top_folders)


def _path_in_new_class(root: Path, photo: Path, has_splits: bool, folder: str, label: str) -> Path:
    """Returns the image's path in the tree under another class. It keeps its sub-folders.

    So train/cat/2020/a.jpg becomes train/dog/2020/a.jpg. `label` is the new class, and `folder` a
    safe name for it. `has_splits` says whether the top folders are splits, as train is.
    """
    folders = list(photo.relative_to(root).parent.parts)
    split = ""
    if has_splits and folders:
        split = folders.pop(0)
    sub_folders = folders[1:]  # The first is the old class, if the image had one.
    existing_folders = {entry.name for entry in (root / split).iterdir()}
    if label in existing_folders:
        folder = label  # A class keeps the folder that it has, however odd its name.
    return Path(split, folder, *sub_folders, photo.name)


def _folder_names(classes: Iterable[str]) -> dict[str, str]:
    """Returns a folder name for each class that any file system accepts, even one blind to case.

    >>> _folder_names(["a/b", "Cat", "cat"])
    {'Cat': 'Cat', 'a/b': 'a%2Fb', 'cat': '%63%61%74'}
    """
    folder_of_class = {}
    taken: set[str] = set()
    for name in sorted(classes):
        folder = _UNSAFE.sub(_percent_encoded, name)
        if folder.casefold() in taken:  # It differs from another only in case: encode all of it.
            folder = "".join(f"%{byte:02X}" for byte in name.encode())
        folder_of_class[name] = folder
        taken.add(folder.casefold())
    return folder_of_class


def _percent_encoded(match: re.Match[str]) -> str:
    """Returns the matched character as in a URL, such as "%2F" for "/"."""
    return f"%{ord(match[0]):02X}"


def _plan_other_files(root: Path, images: list[_Copy]) -> list[_Copy]:
    """Returns where the root's other files go.

    They keep their place, except that a RAW file or a sidecar follows its image. For `a.jpg` that
    is `a.jpg.xmp`, and also `a.xmp` unless another image is called `a` too.
    """
    image_of_path = {image.source: image for image in images}
    stem_counts = collections.Counter(image.source.with_suffix("") for image in images)
    image_of_stem = dict(image_of_path)  # The stem of a.jpg.xmp is the whole path a.jpg.
    for image in images:
        stem = image.source.with_suffix("")
        if stem_counts[stem] == 1:
            image_of_stem[stem] = image

    copies = []
    for file in _walk(root, ancestors={root.resolve()}):
        if file in image_of_path:
            continue
        partner = image_of_stem.get(file.with_suffix(""))
        if partner is None:
            copies.append(_Copy(source=file, target=file.relative_to(root)))
            continue
        reason = ""
        if partner.reason:
            reason = f"it belongs with {_printable(Path(partner.source.name))}"
        copies.append(_Copy(source=file, target=partner.target.with_name(file.name), reason=reason))
    return copies


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    """Yields every file, hidden ones too. It skips result folders, and links to `ancestors`."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in ancestors:
            first_lock_file = path / LOCK.format(0)
            is_result_folder = first_lock_file.exists()
            if not is_result_folder:
                yield from _walk(path, ancestors | {path.resolve()})


def _free_path(wanted: Path) -> Path:
    """Returns the first of a.jpg, a-2.jpg and so on that does not exist."""
    path = wanted
    number = 1
    while path.exists():
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path


def _printable(path: Path) -> str:
    """Returns the path as text, with a question mark for each byte that is not UTF-8."""
    return path.as_posix().encode(errors="replace").decode()
