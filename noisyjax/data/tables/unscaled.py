"""A table's cells as they are, unscaled, for a model that looks its inputs up as ids."""

import dataclasses

import numpy as np

from noisyjax.data.dataset import Dataset
from noisyjax.data.input_arrays import as_inputs
from noisyjax.data.tables.cells import Cells
from noisyjax.data.tables.roles import BARRED, Role
from noisyjax.errors import InputError


def input_columns(data: Dataset) -> list[str]:
    """Returns the columns a model may see, in order. A constant one stays: it may be padding."""
    return [column.name for column in data.columns if column.role not in BARRED]


def unscaled(data: Dataset) -> Dataset:
    """Returns the data as if its input columns had been given as a frame of numbers."""
    for column in data.columns:
        if column.role not in (*BARRED, Role.NUMBER, Role.CONSTANT):
            what = "numbers the rows" if column.role == Role.ROW_NUMBER else "is no plain number"
            raise InputError(
                f"The model looks its inputs up as ids, but column {column.name!r} of {data.name} "
                f"{what}. Name it in ignore_columns, or give the ids as a padded array."
            )
    assert data.source.table is not None
    names = input_columns(data)
    cells = Cells(data.name, data.source.table.read()[names])
    numbers = np.column_stack([cells.clear_numbers(name) for name in names])

    def inputs(places: np.ndarray) -> np.ndarray:
        """Returns the numbers in these rows of the table, and refuses a missing one."""
        x = numbers[places]
        if np.isnan(x).any():
            row, column = np.argwhere(np.isnan(x))[0]  # The first missing cell.
            raise InputError(
                f"The model looks its inputs up as ids, but column {names[column]!r} of "
                f"{data.name} has no number in row {places[row]}. Fill it in, for example with the "
                "padding id."
            )
        return as_inputs(data.name, x)[:]  # The slice only narrows the type to an array.

    return dataclasses.replace(
        data,
        x=inputs(data.origin),
        x_test=None if data.test_origin is None else inputs(data.test_origin),
        columns=(),
        feature_names=tuple(names),
    )
