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
    """A data frame's columns of these names. Arrays, and unnamed columns, go by position."""
    if not names or not isinstance(x, pd.DataFrame):
        return x
    present = [*map(str, x.columns)]
    unnamed = any([*side] == [*map(str, range(len(side)))] for side in (names, present))
    if present == [*names] or (unnamed and not set(names) <= set(present)):
        return x
    for side in (pd.Index(names), pd.Index([key for key in present if key in names])):
        if side.has_duplicates:
            raise InputError(
                f"{what} cannot tell the columns {side[side.duplicated()][0]!r} apart."
            )
    return x.set_axis(present, axis=1)[match_columns(what, present, names)]


def as_inputs(what: str, values: ArrayLike | Streamed) -> Stored:
    """One-byte integers stay as they are, and other numbers become float32."""
    if hasattr(values, "toarray"):
        values = _from_sparse(what, values)
    x = from_memmap(values) if isinstance(values, np.memmap) else values
    if not isinstance(x, Streamed):
        try:
            x = np.asarray(x)
            x = x.astype(float) if x.dtype == object else x
        except (TypeError, ValueError) as error:
            raise InputError(f"{what} must be an array of numbers: {error}") from error
    if x.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold numbers, not values of type {x.dtype}.")
    if not 1 <= x.ndim <= 4 or x.nbytes == 0:
        raise InputError(f"{what} has shape {x.shape}. It must hold rows of features or images.")
    compact = x.dtype in (np.uint8, np.int8)
    if isinstance(x, np.ndarray):
        check_size(what, x.size * (1 if compact else 4), copies=0)  # It is in memory already.
    if x.dtype.kind == "f":
        _check_finite(what, x)
    if not compact:
        x = converted(x, lambda rows: rows.astype(np.float32, copy=False))
    if x.ndim == 4 and x.shape[1] <= _MAX_CHANNELS < x.shape[3]:
        return converted(x, lambda rows: np.moveaxis(rows, 1, 3))
    return converted(x, lambda rows: rows[..., None]) if x.ndim in (1, 3) else x


def _from_sparse(what: str, matrix: Any) -> Stored:
    check_size(f"{what}, as a dense array,", 4 * matrix.shape[0] * matrix.shape[-1])
    return matrix.astype(np.float32).toarray()


def _check_finite(what: str, x: Stored) -> None:
    first = 0
    for block in blocks(x):
        with np.errstate(over="ignore"):
            finite = np.isfinite(block.astype(np.float32, copy=False))
        if not finite.all():
            place = np.unravel_index(finite.argmin(), block.shape)
            value = "NaN" if np.isnan(block[place]) else block[place]
            row = first + place[0]
            raise InputError(f"{what} has {value} in row {row}. Fill it in or drop the row.")
        first += len(block)
