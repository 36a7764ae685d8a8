"""Which columns of a table best tell two classes apart. A card shows those first.

The order is the same whichever of the two is the row's label, and whatever the row's cells are. So
it speaks for neither.
"""

import numpy as np
import pandas as pd

_GROUPS = 8  # A column's values are put into this many groups, and one more for all others.


class ColumnOrder:
    """How the values of each column are spread in each class."""

    def __init__(self, table: pd.DataFrame, labels: np.ndarray, class_count: int) -> None:
        """Counts the cells of `table` [N, C]. `labels` [N] has each row's class, or -1 for none."""
        # [K + 1, C, groups + 1]. The last class is that of the rows with no label.
        counts = np.zeros((class_count + 1, table.shape[1], _GROUPS + 1))
        for column, (_, cells) in enumerate(table.items()):
            groups = _value_groups(cells)
            np.add.at(counts[:, column], (labels, groups), 1)  # Each row adds 1 at (class, group).
        overall_shares = counts.sum(0) / len(table)  # [C, groups + 1], over all classes.
        class_sizes = counts.sum(-1, keepdims=True)
        # The share of each class's rows that falls in each group. Each class gets one imagined row,
        # spread as all rows are, so that a tiny class does not stand out by chance.
        self._shares = (counts + overall_shares) / (class_sizes + 1)

    def between(self, first: int, second: int) -> list[int]:
        """Returns the columns' numbers, starting with the one that best tells two classes apart.

        The measure is the total variation distance between the two classes' values in a column.
        """
        distances = abs(self._shares[first] - self._shares[second]).sum(-1)  # [C]
        return np.argsort(-distances, kind="stable").tolist()


def _value_groups(cells: pd.Series) -> np.ndarray:
    """Returns [N]: each cell's group, from 0 to `_GROUPS`.

    Numbers are grouped by their quantile, and the last group has the cells that are no number. In
    any other column each of the commonest values has a group, and the rest share the last.
    """
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    is_mostly_numbers = numbers.count() > cells.count() / 2
    if is_mostly_numbers and numbers.nunique() > _GROUPS:
        quantiles = numbers.rank(pct=True)  # Above 0, and up to 1.
        groups = np.ceil(quantiles * _GROUPS) - 1
        return groups.fillna(_GROUPS).to_numpy(int)
    texts = cells.astype("str").fillna("")
    commonest_first = texts.value_counts().index
    ranks = commonest_first.get_indexer(pd.Index(texts))  # 0 for the commonest value.
    return ranks.clip(max=_GROUPS)
