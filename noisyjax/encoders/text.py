"""From free text to features: a sentence encoder's embeddings, or hashed character n-grams."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from noisyjax.data.columns import texts_of
from noisyjax.data.content_cache import open_cache
from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.source import Encoding
from noisyjax.encoders import bert
from noisyjax.encoders.hub import NO_ENCODER, ModelFiles, find_files, unusable
from noisyjax.memory import check_size
from noisyjax.progress import progress_bar

DEFAULT_TEXT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS = 128  # The encoder reads so many of each text.

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_RECIPE = 1  # Raise it when equal files come to give other embeddings.
_HASHED, _MOST_HASHED_CELLS = 1024, 2**27
_LENGTH_STEP = 16  # Texts are padded to a multiple of this, so that few programs serve.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2**10, 2**15  # Per batch.
_TEXTS_AT_ONCE = 8192


def with_text(data: Dataset, encoder: str | None, progress: bool) -> Dataset:
    """Appends the features of a table's text columns to those of its other columns."""
    assert data.source.table is not None
    texts = texts_of(data.name, data.source.table(), data.columns)[data.origin]
    width = _HASHED if len(texts) * _HASHED <= _MOST_HASHED_CELLS else _HASHED // 8
    x, encoding = encode_texts(texts, encoder or DEFAULT_TEXT_ENCODER, progress, width)
    others = data.x[:][:, : sum(column.width for column in data.columns)]
    return with_source(dataclasses.replace(data, x=np.hstack([others, x])), text_encoding=encoding)


def encode_texts(
    texts: np.ndarray, encoder: str, progress: bool, width: int = _HASHED
) -> tuple[np.ndarray, Encoding]:
    """float32 [N, D]. Only uncached texts are encoded. With no encoder, D is `width`."""
    check_size(f"The features of {len(texts):,} texts", 4 * len(texts) * width)
    if encoder.lower() == NO_ENCODER:
        return _hashed(texts, width), Encoding(NO_ENCODER, width, "")
    files = find_files(encoder, _FILES, "use the text's own n-grams")
    keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
    with open_cache("texts", "-".join([str(_RECIPE), *files.digests])) as cache:
        new = {key: text for key, text in zip(keys, texts, strict=True) if cache.get(key) is None}
        waiting = list(new)
        with progress_bar(f"encoding {len(new):,} texts", len(new), progress and bool(new)) as bar:
            for rows, found in _embed(files, list(new.values())) if new else ():
                cache.put(zip((waiting[row] for row in rows), map(bytes, found), strict=False))
                bar.update(len(rows))
        x = np.stack([np.frombuffer(cache.get(key) or b"", "<f4") for key in keys])
    return x, Encoding(files.name, MAX_TOKENS, files.digests[-1])


def _hashed(texts: np.ndarray, width: int) -> np.ndarray:
    """Character n-grams need no word breaks, so they serve any language."""
    from sklearn.feature_extraction.text import HashingVectorizer  # It is slow to import.

    hashing = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), n_features=width, binary=True, dtype=np.float32
    )
    return hashing.transform(texts).toarray()


def _embed(files: ModelFiles, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of texts of like length, as their places and their embeddings."""
    import tokenizers

    try:
        config = json.loads(files.paths[0].read_bytes())
        network, params, vocabulary = bert.build(config, files.weights("bert"))
        tokenizer = tokenizers.Tokenizer.from_file(str(files.paths[1]))
    except Exception as error:  # The files are the user's, and may be wrong in any way.
        raise unusable(files.name, error) from error
    longest = min(MAX_TOKENS, network.longest)
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    params, program = jax.device_put({"params": params}), jax.jit(network.apply)
    budget = _CPU_TOKENS if jax.default_backend() == "cpu" else _ACCELERATOR_TOKENS
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        tokens = [x.ids for x in tokenizer.encode_batch(texts[first : first + _TEXTS_AT_ONCE])]
        lengths = np.array([min(len(x) + -len(x) % _LENGTH_STEP, longest) for x in tokens])
        for length in np.unique(lengths):
            alike, size = np.flatnonzero(lengths == length), budget // length
            for rows in np.split(alike, range(size, len(alike), size)):
                ids = np.full((size, length), -1)
                for line, row in zip(ids, np.resize(rows, size), strict=True):
                    line[: len(tokens[row])] = tokens[row]
                yield first + rows, np.asarray(program(params, vocabulary[ids], ids >= 0), "<f4")
