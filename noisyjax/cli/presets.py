"""The presets of `--experiment`: published experiments, each as a set of flags.

Wang is "The effect and detection of noisy labels in deep learning"
(github.com/wangyaobupt/NoisyLabels). Sukhbaatar and Fergus is "Learning from Noisy Labels with
Deep Neural Networks" (arXiv 1406.2080, v1). docs/experiments.md says which settings are theirs.
"""

import dataclasses
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from noisyjax import Dataset, Grid, InputError, SweepResult, run_audit
from noisyjax.cli.command import Options
from noisyjax.storage.atomic import replacing

# Wang's published test accuracy, in per cent, by noise level.
_WANG_PER_CENT = {
    0.0: 98.83, 0.1: 98.45, 0.2: 98.23, 0.3: 98.03, 0.4: 97.48, 0.5: 96.94, 0.6: 96.05, 0.7: 93.16,
    0.72: 91.34, 0.74: 89.13, 0.76: 85.92, 0.78: 80.22, 0.8: 73.55, 0.82: 57.42, 0.84: 34.60,
    0.86: 21.38, 0.88: 7.44, 0.9: 2.70, 0.92: 1.09, 0.94: 0.56, 0.96: 0.10, 0.98: 0.12, 1.0: 0.07,
}  # fmt: skip
_WANG_ACCURACY = {level: per_cent / 100 for level, per_cent in _WANG_PER_CENT.items()}
_DEFAULT_NOISY_ARRAY = "aggregate"  # CIFAR-10N's labels by majority vote.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    """A named experiment.

    Attributes:
        summary: Its line in `--help`.
        flags: The flags that it always sets, with spaces between them.
        main_picture: The file of the result folder that a user should open first.
        data_needed: A description of its data, for messages.
        source_flags: Flags that only fit its own data set.
        network_flags: Flags that only fit its own network. They outrank `flags`.
        array_flags: Flags that name an array. Each is set if the user's .npz file has that array.
        needs_extra_dataset: Whether the user must give `--extra_dataset`.
        audits: Whether it also picks a classifier, and lists the wrong labels.
        reference: Published curves of {level: accuracy}, to draw beside the measured ones.
    """

    summary: str
    flags: str
    main_picture: str
    data_needed: str
    source_flags: str = ""
    network_flags: str = ""
    array_flags: str = ""
    needs_extra_dataset: bool = False
    audits: bool = False
    reference: Mapping[str, Mapping[float, float]] | None = None

    def flag_words(self, user_options: Options, with_network: bool = True) -> list[str]:
        """Returns the preset's flags that fit the user's model and data. Later words win.

        Args:
            user_options: The flags that the user typed.
            with_network: If false, the preset's network and its training are left out.
        """
        words = self.flags.split()
        network_words = self.network_flags.split()
        user_names_same_model = f"--model={user_options.model}" in network_words
        if not with_network:
            words = [word for word in words if not word.startswith("--model=")]
        elif user_options.model is None or user_names_same_model:
            words += network_words

        if "dataset" in user_options.explicit:
            return words + self._array_words(user_options)
        return words + self.source_flags.split()

    def _array_words(self, user_options: Options) -> list[str]:
        """Returns each flag in `array_flags` that names an array in the user's file.

        They apply only if the user's data set is an .npz file with an array of noisy labels.
        """
        arrays = _array_names(Path(user_options.dataset).expanduser())
        noisy_label_array = user_options.label_column or _DEFAULT_NOISY_ARRAY
        if noisy_label_array not in arrays:
            return []
        words = []
        for word in self.array_flags.split():
            _, _, array_name = word.partition("=")
            if array_name in arrays:
                words.append(word)
        return words

    def check_data(self, name: str, data: Dataset, grid: Grid) -> None:
        """Refuses data that is too small for the grid, or that has no labels to audit."""
        rows = len(data.y)
        if data.y_test is None:
            rows -= rows // 5  # A fifth will be held out for testing.
        largest_train_size = max(size or 0 for size in grid.train_size)
        largest_clean_size = max(size or 0 for size in grid.clean_size)
        # A train_size of None takes whatever rows are left, of which there must be one.
        rows_needed = max(largest_train_size, 1) + largest_clean_size
        supplies_all_rows = not self.needs_extra_dataset
        if rows < rows_needed and supplies_all_rows:
            raise InputError(
                f"{name} is meant for {self.data_needed}, and its splits take {rows_needed:,} "
                f"training rows, but {data.name} has about {rows:,}. Lower --train_size or "
                "--clean_size."
            )
        # Image files bring their own labels. Other data is `noisy` once --label_column names some.
        has_labels_to_audit = data.noisy or data.source.has_files
        if self.audits and not has_labels_to_audit:
            raise InputError(
                f"{name} needs {self.data_needed}. Name those of {data.name} with --label_column."
            )


def _array_names(path: Path) -> list[str]:
    """Returns the names of the arrays in an .npz file. Any other path has none."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile):
        return []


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
        summary="Wang's 23 noise levels on MNIST, beside the published curve.",
        flags=f"{_WANG} --steps=2000 --batch_size=1000 "
        f"--noise_levels={','.join(map(str, _WANG_ACCURACY))}",
        main_picture="plots/accuracy.png",
        data_needed="MNIST's images",
        reference={"Wang, published (MNIST)": _WANG_ACCURACY},
    ),
    "wang_ambiguity": Preset(
        summary="Wang's filter for ambiguous MNIST training images.",
        flags=f"{_WANG} --steps=1100 --batch_size=5000 --noise_levels=0 --ambiguous=train",
        main_picture="report.html",
        data_needed="MNIST's images",
    ),
    "svhn_noisy": Preset(
        summary="Noisy labels only, on SVHN: level against training size.",
        flags=f"{_NOISY_ONLY} --dataset=svhn_cropped --train_size=10000,25000,50000,100000 "
        "--epochs=105 --release=0.0476 --penalty=0.05",
        main_picture="plots/error_by_counts.png",
        data_needed="100,000 of SVHN's images",
        source_flags="--split=train+extra",
        network_flags=_CONVNET,
    ),
    "cifar_noisy": Preset(
        summary="Noisy labels only, on CIFAR-10: level against training size.",
        flags=f"{_NOISY_ONLY} --dataset=cifar10 --train_size=10000,20000,30000,50000 "
        "--epochs=120 --release=0.4167 --penalty=0.1",
        main_picture="plots/error_by_counts.png",
        data_needed=_CIFAR,
        network_flags=_CIFAR_RECIPE,
    ),
    "clean_noisy": Preset(
        summary="Clean rows estimate Q for the noisy ones, on CIFAR-10.",
        flags="--dataset=cifar10 --model=cifar_cnn "
        "--methods=plain,known_q,learned_q,estimated_q "
        "--noise=sparse --noise_levels=0.3,0.5 --clean_size=20000 --clean_use=estimate "
        "--epochs=120 --release=0.4167 --penalty_kind=decay --penalty=0.1",
        main_picture="plots/matrices.png",
        data_needed=_CIFAR,
        network_flags=_CIFAR_RECIPE,
    ),
    "outside_images": Preset(
        summary="CIFAR-10 plus extra images, a swept share of them from no class.",
        flags="--dataset=cifar10 --model=cifar_cnn --methods=plain,learned_q,top_down "
        "--alpha=0,0.5 --gamma=0.2,0.5,1 --noise=outside --noise_levels=0,0.4,0.8 "
        "--train_size=0,all --epochs=120 --release=0.4167 --penalty=0",
        main_picture="plots/gamma.png",
        data_needed="CIFAR-10, and extra images of which some belong to none of its classes",
        network_flags=_CIFAR_RECIPE,
        needs_extra_dataset=True,
    ),
    "web_images": Preset(
        summary="ImageNet plus web images, weighted by gamma.",
        flags="--dataset=imagenet2012 --model=cifar_cnn --methods=plain --gamma=0.1,0.2,0.5,1 "
        "--noise_levels=0 --train_size=0,all --epochs=30",
        main_picture="plots/gamma.png",
        data_needed="ImageNet, and extra images of its classes",
        source_flags="--image_size=32",
        needs_extra_dataset=True,
    ),
    "cifar10n": Preset(
        summary="A classifier and a list of wrong labels, from CIFAR-10N's human labels.",
        flags="--dataset=cifar10_n --encoder=facebook/dinov2-small --noise_levels=0 --epochs=10 "
        "--methods=plain,posterior_q,counted_q,gce,elr,co_teaching --validation=0.05 "
        "--save_models=true",
        main_picture="plots/accuracy.png",
        data_needed="8-bit images, and labels that people gave them",
        source_flags="--label_column=aggre_label --clean_column=label",
        array_flags="--label_column=aggregate --clean_column=y_train",
        audits=True,
    ),
}


def finish_with_audit(result: SweepResult, data: Dataset, out: Path, options: Options) -> None:
    """After a preset's sweep, keeps its best model and lists the wrong training labels."""
    if options.save_models:
        _keep_best_model(result)
    if jax.process_count() == 1:  # An audit cannot run in a job of several processes.
        _list_wrong_labels(data, out / "audit", options.progress)


def _keep_best_model(result: SweepResult) -> None:
    """Copies the model that best predicts the held-out noisy labels, and says which it is."""
    assert result.folder is not None
    # A run has no `selected_accuracy` if it failed, or if no rows were held out for validation.
    # An oracle is left out because it was told the true noise.
    candidates = [
        run for run in result.runs if run.selected_accuracy is not None and not run.spec.oracle
    ]
    if not candidates:
        return
    best = max(candidates, key=lambda run: run.curve["validation_accuracy"][-1])
    path = result.folder / "model.npz"
    with replacing(path) as temporary_path:
        shutil.copy(result.folder / f"models/{best.run_id}.npz", temporary_path)
    print(
        f"Model:   {path} ({best.spec.method}, seed {best.spec.seed}, chosen on held-out noisy "
        f"labels; test accuracy {best.test_accuracy:.2%})"
    )


def _list_wrong_labels(data: Dataset, folder: Path, progress: bool) -> None:
    """Audits the training labels. True labels, if there are any, only score the flagged rows."""
    audit = run_audit(data, out=folder, progress=progress)
    in_data_order = audit.labels.sort_index()
    is_flagged = in_data_order["flagged"].to_numpy() == 1
    outcome = f"{is_flagged.sum():,} flagged"
    if data.y_clean is not None:
        is_wrong = data.y != data.y_clean
        rightly_flagged = np.sum(is_flagged & is_wrong)
        flagged_plus_wrong = is_flagged.sum() + is_wrong.sum()
        f1 = 2 * rightly_flagged / max(flagged_plus_wrong, 1)
        outcome += f", F1 {f1:.3f}"
    print(f"Wrong labels: {folder / 'labels.csv'} ({outcome})")
