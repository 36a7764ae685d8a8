"""Reading and writing files of a stored format.

Such a file is either JSON, or an *archive*: an `.npz` of arrays, one of which holds a JSON header.
Both state their format and its version, and are upgraded to the latest version as they are read.
"""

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
    """Writes the content and the format's stamp as JSON, atomically."""
    text = json.dumps({**kind.stamp, **content}, indent=2)
    with replacing(path) as partial:
        partial.write_text(text + "\n", "utf-8")


def read_json(path: Path, kind: Format) -> Content:
    """Returns the file's content, in the format's latest version."""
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
    """Writes the arrays, and a header that gets the format's stamp, atomically."""
    save = np.savez_compressed if compress else np.savez
    members = {_HEADER: json.dumps({**kind.stamp, **header}), **arrays}
    with replacing(path) as partial, partial.open("wb") as file:
        save(file, allow_pickle=False, **members)


def read_archive(path: Path, kind: Format, **context: Any) -> Content:
    """Returns the header in the format's latest version, with the arrays under the key `arrays`.

    The `context` is added to the header first, for a migration step that needs to know more than
    the file holds.

    Raises:
        Damaged: If the file's bytes are no such archive.
        InputError: If it cannot be read, or is of another format or a later version.
    """
    try:
        arrays = _load_arrays(path)
        header = json.loads(str(arrays.pop(_HEADER, "null")))  # None, if the file has no header.
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ZIP, zlib, NumPy and JSON each have their own errors for damage.
        # EINVAL is damage too: a broken ZIP directory makes the reader seek before the start.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. It is kept as it is."
            ) from error
        raise Damaged(f"{path} is truncated or damaged, or is not an .npz archive.") from error
    if isinstance(header, dict):  # Otherwise the file is not ours, and `upgrade` refuses it.
        header = header | context | {"arrays": arrays}
    return kind.upgrade(path, header)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Returns all arrays of an `.npz` file, after checking that they fit in memory."""
    with path.open("rb") as file:
        with zipfile.ZipFile(file) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        check_size(str(path), unpacked_bytes)
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))
