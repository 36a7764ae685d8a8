"""NumPy's `.npz` archives, read without unpickling anything."""

import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from noisyjax.data.dataset import check_size
from noisyjax.errors import InputError

_DAMAGE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


class Archive(Mapping[str, np.ndarray]):
    """An archive's arrays, read on demand, so that one that is never used cannot be a fault."""

    def __init__(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is truncated, or is not an .npz archive.") from error
        check_size(str(path), sum(member.file_size for member in members))
        self._path = path
        self._members = {member.filename.removesuffix(".npy"): member for member in members}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._members[name]) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except _DAMAGE as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{name} in {self._path} holds pickled Python objects, which are never "
                    "loaded. Save it as numbers, or as text with .astype(str)."
                ) from error
            raise InputError(f"{name} in {self._path} is damaged: {error}.") from error


def read_npy(path: Path) -> np.ndarray:
    """One array, mapped into memory, so that a huge one costs nothing until it is used."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole .npy file of numbers: {error}") from error
