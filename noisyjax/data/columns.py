"""What each column of a table is, and how it is to be scaled."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from noisyjax.data.categories import pack_rare
from noisyjax.data.dates import (
    CYCLES,
    DATE,
    Zone,
    order_marks,
    shown_order,
    starts_with_year,
    to_days,
    usual_order,
    zone_of,
)
from noisyjax.data.names import match_columns
from noisyjax.data.numbers import (
    decimal_marks,
    has_per_cent,
    marks_in_use,
    settle_marks,
    stands_for_missing,
    to_numbers,
)
from noisyjax.data.times import SECONDS_A_DAY, has_minutes_first, to_seconds
from noisyjax.errors import listing

MAX_CATEGORIES = 100  # A column's rarer values share the code of a missing one.
MAX_CHARACTERS = 12_000  # Only so many are read of a row's text.
NUMBERS_ROWS = ("it looks like an id", "it numbers the rows")
_MOSTLY = 0.9  # With this share of numbers among its filled cells, a column is numeric.
_TOP_ROWS = 2000  # They settle the decimal mark.
_FEWEST_FOR_ID = 20  # In fewer rows, distinct values are no sign of an id.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: \d+$)|[a-z]I[dD]$")
_MEASURE = r"[<>~+-]?\s*\d[\d.,]*\s*\D{0,8}"  # Such as <4 or 70.3 kg.
_UNIT = r"^[+-]?\d[\d.,]*\s*([^\d\s.,]\D{0,7}[23]?)$"
_NORMAL_QUARTILES = 1.349  # The distance between a standard normal's quartiles.

Use = Literal["number", "measure", "date", "time", "category", "text", "unused"]


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column is used. Its fields are plain JSON values, so a model file can keep them."""

    name: str
    use: Use  # A measure is a number with a unit, and a time is one of day or a duration.
    how: str  # For the reader of a report.
    centre: float = 0.0
    spread: float = 1.0
    gaps: bool = False  # Whether cells were missing. A second feature then marks a missing number.
    categories: Sequence[str] = ()
    warning: str = ""
    # The rest says how training spelled its cells, so that new ones are read alike.
    day_first: bool = False
    marks: str | None = None  # A number's decimal and thousands marks, or a date's separators.
    zone: Zone = ""
    unit: str = ""  # Such as kg or %. For a time, "minutes" if those come first in 59:30.
    usual: Sequence[float] = ()  # The sizes between which most of the numbers but zero lie.
    binary: bool = False  # Whether each number is 0 or 1.
    rare: str = ""  # The values that are no categories, from `pack_rare`.
    characters: int = MAX_CHARACTERS  # How much is read of a text.

    @property
    def cycles(self) -> Sequence[float]:
        """The periods, in days, in which its place is two more features."""
        return {"date": CYCLES, "time": (1,)}.get(self.use, ())

    @property
    def width(self) -> int:
        """The number of features that it becomes. Those of text come after all others."""
        if self.use in ("category", "text", "unused"):
            return len(self.categories)
        return 1 + self.gaps + 2 * len(self.cycles)


class Cells:
    """A frame's columns, as numbers or as text. One column may settle how another is spelled."""

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self._name, self.frame = name, frame
        self._top = top = frame.head(_TOP_ROWS).select_dtypes(exclude=["number", "bool"])
        self._marks = set().union(*(decimal_marks(as_text(top[column])) for column in top))

    def text(self, column: str) -> pd.Series:
        """In lower case, so that Red and red are one category."""
        return as_text(self.frame[column]).str.normalize("NFKC").str.lower()

    def numbers(self, column: str) -> np.ndarray:
        """float64, with NaN for a cell that is missing, infinite or no number."""
        return _as_numbers(self.frame[column], self._marks)

    def clear_numbers(self, column: str, trained: str | None = None) -> np.ndarray:
        """`numbers`, but 1,234 is refused unless the table or the marks of training settle it."""
        return _as_numbers(self.frame[column], self._settled(column, trained))

    def number_marks(self, column: str) -> str:
        """Its decimal and thousands marks. Refuses them where `clear_numbers` does."""
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return "." * bool((self.numbers(column) % 1 > 0).any())
        return marks_in_use(as_text(cells), self._settled(column, None))

    def numbers_like(self, column: str, cells: pd.Series) -> np.ndarray:
        """Other cells as numbers, read with the decimal mark of this column."""
        top = self.frame[column].head(_TOP_ROWS)
        return _as_numbers(pd.concat([top, cells]), self._marks)[len(top) :]

    def is_numeric(self, column: str) -> bool:
        """Whether nearly all of its filled cells are numbers."""
        count = np.isfinite(self.numbers(column)).sum()
        if count == len(self.frame):
            return count > 0
        return count > _MOSTLY * (~stands_for_missing(as_text(self.frame[column]))).sum()

    def without_unit(self, column: str, unit: str) -> "Cells":
        """That one column, with 70.3 in place of 70.3 kg."""
        bare = Cells(self._name, self.text(column).str.removesuffix(unit).to_frame(column))
        bare._marks = bare._marks or self._marks
        return bare

    def day_first(self, column: str, otherwise: bool | None) -> bool | None:
        """Whether the day comes first, if these dates or others that are written alike show it."""
        text = self.text(column)
        if (own := shown_order(text)) is not None:
            return own
        if otherwise is not None or starts_with_year(text):
            return otherwise
        orders = self._orders.get(order_marks(text), set())
        return next(iter(orders)) if len(orders) == 1 else None

    @functools.cached_property
    def _orders(self) -> dict[str, set[bool]]:
        """The orders of day and month that the columns show, by their separators."""
        found: dict[str, set[bool]] = {}
        for column in self._top:
            if (order := shown_order(text := as_text(self._top[column]))) is not None:
                found.setdefault(order_marks(text), set()).add(order)
        return found

    def _settled(self, column: str, trained: str | None) -> set[str]:
        if pd.api.types.is_numeric_dtype(cells := self.frame[column]):
            return self._marks
        what = f"Column {column!r} of {self._name}"
        return settle_marks(what, as_text(cells), self._marks, trained)


def _as_numbers(cells: pd.Series, marks: set[str]) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        values = to_numbers(as_text(cells), marks)
    return np.where(np.isfinite(values), values, np.nan)


def as_text(cells: pd.Series) -> pd.Series:
    """Trimmed strings, the empty ones missing. Floats that are all whole lose their point."""
    if pd.api.types.is_float_dtype(cells) and (cells.abs().fillna(0) % 1 == 0).all():
        cells = cells.astype("Int64") if cells.abs().fillna(0).max() < 2**53 else cells
    if cells.dtype == object:
        cells = cells.map(lambda cell: cell.hex() if isinstance(cell, bytes) else cell)
    text = cells.astype("str").str.strip()
    return text.mask(text == "")


def describe(cells: Cells, name: str) -> Column:
    """Decides how to use a column, from its name and its cells. It never sees a label."""
    values = cells.numbers(name)
    missing = np.isnan(values)
    if not missing.any():
        return _number(cells, name, values, [])
    text = cells.text(name)
    words, numbers = _unread(text, values), values[~missing]
    measured = len(np.unique(numbers)) >= _FEWEST_FOR_ID + 2 * words.nunique()
    if measured or len(numbers) > _MOSTLY * (len(numbers) + len(words)):
        return _number(cells, name, values, words.tolist())
    if words.empty:
        return Column(name, "unused", "it is empty")
    top = words.head(1000)
    are_times = np.isfinite(to_seconds(top)).mean() >= _MOSTLY
    if not are_times and top.str.fullmatch(DATE).mean() >= _MOSTLY:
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
        return Column(name, "unused", "it is constant")
    if len(counts) > _MOSTLY * counts.sum() >= _FEWEST_FOR_ID * _MOSTLY or counts.iloc[0] == 1:
        return Column(name, "unused", "its text hardly repeats, like an id's")
    kept = counts[counts > 1].head(MAX_CATEGORIES).index.tolist()
    how = f"one-hot, for {len(kept)} of its {len(counts):,} values"
    rare = pack_rare(counts.index[len(kept) :])
    return Column(name, "category", how, gaps=bool(text.hasnans), categories=kept, rare=rare)


def is_id_name(name: str) -> bool:
    """Whether it is a name such as PassengerId, customerID or order_id."""
    return bool(_ID_NAME.search(name)) and name.lower().endswith("id")


def is_prose(cells: pd.Series) -> bool:
    """Whether a column holds free text: phrases, too many of them to be categories."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = as_text(cells.head(_TOP_ROWS)).dropna()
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
        return Column(name, "unused", "it holds dates", warning=warning)
    days = to_days(text, day_first, zone := zone_of(text))
    if len(np.unique(days[~np.isnan(days)])) < 2:
        return Column(name, "unused", "it holds dates")
    how = "as a time, and as its place in the year, the week and the day"
    column = _scaled(name, days, _unread(text, days).tolist(), "date")
    marks = order_marks(text)
    return dataclasses.replace(column, how=how, day_first=day_first, marks=marks, zone=zone)


def _time(name: str, text: pd.Series) -> Column:
    days = to_seconds(text, minutes_first := has_minutes_first(text)) / SECONDS_A_DAY
    column = _scaled(name, days, _unread(text, days).tolist(), "time")
    how = "as a length of time, and as its place in the day"
    return dataclasses.replace(column, how=how, unit="minutes" * minutes_first)


def _measure(cells: Cells, name: str, words: pd.Series) -> Column | None:
    """A column such as 70.3 kg as a number, if nearly all of its words have one unit."""
    units = words.str.extract(_UNIT)[0].value_counts()
    if units.empty or units.iloc[0] < _MOSTLY * len(words):
        return None
    bare = cells.without_unit(name, unit := units.index[0])
    if np.isnan(values := bare.numbers(name)).all():
        return None
    column = _number(bare, name, values, _unread(cells.text(name), values).tolist())
    if not column.width:
        return None
    return dataclasses.replace(column, use="measure", how=f"in {unit}, {column.how}", unit=unit)


def _number(cells: Cells, name: str, values: np.ndarray, words: list[str]) -> Column:
    known = np.sort(values[~np.isnan(values)])
    gaps = len(values) - len(known)
    if known[0] == known[-1] and not gaps:
        return Column(name, "unused", "it is constant")
    if len(known) >= _FEWEST_FOR_ID and (known == known.round()).all():
        steps = np.diff(known)
        if _ID_NAME.search(name):
            if (steps > 0).mean() >= _MOSTLY:
                return Column(name, "unused", NUMBERS_ROWS[0])
        elif (steps > 0).all() and (steps == 1).mean() >= _MOSTLY:
            return Column(name, "unused", NUMBERS_ROWS[1])
    sized = abs(values) > 0
    signs = np.unique(has_per_cent(cells.frame[name])[sized])
    return dataclasses.replace(
        _scaled(name, values, words, "number"),
        marks=cells.number_marks(name),
        unit="%" * bool(signs.any()),
        usual=np.quantile(abs(values[sized]), [0.05, 0.95]).tolist() if len(signs) == 1 else (),
        binary=not words and bool(np.isin(known, (0, 1)).all()),
    )


def _scaled(name: str, values: np.ndarray, words: list[str], use: Use) -> Column:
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
            f"Column {name!r} is not a {use} in {len(words):,} of its cells "
            f"({listing(map(repr, dict.fromkeys(words)), 3)}). They count as missing."
        )
    how = "scaled" + (f"; {gaps:,} missing cells are marked" if gaps else "")
    return Column(name, use, how, float(centre), float(spread), gaps > 0, warning=warning)


def texts_of(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """[N]: each row's text columns, joined by line breaks."""
    used = [column for column in columns if column.use == "text"]
    keys = match_columns(name, frame.columns, [column.name for column in used])
    first, *rest = (as_text(frame[key]).fillna("") for key in keys)
    joined = first.str.cat(rest, "\n") if rest else first
    return joined.str.strip().str.normalize("NFC").str[: used[0].characters].to_numpy(object)
