"""Text files that may be gzipped."""

import gzip
import os
from pathlib import Path
from typing import IO, Any


def is_gzipped(path: Path) -> bool:
    """Going by its name."""
    return path.suffix.lower() == ".gz"


def plain_suffix(path: Path) -> str:
    """That of its content, in lower case."""
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def open_text(
    path: Path, mode: str = "r", encoding: str = "utf-8", like: Path | None = None
) -> IO[str]:
    """Line ends stay as they are. It is gzipped if its name, or that of `like`, says so."""
    opener: Any = gzip.open if is_gzipped(like or path) else open
    return opener(path, f"{mode}t", encoding=encoding, newline="")


def text_bytes(path: Path) -> int:
    """The size of its content. A gzip file ends with that, modulo 4 GiB."""
    if (size := path.stat().st_size) < 4 or not is_gzipped(path):
        return size
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        # A file that is cut short ends with anything, but deflate packs no tighter than this.
        stated = int.from_bytes(file.read(), "little")
    return max(size, stated if stated <= 1032 * size else 0)
