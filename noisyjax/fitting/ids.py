"""Preparing the rows for a module that looks its inputs up as ids, as an embedding does.

Ids must reach the module unscaled, as the whole numbers that they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from absl import logging

from noisyjax.core.inputs import UNBOUNDED, Inputs
from noisyjax.data.dataset import Dataset
from noisyjax.data.scaling import input_scaling
from noisyjax.data.streamed import Stored, blocks
from noisyjax.data.tables.unscaled import input_columns, unscaled
from noisyjax.errors import InputError, listing
from noisyjax.models.lookups import Lookups
from noisyjax.models.network import Network
from noisyjax.models.wrapping import Model, lookups_of

_ID_LIMIT = 2**24  # float32 holds every whole number up to it.
_FAR_FROM_SCALED = 100  # An unscaled measurement above this gets a warning.


class Ids(NamedTuple):
    """Data whose rows reach the module as they are. Arrays are over the C columns."""

    data: Dataset
    looked_up: np.ndarray  # bool: the columns that the module looks up.
    whole: np.ndarray  # bool: the columns of whole numbers, which may be masks or lengths too.
    highest: np.ndarray  # Each column's largest value.

    def inputs(self, standardise: bool) -> Inputs:
        """Returns the rows with a scaling that standardises only the columns with fractions.

        A column of whole numbers may hold ids, so it is left as it is.
        """
        centre = np.zeros(len(self.whole), np.float32)
        spread = np.ones(len(self.whole), np.float32)
        if standardise and not self.whole.all():
            means, deviations, _ = input_scaling(self.data.x, standardise=True)
            centre = np.where(self.whole, centre, means)
            spread = np.where(self.whole, spread, deviations)
        return Inputs(self.data.x, centre, spread, UNBOUNDED)


def find_ids(model: Model, data: Dataset) -> Ids | None:
    """Returns the data as ids, or None if the model reads it as numbers. Refuses invalid ids."""
    lookups = _lookups(model, data)
    if lookups is None:
        return None
    try:
        ids = _checked(lookups, unscaled(data) if data.columns else data)
    except InputError:
        # Some value is no id. That is no fault if the module rescales before it looks up, as in
        # `(x / 10).astype(int)`. It then takes measurements, and sorts them into bins.
        if lookups.rescaled:
            return None
        raise
    _warn_of_large_numbers(ids)
    return ids


def check_ids(what: str, x: Stored, looked_up: np.ndarray, names: Sequence[str]) -> None:
    """Refuses a value that is no id, in the columns that the mask `looked_up` [C] selects.

    The message calls the data `what`, and a column by its entry in `names` or else by its number.
    """

    def refuse_first(values: np.ndarray, *, is_faulty: np.ndarray, fault: str) -> None:
        faulty_cells = np.argwhere(is_faulty & looked_up)
        if len(faulty_cells):
            row, column = faulty_cells[0]
            raise InputError(
                f"The model looks up column {_named(column, names)} of {what} as ids, but "
                f"{values[row, column]:.8g} {fault}."
            )

    for block in blocks(x):
        values = block.reshape(-1, block.shape[-1]).astype(np.float32, copy=False)
        refuse_first(
            values,
            is_faulty=values % 1 != 0,
            fault="is no whole number. If that column holds a measurement, let the module cast "
            "only the others, as in x[:, :2].astype(int)",
        )
        refuse_first(
            values,
            is_faulty=abs(values) >= _ID_LIMIT,
            fault=f"is past the limit of {_ID_LIMIT - 1:,}. Number the ids from 0, or take their "
            "remainder beforehand",
        )


def check_vocabulary(network: Network, inputs: Inputs, ids: Ids) -> None:
    """Refuses an id past the end of the embedding, by trying the network on the highest ids.

    Looking up such an id gives NaN, which in training would be mistaken for divergence.
    """
    first_row = inputs.x[0].astype(np.float32)
    with_highest_ids = np.where(ids.looked_up, ids.highest, first_row)
    rows = np.stack([first_row, with_highest_ids])

    def logits_of(rows: jax.Array) -> jax.Array:
        x = inputs.scaled(rows)
        variables = network.init(jax.random.key(0), x)
        logits, _ = network.apply(variables, x, None)
        return logits

    logits = jax.jit(logits_of)(rows)
    if not np.isfinite(logits).all():
        raise InputError(
            f"The model gives NaN for the ids of {ids.data.name}, which go up to "
            f"{ids.highest[ids.looked_up].max():.0f}. Give its embedding a row for each id."
        )


def _lookups(model: Model, data: Dataset) -> Lookups | None:
    """Returns how the model looks up the data's rows, or None if it does not.

    A module for a table's ids may accept only rows with one value for each column, and not the
    wider rows of features that are made from them. So the narrower shape is tried first.

    A module that rescales an image's pixels and then looks them up does not count. It sorts
    measurements into bins.
    """
    shapes = [data.x.shape[1:]]
    if data.columns:
        one_value_per_column = (len(input_columns(data)),)
        shapes.insert(0, one_value_per_column)
    for shape in dict.fromkeys(shapes):  # Each distinct shape, in order.
        lookups = lookups_of(model, shape, data.outputs)
        if lookups is None:
            continue
        is_image = len(shape) == 3
        sorts_pixels_into_bins = lookups.rescaled and is_image
        if not sorts_pixels_into_bins:
            return lookups
    return None


def _checked(lookups: Lookups, data: Dataset) -> Ids:
    """Finds which columns the module looks up, and refuses any value there that is no id."""
    splits = [x for x in (data.x, data.x_test) if x is not None]
    width = data.x.shape[-1]
    lowest = np.full(width, np.inf, np.float32)
    highest = np.full(width, -np.inf, np.float32)
    whole = np.ones(width, bool)
    for x in splits:
        for block in blocks(x):
            values = block.reshape(-1, width)
            lowest = np.minimum(lowest, values.min(0))
            highest = np.maximum(highest, values.max(0))
            whole &= (values % 1 == 0).all(0)
    # The columns are found by changing one row's values. If the module masks that whole row, no
    # change shows. Every column is then taken to hold ids.
    first_row = data.x[0].astype(np.float32)
    looked_up = lookups.looked_up_columns(first_row, lowest, highest)
    if not looked_up.any():
        looked_up = np.ones(width, bool)
    for x in splits:
        check_ids(data.name, x, looked_up, data.feature_names)
    return Ids(data, looked_up, whole, highest)


def _warn_of_large_numbers(ids: Ids) -> None:
    may_be_measurement = ids.whole & ~ids.looked_up
    large = np.flatnonzero(may_be_measurement & (ids.highest > _FAR_FROM_SCALED))
    if len(large):
        logging.warning(
            "The model takes ids, so it gets whole numbers unscaled. It does not look up column "
            "%s, with values of up to %g. If those are measurements, scale them yourself.",
            listing(_named(column, ids.data.feature_names) for column in large.tolist()),
            ids.highest[large].max(),
        )


def _named(column: int, names: Sequence[str]) -> str:
    return repr(names[column]) if names else str(column)
