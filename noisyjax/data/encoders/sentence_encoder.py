"""Embedding texts with a pretrained sentence encoder, on all devices.

A text's tokens are cut into *windows*, each of which is encoded by itself. Its embedding is the
mean of the vectors of all its tokens. Windows lie end to end in *lines* of one length, so that
little of a batch is padding and one compiled program serves all batches.
"""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from noisyjax.compiling import jit_for
from noisyjax.data.encoders import bert
from noisyjax.data.encoders.hub import ModelFiles, unusable
from noisyjax.data.encoders.split import TunedBlocks
from noisyjax.devices import local_devices, replicate
from noisyjax.storage import revisions

FILES = ("config.json", "tokenizer.json", "model.safetensors")
WINDOW_TOKENS = 128  # Sentence encoders train on about this length.
# How many tokens a device takes in one batch.
_CPU_TOKENS = 2**10
_ACCELERATOR_TOKENS = 2**15
_TEXTS_AT_ONCE = 2048

Window = list[int]  # The ids of its tokens.


class EmbeddedBatch(NamedTuple):
    """What one batch of windows has finished. A place is a text's position in the caller's list."""

    places: np.ndarray  # [n], of the texts whose last window was in it.
    # [n, D + 1] float32: each one's embedding, and then 1 if it was too long to read whole, or 0.
    embeddings: np.ndarray
    # By place, for the texts whose first window was in it: that window's vectors [length, D] before
    # the tuned blocks. It is empty without `hidden_before`.
    hidden_states: dict[int, np.ndarray]


class TextEncoder:
    """A sentence encoder that has been read from its `FILES`.

    For fine-tuning, give the number of last blocks that are tuned, in one of two ways:

    - As `tuned_blocks`. The network then stops before those blocks, which are left in `split`.
    - As `hidden_before`. The whole network then runs, and `embed` also gives the hidden states
      that enter those blocks.
    """

    def __init__(
        self, files: ModelFiles, tuned_blocks: TunedBlocks = 0, *, hidden_before: int = 0
    ) -> None:
        import tokenizers  # Only text needs it.

        config_path, tokenizer_path, _ = files.paths
        try:
            config = json.loads(config_path.read_bytes())
            whole, params, self._word_vectors = bert.build(config, files.weights("bert"))
            network: nn.Module = whole
            if hidden_before:
                network, params = bert.with_hidden_states(whole, params, hidden_before)
            elif tuned_blocks:
                self.split = bert.split(whole, params, tuned_blocks)
                network = self.split.trunk
                params = self.split.trunk_params
            self.tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
        except Exception as error:  # The files are the user's, and may be wrong in any way.
            raise unusable(files.name, error) from error
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._line_length = min(WINDOW_TOKENS, whole.max_tokens)
        self.width = self._word_vectors.shape[1]
        revision = revisions.TEXT_EMBEDDINGS
        last_blocks = tuned_blocks or hidden_before  # Both ways give the same hidden states.
        self.hidden_cache_name = f"before-last-{last_blocks}-{revision}-{files.cache_key}"

        mesh = Mesh(local_devices(), ("lines",))
        by_line = PartitionSpec("lines")
        on_all_devices = jax.shard_map(
            network.apply,
            mesh=mesh,
            in_specs=(PartitionSpec(), by_line, by_line),
            out_specs=by_line,
        )
        variables = replicate(mesh, {"params": params})
        self._network = functools.partial(jit_for(mesh, on_all_devices), variables)
        device_tokens = _CPU_TOKENS if jax.default_backend() == "cpu" else _ACCELERATOR_TOKENS
        self._lines_per_batch = mesh.size * (device_tokens // WINDOW_TOKENS)

    def embed(self, texts: Sequence[str], max_tokens: int) -> Iterator[EmbeddedBatch]:
        """Yields texts as they are finished, which is not in their order."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            block = texts[start : start + _TEXTS_AT_ONCE]
            yield from self._embed_block(block, start, max_tokens // WINDOW_TOKENS)

    def _embed_block(
        self, texts: Sequence[str], first_place: int, max_windows: int
    ) -> Iterator[EmbeddedBatch]:
        """Yields as `embed` does, reading only the first `max_windows` windows of each text."""
        uncut_windows_by_text = [
            _split_into_windows(tokens, self._line_length)
            for tokens in self.tokenizer.encode_batch(texts)
        ]
        is_cut = np.array([len(uncut) > max_windows for uncut in uncut_windows_by_text])
        windows_by_text = [uncut[:max_windows] for uncut in uncut_windows_by_text]
        windows = list(itertools.chain.from_iterable(windows_by_text))
        window_counts = np.array([len(text_windows) for text_windows in windows_by_text])
        text_of_window = np.repeat(np.arange(len(texts)), window_counts)
        first_window = np.cumsum(window_counts) - window_counts  # By text.
        window_lengths = [len(window) for window in windows]
        token_counts = np.bincount(text_of_window, weights=window_lengths)  # By text.

        # A text's embedding is the mean of its tokens' vectors. It is known after its last window.
        sums = np.zeros((len(texts), self.width))
        windows_left = window_counts.copy()
        for batch in self.token_vectors(windows):
            hidden_states = {}
            for window, vectors in batch.items():
                text = text_of_window[window]
                last_vectors = vectors[:, : self.width]
                hidden_state = vectors[:, self.width :]  # It is empty without `hidden_before`.
                sums[text] += last_vectors.sum(axis=0)
                if hidden_state.size and window == first_window[text]:
                    hidden_states[first_place + text] = hidden_state
            batch_texts = text_of_window[list(batch)]
            np.subtract.at(windows_left, batch_texts, 1)  # Unlike -=, it counts a repeated text.
            is_finished = windows_left[batch_texts] == 0
            finished = np.unique(batch_texts[is_finished])
            means = sums[finished] / token_counts[finished, None]
            embeddings = np.column_stack([means, is_cut[finished]]).astype("<f4")
            yield EmbeddedBatch(first_place + finished, embeddings, hidden_states)

    def first_windows(self, texts: Sequence[str]) -> tuple[list[Window], int]:
        """Returns the first window of each text, and the number of texts that have more."""
        first_windows = []
        cut_count = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            for tokens in self.tokenizer.encode_batch(texts[start : start + _TEXTS_AT_ONCE]):
                first, *others = _split_into_windows(tokens, self._line_length)
                first_windows.append(first)
                if others:
                    cut_count += 1
        return first_windows, cut_count

    def token_vectors(self, windows: Sequence[Window]) -> Iterator[dict[int, np.ndarray]]:
        """Yields batches. Each maps some places in `windows` to their tokens' vectors [length, D].

        With `hidden_before` they are [length, 2 D], with the hidden states as their second half.
        A line is one row of the network's input, in which several short windows lie end to end.
        """
        lines = _pack_into_lines([len(window) for window in windows], self._line_length)
        shape = (self._lines_per_batch, self._line_length)
        for first_line in range(0, len(lines), self._lines_per_batch):
            token_ids = np.zeros(shape, np.int32)
            positions = np.zeros(shape, np.int32)
            spans = {}  # For each window, its line and its slice of that line.
            batch_lines = lines[first_line : first_line + self._lines_per_batch]
            for line_number, line in enumerate(batch_lines):
                start = 0
                for place in line:
                    length = len(windows[place])
                    span = (line_number, slice(start, start + length))
                    token_ids[span] = windows[place]
                    positions[span] = np.arange(length)
                    spans[place] = span
                    start += length
            word_vectors = self._word_vectors[token_ids]  # [lines, line length, D]
            vectors = np.asarray(self._network(word_vectors, positions))
            yield {place: vectors[span] for place, span in spans.items()}


def _split_into_windows(tokens: Any, max_length: int) -> list[Window]:
    """Cuts a tokenized text into windows, each with the special tokens that begin and end it."""
    ids = tokens.ids
    # The tokenizer gives a special token the sequence id None.
    text_places = [place for place, source in enumerate(tokens.sequence_ids) if source is not None]
    if not text_places:
        return [ids]
    opening = ids[: text_places[0]]
    body = ids[text_places[0] : text_places[-1] + 1]
    closing = ids[text_places[-1] + 1 :]
    room = max_length - len(opening) - len(closing)
    return [opening + body[start : start + room] + closing for start in range(0, len(body), room)]


def _pack_into_lines(lengths: Sequence[int], line_length: int) -> list[list[int]]:
    """Returns each line's items, by their places. A line takes the longest items that still fit.

    >>> _pack_into_lines([3, 5, 2, 4], line_length=7)
    [[1, 2], [3, 0]]
    """
    waiting_by_length: list[list[int]] = [[] for _ in range(line_length + 1)]
    for place, length in enumerate(lengths):
        waiting_by_length[length].append(place)
    lines = []
    while any(waiting_by_length):
        line = []
        room = line_length
        for length in range(line_length, -1, -1):
            while waiting_by_length[length] and length <= room:
                line.append(waiting_by_length[length].pop())
                room -= length
        lines.append(line)
    return lines
