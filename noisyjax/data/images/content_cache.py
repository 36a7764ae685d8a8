"""Caching what was computed from an image or a text, and computing it on several threads.

The key is a hash of the content, so renaming or moving a file does not lose its entry.
"""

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

_MAX_THREADS = 8  # Each may hold a very large image.
_ITEMS_AHEAD = 64
_WAIT_SECONDS = 60  # For another job's write.

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result | Unreadable]:
    """Yields `work(item)` for each item in order, or the error if its image is unreadable."""

    def attempt(item: Item) -> Result | Unreadable:
        try:
            return work(item)
        except Unreadable as error:
            return Unreadable(str(error))  # Without the traceback, which holds the image.

    thread_count = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        pending: collections.deque[Future[Result | Unreadable]] = collections.deque()
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > _ITEMS_AHEAD:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def digest(photo: Photo) -> bytes:
    """Returns an image's key, which is the SHA-256 of its content."""
    return hashlib.sha256(read_bytes(photo)).digest()


def text_key(text: str) -> bytes:
    """Returns a text's key, which is its SHA-256."""
    return hashlib.sha256(text.encode(errors="replace")).digest()


class Cache:
    """A table of bytes by key, in SQLite. Any number of jobs may share one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, key: bytes) -> bytes | None:
        """Returns the value, or None if there is none."""
        row = self._connection.execute("SELECT value FROM items WHERE key = ?", (key,)).fetchone()
        return None if row is None else row[0]

    def has(self, key: bytes) -> bool:
        """Returns whether there is a value, without reading it."""
        row = self._connection.execute("SELECT 1 FROM items WHERE key = ?", (key,)).fetchone()
        return row is not None

    def put(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        """Stores all of these pairs, or none."""
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO items VALUES (?, ?)", items)


@contextlib.contextmanager
def open_cache(kind: str, name: str, levels: GreyLevels | None = None) -> Iterator[Cache]:
    """Yields a cache in the user's cache folder.

    Args:
        kind: Its sub-folder, "images" or "texts".
        name: It must differ for any two computations that give different values.
        levels: The grey levels with which images are read. Other levels get another cache.
    """
    if levels:
        levels_json = json.dumps(levels, sort_keys=True)
        levels_hash = hashlib.sha256(levels_json.encode()).hexdigest()
        name = f"{name}-{levels_hash[:8]}"
    path = cache_folder(kind) / f"{name}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as connection:
            yield Cache(connection)
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"Cannot use the cache {path}: {error}. Delete it, or set XDG_CACHE_HOME to another "
            "folder."
        ) from error
