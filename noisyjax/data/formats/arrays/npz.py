"""NumPy's `.npz` archives and `.npy` files, read without unpickling anything."""

import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from noisyjax.data import streamed
from noisyjax.errors import InputError
from noisyjax.memory import check_size

# What NumPy and zipfile raise for a damaged file.
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)
_LENGTHS_OFFSET = 26  # Where a ZIP member's header has the lengths of its name and extra field.


class Archive(Mapping[str, np.ndarray]):
    """An archive's arrays, read on demand, so that one that is never used cannot be a fault."""

    def __init__(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is truncated, or is not an .npz archive.") from error
        # Only compressed arrays must fit into memory. A large uncompressed one is mapped from disk.
        compressed = [member for member in members if member.compress_type != zipfile.ZIP_STORED]
        check_size(str(path), sum(member.file_size for member in compressed))
        self._path = path
        self._members = {member.filename.removesuffix(".npy"): member for member in members}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        is_uncompressed = member.compress_type == zipfile.ZIP_STORED
        try:
            if is_uncompressed and member.file_size > streamed.RESIDENT_BYTES:
                return self._mapped(member)
            with zipfile.ZipFile(self._path) as archive, archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except _DAMAGE as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{name} in {self._path} holds pickled Python objects, which are never "
                    "loaded. Save it as numbers, or as text with .astype(str)."
                ) from error
            raise InputError(f"{name} in {self._path} is damaged: {error}.") from error

    def _mapped(self, member: zipfile.ZipInfo) -> np.ndarray:
        """Maps an uncompressed array into memory, which NumPy does not do within an archive."""
        with self._path.open("rb") as file:
            # The member's ZIP header ends with the lengths of two fields, of two bytes each. After
            # those fields comes the .npy file.
            file.seek(member.header_offset + _LENGTHS_OFFSET)
            name_length, extra_length = struct.unpack("<HH", file.read(4))
            file.seek(name_length + extra_length, os.SEEK_CUR)
            np.lib.format.read_magic(file)
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
            offset = file.tell()
        if dtype.hasobject:
            raise ValueError("allow_pickle is off")  # As NumPy says of such an array.
        order: Literal["F", "C"] = "F" if is_fortran_order else "C"
        return np.memmap(self._path, dtype, mode="r", offset=offset, shape=shape, order=order)


def read_npy_folder(folder: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of files such as `x_train.npy`."""
    visible_files = sorted(folder.glob("[!.]*.npy"))
    return {path.stem: read_npy(path) for path in visible_files}


def read_npy(path: Path) -> np.ndarray:
    """Returns the array mapped into memory, so that a huge one costs nothing until it is used."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole .npy file of numbers: {error}") from error
