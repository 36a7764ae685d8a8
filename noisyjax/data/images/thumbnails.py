"""Small pictures of rows, as data URLs for a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from noisyjax.data.images.content_cache import digest, in_parallel, open_cache
from noisyjax.data.images.decode import GreyLevels, Unreadable, read_image
from noisyjax.data.streamed import Stored

_SIDE = 224
_LOSSLESS_SIDE = 48


def pictures(photos: Stored, rows: Iterable[int], levels: GreyLevels) -> dict[int, str]:
    """By row, for files [N] or images [N, H, W, C]. Pictures of files are cached."""
    wanted = list(dict.fromkeys(map(int, rows)))
    if photos.ndim > 1:
        return {row: _url(_of_array(photos[row])) for row in wanted if photos.ndim == 4}
    files = dict(zip(wanted, photos[np.array(wanted, int)], strict=True))
    found = zip(wanted, in_parallel(digest, files.values()), strict=True)
    keys = {row: key for row, key in found if not isinstance(key, Unreadable)}
    with open_cache("images", f"pictures-{_SIDE}", levels) as cache:
        new = {key: files[row] for row, key in keys.items() if cache.get(key) is None}
        small = in_parallel(lambda file: _small(read_image(file, _SIDE, levels)), new.values())
        made = list(zip(new, small, strict=True))
        cache.put((key, value) for key, value in made if not isinstance(value, Unreadable))
        return {row: _url(value) for row, key in keys.items() if (value := cache.get(key))}


def _of_array(image: np.ndarray) -> bytes:
    if image.dtype != np.uint8:
        image = image.astype(float) - image.min()
        image = (255 * image / (image.max() or 1)).astype(np.uint8)
    return _small(Image.fromarray(image[..., :3] if image.shape[-1] >= 3 else image[..., 0]))


def _small(picture: Image.Image) -> bytes:
    picture.thumbnail((_SIDE, _SIDE))
    buffer = io.BytesIO()
    picture.save(buffer, "PNG" if max(picture.size) <= _LOSSLESS_SIDE else "JPEG", quality=70)
    return buffer.getvalue()


def _url(content: bytes) -> str:
    kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
