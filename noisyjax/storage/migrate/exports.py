"""Tables of verified rows that came from an earlier release's review page or `to_verify.csv`.

These files belong to the user and have no version number, so they are known by what they hold.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

# A `made_for` cell of 0.3.0: a title, " #", the count of labels, and three hashes after hyphens.
# Today's cell also ends with the labels' version. `review/label_summary.py` explains the parts.
_UNVERSIONED = re.compile(
    r"(?P<text>.* #(?P<count>\d+)-[0-9a-f]{8}-[0-9a-f]{8}-(?P<sketch>[0-9a-f]{64}))-?", re.DOTALL
)
_VERSION_OF_OTHER_LABELS = "0" * 16
_LONG_AGO = "1970-01-01T00:00:00Z"
# A table's ids count as row numbers if enough of its labels agree with the data only when they are
# read so. That takes three lines, and five more for each line that agrees only by its id.
_FEWEST_FOR_NUMBERS = 3
_WEIGHT_FOR_IDS = 5


class UpgradedExport(NamedTuple):
    """A table of L verified rows as today's review page would export it."""

    cells: pd.DataFrame
    version_is_inferred: pd.Series  # [L] bool: `made_for` had no version, so it proves nothing.
    has_plain_numbers: bool  # Whether numbers ignore the data's form, as 0.125 for 12.5%.


def upgrade_export(
    cells: pd.DataFrame, *, label_count: int, sketch: str | None, version: str
) -> UpgradedExport:
    """Returns the table with what 0.3.0 left out: the labels' version, and the decisions' times.

    A line from that release is taken to be of today's labels if its count of labels and its
    sketch, a rough hash of them, are today's. It is dated long ago, so that any other decision on
    its row replaces it.

    Args:
        cells: The table as text. It has the columns `made_for` and `decided_at`.
        label_count: How many labels the data has today.
        sketch: Today's sketch of them, or None if the sketches need not be compared.
        version: Today's version of them.
    """
    upgraded = {}  # From each `made_for` of 0.3.0 to the same with a version.
    for made_for in cells["made_for"].dropna().unique():
        parts = _UNVERSIONED.fullmatch(made_for.strip())
        if parts is None:
            continue
        has_same_sketch = sketch is None or sketch == parts["sketch"]
        is_same = int(parts["count"]) == label_count and has_same_sketch
        inferred_version = version if is_same else _VERSION_OF_OTHER_LABELS
        upgraded[made_for] = f"{parts['text']}-{inferred_version}"

    is_old = cells["made_for"].isin(upgraded)
    if upgraded:
        cells = cells.assign(
            made_for=cells["made_for"].replace(upgraded),
            decided_at=cells["decided_at"].astype(object).mask(is_old, _LONG_AGO),
        )
    has_plain_numbers = bool(upgraded)  # Release 0.3.0 wrote 0.125 even if the data had 12.5%.
    return UpgradedExport(cells, version_is_inferred=is_old, has_plain_numbers=has_plain_numbers)


def ids_from_row_numbers(
    cells: pd.DataFrame, given_labels: pd.Series, row_numbers: np.ndarray
) -> pd.Series | None:
    """Returns today's id for each line, if the table's ids are row numbers. Otherwise None.

    Release 0.1.0 numbered the rows where today's takes a column such as PassengerId for the ids.

    Args:
        cells: The table as text. It has the columns `id` and `label`.
        given_labels: [N], the data's labels as text, indexed by today's ids.
        row_numbers: [N], each row's place in the data's file.
    """
    with_ids = cells.dropna(subset="id").set_index("id")
    checked_labels = with_ids["label"].fillna("")
    if not _are_row_numbers(checked_labels, given_labels, row_numbers):
        return None
    ids = given_labels.index.to_numpy(object)
    id_of_row_number = pd.Series(ids, index=row_numbers.astype(str))
    return cells["id"].map(id_of_row_number)


def _are_row_numbers(
    checked_labels: pd.Series, given_labels: pd.Series, row_numbers: np.ndarray
) -> bool:
    """Returns whether the index of `checked_labels` fits as row numbers, and not as ids."""
    # The data's row for each line, under either reading. It is -1 if no row matches.
    rows_by_id = given_labels.index.get_indexer(checked_labels.index)
    rows_by_number = pd.Index(row_numbers).astype("str").get_indexer(checked_labels.index)
    if (rows_by_number < 0).any():
        return False
    if (rows_by_id < 0).any():
        return True

    agrees_by_id = given_labels.to_numpy()[rows_by_id] == checked_labels.to_numpy()
    agrees_by_number = given_labels.to_numpy()[rows_by_number] == checked_labels.to_numpy()
    only_by_id = np.sum(agrees_by_id & ~agrees_by_number)
    only_by_number = np.sum(agrees_by_number & ~agrees_by_id)
    # Among checked suspects most labels are wrong, so the row numbers must agree far more often.
    return bool(only_by_number >= _FEWEST_FOR_NUMBERS + _WEIGHT_FOR_IDS * only_by_id)
