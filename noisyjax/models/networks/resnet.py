"""Residual networks with the 3x3 stem that CIFAR papers use (He et al. 2016).

Flax numbers the layers in the order in which they are made, and saved models go by those numbers.
"""

import flax.linen as nn
from jax import Array

# PyTorch's default, which those papers keep: uniform within one over the root of the fan-in.
_KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class ResNet(nn.Module):
    """Stages of basic blocks. Each stage after the first halves the image.

    Attributes:
        classes: The number of logits.
        depths: The number of blocks in each stage.
        preact: Whether batch norm and ReLU precede each convolution, and do not follow it.
        widths: The channels of each stage.
    """

    classes: int
    depths: tuple[int, ...] = (2, 2, 2, 2)
    preact: bool = False
    widths: tuple[int, ...] = (64, 128, 256, 512)

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        block = _preact_block if self.preact else _basic_block
        x = _conv(x, self.widths[0], size=3)
        x = nn.relu(_norm(x, train))
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for number in range(depth):
                starts_a_later_stage = stage > 0 and number == 0
                stride = 2 if starts_a_later_stage else 1
                x = block(x, width, stride, train)
        x = x.mean(axis=(1, 2))
        return nn.Dense(self.classes, kernel_init=_KERNEL_INIT)(x)


def _basic_block(x: Array, width: int, stride: int, train: bool) -> Array:
    y = _conv(x, width, size=3, stride=stride)
    y = nn.relu(_norm(y, train))
    y = _conv(y, width, size=3)
    shortcut = x
    if stride > 1:
        shortcut = _norm(_conv(x, width, size=1, stride=stride), train)
    return nn.relu(shortcut + _norm(y, train))


def _preact_block(x: Array, width: int, stride: int, train: bool) -> Array:
    activated = nn.relu(_norm(x, train))
    y = _conv(activated, width, size=3, stride=stride)
    y = nn.relu(_norm(y, train))
    y = _conv(y, width, size=3)
    shortcut = x
    if stride > 1:
        shortcut = _conv(activated, width, size=1, stride=stride)
    return shortcut + y


def _conv(x: Array, features: int, size: int, stride: int = 1) -> Array:
    layer = nn.Conv(
        features,
        kernel_size=(size, size),
        strides=stride,
        padding=size // 2,
        use_bias=False,
        kernel_init=_KERNEL_INIT,
    )
    return layer(x)


def _norm(x: Array, train: bool) -> Array:
    return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
