"""From labels in a frame, an array or a list to the plain `LabelCells` that a task reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.numbers import stands_for_missing, to_numbers
from noisyjax.errors import InputError
from noisyjax.tasks.cells import LabelCells, LabelColumn, Storage, is_list

_TICKS = (-1, 0, 1)  # What an array with a column for each tag may hold.


def cells_of_table(
    what: str, table: pd.DataFrame, names: Sequence[str], ids: np.ndarray
) -> LabelCells:
    """Returns the labels that these columns of a table hold."""
    columns = tuple(label_column(table[name]) for name in names)
    decimal_marks: set[str] = set()
    if any("." in text or "," in text for text in columns[0].texts):
        # The other columns may show whether a label such as 1,234 has a decimal comma.
        decimal_marks = Cells(name="", frame=table).decimal_marks
    return LabelCells(what, columns, ids, in_table=True, table_decimal_marks=decimal_marks)


def cells_of_array(what: str, labels: Any, rows: int) -> tuple[pd.DataFrame, LabelCells]:
    """Returns the labels of so many rows, from any container: as a frame, and as plain values."""
    frame = as_frame(labels)
    if frame is None:
        shape = np.shape(labels)
        if shape == (0,):
            raise InputError(f"{what} has 0 labels for {rows} rows.")
        raise InputError(f"{what} has shape {shape}. It must hold one label for each row.")
    if len(frame) != rows:
        raise InputError(f"{what} has {len(frame)} labels for {rows} rows.")

    if frame.shape[1] > 1:
        columns = tuple(label_column(cells) for _, cells in frame.items())
    else:
        only_column = label_column(frame.iloc[:, 0], _as_given(labels, rows))
        columns = (only_column,)
    return frame, LabelCells(what, columns, ids=np.arange(rows))


def as_frame(labels: Any) -> pd.DataFrame | None:
    """Returns labels as a frame with one column, or one for each tag. Other shapes give None."""
    if isinstance(labels, list | tuple) and _holds_lists_as_cells(labels):
        labels = np.fromiter(labels, object, len(labels))  # [N], in which each list stays whole.
    is_frame = isinstance(labels, pd.DataFrame)
    is_pandas_column = isinstance(labels, pd.Series | pd.api.extensions.ExtensionArray)
    if not is_frame and not is_pandas_column:
        is_sparse = hasattr(labels, "toarray")
        labels = labels.toarray() if is_sparse else np.asarray(labels)
        if labels.ndim not in (1, 2) or labels.size == 0:
            return None
        if labels.dtype.kind in "SV":  # pandas holds bytes only as objects.
            labels = labels.astype(object)
    frame = pd.DataFrame(labels).reset_index(drop=True).rename(columns=str)
    is_wide_array = frame.shape[1] > 1 and not is_frame
    if is_wide_array and not frame.isin(_TICKS).all(axis=None):
        return None
    return frame


def _holds_lists_as_cells(labels: list | tuple) -> bool:
    """Tests whether there are inner lists, and each is one row's label, such as its set of tags.

    Inner lists are taken so unless they form an array: a column [N, 1], or ticks [N, K].
    """
    if not any(is_list(label) for label in labels):
        return False
    if not all(is_list(label) for label in labels):  # Lists among other labels form no array.
        return True
    lengths = {len(label) for label in labels}
    if len(lengths) > 1:  # Nor do lists of different lengths.
        return True
    if lengths == {1}:  # It is a column, [N, 1].
        return False
    is_array_of_ticks = np.isin(np.array(labels), _TICKS).all()  # Such as [[0, 1], [1, 1]].
    return not is_array_of_ticks


def _as_given(labels: Any, rows: int) -> np.ndarray | None:
    """Returns [N]: one column of labels in their own types, which a frame may have changed.

    It returns None if NumPy does not find one value for each row, as with equally long lists.
    """
    dtype = object if isinstance(labels, list | tuple) else None
    values = np.asarray(labels, dtype)
    return values.reshape(-1) if values.size == rows else None


def label_column(cells: pd.Series, values: np.ndarray | None = None) -> LabelColumn:
    """Returns a column as its distinct cells, and a code for each row.

    `values` [N] are the labels as the user gave them, if a frame may have changed their types.
    """
    codes = _distinct_codes(cells, values)
    _, first_rows = np.unique(codes, return_index=True)
    distinct = cells.iloc[first_rows].reset_index(drop=True)
    stored = distinct.to_numpy(object) if values is None else values[first_rows]
    is_missing = pd.isna(stored)

    storage = _storage(distinct)
    # Of Python objects, only bytes have the storage OTHER.
    holds_bytes = storage == Storage.OTHER and distinct.dtype == object
    if holds_bytes:
        distinct = distinct.map(lambda cell: cell.decode(errors="replace"), na_action="ignore")
    text = as_text(distinct)
    is_blank = stands_for_missing(text).to_numpy(bool)

    # `numbers` has each cell's value, or NaN if it is no number. A float32 is read from its text,
    # so that 0.1 does not become 0.10000000149.
    is_float32 = str(distinct.dtype).lower() == "float32"
    if pd.api.types.is_numeric_dtype(distinct) and not is_float32:
        numbers = distinct.to_numpy(np.float64, na_value=np.nan)
        sort_keys = numbers
    else:
        numbers = np.full(len(text), np.nan)
        numbers[~is_blank] = to_numbers(text[~is_blank], marks=set())
        sort_keys = numbers.copy()
        if text.str.contains(",").any():  # For sorting, a comma is by default a decimal mark.
            sort_keys[~is_blank] = to_numbers(text[~is_blank], marks={","})

    smallest_signed_type = np.min_scalar_type(-len(distinct))  # The minus makes it signed.
    return LabelColumn(
        name=str(cells.name),
        storage=storage,
        codes=codes.astype(smallest_signed_type),
        cells=[None if missing else cell for cell, missing in zip(stored, is_missing, strict=True)],
        texts=text.fillna("").tolist(),
        is_blank=is_blank,
        numbers=numbers,
        sort_keys=sort_keys,
    )


def _distinct_codes(cells: pd.Series, values: np.ndarray | None) -> np.ndarray:
    """Numbers the distinct cells in the order of their first rows. A missing cell is one too."""
    holds_objects = cells.dtype == object or (values is not None and values.dtype == object)
    if not holds_objects:
        codes, _ = pd.factorize(cells, use_na_sentinel=False)
        return codes

    # Two Python objects are one cell only if both their texts and their values are equal. So 1
    # differs from True, which has its value, and from "1", which has its text.
    text_codes, _ = pd.factorize(as_text(cells), use_na_sentinel=False)
    try:
        value_codes, _ = pd.factorize(cells if values is None else values, use_na_sentinel=False)
    except TypeError:  # Lists cannot be hashed.
        return text_codes
    pair_codes = text_codes * len(cells) + value_codes  # Equal only where both codes are.
    codes, _ = pd.factorize(pair_codes)
    return codes


def _storage(cells: pd.Series) -> Storage:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Storage.CATEGORIES
    if cells.dtype.kind == "b":
        return Storage.BOOLEANS
    if pd.api.types.is_numeric_dtype(cells):
        return Storage.NUMBERS
    may_be_text = cells.dtype.kind in "OU"  # Python objects, or Unicode.
    if may_be_text and pd.api.types.infer_dtype(cells) != "bytes":
        return Storage.TEXT
    return Storage.OTHER
