"""Deciding what each column of a table holds, and how it is to be scaled.

A column's *words* are its cells that are filled in, but give no value of the kind in question.
"""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from noisyjax.data.names import match_columns
from noisyjax.data.tables.categories import pack_rare
from noisyjax.data.tables.cells import MOSTLY, TOP_ROWS, Cells, as_text
from noisyjax.data.tables.dates import DATE, order_marks, to_days, usual_order, zone_of
from noisyjax.data.tables.numbers import has_per_cent, stands_for_missing
from noisyjax.data.tables.roles import Column, Role
from noisyjax.data.tables.times import SECONDS_A_DAY, has_minutes_first, to_seconds
from noisyjax.errors import listing

MAX_CATEGORIES = 100  # A column's rarer values share the code of a missing one.
_MANY_VALUES = 20  # Fewer distinct values are no sign of an id or of a measurement.
_WORDS_EXAMINED = 1000
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: \d+$)"  # id, order_id or "Unnamed: 0", but not paid.
    r"|[a-z]I[dD]$"  # customerID or PassengerId.
)
_MEASURE = r"[<>~+-]?\s*\d[\d.,]*\s*\D{0,8}"  # Such as <4 or 70.3 kg.
_NUMBER_AND_UNIT = r"^[+-]?\d[\d.,]*\s*(?P<unit>[^\d\s.,]\D{0,7}[23]?)$"  # 70.3 kg, or 12 m2.
# Two words, or four letters of Thai, Lao, Japanese or Chinese, which put no spaces between words.
_PHRASE = "\\S\\s+\\S|[\u0e00-\u0eff\u3040-\u9fff]{4}"
_NORMAL_QUARTILES = 1.349  # The distance between a standard normal's quartiles.


def describe(cells: Cells, name: str) -> Column:
    """Decides how to use a column, from its name and its cells. It never sees a label."""
    values = cells.numbers(name)
    if not np.isnan(values).any():
        return _number_column(cells, name, values, words=[])
    text = cells.text(name)
    words = _cells_without_value(text, values)  # The filled cells that are no number.
    numbers = values[~np.isnan(values)]
    # Many distinct numbers outweigh a few distinct words, however often those repeat.
    has_many_values = len(np.unique(numbers)) >= _MANY_VALUES + 2 * words.nunique()
    is_mostly_numbers = len(numbers) > MOSTLY * (len(numbers) + len(words))
    if has_many_values or is_mostly_numbers:
        return _number_column(cells, name, values, words.tolist())
    if words.empty:
        return Column(name, Role.CONSTANT)
    return _describe_text(cells, name, text, words.head(_WORDS_EXAMINED))


def as_category(name: str, text: pd.Series) -> Column:
    """Describes a column of lower-case text as one-hot features, if its values repeat."""
    # The commonest come first, and equally common ones in alphabetical order.
    alphabetical_counts = text.value_counts().sort_index()
    counts = alphabetical_counts.sort_values(ascending=False, kind="stable")
    if text.nunique(dropna=False) == 1:
        return Column(name, Role.CONSTANT)
    filled_count = counts.sum()
    hardly_repeats = filled_count >= _MANY_VALUES and len(counts) > MOSTLY * filled_count
    never_repeats = counts.iloc[0] == 1
    if hardly_repeats or never_repeats:
        return Column(name, Role.DISTINCT)
    categories = counts[counts > 1].head(MAX_CATEGORIES).index.tolist()
    rare_values = counts.index[len(categories) :]
    rare = pack_rare(rare_values)
    return Column(name, Role.CATEGORY, gaps=bool(text.hasnans), categories=categories, rare=rare)


def is_id_name(name: str) -> bool:
    """Returns whether it is a name such as PassengerId, customerID or order_id."""
    # The pattern alone would also accept "index" and "Unnamed: 0".
    return bool(_ID_NAME.search(name)) and name.lower().endswith("id")


def is_prose(cells: pd.Series) -> bool:
    """Returns whether a column holds free text: phrases, too many of them to be categories."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = as_text(cells.head(TOP_ROWS)).dropna()
    is_phrase = text.str.contains(_PHRASE) & ~text.str.fullmatch(DATE)
    is_mostly_phrases = is_phrase.sum() > len(text) / 2
    category_limit = min(MAX_CATEGORIES, len(text) / 2)
    return is_mostly_phrases and text.nunique() > category_limit


def texts_of(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Returns [N]: each row's text columns, joined by line breaks."""
    text_columns = [column for column in columns if column.role == Role.TEXT]
    headings = match_columns(name, frame.columns, [column.name for column in text_columns])
    first, *others = [as_text(frame[heading]).fillna("") for heading in headings]
    joined = first.str.cat(others, sep="\n") if others else first
    texts = joined.str.strip().str.normalize("NFC")
    max_characters = text_columns[0].characters
    return texts.str[:max_characters].to_numpy(object)


def _cells_without_value(text: pd.Series, values: np.ndarray) -> pd.Series:
    """Returns the cells that are filled in, but whose value is NaN."""
    without_value = text[np.isnan(values)].dropna()
    return without_value[~stands_for_missing(without_value)]


def _describe_text(cells: Cells, name: str, text: pd.Series, words: pd.Series) -> Column:
    """Describes a column of no plain numbers: as dates, times, measures or else categories.

    `text` has all of its cells, and `words` the first of those that are filled and no number.
    """
    is_time = np.isfinite(to_seconds(words))
    are_times = is_time.mean() >= MOSTLY
    if not are_times and words.str.fullmatch(DATE).mean() >= MOSTLY:
        return _date_column(cells, name, text)
    category_column = as_category(name, text)
    distinct_count = text.nunique()
    has_one_value = distinct_count <= 1
    # A few times that all repeat, such as shifts, lose nothing as categories.
    categories_hold_all = distinct_count <= len(category_column.categories)
    if are_times and not has_one_value and not categories_hold_all:
        return _time_column(name, text)
    if distinct_count <= _MANY_VALUES:
        return category_column
    measure_column = _measure_column(cells, name, words)
    if measure_column:
        return measure_column

    # Cells such as <4, or in mixed units, look like measures and yet gave no column of them.
    share_of_measures = text.dropna().str.fullmatch(_MEASURE).mean()
    if share_of_measures > 0.5:
        warning = (
            f"Column {name!r} has cells such as {words.iloc[0]!r}, so it is not numeric. "
            "If it is a measurement, write each cell as a number in one unit."
        )
        return dataclasses.replace(category_column, warning=warning)
    return category_column


def _date_column(cells: Cells, name: str, text: pd.Series) -> Column:
    day_first = cells.day_first(name, otherwise=usual_order(text))
    if day_first is None:
        warning = (
            f"Column {name!r} has dates such as {text.dropna().iloc[0]!r}, whose day cannot be "
            "told from their month or year, so it is not used. Write them like 2024-03-31."
        )
        return Column(name, Role.UNCLEAR_DATE, warning=warning)
    zone = zone_of(text)
    days = to_days(text, day_first, zone)
    distinct_days = np.unique(days[~np.isnan(days)])
    if len(distinct_days) < 2:
        return Column(name, Role.CONSTANT)
    words = _cells_without_value(text, days).tolist()
    column = _scaled_column(name, Role.DATE, days, words)
    return dataclasses.replace(column, day_first=day_first, marks=order_marks(text), zone=zone)


def _time_column(name: str, text: pd.Series) -> Column:
    minutes_first = has_minutes_first(text)
    days = to_seconds(text, minutes_first) / SECONDS_A_DAY
    words = _cells_without_value(text, days).tolist()
    column = _scaled_column(name, Role.TIME, days, words)
    return dataclasses.replace(column, unit="minutes" if minutes_first else "")


def _measure_column(cells: Cells, name: str, words: pd.Series) -> Column | None:
    """Describes a column such as 70.3 kg as numbers, if nearly all of its words have one unit."""
    unit_counts = words.str.extract(_NUMBER_AND_UNIT)["unit"].value_counts()
    # The commonest unit comes first.
    if unit_counts.empty or unit_counts.iloc[0] < MOSTLY * len(words):
        return None
    unit = unit_counts.index[0]
    bare_cells = cells.without_unit(name, unit)
    values = bare_cells.numbers(name)
    if np.isnan(values).all():
        return None
    other_words = _cells_without_value(cells.text(name), values).tolist()
    column = _number_column(bare_cells, name, values, other_words)
    if column.role != Role.NUMBER:
        return None
    return dataclasses.replace(column, role=Role.MEASURE, unit=unit)


def _number_column(cells: Cells, name: str, values: np.ndarray, words: list[str]) -> Column:
    """Describes a column of numbers. `words` are its filled cells that are no number."""
    numbers = np.sort(values[~np.isnan(values)])
    has_no_gaps = len(numbers) == len(values)
    all_are_equal = numbers[0] == numbers[-1]
    if all_are_equal and has_no_gaps:
        return Column(name, Role.CONSTANT)
    if _are_row_numbers(name, numbers):
        return Column(name, Role.ROW_NUMBER)

    # A zero is the same with or without a per cent sign, so only the other numbers count here.
    is_nonzero = abs(values) > 0  # It is false for NaN too.
    is_per_cent = has_per_cent(cells.frame[name])[is_nonzero]
    all_or_none_are_per_cent = len(np.unique(is_per_cent)) == 1
    # If new rows gain or lose the per cent sign, these sizes show whether 12 % means 12 or 0.12.
    usual_sizes: Sequence[float] = ()
    if all_or_none_are_per_cent:
        usual_sizes = np.quantile(abs(values[is_nonzero]), [0.05, 0.95]).tolist()
    is_zero_or_one = bool(np.isin(numbers, (0, 1)).all())
    return dataclasses.replace(
        _scaled_column(name, Role.NUMBER, values, words),
        marks=cells.number_marks(name),
        unit="%" if is_per_cent.any() else "",
        usual=usual_sizes,
        binary=is_zero_or_one and not words,
    )


def _are_row_numbers(name: str, sorted_numbers: np.ndarray) -> bool:
    """Tests whether a column is nearly consecutive, or named like an id and nearly distinct."""
    are_whole = (sorted_numbers == sorted_numbers.round()).all()
    if len(sorted_numbers) < _MANY_VALUES or not are_whole:
        return False
    steps = np.diff(sorted_numbers)  # A step of 0 is a repeat.
    if _ID_NAME.search(name):
        return bool((steps > 0).mean() >= MOSTLY)
    return bool((steps > 0).all() and (steps == 1).mean() >= MOSTLY)


def _scaled_column(name: str, role: Role, values: np.ndarray, words: list[str]) -> Column:
    """Describes a column that is centred on its median, and scaled by its quartiles.

    `words` are the filled cells that gave no value, of which the user is warned.
    """
    numbers = values[~np.isnan(values)]
    lower_quartile, median, upper_quartile = np.quantile(numbers, [0.25, 0.5, 0.75])
    spread = (upper_quartile - lower_quartile) / _NORMAL_QUARTILES
    if spread == 0:  # Most cells hold one value. A typical other value will be 2 spreads from it.
        distances = abs(numbers[numbers != median] - median)
        spread = np.median(distances) / 2 if len(distances) else 1
    warning = ""
    if words:
        examples = listing(map(repr, dict.fromkeys(words)), 3)
        warning = (
            f"Column {name!r} is not a {role} in {len(words):,} of its cells ({examples}). "
            "They count as missing."
        )
    return Column(
        name,
        role,
        centre=float(median),
        spread=float(spread),
        gaps=len(numbers) < len(values),
        warning=warning,
    )
