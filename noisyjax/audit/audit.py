"""The audit of a data set's labels, as one library call."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.audit.admission import admit, as_dataset
from noisyjax.audit.audit_folder import AuditFolder, open_folder
from noisyjax.audit.audit_result import AuditResult, Corrections
from noisyjax.audit.export.audit_files import with_files, write_audit
from noisyjax.audit.export.exports import Exports
from noisyjax.audit.findings import build_result
from noisyjax.audit.predicting.crossfit import CrossFit, ModelSettings
from noisyjax.audit.predicting.plan import plan_predictions
from noisyjax.audit.reviewing import ScoredAudit
from noisyjax.audit.steps import predict_out_of_sample
from noisyjax.data.dataset import Dataset
from noisyjax.data.encoders.images import PIXELS
from noisyjax.data.load import LoadOptions
from noisyjax.errors import InputError
from noisyjax.fitting.finetuning import check_no_other_model
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.models.wrapping import needs_pixels
from noisyjax.review.verified import Verified
from noisyjax.review.verified_files import VerifiedSource, add_rounds, read_rounds
from noisyjax.scoring.evidence import Predictions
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
            optionally `sample`, which says `queue`, `random` or `chosen`. The folder `out` keeps
            them, and the audit learns from them.
        probabilities: Your own model's, out of sample, in place of training: [N, K] in sorted
            class order, or a table headed by the class names. For numbers, [N] predictions.
        model: As for `run_sweep`, or a scikit-learn classifier or pipeline with `predict_proba`,
            or for numbers a regressor.
            By default a pool of networks and, on tables, trees.
        training: The recipe. By default its length suits the number of rows.
        folds: Into how many parts the rows are split. Models that trained on the other parts score
            each one. The default forest splits the rows in its own way.
        seed: Sets the folds, the training and the random sample.
        out: A folder for the files. A second audit of the same data there trains nothing. It
            also takes a later version of that data, with corrected labels or added rows.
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
            `group_column`, `source_column`, `text_column` or `task`. With `votes`, no `data` is
            needed.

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
    execution = ExecutionOptions.checked(wave_width, checkpoint_seconds, progress)
    settings = ModelSettings.checked(model, training, folds, seed)
    if training is not None:
        check_no_other_model(training, model)
        loading.setdefault("for_finetune", training.finetune)
    options = LoadOptions(progress=progress, **loading)
    # No pretrained encoder is needed if the model reads pixels, or if nothing trains.
    if not options.encoder and (needs_pixels(model) or probabilities is not None):
        options = dataclasses.replace(options, encoder=PIXELS)
    out_path = _as_path(out)
    exports = Exports(
        corrections=corrections,
        save_corrected=save_corrected,
        corrected_folder=_as_path(corrected_folder),
        save_model=save_model,
        before_correcting=before_correcting,
        votes=options.votes,
    )
    exports.check(out_path, model, probabilities)

    # Load. All that can be refused is refused before anything trains.
    audited = admit(as_dataset(data, labels, options))
    dataset = audited.data
    rounds = read_rounds(verified, audited.reviewed)  # Each table is one round of review.
    plan = plan_predictions(audited, probabilities, settings)
    exports.check_data(dataset, plan, out_path)

    checkpoint_seconds = execution.checkpoint_seconds
    with open_folder(out_path, audited.reviewed, plan.setup, checkpoint_seconds) as folder:
        stored = Verified() if folder is None else folder.verified()
        checked = add_rounds(stored, rounds, dataset.ids)
        checked = checked.with_ground_truth(dataset)  # The data's file may mark rows as checked.
        if corrections == "verified" and not checked.decisions:
            raise InputError("corrections is verified, but no verified rows are given.")

        # Predict out of sample.
        train = functools.partial(_train, execution, folder)
        held_out = predict_out_of_sample(plan, train)

        # Score, learn from the checked rows, and decide.
        scored = ScoredAudit.of(
            audited=audited,
            held_out=held_out,
            seed=settings.seed,
            is_new=np.zeros(len(dataset.y), bool) if folder is None else folder.version.is_new,
            model_warnings=plan.warnings,
        )
        findings = scored.findings(checked)

        # Write.
        result = build_result(findings)
        if folder is not None:
            folder.keep_verified(checked)
            write_audit(result, findings, folder)
            folder.keep_for_review(held_out, plan.warnings)
        exports.write(result, findings, plan, execution, folder)
    return result if folder is None else with_files(result, folder)


def _as_path(path: _Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _train(
    execution: ExecutionOptions, folder: AuditFolder | None, crossfit: CrossFit
) -> Predictions:
    """Trains the models that the folder lacks. Each is stored at once, to survive a kill."""
    if folder is None:
        return crossfit.train(execution)
    return crossfit.train(
        execution,
        finished=folder.read_predictions(crossfit.name, crossfit.models),
        on_finished=functools.partial(folder.write_predictions, crossfit.name),
        checkpoints=folder.checkpoints,
    )
