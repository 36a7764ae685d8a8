"""The audit of a data set's labels, as one library call."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.audit.case import Case
from noisyjax.audit.estimators import is_estimator
from noisyjax.audit.files import write_audit, write_corrected
from noisyjax.audit.findings import conclude
from noisyjax.audit.folder import MODEL, AuditFolder
from noisyjax.audit.inputs import admit, as_dataset
from noisyjax.audit.judge import Judge
from noisyjax.audit.result import CORRECTIONS, AuditResult, Corrections
from noisyjax.audit.tree import check_tree, write_tree
from noisyjax.audit.verified import NONE, Verified, VerifiedSource, read_verified
from noisyjax.data.dataset import Dataset, with_source
from noisyjax.devices import environment, local_devices
from noisyjax.encoders.images import PIXELS
from noisyjax.engine.training import Training
from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.models.network import needs_pixels

_Path = str | os.PathLike[str]


def run_audit(
    data: _Path | Dataset | pd.DataFrame | ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    label_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    verified: VerifiedSource | Sequence[VerifiedSource] | None = None,
    probabilities: _Path | pd.DataFrame | ArrayLike | None = None,
    model: Any = None,
    training: Training | None = None,
    folds: int = 5,
    seed: int = 0,
    out: _Path | None = None,
    save_corrected: bool = False,
    corrected_folder: _Path | None = None,
    corrections: Corrections = "sure",
    save_model: bool = False,
    checkpoint_seconds: float = 60,
    wave_width: int | None = None,
    progress: bool = True,
    text_column: str | Sequence[str] = (),
    ignore_columns: str | Sequence[str] = (),
    sheet: str | None = None,
    encoder: _Path | None = None,
    votes: _Path | pd.DataFrame | None = None,
    annotator_columns: Sequence[str] = (),
    before_correcting: Callable[[AuditResult], object] | None = None,
) -> AuditResult:
    """Finds the labels that are probably wrong, and estimates their share.

    Args:
        data: A source for `load_dataset`, a `Dataset`, a data frame, a sparse matrix, or an array
            of features or images. By default the embedded MNIST sample. A test split is not
            audited.
        labels: One for each row, if `data` does not hold them, or the name of their column.
            None or NaN is no label. With `probabilities`, they need no `data`.
        label_column: The column or array of labels. By default `label`, `y` or `y_train`.
        id_column: The one that names the rows. By default `id`, or else their numbers.
        group_column: The one that rows share if they belong together. They then share a fold.
        verified: One or more tables of rows that a person has checked: columns `id`, `label` and
            optionally `sample`, which says `random` or `chosen`. The folder `out` keeps them.
        probabilities: Your own model's, out of sample, in place of training: [N, K] in sorted
            class order, or a table headed by the class names.
        model: As for `run_sweep`, or a scikit-learn classifier or pipeline with `predict_proba`.
            By default a pool of networks and, on tables, trees.
        training: The recipe. By default its length suits the number of rows.
        folds: Each row is scored by models that trained on the other folds.
        seed: Sets the folds, the training and the random sample.
        out: A folder for the files. A second audit of the same data there trains nothing.
        save_corrected: Also write `corrected.csv` in `out` and, under `corrected/`, a copy of
            the data's own file in which only the labels differ.
        corrected_folder: Copy the image files into this new tree, by their corrected labels.
        corrections: Which labels those two change. See `AuditResult.corrected`.
        save_model: Train a noise-robust model without the sure errors, as `model.npz` in `out`.
        checkpoint_seconds: How often unfinished models are saved in `out`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.
        text_column: As for `load_dataset`.
        ignore_columns: Likewise.
        sheet: Likewise.
        encoder: Likewise.
        votes: Several annotators' labels, as a table of `id`, `annotator` and `label`. They need no
            `data`, and `data` needs no labels.
        annotator_columns: The same votes as columns of `data`, one for each annotator.
        before_correcting: Is given the result before any corrected copy is written.

    Returns:
        Every row with its suspicion, and the summary.

    Raises:
        InputError: If a setting, the data or the verified rows cannot be used.

    Example:
        >>> import numpy as np
        >>> truth = np.arange(200) % 2
        >>> labels = np.where(np.arange(200) < 20, 1 - truth, truth)
        >>> run_audit(labels=labels, probabilities=0.8 * np.eye(2)[truth] + 0.1).summary["flagged"]
        20
    """
    local_devices()  # First, since the first JAX operation fixes the devices.
    folds, seed = check_int("folds", folds, 2, 100), check_int("seed", seed, 0, 2**32 - 1)
    if wave_width is not None:
        wave_width = check_int("wave_width", wave_width, 1, 4096)
    checkpoint_seconds = check_float("checkpoint_seconds", checkpoint_seconds, 0)
    if jax.process_count() > 1:
        raise InputError("An audit runs in one process, on all of its devices.")
    check_choice("corrections", corrections, CORRECTIONS)
    if (save_corrected or save_model) and out is None:
        raise InputError("save_corrected and save_model need a folder to save in. Set out.")
    if save_model and probabilities is not None:
        raise InputError("save_model needs a model to be trained. Leave out probabilities.")
    if save_model and is_estimator(model):
        raise InputError("save_model keeps a network. Fit your own estimator to corrected().")
    pixels = needs_pixels(model) or probabilities is not None
    dataset = as_dataset(
        data,
        labels,
        label_column=label_column,
        id_column=id_column,
        group_column=group_column,
        text_column=text_column,
        ignore_columns=ignore_columns,
        sheet=sheet,
        votes=votes,
        annotator_columns=annotator_columns,
        encoder=encoder or (PIXELS if pixels else None),
        progress=progress,
    )
    out = None if out is None else Path(out).expanduser()
    dataset = admit(dataset)
    if dataset.source.table:  # Several files show its cells, and it is read again only once.
        dataset = with_source(dataset, table=functools.cache(dataset.source.table))
    if tree := None if corrected_folder is None else Path(corrected_folder).expanduser():
        check_tree(tree, dataset, out)
    case = Case.of(dataset)
    sources = verified if isinstance(verified, list | tuple) else [verified]
    rounds = [read_verified(x, case.data, case.fingerprints) for x in sources if x is not None]
    judge = Judge(case, probabilities, model, training or Training(), folds, seed)
    if save_model and (judge.crossfit is None or dataset.source.sparse is not None):
        raise InputError("save_model needs features: a table, images, text or a dense array.")

    folder = None
    with contextlib.ExitStack() as stack:
        if out:
            config = {"dataset": dataset.name, "loaded_with": dataset.options, "setup": judge.setup}
            config |= {"environment": environment()}
            folder = AuditFolder(out, config, case.data, checkpoint_seconds)
            stack.enter_context(folder.open())
            stack.enter_context(folder.checkpoints.catching_signals())
        checked = functools.reduce(Verified.then, rounds, folder.verified() if folder else NONE)
        if corrections == "verified" and not (rounds or len(checked.rows)):
            raise InputError("corrections is verified, but no verified rows are given.")
        reading, members = judge.read(checked, wave_width, progress, folder)
        found = conclude(case, reading, checked, seed)
        if folder:
            folder.keep(checked)
            write_audit(found, folder)
        if before_correcting and (save_corrected or tree):
            before_correcting(found.result)
        if folder and save_corrected:
            write_corrected(found, folder, corrections)
        if folder and judge.crossfit and members and save_model:
            with folder.outputs.together() as stage:
                judge.crossfit.save_model(stage / MODEL, members, found, wave_width, progress)
    if tree:
        write_tree(tree, case.data, found.result, corrections)
    if not folder:
        return found.result
    found.result.summary["warnings"] += folder.outputs.warnings
    return dataclasses.replace(found.result, folder=out, files=folder.outputs.places)
