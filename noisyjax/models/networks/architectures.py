"""The built-in networks. Each maps a batch of inputs [B, ...] to logits [B, K]."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from noisyjax.models.networks.cuda_convnet import CudaConvnet
from noisyjax.models.networks.resnet import ResNet


class Classifier(nn.Module):
    """Pooled convolutions, then dense layers with dropout, then a linear output.

    Attributes:
        classes: The number of logits.
        channels: The output channels of each 5x5 convolution, which has a ReLU and a 2x2 max-pool.
        hidden: The width of each dense layer.
        dropout: The share of each dense layer's outputs that is dropped in training.
        kernel_init: How all layers' weights start.
        bias_init: How their biases start.
    """

    classes: int
    channels: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        initialisers: dict[str, Any] = {
            "kernel_init": self.kernel_init,
            "bias_init": self.bias_init,
        }
        for layer, features in enumerate(self.channels):
            # Saved models have their weights under this name.
            x = nn.Conv(features, (5, 5), name=f"ConvPool_{layer}", **initialisers)(x)
            x = nn.relu(x)
            x = nn.max_pool(x, window_shape=(2, 2), strides=(2, 2), padding="SAME")
        x = x.reshape(len(x), -1)
        for features in self.hidden:
            x = nn.Dense(features, **initialisers)(x)
            x = nn.relu(x)
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.classes, **initialisers)(x)


class Architecture(NamedTuple):
    """A built-in network.

    Attributes:
        build: Makes the module from the number of classes.
        learning_rate: The peak rate that suits it.
        needs_images: Whether it can only read rows of the shape [H, W, C].
    """

    build: Callable[[int], nn.Module]
    learning_rate: float
    needs_images: bool = True


ARCHITECTURES = {
    "small_cnn": Architecture(
        partial(Classifier, channels=(8, 16), hidden=(64,)), learning_rate=6e-3
    ),
    "tutorial_cnn": Architecture(
        partial(
            Classifier,
            channels=(32, 64),
            hidden=(1024,),
            dropout=0.5,
            kernel_init=nn.initializers.truncated_normal(0.1),
            bias_init=nn.initializers.constant(0.1),
        ),
        learning_rate=2e-3,
    ),
    "cifar_cnn": Architecture(partial(Classifier, channels=(32, 32, 64)), learning_rate=2e-3),
    "cuda_convnet": Architecture(CudaConvnet, learning_rate=3e-4),
    "mlp": Architecture(partial(Classifier, hidden=(256,)), learning_rate=3e-3, needs_images=False),
    "resnet18": Architecture(ResNet, learning_rate=1e-3),
    "preact_resnet18": Architecture(partial(ResNet, preact=True), learning_rate=1e-3),
    "resnet34": Architecture(partial(ResNet, depths=(3, 4, 6, 3)), learning_rate=1e-3),
}
