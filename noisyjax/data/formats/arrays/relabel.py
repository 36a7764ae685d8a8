"""A copy of an `.npz` archive, or of a folder of arrays, in which only some labels differ."""

import copy
import gzip
import shutil
import zipfile
from pathlib import Path

import numpy as np

from noisyjax.data.formats.arrays.idx import has_idx_files, label_file
from noisyjax.data.formats.arrays.npz import Archive, read_npy
from noisyjax.data.formats.label_changes import Exemplars, new_values, source_rows
from noisyjax.data.formats.text_files import is_gzipped
from noisyjax.errors import InputError
from noisyjax.storage.atomic import replacing


def copy_archive(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Copies an `.npz` archive. Its other arrays keep their bytes and their compression."""
    labels = _relabelled(Archive(source)[label], exemplars)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        new.comment = old.comment
        for member in old.infolist():  # Writing changes a member's record, so it gets a copy.
            with (
                old.open(member) as old_file,
                new.open(copy.copy(member), "w", force_zip64=True) as new_file,
            ):
                if member.filename.removesuffix(".npy") == label:
                    np.save(new_file, labels, allow_pickle=False)
                else:
                    shutil.copyfileobj(old_file, new_file)


def copy_arrays_folder(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Copies the files of a folder of IDX or `.npy` files."""
    labels_path = label_file(source) if has_idx_files(source) else source / f"{label}.npy"
    # The folder may hold the labels twice, gzipped and not. Then both files are relabelled.
    labels_name = labels_path.name.removesuffix(".gz")
    target.mkdir(parents=True, exist_ok=True)
    for path in filter(Path.is_file, source.iterdir()):
        with replacing(target / path.name) as partial:
            if path.name.removesuffix(".gz") != labels_name:
                shutil.copyfile(path, partial)
            elif path.suffix == ".npy":
                with partial.open("wb") as file:
                    np.save(file, _relabelled(read_npy(path), exemplars))
            else:
                partial.write_bytes(_relabelled_idx(path, exemplars))


def _relabelled(labels: np.ndarray, exemplars: Exemplars) -> np.ndarray:
    """Returns the [N] or [N, K] labels after the changes.

    A row with no label gets -1, NaN or empty text, or zeros in a one-hot row.
    """
    # `rows` says whose label each row takes, or is -1 for none. A label that no row has yet is
    # taken from an extra row at the end.
    rows = source_rows(len(labels), exemplars)
    labels = _with_values_appended(labels, new_values(exemplars))
    has_no_label = rows < 0
    if not has_no_label.any():
        return labels[rows]
    has_several_columns = labels.size > len(labels)
    if has_several_columns:
        relabelled = labels[rows]
        relabelled[has_no_label] = 0
        return relabelled

    relabelled = labels[rows].astype(_type_with_missing_value(labels))
    missing_value_by_kind = {"i": -1, "f": np.nan}  # For integers and floats. The rest is text.
    relabelled[has_no_label] = missing_value_by_kind.get(relabelled.dtype.kind, "")
    return relabelled


def _with_values_appended(labels: np.ndarray, values: list) -> np.ndarray:
    """Returns the labels and then the values, in the labels' own type if that can hold them."""
    if not values:
        return labels
    added = np.reshape(values, (-1, *labels.shape[1:]))  # [n] or [n, K], as the labels are.
    are_floats = labels.dtype.kind == "f"  # Rounding to a shorter float counts as no loss.
    with np.errstate(invalid="ignore"):  # A number may be too large for the type.
        in_own_type = added.astype(labels.dtype)
    if are_floats or np.array_equal(in_own_type, added):
        added = in_own_type
    return np.concatenate([labels, added])


def _type_with_missing_value(labels: np.ndarray) -> np.dtype:
    """Returns the nearest type to that of the labels that can say "no label"."""
    if labels.dtype.kind in "bu":  # Booleans and unsigned integers cannot hold -1.
        return np.dtype(np.int64)
    if labels.dtype.kind == "i":
        # Among integers, -1 reads as "no label" unless it is a point on the labels' own scale.
        is_scale_around_zero = labels.min() < 0 and labels.max() <= 1  # Such as -1, 0 and 1.
        goes_below_minus_one = labels.min() < -1
        minus_one_is_class = goes_below_minus_one or is_scale_around_zero
        if minus_one_is_class:
            return np.dtype(float)  # Then NaN stands for "no label".
    return labels.dtype


def _relabelled_idx(path: Path, exemplars: Exemplars) -> bytes:
    """Returns the bytes of an IDX file of labels after the changes."""
    content = path.read_bytes()
    if is_gzipped(path):
        content = gzip.decompress(content)
    # The header has four bytes, the last of which is the rank, and then four for each axis.
    rank = content[3]
    header_size = 4 + 4 * rank
    row_count = int.from_bytes(content[4:8])  # The length of the first axis.
    labels = np.frombuffer(content, np.uint8, offset=header_size).reshape(row_count, -1)
    # An exemplar of None asks for no label. IDX cannot say that, so such a row keeps its old one.
    kept_changes = {row: exemplar for row, exemplar in exemplars.items() if exemplar is not None}
    relabelled = _relabelled(labels, kept_changes)
    unfit = relabelled[~np.isin(relabelled, range(256))]
    if len(unfit):
        raise InputError(
            f"{path} holds only whole numbers from 0 to 255, so it cannot take the corrected label "
            f"{unfit[0]:g}. Change that decision, or save the data as .npy files and audit those."
        )
    content = content[:header_size] + relabelled.astype(np.uint8).tobytes()
    return gzip.compress(content, mtime=0) if is_gzipped(path) else content
