"""What each column of a table is, and how it is to be scaled."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from noisyjax.data.names import match_columns
from noisyjax.data.tables.categories import pack_rare
from noisyjax.data.tables.cells import MOSTLY, TOP_ROWS, Cells, as_text
from noisyjax.data.tables.dates import (
    DATE,
    order_marks,
    to_days,
    usual_order,
    zone_of,
)
from noisyjax.data.tables.numbers import (
    has_per_cent,
    stands_for_missing,
)
from noisyjax.data.tables.roles import Column, Role
from noisyjax.data.tables.times import SECONDS_A_DAY, has_minutes_first, to_seconds
from noisyjax.errors import listing

MAX_CATEGORIES = 100  # A column's rarer values share the code of a missing one.
_FEWEST_FOR_ID = 20  # In fewer rows, distinct values are no sign of an id.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: \d+$)|[a-z]I[dD]$")
_MEASURE = r"[<>~+-]?\s*\d[\d.,]*\s*\D{0,8}"  # Such as <4 or 70.3 kg.
_UNIT = r"^[+-]?\d[\d.,]*\s*([^\d\s.,]\D{0,7}[23]?)$"
_NORMAL_QUARTILES = 1.349  # The distance between a standard normal's quartiles.


def describe(cells: Cells, name: str) -> Column:
    """Decides how to use a column, from its name and its cells. It never sees a label."""
    values = cells.numbers(name)
    missing = np.isnan(values)
    if not missing.any():
        return _number(cells, name, values, [])
    text = cells.text(name)
    words, numbers = _unread(text, values), values[~missing]
    measured = len(np.unique(numbers)) >= _FEWEST_FOR_ID + 2 * words.nunique()
    if measured or len(numbers) > MOSTLY * (len(numbers) + len(words)):
        return _number(cells, name, values, words.tolist())
    if words.empty:
        return Column(name, Role.CONSTANT)
    top = words.head(1000)
    are_times = np.isfinite(to_seconds(top)).mean() >= MOSTLY
    if not are_times and top.str.fullmatch(DATE).mean() >= MOSTLY:
        return _date(cells, name, text)
    plain, distinct = as_category(name, text), text.nunique()
    # A few times that all repeat, such as shifts, lose nothing as categories.
    if distinct > max(len(plain.categories), 1) and are_times:
        return _time(name, text)
    if distinct > _FEWEST_FOR_ID and (measure := _measure(cells, name, top)):
        return measure
    if distinct > _FEWEST_FOR_ID and text.dropna().str.fullmatch(_MEASURE).mean() > 0.5:
        warning = (
            f"Column {name!r} has cells such as {words.iloc[0]!r}, so it is not numeric. "
            "If it is a measurement, write each cell as a number in one unit."
        )
        return dataclasses.replace(plain, warning=warning)
    return plain


def as_category(name: str, text: pd.Series) -> Column:
    """A column of lower-case text as one-hot features, if its values repeat."""
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) + text.hasnans == 1:
        return Column(name, Role.CONSTANT)
    if len(counts) > MOSTLY * counts.sum() >= _FEWEST_FOR_ID * MOSTLY or counts.iloc[0] == 1:
        return Column(name, Role.DISTINCT)
    kept = counts[counts > 1].head(MAX_CATEGORIES).index.tolist()
    rare = pack_rare(counts.index[len(kept) :])
    return Column(name, Role.CATEGORY, gaps=bool(text.hasnans), categories=kept, rare=rare)


def is_id_name(name: str) -> bool:
    """Whether it is a name such as PassengerId, customerID or order_id."""
    return bool(_ID_NAME.search(name)) and name.lower().endswith("id")


def is_prose(cells: pd.Series) -> bool:
    """Whether a column holds free text: phrases, too many of them to be categories."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = as_text(cells.head(TOP_ROWS)).dropna()
    # Some scripts put no spaces between words.
    phrases = text.str.contains("\\S\\s+\\S|[\u0e00-\u0eff\u3040-\u9fff]{4}") & ~text.str.fullmatch(
        DATE
    )
    return phrases.sum() > len(text) / 2 and text.nunique() > min(MAX_CATEGORIES, len(text) / 2)


def _unread(text: pd.Series, values: np.ndarray) -> pd.Series:
    """The cells that are filled, but gave no value."""
    words = text[np.isnan(values)].dropna()
    return words[~stands_for_missing(words)]


def _date(cells: Cells, name: str, text: pd.Series) -> Column:
    if (day_first := cells.day_first(name, usual_order(text))) is None:
        warning = (
            f"Column {name!r} has dates such as {text.dropna().iloc[0]!r}, whose day cannot be "
            "told from their month or year, so it is not used. Write them like 2024-03-31."
        )
        return Column(name, Role.UNCLEAR_DATE, warning=warning)
    days = to_days(text, day_first, zone := zone_of(text))
    if len(np.unique(days[~np.isnan(days)])) < 2:
        return Column(name, Role.CONSTANT)
    column = _scaled(name, days, _unread(text, days).tolist(), Role.DATE)
    marks = order_marks(text)
    return dataclasses.replace(column, day_first=day_first, marks=marks, zone=zone)


def _time(name: str, text: pd.Series) -> Column:
    days = to_seconds(text, minutes_first := has_minutes_first(text)) / SECONDS_A_DAY
    column = _scaled(name, days, _unread(text, days).tolist(), Role.TIME)
    return dataclasses.replace(column, unit="minutes" * minutes_first)


def _measure(cells: Cells, name: str, words: pd.Series) -> Column | None:
    """A column such as 70.3 kg as a number, if nearly all of its words have one unit."""
    units = words.str.extract(_UNIT)[0].value_counts()
    if units.empty or units.iloc[0] < MOSTLY * len(words):
        return None
    bare = cells.without_unit(name, unit := units.index[0])
    if np.isnan(values := bare.numbers(name)).all():
        return None
    column = _number(bare, name, values, _unread(cells.text(name), values).tolist())
    if not column.width:
        return None
    return dataclasses.replace(column, role=Role.MEASURE, unit=unit)


def _number(cells: Cells, name: str, values: np.ndarray, words: list[str]) -> Column:
    known = np.sort(values[~np.isnan(values)])
    gaps = len(values) - len(known)
    if known[0] == known[-1] and not gaps:
        return Column(name, Role.CONSTANT)
    if len(known) >= _FEWEST_FOR_ID and (known == known.round()).all():
        steps = np.diff(known)
        if _ID_NAME.search(name):
            if (steps > 0).mean() >= MOSTLY:
                return Column(name, Role.ROW_NUMBER)
        elif (steps > 0).all() and (steps == 1).mean() >= MOSTLY:
            return Column(name, Role.ROW_NUMBER)
    sized = abs(values) > 0
    signs = np.unique(has_per_cent(cells.frame[name])[sized])
    return dataclasses.replace(
        _scaled(name, values, words, Role.NUMBER),
        marks=cells.number_marks(name),
        unit="%" * bool(signs.any()),
        usual=np.quantile(abs(values[sized]), [0.05, 0.95]).tolist() if len(signs) == 1 else (),
        binary=not words and bool(np.isin(known, (0, 1)).all()),
    )


def _scaled(name: str, values: np.ndarray, words: list[str], role: Role) -> Column:
    known = values[~np.isnan(values)]
    gaps = len(values) - len(known)
    low, centre, high = np.quantile(known, [0.25, 0.5, 0.75])
    spread = (high - low) / _NORMAL_QUARTILES
    if spread == 0:  # Most cells hold one value. A typical other one will be 2 from it.
        others = abs(known[known != centre] - centre)
        spread = np.median(others) / 2 if len(others) else 1
    warning = ""
    if words:
        warning = (
            f"Column {name!r} is not a {role} in {len(words):,} of its cells "
            f"({listing(map(repr, dict.fromkeys(words)), 3)}). They count as missing."
        )
    return Column(name, role, float(centre), float(spread), gaps > 0, warning=warning)


def texts_of(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """[N]: each row's text columns, joined by line breaks."""
    used = [column for column in columns if column.role == Role.TEXT]
    keys = match_columns(name, frame.columns, [column.name for column in used])
    first, *rest = (as_text(frame[key]).fillna("") for key in keys)
    joined = first.str.cat(rest, "\n") if rest else first
    return joined.str.strip().str.normalize("NFC").str[: used[0].characters].to_numpy(object)
