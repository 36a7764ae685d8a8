"""The experiments of the two sources, each as a set of flags.

Wang is "The effect and detection of noisy labels in deep learning"
(github.com/wangyaobupt/NoisyLabels). Sukhbaatar and Fergus is "Learning from Noisy Labels with
Deep Neural Networks" (arXiv 1406.2080, v1). docs/experiments.md says which settings are theirs.
"""

import dataclasses
from collections.abc import Mapping

# Wang's published test accuracy, in per cent, by noise level.
_WANG_PUBLISHED = {
    0.0: 98.83, 0.1: 98.45, 0.2: 98.23, 0.3: 98.03, 0.4: 97.48, 0.5: 96.94, 0.6: 96.05, 0.7: 93.16,
    0.72: 91.34, 0.74: 89.13, 0.76: 85.92, 0.78: 80.22, 0.8: 73.55, 0.82: 57.42, 0.84: 34.60,
    0.86: 21.38, 0.88: 7.44, 0.9: 2.70, 0.92: 1.09, 0.94: 0.56, 0.96: 0.10, 0.98: 0.12, 1.0: 0.07,
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Preset:
    """A named experiment."""

    about: str
    flags: str
    shows: str  # The file that holds its main picture.
    source_flags: str = ""  # Flags that only fit the preset's own data set.
    needs_extra: bool = False
    reference: Mapping[str, Mapping[float, float]] | None = None


_WANG = (
    "--dataset=mnist --split=train[-55000:] --model=tutorial_cnn --methods=plain --seeds=0 "
    "--learning_rate=1e-4 --schedule=constant --weight_decay=0 --standardise=false "
    "--noise=next_biased"
)
_NOISY_ONLY = (
    "--model=cifar_cnn --methods=plain,known_q,learned_q,top_down --noise=sparse "
    "--noise_levels=0,0.1,0.3,0.5,0.7 --penalty_kind=decay"
)

PRESETS = {
    "wang_sweep": Preset(
        "Wang's 23 noise levels on MNIST, beside the published curve",
        f"{_WANG} --steps=2000 --batch_size=1000 "
        f"--noise_levels={','.join(map(str, _WANG_PUBLISHED))}",
        "plots/accuracy.png",
        reference={"Wang, published (MNIST)": {p: a / 100 for p, a in _WANG_PUBLISHED.items()}},
    ),
    "wang_ambiguity": Preset(
        "Wang's filter for ambiguous MNIST training images",
        f"{_WANG} --steps=1100 --batch_size=5000 --noise_levels=0 --ambiguous=train",
        "report.html",
    ),
    "svhn_noisy": Preset(
        "noisy labels only, on SVHN: level against training size",
        f"{_NOISY_ONLY} --dataset=svhn_cropped --train_size=10000,25000,50000,100000 "
        "--epochs=105 --release=0.0476 --penalty=0.05",
        "plots/error_by_counts.png",
        source_flags="--split=train+extra",
    ),
    "cifar_noisy": Preset(
        "noisy labels only, on CIFAR-10: level against training size",
        f"{_NOISY_ONLY} --dataset=cifar10 --train_size=10000,20000,30000,50000 "
        "--epochs=120 --release=0.4167 --penalty=0.1",
        "plots/error_by_counts.png",
    ),
    "clean_noisy": Preset(
        "clean rows estimate Q for the noisy ones, on CIFAR-10",
        "--dataset=cifar10 --model=cifar_cnn --methods=plain,known_q,learned_q,estimated_q "
        "--noise=sparse --noise_levels=0.3,0.5 --clean_size=20000 --clean_use=estimate "
        "--epochs=120 --release=0.4167 --penalty_kind=decay --penalty=0.1",
        "plots/matrices.png",
    ),
    "outside_images": Preset(
        "CIFAR-10 plus extra images, a swept share of them from no class",
        "--dataset=cifar10 --model=cifar_cnn --methods=plain,learned_q,top_down --alpha=0,0.5 "
        "--gamma=0.2,0.5,1 --noise=outside --noise_levels=0,0.4,0.8 --train_size=0,all "
        "--epochs=120 --release=0.4167 --penalty=0",
        "plots/gamma.png",
        needs_extra=True,
    ),
    "web_images": Preset(
        "ImageNet plus web images, weighted by gamma",
        "--dataset=imagenet2012 --model=cifar_cnn --methods=plain --gamma=0.1,0.2,0.5,1 "
        "--noise_levels=0 --train_size=0,all --epochs=30",
        "plots/gamma.png",
        source_flags="--image_size=32",
        needs_extra=True,
    ),
}
