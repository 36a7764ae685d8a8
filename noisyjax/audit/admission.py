"""From what a user hands `run_audit` to the `Dataset` that it audits."""

import dataclasses
import hashlib
import inspect
import os
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from noisyjax.core.counts import MAX_MATRIX_CLASSES
from noisyjax.data.dataset import Dataset, check_classes, relabel, with_source
from noisyjax.data.formats.frames import as_pandas
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.votes import read_votes, with_votes
from noisyjax.data.load import load_dataset
from noisyjax.data.streamed import blocks
from noisyjax.errors import InputError, listing

MAX_CELLS = 2**27  # Rows x classes.
_WIDEST_SPARSE, _COMPONENTS = 1024, 256


def as_dataset(data: Any, labels: ArrayLike | None, **options: Any) -> Dataset:
    """`options` are those of `load_dataset`."""
    inspect.signature(load_dataset).bind(data, **options)  # Refuses an unknown keyword.
    data, labels, votes = as_pandas(data), as_pandas(labels), options.get("votes")
    if isinstance(labels, str):
        labels, options["label_column"] = None, labels
    named = [
        k
        for k, names in options.items()
        if k not in ("encoder", "progress", "votes") and names is not None and np.size(names)
    ]
    if data is None and labels is None and votes is not None:
        table = read_votes(votes)
        found = load_dataset(table[["id"]].drop_duplicates(ignore_index=True), **options)
        return with_source(dataclasses.replace(found, name=table.attrs["name"]), index=None)
    if isinstance(data, str | os.PathLike | pd.DataFrame) or (data is None and labels is None):
        if labels is None:
            return load_dataset("mnist_sample" if data is None else data, **options)
        if options.get("label_column") or not isinstance(data, pd.DataFrame):
            raise InputError(
                "Give labels with an array or a data frame, and label_column without them."
            )
        if (y := np.atleast_1d(np.asarray(labels, object))).shape != (len(data),):
            raise InputError(f"labels has shape {y.shape}, for a data frame of {len(data)} rows.")
        options["label_column"] = "label"
        return load_dataset(data.assign(label=y), **options)
    if named:
        raise InputError(f"{listing(named)} needs a file or a data frame.")
    if isinstance(data, Dataset):
        if labels is not None:
            raise InputError("Give labels with an array or a data frame. A Dataset has its own.")
        return data if votes is None else with_votes(data, read_votes(votes))
    if labels is None and votes is None:
        raise InputError("An array needs its labels.")
    found = _from_arrays(data, np.zeros(np.shape(data)[0], int) if labels is None else labels)
    if votes is None:
        return found
    return with_votes(
        with_source(found, label_column=None if labels is None else "y"), read_votes(votes)
    )


def _from_arrays(x: Any, labels: ArrayLike) -> Dataset:
    sparse = None
    if x is None:
        x = np.zeros(len(np.atleast_1d(np.asarray(labels, object))))
    elif scipy.sparse.issparse(x) and min(x.shape) > _COMPONENTS and x.shape[1] > _WIDEST_SPARSE:
        from sklearn.decomposition import TruncatedSVD  # It is slow to import.

        sparse = scipy.sparse.csr_matrix(x, dtype=np.float32)
        if not np.isfinite(sparse.data).all():
            raise InputError("The sparse matrix holds NaN or infinity. Fill in those cells.")
        x = TruncatedSVD(_COMPONENTS, random_state=0).fit_transform(sparse)
    index = labels.index if isinstance(labels, pd.Series) else None
    return with_source(Dataset.from_arrays(x, labels), sparse=sparse, index=index)


def admit(data: Dataset) -> Dataset:
    """The training rows under their given labels, with only the classes that those have."""
    check_classes(data)
    present = {data.classes[k] for k in np.unique(data.y[data.y != UNLABELLED])}
    present |= set(data.source.votes.classes if data.source.votes else ())
    if len(present) > MAX_MATRIX_CLASSES:
        raise InputError(
            f"{data.name} has {len(present):,} classes, past the audit's limit of "
            f"{MAX_MATRIX_CLASSES:,}."
        )
    if len(data.y) * len(present) > MAX_CELLS:
        raise InputError(
            f"{data.name} has {len(data.y):,} rows of {len(present):,} classes. Their product is "
            f"past the limit of {MAX_CELLS:,}. Audit it in parts."
        )
    classes = [name for name in data.classes if name in present]
    return relabel(dataclasses.replace(data, y_clean=None, y_test=None), classes)


def digest(data: Dataset) -> str:
    """A hash of all that the models train on, and of the ids."""
    found = hashlib.sha256(repr((data.classes, data.x.shape)).encode())
    for array in (data.x, data.y, pd.util.hash_array(data.ids)):
        for block in blocks(array):
            found.update(block.data)
    return found.hexdigest()[:16]
