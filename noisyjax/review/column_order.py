"""Measuring how strongly each cell of a suspect row speaks against its label.

The review page shows the strongest cells first.
"""

import numpy as np
import pandas as pd

_QUANTILES = 8  # A column of numbers is cut into this many groups of equal size.


def log_ratios_for_suggestion(
    table: pd.DataFrame, labels: np.ndarray, rows: np.ndarray, suggestions: np.ndarray
) -> np.ndarray:
    """Returns log(P(cell | suggested class) / P(cell | given class)) for each cell of `rows`.

    Args:
        table: [N, C], the cells from which the frequencies are counted.
        labels: [N], the given class of each row, or -1 for none.
        rows: [R], the places in `table` of the rows to measure.
        suggestions: [R], the suggested class of each of those.

    Returns:
        [R, C]. A high value marks a cell that is more typical of the suggested class.
    """
    no_label = max(labels.max(), suggestions.max()) + 1  # Unlabelled rows form one more class.
    labels = np.where(labels < 0, no_label, labels).astype(np.int64)
    class_sizes = np.bincount(labels, minlength=no_label + 1)
    given_classes = labels[rows]

    log_ratios = []
    for _, cells in table.items():
        values = _value_codes(cells)
        # One imagined row, with the value's overall share, keeps each frequency above zero.
        value_counts = np.bincount(values)
        overall_share = value_counts[values[rows]] / len(values)
        count_in_suggested = _count_in_class(labels, values, suggestions, values[rows])
        share_in_suggested = (count_in_suggested + overall_share) / (class_sizes[suggestions] + 1)
        # The row itself is left out of its given class, so that it does not vouch for itself.
        count_in_given = _count_in_class(labels, values, given_classes, values[rows]) - 1
        share_in_given = (count_in_given + overall_share) / class_sizes[given_classes]
        log_ratios.append(np.log(share_in_suggested / share_in_given))
    return np.transpose(log_ratios)


def _value_codes(cells: pd.Series) -> np.ndarray:
    """Returns [N] integers that are equal for equal cells, or for numbers of one quantile."""
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    is_mostly_numbers = numbers.count() > cells.count() / 2
    if is_mostly_numbers and numbers.nunique() > _QUANTILES:
        cells = np.ceil(numbers.rank(pct=True) * _QUANTILES)  # Each one's quantile, from 1.
    codes, _ = pd.factorize(cells.astype("str"), use_na_sentinel=False)
    return codes


def _count_in_class(
    labels: np.ndarray, values: np.ndarray, wanted_labels: np.ndarray, wanted_values: np.ndarray
) -> np.ndarray:
    """Returns [R]: how many of the N rows have each of R pairs of a label and a value."""
    value_count = values.max() + 1
    pairs = labels * value_count + values  # One integer for each pair of a label and a value.
    pair_counts = pd.Series(pairs).value_counts()
    wanted_pairs = wanted_labels * value_count + wanted_values
    return pair_counts.reindex(wanted_pairs, fill_value=0).to_numpy()
