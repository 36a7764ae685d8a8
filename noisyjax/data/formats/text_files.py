"""Text files in any encoding, gzipped or not, and copies of them in which some spans differ."""

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from noisyjax.errors import InputError

BOM = "\ufeff"
# What Windows, and so Excel, saves in each part of the world.
_CODE_PAGES = [*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030"]
_LEEWAY = 0.02  # In charset_normalizer's share of implausible characters.
_MARKED = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")

Edit = tuple[int, int, str]  # Where a span starts and ends, in characters, and its new text.


def is_gzipped(path: Path) -> bool:
    """Going by its name."""
    return path.suffix.lower() == ".gz"


def plain_suffix(path: Path) -> str:
    """That of its content, in lower case."""
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def text_bytes(path: Path) -> int:
    """The size of its content. A gzip file ends with that, modulo 4 GiB."""
    if (size := path.stat().st_size) < 4 or not is_gzipped(path):
        return size
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        # A file that is cut short ends with anything, but deflate packs no tighter than this.
        stated = int.from_bytes(file.read(), "little")
    return max(size, stated if stated <= 1032 * size else 0)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what can go wrong with a text file into one line."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", "") or error
        raise InputError(f"Cannot read {path}: {cause}.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, nor wholly in one other encoding. Save it as UTF-8."
        ) from error


def encoding_of(path: Path) -> str:
    """That of its byte-order mark, or UTF-8 if it is valid as that, or else a code page."""
    with _open(path) as file:
        content = file.read()
    if marked := next((name for name in _MARKED if content.startswith(BOM.encode(name))), None):
        return marked
    with contextlib.suppress(UnicodeError):
        content.decode()
        return "utf-8"
    unusual = b"\n".join(line for line in content.splitlines() if not line.isascii())
    matches = charset_normalizer.from_bytes(unusual, cp_isolation=_CODE_PAGES, threshold=0.5)
    best = (match for match in matches if match.chaos <= matches[0].chaos + _LEEWAY)
    fitting = [name for match in best for name in match.could_be_from_charset]
    if not fitting:
        raise UnicodeError
    return "cp1252" if "cp1252" in fitting else fitting[0]  # A few accents fit many code pages.


def open_text(path: Path, encoding: str) -> IO[str]:
    """Line ends and a byte-order mark stay as they are."""
    return io.TextIOWrapper(_open(path), encoding, newline="")


def write_edited(source: Path, target: Path, encoding: str, edits: Iterable[Edit]) -> None:
    """Copies every byte outside the edits, which must be in order."""
    with _open(source) as file:
        content = file.read()
    text, parts, done, offset = content.decode(encoding), [], 0, 0
    # Some code pages have two codes for one character, so the text only serves for counting.
    for start, end, new in edits:
        kept = len(text[done:start].encode(encoding))
        parts += [content[offset : offset + kept], new.encode(encoding)]
        done, offset = end, offset + kept + len(text[start:end].encode(encoding))
    edited = b"".join([*parts, content[offset:]])
    target.write_bytes(gzip.compress(edited, 6, mtime=0) if is_gzipped(source) else edited)


def _open(path: Path) -> Any:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")
