"""The experiments of the two sources, each as a set of flags.

Wang is "The effect and detection of noisy labels in deep learning"
(github.com/wangyaobupt/NoisyLabels). Sukhbaatar and Fergus is "Learning from Noisy Labels with
Deep Neural Networks" (arXiv 1406.2080, v1). docs/experiments.md says which settings are theirs.
"""

import dataclasses
from collections.abc import Mapping

from noisyjax import Dataset, Grid, InputError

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
    needs: str  # Its data, for a message.
    source_flags: str = ""  # Flags that only fit the preset's own data set.
    recipe_flags: str = ""  # Those that only fit its own network. They outrank `flags`.
    array_flags: str = ""  # Those that name an array, and count if an .npz file has it.
    needs_extra: bool = False
    audits: bool = False  # Whether it also picks a classifier, and lists the wrong labels.
    reference: Mapping[str, Mapping[float, float]] | None = None

    def check(self, name: str, data: Dataset, grid: Grid) -> None:
        """Refuses data that is too small for the grid, or that has no labels to audit."""
        rows = len(data.y) if data.y_test is not None else len(data.y) - len(data.y) // 5
        sizes = [max(size or 0 for size in axis) for axis in (grid.train_size, grid.clean_size)]
        if not self.needs_extra and rows < (wanted := max(sizes[0], 1) + sizes[1]):
            raise InputError(
                f"{name} is meant for {self.needs}, and its splits take {wanted:,} training rows, "
                f"but {data.name} has about {rows:,}. Lower --train_size or --clean_size."
            )
        if self.audits and not data.noisy and not data.source.has_files:
            raise InputError(
                f"{name} needs {self.needs}. Name those of {data.name} with --label_column."
            )


_WANG = (
    "--dataset=mnist --split=train[-55000:] --model=tutorial_cnn --methods=plain --seeds=0 "
    "--learning_rate=1e-4 --schedule=constant --weight_decay=0 --standardise=false "
    "--noise=next_biased"
)
_NOISY_ONLY = (
    "--model=cifar_cnn --methods=plain,known_q,learned_q,top_down --noise=sparse "
    "--noise_levels=0,0.1,0.3,0.5,0.7 --penalty_kind=decay"
)
# cuda-convnet's 18% recipe: 120 epochs, then 10 at a tenth of the rate and 10 at a hundredth.
_CONVNET = "--model=cuda_convnet --optimizer=convnet_sgd --schedule=step --milestones=0.857,0.929"
_CIFAR_RECIPE = f"{_CONVNET} --epochs=140 --release=0.357"
_CIFAR = "CIFAR-10's 50,000 training images"

PRESETS = {
    "wang_sweep": Preset(
        "Wang's 23 noise levels on MNIST, beside the published curve",
        f"{_WANG} --steps=2000 --batch_size=1000 "
        f"--noise_levels={','.join(map(str, _WANG_PUBLISHED))}",
        "plots/accuracy.png",
        "MNIST's images",
        reference={"Wang, published (MNIST)": {p: a / 100 for p, a in _WANG_PUBLISHED.items()}},
    ),
    "wang_ambiguity": Preset(
        "Wang's filter for ambiguous MNIST training images",
        f"{_WANG} --steps=1100 --batch_size=5000 --noise_levels=0 --ambiguous=train",
        "report.html",
        "MNIST's images",
    ),
    "svhn_noisy": Preset(
        "noisy labels only, on SVHN: level against training size",
        f"{_NOISY_ONLY} --dataset=svhn_cropped --train_size=10000,25000,50000,100000 "
        "--epochs=105 --release=0.0476 --penalty=0.05",
        "plots/error_by_counts.png",
        "100,000 of SVHN's images",
        source_flags="--split=train+extra",
        recipe_flags=_CONVNET,
    ),
    "cifar_noisy": Preset(
        "noisy labels only, on CIFAR-10: level against training size",
        f"{_NOISY_ONLY} --dataset=cifar10 --train_size=10000,20000,30000,50000 "
        "--epochs=120 --release=0.4167 --penalty=0.1",
        "plots/error_by_counts.png",
        _CIFAR,
        recipe_flags=_CIFAR_RECIPE,
    ),
    "clean_noisy": Preset(
        "clean rows estimate Q for the noisy ones, on CIFAR-10",
        "--dataset=cifar10 --model=cifar_cnn --methods=plain,known_q,learned_q,estimated_q "
        "--noise=sparse --noise_levels=0.3,0.5 --clean_size=20000 --clean_use=estimate "
        "--epochs=120 --release=0.4167 --penalty_kind=decay --penalty=0.1",
        "plots/matrices.png",
        _CIFAR,
        recipe_flags=_CIFAR_RECIPE,
    ),
    "outside_images": Preset(
        "CIFAR-10 plus extra images, a swept share of them from no class",
        "--dataset=cifar10 --model=cifar_cnn --methods=plain,learned_q,top_down --alpha=0,0.5 "
        "--gamma=0.2,0.5,1 --noise=outside --noise_levels=0,0.4,0.8 --train_size=0,all "
        "--epochs=120 --release=0.4167 --penalty=0",
        "plots/gamma.png",
        "CIFAR-10, and extra images of which some belong to none of its classes",
        recipe_flags=_CIFAR_RECIPE,
        needs_extra=True,
    ),
    "web_images": Preset(
        "ImageNet plus web images, weighted by gamma",
        "--dataset=imagenet2012 --model=cifar_cnn --methods=plain --gamma=0.1,0.2,0.5,1 "
        "--noise_levels=0 --train_size=0,all --epochs=30",
        "plots/gamma.png",
        "ImageNet, and extra images of its classes",
        source_flags="--image_size=32",
        needs_extra=True,
    ),
    "cifar10n": Preset(
        "from CIFAR-10N's images and human labels to a classifier and a list of wrong labels",
        "--dataset=cifar10_n --encoder=facebook/dinov2-small --noise_levels=0 --epochs=10 "
        "--methods=plain,posterior_q,counted_q,gce,elr,co_teaching --validation=0.05 "
        "--save_models=true",
        "plots/accuracy.png",
        "8-bit images, and labels that people gave them",
        source_flags="--label_column=aggre_label --clean_column=label",
        array_flags="--label_column=aggregate --clean_column=y_train",
        audits=True,
    ),
}
