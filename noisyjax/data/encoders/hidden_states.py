"""The hidden states of a data set's texts or photos: computed once, cached, and read on demand.

They are far larger than embeddings, so they are stored as float16, and stay in the cache on disk.
A *window* is as many of a text's tokens as the encoder takes at once. Only a text's first is used.
"""

import dataclasses
import math
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from noisyjax.core.packing import TextLengths
from noisyjax.data.encoders.embed import content_keys, encode_missing
from noisyjax.data.encoders.pretrained import Encoder
from noisyjax.data.encoders.sentence_encoder import TextEncoder
from noisyjax.data.encoders.tuned_transformer import TOKEN_MARK
from noisyjax.data.images.content_cache import Cache, open_cache, text_key
from noisyjax.data.images.decode import GreyLevels
from noisyjax.data.streamed import Stored, Streamed
from noisyjax.errors import InputError
from noisyjax.progress import progress_bar
from noisyjax.storage.atomic import cache_folder

_STORED_TYPE = np.dtype("<f2")
_TOKEN_MULTIPLE = 16  # Texts are padded to a multiple of this, so that few programs serve.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LazyRows:
    """N rows for a fine-tuned network.

    Attributes:
        x: [N, ...]. They can be read once `compute` has been called.
        compute: Encodes the rows that the cache lacks, and shows its progress if it is given True.
            It returns the reason for each row that is an unreadable image.
        lengths: Of the texts.
        warnings: For the user.
    """

    x: Streamed
    compute: Callable[[bool], dict[int, str]]
    lengths: TextLengths | None = None
    warnings: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.x)


def of_texts(texts: Sequence[str], encoder: TextEncoder, *, keep: bool) -> LazyRows:
    """Returns the texts' hidden states, each zero-padded to [tokens, W + 1] and flattened.

    A token's W values are followed by the number `TOKEN_MARK`, which tells it from padding.
    With `keep` the states stay in the cache. Otherwise they are deleted with the returned object.
    """
    keys = [text_key(text) for text in texts]
    windows, cut_count = encoder.first_windows(texts)
    lengths = np.array([len(window) for window in windows])
    padded_length = _TOKEN_MULTIPLE * math.ceil(lengths.max() / _TOKEN_MULTIPLE)
    shape = (padded_length, encoder.width + 1)
    open_states = _cache_opener("texts", encoder.hidden_cache_name, levels=None, keep=keep)

    def compute(progress: bool) -> dict[int, str]:
        with open_states() as cache:
            row_of_new_key = {key: row for row, key in enumerate(keys) if not cache.has(key)}
            new_keys = list(row_of_new_key)
            rows = list(row_of_new_key.values())
            _check_disk(lengths[rows].sum() * encoder.width)
            shown = progress and bool(rows)
            with progress_bar(f"frozen blocks on {len(rows):,} texts", len(rows), shown) as bar:
                for batch in encoder.token_vectors([windows[row] for row in rows]):
                    cache.put((new_keys[place], _as_bytes(state)) for place, state in batch.items())
                    bar.update(len(batch))
        return {}

    def read(rows: np.ndarray) -> np.ndarray:
        x = np.zeros((len(rows), *shape), _STORED_TYPE)
        with open_states() as cache:
            states = _cached(cache, [keys[row] for row in rows])
            for place, values in enumerate(states):
                vectors = values.reshape(-1, encoder.width)
                tokens = x[place, : len(vectors)]  # A view [length, W + 1], without the padding.
                tokens[:, : encoder.width] = vectors
                tokens[:, encoder.width] = TOKEN_MARK
        return x.reshape(len(rows), math.prod(shape))

    warning = (
        f"With finetune, only the first {lengths.max()} tokens of a text are trained on and "
        f"predicted from. {cut_count:,} of {len(texts):,} texts have more."
    )
    return LazyRows(
        x=Streamed((len(texts), math.prod(shape)), _STORED_TYPE, read),
        compute=compute,
        lengths=TextLengths(float(lengths.mean()), float(lengths.std())),
        warnings=[warning] if cut_count else [],
    )


def check_disk_for_texts(texts: Sequence[str], encoder: TextEncoder) -> None:
    """Refuses texts whose hidden states would not fit on the cache's disk."""
    windows, _ = encoder.first_windows(texts)
    _check_disk(sum(len(window) for window in windows) * encoder.width)


def keep_for_texts(
    keys: Sequence[bytes], state_by_place: Mapping[int, np.ndarray], encoder: TextEncoder
) -> None:
    """Caches hidden states that came with embeddings, where `of_texts` will find them."""
    with open_cache("texts", encoder.hidden_cache_name) as cache:
        cache.put((keys[place], _as_bytes(state)) for place, state in state_by_place.items())


def of_photos(photos: Stored, encoder: Encoder, levels: GreyLevels, *, keep: bool) -> LazyRows:
    """Returns the photos' hidden states, flattened. An unreadable photo has zeros.

    `encoder` must stop before its tuned blocks. `keep` is as in `of_texts`.
    """
    size = encoder.hidden_size
    open_states = _cache_opener("images", encoder.cache_name, levels, keep=keep)
    keys: dict[int, bytes] = {}  # By row. `compute` fills it in.

    def compute(progress: bool) -> dict[int, str]:
        all_keys, failed = content_keys(photos, progress)
        with open_states() as cache:
            new_keys = {key for key in all_keys.values() if not cache.has(key)}
            _check_disk(len(new_keys) * size)
            failed |= encode_missing(
                photos, all_keys, encoder, levels, cache, progress=progress, as_bytes=_as_bytes
            )
        keys.update({row: key for row, key in all_keys.items() if row not in failed})
        return failed

    def read(rows: np.ndarray) -> np.ndarray:
        x = np.zeros((len(rows), size), _STORED_TYPE)
        # An unreadable photo has no key, and keeps its zeros.
        places = [place for place, row in enumerate(rows) if row in keys]
        with open_states() as cache:
            states = _cached(cache, [keys[rows[place]] for place in places])
            for place, values in zip(places, states, strict=True):
                x[place] = values
        return x

    return LazyRows(x=Streamed((len(photos), size), _STORED_TYPE, read), compute=compute)


def _cache_opener(
    kind: str, name: str, levels: GreyLevels | None, *, keep: bool
) -> Callable[[], AbstractContextManager[Cache]]:
    """Returns a function that opens a cache.

    Without `keep`, it is a temporary cache, which is deleted once the function is unreferenced.
    """
    if keep:
        return lambda: open_cache(kind, name, levels)
    cache_root = cache_folder("")
    cache_root.mkdir(parents=True, exist_ok=True)
    scratch = tempfile.mkdtemp(dir=cache_root)

    def open_scratch() -> AbstractContextManager[Cache]:
        sub_folder = Path(scratch).name  # A lasting cache lies in the sub-folder `kind` instead.
        return open_cache(sub_folder, name, levels)

    weakref.finalize(open_scratch, shutil.rmtree, scratch, ignore_errors=True)
    return open_scratch


def _as_bytes(values: np.ndarray) -> bytes:
    fits_float16 = abs(values) <= np.finfo(_STORED_TYPE).max  # It is false for NaN too.
    if not fits_float16.all():
        raise InputError("The encoder's hidden states are NaN, or too large to store as float16.")
    return values.astype(_STORED_TYPE).tobytes()


def _cached(cache: Cache, keys: Sequence[bytes]) -> Iterator[np.ndarray]:
    for key in keys:
        content = cache.get(key)
        if content is None:
            raise InputError("The cache was emptied while it was being read. Repeat the job.")
        yield np.frombuffer(content, _STORED_TYPE)


def _check_disk(values: int) -> None:
    """Refuses hidden states of so many values in all, if the cache's disk has no room for them."""
    folder = cache_folder("")
    needed = values * _STORED_TYPE.itemsize
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The frozen blocks' output takes {needed / 2**30:,.1f} GiB, but {folder} has only "
            f"{free / 2**30:,.1f} GiB free. Use fewer rows, or set XDG_CACHE_HOME to another disk."
        )
