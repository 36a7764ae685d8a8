"""The container of stored runs and models: an `.npz` of arrays under a versioned JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.data.npz import Archive
from noisyjax.errors import InputError
from noisyjax.files import replacing

_HEADER = "header"


def stamp(kind: str, version: int) -> dict[str, Any]:
    """What marks a file as ours."""
    return {"format": f"noisyjax-{kind}", "format_version": version}


def check_stamp(path: Path, header: Any, kind: str, version: int) -> None:
    """Refuses a file of another kind, or from a later release."""
    if not isinstance(header, dict) or header.get("format") != f"noisyjax-{kind}":
        raise InputError(f"{path} is not a noisyjax {kind} file.")
    if header.get("format_version") != version:
        raise InputError(
            f"{path} has format version {header.get('format_version')}, and this release reads "
            f"version {version}. Upgrade noisyjax."
        )


def write_archive(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Writes the file atomically."""
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **{_HEADER: json.dumps(header), **arrays})


def read_archive(
    path: Path, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays."""
    try:
        arrays = dict(Archive(path))
        header = json.loads(str(arrays.pop(_HEADER, "null")))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except json.JSONDecodeError:
        header = None
    check_stamp(path, header, kind, version)
    return header, arrays
