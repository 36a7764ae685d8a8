"""Rows that stay on disk until they are asked for, and what works on them and on arrays alike."""

import dataclasses
import math
import mmap
from collections.abc import Callable, Iterator, Sequence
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
    read: Callable[[np.ndarray], np.ndarray]

    @property
    def ndim(self) -> int:
        """As for an array."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """What it would take in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self.read(np.arange(*rows.indices(len(self))))
        if np.ndim(rows) == 0:
            return self.read(np.array([range(len(self))[rows]]))[0]
        rows = np.asarray(rows)
        return self.read(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for block in blocks(self) for row in block)


Stored = np.ndarray | Streamed


def on_demand(x: Stored) -> Streamed:
    """`x`, so that picking or converting its rows copies none until they are read."""
    return Streamed(x.shape, x.dtype, lambda rows: np.asarray(x[rows]))


def from_memmap(array: np.memmap) -> Stored:
    """The array itself if it is small, and otherwise its rows on demand."""
    if array.nbytes <= RESIDENT_BYTES:
        return np.asarray(array)
    whole_file = isinstance(array.base, mmap.mmap) and array.mode != "c"
    if not (whole_file and array.flags.c_contiguous and array.filename):
        return on_demand(array)
    path, shape, dtype, offset = Path(array.filename), array.shape, array.dtype, array.offset
    size, written = array.nbytes // len(array), path.stat().st_mtime_ns

    # Plain reads, since each mapped page that is touched would count as the process's memory.
    def read(rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *shape[1:]), dtype)
        target = found.reshape(-1).view(np.uint8).data
        edges = np.flatnonzero(np.diff(rows, prepend=-2, append=-2) != 1)  # Of unbroken stretches.
        starts, ends = (size * edges).tolist(), (size * edges[1:]).tolist()
        if not path.exists() or path.stat().st_mtime_ns != written:
            raise InputError(f"{path} has changed while it was being read. Repeat the job.")
        with path.open("rb", buffering=0) as file:
            for row, start, end in zip(rows[edges[:-1]].tolist(), starts, ends, strict=False):
                file.seek(offset + row * size)
                while start < end:
                    if not (count := file.readinto(target[start:end])):
                        raise InputError(f"{path} was cut short while it was being read.")
                    start += count
        return found

    return Streamed(shape, dtype, read)


def blocks(x: Stored) -> Iterator[np.ndarray]:
    """All rows in order, a few megabytes at a time."""
    count = max(_BLOCK_BYTES * len(x) // max(x.nbytes, 1), 1)
    return (np.ascontiguousarray(x[start : start + count]) for start in range(0, len(x), count))


def pick(x: Stored, rows: np.ndarray | slice) -> Stored:
    """`x[rows]`, left on disk if it is there."""
    if not isinstance(x, Streamed):
        return x[rows]
    kept = np.arange(len(x))[rows]
    return Streamed((len(kept), *x.shape[1:]), x.dtype, lambda some: x.read(kept[some]))


def converted(x: Stored, convert: Callable[[np.ndarray], np.ndarray]) -> Stored:
    """`convert(x)`, for a function that treats each row alone."""
    if not isinstance(x, Streamed):
        return convert(x)
    first = convert(x[:1])
    return Streamed((len(x), *first.shape[1:]), first.dtype, lambda rows: convert(x.read(rows)))


def joined(parts: Sequence[Stored]) -> Stored:
    """The rows of all parts, end to end."""
    if not any(isinstance(part, Streamed) for part in parts):
        return np.concatenate([part[:] for part in parts])
    starts, first = np.cumsum([0, *map(len, parts)]), parts[0]

    def read(rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for part, start in zip(parts, starts, strict=False):
            inside = (start <= rows) & (rows < start + len(part))
            found[inside] = part[rows[inside] - start]
        return found

    return Streamed((int(starts[-1]), *first.shape[1:]), first.dtype, read)
