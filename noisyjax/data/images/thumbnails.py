"""Small pictures of rows, as data URLs for a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from noisyjax.data.images.content_cache import digest, in_parallel, open_cache
from noisyjax.data.images.decode import GreyLevels, Photo, Unreadable, read_image
from noisyjax.data.streamed import Stored

_SIDE = 224
_LOSSLESS_SIDE = 48  # A picture up to this size is a PNG, and a larger one a JPEG.
_JPEG_QUALITY = 70


def pictures(photos: Stored, rows: Iterable[int], levels: GreyLevels) -> dict[int, str]:
    """Returns a picture for each of these rows that has a readable image.

    `photos` is [N] files, whose pictures are cached, or [N, H, W, C] pixels. Any other shape gives
    no pictures. `levels` says how grey files of over eight bits are brought to eight.
    """
    distinct_rows = list(dict.fromkeys(map(int, rows)))
    if photos.ndim == 1:
        files = photos[np.array(distinct_rows, int)]
        thumbnails = _of_files(dict(zip(distinct_rows, files, strict=True)), levels)
    elif photos.ndim == 4:
        thumbnails = {row: _of_array(photos[row]) for row in distinct_rows}
    else:
        return {}
    return {row: _data_url(content) for row, content in thumbnails.items()}


def _of_files(files: dict[int, Photo], levels: GreyLevels) -> dict[int, bytes]:
    """Returns the thumbnails by row, and makes only those that the cache lacks."""

    def thumbnail_of(file: Photo) -> bytes:
        return _encoded(read_image(file, _SIDE, levels))

    # A file's key in the cache is the digest of its content. For a file that cannot be read,
    # `in_parallel` yields an `Unreadable` in place of the result.
    digests = zip(files, in_parallel(digest, files.values()), strict=True)
    keys = {row: key for row, key in digests if not isinstance(key, Unreadable)}
    with open_cache("images", f"pictures-{_SIDE}", levels) as cache:
        uncached = {key: files[row] for row, key in keys.items() if cache.get(key) is None}
        results = zip(uncached, in_parallel(thumbnail_of, uncached.values()), strict=True)
        # As a list, so that the cache is not locked while images are decoded.
        made = [(key, result) for key, result in results if not isinstance(result, Unreadable)]
        cache.put(made)
        cached = {row: cache.get(key) for row, key in keys.items()}
    return {row: content for row, content in cached.items() if content}


def _of_array(image: np.ndarray) -> bytes:
    """Returns the thumbnail of [H, W, C]. Any type but uint8 is stretched to span 0 to 255."""
    if image.dtype != np.uint8:
        image = image.astype(float) - image.min()
        span = image.max() if image.any() else 1  # An image of one value must not divide by 0.
        image = (255 * image / span).astype(np.uint8)
    has_colour = image.shape[-1] >= 3
    pixels = image[..., :3] if has_colour else image[..., 0]
    return _encoded(Image.fromarray(pixels))


def _encoded(picture: Image.Image) -> bytes:
    """Shrinks the picture in place, and returns it as the content of a file."""
    picture.thumbnail((_SIDE, _SIDE))
    file_format = "PNG" if max(picture.size) <= _LOSSLESS_SIDE else "JPEG"
    buffer = io.BytesIO()
    picture.save(buffer, file_format, quality=_JPEG_QUALITY)
    return buffer.getvalue()


def _data_url(content: bytes) -> str:
    kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
