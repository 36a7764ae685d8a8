"""Which of a row's cells speak most against its label."""

import numpy as np
import pandas as pd

_BINS = 8


def against_label(
    table: pd.DataFrame, y: np.ndarray, shown: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    """[shown, columns]: the log of how much commoner each cell is in the rival class than its own.

    `y` has a class for each row of the table, or -1. Numbers count by their quantile.
    """
    found = []
    classes = max(y.max(), rivals.max()) + 2  # The last is for no label.
    for _, cells in table.items():
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        if numbers.nunique() > _BINS and numbers.count() > cells.count() / 2:
            cells = (numbers.rank(pct=True) * _BINS).apply(np.ceil)
        codes, values = pd.factorize(cells.astype("str"), use_na_sentinel=False)
        pairs = pd.Series(y % classes * len(values) + codes).value_counts()
        sizes, shares = np.bincount(y % classes, None, classes), []
        for own, k in ((0, rivals), (1, y[shown] % classes)):  # A row does not vouch for itself.
            count = pairs.reindex(k * len(values) + codes[shown], fill_value=0).to_numpy()
            overall = np.bincount(codes)[codes[shown]] / len(codes)
            shares.append((count - own + overall) / (sizes[k] - own + 1))
        found.append(np.log(shares[0] / shares[1]))
    return np.transpose(found)
