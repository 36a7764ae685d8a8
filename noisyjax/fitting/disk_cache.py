"""The user's cache folder, as the engine's `Cache` of traced programs."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path

from noisyjax.devices import environment
from noisyjax.errors import InputError
from noisyjax.storage.atomic import cache_folder, replacing

_MOST_FILES = 200  # In each section.
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _hash_of_package() -> str:
    digest = hashlib.sha256()
    package_folder = Path(__file__).parents[1]
    for path in sorted(package_folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# It is taken at import, so that it is the hash of the code that runs, even if a clone is edited.
_PACKAGE_HASH = _hash_of_package()


@dataclasses.dataclass(frozen=True)
class DiskCache:
    """Keeps each entry in a file that begins with its checksum, so that damage is noticed."""

    def read(self, section: str, key: str) -> bytes | None:
        """Returns what was written under this key, or None if it is missing or damaged."""
        try:
            stored = _path(section, key).read_bytes()
        except OSError:
            return None
        checksum = stored[:_CHECKSUM_BYTES]
        content = stored[_CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == checksum else None

    def write(self, section: str, key: str, content: bytes) -> None:
        """Stores an entry, and drops the oldest ones of a full section. A failure is ignored."""
        path = _path(section, key)
        with contextlib.suppress(OSError, InputError):
            path.parent.mkdir(parents=True, exist_ok=True)
            oldest_first = sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)
            for file in oldest_first[:-_MOST_FILES]:
                file.unlink()
            with replacing(path) as partial:
                checksum = hashlib.sha256(content).digest()
                partial.write_bytes(checksum + content)


def _path(section: str, key: str) -> Path:
    """Returns an entry's file, whose name changes with the code, the libraries and the device."""
    full_key = f"{key} {environment()} {_PACKAGE_HASH}"
    name = hashlib.sha256(full_key.encode()).hexdigest()
    return cache_folder(section) / name
