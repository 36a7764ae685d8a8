"""Times of day and durations as they are spelled in tables: 13:45, 1:45 pm, 2 days 01:02:03."""

import numpy as np
import pandas as pd

from noisyjax.data.tables.dates import without_zone

# The clock is lead:middle or lead:middle:last, and `half` is the a or p of am or pm.
_TIME = (
    r"^(?P<sign>-)?(?:(?P<days>\d+) days?,? ?\+?)?"
    r"(?:(?P<lead>\d+):(?P<middle>[0-5]\d)(?::(?P<last>[0-5]\d))?(?:[.,](?P<fraction>\d+))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?)?$"
)
_ISO_DURATION = r"-?p(\d+d)?t(\d+h)?(\d+m)?(\d+(\.\d+)?s)?"  # Such as p1dt2h30m.
SECONDS_A_DAY = 86_400


def to_seconds(cells: pd.Series, minutes_first: bool = False) -> np.ndarray:
    """Returns [N] float64, with NaN for a lower-case cell that is no time.

    With `minutes_first`, a cell such as 10:30 is minutes and seconds, and not hours and minutes.

    >>> to_seconds(pd.Series(["1:30 pm", "1 day, 0:00:05", "pt2m"])).tolist()
    [48600.0, 86405.0, 120.0]
    """
    value_of_cell, distinct = pd.factorize(cells)  # An empty cell gets -1.
    if len(distinct) == 0:  # The steps below take long even for no cell.
        return np.full(len(cells), np.nan)
    text = without_zone(pd.Series(distinct, dtype="str"))
    parts = text.str.extract(_TIME)
    has_days = parts["days"].notna()
    clock_seconds = _clock_seconds(parts, minutes_first)
    day_seconds = _number_or_zero(parts["days"]) * SECONDS_A_DAY
    sign = np.where(parts["sign"].notna(), -1, 1)
    # In "-1 days +23:00:00", the sign belongs to the days alone.
    seconds = np.where(has_days, sign * day_seconds + clock_seconds, sign * clock_seconds)

    iso_text = text.where(text.str.fullmatch(_ISO_DURATION)).str.upper()
    iso_seconds = pd.to_timedelta(iso_text, errors="coerce").dt.total_seconds()
    has_clock = parts["lead"].notna()
    seconds = np.where(has_days | has_clock, seconds, iso_seconds)
    seconds_of_value = np.append(seconds, np.nan)  # An empty cell's -1 takes the NaN.
    return seconds_of_value[value_of_cell]


def has_minutes_first(cells: pd.Series) -> bool:
    """Returns whether cells such as 59:30 stand beside 1:02:03, and so lack the hours."""
    distinct = pd.Series(cells.dropna().unique(), dtype="str")
    parts = distinct.str.extract(_TIME)
    lead = parts["lead"].astype(float)  # The number before the first colon.
    has_two_parts = parts["last"].isna()  # As 59:30 has, and 1:02:03 has not.
    usual_short_lead = lead[has_two_parts].median()
    most_hours = lead[~has_two_parts].max()  # NaN if no cell has three parts, which gives False.
    are_too_large_for_hours = usual_short_lead > most_hours
    has_am_or_pm = parts["half"].notna().any()
    return bool(are_too_large_for_hours and not has_am_or_pm)


def _clock_seconds(parts: pd.DataFrame, minutes_first: bool) -> pd.Series:
    """Returns the seconds on each clock, from the groups of `_TIME`.

    In 1:02:03.5 pm, `lead` is 1, `middle` 02, `last` 03, `fraction` 5 and `half` p.
    """
    hours = _number_or_zero(parts["lead"])
    hours = hours.mask(parts["half"] == "a", hours % 12)  # 12 am is 0:00, and 12 pm is 12:00.
    hours = hours.mask(parts["half"] == "p", hours % 12 + 12)
    minutes = _number_or_zero(parts["middle"])
    seconds = 3600 * hours + 60 * minutes + _number_or_zero(parts["last"])
    # A fraction belongs to seconds, so 1:02.5 starts with minutes too.
    starts_with_minutes = parts["last"].isna() & (parts["fraction"].notna() | minutes_first)
    # In such a clock, minutes were counted as hours and seconds as minutes: 60 times too much.
    seconds = seconds.mask(starts_with_minutes, seconds / 60)
    return seconds + _number_or_zero("0." + parts["fraction"])


def _number_or_zero(digits: pd.Series) -> pd.Series:
    return digits.astype(float).fillna(0)
