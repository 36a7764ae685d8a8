"""Lists that are no sets of tags, and are refused: a label for each token, spans, probabilities."""

import re

import numpy as np
import pandas as pd

from noisyjax.data.labels.columns import label_column
from noisyjax.data.tables.cells import MOSTLY, as_text
from noisyjax.errors import InputError
from noisyjax.tasks.lists.list_form import split_cells
from noisyjax.tasks.lists.list_text import parse_list

TOKEN_LABEL = r"O|[BIESLU]-\S+"  # Outside, or the beginning, inside or end of an entity.
NO_TOKEN_LABELS = (
    "Token labels are not supported: each row needs one class, one set of tags or one number. To "
    "audit them as classes, give each token a row, with its context as text and its sentence as "
    "group_column."
)
_ROWS_SEARCHED = 500
_OFTEN = 0.2  # If a tag repeats within this share of the rows, those are no slips.
_SENTENCE = 5  # Lists of so many items on average may be sentences.
_SHOWN_CHARACTERS = 60


def check_supported(what: str, cells: pd.Series, table: pd.DataFrame | None = None) -> None:
    """Refuses labels that are lists of spans, of probabilities, or of a label for each token.

    `table` is the one that the labels are a column of, if any. It may hold the tokens.
    """
    if cells.dtype.kind not in "OU":  # Only Python objects and text can hold lists.
        return
    cells = cells.dropna().head(_ROWS_SEARCHED)
    text = as_text(cells).dropna()
    if text.empty:
        return
    is_nested = text.str.match(r"\[\s*[\[({]")  # It starts with [[, [( or [{.
    is_nested_or_empty = is_nested | (text == "[]")
    if is_nested.any() and is_nested_or_empty.mean() > MOSTLY:
        example = text[is_nested].iloc[0][:_SHOWN_CHARACTERS]
        raise InputError(
            f"{what} holds lists of spans or objects, such as {example}. {NO_TOKEN_LABELS}"
        )

    filled_cells = cells.loc[text.index]
    split = split_cells(label_column(filled_cells))
    if split.form.holds_ticks:  # The lists have a 0 or 1 for each tag.
        return
    if split.form.has_lists:
        # `split` has the items of each distinct cell, and `codes` says which cell each row has.
        lists = [split.items[code] for code in split.codes]
        items = pd.Series([[] if row is None else row for row in lists], text.index)
        if _are_probabilities(items):
            raise InputError(
                f"{what} holds lists of fractions, such as {text.iloc[0][:_SHOWN_CHARACTERS]}. "
                "Give each row its likeliest class, or a 0 or 1 for each tag."
            )
    else:  # Spaces, commas, semicolons or bars may part the items, as in "O B-PER O".
        items = pd.Series([re.split(r"[\s,;|]+", cell) for cell in text], text.index)

    others = None if table is None else table.drop(columns=cells.name)
    if _are_token_labels(items, others, in_brackets=split.form.has_lists):
        raise InputError(f"{what} has a label for each token. {NO_TOKEN_LABELS}")


def _are_probabilities(items: pd.Series) -> bool:
    """Tests whether the rows' lists are equally long, and hold fractions from 0 to 1."""
    lengths = {len(row) for row in items if row}
    are_equally_long = len(lengths) == 1
    are_single_items = lengths == {1}
    if not are_equally_long or are_single_items:
        return False
    values = pd.to_numeric(items.explode().dropna(), errors="coerce")
    has_fractions = (values % 1 > 0).any()
    return bool(values.between(0, 1).all() and has_fractions)


def _are_token_labels(items: pd.Series, others: pd.DataFrame | None, *, in_brackets: bool) -> bool:
    """Tests whether the rows' lists have a label for each token, and are no sets of tags.

    Items must often repeat within a list, and one more sign must show: they look like B-PER, the
    lists are as long as sentences, or one of the `others`, the table's columns, has as many tokens.
    """
    repeating_share = np.mean([len(set(row)) < len(row) for row in items])
    if repeating_share < _OFTEN:
        return False
    all_items = items.explode().dropna()
    if all_items.str.fullmatch(TOKEN_LABEL).mean() > MOSTLY:
        return True
    lengths = items.map(len)
    are_like_sentences = repeating_share > 0.5 and lengths.mean() >= _SENTENCE
    if in_brackets and are_like_sentences:
        return True
    return others is not None and _has_as_many_tokens(others, lengths)


def _has_as_many_tokens(table: pd.DataFrame, lengths: pd.Series) -> bool:
    """Tests whether some column has as many items or words in each row as the row has labels."""
    if lengths.nunique() < 2:  # If all rows have the same number, a column may match by chance.
        return False
    text_columns = table.loc[lengths.index].select_dtypes(exclude=["number", "bool"])
    for _, cells in text_columns.items():
        counts = [_count_tokens(cell) for cell in as_text(cells).fillna("")]
        if (lengths == counts).mean() > MOSTLY:
            return True
    return False


def _count_tokens(cell: str) -> int:
    """Returns the number of items in a cell that spells a list, or else its number of words."""
    parsed = parse_list(cell)
    tokens = cell.split() if parsed is None else parsed.tokens
    return len(tokens)
