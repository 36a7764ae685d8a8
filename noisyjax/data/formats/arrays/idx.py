"""A folder of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAMES = {
    "x_train": "train.images",
    "y_train": "train.labels",
    "x_test": "(t10k|test).images",
    "y_test": "(t10k|test).labels",
}


def has_idx_files(folder: Path) -> bool:
    """Whether any file in it is named like one."""
    return any(re.match(r"(?i)(?!\.).*(images|labels).idx\d", p.name) for p in folder.iterdir())


def read_idx_folder(folder: Path) -> dict[str, np.ndarray]:
    """The arrays of files named like `train-images-idx3-ubyte`, gzipped or not."""
    return {key: _read_idx(path) for key in _NAMES if (path := _find(folder, key))}


def label_file(folder: Path) -> Path:
    """The file of the training labels."""
    path = _find(folder, "y_train")
    assert path is not None
    return path


def _find(folder: Path, key: str) -> Path | None:
    name = re.compile(rf"(?!\.).*{_NAMES[key]}.idx\d.\w+(\.gz)?", re.IGNORECASE)
    found = sorted(p for p in folder.iterdir() if p.is_file() and name.fullmatch(p.name))
    if len({path.name.lower().removesuffix(".gz") for path in found}) > 1:
        raise InputError(
            f"{folder} holds more than one data set: {listing(p.name for p in found)}. "
            "Give each a folder of its own."
        )
    if not found and key.endswith("train"):
        example = "train-images-idx3-ubyte" if key == "x_train" else "train-labels-idx1-ubyte"
        raise InputError(f"{folder} has no IDX file named like {example} or {example}.gz.")
    return found[0] if found else None


def _read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _TYPES or not 1 <= rank <= 4:
                raise InputError(f"{path} is not an IDX file: it does not start like one.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape) * np.dtype(_TYPES[code]).itemsize
            check_size(f"{path}, of shape {shape},", size)
            body = file.read(size + 1)
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is truncated or damaged: {error}.") from error
    if len(body) != size:
        fault = f"truncated, at {len(body):,} bytes" if len(body) < size else "too long"
        raise InputError(f"{path} is {fault}: its shape {shape} needs {size:,} bytes of data.")
    return np.frombuffer(body, _TYPES[code]).reshape(shape)
