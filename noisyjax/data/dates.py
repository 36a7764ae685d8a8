"""Dates as they are spelled in tables, and the features that they become."""

import numpy as np
import pandas as pd

DATE = (
    r"(?i)(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9}\.?)[-/. ]+\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{4})(\D.*)?"
)
CYCLES = (365.2425, 7, 1)  # In days. Each gives a sine and a cosine.
_YEAR_LAST = r"^(\d{1,2})([-/. ])(\d{1,2})[-/. ](\d{4}|\d{2})(\D.*)?$"


def is_day_first(cells: pd.Series) -> bool | None:
    """Whether 03/04/2020 is in April. None if the cells allow both readings, or neither."""
    parts = pd.Series(cells.dropna().unique(), dtype="str").str.extract(_YEAR_LAST).dropna(subset=0)
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (parts[3].str.len() == 2).all() and first.nunique() < parts[3].nunique():
        return None  # As in 24-03-15, the year may come first.
    if (first == second).all():
        return True
    if (first > 12).any() != (second > 12).any():
        return bool((first > 12).any())
    return True if (parts[1] == ".").all() and (second <= 12).all() else None


def to_days(cells: pd.Series, day_first: bool) -> np.ndarray:
    """float64 days since 1970, with NaN for a cell that is no date."""
    codes, spelled = pd.factorize(cells)
    text = pd.Series(spelled, dtype="str")
    month_first = text.str.replace(
        _YEAR_LAST, r"\3/\1/\4\5" if day_first else r"\1/\3/\4\5", regex=True
    )
    dates = pd.to_datetime(
        month_first.where(text.str.fullmatch(DATE)), "coerce", utc=True, format="mixed"
    )
    days = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)
    return np.append(days.to_numpy(float), np.nan)[codes]


def phases(days: np.ndarray) -> np.ndarray:
    """[N, 6]: each date's place in its year, its week and its day. A missing one has zeros."""
    angles = 2 * np.pi * (days[:, None] / CYCLES % 1)
    return np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles) - (np.array(CYCLES) == 1)]))
