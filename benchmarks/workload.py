"""What all sides of the speed benchmark train. It imports neither JAX nor PyTorch."""

import itertools
from typing import NamedTuple

ROWS = 4096
CLASSES = 10


class Layout(NamedTuple):
    """A built-in network's sizes. The benchmark checks them by counting each side's parameters."""

    shape: tuple[int, int, int]
    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    dropout: float

    def flops(self) -> int:
        """Per row and training step, with direct convolutions. The inputs need no gradient."""
        side, _, depth = self.shape
        products = []
        for features in self.channels:
            products.append(side * side * 25 * depth * features)
            side, depth = side // 2, features
        sizes = [side * side * depth, *self.hidden, CLASSES]
        products += [a * b for a, b in itertools.pairwise(sizes)]
        return 2 * (3 * sum(products) - products[0])


NETWORKS = {
    "small_cnn": Layout((28, 28, 1), (8, 16), (64,), 0.0),
    "tutorial_cnn": Layout((28, 28, 1), (32, 64), (1024,), 0.5),
    "cifar_cnn": Layout((32, 32, 3), (32, 32, 64), (), 0.0),
    "mlp": Layout((28, 28, 1), (), (256,), 0.0),
}
