"""A user's arrays or frames as the inputs of a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.data.names import match_columns
from noisyjax.data.streamed import Stored, Streamed, blocks, converted, from_memmap
from noisyjax.errors import InputError
from noisyjax.memory import check_size

_MAX_CHANNELS = 4  # Of a picture. It tells [N, C, H, W] from [N, H, W, C].


def in_order(what: str, x: Any, names: Sequence[str]) -> Any:
    """Returns a data frame's columns of these names, in the order of `names`.

    An array is returned as it is. `what` is what messages call `x`.
    """
    if not names or not isinstance(x, pd.DataFrame):
        return x
    present = [str(column) for column in x.columns]
    if present == list(names):
        return x
    one_side_is_unnamed = _are_positions(names) or _are_positions(present)
    has_all_names = set(names).issubset(present)
    if one_side_is_unnamed and not has_all_names:
        return x  # Names cannot be matched with 0, 1, 2, so the columns go by their position.
    _check_distinct(what, names)
    _check_distinct(what, [column for column in present if column in names])
    with_text_names = x.set_axis(present, axis=1)
    return with_text_names[match_columns(what, present, names)]


def _are_positions(names: Sequence[str]) -> bool:
    """Tests whether the names are 0, 1, 2 and so on, as pandas calls columns that have none."""
    return list(names) == [str(place) for place in range(len(names))]


def _check_distinct(what: str, names: Sequence[str]) -> None:
    index = pd.Index(names)
    if index.has_duplicates:
        repeated = index[index.duplicated()]
        raise InputError(f"{what} cannot tell the columns {repeated[0]!r} apart.")


def as_inputs(what: str, values: ArrayLike | Streamed) -> Stored:
    """Checks rows, and returns them as [N, C] features or [N, H, W, C] images.

    One-byte integers stay as they are, and other numbers become float32.
    """
    x = _as_array(what, values)
    if x.dtype.kind not in "biuf":  # Booleans, signed and unsigned integers, and floats.
        raise InputError(f"{what} must hold numbers, not values of type {x.dtype}.")
    if not 1 <= x.ndim <= 4 or x.nbytes == 0:
        raise InputError(f"{what} has shape {x.shape}. It must hold rows of features or images.")
    is_one_byte = x.dtype in (np.uint8, np.int8)
    if isinstance(x, np.ndarray):
        bytes_per_value = 1 if is_one_byte else 4
        check_size(what, x.size * bytes_per_value, copies=0)  # It is in memory already.
    if x.dtype.kind == "f":
        _check_finite(what, x)
    if not is_one_byte:
        x = converted(x, lambda rows: rows.astype(np.float32, copy=False))

    # In [N, C, H, W], axis 1 is short enough for channels, and the last axis is too long.
    has_channels_first = x.ndim == 4 and x.shape[1] <= _MAX_CHANNELS < x.shape[3]
    if has_channels_first:
        return converted(x, lambda rows: np.moveaxis(rows, 1, 3))
    if x.ndim in (1, 3):  # A single feature or channel gets an axis of its own.
        return converted(x, lambda rows: rows[..., None])
    return x


def _as_array(what: str, values: Any) -> Stored:
    """Returns any container as an array, or as rows that stay on disk."""
    if hasattr(values, "toarray"):  # It is a sparse matrix.
        float32_bytes = 4 * values.shape[0] * values.shape[-1]
        check_size(f"{what}, as a dense array,", float32_bytes)
        return values.astype(np.float32).toarray()
    if isinstance(values, np.memmap):
        return from_memmap(values)
    if isinstance(values, Streamed):
        return values
    try:
        x = np.asarray(values)
        return x.astype(float) if x.dtype == object else x
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error


def _check_finite(what: str, x: Stored) -> None:
    """Refuses NaN, infinity, and numbers that float32 cannot hold."""
    first_row = 0
    for block in blocks(x):
        with np.errstate(over="ignore"):
            is_finite = np.isfinite(block.astype(np.float32, copy=False))
        if not is_finite.all():
            first_fault = is_finite.argmin()  # The first False, counted through the flat block.
            place = np.unravel_index(first_fault, block.shape)
            value = "NaN" if np.isnan(block[place]) else block[place]
            row = first_row + place[0]
            raise InputError(f"{what} has {value} in row {row}. Fill it in or drop the row.")
        first_row += len(block)
