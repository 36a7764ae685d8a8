"""Dates as they are spelled in tables, and the features that they become."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

DATE = (
    r"(?i)(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9}\.?)[-/. ]+\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{4})(\D.*)?"
)
CYCLES = (365.2425, 7, 1)  # In days. Each gives a sine and a cosine.
_YEAR_LAST = r"^(\d{1,2})([-/. ])(\d{1,2})[-/. ](\d{4}|\d{2})(\D.*)?$"
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_ZONE = rf"({_CLOCK}) ?(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)$"
_UTC = rf"{_CLOCK} ?(?:z|utc|gmt|(?:utc|gmt)?[+-]00(?::?00)?)$"

Zone = Literal["", "utc", "local"]  # Times name only UTC, only other zones, or else both or none.


def shown_order(cells: pd.Series) -> bool | None:
    """Whether the day comes first, if some cell such as 31/03/2020 shows it."""
    parts = _year_last(cells)
    first, second = parts["first"], parts["second"]
    if _may_start_with_year(parts) or (first > 12).any() == (second > 12).any():
        return None
    return bool((first > 12).any())


def usual_order(cells: pd.Series) -> bool | None:
    """Whether the day comes first, going by custom: points put it so, and months start on a 1st."""
    parts = _year_last(cells)
    first, second = parts["first"], parts["second"]
    if _may_start_with_year(parts):
        return None
    if (first == second).all() or ((parts["mark"] == ".").all() and (second <= 12).all()):
        return True
    if parts["year"].nunique() > 1 and (first == 1).all() != (second == 1).all():
        return bool((first == 1).all())
    return None


def order_marks(cells: pd.Series) -> str:
    """The separators of those dates in which the order of day and month matters."""
    parts = _year_last(cells)
    return "".join(sorted(parts["mark"][parts["first"] != parts["second"]].unique()))


def starts_with_year(cells: pd.Series, year: float | None = None) -> bool:
    """Whether dates such as 24-03-15 may well do so. `year` is one that they should be near."""
    parts = _year_last(cells)
    if year is None or parts.empty or (parts["year"].str.len() > 2).any():
        return _may_start_with_year(parts)
    first, last = (abs(parts[key].astype(int) - year % 100).mean() for key in ("first", "year"))
    return bool(first < last and (parts["second"] <= 12).all())


def zone_of(cells: pd.Series) -> Zone:
    """Which zones these lower-case dates name."""
    utc = in_utc(cells[cells.str.count(_ZONE) > 0])
    if utc.any() == (~utc).any():
        return ""
    return "utc" if utc.any() else "local"


def in_utc(cells: pd.Series) -> np.ndarray:
    """Which lower-case dates say that their time is in UTC."""
    return cells.str.contains(_UTC, na=False).to_numpy(bool)


def without_zone(cells: pd.Series) -> pd.Series:
    """Lower-case times as the local clock showed them."""
    return cells.str.replace(_ZONE, r"\1", regex=True)


def to_days(cells: pd.Series, day_first: bool, zone: Zone) -> np.ndarray:
    """float64 days since 1970, with NaN for a cell that is no date. Only `utc` converts times."""
    codes, spelled = pd.factorize(cells)
    text = pd.Series(spelled, dtype="str")
    text = text if zone == "utc" else without_zone(text)
    month_first = text.str.replace(
        _YEAR_LAST, r"\3/\1/\4\5" if day_first else r"\1/\3/\4\5", regex=True
    )
    dates = pd.to_datetime(
        month_first.where(text.str.fullmatch(DATE)), "coerce", utc=True, format="mixed"
    )
    days = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)
    return np.append(days.to_numpy(float), np.nan)[codes]


def phases(days: np.ndarray, cycles: Sequence[float]) -> np.ndarray:
    """[N, 2 cycles]: each time's place in each cycle. A missing one has zeros."""
    angles = 2 * np.pi * (days[:, None] / cycles % 1)
    return np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles) - (np.array(cycles) == 1)]))


def _year_last(cells: pd.Series) -> pd.DataFrame:
    parts = pd.Series(cells.dropna().unique(), dtype="str").str.extract(_YEAR_LAST).dropna(subset=0)
    parts = parts.set_axis(["first", "mark", "second", "year", "time"], axis=1)
    return parts.astype({"first": int, "second": int})


def _may_start_with_year(parts: pd.DataFrame) -> bool:
    """As in 24-03-15: the first number varies less than the last."""
    short = (parts["year"].str.len() == 2).all()
    return bool(short and parts["first"].nunique() < parts["year"].nunique())
