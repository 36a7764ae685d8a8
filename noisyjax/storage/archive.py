"""Files of a stored format: JSON alone, or an `.npz` of arrays under a JSON header."""

import errno
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.errors import InputError
from noisyjax.memory import check_size
from noisyjax.storage.atomic import replacing
from noisyjax.storage.migrate import Content
from noisyjax.storage.schemas import Format

_HEADER = "header"


class Damaged(InputError):
    """A file's bytes can be read, but are not what was written."""


def write_json(path: Path, kind: Format, content: Mapping[str, Any]) -> None:
    """Writes the file atomically."""
    with replacing(path) as partial:
        partial.write_text(json.dumps({**kind.stamp, **content}, indent=2) + "\n", "utf-8")


def read_json(path: Path, kind: Format) -> Content:
    """The content, in the format's latest version."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path.parent} has no readable {path.name} from a noisyjax {kind.kind}."
        ) from error
    return kind.upgrade(path, content)


def write_archive(
    path: Path,
    kind: Format,
    header: Mapping[str, Any],
    arrays: Mapping[str, Any],
    compress: bool = True,
) -> None:
    """Writes the file atomically."""
    save = np.savez_compressed if compress else np.savez
    text = json.dumps({**kind.stamp, **header})
    with replacing(path) as partial, partial.open("wb") as file:
        save(file, allow_pickle=False, **{_HEADER: text, **arrays})


def read_archive(path: Path, kind: Format, **context: Any) -> Content:
    """The header and its `arrays`, in the latest version. A migration may read the `context`."""
    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as members:
                check_size(str(path), sum(member.file_size for member in members.infolist()))
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
        header = json.loads(str(arrays.pop(_HEADER, "null")))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ZIP, zlib, NumPy and JSON each have their own errors for damage.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. It is kept as it is."
            ) from error
        raise Damaged(f"{path} is truncated or damaged, or is not an .npz archive.") from error
    return kind.upgrade(
        path, header | context | {"arrays": arrays} if isinstance(header, dict) else None
    )
