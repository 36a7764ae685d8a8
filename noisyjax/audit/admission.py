"""From what a user hands `run_audit` to the data that it audits."""

import dataclasses
import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from noisyjax.audit.duplicates import Duplicates, find_near_copies
from noisyjax.audit.votes import RowVotes, settle_votes
from noisyjax.core.counts import MAX_MATRIX_CLASSES
from noisyjax.data.dataset import (
    Dataset,
    check_variety,
    with_label_source,
    with_row_names,
    with_source,
    with_task,
)
from noisyjax.data.formats.frames import as_pandas
from noisyjax.data.groups import identical_rows
from noisyjax.data.labels.columns import as_frame
from noisyjax.data.labels.vote_table import read_votes
from noisyjax.data.labels.votes import with_votes
from noisyjax.data.load import LoadOptions, load, load_votes
from noisyjax.data.provenance import FrameTable
from noisyjax.data.streamed import blocks
from noisyjax.errors import InputError, listing
from noisyjax.review.label_summary import ReviewedData
from noisyjax.tasks import task_named

MAX_CELLS = 2**27  # Rows x outputs.
_WIDEST_SPARSE = 1024  # The networks get a summary of a wider sparse matrix,
_COMPONENTS = 256  # in so many dimensions.
_OPTIONS_FOR_ARRAYS = ("encoder", "for_finetune", "progress", "votes", "task")


class AuditedData(NamedTuple):
    """What is known of the data before any model has seen it."""

    data: Dataset
    training_data: Dataset  # The same rows, under the labels to train on: any votes' consensus.
    votes: RowVotes | None
    duplicates: Duplicates
    reviewed: ReviewedData  # The same data, with what ties a person's decisions to its rows.


def as_dataset(data: Any, labels: Any, options: LoadOptions) -> Dataset:
    """Returns the arguments `data` and `labels` of `run_audit` as a `Dataset`."""
    data = as_pandas(data)
    labels = as_pandas(labels)
    if isinstance(labels, str):
        options = dataclasses.replace(options, label_column=labels)
        labels = None

    if data is None and labels is None:
        return load("mnist_sample", options) if options.votes is None else load_votes(options)
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        if labels is None:
            return load(data, options)
        if options.label_column or not isinstance(data, pd.DataFrame):
            raise InputError(
                "Give labels with an array or a data frame, and label_column without them."
            )
        table, label_columns = _with_label_columns(data, labels)
        return load(table, dataclasses.replace(options, label_column=label_columns))

    _refuse_options_for_tables(options)
    if isinstance(data, Dataset):
        if labels is not None:
            raise InputError("Give labels with an array or a data frame. A Dataset has its own.")
        dataset = data if options.task is None else _with_named_task(data, options.task)
    else:
        dataset = _from_arrays(data, labels, options)
    if options.votes is None:
        return dataset
    return with_votes(dataset, read_votes(options.votes), options.task)


def _with_label_columns(features: pd.DataFrame, labels: Any) -> tuple[pd.DataFrame, list[str]]:
    """Returns one table of the features and their labels, and the names of the labels' columns."""
    cells = as_frame(labels)  # One column, or one for each tag. It is None for any other shape.
    if cells is None or len(cells) != len(features):
        shown_labels = labels if cells is None else cells.squeeze(axis=1)  # One column is [N].
        shape = np.shape(shown_labels)
        raise InputError(f"labels has shape {shape}, for a data frame of {len(features)} rows.")
    if cells.shape[1] == 1:
        cells = cells.set_axis(["label"], axis=1)

    # The labels overwrite a column called label. Any other feature that shares its name with one
    # of their columns gets a prefix, and so is kept.
    clashes = [name for name in features.columns if str(name) in cells.columns and name != "label"]
    table = features.rename(columns={name: f"x{name}" for name in clashes})
    label_columns = {name: cells[name].array for name in cells}  # Arrays ignore the index.
    return table.assign(**label_columns), list(label_columns)


def _refuse_options_for_tables(options: LoadOptions) -> None:
    """Refuses any option, such as `id_column`, that means nothing for an array or a `Dataset`."""
    unusable = []
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        is_unset = value is None or np.size(value) == 0
        is_default_text = isinstance(value, str) and value == field.default  # As split="train".
        is_given = not (is_unset or is_default_text)
        if is_given and field.name not in _OPTIONS_FOR_ARRAYS:
            unusable.append(field.name)
    if unusable:
        raise InputError(f"{listing(unusable)} needs a file or a data frame.")


def _with_named_task(data: Dataset, task_name: str) -> Dataset:
    """Marks a data set's task as certain, now that the user has named it.

    Another task is refused, since a `Dataset` cannot read its labels anew.
    """
    if task_named(task_name).name != data.task.name:
        raise InputError(
            f"{data.name} was loaded for another task. Give load_dataset task={task_name!r}."
        )
    return with_label_source(data, is_ambiguous=False)


def _from_arrays(x: Any, labels: Any, options: LoadOptions) -> Dataset:
    """Makes a data set of features, labels or both."""
    if labels is None and options.votes is None:
        raise InputError("An array needs its labels.")
    sparse = None
    if x is None:
        cells = as_frame(labels)  # It is None for labels of a wrong shape, which are refused below.
        row_count = 1 if cells is None else len(cells)
        x = np.zeros(row_count)  # A constant stands in for the features.
    elif _needs_summary(x):
        sparse = scipy.sparse.csr_matrix(x, dtype=np.float32)
        x = _dense_summary(sparse)

    if labels is None:
        placeholder_labels = np.zeros(np.shape(x)[0], int)  # The votes replace them.
        data = Dataset.from_arrays(x, placeholder_labels)
    else:
        data = Dataset.from_arrays(x, labels, task=options.task)
    if labels is not None and options.votes is not None:
        # The votes' majority would replace labels that have no column name, so they are given one.
        data = with_label_source(data, column="y")
    if isinstance(labels, pd.Series | pd.DataFrame):
        data = with_row_names(data, frame_index=labels.index)
    return with_source(data, sparse=sparse)


def _needs_summary(x: Any) -> bool:
    """Tests whether `x` is a sparse matrix that is too wide for networks, and can be reduced."""
    if not scipy.sparse.issparse(x):
        return False
    return min(x.shape) > _COMPONENTS and x.shape[1] > _WIDEST_SPARSE


def _dense_summary(sparse: Any) -> np.ndarray:
    """Returns a few dense features that sum up a wide sparse matrix, by a truncated SVD."""
    from sklearn.decomposition import TruncatedSVD  # It is slow to import.

    if not np.isfinite(sparse.data).all():
        raise InputError("The sparse matrix holds NaN or infinity. Fill in those cells.")
    return TruncatedSVD(_COMPONENTS, random_state=0).fit_transform(sparse)


def admit(data: Dataset) -> AuditedData:
    """Checks that the training rows can be audited, settles any votes, and finds the copies."""
    check_variety(data)
    # An audit judges the training labels alone, with no help from true labels or test labels.
    data = dataclasses.replace(data, y_clean=None, y_test=None)
    used_codes = np.unique(data.y)
    used_labels = set(data.names(used_codes))
    votes = data.source.labels.votes
    if votes is not None:
        used_labels.update(votes.classes)
    data = with_task(data, data.task.without_unused_outputs(used_labels))
    _check_size(data)
    if data.source.table is not None:  # Several steps need the cells, so they are read just once.
        data = with_source(data, table=FrameTable(data.source.table.read()))

    training_data = data
    row_votes = None
    if votes is not None:
        data, training_data, row_votes = settle_votes(data, votes)
    return AuditedData(
        data=data,
        training_data=training_data,
        votes=row_votes,
        duplicates=_find_duplicates(data),
        reviewed=ReviewedData.of(data),
    )


def _check_size(data: Dataset) -> None:
    """Refuses data that has too many classes or tags, in all or for its number of rows."""
    outputs = f"{data.outputs:,} {data.task.name}"  # Such as "1,200 classes" or "80 tags".
    if data.outputs > MAX_MATRIX_CLASSES:
        raise InputError(
            f"{data.name} has {outputs}, past the audit's limit of {MAX_MATRIX_CLASSES:,}."
        )
    if len(data.y) * data.outputs > MAX_CELLS:
        raise InputError(
            f"{data.name} has {len(data.y):,} rows of {outputs}. Their product is past the limit "
            f"of {MAX_CELLS:,}. Audit it in parts."
        )


def _find_duplicates(data: Dataset) -> Duplicates:
    if is_featureless(data):  # Such rows are all alike, but are not copies of each other.
        group_of_row = np.arange(len(data.y))
    else:
        group_of_row = identical_rows(data.x)
    if data.source.image_encoding:
        return find_near_copies(data, group_of_row)
    return Duplicates.exact(group_of_row)


def is_featureless(data: Dataset) -> bool:
    """Tests whether all rows have the same inputs."""
    return all((block == data.x[0]).all() for block in blocks(data.x))
