"""From images, as files or arrays, to a network's inputs: embeddings, or squares of pixels."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from noisyjax.data.encoders.pretrained import Encoder
from noisyjax.data.images.content_cache import Cache, digest, in_parallel, open_cache
from noisyjax.data.images.decode import GreyLevels, Unreadable, read_square
from noisyjax.data.streamed import Stored
from noisyjax.errors import InputError
from noisyjax.memory import check_images
from noisyjax.progress import progress_bar

_BATCHES_PER_WRITE = 16
_CACHED_TYPE = "<f4"

Item = TypeVar("Item")


class ImageInputs(NamedTuple):
    """The inputs of N images."""

    x: np.ndarray  # [N, ...]. The row of an image that failed holds zeros.
    failed: dict[int, str]  # For each such row, the reason.


def read_pixels(photos: Stored, size: int, levels: GreyLevels, progress: bool) -> ImageInputs:
    """Returns the images' centre squares, as uint8 [N, size, size, 3]."""
    count = len(photos)
    rgb_bytes = count * size**2 * 3
    check_images(f"A set of {count:,} images", size, rgb_bytes)
    x = np.zeros((count, size, size, 3), np.uint8)
    failed: dict[int, str] = {}
    squares = in_parallel(lambda row: read_square(photos[row], size, levels), range(count))
    squares = _with_progress(squares, count, progress, "decoding")
    for row, square in _readable(range(count), squares, failed):
        x[row] = square
    return ImageInputs(x, failed)


def embed(photos: Stored, encoder: Encoder, levels: GreyLevels, progress: bool) -> ImageInputs:
    """Returns float32 [N, D]. Only images that are not in the cache are decoded and encoded."""
    keys, failed = content_keys(photos, progress)

    def as_bytes(embedding: np.ndarray) -> bytes:
        if not np.isfinite(embedding).all():
            raise InputError(f"The encoder {encoder.encoding.name} returns NaN or infinity.")
        return embedding.astype(_CACHED_TYPE).tobytes()

    with open_cache("images", encoder.cache_name, levels) as cache:
        failed |= encode_missing(
            photos, keys, encoder, levels, cache, progress=progress, as_bytes=as_bytes
        )
        x = np.zeros((len(photos), 0), np.float32)  # The first embedding shows the width.
        for row, key in keys.items():
            cached = cache.get(key)
            if cached is None:  # The image could not be decoded.
                continue
            embedding = np.frombuffer(cached, _CACHED_TYPE)
            if x.shape[1] == 0:
                x = np.zeros((len(photos), len(embedding)), np.float32)
            x[row] = embedding
    return ImageInputs(x, failed)


def content_keys(photos: Stored, progress: bool) -> tuple[dict[int, bytes], dict[int, str]]:
    """Returns each row's key in a cache and, for each row that has none, the reason."""
    failed: dict[int, str] = {}
    digests = _with_progress(in_parallel(digest, photos), len(photos), progress, "reading")
    keys = dict(_readable(range(len(photos)), digests, failed))  # This also fills in `failed`.
    return keys, failed


def encode_missing(
    photos: Stored,
    keys: Mapping[int, bytes],
    encoder: Encoder,
    levels: GreyLevels,
    cache: Cache,
    *,
    progress: bool,
    as_bytes: Callable[[np.ndarray], bytes],
) -> dict[int, str]:
    """Adds the encoder's output for each of these rows to the cache, unless it is there.

    Returns:
        The reason for each row whose image cannot be decoded.
    """
    size = encoder.encoding.size
    # Copies of an image share a key, so only one of them is encoded.
    row_of_new_key = {key: row for row, key in keys.items() if not cache.has(key)}
    new_rows = list(row_of_new_key.values())
    squares = in_parallel(lambda row: read_square(photos[row], size, levels), new_rows)
    squares = _with_progress(squares, len(new_rows), progress, "encoding")
    failed: dict[int, str] = {}  # `_readable` fills it in while the squares are being encoded.
    keyed_squares = ((keys[row], square) for row, square in _readable(new_rows, squares, failed))
    _encode_into_cache(keyed_squares, encoder, cache, as_bytes)

    # If an image has failed, so have its copies.
    reason_of_key = {keys[row]: reason for row, reason in failed.items()}
    return {row: reason_of_key[key] for row, key in keys.items() if key in reason_of_key}


def _encode_into_cache(
    images: Iterator[tuple[bytes, np.ndarray]],
    encoder: Encoder,
    cache: Cache,
    as_bytes: Callable[[np.ndarray], bytes],
) -> None:
    """Encodes these pairs of a key and an image. It saves as it goes, so that a job can resume."""
    first = next(images, None)
    if first is None:
        return  # With nothing to encode, the encoder's weights need not be read.
    encode, batch_size = encoder.compile()
    unsaved: list[tuple[bytes, bytes]] = []
    for batch in _batches(itertools.chain([first], images), batch_size):
        keys, pixels = zip(*batch, strict=True)
        # The program takes only full batches, so np.resize fills a short one with repeats.
        full_batch = np.resize(pixels, (batch_size, *pixels[0].shape))
        outputs = np.asarray(encode(full_batch))[: len(keys)]
        unsaved.extend(zip(keys, map(as_bytes, outputs), strict=True))
        if len(unsaved) >= _BATCHES_PER_WRITE * batch_size:
            cache.put(unsaved)
            unsaved = []
    cache.put(unsaved)


def _batches(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    """Yields the items in lists of this size. The last list may be shorter."""
    while True:
        batch = list(itertools.islice(items, size))
        if not batch:
            return
        yield batch


def _readable(
    rows: Sequence[int], results: Iterable[Item | Unreadable], failed: dict[int, str]
) -> Iterator[tuple[int, Item]]:
    """Yields each row with its result, or else adds the reason why it has none to `failed`."""
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, Unreadable):
            failed[row] = str(result)
        else:
            yield row, result


def _with_progress(items: Iterable[Item], count: int, shown: bool, verb: str) -> Iterator[Item]:
    with progress_bar(f"{verb} {count:,} images", count, shown and count > 0) as bar:
        for item in items:
            yield item
            bar.update()
