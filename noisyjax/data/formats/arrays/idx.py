"""Reading a folder of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from noisyjax.data.formats.text_files import is_gzipped
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size

# A file starts with two zero bytes, one of these codes, its rank, and the length of each axis.
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_RANK = 4
# Such as train-images-idx3-ubyte, but no hidden file, whose name starts with a point.
_ANY_IDX_NAME = re.compile(r"(?!\.).*(images|labels).idx\d", re.IGNORECASE)
# For each array, a pattern for the middle of its file's name.
_NAMES = {
    "x_train": "train.images",
    "y_train": "train.labels",
    "x_test": "(t10k|test).images",
    "y_test": "(t10k|test).labels",
}


def has_idx_files(folder: Path) -> bool:
    """Returns whether any file in the folder is named like an IDX file."""
    return any(_ANY_IDX_NAME.match(path.name) for path in folder.iterdir())


def read_idx_folder(folder: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of files named like `train-images-idx3-ubyte`, gzipped or not."""
    arrays = {}
    for array_name in _NAMES:
        path = _find_file(folder, array_name)
        if path:
            arrays[array_name] = _read_idx(path)
    return arrays


def label_file(folder: Path) -> Path:
    """Returns the file of the training labels."""
    path = _find_file(folder, "y_train")
    assert path is not None
    return path


def _find_file(folder: Path, array_name: str) -> Path | None:
    """Returns the array's file. Only those of the test split may be missing."""
    prefix = r"(?!\.).*"  # Such as emnist-digits-. A leading point would mark a hidden file.
    ending = r".idx\d.\w+(\.gz)?"  # Such as -idx3-ubyte.gz.
    pattern = re.compile(prefix + _NAMES[array_name] + ending, re.IGNORECASE)
    paths = sorted(
        path for path in folder.iterdir() if path.is_file() and pattern.fullmatch(path.name)
    )
    unpacked_names = {path.name.lower().removesuffix(".gz") for path in paths}
    if len(unpacked_names) > 1:
        raise InputError(
            f"{folder} holds more than one data set: {listing(path.name for path in paths)}. "
            "Give each a folder of its own."
        )
    if not paths and array_name.endswith("train"):
        is_images = array_name == "x_train"
        example = "train-images-idx3-ubyte" if is_images else "train-labels-idx1-ubyte"
        raise InputError(f"{folder} has no IDX file named like {example} or {example}.gz.")
    return paths[0] if paths else None


def _read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            # The file starts with two zero bytes, a byte for the type and a byte for the rank.
            zeros, type_code, rank = struct.unpack(">HBB", file.read(4))
            if zeros != 0 or type_code not in _TYPES or not 1 <= rank <= _MAX_RANK:
                raise InputError(f"{path} is not an IDX file: it does not start like one.")
            dtype = np.dtype(_TYPES[type_code])
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))  # Four bytes for each axis.
            size = math.prod(shape) * dtype.itemsize
            check_size(f"{path}, of shape {shape},", size)
            body = file.read(size + 1)  # One more byte shows whether the file is too long.
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is truncated or damaged: {error}.") from error
    if len(body) != size:
        fault = f"truncated, at {len(body):,} bytes" if len(body) < size else "too long"
        raise InputError(f"{path} is {fault}: its shape {shape} needs {size:,} bytes of data.")
    return np.frombuffer(body, dtype).reshape(shape)
