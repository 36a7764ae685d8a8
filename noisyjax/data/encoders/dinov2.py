"""DINOv2 (Oquab et al. 2023) in Flax, from weights in the layout of Hugging Face's transformers."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class _Block(nn.Module):
    heads: int
    hidden: int
    epsilon: float
    queries: int | None = None  # Only so many tokens go on. The last block needs just the first.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, _, width = x.shape

        def by_head(name: str, tokens: Array) -> Array:
            projected = nn.Dense(width, name=name)(tokens)
            return projected.reshape(batch, -1, self.heads, width // self.heads).swapaxes(1, 2)

        normal = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm1")(x)
        query = by_head("query", normal[:, : self.queries])
        key, value = by_head("key", normal), by_head("value", normal)
        mixed = nn.softmax(query @ key.mT / math.sqrt(key.shape[-1])) @ value
        mixed = mixed.swapaxes(1, 2).reshape(batch, -1, width)
        x = x[:, : self.queries] + nn.Dense(width, name="out")(mixed)
        normal = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm2")(x)
        hidden = nn.Dense(self.hidden, name="fc1")(normal)
        return x + nn.Dense(width, name="fc2")(hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)


class Dinov2(nn.Module):
    """Images [B, S, S, 3] to their class tokens [B, width]."""

    patch: int
    width: int
    layers: int
    heads: int
    hidden: int
    epsilon: float

    @nn.compact
    def __call__(self, images: Array) -> Array:
        batch, side, patch = len(images), images.shape[1] // self.patch, self.patch
        x = images[:, : side * patch, : side * patch].reshape(batch, side, patch, side, -1)
        x = nn.Dense(self.width, name="patches")(x.swapaxes(2, 3).reshape(batch, side**2, -1))
        places = self.param("places", nn.initializers.zeros, (1, 1 + side**2, self.width))
        x = jnp.pad(x, [(0, 0), (1, 0), (0, 0)]) + places
        for layer in range(self.layers):
            queries = 1 if layer == self.layers - 1 else None
            x = _Block(self.heads, self.hidden, self.epsilon, queries, name=str(layer))(x)
        return nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x[:, 0])


def build(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray], size: int
) -> tuple[nn.Module, dict[str, Any]]:
    """The network for images of this size, and its parameters."""
    if config.get("use_swiglu_ffn") or config["hidden_act"] != "gelu":
        raise ValueError("only the variants with a GELU layer are supported")
    width, patch, layers = config["hidden_size"], config["patch_size"], config["num_hidden_layers"]
    if size < patch:
        raise ValueError(f"image_size must be at least {patch}")

    def dense(name: str, scale: np.ndarray | float = 1.0) -> dict[str, np.ndarray]:
        kernel = weights[f"{name}.weight"]
        kernel = np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1).T
        return {"kernel": kernel * scale, "bias": weights[f"{name}.bias"] * scale}

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}

    def block(name: str) -> dict[str, Any]:
        scales = [weights[f"{name}.layer_scale{i}.lambda1"] for i in (1, 2)]
        return {
            **{key: norm(f"{name}.{key}") for key in ("norm1", "norm2")},
            **{k: dense(f"{name}.attention.attention.{k}") for k in ("query", "key", "value")},
            "out": dense(f"{name}.attention.output.dense", scales[0]),
            "fc1": dense(f"{name}.mlp.fc1"),
            "fc2": dense(f"{name}.mlp.fc2", scales[1]),
        }

    first, grid = np.split(weights["embeddings.position_embeddings"][0], [1])
    side = math.isqrt(len(grid))
    cubic = _bicubic(side, size // patch)
    grid = np.einsum("ai,bj,ijd->abd", cubic, cubic, grid.reshape(side, side, -1), optimize=True)
    places = np.concatenate([first + weights["embeddings.cls_token"][0], grid.reshape(-1, width)])
    params = {
        "patches": dense("embeddings.patch_embeddings.projection"),
        "places": places[None],
        "norm": norm("layernorm"),
        **{str(layer): block(f"encoder.layer.{layer}") for layer in range(layers)},
    }
    sizes = (config["num_attention_heads"], int(width * config["mlp_ratio"]))
    return Dinov2(patch, width, layers, *sizes, config["layer_norm_eps"]), params


def _bicubic(old: int, new: int) -> np.ndarray:
    """[new, old]: PyTorch's bicubic resize. Its kernel has a = -0.75, where JAX's has -0.5."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = abs(taps - centres), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
