"""ResNet (He et al. 2015) in Flax, from weights in the layout of Hugging Face's transformers."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jax import Array

from noisyjax.data.encoders.split import Split, TunedBlocks, first_tuned_block

_EPSILON = 1e-5  # Of the batch norms.
_STEM = "embedder.embedder"
_BOTTLENECK_RATIO = 4


class _BlockShape(NamedTuple):
    name: str
    width: int
    stride: int


class ResNet(nn.Module):
    """Takes images [B, S, S, 3] to their pooled features. Batch norms are folded into the kernels.

    Each layer has the name that it has in Hugging Face's weights. A part of the network may lack
    the stem or the pool.
    """

    stem_width: int | None
    blocks: tuple[_BlockShape, ...]
    bottleneck: bool
    pools: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.stem_width is not None:
            x = nn.relu(_convolve(_STEM, x, self.stem_width, size=7, stride=2))
            x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=[(1, 1), (1, 1)])
        for name, width, stride in self.blocks:
            x = _block(name, x, width, stride, self.bottleneck)
        return x.mean(axis=(1, 2)) if self.pools else x


@dataclasses.dataclass(frozen=True)
class _TunedResNet:
    """A ResNet's last blocks, as a `split.Top`. Batch norms keep their pretrained statistics."""

    module: ResNet
    channels: int  # Of its square input.

    def __call__(self, weights: Any, hidden: Array, *, train: bool) -> Array:
        """Returns the embeddings [B, D] of flattened hidden states [B, side * side * channels]."""
        side = math.isqrt(hidden.shape[1] // self.channels)
        images = hidden.reshape(len(hidden), side, side, self.channels)
        embeddings: Any = self.module.apply({"params": weights}, images)
        return embeddings


def _block(name: str, x: Array, width: int, stride: int, bottleneck: bool) -> Array:
    if bottleneck:
        narrow = width // _BOTTLENECK_RATIO
        residual = nn.relu(_convolve(f"{name}.layer.0", x, narrow, size=1))
        residual = nn.relu(_convolve(f"{name}.layer.1", residual, narrow, size=3, stride=stride))
        residual = _convolve(f"{name}.layer.2", residual, width, size=1)
    else:
        residual = nn.relu(_convolve(f"{name}.layer.0", x, width, size=3, stride=stride))
        residual = _convolve(f"{name}.layer.1", residual, width, size=3)
    if width != x.shape[-1] or stride > 1:
        x = _convolve(f"{name}.shortcut", x, width, size=1, stride=stride)
    return nn.relu(x + residual)


def _convolve(name: str, x: Array, width: int, size: int, stride: int = 1) -> Array:
    """Convolves x to `width` channels, with a kernel of `size` pixels a side."""
    if size == 1:  # That is a dense layer on each pixel that the stride keeps.
        return nn.Dense(width, name=name)(x[:, ::stride, ::stride])
    return nn.Conv(width, (size, size), strides=stride, padding=size // 2, name=name)(x)


def build(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray], size: int
) -> tuple[nn.Module, dict[str, Any]]:
    """Returns the network, which serves any `size` of image, and its parameters."""
    unusual = config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck")
    if unusual or config["hidden_act"] != "relu":
        raise ValueError("only the usual strides and ReLU are supported")
    blocks = []
    stages = zip(config["hidden_sizes"], config["depths"], strict=True)
    for stage, (width, depth) in enumerate(stages):
        for block in range(depth):
            halves_size = stage > 0 and block == 0
            name = f"encoder.stages.{stage}.layers.{block}"
            blocks.append(_BlockShape(name, width, stride=2 if halves_size else 1))
    network = ResNet(
        stem_width=config["embedding_size"],
        blocks=tuple(blocks),
        bottleneck=config["layer_type"] == "bottleneck",
    )
    # A layer's name is what stands before ".convolution.weight".
    layers = [key.rpartition(".convolution.")[0] for key in weights if ".convolution." in key]
    return network, {layer: _folded(weights, layer) for layer in layers}


def split(network: ResNet, params: dict[str, Any], tuned_blocks: TunedBlocks) -> Split:
    """Cuts the network before its tuned residual blocks."""
    first = first_tuned_block(len(network.blocks), tuned_blocks)
    tuned = network.blocks[first:]
    prefixes = tuple(f"{block.name}." for block in tuned)
    top_weights = {name: layer for name, layer in params.items() if name.startswith(prefixes)}
    # The top takes the channels of the last frozen block, or of the stem if no block is frozen.
    channels = network.blocks[first - 1].width if first > 0 else network.stem_width
    assert channels is not None
    return Split(
        trunk=network.clone(blocks=network.blocks[:first], pools=False),
        trunk_params={name: layer for name, layer in params.items() if name not in top_weights},
        top=_TunedResNet(network.clone(stem_width=None, blocks=tuned), channels),
        top_weights=top_weights,
        depth=len(tuned),
    )


def _folded(weights: Mapping[str, np.ndarray], layer: str) -> dict[str, np.ndarray]:
    """Returns the kernel and bias that compute a convolution and then its batch norm."""
    norm = f"{layer}.normalization"
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    # PyTorch has [out, in, H, W], and Flax [H, W, in, out].
    kernel = weights[f"{layer}.convolution.weight"].transpose(2, 3, 1, 0) * scale
    if len(kernel) == 1:  # A 1x1 convolution is a dense layer.
        kernel = kernel[0, 0]
    return {"kernel": kernel, "bias": bias}
