"""From a table's columns to a network's features: what each column is, and how it is scaled."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from noisyjax.data.dates import CYCLES, DATE, is_day_first, phases, to_days
from noisyjax.data.numbers import decimal_marks, stands_for_missing, to_numbers
from noisyjax.errors import InputError, listing

MAX_CATEGORIES = 100  # A column's rarer values share the code of a missing one.
MAX_CHARACTERS = 2000  # Only so many are read of a row's text.
NUMBERS_ROWS = ("it looks like an id", "it numbers the rows")
_MOSTLY = 0.9  # With this share of numbers among its filled cells, a column is numeric.
_TOP_ROWS = 2000  # They settle the decimal mark.
_FEWEST_FOR_ID = 20  # In fewer rows, distinct values are no sign of an id.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: \d+$)|[a-z]I[dD]$")
_MEASURE = r"[<>~+-]?\s*\d[\d.,]*\s*\D{0,8}"  # Such as <4 or 70.3 kg.
_NORMAL_QUARTILES = 1.349  # The distance between a standard normal's quartiles.


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column is used. Its fields are plain JSON values, so a model file can keep them."""

    name: str
    use: Literal["number", "category", "date", "text", "unused"]
    how: str  # For the reader of a report.
    centre: float = 0.0
    spread: float = 1.0
    gaps: bool = False  # Whether a number has a second feature, which marks its missing cells.
    categories: Sequence[str] = ()
    warning: str = ""
    day_first: bool = False  # Of a date.

    @property
    def width(self) -> int:
        """The number of features that it becomes. Those of text come after all others."""
        scaled = 1 + self.gaps + 2 * len(CYCLES) * (self.use == "date")
        return scaled if self.use in ("number", "date") else len(self.categories)


class Cells:
    """A frame's columns, as numbers or as text."""

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self._name, self._frame = name, frame
        top = frame.head(_TOP_ROWS).select_dtypes(exclude=["number", "bool"])
        self._marks = set().union(*(decimal_marks(as_text(top[column])) for column in top))

    def text(self, column: str) -> pd.Series:
        """In lower case, so that Red and red are one category."""
        return as_text(self._frame[column]).str.normalize("NFKC").str.lower()

    def numbers(self, column: str) -> np.ndarray:
        """float64, with NaN for a cell that is missing, infinite or no number."""
        return self._as_numbers(column, self._frame[column])

    def numbers_like(self, column: str, cells: pd.Series) -> np.ndarray:
        """Other cells as numbers, read with the decimal mark of this column."""
        top = self._frame[column].head(_TOP_ROWS)
        return self._as_numbers(column, pd.concat([top, cells]))[len(top) :]

    def is_numeric(self, column: str) -> bool:
        """Whether nearly all of its filled cells are numbers."""
        count = np.isfinite(self.numbers(column)).sum()
        if count == len(self._frame):
            return count > 0
        return count > _MOSTLY * (~stands_for_missing(as_text(self._frame[column]))).sum()

    def _as_numbers(self, column: str, cells: pd.Series) -> np.ndarray:
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            values = to_numbers(f"Column {column!r} of {self._name}", as_text(cells), self._marks)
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
        return _number(name, values, [])
    text = cells.text(name)
    words = text[missing].dropna()
    words = words[~stands_for_missing(words)]
    numbers = values[~missing]
    measured = len(np.unique(numbers)) >= _FEWEST_FOR_ID + 2 * words.nunique()
    if measured or len(numbers) > _MOSTLY * (len(numbers) + len(words)):
        return _number(name, values, words.tolist())
    if words.empty:
        return Column(name, "unused", "it is empty")
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if words.head(1000).str.fullmatch(DATE).mean() >= _MOSTLY:
        return _date(name, text)
    if len(counts) + text.hasnans == 1:
        return Column(name, "unused", "it is constant")
    warning = ""
    if len(counts) > _FEWEST_FOR_ID and text.dropna().str.fullmatch(_MEASURE).mean() > 0.5:
        warning = (
            f"Column {name!r} has cells such as {words.iloc[0]!r}, so it is not numeric. "
            "If it is a measurement, leave only the numbers in it."
        )
    if len(counts) > _MOSTLY * counts.sum() >= _FEWEST_FOR_ID * _MOSTLY or counts.iloc[0] == 1:
        return Column(name, "unused", "its text hardly repeats, like an id's", warning=warning)
    kept = counts[counts > 1].head(MAX_CATEGORIES).index.tolist()
    how = f"one-hot, for {len(kept)} of its {len(counts):,} values"
    return Column(name, "category", how, categories=kept, warning=warning)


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


def _date(name: str, text: pd.Series) -> Column:
    if (day_first := is_day_first(text)) is None:
        warning = (
            f"Column {name!r} has dates such as {text.dropna().iloc[0]!r}, whose day cannot be "
            "told from their month or year, so it is not used. Write them like 2024-03-31."
        )
        return Column(name, "unused", "it holds dates", warning=warning)
    days = to_days(text, day_first)
    if len(np.unique(days[~np.isnan(days)])) < 2:
        return Column(name, "unused", "it holds dates")
    unread = text[np.isnan(days) & ~stands_for_missing(text)].tolist()
    how = "as a time, and as its place in the year, the week and the day"
    return dataclasses.replace(_scaled(name, days, unread, "date"), how=how, day_first=day_first)


def _number(name: str, values: np.ndarray, words: list[str]) -> Column:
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
    return _scaled(name, values, words, "number")


def _scaled(
    name: str, values: np.ndarray, words: list[str], use: Literal["number", "date"]
) -> Column:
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


def encode_columns(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """[N, D] float32. Numbers are centred, scaled, and squashed so that no outlier dominates.

    A mark is 2, which gives an even split the variance of a scaled number.
    """
    used = [column for column in columns if column.width]
    if absent := [column.name for column in used if column.name not in frame]:
        raise InputError(f"{name} has no column {listing(absent)}.")
    cells = Cells(name, frame)
    x, start = np.zeros((len(frame), sum(column.width for column in used)), np.float32), 0
    for column in used:
        if column.use in ("number", "date"):
            if column.use == "number":
                values = cells.numbers(column.name)
            else:
                values = to_days(cells.text(column.name), column.day_first)
                x[:, start + 1 + column.gaps : start + column.width] = phases(values)
            scaled = (values - column.centre) / column.spread
            x[:, start] = np.nan_to_num(np.clip(2 * np.arcsinh(scaled / 2), -10, 10))
            if column.gaps:
                x[:, start + 1] = 2 * np.isnan(scaled)
        else:
            codes = pd.Index(column.categories).get_indexer(cells.text(column.name))
            x[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 2
        start += column.width
    return x


def texts_of(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """[N]: each row's text columns, joined by line breaks."""
    keys = [column.name for column in columns if column.use == "text"]
    if absent := [key for key in keys if key not in frame]:
        raise InputError(f"{name} has no column {listing(absent)}.")
    first, *rest = (as_text(frame[key]).fillna("") for key in keys)
    joined = first.str.cat(rest, "\n") if rest else first
    return joined.str.strip().str.normalize("NFC").str[:MAX_CHARACTERS].to_numpy(object)
