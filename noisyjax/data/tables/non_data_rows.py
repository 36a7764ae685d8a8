"""Finding the rows of a table that are no examples: repeated headers, totals, units, footnotes.

The *edge* is a table's first and last few rows, where such rows usually stand. A *caption* is a
cell such as "Total" or "Mean". A label is *lone* if it is missing, or no other row has it.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.numbers import stands_for_missing, to_numbers
from noisyjax.errors import listing

REMARK = "units or a remark"
_TOTALS = "totals"
_EDGE_ROWS = 4  # At each end.
_ORDINARY_ROWS = 500  # So many rows from between the ends show what the columns are like.
_FEWEST_TO_SUM = 5
_COLUMNS_SUMMED = 8
_SUM_TOLERANCE = 5e-3  # The numbers may have been rounded.
_OUTSIZE = 1.5  # Times the largest other number of its column.
_CAPTION_WORDS = r"((sub-?|grand )?totals?|sum|mean|average|avg|median|count|min|max|std)\W*"
_CAPTION = rf"(?i){_CAPTION_WORDS}"
_ENDS_WITH_CAPTION = rf"(?i)(.* )?{_CAPTION_WORDS}"
_SUBTOTAL = r"(?i)(.+ total|sub-?total.*)\W*"  # Such as "North total" or "Subtotal 2024".


def find_non_data_rows(
    name: str, frame: pd.DataFrame, label: str | None, answer_columns: list[str]
) -> dict[int, str]:
    """Returns the rows that are no examples, by place, each with what it is, such as "totals".

    `label` is the column of labels. `answer_columns` are any that hold votes, or ticks for tags.
    """
    headers = repeated_headers(frame).tolist()
    body = frame.drop(index=headers) if headers else frame
    kinds = dict.fromkeys(headers, "the header again")
    kinds.update(_totals_and_remarks(name, body, label))
    if answer_columns:
        kinds.update(totals_of_answers(body[answer_columns], body.drop(columns=answer_columns)))
    return dict(sorted(kinds.items()))


def totals_of_answers(answers: pd.DataFrame, others: pd.DataFrame) -> dict[int, str]:
    """Returns the rows that sum up columns of votes or ticks.

    Such a row is among the first or last few, and has a caption such as "Total" in one of the
    `others`, the table's other columns. Its `answers` are all numbers that no ordinary row has.
    """
    edge = _edge(others)
    candidates = edge[_has_cell_like(others.loc[edge], _CAPTION)]
    if candidates.empty:  # That spares reading the whole table.
        return {}
    # A word that the ordinary rows have too is a value of its column, and no caption.
    ordinary = others.drop(index=edge)
    captioned = candidates[_has_cell_like(others.loc[candidates], _CAPTION, ordinary=ordinary)]
    text = answers.apply(as_text)
    uncaptioned_cells = text.drop(index=captioned).stack()  # As one series.
    ordinary_answers = uncaptioned_cells.dropna().unique()
    totals = {}
    for row in captioned:
        cells = text.loc[row].dropna().astype("str")
        are_numbers = np.isfinite(to_numbers(cells, marks=set())).all()
        if are_numbers and not cells.isin(ordinary_answers).any():
            totals[row] = _TOTALS
    return totals


def non_data_note(name: str, non_data: dict[int, str]) -> str:
    """Returns a note that names the rows that were left out."""
    rows = [f"row {row + 1:,} under the header ({kind})" for row, kind in non_data.items()]
    return f"These rows of {name} are no examples, and are left out: {listing(rows, 5)}."


def repeated_headers(frame: pd.DataFrame) -> np.ndarray:
    """Returns the rows that spell the column names, as where two exports were joined."""
    no_rows = np.array([], int)
    names = [name for name in frame if not name.startswith("Unnamed: ")]
    if all(name.isdigit() for name in names):  # A row 0,1,2 may well be an example.
        return no_rows
    rows = np.arange(len(frame))  # Those that match every name so far.
    for name in names:
        cells = frame[name].iloc[rows]
        if len(rows) == 0 or pd.api.types.is_numeric_dtype(cells):
            return no_rows
        # The second export may start with a byte-order mark. Quotes after that are read as text.
        text = as_text(cells).str.strip('\ufeff"').str.lower()
        spells_name = (text == name.lower()).to_numpy()
        rows = rows[spells_name]
    return rows


def _edge(frame: pd.DataFrame) -> pd.Index:
    """Returns the index of the table's first and last few rows."""
    return frame.index[:_EDGE_ROWS].union(frame.index[-_EDGE_ROWS:])


def _ordinary_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns some rows from between the table's ends, where totals and remarks seldom stand."""
    return frame.iloc[_EDGE_ROWS:-_EDGE_ROWS].head(_ORDINARY_ROWS)


class _NumericColumns:
    """A table's numeric columns, for telling whether a row holds their sums."""

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self._ordinary = Cells(name, _ordinary_rows(frame))
        self.names = [column for column in frame if self._ordinary.is_numeric(column)]
        self._all = Cells(name, frame[self.names])

    def values_in(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns these rows' numbers, read as the ordinary rows spell theirs."""
        values = {name: self._ordinary.numbers_like(name, rows[name]) for name in self.names}
        return pd.DataFrame(values, index=rows.index)

    def are_sums(self, values: pd.Series, summed_rows: ArrayLike, is_suspect: bool) -> bool:
        """Returns whether most of a row's values are the sums of the rows in this mask.

        A column of mostly zeros may match by chance, so a sum must also be far larger than every
        number in its column. One such column is enough if the row `is_suspect` already, as one with
        a lone label is. Otherwise it takes two.
        """
        values = values.dropna().head(_COLUMNS_SUMMED)
        matching = 0
        outsized = 0
        for name, value in values.items():
            numbers = self._all.numbers(str(name))[np.asarray(summed_rows)]
            if not np.isclose(value, np.nansum(numbers), rtol=_SUM_TOLERANCE, atol=_SUM_TOLERANCE):
                continue
            matching += 1
            largest = np.nanmax(abs(numbers), initial=0)
            if largest > 0 and abs(value) > _OUTSIZE * largest:
                outsized += 1
        fewest_outsized = 1 if is_suspect else 2
        return matching > len(values) / 2 and outsized >= fewest_outsized


def _totals_and_remarks(name: str, frame: pd.DataFrame, label: str | None) -> dict[int, str]:
    """Returns the rows of totals and of remarks, each with which of the two it is.

    A row whose label other rows share counts only if the numbers show that it holds sums.
    """
    labels = as_text(frame[label]) if label else pd.Series(None, index=frame.index, dtype="str")
    shares_label = labels.duplicated(keep=False)
    has_lone_label = labels.isna() | ~shares_label
    features = frame.drop(columns=label) if label else frame
    numeric = _NumericColumns(name, features)
    if not numeric.names:
        return {}
    is_subtotal = _are_subtotals(features, labels, has_lone_label, numeric)
    kinds = dict.fromkeys(frame.index[is_subtotal], _TOTALS)

    # The first and last rows may have a caption such as "Total", or words in place of numbers.
    edge = _edge(frame)
    edge_rows = frame.loc[edge]
    edge_values = numeric.values_in(edge_rows)
    is_remark = _are_remarks(edge_rows, edge_values)
    has_caption = _has_cell_like(edge_rows, _ENDS_WITH_CAPTION, ordinary=_ordinary_rows(frame))
    for row in edge:
        if not has_lone_label[row]:
            continue
        # Without a column of labels every row is lone, so a caption then counts only at the bottom.
        is_at_bottom = row in edge[-_EDGE_ROWS:]
        may_be_total = bool(label) or is_at_bottom
        if has_caption[row] and may_be_total:
            kinds[row] = _TOTALS
        elif is_remark[row]:
            kinds[row] = REMARK

    # A row with no caption holds totals too if its numbers are the sums of the examples.
    is_captioned = frame.index.isin(edge[has_caption])
    is_example = ~is_subtotal & ~is_captioned
    usual_rows_of_totals = {edge[0], *edge[-2:]}  # The first row, and the last two.
    for row in usual_rows_of_totals:
        other_examples = is_example & (frame.index != row)
        has_enough_rows = other_examples.sum() >= _FEWEST_TO_SUM
        values = edge_values.loc[row]
        if not has_enough_rows:
            continue
        if numeric.are_sums(values, other_examples, is_suspect=has_lone_label[row]):
            kinds[row] = _TOTALS
    return kinds


def _are_subtotals(
    features: pd.DataFrame, labels: pd.Series, has_lone_label: pd.Series, numeric: _NumericColumns
) -> pd.Series:
    """Returns which rows, anywhere in the table, say that they are subtotals."""
    unlabelled_text = features.drop(columns=numeric.names)[labels.isna()]
    is_subtotal = _has_cell_like(unlabelled_text, _SUBTOTAL)
    is_subtotal = is_subtotal.reindex(features.index, fill_value=False)
    has_subtotal_label = labels.str.fullmatch(_SUBTOTAL, na=False)
    is_subtotal |= has_subtotal_label & has_lone_label

    # A label that several rows share may be a class, such as "Subtotal gastrectomy". So such rows
    # count only if the first of them holds the sums of the rows above it.
    shares_such_a_label = has_subtotal_label & ~has_lone_label
    if shares_such_a_label.any():
        first_row = shares_such_a_label.idxmax()
        values = numeric.values_in(features.loc[[first_row]]).iloc[0]
        is_above = features.index < first_row
        # The label's wording is a sign already, so one outsized sum is enough.
        if numeric.are_sums(values, is_above, is_suspect=True):
            is_subtotal |= shares_such_a_label
    return is_subtotal


def _are_remarks(rows: pd.DataFrame, values: pd.DataFrame) -> pd.Series:
    """Returns which rows have no number, and either words in a numeric column or nothing at all.

    `values` has these rows' numbers in the table's numeric columns.
    """
    is_missing = pd.DataFrame({name: stands_for_missing(as_text(rows[name])) for name in rows})
    is_filled = ~is_missing
    has_no_number = values.isna().all(axis=1)
    has_words_for_numbers = is_filled[values.columns].any(axis=1)
    is_empty = ~is_filled.any(axis=1)
    return has_no_number & (has_words_for_numbers | is_empty)


def _has_cell_like(
    frame: pd.DataFrame, pattern: str, ordinary: pd.DataFrame | None = None
) -> pd.Series:
    """Returns which rows have a text cell of this pattern.

    A cell does not count if one of the `ordinary` rows has the same text in that column.
    """
    matches = {}
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        cells = as_text(frame[name])
        matches[name] = cells.str.fullmatch(pattern, na=False)
        if ordinary is not None and matches[name].any():
            matches[name] &= ~cells.isin(as_text(ordinary[name]))
    return pd.DataFrame(matches, index=frame.index).any(axis=1)
