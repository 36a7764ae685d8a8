"""Finding a cell's category, however it is spelled: 1, 1.0 and 01, or true and yes.

A value's *canonical* spelling is the one that all spellings of the same number or time share. A
*rare* value occurred in training, but too seldom to get a feature.
"""

import base64
import decimal
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from noisyjax.data.tables.numbers import stands_for_missing
from noisyjax.data.tables.times import to_seconds

TRUTH = {
    **dict.fromkeys(["true", "yes", "t", "y", "1"], 1),
    **dict.fromkeys(["false", "no", "f", "n", "0"], 0),
}
_NUMBER = re.compile(r"[+-]?\d{1,25}(\.\d*|,(?!\d{3}$)\d+)?")  # Not 1,234, which is ambiguous.
_MAY_BE_TIME = r"\d(?::| day|s$)"  # As in 1:30, 2 days or pt5s.


def pack_rare(values: Sequence[str]) -> str:
    """Returns short hashes of the rare values as one text, by which a model knows them again.

    Each value has two hashes: one of its exact spelling, and one of its canonical spelling.
    """
    hashes = np.concatenate([_hashes(values), _canonical_hashes(_canonical(values))])
    packed = np.unique(hashes).astype("<u4").tobytes()
    return base64.b64encode(packed).decode()


def find_categories(
    cells: pd.Series, categories: Sequence[str], rare: str, gaps: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Finds each cell among the categories of training.

    Args:
        cells: [N], lower-case text.
        categories: The values that have a feature.
        rare: The values that training had too seldom for a feature, from `pack_rare`.
        gaps: Whether training had empty cells.

    Returns:
        [N], each cell's place among the categories or -1; and [N] bool, whether its value is new.
    """
    # Each distinct value is looked up once, and the result is spread to the cells at the end.
    value_of_cell, distinct = pd.factorize(cells)  # An empty cell gets -1.
    values = pd.Series(distinct, dtype="str")
    known = pd.Series(categories, dtype="str")
    rare_hashes = np.frombuffer(base64.b64decode(rare), "<u4")

    # A value that training spelled the same way is settled. The others go by what they mean.
    category_of_value = pd.Index(known).get_indexer(values)  # It is -1 where there is none.
    is_spelled_as_rare = np.isin(_hashes(values), rare_hashes)
    is_unsettled = (category_of_value < 0) & ~is_spelled_as_rare
    unsettled = np.flatnonzero(is_unsettled)  # Their places in `values`.
    canonical = _canonical(values.iloc[unsettled].tolist())
    category_of_value[unsettled] = _places_by_meaning(canonical, known)

    # A value is unknown if it means neither a category nor a rare value of training.
    has_no_category = category_of_value[unsettled] < 0
    is_rare = np.isin(_canonical_hashes(canonical), rare_hashes)
    unknown = unsettled[has_no_category & ~is_rare]  # Their places in `values`.

    # Programs empty a cell such as NA, or write NA for an empty one. So if training had one such
    # category and no empty cell, that category takes all cells that are missing.
    missing_categories = np.flatnonzero(stands_for_missing(known))
    one_takes_missing = len(missing_categories) == 1 and not gaps
    category_of_missing = missing_categories[0] if one_takes_missing else -1
    means_missing = stands_for_missing(values.iloc[unknown]).to_numpy(bool)
    missing_values = unknown[means_missing]
    new_values = unknown[~means_missing]
    category_of_value[missing_values] = category_of_missing

    is_new = np.isin(value_of_cell, new_values)
    # An empty cell's -1 takes the entry that is appended.
    category_of_value = np.append(category_of_value, category_of_missing)
    return category_of_value[value_of_cell], is_new


def _places_by_meaning(canonical: pd.Series, categories: pd.Series) -> pd.Series:
    """Returns the place of the one category that means the same as each value, or -1.

    So 1.0 finds the category 1, and true finds yes. `canonical` has the values after `_canonical`.
    """
    meanings = _canonical(categories)
    is_filled = ~stands_for_missing(categories)
    is_yes_or_no_column = meanings[is_filled].isin(TRUTH).all()
    if is_yes_or_no_column:
        meanings = meanings.map(_as_truth_value)
        canonical = canonical.map(_as_truth_value)
    unambiguous = meanings.drop_duplicates(keep=False)
    place_of_meaning = dict(zip(unambiguous, unambiguous.index, strict=True))
    return canonical.map(place_of_meaning).fillna(-1)


def _as_truth_value(word: str) -> int | str:
    return TRUTH.get(word, word)


def _canonical(values: Sequence[str]) -> pd.Series:
    """Returns the values with one spelling of each number, time and run of spaces."""
    text = pd.Series(values, dtype="str").str.replace(r"\s+", " ", regex=True)
    with_plain_numbers = text.map(_plain_number).astype("str")
    possible_times = text.where(text.str.contains(_MAY_BE_TIME))
    seconds = pd.Series(to_seconds(possible_times))
    spelled_as_seconds = seconds.astype("str") + " seconds"
    return with_plain_numbers.mask(seconds.notna(), other=spelled_as_seconds)


def _plain_number(text: str) -> str:
    """Returns a number without needless zeros, and any other text as it is."""
    if not _NUMBER.fullmatch(text):
        return text
    number = decimal.Decimal(text.replace(",", "."))
    return f"{number.normalize():f}"


def _hashes(values: Sequence[str]) -> np.ndarray:
    return pd.util.hash_array(np.asarray(values, object), categorize=False).astype(np.uint32)


def _canonical_hashes(canonical: pd.Series) -> np.ndarray:
    """Returns hashes with their bits inverted, so that none is taken for an exact spelling's."""
    return ~_hashes(canonical)
