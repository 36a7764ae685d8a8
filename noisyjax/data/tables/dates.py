"""Dates as they are spelled in tables, and the features that they become.

A date such as 01/02/2024 can be read in two ways. Its *order* is True if the day comes first,
False if the month does, and None if that is unknown. All cells here are lower-case text.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

_NUMBER_FIRST = r"\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9}\.?)[-/. ]+\d{2,4}"  # 2024-03-31, 31 Mar 24.
_MONTH_NAME_FIRST = r"[a-z]{3,9}\.? \d{1,2},? \d{4}"  # March 31, 2024.
DATE = rf"(?i)({_NUMBER_FIRST}|{_MONTH_NAME_FIRST})(\D.*)?"  # With any time after it.
DAYS_A_YEAR = 365.2425
CYCLES = (DAYS_A_YEAR, 7, 1)  # In days. Each gives a sine and a cosine.
_MONTHS = 12
_YEAR_LAST = r"^(\d{1,2})([-/. ])(\d{1,2})[-/. ](\d{4}|\d{2})(\D.*)?$"  # 01/02/2024 13:45.
_YEAR_LAST_PARTS = ["first", "mark", "second", "year", "time"]
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"  # 1:45, 1:45:30.5 or 1:45 pm.
# A clock and then a zone, such as z, utc or +02:00. The second takes only those that mean UTC.
_CLOCK_AND_ZONE = rf"({_CLOCK}) ?(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)$"
_CLOCK_IN_UTC = rf"{_CLOCK} ?(?:z|utc|gmt|(?:utc|gmt)?[+-]00(?::?00)?)$"

# A column's times name only UTC, only other zones ("local"), or else both or none ("").
Zone = Literal["", "utc", "local"]


def shown_order(cells: pd.Series) -> bool | None:
    """Returns whether the day comes first, as a cell such as 31/03/2020 shows.

    It returns None if no cell shows that, or if the cells contradict each other.
    """
    parts = _year_last_parts(cells)
    first_is_day = bool((parts["first"] > _MONTHS).any())
    second_is_day = bool((parts["second"] > _MONTHS).any())
    if first_is_day == second_is_day or _may_start_with_year(parts):
        return None
    return first_is_day


def usual_order(cells: pd.Series) -> bool | None:
    """Returns whether the day comes first by custom, or None if no custom applies.

    Dates with points, such as 01.02.2024, start with the day. And dates of several years are
    taken to be monthly if one of their first two numbers is always 1, so that number is the day.
    """
    parts = _year_last_parts(cells)
    if _may_start_with_year(parts):
        return None
    order_does_not_matter = (parts["first"] == parts["second"]).all()
    has_points = (parts["mark"] == ".").all()
    second_may_be_month = (parts["second"] <= _MONTHS).all()
    if order_does_not_matter or (has_points and second_may_be_month):
        return True
    first_is_always_1 = bool((parts["first"] == 1).all())
    second_is_always_1 = bool((parts["second"] == 1).all())
    if parts["year"].nunique() > 1 and first_is_always_1 != second_is_always_1:
        return first_is_always_1
    return None


def order_marks(cells: pd.Series) -> str:
    """Returns the separators of the dates that end in the year, such as "/" for 01/02/2024.

    A date such as 02/02/2024 does not count, since it reads the same in either order.
    """
    parts = _year_last_parts(cells)
    order_matters = parts["first"] != parts["second"]
    separators = parts["mark"][order_matters].unique()
    return "".join(sorted(separators))


def starts_with_year(cells: pd.Series, year: float | None = None) -> bool:
    """Returns whether dates such as 24-03-15 may well start with the year.

    `year` is one that they should be near, if that is known.
    """
    parts = _year_last_parts(cells)
    if year is None or parts.empty:
        return _may_start_with_year(parts)
    has_full_year = (parts["year"].str.len() > 2).any()
    if has_full_year:
        return False

    # Of the first and the last number, the one that is nearer to the expected year is the year.
    short_year = year % 100
    distance_of_first = abs(parts["first"] - short_year).mean()
    distance_of_last = abs(parts["year"].astype(int) - short_year).mean()
    second_may_be_month = (parts["second"] <= _MONTHS).all()
    return bool(distance_of_first < distance_of_last and second_may_be_month)


def zone_of(cells: pd.Series) -> Zone:
    """Returns "utc" if the dates name only UTC, "local" if only other zones, and else ""."""
    has_zone = cells.str.count(_CLOCK_AND_ZONE) > 0  # `contains` would warn of the pattern's group.
    is_utc = in_utc(cells[has_zone])
    names_utc = is_utc.any()
    names_other_zone = (~is_utc).any()
    if names_utc == names_other_zone:  # Both, or neither.
        return ""
    return "utc" if names_utc else "local"


def in_utc(cells: pd.Series) -> np.ndarray:
    """Returns [N] bool: which dates say that their time is in UTC."""
    return cells.str.contains(_CLOCK_IN_UTC, na=False).to_numpy(bool)


def without_zone(cells: pd.Series) -> pd.Series:
    """Returns the times as the local clock showed them, so that 13:45+02:00 becomes 13:45."""
    return cells.str.replace(_CLOCK_AND_ZONE, r"\1", regex=True)  # The first group is the clock.


def to_days(cells: pd.Series, day_first: bool, zone: Zone) -> np.ndarray:
    """Returns [N] float64 days since 1970, with NaN for a cell that is no date.

    Times are converted to UTC only if `zone` is "utc". Otherwise they keep their local hour.
    """
    value_of_cell, distinct = pd.factorize(cells)  # An empty cell gets -1.
    text = pd.Series(distinct, dtype="str")
    if zone != "utc":
        text = without_zone(text)
    # Pandas reads the month first. The groups are the first number (1), the second (3), the year
    # (4) and any time (5).
    month_first_form = r"\3/\1/\4\5" if day_first else r"\1/\3/\4\5"
    month_first = text.str.replace(_YEAR_LAST, month_first_form, regex=True)
    only_dates = month_first.where(text.str.fullmatch(DATE))
    dates = pd.to_datetime(only_dates, errors="coerce", utc=True, format="mixed")
    epoch = pd.Timestamp(0, tz="UTC").as_unit("s")
    days = (dates - epoch) / pd.Timedelta(days=1)
    days_of_value = np.append(days.to_numpy(float), np.nan)  # An empty cell's -1 takes the NaN.
    return days_of_value[value_of_cell]


def phases(days: np.ndarray, cycles: Sequence[float]) -> np.ndarray:
    """Returns [N, 2 * cycles]: the sines and then the cosines of each time's place in each cycle.

    A missing date gets zeros. The daily cycle's cosine is lowered by 1, so that a date with no time
    of day, which reads as midnight, gets zeros for that cycle too.
    """
    share_of_cycle = (days[:, None] / cycles) % 1  # [N, cycles]
    angles = 2 * np.pi * share_of_cycle
    is_daily = np.array(cycles) == 1
    cosine_offsets = np.where(is_daily, 1, 0)
    features = np.hstack([np.sin(angles), np.cos(angles) - cosine_offsets])
    return np.nan_to_num(features)


def _year_last_parts(cells: pd.Series) -> pd.DataFrame:
    """Returns a row for each distinct date that is spelled like 01/02/2024.

    That one has `first` 1, `mark` "/", `second` 2, `year` "2024", and no `time`.
    """
    distinct = pd.Series(cells.dropna().unique(), dtype="str")
    parts = distinct.str.extract(_YEAR_LAST).set_axis(_YEAR_LAST_PARTS, axis=1)
    return parts.dropna(subset="first").astype({"first": int, "second": int})


def _may_start_with_year(parts: pd.DataFrame) -> bool:
    """Returns whether dates such as 24-03-15 may have the year first, and the day last.

    A column usually has more distinct days than years. So the last number, `parts["year"]`, may
    be the day if it has two digits and takes more values than the first.
    """
    has_two_digits = (parts["year"].str.len() == 2).all()
    return bool(has_two_digits and parts["first"].nunique() < parts["year"].nunique())
