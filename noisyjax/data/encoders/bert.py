"""BERT (Devlin et al. 2019) in Flax, from weights in the layout of Hugging Face's transformers."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_DENSE = {
    **{name: f"attention.self.{name}" for name in ("query", "key", "value")},
    "out": "attention.output.dense",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
}
_NORMS = {"norm1": "attention.output.LayerNorm", "norm2": "output.LayerNorm"}


class _Block(nn.Module):
    heads: int
    hidden: int
    epsilon: float

    @nn.compact
    def __call__(self, x: Array, together: Array) -> tuple[Array, None]:
        batch, length, width = x.shape
        query, key, value = (
            nn.Dense(width, name=name)(x).reshape(batch, length, self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = query @ key.mT / math.sqrt(key.shape[-1])
        mixed = nn.softmax(jnp.where(together[:, None], scores, -1e9)) @ value
        x += nn.Dense(width, name="out")(mixed.swapaxes(1, 2).reshape(x.shape))
        x = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm1")(x)
        hidden = nn.Dense(self.hidden, name="fc1")(x)
        x += nn.Dense(width, name="fc2")(hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)
        return nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm2")(x), None


class Bert(nn.Module):
    """Word vectors [B, T, width] to those of the last layer.

    A row may hold several texts, end to end. `places` [B, T] counts from 0 within each of them.
    """

    layers: int
    heads: int
    hidden: int
    epsilon: float
    longest: int

    @nn.compact
    def __call__(self, words: Array, places: Array) -> Array:
        texts = jnp.cumsum(places == 0, 1)
        table = self.param("places", nn.initializers.zeros, (1, self.longest, words.shape[-1]))
        norm = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")
        blocks = nn.scan(_Block, {"params": 0}, in_axes=nn.broadcast, length=self.layers)
        x, _ = blocks(self.heads, self.hidden, self.epsilon, name="blocks")(
            norm(words + table[0, places]), texts[:, :, None] == texts[:, None]
        )
        return x


def build(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray]
) -> tuple[Bert, dict[str, Any], np.ndarray]:
    """The network, its parameters, and the vectors of its vocabulary, which stay on the host."""
    if config["model_type"] != "bert":
        raise ValueError(f"its model_type is {config['model_type']!r}, and text needs bert")
    if (
        config["hidden_act"] != "gelu"
        or config.get("position_embedding_type", "absolute") != "absolute"
    ):
        raise ValueError("only the variants with a GELU layer and absolute positions are supported")
    layers = config["num_hidden_layers"]
    # Checkpoints that came from TensorFlow keep its names for a norm's scale and bias.
    weights = {
        key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): array
        for key, array in weights.items()
    }

    def stacked(name: str, scale: str) -> dict[str, np.ndarray]:
        return {
            ours: np.stack([weights[f"encoder.layer.{i}.{name}.{theirs}"].T for i in range(layers)])
            for ours, theirs in ((scale, "weight"), ("bias", "bias"))
        }

    places, kinds, words = (
        weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("position", "token_type", "word")
    )
    params = {
        "places": (places + kinds[0])[None],
        "norm": {
            "scale": weights["embeddings.LayerNorm.weight"],
            "bias": weights["embeddings.LayerNorm.bias"],
        },
        "blocks": {ours: stacked(theirs, "kernel") for ours, theirs in _DENSE.items()}
        | {ours: stacked(theirs, "scale") for ours, theirs in _NORMS.items()},
    }
    sizes = config["num_attention_heads"], config["intermediate_size"]
    return Bert(layers, *sizes, config["layer_norm_eps"], len(places)), params, words
