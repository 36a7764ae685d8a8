"""DINOv2 (Oquab et al. 2023) in Flax, from weights in the layout of Hugging Face's transformers."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.activations import gelu
from noisyjax.core.attention import attend, by_head
from noisyjax.data.encoders.layer_norm import layer_norm
from noisyjax.data.encoders.split import Split, TunedBlocks, first_tuned_block
from noisyjax.data.encoders.tuned_transformer import TunedTransformer

Weights = Mapping[str, np.ndarray]
_CUBIC_A = -0.75  # The free parameter of PyTorch's bicubic kernel. JAX's has -0.5.


class _Block(nn.Module):
    """Attention, then two dense layers. Each normalises its input, and is added to that input."""

    heads: int
    hidden_width: int
    epsilon: float
    kept_tokens: int | None = None  # Only so many first tokens go on. By default all do.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        normalised = layer_norm(self.epsilon, "norm1")(x)
        # Only the first `kept_tokens` get an output, or all if that is None. They see every token.
        query = nn.Dense(width, name="query")(normalised[:, : self.kept_tokens])
        key = nn.Dense(width, name="key")(normalised)
        value = nn.Dense(width, name="value")(normalised)
        attended = attend(
            by_head(query, self.heads), by_head(key, self.heads), by_head(value, self.heads)
        )
        kept = x[:, : self.kept_tokens]
        x = kept + nn.Dense(width, name="out")(attended.reshape(query.shape))
        normalised = layer_norm(self.epsilon, "norm2")(x)
        hidden = gelu(nn.Dense(self.hidden_width, name="fc1")(normalised))
        return x + nn.Dense(width, name="fc2")(hidden)


class Dinov2(nn.Module):
    """Takes images [B, S, S, 3] to the last vector [B, W] of their class token, the first token.

    A trunk returns the vectors [B, T, W] of all tokens instead, with no last norm.
    """

    patch_size: int
    width: int
    layers: int
    heads: int
    hidden_width: int
    epsilon: float
    is_trunk: bool = False

    @nn.compact
    def __call__(self, images: Array) -> Array:
        x = nn.Dense(self.width, name="patches")(_patches(images, self.patch_size))
        # The class token starts as zeros, since `build` adds its vector to the first position's.
        x = jnp.pad(x, [(0, 0), (1, 0), (0, 0)])
        x += self.param("positions", nn.initializers.zeros, (1, x.shape[1], self.width))
        for layer in range(self.layers):
            is_last = layer == self.layers - 1
            needs_only_class_token = is_last and not self.is_trunk
            block = _Block(
                heads=self.heads,
                hidden_width=self.hidden_width,
                epsilon=self.epsilon,
                kept_tokens=1 if needs_only_class_token else None,
                name=str(layer),
            )
            x = block(x)
        return x if self.is_trunk else layer_norm(self.epsilon, "norm")(x[:, 0])


def _patches(images: Array, patch_size: int) -> Array:
    """Cuts [B, S, S, 3] into [B, patches, values], row by row, and drops any leftover margin."""
    batch = len(images)
    per_side = images.shape[1] // patch_size
    covered = per_side * patch_size
    cropped = images[:, :covered, :covered]
    # [B, row of patches, row within a patch, column of patches, that row's values]
    grid = cropped.reshape(batch, per_side, patch_size, per_side, -1)
    return grid.swapaxes(2, 3).reshape(batch, per_side**2, -1)


def build(
    config: Mapping[str, Any], weights: Weights, size: int
) -> tuple[nn.Module, dict[str, Any]]:
    """Returns the network for images of `size` pixels a side, and its parameters."""
    if config.get("use_swiglu_ffn") or config["hidden_act"] != "gelu":
        raise ValueError("only the variants with a GELU layer are supported")
    network = Dinov2(
        patch_size=config["patch_size"],
        width=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        hidden_width=int(config["hidden_size"] * config["mlp_ratio"]),
        epsilon=config["layer_norm_eps"],
    )
    if size < network.patch_size:
        raise ValueError(f"image_size must be at least {network.patch_size}")
    params: dict[str, Any] = {
        "patches": _dense(weights, "embeddings.patch_embeddings.projection"),
        "positions": _position_vectors(weights, size // network.patch_size)[None],
        "norm": _norm(weights, "layernorm"),
    }
    for layer in range(network.layers):
        params[str(layer)] = _block(weights, f"encoder.layer.{layer}")
    return network, params


def split(network: Dinov2, params: dict[str, Any], tuned_blocks: TunedBlocks) -> Split:
    """Cuts the network before its tuned blocks."""
    first = first_tuned_block(network.layers, tuned_blocks)
    trunk_params = dict(params)
    blocks = [trunk_params.pop(str(layer)) for layer in range(first, network.layers)]
    top_weights = {"blocks": blocks, "norm": trunk_params.pop("norm")}
    top = TunedTransformer(
        width=network.width, heads=network.heads, epsilon=network.epsilon, norm_first=True
    )
    return Split(
        trunk=network.clone(layers=first, is_trunk=True),
        trunk_params=trunk_params,
        top=top,
        top_weights=top_weights,
        depth=len(blocks),
    )


def _block(weights: Weights, name: str) -> dict[str, Any]:
    """Returns a block's parameters.

    DINOv2 multiplies the outputs of `out` and `fc2` by learned scales. Here those are multiplied
    into the two layers' weights instead.
    """
    attention_scale = weights[f"{name}.layer_scale1.lambda1"]
    mlp_scale = weights[f"{name}.layer_scale2.lambda1"]
    return {
        "norm1": _norm(weights, f"{name}.norm1"),
        "query": _dense(weights, f"{name}.attention.attention.query"),
        "key": _dense(weights, f"{name}.attention.attention.key"),
        "value": _dense(weights, f"{name}.attention.attention.value"),
        "out": _dense(weights, f"{name}.attention.output.dense", attention_scale),
        "norm2": _norm(weights, f"{name}.norm2"),
        "fc1": _dense(weights, f"{name}.mlp.fc1"),
        "fc2": _dense(weights, f"{name}.mlp.fc2", mlp_scale),
    }


def _dense(weights: Weights, name: str, scale: np.ndarray | float = 1.0) -> dict[str, np.ndarray]:
    """Returns one of PyTorch's layers as a dense layer of Flax, with its outputs times `scale`.

    A dense kernel [out, in] becomes [in, out]. A convolution's [out, in, H, W] becomes
    [H * W * in, out], to take a flattened patch.
    """
    channels_last = np.moveaxis(weights[f"{name}.weight"], 1, -1)  # [out, in] or [out, H, W, in]
    kernel = channels_last.reshape(len(channels_last), -1).T
    return {"kernel": kernel * scale, "bias": weights[f"{name}.bias"] * scale}


def _norm(weights: Weights, name: str) -> dict[str, np.ndarray]:
    return {"scale": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}


def _position_vectors(weights: Weights, patches_per_side: int) -> np.ndarray:
    """Returns [1 + patches, W]. The grid of training's positions is resized to the new one."""
    stored = weights["embeddings.position_embeddings"][0]  # The class token's, then the patches'.
    class_vector = stored[:1] + weights["embeddings.cls_token"][0]
    stored_side = math.isqrt(len(stored) - 1)
    grid = stored[1:].reshape(stored_side, stored_side, -1)
    resizing = _bicubic_matrix(stored_side, patches_per_side)
    # The same matrix resizes the rows, from i to a, and the columns, from j to b.
    grid = np.einsum("ai,bj,ijd->abd", resizing, resizing, grid, optimize=True)
    return np.concatenate([class_vector, grid.reshape(patches_per_side**2, -1)])


def _bicubic_matrix(old_length: int, new_length: int) -> np.ndarray:
    """Returns the matrix [new, old] that resizes one axis as PyTorch's bicubic mode does."""
    # [new, 1]: where each new pixel's centre lies among the old pixels.
    centres = (np.arange(new_length)[:, None] + 0.5) * old_length / new_length - 0.5
    neighbours = np.floor(centres).astype(int) + np.arange(-1, 3)  # [new, 4]
    distance = abs(neighbours - centres)
    # The two pieces of the cubic convolution kernel, for distances up to 1 and from 1 to 2.
    near = ((_CUBIC_A + 2) * distance - _CUBIC_A - 3) * distance**2 + 1
    far = _CUBIC_A * (((distance - 5) * distance + 8) * distance - 4)
    shares = np.where(distance <= 1, near, far)
    old_pixels = neighbours.clip(0, old_length - 1)  # Past an end, the last pixel repeats.
    one_hot = np.eye(old_length)[old_pixels]  # [new, 4, old]
    matrix = np.einsum("nt,nto->no", shares, one_hot)  # Each share goes to its neighbour's column.
    return matrix.astype(np.float32)
