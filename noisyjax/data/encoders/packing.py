"""Laying the tokens of a batch of texts end to end, so that no dense layer works on padding.

A program's shapes are fixed, so there is room for a fixed number of tokens, the *capacity*.
Shapes: B is the batch, T the most tokens of a text, W the width, and n the capacity.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_MARGIN = 2.5  # In standard deviations of a batch's tokens. About one batch in a hundred has more.
_ROUND_TO = 32


class TextLengths(NamedTuple):
    """How many tokens the texts of a data set have."""

    mean: float
    deviation: float

    def capacity(self, batch_size: int) -> int:
        """Returns a number of tokens that few random batches exceed."""
        tokens = batch_size * self.mean + _MARGIN * math.sqrt(batch_size) * self.deviation
        return _ROUND_TO * math.ceil(tokens / _ROUND_TO)


class Padded(NamedTuple):
    """The plain layout, in which every text takes T places."""

    is_token: Array | None  # [B, T] bool. It is None if no row has padding.
    batch_size: int

    def pack(self, x: Array) -> Array:
        """Takes [B, T, W] to [B * T, W]."""
        return x.reshape(-1, x.shape[-1])

    def unpack(self, x: Array) -> Array:
        """Takes [B * T, W] back to [B, T, W]."""
        return x.reshape(self.batch_size, -1, x.shape[-1])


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
        highest_limit = jnp.sum(tokens_under_limit <= capacity)
        is_token &= number_in_text <= highest_limit

        (source,) = jnp.nonzero(is_token.ravel(), size=capacity)
        slot = jnp.cumsum(is_token.ravel()).reshape(is_token.shape) - 1
        return cls(is_token, source, slot)

    def pack(self, x: Array) -> Array:
        """Takes [B, T, W] to [n, W]."""
        return x.reshape(-1, x.shape[-1])[self.source]

    def unpack(self, x: Array) -> Array:
        """Takes [n, W] back to [B, T, W]."""
        return x[self.slot]


Layout = Padded | Packed
