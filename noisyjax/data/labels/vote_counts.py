"""Refusing columns that count the votes for each class, where annotators are expected."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from noisyjax.data.tables.cells import MOSTLY, TOP_ROWS, as_text
from noisyjax.data.tables.numbers import to_numbers
from noisyjax.errors import InputError, listing
from noisyjax.tasks.spellings import plain_spelling

_FEWEST_ROWS = 10
_ROUNDING = 0.03  # Shares that were rounded add up to their total within this part of it.
# Annotators agree, so their columns correlate. Columns that take over _FEW_VALUES values are no
# annotators if their correlation is under _LEAST_CORRELATION, and their kappa under _LEAST_KAPPA.
_FEW_VALUES = 5
_LEAST_CORRELATION = 0.1
_LEAST_KAPPA = 0.05
_STRONG_CORRELATION = 0.5  # One pair of columns with it shows that they may be annotators.


def refuse_counts(name: str, cells: pd.DataFrame, classes: Collection[str]) -> None:
    """Refuses `cells`, the columns that were named as annotators, if they look like counts.

    `classes` are those of the data's own labels, if it has any.
    """
    stride = len(cells) // TOP_ROWS + 1
    sample = cells.iloc[::stride]  # At most TOP_ROWS rows, evenly spaced.
    numbers = {}
    for key in sample:
        text = as_text(sample[key]).str.removesuffix("%")
        numbers[key] = to_numbers(text, marks=set())
        could_be_count = text.isna() | (numbers[key] >= 0)
        if could_be_count.mean() < MOSTLY:
            return
    table = pd.DataFrame(numbers).dropna(how="all")
    if table.shape[1] < 2:
        return
    reason = _why_counts(table, {plain_spelling(label) for label in classes})
    if reason is not None:
        raise InputError(
            f"The columns {listing(cells.columns, 4)} of {name} look like counts of votes for each "
            f"class, and not like annotators: {reason}. Give --votes a table of id, annotator and "
            "label, with a row for each vote. Or audit each row's commonest class, as label_column."
        )


def _why_counts(table: pd.DataFrame, classes: set[str]) -> str | None:
    """Returns the reason to take these numbers for counts, if there is one."""
    is_named_by_class = all(plain_spelling(key) in classes for key in table)
    # Annotators may be numbered too, so classes such as 0, 1 and 2 prove nothing.
    classes_are_numbered = all(name.isdigit() for name in classes)
    if is_named_by_class and not classes_are_numbered:
        return "they are named after the classes"
    if len(table) < _FEWEST_ROWS:
        return None
    total = _constant_total(table)
    if total is not None:
        return f"they add up to {total:g}"
    if _are_unrelated(table):
        return "their numbers do not rise and fall together"
    return None


def _constant_total(table: pd.DataFrame) -> float | None:
    """Returns the sum that nearly all rows share, as rows of counts do, or else None."""
    totals = table.sum(axis=1)
    usual_total = totals.median()
    # Counts add up exactly. Shares and per cents, which add up to 1 or 100, may be rounded.
    may_be_rounded = np.isclose(usual_total, [1, 100], rtol=_ROUNDING).any()
    tolerance = _ROUNDING if may_be_rounded else 0
    has_total = np.isclose(totals, usual_total, rtol=tolerance)

    # A shared sum proves nothing if a column never varies, or if a row repeats a single number.
    filled = table.fillna(0)
    has_constant_column = (filled.nunique() == 1).any()
    cells_differ = filled.nunique(axis=1) > 1  # Within each row.
    share_like_counts = (has_total & cells_differ).mean()
    if usual_total <= 0 or has_constant_column or share_like_counts < MOSTLY:
        return None

    # Annotators who nearly always vote for one class also give most rows the same sum. But then
    # the rows with any other vote have a different sum, whereas rows of counts keep theirs.
    commonest = table.stack().mode().iloc[0]  # The commonest number in the whole table.
    is_other = table.notna() & (table != commonest)
    has_other = is_other.any(axis=1).to_numpy()
    if not has_other.any() or has_total[has_other].mean() < 0.5:
        return None
    return usual_total


def _are_unrelated(table: pd.DataFrame) -> bool:
    """Tests whether the columns clearly correlate less than those of annotators do."""
    pairs = np.triu_indices(table.shape[1], k=1)  # Each pair of columns, once.
    rank_correlations = table.rank().corr(min_periods=_FEWEST_ROWS)
    correlations = rank_correlations.to_numpy()[pairs]
    correlations = correlations[np.isfinite(correlations)]
    if len(correlations) == 0:
        return False
    is_filled = table.notna().to_numpy(float)
    shared_rows = (is_filled.T @ is_filled)[pairs]  # For each pair, the rows that both fill.
    sample_size = shared_rows[shared_rows >= _FEWEST_ROWS].sum()
    three_standard_errors = 3 / np.sqrt(sample_size)

    # A negative correlation speaks against annotators. So does a slightly positive one, if the
    # columns take many values and agree hardly more often than by chance.
    needed_correlation = 0.0
    has_many_values = table.stack().nunique() > _FEW_VALUES
    if has_many_values and _kappa(table) < _LEAST_KAPPA:
        needed_correlation = _LEAST_CORRELATION
    is_weak = correlations.mean() + three_standard_errors < needed_correlation
    return bool(is_weak and correlations.max() < _STRONG_CORRELATION)


def _kappa(table: pd.DataFrame) -> float:
    """Returns kappa: how far two cells of a row are equal more often than by chance."""
    cells = table.stack().dropna().droplevel(1)  # The filled cells, each indexed by its row.
    equal_cells = cells.groupby(level=0).value_counts()  # How often each row has each number.
    filled_cells = table.count(axis=1)
    equal_pairs = (equal_cells * (equal_cells - 1)).sum()
    all_pairs = (filled_cells * (filled_cells - 1)).sum()
    agreement = equal_pairs / all_pairs
    share_of_value = cells.value_counts(normalize=True)
    chance = (share_of_value**2).sum()
    return (agreement - chance) / (1 - chance)
