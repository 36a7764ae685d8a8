"""NumPy's `.npz` archives and `.npy` files, read without unpickling anything."""

import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from noisyjax.data import streamed
from noisyjax.errors import InputError
from noisyjax.memory import check_size

_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)
_NAME_LENGTHS = 26  # Where a ZIP member's header gives the lengths of its name and extra field.


class Archive(Mapping[str, np.ndarray]):
    """An archive's arrays, read on demand, so that one that is never used cannot be a fault."""

    def __init__(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is truncated, or is not an .npz archive.") from error
        packed = (member for member in members if member.compress_type != zipfile.ZIP_STORED)
        check_size(str(path), sum(member.file_size for member in packed))
        self._path = path
        self._members = {member.filename.removesuffix(".npy"): member for member in members}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        try:
            if (
                member.compress_type == zipfile.ZIP_STORED
                and member.file_size > streamed.RESIDENT_BYTES
            ):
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
        """NumPy maps no array inside an archive, although `savez` stores each in one piece."""
        with self._path.open("rb") as file:
            file.seek(member.header_offset + _NAME_LENGTHS)
            file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
            np.lib.format.read_magic(file)
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.hasobject:
                raise ValueError("allow_pickle is off")
            return np.memmap(self._path, dtype, "r", file.tell(), shape, "F" if fortran else "C")


def read_npy_folder(folder: Path) -> dict[str, np.ndarray]:
    """The arrays of files such as `x_train.npy`."""
    return {path.stem: read_npy(path) for path in sorted(folder.glob("[!.]*.npy"))}


def read_npy(path: Path) -> np.ndarray:
    """One array, mapped into memory, so that a huge one costs nothing until it is used."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole .npy file of numbers: {error}") from error
