"""What was worked out from an image or a text, kept by its content in the user's cache folder."""

import collections
import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from noisyjax.data.images.decode import GreyLevels, Photo, Unreadable, read_bytes
from noisyjax.errors import InputError
from noisyjax.storage.atomic import cache_folder

_MOST_THREADS = 8  # Each may hold a very large image.
_AHEAD = 64
_PATIENCE = 60  # Seconds to wait for another job's write.

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result | Unreadable]:
    """`map` on threads, a few items ahead. An unreadable image yields its error."""

    def attempt(item: Item) -> Result | Unreadable:
        try:
            return work(item)
        except Unreadable as error:
            return Unreadable(str(error))  # Without the traceback, which holds the image.

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        pending: collections.deque[Future[Result | Unreadable]] = collections.deque()
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def digest(photo: Photo) -> bytes:
    """An image's key. Renaming or moving its file does not change it."""
    return hashlib.sha256(read_bytes(photo)).digest()


class Cache:
    """Bytes by key. Any number of jobs may share one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, key: bytes) -> bytes | None:
        """The value, if there is one."""
        row = self._connection.execute("SELECT value FROM items WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def put(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        """Stores all of these pairs, or none."""
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO items VALUES (?, ?)", items)


@contextlib.contextmanager
def open_cache(kind: str, name: str, levels: GreyLevels | None = None) -> Iterator[Cache]:
    """A cache for images or for texts. Images that are read with other `levels` get another."""
    if levels:
        name += "-" + hashlib.sha256(json.dumps(levels, sort_keys=True).encode()).hexdigest()[:8]
    path = cache_folder(kind) / f"{name}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE)) as connection:
            yield Cache(connection)
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"Cannot use the cache {path}: {error}. Delete it, or set XDG_CACHE_HOME to another "
            "folder."
        ) from error
