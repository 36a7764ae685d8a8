"""Attention, as the pretrained transformers and the fast layers compute it.

Shapes: B is the batch, T the tokens, Q those that ask, and H the heads, each of width D.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

_HIDDEN_SCORE = -1e9  # The softmax gives it a weight of zero.


def attend(query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
    """Returns softmax(query key^T / sqrt(D)) value for each head, as [B, Q, H, D].

    Args:
        query: [B, Q, H, D].
        key: [B, T, H, D].
        value: [B, T, H, D].
        mask: [B, Q, T] bool, true where a query may see a key. By default each sees all.
    """
    head_width = query.shape[-1]
    query, key, value = (tokens.swapaxes(1, 2) for tokens in (query, key, value))  # Heads first.
    scores = query @ key.mT / math.sqrt(head_width)  # [B, H, Q, T]
    mask_of_heads = None if mask is None else mask[:, None]  # One mask serves all heads.
    mixed = masked_softmax(scores, mask_of_heads) @ value  # [B, H, Q, D]
    return mixed.swapaxes(1, 2)


def by_head(tokens: Array, heads: int) -> Array:
    """Cuts the tokens' vectors [..., H * D] into a part for each head, [..., H, D]."""
    return tokens.reshape(*tokens.shape[:-1], heads, -1)


def masked_softmax(scores: Array, mask: Array | None) -> Array:
    """Returns the softmax along the last axis, which is 0 wherever the mask is false."""
    if mask is not None:
        scores = jnp.where(mask, scores, _HIDDEN_SCORE)
    return jax.nn.softmax(scores)
