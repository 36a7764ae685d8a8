"""Laying the tokens of a batch of texts end to end, so that no dense layer works on padding.

A program's shapes are fixed, so there is room for a fixed number of tokens, the *capacity*.
Shapes: B is the batch, T the most tokens of a text, n the capacity, and H the heads, each of
width D.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.attention import attend

_MARGIN = 2.5  # In standard deviations of a batch's tokens. About one batch in a hundred has more.
_ROUND_TO = 32


class TextLengths(NamedTuple):
    """How many tokens the texts of a data set have."""

    mean: float
    deviation: float

    def capacity(self, batch_size: int) -> int:
        """Returns a number of tokens that few random batches exceed."""
        mean_tokens = batch_size * self.mean
        margin = _MARGIN * math.sqrt(batch_size) * self.deviation
        return _ROUND_TO * math.ceil((mean_tokens + margin) / _ROUND_TO)


class Padded(NamedTuple):
    """The plain layout, in which every text takes T places."""

    is_token: Array | None  # [B, T] bool. It is None if no row has padding.
    batch_size: int

    def pack(self, x: Array) -> Array:
        """Takes [B, T, ...] to [B * T, ...]."""
        return x.reshape(-1, *x.shape[2:])

    def unpack(self, x: Array) -> Array:
        """Takes [B * T, ...] back to [B, T, ...]."""
        return x.reshape(self.batch_size, -1, *x.shape[1:])

    def first_tokens(self, x: Array) -> Array:
        """Takes [B * T, ...] to the first token of each text, [B, ...]."""
        return self.unpack(x)[:, 0]

    def attend(self, query: Array, key: Array, value: Array) -> Array:
        """Returns what each token draws from its own text. All arrays are [B * T, H, D]."""
        mask = None if self.is_token is None else self.is_token[:, None]  # [B, 1, T]
        attended = attend(self.unpack(query), self.unpack(key), self.unpack(value), mask)
        return self.pack(attended)


class Packed(NamedTuple):
    """The layout without padding."""

    is_token: Array  # [B, T] bool
    source: Array  # [n], where each packed token lies among the B * T.
    slot: Array  # [B, T], where each token lies among the n. Padding points to the token before it.

    @classmethod
    def of(cls, is_token: Array, capacity: int) -> "Packed":
        """Returns the layout of these tokens. If they are too many, the longest texts are cut.

        >>> Packed.of(jnp.array([[1, 1, 1, 1], [1, 1, 0, 0]], bool), capacity=5).source
        Array([0, 1, 2, 4, 5], dtype=int32)
        """
        number_in_text = jnp.cumsum(is_token, axis=1)  # It counts from 1.
        lengths = number_in_text[:, -1]
        # For each limit on the length, count the tokens that are left if all texts are cut to it.
        limits = jnp.arange(1, is_token.shape[1] + 1)
        cut_lengths = jnp.minimum(lengths[None, :], limits[:, None])  # [T, B]
        tokens_under_limit = cut_lengths.sum(axis=1)
        limit_fits = tokens_under_limit <= capacity
        highest_limit = jnp.sum(limit_fits)  # If five limits fit, they are those from 1 to 5.
        is_token &= number_in_text <= highest_limit

        (source,) = jnp.nonzero(is_token.ravel(), size=capacity)
        tokens_so_far = jnp.cumsum(is_token.ravel()).reshape(is_token.shape)  # Over all texts.
        slot = tokens_so_far - 1
        return cls(is_token, source, slot)

    def pack(self, x: Array) -> Array:
        """Takes [B, T, ...] to [n, ...]."""
        padded_tokens = x.reshape(-1, *x.shape[2:])  # [B * T, ...]
        return padded_tokens[self.source]

    def unpack(self, x: Array) -> Array:
        """Takes [n, ...] back to [B, T, ...]."""
        return x[self.slot]

    def first_tokens(self, x: Array) -> Array:
        """Takes [n, ...] to the first token of each text, [B, ...]."""
        return x[self.slot[:, 0]]

    def attend(self, query: Array, key: Array, value: Array) -> Array:
        """Returns what each token draws from its own text. All arrays are [n, H, D]."""
        return attend_within_texts(query, key, value, self.is_token)


Layout = Padded | Packed


@jax.jit  # It is then one operation, for which the fast layers have a stand-in.
def attend_within_texts(query: Array, key: Array, value: Array, is_token: Array) -> Array:
    """Returns what each packed token draws from its own text.

    The queries, keys, values and result are [n, H, D], and `is_token` [B, T] gives the texts'
    lengths. The places after the last text get zeros.
    """
    capacity = len(query)
    layout = Packed.of(is_token, capacity)
    query, key, value = (layout.unpack(tokens) for tokens in (query, key, value))
    mask = is_token[:, None]  # [B, 1, T]
    attended = layout.pack(attend(query, key, value, mask))
    is_used = jnp.arange(capacity) < is_token.sum()
    return jnp.where(is_used[:, None, None], attended, 0)
