"""The built-in networks. Each maps a batch of inputs [B, ...] to logits [B, K]."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from noisyjax.models.networks.cuda_convnet import CudaConvnet
from noisyjax.models.networks.resnet import ResNet


class Classifier(nn.Module):
    """Pooled convolutions, then dense layers with dropout, then a linear output."""

    classes: int
    channels: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        inits: dict[str, Any] = {"kernel_init": self.kernel_init, "bias_init": self.bias_init}
        dense = partial(nn.Dense, **inits)
        for layer, features in enumerate(self.channels):
            x = nn.Conv(features, (5, 5), name=f"ConvPool_{layer}", **inits)(x)
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2), "SAME")
        x = x.reshape(len(x), -1)
        for features in self.hidden:
            x = nn.relu(dense(features=features)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return dense(features=self.classes)(x)


class Architecture(NamedTuple):
    """A network, built from the number of classes, and the peak learning rate that suits it."""

    build: Callable[[int], nn.Module]
    learning_rate: float
    needs_images: bool = True


ARCHITECTURES = {
    "small_cnn": Architecture(partial(Classifier, channels=(8, 16), hidden=(64,)), 6e-3),
    "tutorial_cnn": Architecture(
        partial(
            Classifier,
            channels=(32, 64),
            hidden=(1024,),
            dropout=0.5,
            kernel_init=nn.initializers.truncated_normal(0.1),
            bias_init=nn.initializers.constant(0.1),
        ),
        2e-3,
    ),
    "cifar_cnn": Architecture(partial(Classifier, channels=(32, 32, 64)), 2e-3),
    "cuda_convnet": Architecture(CudaConvnet, 3e-4),
    "mlp": Architecture(partial(Classifier, hidden=(256,)), 3e-3, needs_images=False),
    "resnet18": Architecture(ResNet, 1e-3),
    "preact_resnet18": Architecture(partial(ResNet, preact=True), 1e-3),
    "resnet34": Architecture(partial(ResNet, depths=(3, 4, 6, 3)), 1e-3),
}
