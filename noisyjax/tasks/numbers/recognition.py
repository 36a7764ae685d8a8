"""Telling a column of measurements from one of class numbers.

Class numbers count up from 0 or 1. A measurement seldom repeats, or has a smooth histogram.
"""

import collections
import math
import re

import numpy as np

from noisyjax.tasks.base import Match
from noisyjax.tasks.cells import FEW_CLASSES, MOSTLY, LabelColumn
from noisyjax.tasks.numbers.parts import split_number

_DENSE = 0.6  # Class numbers take at least this share of the values up to the highest.
_MOST_UNITS = 3  # With more endings, such as 1st and 2nd, or 4a and 4b, they are names.
_SMOOTH = 0.5  # The counts of a measurement's neighbouring values correlate at least so much.
_SPARSEST_HISTOGRAM = 5  # With more whole numbers in the range for each value, it shows nothing.
_ZERO_PADDED = re.compile(r"0[0-9]")


def holds_measurements(column: LabelColumn) -> Match:
    """Says whether a column holds measurements."""
    if column.stores_lists:
        return Match.NO
    if not column.is_mostly_numbers:
        return Match.YES if _has_measurements_with_units(column) else Match.NO
    if any(_ZERO_PADDED.match(text) for text in column.texts):  # As a postal code is.
        return Match.NO
    return _by_histogram(column.numbers[column.is_number], column.counts[column.is_number])


def _has_measurements_with_units(column: LabelColumn) -> bool:
    """Tests for numbers with a unit, such as 70.3 kg, that spread as measurements do."""
    units = []  # One for each distinct cell that is a number. It is "" for a bare number.
    rows_of_value: collections.Counter[float] = collections.Counter()
    for text, rows in zip(column.texts, column.counts.tolist(), strict=True):
        number = split_number(text)
        if number is None:
            continue
        units.append(number.unit)
        value = number.likeliest_value()
        if not math.isnan(value):
            rows_of_value[value] += rows

    number_cells = len(units)
    filled_cells = np.sum(~column.is_blank)
    are_mostly_numbers = number_cells > MOSTLY * filled_cells
    most_lack_a_unit = units.count("") > number_cells / 2
    if not are_mostly_numbers or most_lack_a_unit:
        return False
    if len(rows_of_value) <= FEW_CLASSES or len(set(units)) > _MOST_UNITS:
        return False
    values = np.array(list(rows_of_value))
    counts = np.array(list(rows_of_value.values()))
    return _by_histogram(values, counts) == Match.YES


def _by_histogram(values: np.ndarray, counts: np.ndarray) -> Match:
    """Says whether distinct `values` are measurements, by their spacing and their `counts`."""
    distinct = len(values)
    rows = counts.sum()
    if distinct <= FEW_CLASSES:
        return Match.NO
    has_fractions = (values % 1 != 0).any()
    if has_fractions:  # Fractions are seldom classes, unless each value repeats very often.
        return Match.YES if distinct > np.sqrt(rows) else Match.MAYBE

    span = np.ptp(values) + 1  # How many whole numbers lie from the lowest to the highest.
    is_dense_enough_to_test = span < _SPARSEST_HISTOGRAM * distinct
    is_smooth = is_dense_enough_to_test and _is_smooth(values, counts)
    are_like_row_numbers = distinct == rows == span  # No value repeats, and none is skipped.
    starts_near_zero = abs(values.min()) <= 1
    has_few_gaps = distinct >= _DENSE * span
    are_like_class_numbers = starts_near_zero and has_few_gaps
    if are_like_row_numbers or are_like_class_numbers:
        return Match.MAYBE if is_smooth else Match.NO
    most_classes = min(4 * np.sqrt(rows), rows / 2)  # That are plausible in so many rows.
    has_many_values = distinct > most_classes
    seldom_repeats = has_many_values and np.median(counts) <= 2
    return Match.YES if is_smooth or seldom_repeats else Match.MAYBE


def _is_smooth(values: np.ndarray, counts: np.ndarray) -> bool:
    """Tests whether neighbouring bars in the histogram of whole numbers have like heights."""
    bar_of_value = (values - values.min()).astype(int)
    heights = np.bincount(bar_of_value, weights=counts)
    departures = heights - heights.mean()
    neighbour_products = departures[1:] @ departures[:-1]  # Each bar times the next, summed.
    squares = departures @ departures
    # Their ratio is the correlation of neighbours. The small term rules out a flat histogram.
    return neighbour_products > _SMOOTH * squares + 1e-6
