"""From a table's cells to a network's features, in training and for new rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.tables.categories import TRUTH, find_categories
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.dates import (
    DAYS_A_YEAR,
    in_utc,
    order_marks,
    phases,
    starts_with_year,
    to_days,
    usual_order,
)
from noisyjax.data.tables.numbers import has_per_cent, stands_for_missing
from noisyjax.data.tables.roles import FEATURES, Column, Role
from noisyjax.data.tables.times import SECONDS_A_DAY, to_seconds

_ON = 2  # The value of an indicator. An even split then has the variance of a scaled number.
_LARGEST_FEATURE = 10
_SHOWN_CHARACTERS = 40
# A number is far off only if it is so many spreads from training's median, and also at least so
# many times too large or too small for training's usual sizes.
_FAR_SPREADS = 5
_FAR_FACTOR = 3

Faults = dict[str, np.ndarray]  # For each thing that can be wrong with a cell, in words: [N] bool.


class Features(NamedTuple):
    """A table as a network takes it."""

    x: np.ndarray  # [N, D] float32.
    problems: dict[int, str]  # By row: cells that are new, unreadable, far off or mostly missing.


class _Encoded(NamedTuple):
    """One column as a network takes it."""

    features: np.ndarray  # [N, width]
    faults: Faults
    is_missing: np.ndarray  # [N] bool: the cells that are empty, or a word such as n/a.


def encode_columns(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> Features:
    """Returns the features of all columns but those of free text, in the order of `columns`."""
    cells = Cells(name, frame)
    x = np.zeros((len(frame), sum(column.width for column in columns)), np.float32)
    problems: dict[int, list[str]] = {}
    missing_counts = np.zeros(len(frame), int)
    has_new_gap = np.zeros(len(frame), bool)  # In a column that every training row had filled.
    start = 0
    for column in columns:
        # A text's features are made elsewhere, so the caller may have left its column out.
        if column.role == Role.TEXT and column.name in frame:
            missing_counts += as_text(frame[column.name]).isna().to_numpy()
        if column.width == 0:
            continue
        encode = _encode_categories if column.role == Role.CATEGORY else _encode_values
        features, faults, is_missing = encode(cells, column)
        x[:, start : start + column.width] = features
        start += column.width
        for row, problem in _faults_in_words(frame, column.name, faults):
            problems.setdefault(row, []).append(problem)
        missing_counts += is_missing
        if not column.gaps:
            has_new_gap |= is_missing

    # Without a new gap, training may have had rows that were just as empty.
    cell_count = sum(column.role in FEATURES for column in columns)
    for row in np.flatnonzero(has_new_gap & (missing_counts > cell_count / 2)).tolist():
        problem = (
            f"the row lacks {missing_counts[row]} of the {cell_count} cells that the model reads"
        )
        problems.setdefault(row, []).append(problem)
    return Features(x, {row: "; ".join(problems[row]) for row in sorted(problems)})


def _faults_in_words(frame: pd.DataFrame, column: str, faults: Faults) -> Iterator[tuple[int, str]]:
    """Yields the row of each faulty cell, and a phrase that quotes the cell."""
    for fault, is_faulty in faults.items():
        if not is_faulty.any():
            continue
        rows = np.flatnonzero(is_faulty).tolist()
        for row, cell in zip(rows, as_text(frame[column][is_faulty]), strict=True):
            yield row, f"{cell[:_SHOWN_CHARACTERS]!r} in column {column!r} {fault}"


def _encode_categories(cells: Cells, column: Column) -> _Encoded:
    """Returns one-hot features [N, width], which are all zero for a cell of no category."""
    text = cells.text(column.name)
    places, is_new = find_categories(text, column.categories, column.rare, column.gaps)
    rows = np.flatnonzero(places >= 0)
    features = np.zeros((len(text), column.width), np.uint8)
    features[rows, places[rows]] = _ON
    is_missing = _stand_for_missing(text, among=places < 0)  # NA may be a category.
    return _Encoded(features, {"is new to the model, and counts as missing": is_new}, is_missing)


def _encode_values(cells: Cells, column: Column) -> _Encoded:
    """Returns [N, width]: the value, whether it is missing, and its place in each cycle.

    With z = (value - centre) / spread, the first is 2 asinh(z / 2). That is close to z for usual
    values, and grows so slowly that no outlier dominates.
    """
    if column.role == Role.DATE:
        values, faults = _read_dates(cells, column)
    elif column.role == Role.TIME:
        seconds = to_seconds(cells.text(column.name), minutes_first=column.unit == "minutes")
        values = seconds / SECONDS_A_DAY
        faults = {}
    else:
        values, faults = _read_numbers(cells, column)

    z = (values - column.centre) / column.spread
    squashed = np.clip(2 * np.arcsinh(z / 2), -_LARGEST_FEATURE, _LARGEST_FEATURE)
    features = [np.nan_to_num(squashed)]
    if column.gaps:
        features.append(np.where(np.isnan(z), _ON, 0))
    if column.cycles:
        features.append(phases(values, column.cycles))

    kind = f"number in {column.unit}" if column.role == Role.MEASURE else column.role
    is_missing = _stand_for_missing(cells.frame[column.name], among=np.isnan(values))
    is_unreadable = np.isnan(values) & ~is_missing
    for is_faulty in faults.values():  # Such a cell has its reason already.
        is_unreadable &= ~is_faulty
    faults[f"is not a {kind}, and counts as missing"] = is_unreadable
    if column.usual:
        faults["is far from the numbers that the model trained on"] = _are_far_off(values, column)
    return _Encoded(np.column_stack(features), faults, is_missing)


def _stand_for_missing(cells: pd.Series, among: np.ndarray) -> np.ndarray:
    """Returns [N] bool: the cells that are empty or a word such as n/a, `among` those marked."""
    is_missing = np.zeros(len(cells), bool)
    if among.any():
        is_missing[among] = stands_for_missing(as_text(cells[among]))
    return is_missing


def _are_far_off(values: np.ndarray, column: Column) -> np.ndarray:
    """Returns [N] bool: the numbers that are far from training's median and from its usual sizes.

    A skewed column has a long tail, so the wider its usual sizes are, the further a number may go.
    A zero is never far off, since those sizes do not tell whether training had zeros.
    """
    low, high = column.usual
    factor = max(_FAR_FACTOR, high / low)
    sizes = abs(values)
    is_tiny = (sizes > 0) & (sizes < low / factor)
    is_huge = sizes > high * factor
    is_far_from_median = abs(values - column.centre) > _FAR_SPREADS * column.spread
    return (is_tiny | is_huge) & is_far_from_median


def _read_numbers(cells: Cells, column: Column) -> tuple[np.ndarray, Faults]:
    """Returns a column's numbers, read as in training. A binary one takes yes and no as 1 and 0."""
    if column.role == Role.MEASURE:
        cells = cells.without_unit(column.name, column.unit)
    # This refuses a cell such as 1,234 unless the table or training settles what its mark means.
    values = cells.clear_numbers(column.name, trained=column.marks)
    if column.binary and np.isnan(values).any():
        truth_values = cells.text(column.name).map(TRUTH).to_numpy(float)
        values = np.where(np.isnan(values), truth_values, values)
    if not column.usual:  # Without training's usual sizes, nothing shows a change of scale.
        return values, {}
    return _on_scale_of_training(values, has_per_cent(cells.frame[column.name]), column)


def _on_scale_of_training(
    values: np.ndarray, has_sign: np.ndarray, column: Column
) -> tuple[np.ndarray, Faults]:
    """Settles cells whose per cent sign has come or gone: 12 % may stand for 12 or for 0.12.

    Of the two readings, the one that puts more such cells in training's usual range wins. Unless
    it puts over twice as many there as the other does, the cells are also reported as doubtful.
    """
    had_sign = column.unit == "%"
    is_nonzero = abs(values) > 0  # It is false for NaN too.
    has_changed = (has_sign != had_sign) & is_nonzero
    # A bare 12 was read as 12, and may mean training's 12 %, which is 0.12. Where training had no
    # sign, a 12 % was read as 0.12, and may mean 12.
    other_reading = values / 100 if had_sign else values * 100
    rescaled = np.where(has_changed, other_reading, values)
    low, high = column.usual

    def count_usual(numbers: np.ndarray) -> int:
        is_usual = (low <= abs(numbers)) & (abs(numbers) <= high)
        return int(np.sum(has_changed & is_usual))

    usual_as_read = count_usual(values)
    usual_rescaled = count_usual(rescaled)
    fewer, more = sorted([usual_as_read, usual_rescaled])
    is_close_call = more <= 2 * fewer
    is_doubtful = has_changed & is_close_call
    change = "lacks the per cent sign of training" if had_sign else "has a new per cent sign"
    best = rescaled if usual_rescaled > usual_as_read else values
    return best, {f"{change}, and may be 100 times off": is_doubtful}


def _read_dates(cells: Cells, column: Column) -> tuple[np.ndarray, Faults]:
    """Returns days since 1970. The cells' own order of day and month outranks that of training."""
    text = cells.text(column.name)
    separators = set(order_marks(text))
    is_spelled_as_in_training = separators.issubset(column.marks or "")
    assumed_order = column.day_first if is_spelled_as_in_training else usual_order(text)
    day_first = cells.day_first(column.name, otherwise=assumed_order)
    days = to_days(text, bool(day_first), column.zone)  # An unknown order is read month first.

    usual_year = 1970 + column.centre / DAYS_A_YEAR  # That of training's median date.
    if not is_spelled_as_in_training and starts_with_year(text, usual_year):
        # A date such as 24-03-15 was read with its year last, so none can be trusted.
        is_ambiguous = ~np.isnan(days)
    elif day_first is None:
        days_if_day_first = to_days(text, day_first=True, zone=column.zone)
        is_ambiguous = abs(days - days_if_day_first) > 0  # Unlike !=, this is false for NaN.
    else:
        is_ambiguous = np.zeros(len(days), bool)
    faults = {"reads in two ways, and counts as missing (write it like 2024-03-31)": is_ambiguous}
    if column.zone == "local":
        faults["is in UTC, but the model goes by the local hour"] = in_utc(text)
    return np.where(is_ambiguous, np.nan, days), faults
