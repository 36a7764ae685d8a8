"""The labels in a file of verified rows, as the data would spell them."""

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.number_form import NumberForm, read_typed
from noisyjax.data.labels.tags import join_tags, separator_of, split_tags, tags_in
from noisyjax.data.labels.targets import number_text
from noisyjax.data.names import match_classes
from noisyjax.errors import InputError
from noisyjax.review.verified import NO_CLASS_CELL, NO_TAGS_CELL
from noisyjax.storage.migrate import exact_per_cent
from noisyjax.storage.spreadsheet import unescape_formula


def spell_labels(name: str, cells: pd.Series, data: Dataset, plain_numbers: bool) -> np.ndarray:
    """Each cell as a label of the data, or NO_CLASS_CELL.

    With `plain_numbers` a program wrote the cells, so 27.935 has a decimal point and 0.33 is a
    third, whatever the form of the data's own numbers.
    """
    cells = cells.map(unescape_formula)
    words_for_none = [NO_CLASS_CELL, NO_TAGS_CELL] if data.tags else [NO_CLASS_CELL]
    named = ~cells.str.lower().isin(words_for_none)
    labels = np.full(len(cells), "" if data.tags else NO_CLASS_CELL, object)
    if not named.any():
        return labels
    if data.has_classes:
        labels[named] = data.names(_classes(name, [*cells[named]], data.classes))
    elif data.tags:
        labels[named] = [_tags(name, cell, data.tags) for cell in cells[named]]
    else:
        assert data.number_form is not None
        labels[named] = _numbers(name, cells[named], data.number_form, plain_numbers)
    return labels


def _classes(name: str, typed: list[str], known: tuple[str, ...]) -> np.ndarray:
    """The place of each among the data's classes, or its tags."""
    try:
        return np.array(match_classes(name, typed, known), int)
    except InputError as error:
        raise InputError(
            f"{error} If it is a new class or tag, give it to those rows in your data, and audit "
            f"that. To take a row's class away meanwhile, write {NO_CLASS_CELL}."
        ) from error


def _tags(name: str, cell: str, tags: tuple[str, ...]) -> str:
    typed = tags_in(cell)
    if not {*typed} <= {*tags}:
        typed = split_tags(cell, separator_of(pd.Series([cell])))
    return join_tags(tags[place] for place in _classes(name, typed, tags))


def _numbers(name: str, cells: pd.Series, form: NumberForm, are_plain: bool) -> np.ndarray:
    is_bare = cells.str.fullmatch(r"(?i)[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?").to_numpy()
    labels = np.full(len(cells), None, object)
    if are_plain:
        labels[is_bare] = number_text(cells[is_bare].to_numpy(float))
        if form.per_cent:
            labels[is_bare] = [exact_per_cent(label) for label in labels[is_bare]]
    typed = cells[pd.isna(labels)]
    if form.per_cent and len(unsigned := typed[typed.str.fullmatch(r"[-+\d.,]+")]):
        raise InputError(
            f"{name} has the label {unsigned.iloc[0]!r}, which may be a per cent or a fraction. "
            f"Write it with its sign, as in {form.write('0.125')!r}."
        )
    if len(typed):
        labels[pd.isna(labels)] = read_typed(f"The label of {name}", typed, form)
    if len(odd := cells[pd.isna(labels)]):
        raise InputError(f"{name} has the label {odd.iloc[0]!r}, which is no number.")
    return labels
