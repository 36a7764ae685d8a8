"""What the two transformers, BERT and DINOv2, have in common.

Shapes: B is the batch, T the tokens, W the width, and H the heads, each of width D = W / H.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

_HIDDEN_SCORE = -1e9  # The softmax gives it a weight of zero.


def attend(query: Array, key: Array, value: Array, heads: int, mask: Array | None = None) -> Array:
    """Returns softmax(query key^T / sqrt(D)) value for each head, with the heads joined again.

    Args:
        query: [B, Q, W].
        key: [B, T, W].
        value: [B, T, W].
        heads: H.
        mask: [B, Q, T] bool, true where a query may see a key. By default each sees all.
    """

    def by_head(tokens: Array) -> Array:
        batch, length, _ = tokens.shape
        return tokens.reshape(batch, length, heads, -1).swapaxes(1, 2)  # [B, H, length, D]

    head_width = query.shape[-1] // heads
    scores = by_head(query) @ by_head(key).mT / math.sqrt(head_width)  # [B, H, Q, T]
    mask_of_heads = None if mask is None else mask[:, None]  # One mask serves all heads.
    mixed = masked_softmax(scores, mask_of_heads) @ by_head(value)  # [B, H, Q, D]
    return mixed.swapaxes(1, 2).reshape(query.shape)


def masked_softmax(scores: Array, mask: Array | None) -> Array:
    """Returns the softmax along the last axis, which is 0 wherever the mask is false."""
    if mask is not None:
        scores = jnp.where(mask, scores, _HIDDEN_SCORE)
    return nn.softmax(scores)


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    """Returns a layer norm that takes the variance about the mean, which loses no precision."""
    return nn.LayerNorm(epsilon=epsilon, use_fast_variance=False, name=name)
