"""ResNet (He et al. 2015) in Flax, from weights in the layout of Hugging Face's transformers."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array

_EPSILON = 1e-5  # Of the batch norms.
_STEM = "embedder.embedder"
_BOTTLENECK_RATIO = 4


class ResNet(nn.Module):
    """Takes images [B, S, S, 3] to their pooled features. Batch norms are folded into the kernels.

    Each layer has the name that it has in Hugging Face's weights.
    """

    stem_width: int
    widths: tuple[int, ...]  # Of each stage.
    depths: tuple[int, ...]  # The number of blocks in each stage.
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(_convolve(_STEM, x, self.stem_width, size=7, stride=2))
        x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=[(1, 1), (1, 1)])
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for block in range(depth):
                halves_size = stage > 0 and block == 0
                name = f"encoder.stages.{stage}.layers.{block}"
                stride = 2 if halves_size else 1
                x = _block(name, x, width, stride, self.bottleneck)
        return x.mean(axis=(1, 2))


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
    network = ResNet(
        stem_width=config["embedding_size"],
        widths=tuple(config["hidden_sizes"]),
        depths=tuple(config["depths"]),
        bottleneck=config["layer_type"] == "bottleneck",
    )
    # A layer's name is what stands before ".convolution.weight".
    layers = [key.rpartition(".convolution.")[0] for key in weights if ".convolution." in key]
    return network, {layer: _folded(weights, layer) for layer in layers}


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
