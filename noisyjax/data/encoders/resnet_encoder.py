"""ResNet (He et al. 2015) in Flax, from weights in the layout of Hugging Face's transformers."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array

_EPSILON = 1e-5
_STEM = "embedder.embedder"


class ResNet(nn.Module):
    """Images [B, S, S, 3] to their pooled features. Batch norms are folded into the kernels."""

    stem: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def conv(name: str, x: Array, width: int, size: int, stride: int = 1) -> Array:
            if size == 1:
                return nn.Dense(width, name=name)(x[:, ::stride, ::stride])
            return nn.Conv(width, (size, size), stride, size // 2, name=name)(x)

        x = nn.max_pool(nn.relu(conv(_STEM, x, self.stem, 7, 2)), (3, 3), (2, 2), [(1, 1)] * 2)
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for layer in range(depth):
                name, stride = f"encoder.stages.{stage}.layers.{layer}", 1 + (stage > layer == 0)
                plan = [(width, 3, stride), (width, 3, 1)]
                if self.bottleneck:
                    plan = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
                y = x
                for place, sizes in enumerate(plan):
                    y = conv(f"{name}.layer.{place}", nn.relu(y) if place else y, *sizes)
                if y.shape[-1] != x.shape[-1] or stride > 1:
                    x = conv(f"{name}.shortcut", x, width, 1, stride)
                x = nn.relu(x + y)
        return x.mean((1, 2))


def build(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray], size: int
) -> tuple[nn.Module, dict[str, Any]]:
    """The network, which serves any size, and its parameters."""
    unusual = config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck")
    if unusual or config["hidden_act"] != "relu":
        raise ValueError("only the usual strides and ReLU are supported")

    def folded(name: str) -> dict[str, np.ndarray]:
        scale, bias, mean, variance = (
            weights[f"{name}.normalization.{key}"]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = scale / np.sqrt(variance + _EPSILON)
        kernel = weights[f"{name}.convolution.weight"].transpose(2, 3, 1, 0) * scale
        return {"kernel": kernel[0, 0] if len(kernel) == 1 else kernel, "bias": bias - mean * scale}

    names = [key.rpartition(".convolution.")[0] for key in weights if ".convolution." in key]
    widths, depths = (tuple(config[key]) for key in ("hidden_sizes", "depths"))
    network = ResNet(config["embedding_size"], widths, depths, config["layer_type"] == "bottleneck")
    return network, {name: folded(name) for name in names}
