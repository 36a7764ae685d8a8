"""The audit of a data set's labels, as one library call."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.audit.admission import as_dataset
from noisyjax.audit.audit_folder import open_folder
from noisyjax.audit.audit_result import AuditResult, Corrections
from noisyjax.audit.case import Case
from noisyjax.audit.export.audit_files import write_audit
from noisyjax.audit.export.exports import Exports
from noisyjax.audit.findings import conclude
from noisyjax.audit.judge import Judge
from noisyjax.data.dataset import Dataset
from noisyjax.data.encoders.images import PIXELS
from noisyjax.errors import InputError
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.models.wrapping import needs_pixels
from noisyjax.review.verified import Verified
from noisyjax.review.verified_files import VerifiedSource, add_rounds, read_rounds
from noisyjax.training.recipe import Training

_Path = str | os.PathLike[str]


def run_audit(
    data: _Path | Dataset | pd.DataFrame | ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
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
    before_correcting: Callable[[AuditResult], object] | None = None,
    **loading: Any,
) -> AuditResult:
    """Finds the labels that are probably wrong. With checked rows, it also bounds their share.

    Args:
        data: A source for `load_dataset`, a `Dataset`, a data frame, a sparse matrix, or an array
            of features or images. By default the embedded MNIST sample. A test split is not
            audited.
        labels: One for each row, if `data` does not hold them, or the name of their column.
            None or NaN is no label. Tags may be lists or a 0/1 array. With `probabilities`,
            they need no `data`.
        verified: One or more tables of rows that a person has checked: columns `id`, `label` and
            optionally `sample`, which says `random` or `chosen`. The folder `out` keeps them.
        probabilities: Your own model's, out of sample, in place of training: [N, K] in sorted
            class order, or a table headed by the class names. For numbers, [N] predictions.
        model: As for `run_sweep`, or a scikit-learn classifier or pipeline with `predict_proba`,
            or for numbers a regressor.
            By default a pool of networks and, on tables, trees.
        training: The recipe. By default its length suits the number of rows.
        folds: Each row is scored by models that trained on the other folds.
        seed: Sets the folds, the training and the random sample.
        out: A folder for the files. A second audit of the same data there trains nothing.
        save_corrected: Also write `corrected.csv` in `out` and, under `corrected/`, a copy of
            the data's own file in which only the labels differ.
        corrected_folder: Copy the image files into this new tree, by their corrected labels.
        corrections: Which labels those two change. See `AuditResult.corrected`.
        save_model: Train a robust model without the likeliest errors, as `model.npz` in `out`.
        checkpoint_seconds: How often unfinished models are saved in `out`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.
        before_correcting: Is given the result before any corrected copy is written.
        **loading: Any keyword of `load_dataset`, such as `label_column`, `id_column`,
            `group_column`, `text_column` or `task`. With `votes`, no `data` is needed.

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
    pace = ExecutionOptions.checked(wave_width, checkpoint_seconds, progress)
    path, tree = (None if x is None else Path(x).expanduser() for x in (out, corrected_folder))
    votes = loading.get("votes")
    exports = Exports(corrections, save_corrected, tree, save_model, before_correcting, votes)
    exports.check(path, model, probabilities)
    if not loading.get("encoder") and (needs_pixels(model) or probabilities is not None):
        loading["encoder"] = PIXELS

    case = Case.of(as_dataset(data, labels, progress=progress, **loading))
    rounds = read_rounds(verified, case)
    judge = Judge(case, probabilities, model, training or Training(), folds, seed)
    exports.check_data(case.data, judge, path)
    with open_folder(path, case.data, judge.setup, pace.checkpoint_seconds) as folder:
        stored = folder.verified() if folder else Verified()
        checked = add_rounds(stored, rounds, case.data.ids).with_ground_truth(case.data)
        if corrections == "verified" and not checked.decisions:
            raise InputError("corrections is verified, but no verified rows are given.")
        reading = judge.read(checked, pace, folder)
        found = conclude(case, reading, checked, judge.seed)
        if folder:
            write_audit(found, folder)
        exports.write(found, judge, pace, folder)
    if not folder:
        return found.result
    found.result.summary["warnings"] += folder.outputs.warnings
    return dataclasses.replace(found.result, folder=path, files=folder.outputs.places)
