"""Text files in any encoding, gzipped or not, and copies of them in which some spans differ."""

import codecs
import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import charset_normalizer

from noisyjax.errors import InputError

BOM = "\ufeff"  # The byte-order mark.
# What a file that is not UTF-8 may be guessed to be: the code pages in which Windows, and so Excel,
# saves text. Those of Central Europe, Turkey and the Baltic are left out, because a few accents
# cannot tell them from cp1252, and two in five Western files would be taken for one of them.
_GUESSED_ENCODINGS = [
    "utf_16",
    "utf_32",
    "cp1251",
    "cp1252",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp874",
    "cp932",
    "cp949",
    "cp950",
    "gb18030",
]
_SAMPLED_BYTES = 2**17  # The guess rests on these first bytes. Accents may be rare in a table.
_MAX_DEFLATE_RATIO = 1032  # Gzip packs no tighter than this.


class Edit(NamedTuple):
    """A span of text, counted in characters, and what replaces it."""

    start: int
    end: int
    text: str

    def shifted(self, offset: int) -> "Edit":
        """Returns the same edit for a text that has `offset` more characters in front."""
        return Edit(self.start + offset, self.end + offset, self.text)


def is_gzipped(path: Path) -> bool:
    """Returns whether the file's name ends in .gz."""
    return path.suffix.lower() == ".gz"


def plain_suffix(path: Path) -> str:
    """Returns the file's suffix in lower case, less any .gz.

    >>> plain_suffix(Path("mine.CSV.gz"))
    '.csv'
    """
    unpacked = path.with_suffix("") if is_gzipped(path) else path
    return unpacked.suffix.lower()


def text_bytes(path: Path) -> int:
    """Returns the file's unpacked size. A gzip file's last four bytes state it, modulo 4 GiB."""
    size = path.stat().st_size
    if size < 4 or not is_gzipped(path):
        return size
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        stated_size = int.from_bytes(file.read(), "little")
    is_impossible = stated_size > _MAX_DEFLATE_RATIO * size
    if is_impossible:  # The file is cut short, so its last bytes are no size.
        return size
    return max(size, stated_size)  # Past 4 GiB the stated size wraps round, and may be tiny.


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what can go wrong in reading a text file into an `InputError`."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", "") or error
        raise InputError(f"Cannot read {path}: {cause}.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, nor wholly in one other encoding. Save it as UTF-8, or "
            "name its encoding, as in --encoding=cp1250."
        ) from error


def encoding_of(path: Path, stated: str | None = None) -> str:
    """Returns the encoding that the user `stated`, or else UTF-8, or else a guess.

    The whole file is valid in that encoding. The name is of a codec that leaves a byte-order mark
    in the text, such as utf-8 in place of utf-8-sig.
    """
    with _open_bytes(path) as file:
        content = file.read()
    encoding = stated or "utf-8"
    try:
        content.decode(encoding)
    except LookupError as error:
        raise InputError(f"Unknown encoding {stated!r}. Give a name such as cp1252.") from error
    except UnicodeError as error:
        if stated:
            raise InputError(f"{path} is not in the encoding {stated}: {error}.") from error
        # Valid UTF-8 is never left to the guess, which takes labels such as €5 for a code page.
        guess = charset_normalizer.from_bytes(
            content,
            cp_isolation=_GUESSED_ENCODINGS,  # Only these are tried.
            steps=1,  # The number of chunks that are sampled.
            chunk_size=_SAMPLED_BYTES,
            threshold=0.5,  # Tables have more digits and signs than the prose that it expects.
        ).best()
        if guess is None:
            raise
        encoding = guess.encoding
    return _without_own_mark(encoding, content)


def is_utf_8(path: Path) -> bool:
    """Returns whether the whole file is valid as UTF-8."""
    with reading(path), _open_bytes(path) as file:
        content = file.read()
    try:
        content.decode("utf-8")
    except UnicodeError:
        return False
    return True


def _without_own_mark(encoding: str, content: bytes) -> str:
    """Returns the name of a codec like `encoding` that neither drops nor adds a byte-order mark.

    That is utf-8 for utf-8-sig, and for utf-16 either utf-16-be or utf-16-le, as the content shows.
    """
    name = codecs.lookup(encoding).name
    if name in ("utf-16", "utf-32"):
        is_big_endian = content.startswith(BOM.encode(f"{name}-be"))
        return f"{name}-be" if is_big_endian else f"{name}-le"
    return name.removesuffix("-sig")


def open_text(path: Path, encoding: str) -> IO[str]:
    """Opens the file for reading. Line ends and a byte-order mark stay as they are."""
    return io.TextIOWrapper(_open_bytes(path), encoding, newline="")


def write_edited(source: Path, target: Path, encoding: str, edits: Iterable[Edit]) -> None:
    """Writes a copy with these edits, which must be in order. Every other byte stays."""
    with _open_bytes(source) as file:
        content = file.read()
    # Some code pages have two codes for one character, so encoding the text again could change its
    # bytes. What is kept is therefore cut from `content`, and the text only shows where to cut.
    text = content.decode(encoding)
    pieces = []
    characters_done = 0
    bytes_done = 0
    for edit in edits:
        kept_size = len(text[characters_done : edit.start].encode(encoding))
        replaced_size = len(text[edit.start : edit.end].encode(encoding))
        pieces.append(content[bytes_done : bytes_done + kept_size])
        pieces.append(edit.text.encode(encoding))
        characters_done = edit.end
        bytes_done += kept_size + replaced_size
    pieces.append(content[bytes_done:])

    edited = b"".join(pieces)
    if is_gzipped(source):
        edited = gzip.compress(edited, compresslevel=6, mtime=0)
    target.write_bytes(edited)


def _open_bytes(path: Path) -> Any:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")
