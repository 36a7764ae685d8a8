"""From free text to features: a sentence encoder's embeddings, or hashed character n-grams."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.encoders import hidden_states
from noisyjax.data.encoders.hub import NO_ENCODER, ModelFiles, find_files
from noisyjax.data.encoders.sentence_encoder import FILES, WINDOW_TOKENS, TextEncoder
from noisyjax.data.images.content_cache import open_cache, text_key
from noisyjax.data.provenance import Encoding
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import MAX_CHARACTERS
from noisyjax.memory import check_size
from noisyjax.progress import progress_bar
from noisyjax.storage import revisions

DEFAULT_TEXT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS = 16 * WINDOW_TOKENS

# N-grams are hashed into this many features, or into fewer if that would make too many cells.
_BUCKETS = 1024
_FEWER_BUCKETS = 128
_MAX_HASHED_CELLS = 2**27
_HASHED_WINDOW = 2000  # In characters. A longer text would fill every bucket.


class Encoded(NamedTuple):
    """The features of N texts."""

    x: np.ndarray  # [N, D] float32.
    encoding: Encoding
    cut: np.ndarray  # [N] bool, the texts that had more tokens than were read.


def with_text(data: Dataset, encoder: str | None, progress: bool, tuned_blocks: int) -> Dataset:
    """Appends the features of a table's text columns to those of its other columns."""
    assert data.source.table is not None
    texts = texts_of(data.name, data.source.table.read(), data.columns)[data.origin]
    encoder = encoder or DEFAULT_TEXT_ENCODER
    if encoder.lower() == NO_ENCODER:
        has_room_for_all_buckets = len(texts) * _BUCKETS <= _MAX_HASHED_CELLS
        buckets_or_tokens = _BUCKETS if has_room_for_all_buckets else _FEWER_BUCKETS
        limit = f"{MAX_CHARACTERS:,} characters"
    else:
        buckets_or_tokens = MAX_TOKENS
        limit = f"{MAX_TOKENS:,} tokens or {MAX_CHARACTERS:,} characters"
    encoded = encode_texts(texts, encoder, progress, buckets_or_tokens, tuned_blocks)

    notes = list(data.source.notes)
    has_too_many_characters = np.array([len(text) >= MAX_CHARACTERS for text in texts])
    cut_count = np.sum(encoded.cut | has_too_many_characters)
    if cut_count:
        notes.append(
            f"{cut_count:,} of {len(texts):,} texts are read only up to the limit of {limit}."
        )
    other_width = sum(column.width for column in data.columns)
    inputs = data.x[:]  # Inputs that lie on disk are read into memory.
    # A table of nothing but text has a placeholder for inputs. Its `other_width` is 0.
    other_features = inputs[:, :other_width]
    data = dataclasses.replace(data, x=np.hstack([other_features, encoded.x]))
    return with_source(data, text_encoding=encoded.encoding, notes=notes)


def encode_texts(
    texts: np.ndarray,
    encoder: str,
    progress: bool,
    size: int = WINDOW_TOKENS,
    tuned_blocks: int = 0,
) -> Encoded:
    """Returns the texts' features.

    Args:
        texts: [N] objects.
        encoder: A Hugging Face name, a folder, or "none" for hashed n-grams.
        progress: Whether to show a progress bar.
        size: The most tokens to read of a text or, for n-grams, the number of features.
        tuned_blocks: Unless it is 0, the hidden states before so many last blocks are cached too.
    """
    # The width is exact for n-grams. For an encoder, whose files are not yet read, it is a guess.
    estimated_width = min(size, _BUCKETS)
    float32_bytes = 4 * len(texts) * estimated_width
    check_size(f"The features of {len(texts):,} texts", float32_bytes)
    if encoder.lower() == NO_ENCODER:
        return Encoded(
            x=_hashed_ngrams(texts, size),
            encoding=Encoding(name=NO_ENCODER, size=size, digest=""),
            cut=np.zeros(len(texts), bool),
        )
    files = find_text_encoder(encoder)
    results = _cached_embeddings(texts, files, size, progress, tuned_blocks)
    # The last column is no feature. It is 1 for a text that was too long to be read whole.
    return Encoded(
        x=results[:, :-1],
        encoding=Encoding(name=files.name, size=size, digest=files.weights_digest),
        cut=results[:, -1] > 0,
    )


def find_text_encoder(name: str) -> ModelFiles:
    """Returns the files of a sentence encoder, on Hugging Face or in a folder."""
    return find_files(name, FILES, advice_if_offline="use the text's own n-grams")


def _cached_embeddings(
    texts: np.ndarray, files: ModelFiles, max_tokens: int, progress: bool, tuned_blocks: int
) -> np.ndarray:
    """Returns [N, D + 1]: each text's embedding, and then 1 if it was cut short, or else 0.

    Only the texts that are not in the cache are encoded.
    """
    keys = [text_key(text) for text in texts]
    cache_name = f"{revisions.TEXT_EMBEDDINGS}-{max_tokens}-{files.cache_key}"
    with open_cache("texts", cache_name) as cache:
        text_of_key = dict(zip(keys, texts, strict=True))
        new_keys = [key for key in text_of_key if not cache.has(key)]
        if new_keys:  # Otherwise the weights are never read.
            new_texts = [text_of_key[key] for key in new_keys]
            encoder = TextEncoder(files, hidden_before=tuned_blocks)
            if tuned_blocks:
                hidden_states.check_disk_for_texts(new_texts, encoder)
            description = f"encoding {len(new_texts):,} texts"
            with progress_bar(description, len(new_texts), progress) as bar:
                for batch in encoder.embed(new_texts, max_tokens):
                    if batch.hidden_states:
                        hidden_states.keep_for_texts(new_keys, batch.hidden_states, encoder)
                    finished_keys = [new_keys[place] for place in batch.places]
                    cache.put(zip(finished_keys, map(bytes, batch.embeddings), strict=True))
                    bar.update(len(batch.places))
        cached = (cache.get(key) or b"" for key in keys)  # By now the cache has every key.
        return np.stack([np.frombuffer(content, "<f4") for content in cached])


def _hashed_ngrams(texts: np.ndarray, width: int) -> np.ndarray:
    """Returns [N, width]: which character n-grams each text has, averaged over its windows.

    Character n-grams need no word breaks, so they serve any language.
    """
    from sklearn.feature_extraction.text import HashingVectorizer  # It is slow to import.

    windows = []
    text_of_window = []
    share_of_text = []
    for row, text in enumerate(texts):
        length = max(len(text), 1)  # An empty text has one empty window.
        for start in range(0, length, _HASHED_WINDOW):
            window = text[start : start + _HASHED_WINDOW]
            windows.append(window)
            text_of_window.append(row)
            share_of_text.append(len(window) / length)
    hashing = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), n_features=width, binary=True, dtype=np.float32
    )
    # [N, windows]: each text's row has the share of that text which lies in each of its windows.
    places = (text_of_window, range(len(windows)))
    averaging = scipy.sparse.csr_array((share_of_text, places), dtype=np.float32)
    return (averaging @ hashing.transform(windows)).toarray()
