"""What all sides of the speed benchmarks train. It imports neither JAX nor PyTorch."""

from typing import Any, NamedTuple

ROWS = 4096
CLASSES = 10
SWEEP: dict[str, list[Any]] = {
    "methods": ["plain", "gce", "known_q"],
    "noise_levels": [0, 0.2, 0.4, 0.6],
    "seeds": [0, 1, 2],
}

Layer = tuple[Any, ...]  # A kind of layer, and then its sizes.

RELU, NORM, FLATTEN, MAX_POOL, MEAN_POOL, MEAN, SIGNAL, TOKENS = (
    (kind,)
    for kind in ("relu", "norm", "flatten", "max_pool", "mean_pool", "mean", "signal", "tokens")
)


class Workload(NamedTuple):
    """A network up to its output layer. The benchmark counts each side's parameters, as a check."""

    shape: tuple[int, int, int]
    layers: list[Layer]
    built_in: bool  # Otherwise the engine gets it as a user's module of plain Flax layers.


def _conv(features: int, size: int, stride: int = 1, groups: int = 1, bias: bool = True) -> Layer:
    return "conv", features, size, stride, groups, bias


def _normed(features: int, size: int, stride: int = 1, groups: int = 1) -> list[Layer]:
    return [_conv(features, size, stride, groups, bias=False), NORM]


def _pooled(*widths: int) -> list[Layer]:
    """The pool goes before the ReLU, which gives the same result with less work."""
    return [*(x for width in widths for x in (_conv(width, 5), MAX_POOL, RELU)), FLATTEN]


def _stage(width: int) -> list[Layer]:
    return [*_normed(width, 3), RELU, *_normed(width, 3), MAX_POOL, RELU]


def _separable(channels: int, features: int, stride: int) -> list[Layer]:
    return [*_normed(channels, 3, stride, channels), RELU, *_normed(features, 1), RELU]


def _residual(width: int, stride: int = 1) -> list[Layer]:
    shortcut = _normed(width, 1, stride) if stride > 1 else []
    return [("sum", [*_normed(width, 3, stride), RELU, *_normed(width, 3)], shortcut), RELU]


_DIGITS, _PHOTOS = (28, 28, 1), (32, 32, 3)
_FLAX_TUTORIAL = [_conv(32, 3), RELU, MEAN_POOL, _conv(64, 3), RELU, MEAN_POOL, FLATTEN]
_SEPARABLE = [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2)]
_RESIDUAL = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]

NETWORKS = {
    "small_cnn": Workload(_DIGITS, [*_pooled(8, 16), ("dense", 64), RELU], built_in=True),
    "tutorial_cnn": Workload(
        _DIGITS, [*_pooled(32, 64), ("dense", 1024), RELU, ("dropout", 0.5)], built_in=True
    ),
    "cifar_cnn": Workload(_PHOTOS, _pooled(32, 32, 64), built_in=True),
    "mlp": Workload(_DIGITS, [FLATTEN, ("dense", 256), RELU], built_in=True),
    "flax_tutorial": Workload(_DIGITS, [*_FLAX_TUTORIAL, ("dense", 256), RELU], built_in=False),
    "six_layers": Workload(
        _PHOTOS, [*_stage(32), *_stage(64), *_stage(128), FLATTEN], built_in=False
    ),
    "depthwise": Workload(
        _PHOTOS,
        [*_normed(32, 3, 2), RELU, *(x for sizes in _SEPARABLE for x in _separable(*sizes)), MEAN],
        built_in=False,
    ),
    # A signal of 512 steps and 8 channels comes as an image of one channel.
    "signal_cnn": Workload(
        (512, 8, 1),
        [
            SIGNAL,
            *(x for width in (32, 64, 64) for x in (*_normed(width, 5), MAX_POOL, RELU)),
            MEAN,
        ],
        built_in=False,
    ),
    "vit": Workload(
        _PHOTOS, [("patches", 64, 4), TOKENS, *[("attend", 4, 128)] * 4, MEAN], built_in=False
    ),
    "resnet18": Workload(
        _PHOTOS,
        [*_normed(64, 3), RELU, *(x for sizes in _RESIDUAL for x in _residual(*sizes)), MEAN],
        built_in=False,
    ),
}
