"""Columns through which a model can look a label up, and so confirm a wrong one.

A patient's id tells the labels of that patient's other visits, a date those of the days around it,
and a column that was filled in from the label tells the label itself. Yet any of them may be an
honest feature, and the data cannot say which. So the audit judges the labels twice: with every
column, and then without these and with their groups held out together.

To find them, the rows are sorted by each column in turn. The column's change rate is how often the
label changes from one row to the next, as a share of how often it would by chance.

Numbers hardly repeat. There a column leaks if one of its values has labels of quite another size,
since a model would learn one site's unit as the truth.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.provenance import FrameTable
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.columns import is_id_name
from noisyjax.data.tables.roles import BARRED, Role
from noisyjax.tasks.base import UNLABELLED

_ANY_COLUMN_RATE = 0.02  # Any column leaks at this change rate,
_ID_OR_TIME_RATE = 0.75  # and an id or a time already at this one.
_FEWEST_CHANGES = 12  # Where chance gives fewer changes of label, their absence shows nothing.
_SAMPLED_CELLS = 2**23  # Rows times columns,
_FEWEST_SAMPLED_ROWS = 20_000  # but no fewer rows than this.
_UNIT_FACTOR = 10  # Labels that are so many times the others may be in another unit.
_FEWEST_IN_UNIT = 10
_STRETCHES = 25  # Time is cut into so many groups. Folds need at least half as many.


class Leak(NamedTuple):
    """A column through which a label can be looked up."""

    name: str
    change_rate: float
    groups: np.ndarray | None  # [N]: its equal values or stretches of time, if they can make folds.
    is_time: bool = False
    factor: float | None = None  # If one value has labels of another size: so many times the rest.


class _Candidate(NamedTuple):
    """A column as numbers by which to sort the rows."""

    name: str
    values: np.ndarray  # [N], with NaN for a missing cell.
    is_time: bool


def find_leaks(data: Dataset, labels: np.ndarray, groups: np.ndarray) -> list[Leak]:
    """Returns the leaking columns: ids first, and then those with the lowest change rate.

    Args:
        data: The rows.
        labels: [N], a number that rows of equal labels share.
        groups: [N], rows that share a fold anyway. One row stands for each group.
    """
    is_first_of_group = ~pd.Series(groups).duplicated().to_numpy()
    rows = np.flatnonzero((labels != UNLABELLED) & is_first_of_group)
    column_count = max(len(data.columns), 1)
    most_rows = max(_SAMPLED_CELLS // column_count, _FEWEST_SAMPLED_ROWS)
    order = shuffled(0, Stream.ROWS, len(rows))
    rows = rows[order[:most_rows]]

    leaks = []
    for candidate in _candidates(data):
        leak = _as_leak(candidate, rows, labels[rows])
        if leak is not None:
            leaks.append(leak)
    return sorted(leaks, key=lambda leak: (not is_id_name(leak.name), leak.change_rate))


def find_unit_leaks(data: Dataset, magnitudes: np.ndarray) -> list[Leak]:
    """Returns the categorical columns in which one value has labels of another size than the rest.

    `magnitudes` [N] are the labels' absolute values, with NaN for no label.
    """
    if not any(column.categories for column in data.columns):
        return []
    is_positive = magnitudes > 0
    log_sizes = np.log(magnitudes[is_positive])
    features = data.x[:]  # The slice reads any streamed rows into an array.
    leaks = []
    first_feature = 0
    for column in data.columns:
        one_hot_features = range(first_feature, first_feature + len(column.categories))
        for feature in one_hot_features:
            has_value = features[is_positive, feature] > 0
            factor = _factor_apart(log_sizes[has_value], log_sizes[~has_value])
            if factor is not None:
                leaks.append(Leak(column.name, change_rate=0, groups=None, factor=factor))
                break
        first_feature += column.width
    return leaks


def _factor_apart(log_sizes: np.ndarray, other_log_sizes: np.ndarray) -> float | None:
    """Returns the ratio of a minority's median to the others', if their ranges lie far apart."""
    is_minority = len(log_sizes) < len(other_log_sizes)
    if len(log_sizes) < _FEWEST_IN_UNIT or not is_minority:
        return None
    low, median, high = np.quantile(log_sizes, [0.05, 0.5, 0.95])
    other_low, other_median, other_high = np.quantile(other_log_sizes, [0.05, 0.5, 0.95])
    ranges_overlap = low <= other_high and other_low <= high
    log_factor = median - other_median
    if ranges_overlap or abs(log_factor) < np.log(_UNIT_FACTOR):
        return None
    return float(np.exp(log_factor))


def _as_leak(column: _Candidate, rows: np.ndarray, labels: np.ndarray) -> Leak | None:
    """Returns the column as a leak, or None, going by these `rows` and their `labels`.

    The rows are sorted by the column. It leaks if the label then changes from row to row far less
    often than by chance, which is a low change rate.
    """
    values = column.values[rows]
    filled_count = np.isfinite(values).sum()
    order = np.argsort(values, kind="stable")[:filled_count]  # NaN sorts last.
    # Each of these two masks has an entry for each pair of neighbouring rows.
    label_changes = np.diff(labels[order]) != 0
    is_tied = np.diff(values[order]) == 0
    rate = _change_rate(label_changes, labels)
    rate_among_equals = _change_rate(label_changes[is_tied], labels)

    if column.is_time and rate <= _ID_OR_TIME_RATE:
        quantiles = pd.Series(column.values).rank(pct=True).to_numpy()
        stretches = np.ceil(quantiles * _STRETCHES)  # [N]: the stretch of time that has each row.
        return Leak(column.name, rate, _as_groups(stretches), is_time=True)

    is_leaking_id = is_id_name(column.name) and rate_among_equals <= _ID_OR_TIME_RATE
    mostly_repeats = is_tied.sum() >= len(labels) / 2
    equals_share_labels = mostly_repeats and rate_among_equals <= _ANY_COLUMN_RATE
    if is_leaking_id or equals_share_labels:
        return Leak(column.name, rate_among_equals, _as_groups(column.values))

    # A column also leaks if sorting by it puts the rows of each label together. With K labels,
    # even a perfect order has K - 1 changes, so that many are not counted.
    label_count = len(np.unique(labels))
    unavoidable = np.flatnonzero(label_changes)[: label_count - 1]
    avoidable_rate = _change_rate(np.delete(label_changes, unavoidable), labels)
    is_mostly_filled = filled_count >= len(labels) / 2
    if is_mostly_filled and avoidable_rate <= _ANY_COLUMN_RATE:
        return Leak(column.name, rate, groups=None)
    return None


def _change_rate(label_changes: np.ndarray, labels: np.ndarray) -> float:
    """Returns how often the label changes, as a share of how often it would by chance.

    `label_changes` says of each pair of neighbouring rows whether their labels differ. The result
    is 1 if luck may explain the shortfall.
    """
    shares = np.bincount(labels) / len(labels)
    p_labels_differ = 1 - shares @ shares  # For two random rows.
    by_chance = p_labels_differ * len(label_changes)
    fewest_by_luck = by_chance - 3 * np.sqrt(by_chance)  # Three standard deviations below.
    changes = label_changes.sum()
    if by_chance < _FEWEST_CHANGES or changes > fewest_by_luck:
        return 1.0
    return float(changes / by_chance)


def _as_groups(values: np.ndarray) -> np.ndarray | None:
    """Returns [N]: a number that equal values share, or None if too few differ to make folds."""
    groups, distinct = pd.factorize(values)
    return groups if len(distinct) >= _STRETCHES / 2 else None


def _candidates(data: Dataset) -> Iterator[_Candidate]:
    """Yields each feature, and each column that is named like an id."""
    already_yielded = set()
    first_feature = 0  # Of the present column. Each column makes `width` features.
    for column in data.columns:
        is_numeric_feature = column.width > 0 and column.role != Role.CATEGORY
        if is_numeric_feature and not is_id_name(column.name):
            features = data.x[:]  # The slice reads any streamed rows into an array.
            values = features[:, first_feature]
            never_falls = bool((np.diff(values) >= 0).all())
            # A column that only rises, through enough values to make folds, is taken for a time.
            counts_up = never_falls and _as_groups(values) is not None
            is_time = column.role == Role.DATE or counts_up
            yield _Candidate(column.name, values, is_time)
            already_yielded.add(column.name)
        first_feature += column.width
    if data.source.table is None:
        return

    # The other features, and the ids, are compared by their text.
    label_names = {column.name for column in data.columns if column.role == Role.LABEL}
    skipped = {*already_yielded, *label_names, data.source.labels.column}
    excluded_roles = {Role.TEXT, *BARRED}
    feature_names = {column.name for column in data.columns if column.role not in excluded_roles}
    for name, cells in data.source.table.read().items():
        if name in skipped:
            continue
        if name in feature_names or is_id_name(name):
            codes = _scrambled_codes(cells.iloc[data.origin])
            yield _Candidate(name, codes, is_time=False)


def _scrambled_codes(cells: pd.Series) -> np.ndarray:
    """Returns [N]: a random number for each distinct text, and NaN for a missing cell.

    Numbering the texts as they first appear would look like a leak in a table sorted by its label.
    """
    codes, distinct = pd.factorize(as_text(cells))
    is_missing = codes < 0
    # One number is spare, so that the lookup works even if all cells are missing.
    number_of_code = shuffled(0, Stream.ROWS, len(distinct) + 1)
    return np.where(is_missing, np.nan, number_of_code[codes])


def grouping_leak(leaks: list[Leak]) -> Leak | None:
    """Returns the first leak that has groups, which are then held out together, or None."""
    for leak in leaks:
        if leak.groups is not None:
            return leak
    return None


def without_leaks(data: Dataset, leaks: list[Leak]) -> Dataset:
    """Returns the data with the leaking columns made constant.

    They are not dropped, so that the same models and compiled programs still fit.
    """
    names = [leak.name for leak in leaks]
    is_leak = [column.name in names for column in data.columns]
    widths = [column.width for column in data.columns]
    is_leaking_feature = np.repeat(is_leak, widths)  # Each column makes `width` features.
    leaking_features = np.flatnonzero(is_leaking_feature)
    if len(leaking_features):
        x = data.x[:].copy()  # The slice reads any streamed rows into an array.
        x[:, leaking_features] = 0
        data = dataclasses.replace(data, x=x)

    # A user's pipeline may read the table's own cells in place of the features.
    assert data.source.table is not None
    table = data.source.table.read()
    for name in names:
        first_filled_cell = table[name].dropna().iloc[0]
        table[name] = first_filled_cell
    return with_source(data, table=FrameTable(table))
