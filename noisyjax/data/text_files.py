"""Text files in any encoding, gzipped or not, and copies of them in which some spans differ."""

import codecs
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
_WESTERN = "cp1252"
_EAST_ASIAN = ("cp932", "gb18030", "cp949", "cp950")
# What Windows, and so Excel, saves in each part of the world.
_CODE_PAGES = (*(f"cp{number}" for number in (*range(1250, 1258), 874)), *_EAST_ASIAN)
_MARKED = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_BLOCK_BYTES = 2**20
_LEEWAY = 0.02  # Of charset_normalizer's share of implausible characters.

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
        top = file.read(4)
    if marked := next((name for name in _MARKED if top.startswith(BOM.encode(name))), None):
        return marked
    if b"\0" in top:
        raise UnicodeError
    with contextlib.suppress(UnicodeError), _open(path) as file:
        for _ in codecs.iterdecode(iter(lambda: file.read(_BLOCK_BYTES), b""), "utf-8"):
            pass
        return "utf-8"
    return _code_page(path)


def _code_page(path: Path) -> str:
    """A few accents fit many code pages equally well, and then the commonest one wins."""
    sample, has_utf8 = bytearray(), False
    with _open(path) as file:
        for line in (line for line in file if not line.isascii()):
            if line.decode(errors="ignore").encode() == line:
                has_utf8 = True
            elif len(sample := sample + line) > _BLOCK_BYTES:
                break
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=[*_CODE_PAGES], threshold=0.5, preemptive_behaviour=False
    )
    if (best := matches.best()) is None:
        raise UnicodeError
    plausible = (match for match in matches if match.chaos <= best.chaos + _LEEWAY)
    found = (
        _WESTERN if any(_WESTERN in x.could_be_from_charset for x in plausible) else best.encoding
    )
    if has_utf8 and found not in _EAST_ASIAN:  # Only in those is a line valid UTF-8 by chance.
        raise UnicodeError
    return found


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
