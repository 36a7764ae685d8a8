"""From the addresses of images in an export of Label Studio to files beside it. None is fetched."""

import base64
import contextlib
import re
import urllib.parse
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from noisyjax.data.images.photos import is_photo
from noisyjax.data.tables.cells import as_text
from noisyjax.errors import InputError

_FOLDER = "images"  # The files lie beside the export, or in this sub-folder.
_CELLS_EXAMINED = 20
_SIGNATURE_ENDINGS = ("sig", "signature", "token")  # Of the query's keys, in a signed URL.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before an upload's name.


class Address(NamedTuple):
    """Where an image is. Two addresses that are equal name the same image."""

    host: str
    steps: tuple[str, ...]  # The folders of its path, and last the file's name.
    query: str  # Empty if it only signs the address.

    @classmethod
    def of(cls, text: str) -> "Address":
        """Reads a URL, a path, or an address that Label Studio serves."""
        try:
            url = urllib.parse.urlsplit(text)
        except ValueError:
            return cls(host="", steps=(text,), query="")
        options = dict(urllib.parse.parse_qsl(url.query))
        if "fileuri" in options:  # A file in cloud storage, by way of the server.
            with contextlib.suppress(ValueError):
                file_address = base64.urlsafe_b64decode(options["fileuri"]).decode()
                return cls.of(file_address)
        path = urllib.parse.unquote(url.path)
        # A file on the server's own disk has an address such as /data/local-files/?d=cats/1.png.
        if "d" in options and not is_photo(path):
            path = options["d"]
        relative_path = path.replace("\\", "/").lstrip("/")
        steps = PurePosixPath(relative_path).parts or ("",)
        is_signed = any(key.lower().endswith(_SIGNATURE_ENDINGS) for key in options)
        return cls(host=url.netloc, steps=steps, query="" if is_signed else url.query)


def holds_addresses(cells: pd.Series) -> bool:
    """Returns whether most of the column's first cells name images."""
    first_cells = cells.dropna().head(_CELLS_EXAMINED)
    texts = as_text(first_cells).dropna()
    file_names = [Address.of(text).steps[-1] for text in texts]
    image_count = sum(is_photo(file_name) for file_name in file_names)
    return image_count > len(texts) / 2


def local_paths(export: Path, cells: pd.Series) -> pd.Series | None:
    """Returns each image's file, relative to the export's folder, or None if none is there.

    A file that is missing gets the path where it should be.
    """
    paths = []
    first_text_of_path: dict[Path, str] = {}
    for text in as_text(cells).fillna(""):
        address = Address.of(text)
        path = _find_file(export.parent, address.steps)
        if path is None:
            paths.append(str(Path(_FOLDER, address.steps[-1])))
            continue
        # Two different addresses must not lead to one file.
        first_text = first_text_of_path.setdefault(path, text)
        if Address.of(first_text) != address:
            raise InputError(
                f"{export} names the images {first_text!r} and {text!r}, and {path} may be either. "
                "Keep each file under the last folders and the full name of its address, beside "
                "the export."
            )
        paths.append(str(path))
    any_is_there = bool(first_text_of_path)
    return pd.Series(paths, index=cells.index) if any_is_there else None


def _find_file(folder: Path, steps: tuple[str, ...]) -> Path | None:
    """Returns the file in `folder` whose path is the longest ending of an address's `steps`.

    For ("a", "b.png") it tries a/b.png and b.png, and then those under images/. Last it tries the
    name without the prefix that an upload gave it.
    """
    endings = [Path(*steps[start:]) for start in range(len(steps))]
    endings_in_subfolder = [_FOLDER / ending for ending in endings]
    name_before_upload = Path(_UPLOAD_PREFIX.sub("", steps[-1]))
    candidates = endings + endings_in_subfolder + [name_before_upload, _FOLDER / name_before_upload]
    for candidate in candidates:
        with contextlib.suppress(OSError):  # A name may be too long for a file.
            if (folder / candidate).is_file():
                return candidate
    return None
