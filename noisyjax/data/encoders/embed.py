"""From images, as files or arrays, to a network's inputs: embeddings, or squares of pixels."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from noisyjax.data.encoders.pretrained import Encoder
from noisyjax.data.images.content_cache import Cache, digest, in_parallel, open_cache
from noisyjax.data.images.decode import GreyLevels, Photo, Unreadable, read_square
from noisyjax.data.streamed import Stored
from noisyjax.errors import InputError
from noisyjax.memory import check_images
from noisyjax.progress import progress_bar

_BATCHES_PER_WRITE = 16

Item = TypeVar("Item")


class Read(NamedTuple):
    """The inputs of all N images. The rows of those that failed hold zeros."""

    x: np.ndarray
    failed: dict[int, str]  # Why, by row.


def read_pixels(photos: Stored, size: int, levels: GreyLevels, progress: bool) -> Read:
    """uint8 [N, size, size, 3]."""
    check_images(f"A set of {len(photos):,} images", size, len(photos) * size**2 * 3)
    read = Read(np.zeros((len(photos), size, size, 3), np.uint8), {})
    square = partial(read_square, size=size, levels=levels)
    rows = range(len(photos))
    for row, image in _squares(photos, rows, square, read.failed, progress, "decoding"):
        read.x[row] = image
    return read


def embed(photos: Stored, encoder: Encoder, levels: GreyLevels, progress: bool) -> Read:
    """float32 [N, D]. Only images that are not in the cache are decoded and encoded."""
    failed: dict[int, str] = {}
    keys: dict[int, bytes] = {}
    for row, key in enumerate(
        _shown(in_parallel(digest, photos), len(photos), progress, "reading")
    ):
        if isinstance(key, Unreadable):
            failed[row] = str(key)
        else:
            keys[row] = key
    with open_cache("images", encoder.cache_name, levels) as cache:
        new = {key: row for row, key in keys.items() if cache.get(key) is None}
        square = partial(read_square, size=encoder.encoding.size, levels=levels)
        images = _squares(photos, list(new.values()), square, failed, progress, "encoding")
        _encode(((keys[row], image) for row, image in images), encoder, cache)
        x = np.zeros((len(photos), 0), np.float32)
        for row, key in keys.items():
            if (value := cache.get(key)) is None:
                failed[row] = failed[new[key]]
                continue
            if not x.size:
                x = np.zeros((len(photos), len(value) // 4), np.float32)
            x[row] = np.frombuffer(value, "<f4")
    return Read(x, failed)


def _encode(images: Iterator[tuple[bytes, np.ndarray]], encoder: Encoder, cache: Cache) -> None:
    if (first := next(images, None)) is None:
        return  # The weights are never read.
    encode, size = encoder.compile()
    images = itertools.chain([first], images)
    done: list[tuple[bytes, bytes]] = []
    for number in itertools.count(1):
        if batch := list(itertools.islice(images, size)):
            keys, pixels = zip(*batch, strict=True)
            found = np.asarray(encode(np.resize(pixels, (size, *pixels[0].shape))), "<f4")
            if not np.isfinite(found).all():
                raise InputError(f"The encoder {encoder.encoding.name} returns NaN or infinity.")
            done += zip(keys, map(bytes, found), strict=False)
        if not batch or number % _BATCHES_PER_WRITE == 0:
            cache.put(done)
            done = []
        if not batch:
            return


def _squares(
    photos: Stored,
    rows: Sequence[int],
    square: Callable[[Photo], np.ndarray],
    failed: dict[int, str],
    progress: bool,
    verb: str,
) -> Iterator[tuple[int, np.ndarray]]:
    images = in_parallel(lambda row: square(photos[row]), rows)
    for row, image in zip(rows, _shown(images, len(rows), progress, verb), strict=True):
        if isinstance(image, Unreadable):
            failed[row] = str(image)
        else:
            yield row, image


def _shown(items: Iterable[Item], count: int, progress: bool, verb: str) -> Iterator[Item]:
    with progress_bar(f"{verb} {count:,} images", count, progress and count > 0) as bar:
        for item in items:
            yield item
            bar.update()
