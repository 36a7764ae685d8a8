"""What both sides of the speed benchmark train. It imports neither JAX nor PyTorch."""

from typing import NamedTuple

ROWS = 4096
CLASSES = 10


class Layout(NamedTuple):
    """A built-in network's sizes. The benchmark checks them by counting both sides' parameters."""

    shape: tuple[int, int, int]
    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    dropout: float


NETWORKS = {
    "small_cnn": Layout((28, 28, 1), (8, 16), (64,), 0.0),
    "tutorial_cnn": Layout((28, 28, 1), (32, 64), (1024,), 0.5),
    "cifar_cnn": Layout((32, 32, 3), (32, 32, 64), (), 0.0),
    "mlp": Layout((28, 28, 1), (), (256,), 0.0),
}
