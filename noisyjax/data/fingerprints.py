"""Short hashes of rows' contents, by which a row is found again after its number has changed."""

import hashlib

import numpy as np
import pandas as pd

from noisyjax.data.columns import Cells
from noisyjax.data.dataset import Dataset
from noisyjax.data.streamed import on_demand, pick

FINGERPRINT = "fingerprint"  # The name of their column.


def is_numbered(data: Dataset) -> bool:
    """Whether the ids are only row numbers, which shift when a row is added or removed."""
    return data.ids.dtype != object


def fingerprints(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Text for each of these rows. It rests on the features, however a number is spelled."""
    if data.source.table is None or not len(rows):
        digests = [hashlib.sha256(x.tobytes()).hexdigest() for x in pick(on_demand(data.x), rows)]
    else:
        digests = [f"{value:016x}" for value in _of_cells(data, rows)]
    return np.array([f"r{digest[:12]}" for digest in digests], object)  # Never read as a number.


def _of_cells(data: Dataset, rows: np.ndarray) -> np.ndarray:
    assert data.source.table is not None
    table = data.source.table()
    cells, total = Cells(data.name, table), np.zeros(len(rows), np.uint64)
    for column in filter(lambda column: column.width, data.columns):
        some = table[column.name].iloc[data.origin[rows]]
        if column.use == "number":
            values = cells.numbers_like(column.name, some).astype(np.float32) + 0
        else:
            values = Cells(data.name, some.to_frame()).text(column.name).fillna("").to_numpy(object)
        total = total * np.uint64(31) + pd.util.hash_array(values, categorize=False)
    return total
