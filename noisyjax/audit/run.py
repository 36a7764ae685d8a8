"""The audit of a data set's labels, as one library call."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.audit import cautions
from noisyjax.audit.corrected import check_tree, write_tree
from noisyjax.audit.crossfit import CrossFit
from noisyjax.audit.duplicates import Duplicates, compare
from noisyjax.audit.evidence import score_labels
from noisyjax.audit.files import write_audit
from noisyjax.audit.folder import MODEL, AuditFolder
from noisyjax.audit.folds import identical_rows
from noisyjax.audit.probabilities import read_probabilities
from noisyjax.audit.result import CORRECTIONS, AuditResult, conclude
from noisyjax.audit.staleness import check_row_numbers
from noisyjax.audit.verified import NONE, read_verified
from noisyjax.data.dataset import Dataset, check_classes, check_features, relabel, with_source
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.streamed import blocks
from noisyjax.devices import environment, local_devices
from noisyjax.encoders.images import PIXELS
from noisyjax.engine.training import Training
from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.load import load_dataset
from noisyjax.models.network import Model, needs_pixels

MAX_CELLS = 2**27  # Rows x classes.
_RECIPE = 1  # Raise it when equal settings come to train differently.

_Path = str | os.PathLike[str]


def run_audit(
    data: _Path | Dataset | pd.DataFrame | ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    label_column: str | None = None,
    id_column: str | None = None,
    verified: _Path | pd.DataFrame | None = None,
    probabilities: _Path | pd.DataFrame | ArrayLike | None = None,
    model: Model | None = None,
    training: Training | None = None,
    folds: int = 5,
    seed: int = 0,
    out: _Path | None = None,
    save_corrected: bool = False,
    corrected_folder: _Path | None = None,
    corrections: Literal["all", "verified"] = "all",
    save_model: bool = False,
    checkpoint_seconds: float = 60,
    wave_width: int | None = None,
    progress: bool = True,
) -> AuditResult:
    """Finds the labels that are probably wrong, and estimates their share.

    Args:
        data: A source for `load_dataset`, a `Dataset`, a data frame, or an array of features or
            images. By default the embedded MNIST sample. A test split is not audited.
        labels: One for each row, if `data` does not hold them, or the name of their column.
            None or NaN is no label. With `probabilities`, they need no `data`.
        label_column: The column or array of labels. By default `label`, `y` or `y_train`.
        id_column: The one that names the rows. By default `id`, or else their numbers.
        verified: Rows that a person has checked: columns `id`, `label` and optionally `sample`,
            which says `random` or `chosen`.
        probabilities: Your own model's, out of sample, in place of training: [N, K] in sorted
            class order, or a table headed by the class names.
        model: As for `run_sweep`.
        training: The recipe. By default its length suits the number of rows.
        folds: Each row is scored by models that trained on the other folds.
        seed: Sets the folds, the training and the random sample.
        out: A folder for the files. A second audit of the same data there trains nothing.
        save_corrected: Also write `corrected.csv` in `out` and, under `corrected/`, a copy of
            the data's own file in which only the labels differ.
        corrected_folder: Copy the image files into this new tree, by their corrected labels.
        corrections: Which labels those two change: `all` flagged ones, or only `verified` ones.
        save_model: Train a noise-robust model without the flagged rows, as `model.npz` in `out`.
        checkpoint_seconds: How often unfinished models are saved in `out`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.

    Returns:
        Every row with its suspicion, and the summary.

    Raises:
        InputError: If a setting, the data or the verified rows cannot be used.

    Example:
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
    if corrections == "verified" and verified is None:
        raise InputError("corrections is verified, but no verified rows are given.")
    if save_model and probabilities is not None:
        raise InputError("save_model needs a model to be trained. Leave out probabilities.")
    encoder = PIXELS if needs_pixels(model) or probabilities is not None else None
    dataset = _as_dataset(data, labels, label_column, id_column, encoder=encoder, progress=progress)
    dataset = _admit(dataset)
    if dataset.source.table:  # Several files show its cells, and it is read again only once.
        dataset = with_source(dataset, table=functools.cache(dataset.source.table))
    out = None if out is None else Path(out).expanduser()
    if tree := None if corrected_folder is None else Path(corrected_folder).expanduser():
        check_tree(tree, dataset, out)
    checked = NONE if verified is None else read_verified(verified, dataset)
    featureless = all((block == dataset.x[0]).all() for block in blocks(dataset.x))
    groups = np.arange(len(dataset.y)) if featureless else identical_rows(dataset.x)
    duplicates = compare(dataset, groups) if dataset.source.encoding else Duplicates.exact(groups)

    setup: dict[str, Any] = {"recipe": _RECIPE, "seed": seed, "data": _digest(dataset)}
    if probabilities is None:
        check_features(dataset)
        if featureless:
            raise InputError("The rows have no features that differ. Give some, or probabilities.")
        crossfit = CrossFit(dataset, duplicates.groups, model, training or Training(), folds, seed)
        setup |= crossfit.setup
        warnings = [column.warning for column in dataset.columns if column.warning]
    else:
        own = read_probabilities(probabilities, dataset)
        setup["model"] = f"probabilities {hashlib.sha256(own.tobytes()).hexdigest()[:16]}"
        warnings = list(cautions.about_probabilities(dataset, own))

    folder = None
    with contextlib.ExitStack() as stack:
        if out:
            config = {"dataset": dataset.name, "loaded_with": dataset.options, "setup": setup}
            config["environment"] = environment()
            folder = AuditFolder(
                out, config, [dataset.name, verified, probabilities], checkpoint_seconds
            )
            stack.enter_context(folder.open())
            stack.enter_context(folder.checkpoints.catching_signals())
            if verified is None and (count := folder.last_verified_rows()):
                warnings.append(
                    f"The last audit here had {count:,} verified rows, and this one has none. "
                    "Give verified again to use them."
                )
        trained = probabilities is None
        members = crossfit.train(wave_width, progress, folder) if trained else own[None]
        evidence = score_labels(members, dataset.y, noise_absorbed=not trained)
        check_row_numbers(dataset, evidence, checked)
        found = conclude(dataset, duplicates, evidence, checked, warnings, seed)
        if folder:
            write_audit(
                found, folder, found.result.corrected(corrections) if save_corrected else None
            )
            if save_model:
                crossfit.save_model(folder.path / MODEL, members, found, wave_width, progress)
    if tree:
        write_tree(tree, dataset, found.result.corrected(corrections))
    return dataclasses.replace(found.result, folder=out)


def _as_dataset(
    data: Any,
    labels: ArrayLike | None,
    label_column: str | None,
    id_column: str | None,
    **loading: Any,
) -> Dataset:
    if isinstance(labels, str):
        labels, label_column = None, labels
    if labels is None:
        if isinstance(data, Dataset) and not label_column and not id_column:
            return data
        if data is not None and not isinstance(data, str | os.PathLike | pd.DataFrame):
            raise InputError("An array needs its labels, and a Dataset takes no column names.")
        source = "mnist_sample" if data is None else data
        return load_dataset(source, label_column=label_column, id_column=id_column, **loading)
    if label_column or isinstance(data, str | os.PathLike | Dataset):
        raise InputError(
            "Give labels with an array or a data frame, and label_column without them."
        )
    y = np.atleast_1d(np.asarray(labels, object))
    if not isinstance(data, pd.DataFrame):
        if id_column:
            raise InputError("id_column needs a file or a data frame.")
        return Dataset.from_arrays(np.zeros(len(y)) if data is None else data, labels)
    if y.shape != (len(data),):
        raise InputError(f"labels has shape {y.shape}, for a data frame of {len(data)} rows.")
    return load_dataset(data.assign(label=y), label_column="label", id_column=id_column, **loading)


def _admit(data: Dataset) -> Dataset:
    """The training rows under their given labels, with only the classes that those have."""
    check_classes(data)
    present = [data.classes[k] for k in np.unique(data.y[data.y != UNLABELLED])]
    if len(data.y) * len(present) > MAX_CELLS:
        raise InputError(
            f"{data.name} has {len(data.y):,} rows of {len(present):,} classes. Their product is "
            f"past the limit of {MAX_CELLS:,}. Audit it in parts."
        )
    return relabel(dataclasses.replace(data, y_clean=None, y_test=None), present)


def _digest(data: Dataset) -> str:
    digest = hashlib.sha256(repr((data.classes, data.x.shape)).encode())
    for array in (data.x, data.y, pd.util.hash_array(data.ids)):
        for block in blocks(array):
            digest.update(block.data)
    return digest.hexdigest()[:16]
