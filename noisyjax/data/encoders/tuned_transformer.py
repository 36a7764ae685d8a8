"""The last blocks of BERT or DINOv2, as they are fine-tuned.

A row's embedding is the last vector of its first token. A dense layer may have a low-rank adapter
(Hu et al. 2022), and then computes `x @ (kernel + down @ up) + bias`.

Shapes: B is the batch, T the tokens, W the width, and H the heads, each of width D = W / H.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.activations import gelu
from noisyjax.core.attention import by_head, masked_softmax
from noisyjax.core.packing import Layout, Packed, Padded, TextLengths

# In a text's hidden state, each token's vector is followed by this number, and padding by 0. It is
# so large that noise on the inputs cannot hide it.
TOKEN_MARK = 1024

Weights = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TunedTransformer:
    """A transformer's last blocks, as a `split.Top`.

    Its weights are a list of `blocks` and, with `norm_first`, a last `norm`.

    Attributes:
        width: W.
        heads: H.
        epsilon: Of the layer norms.
        norm_first: Whether a layer's input is normalised, as in DINOv2, or its sum, as in BERT.
        lengths: Of the texts. It is None for images, whose hidden states have no marks.
    """

    width: int
    heads: int
    epsilon: float
    norm_first: bool
    lengths: TextLengths | None = None

    def __call__(self, weights: Weights, hidden: Array, *, train: bool) -> Array:
        batch_size = len(hidden)
        if self.lengths is None:
            tokens = hidden.reshape(batch_size, -1, self.width)
            return self._embed(weights, tokens, Padded(is_token=None, batch_size=batch_size))

        marked_tokens = hidden.reshape(batch_size, -1, self.width + 1)
        tokens = marked_tokens[..., :-1]
        # Blending two texts also blends their marks, so the larger share decides the length.
        is_token = marked_tokens[..., -1] > TOKEN_MARK / 2
        is_token = is_token.at[:, 0].set(True)  # Even if an augmentation has erased its mark.
        capacity = self.lengths.capacity(batch_size)  # How many tokens a packed batch holds.

        def padded() -> Array:
            return self._embed(weights, tokens, Padded(is_token, batch_size))

        def packed() -> Array:
            return self._embed(weights, tokens, Packed.of(is_token, capacity))

        packing_saves_no_room = capacity >= is_token.size
        has_only_last_block = len(weights["blocks"]) == 1  # Packing saves no work in that block.
        if packing_saves_no_room or has_only_last_block:
            return padded()
        if train:  # The rare batch that is over the capacity loses the ends of its longest texts.
            return packed()
        return jax.lax.cond(is_token.sum() <= capacity, packed, padded)

    def _embed(self, weights: Weights, tokens: Array, layout: Layout) -> Array:
        *blocks, last_block = weights["blocks"]
        x = layout.pack(tokens)
        for block in blocks:
            x = self._block(block, x, layout)
        first_tokens = self._last_block(last_block, x, layout)
        return self._norm(weights["norm"], first_tokens) if self.norm_first else first_tokens

    def _block(self, block: Weights, x: Array, layout: Layout) -> Array:
        """Returns the next vectors of all tokens, which lie as the layout has them."""

        def attention(x: Array) -> Array:
            query = by_head(_dense(block["query"], x), self.heads)
            key = by_head(_dense(block["key"], x), self.heads)
            value = by_head(_dense(block["value"], x), self.heads)
            attended = layout.attend(query, key, value).reshape(x.shape)
            return _dense(block["out"], attended)

        x = self._residual(block["norm1"], attention, x)
        return self._residual(block["norm2"], functools.partial(_feed_forward, block), x)

    def _last_block(self, block: Weights, x: Array, layout: Layout) -> Array:
        """Returns the next vector [B, W] of only each row's first token."""
        attention_input = self._norm(block["norm1"], x) if self.norm_first else x
        attended = self._attend_from_first_token(block, attention_input, layout)
        first_tokens = layout.first_tokens(x) + _dense(block["out"], attended)
        if not self.norm_first:
            first_tokens = self._norm(block["norm1"], first_tokens)
        return self._residual(block["norm2"], functools.partial(_feed_forward, block), first_tokens)

    def _attend_from_first_token(self, block: Weights, x: Array, layout: Layout) -> Array:
        """Returns [B, W], what the first token of each row draws from all the tokens of that row.

        With a single query, no token needs its key or its value. The key's kernel is applied to
        the query instead, and the value's to the tokens' weighted mean. The key's bias would add
        the same to each score, and so changes nothing.
        """
        head_width = self.width // self.heads
        query = _dense(block["query"], layout.first_tokens(x))
        query = by_head(query, self.heads) / math.sqrt(head_width)
        key_kernel = by_head(_kernel(block["key"]), self.heads)
        value_kernel = by_head(_kernel(block["value"]), self.heads)
        tokens = layout.unpack(x)
        mask = None if layout.is_token is None else layout.is_token[:, None]  # [B, 1, T]

        query_in_token_space = jnp.einsum("bhd,whd->bhw", query, key_kernel)
        scores = jnp.einsum("bhw,btw->bht", query_in_token_space, tokens)
        shares = masked_softmax(scores, mask)
        means = jnp.einsum("bht,btw->bhw", shares, tokens)
        values = jnp.einsum("bhw,whd->bhd", means, value_kernel)
        return values.reshape(-1, self.width) + block["value"]["bias"][None]

    def _residual(self, norm: Weights, layer: Callable[[Array], Array], x: Array) -> Array:
        if self.norm_first:
            return x + layer(self._norm(norm, x))
        return self._norm(norm, x + layer(x))

    def _norm(self, norm: Weights, x: Array) -> Array:
        wide = x.astype(jnp.float32)  # bfloat16 has too few digits for a variance.
        centred = wide - wide.mean(-1, keepdims=True)
        variance = jnp.square(centred).mean(-1, keepdims=True)
        standardised = centred * jax.lax.rsqrt(variance + self.epsilon)
        return standardised.astype(x.dtype) * norm["scale"][None] + norm["bias"][None]


def _feed_forward(block: Weights, x: Array) -> Array:
    return _dense(block["fc2"], gelu(_dense(block["fc1"], x)))


def _dense(layer: Weights, x: Array) -> Array:
    """Applies a dense layer, with its low-rank adapter `down @ up` if it has one."""
    y = x @ layer["kernel"] + layer["bias"][None]
    if "down" in layer:  # In this order, the gradient of the whole kernel is never formed.
        y += (x @ layer["down"]) @ layer["up"]
    return y


def _kernel(layer: Weights) -> Array:
    """Returns a dense layer's kernel, plus its low-rank adapter if it has one."""
    if "down" in layer:
        return layer["kernel"] + layer["down"] @ layer["up"]
    return layer["kernel"]
