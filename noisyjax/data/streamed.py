"""Rows that stay on disk until they are asked for, and what works on them and on arrays alike."""

import dataclasses
import hashlib
import io
import itertools
import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from noisyjax.errors import InputError

RESIDENT_BYTES = 2**30  # Larger data stays on disk, where its format allows.
_BLOCK_BYTES = 2**24


@dataclasses.dataclass(frozen=True, eq=False)
class Streamed:
    """Stands in for an array. Indexing it by rows reads them."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[np.ndarray], np.ndarray]  # From the numbers of some rows to those rows.

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """What it would take in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            return self.read(np.arange(start, stop, step))
        if np.ndim(rows) == 0:
            # A range counts a negative number from the end, and refuses one that is too large.
            row = range(len(self))[rows]
            return self.read(np.array([row]))[0]
        rows = np.asarray(rows)
        return self.read(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        return itertools.chain.from_iterable(blocks(self))


Stored = np.ndarray | Streamed


def on_demand(x: Stored) -> Streamed:
    """Wraps `x`, so that picking or converting its rows copies none until they are read."""
    return Streamed(x.shape, x.dtype, lambda rows: np.asarray(x[rows]))


def from_memmap(array: np.memmap) -> Stored:
    """Returns the array itself if it is small, and otherwise its rows on demand."""
    if array.nbytes <= RESIDENT_BYTES:
        return np.asarray(array)
    # Reading the file itself takes the least memory. But the array's rows may differ from the
    # file's if it is a view or a private copy, and then they must come from the array.
    is_view = not isinstance(array.base, mmap.mmap)
    is_private_copy = array.mode == "c"  # NumPy's mode for copy-on-write.
    if is_view or is_private_copy or not array.flags.c_contiguous or not array.filename:
        return on_demand(array)
    path = Path(array.filename)
    file = _ArrayFile(path, array.shape, array.dtype, array.offset, path.stat().st_mtime_ns)
    return Streamed(array.shape, array.dtype, file.read)


@dataclasses.dataclass(frozen=True)
class _ArrayFile:
    """An array in a file. It is read plainly, since each mapped page would count as memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int  # Where its first row begins, in bytes.
    modified: int  # The file's time of last change, as noted when it was opened.

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns these rows. Each stretch of consecutive ones takes a single read."""
        if not self.path.exists() or self.path.stat().st_mtime_ns != self.modified:
            raise InputError(f"{self.path} has changed while it was being read. Repeat the job.")
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        result_bytes = result.reshape(-1).view(np.uint8).data  # The same memory, to read into.
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

        # A stretch ends where the next row is not 1 higher: [4, 5, 6, 9] has the borders [0, 3, 4].
        # The -2, which is no row's neighbour, makes both ends of the list count as borders.
        steps = np.diff(rows, prepend=-2, append=-2)
        borders = np.flatnonzero(steps != 1).tolist()
        with self.path.open("rb", buffering=0) as file:
            for start, stop in itertools.pairwise(borders):
                file.seek(self.offset + int(rows[start]) * row_bytes)
                self._fill(result_bytes[start * row_bytes : stop * row_bytes], file)
        return result

    def _fill(self, buffer: memoryview, file: io.FileIO) -> None:
        """Reads until the buffer is full, since one read may return less."""
        while len(buffer):
            count = file.readinto(buffer)
            if not count:
                raise InputError(f"{self.path} was cut short while it was being read.")
            buffer = buffer[count:]


def blocks(x: Stored) -> Iterator[np.ndarray]:
    """Yields all rows in order, a few megabytes at a time."""
    fitting_rows = _BLOCK_BYTES * len(x) // max(x.nbytes, 1)
    rows_per_block = max(fitting_rows, 1)
    for start in range(0, len(x), rows_per_block):
        yield np.ascontiguousarray(x[start : start + rows_per_block])


def data_digest(description: object, arrays: Iterable[Stored]) -> str:
    """Returns the short hash by which a result folder knows its data.

    It covers `repr(description)` and the arrays' bytes. Folders store it, so it must not change.
    """
    digest = hashlib.sha256(repr(description).encode())
    for array in arrays:
        for block in blocks(array):
            digest.update(block.data)
    return digest.hexdigest()[:16]


def pick(x: Stored, rows: np.ndarray | slice) -> Stored:
    """Returns `x[rows]`, left on disk if it is there."""
    if not isinstance(x, Streamed):
        return x[rows]
    kept = np.arange(len(x))[rows]
    shape = (len(kept), *x.shape[1:])
    return Streamed(shape, x.dtype, lambda places: x.read(kept[places]))


def converted(x: Stored, convert: Callable[[np.ndarray], np.ndarray]) -> Stored:
    """Returns `convert(x)`, left on disk if it is there. The function must treat each row alone."""
    if not isinstance(x, Streamed):
        return convert(x)
    example = convert(x[:1])
    shape = (len(x), *example.shape[1:])
    return Streamed(shape, example.dtype, lambda rows: convert(x.read(rows)))


def joined(parts: Sequence[Stored]) -> Stored:
    """Returns the rows of all parts, end to end. They stay on disk if any part is there."""
    if not any(isinstance(part, Streamed) for part in parts):
        return np.concatenate([part[:] for part in parts])
    row_shape = parts[0].shape[1:]
    dtype = parts[0].dtype

    def read(rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), *row_shape), dtype)
        start = 0
        for part in parts:
            is_inside = (start <= rows) & (rows < start + len(part))
            result[is_inside] = part[rows[is_inside] - start]
            start += len(part)
        return result

    row_count = sum(len(part) for part in parts)
    return Streamed((row_count, *row_shape), dtype, read)
