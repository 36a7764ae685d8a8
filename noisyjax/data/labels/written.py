"""Labels as the user's cells have them, kept so that corrections can be written alike."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.labels.columns import label_column
from noisyjax.tasks.base import Task
from noisyjax.tasks.cells import LabelCells


class WrittenLabels(NamedTuple):
    """The cells of N rows, and what a task has read in them beside the labels."""

    cells: pd.DataFrame  # One column, or one for each tag. Its index is the place in the source.
    is_odd: np.ndarray  # [N] bool: the cell is filled, but is no label.
    unknown: np.ndarray | None  # [N, outputs] bool: the parts that a label leaves open, if any.

    def take(self, places: np.ndarray) -> "WrittenLabels":
        """Returns the rows at these places of the source, numbered from 0."""
        rows = self.cells.index.get_indexer(places)
        return WrittenLabels(
            cells=self.cells.iloc[rows].reset_index(drop=True),
            is_odd=self.is_odd[rows],
            unknown=None if self.unknown is None else self.unknown[rows],
        )

    def changed(self, task: Task, labels: pd.Series, decided: np.ndarray) -> pd.DataFrame:
        """Returns the cells with new labels in some rows, each column in its own type.

        Args:
            task: It writes the cells.
            labels: The new labels, under the index of their rows. A missing one is no label.
            decided: For each of them, whether a person chose it.
        """
        rows = self.cells.index.get_indexer(labels.index)
        columns = tuple(label_column(cells) for _, cells in self.cells.items())
        old_cells = LabelCells("The labels", columns, ids=self.cells.index.to_numpy())
        new_labels = labels.to_numpy(object, na_value=None).tolist()
        new_rows = task.write(old_cells, rows, new_labels, decided)

        changed_columns = {}
        for place, (name, cells) in enumerate(self.cells.items()):
            values = cells.to_numpy(object, copy=True)
            # Unlike np.array, this leaves a cell that is a list whole.
            values[rows] = np.fromiter((row[place] for row in new_rows), object, len(rows))
            new_cells = pd.Series(values, index=cells.index, dtype=object)
            changed_columns[name] = _in_type_of(cells, new_cells)
        return pd.DataFrame(changed_columns)


def _in_type_of(old: pd.Series, new: pd.Series) -> pd.Series:
    """Returns the new cells in the old ones' type, or in a wider one if that cannot hold them."""
    if isinstance(old.dtype, pd.CategoricalDtype):
        return new.astype("category")
    if old.dtype.kind in "iub" and new.hasnans:  # Integers and booleans cannot be missing.
        return _nullable(new)
    if old.dtype.kind in "iu":  # Integers, signed or not.
        numbers = new.astype(float)
        numpy_type = old.dropna().to_numpy().dtype  # Pandas' own integer types have no `iinfo`.
        limits = np.iinfo(numpy_type)
        has_fractions = (numbers % 1 != 0).any()
        if has_fractions or not numbers.between(limits.min, limits.max).all():
            return _nullable(new)
    return new.astype(old.dtype)


def _nullable(cells: pd.Series) -> pd.Series:
    """Returns numbers or booleans in the type of pandas that holds them and a missing value."""
    converted = cells.convert_dtypes()
    # Pandas leaves integers, fractions and missing values as objects if they come together.
    return converted.astype("Float64") if converted.dtype == object else converted
