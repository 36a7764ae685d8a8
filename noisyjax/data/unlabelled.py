"""New rows for a saved model: images, a table or an array. They need no labels."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.columns import Column, as_text
from noisyjax.data.frames import is_table, read_table, tidy, without_guards
from noisyjax.data.image_tables import as_paths, locate, path_column
from noisyjax.data.names import find
from noisyjax.data.npz import read_npy
from noisyjax.data.photos import find_photos, is_photo
from noisyjax.data.strays import find_strays
from noisyjax.data.table import ID_ROLE
from noisyjax.errors import InputError


class Unlabelled(NamedTuple):
    """Rows, and what they are called."""

    ids: np.ndarray
    rows: pd.DataFrame | np.ndarray  # Cells, inputs or paths.
    skipped: list[tuple[str, str]]


def read_unlabelled(
    source: str | os.PathLike[str] | pd.DataFrame, columns: Sequence[Column]
) -> Unlabelled:
    """`columns` are those of the model's table, if it had one."""
    skipped: list[tuple[str, str]] = []
    if isinstance(source, pd.DataFrame):
        name, base, frame = "the data frame", Path(), tidy("the data frame", source)
    else:
        name, path = os.fspath(source), Path(source).expanduser()
        base, suffix = path.parent, path.suffix.lower()
        if not path.exists():
            raise InputError(f"There is no file or folder {name!r}.")
        if path.is_dir():
            frame, skipped, _ = find_photos(path)
            if frame.empty:
                raise InputError(f"{name} holds no images.")
        elif is_photo(name):
            frame = pd.DataFrame({"path": [path.name]})
        elif suffix == ".npy":
            rows = np.atleast_1d(read_npy(path))
            return Unlabelled(np.arange(len(rows)), rows, [])
        elif is_table(path):
            frame = without_guards(read_table(path, [*(c.name for c in columns), "path"]))
        else:
            raise InputError(f"Cannot read {name}. Give images, a table or an .npy array.")
    if strays := find_strays(name, frame, None):
        skipped += [(f"row {row + 1} under the header", what) for row, what in strays.items()]
        frame = frame.drop(index=list(strays)).reset_index(drop=True)
    if paths := path_column(name, frame):
        frame = locate(name, frame, paths, base)
    key = find(name, frame.columns, next((c.name for c in columns if c.how == ID_ROLE), "id"))
    ids = as_text(frame[key]).to_numpy(object) if key else np.arange(len(frame))
    return Unlabelled(ids, as_paths(frame[paths]) if paths else frame, skipped)
