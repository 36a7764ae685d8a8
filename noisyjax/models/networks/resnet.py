"""Residual networks with the 3x3 stem that CIFAR papers use (He et al. 2016)."""

from functools import partial

import flax.linen as nn
from jax import Array

# PyTorch's default, which those papers keep: uniform within one over the root of the fan-in.
_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _conv(x: Array, features: int, size: int, stride: int = 1) -> Array:
    return nn.Conv(features, (size, size), stride, size // 2, use_bias=False, kernel_init=_INIT)(x)


class ResNet(nn.Module):
    """Stages of basic blocks. With `preact`, batch norm and ReLU precede each convolution."""

    classes: int
    depths: tuple[int, ...] = (2, 2, 2, 2)
    preact: bool = False
    widths: tuple[int, ...] = (64, 128, 256, 512)

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        norm = partial(nn.BatchNorm, use_running_average=not train, momentum=0.9)
        x = nn.relu(norm()(_conv(x, self.widths[0], 3)))
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for block in range(depth):
                stride = 2 if stage and not block else 1
                entry = nn.relu(norm()(x)) if self.preact else x
                y = _conv(nn.relu(norm()(_conv(entry, width, 3, stride))), width, 3)
                if stride > 1:
                    x = _conv(entry, width, 1, stride)
                    x = x if self.preact else norm()(x)
                x = x + y if self.preact else nn.relu(x + norm()(y))
        return nn.Dense(self.classes, kernel_init=_INIT)(x.mean((1, 2)))
