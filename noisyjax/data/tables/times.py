"""Times of day and durations as they are spelled in tables: 13:45, 1:45 pm, 2 days 01:02:03."""

import numpy as np
import pandas as pd

from noisyjax.data.tables.dates import without_zone

_TIME = (
    r"^(?P<sign>-)?(?:(?P<days>\d+) days?,? ?\+?)?"
    r"(?:(?P<lead>\d+):(?P<middle>[0-5]\d)(?::(?P<last>[0-5]\d))?(?:[.,](?P<fraction>\d+))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?)?$"
)
_ISO_DURATION = r"-?p(\d+d)?t(\d+h)?(\d+m)?(\d+(\.\d+)?s)?"
SECONDS_A_DAY = 86_400


def to_seconds(cells: pd.Series, minutes_first: bool = False) -> np.ndarray:
    """float64, with NaN for a lower-case cell that is no time. `minutes_first` is for 59:30."""
    codes, spelled = pd.factorize(cells)
    text = without_zone(pd.Series(spelled, dtype="str"))
    parts = text.str.extract(_TIME)
    days, lead, middle, last = (
        parts[key].astype(float).fillna(0) for key in ("days", "lead", "middle", "last")
    )
    lead = lead.mask(parts["half"].notna(), lead % 12 + 12 * (parts["half"] == "p"))
    clock = 3600 * lead + 60 * middle + last
    in_minutes = parts["last"].isna() & (parts["fraction"].notna() | minutes_first)
    clock = clock.mask(in_minutes, clock / 60) + ("0." + parts["fraction"]).astype(float).fillna(0)
    # In "-1 days +23:00:00", the sign belongs to the days alone.
    sign = np.where(parts["sign"].notna(), -1, 1)
    seconds = (sign * days * SECONDS_A_DAY + clock).where(parts["days"].notna(), sign * clock)
    iso = pd.to_timedelta(
        text.where(text.str.fullmatch(_ISO_DURATION)).str.upper(), errors="coerce"
    )
    found = seconds.where(parts[["days", "lead"]].notna().any(axis=1), iso.dt.total_seconds())
    return np.append(found.to_numpy(float), np.nan)[codes]


def has_minutes_first(cells: pd.Series) -> bool:
    """Whether cells such as 59:30 stand beside 1:02:03, and so lack the hours."""
    parts = pd.Series(cells.dropna().unique(), dtype="str").str.extract(_TIME)
    lead, short = parts["lead"].astype(float), parts["last"].isna()
    return bool(lead[short].median() > lead[~short].max() and parts["half"].isna().all())
