"""Running a preset: setting its flags, and what `cifar10n` does after its sweep."""

import contextlib
import shutil
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
from absl import flags

import noisyjax
from experiments.presets import Preset
from noisyjax.storage.atomic import replacing

FLAGS = flags.FLAGS


def set_flags(preset: Preset, given: Collection[str], with_recipe: bool = True) -> None:
    """Sets the preset's flags afresh, except those that the user gave."""
    with_recipe &= "model" not in given or f"--model={FLAGS.model} " in preset.recipe_flags
    recipe = preset.recipe_flags.split()
    for name in {*map(_name, recipe)} - {*given}:
        FLAGS[name].unparse()
    words = preset.flags.split() + recipe * with_recipe
    if "dataset" not in given:
        words += preset.source_flags.split()
    else:
        arrays = _arrays(Path(FLAGS.dataset).expanduser())
        if f"{FLAGS.label_column or 'aggregate'}.npy" in arrays:
            words += [
                x for x in preset.array_flags.split() if f"{x.partition('=')[2]}.npy" in arrays
            ]
    FLAGS(["", *(word for word in words if _name(word) not in given)])


def _name(word: str) -> str:
    return word[2:].partition("=")[0]


def _arrays(path: Path) -> list[str]:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.namelist()
    return []


def keep_the_best(result: noisyjax.SweepResult) -> None:
    """Copies the model that best predicts the held-out noisy labels, and says which it is."""
    assert result.folder is not None
    runs = [r for r in result.runs if r.selected_accuracy is not None and not r.spec.oracle]
    if not runs or not FLAGS.save_models:
        return
    best = max(runs, key=lambda run: run.curve["validation_accuracy"][-1])
    with replacing(path := result.folder / "model.npz") as partial:
        shutil.copy(result.folder / f"models/{best.run_id}.npz", partial)
    print(
        f"Model:   {path} ({best.spec.method}, seed {best.spec.seed}, chosen on held-out noisy "
        f"labels; test accuracy {best.test_accuracy:.2%})"
    )


def list_wrong_labels(data: noisyjax.Dataset, out: Path) -> None:
    """Audits the training labels. True labels, if there are any, only score the flags."""
    result = noisyjax.run_audit(data, out=out / "audit", progress=FLAGS.progress)
    flagged, score = result.labels.sort_index()["flagged"].to_numpy() == 1, ""
    if data.y_clean is not None:
        wrong = data.y != data.y_clean
        score = f", F1 {2 * np.sum(flagged & wrong) / max(flagged.sum() + wrong.sum(), 1):.3f}"
    print(f"Wrong labels: {out / 'audit/labels.csv'} ({flagged.sum():,} flagged{score})")
