"""From free text to features: a sentence encoder's embeddings, or hashed character n-grams."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jax.sharding import Mesh, PartitionSpec

from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.encoders import bert
from noisyjax.data.encoders.hub import NO_ENCODER, ModelFiles, find_files, unusable
from noisyjax.data.images.content_cache import open_cache
from noisyjax.data.provenance import Encoding
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import MAX_CHARACTERS
from noisyjax.devices import local_devices, replicate
from noisyjax.memory import check_size
from noisyjax.progress import progress_bar

DEFAULT_TEXT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A text is encoded in windows, which are averaged. Sentence encoders train on about this length.
WINDOW_TOKENS = 128
MAX_TOKENS = 16 * WINDOW_TOKENS

FILES = ("config.json", "tokenizer.json", "model.safetensors")
_RECIPE = 2  # Raise it when equal files come to give other embeddings.
_HASHED, _MOST_HASHED_CELLS = 1024, 2**27
_HASHED_CHARACTERS = 2000  # In a window. A longer one would fill every bucket.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2**10, 2**15  # Per device and batch.
_TEXTS_AT_ONCE = 2048


class Encoded(NamedTuple):
    """The features of N texts."""

    x: np.ndarray  # [N, D] float32.
    encoding: Encoding
    cut: np.ndarray  # [N] bool, the texts that had more tokens than were read.


def with_text(data: Dataset, encoder: str | None, progress: bool) -> Dataset:
    """Appends the features of a table's text columns to those of its other columns."""
    assert data.source.table is not None
    texts = texts_of(data.name, data.source.table(), data.columns)[data.origin]
    encoder, size = encoder or DEFAULT_TEXT_ENCODER, MAX_TOKENS
    limit = f"{MAX_TOKENS:,} tokens or {MAX_CHARACTERS:,} characters"
    if encoder.lower() == NO_ENCODER:
        size = _HASHED if len(texts) * _HASHED <= _MOST_HASHED_CELLS else _HASHED // 8
        limit = f"{MAX_CHARACTERS:,} characters"
    x, encoding, cut = encode_texts(texts, encoder, progress, size)
    notes = [*data.source.notes]
    if count := np.sum(cut | [len(text) >= MAX_CHARACTERS for text in texts]):
        notes.append(f"{count:,} of {len(texts):,} texts are read only up to the limit of {limit}.")
    others = data.x[:][:, : sum(column.width for column in data.columns)]
    data = dataclasses.replace(data, x=np.hstack([others, x]))
    return with_source(data, text_encoding=encoding, notes=notes)


def encode_texts(
    texts: np.ndarray, encoder: str, progress: bool, size: int = WINDOW_TOKENS
) -> Encoded:
    """Only uncached texts are encoded. `size` is the most tokens to read or, with no encoder, D."""
    check_size(f"The features of {len(texts):,} texts", 4 * len(texts) * min(size, _HASHED))
    if encoder.lower() == NO_ENCODER:
        cut = np.zeros(len(texts), bool)
        return Encoded(_hashed(texts, size), Encoding(NO_ENCODER, size, ""), cut)
    files = find_files(encoder, FILES, "use the text's own n-grams")
    keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
    with open_cache("texts", "-".join([str(_RECIPE), str(size), files.cache_key])) as cache:
        new = {key: text for key, text in zip(keys, texts, strict=True) if cache.get(key) is None}
        waiting = list(new)
        with progress_bar(f"encoding {len(new):,} texts", len(new), progress and bool(new)) as bar:
            for rows, found in TextEncoder(files).embed(list(new.values()), size) if new else ():
                cache.put(zip((waiting[row] for row in rows), map(bytes, found), strict=True))
                bar.update(len(rows))
        x = np.stack([np.frombuffer(cache.get(key) or b"", "<f4") for key in keys])
    return Encoded(x[:, :-1], Encoding(files.name, size, files.digests[-1]), x[:, -1] > 0)


def _hashed(texts: np.ndarray, width: int) -> np.ndarray:
    """Character n-grams need no word breaks, so they serve any language."""
    from sklearn.feature_extraction.text import HashingVectorizer  # It is slow to import.

    hashing = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), n_features=width, binary=True, dtype=np.float32
    )
    rows, windows, shares = [], [], []
    for row, text in enumerate(texts):
        for start in range(0, len(text) or 1, _HASHED_CHARACTERS):
            rows.append(row)
            windows.append(text[start : start + _HASHED_CHARACTERS])
            shares.append(len(windows[-1]) / (len(text) or 1))
    means = scipy.sparse.csr_array((shares, (rows, range(len(rows)))), dtype=np.float32)
    return (means @ hashing.transform(windows)).toarray()


class TextEncoder:
    """A sentence encoder that has been read from its files."""

    def __init__(self, files: ModelFiles) -> None:
        import tokenizers

        try:
            config = json.loads(files.paths[0].read_bytes())
            network, params, self._vocabulary = bert.build(config, files.weights("bert"))
            self.tokenizer = tokenizers.Tokenizer.from_file(str(files.paths[1]))
        except Exception as error:  # The files are the user's, and may be wrong in any way.
            raise unusable(files.name, error) from error
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._longest = min(WINDOW_TOKENS, network.longest)
        mesh, by_row = Mesh(local_devices(), ("rows",)), PartitionSpec("rows")
        tokens = _CPU_TOKENS if jax.default_backend() == "cpu" else _ACCELERATOR_TOKENS
        specs = {"in_specs": (PartitionSpec(), by_row, by_row), "out_specs": by_row}
        program = jax.jit(jax.shard_map(network.apply, mesh=mesh, **specs))  # type: ignore[call-overload]
        self._network = functools.partial(program, replicate(mesh, {"params": params}))
        self._lines = mesh.size * (tokens // WINDOW_TOKENS)  # In a batch.

    def _sums(self, windows: Sequence[list[int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of windows, as their places and the sums of their tokens' vectors.

        They lie end to end in lines of one length, so little is padding and one program serves.
        """
        lines = _packed([*map(len, windows)], self._longest)
        for first in range(0, len(lines), self._lines):
            ids, places = np.zeros((2, self._lines, self._longest), np.int32)
            spans = {}
            for number, line in enumerate(lines[first : first + self._lines]):
                end = 0
                for window in line:
                    own = spans[window] = number, slice(end, end := end + len(windows[window]))
                    ids[own], places[own] = windows[window], range(len(windows[window]))
            found = np.asarray(self._network(self._vocabulary[ids], places))
            yield np.array([*spans]), np.stack([found[own].sum(0) for own in spans.values()])

    def embed(self, texts: Sequence[str], size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Texts as they finish: their places, and each one's embedding with a 1 if it was cut."""
        longest, most = self._longest, size // WINDOW_TOKENS
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            split = _windows(self.tokenizer, texts[first : first + _TEXTS_AT_ONCE], longest)
            cut = np.array([len(windows) > most for windows in split])
            tokens = [window for windows in split for window in windows[:most]]
            left = np.array([min(len(windows), most) for windows in split])
            owner, weight = np.repeat(range(len(split)), left), np.array([*map(len, tokens)], float)
            sums, totals = (
                np.zeros((len(split), self._vocabulary.shape[1])),
                np.bincount(owner, weight),
            )
            for rows, found in self._sums(tokens):
                np.add.at(sums, owner[rows], found)
                np.subtract.at(left, owner[rows], 1)
                done = np.unique(owner[rows][left[owner[rows]] == 0])
                means = sums[done] / totals[done, None]
                yield first + done, np.column_stack([means, cut[done]]).astype("<f4")


def _windows(tokenizer: Any, texts: Sequence[str], longest: int) -> list[list[list[int]]]:
    """For each text, the tokens of each of its windows, between the encoder's special ones."""
    found = []
    for whole in tokenizer.encode_batch(texts):
        ids, inner = whole.ids, [i for i, own in enumerate(whole.sequence_ids) if own is not None]
        start, end = (inner[0], inner[-1] + 1) if inner else (0, 0)
        head, body, tail = ids[:start], ids[start:end], ids[end:]
        room = longest - len(head) - len(tail)
        found.append([head + body[i : i + room] + tail for i in range(0, len(body) or 1, room)])
    return found


def _packed(lengths: Sequence[int], room: int) -> list[list[int]]:
    """The items of each line. A line takes the longest that still fits, until none does."""
    waiting: list[list[int]] = [[] for _ in range(room + 1)]
    for item, length in enumerate(lengths):
        waiting[length].append(item)
    lines: list[list[int]] = []
    while any(waiting):
        lines.append([])
        left = room
        while (fits := next((n for n in range(left, -1, -1) if waiting[n]), None)) is not None:
            lines[-1].append(waiting[fits].pop())
            left -= fits
    return lines
