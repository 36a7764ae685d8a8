"""Turning the labels that a person typed into the spelling that the data has for them."""

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.number_form import NumberForm, read_typed
from noisyjax.data.labels.tags import join_tags, separator_of, split_tags, tags_in
from noisyjax.data.labels.targets import number_text
from noisyjax.data.names import match_classes
from noisyjax.errors import InputError
from noisyjax.review.verified import NO_CLASS_CELL, NO_TAGS_CELL
from noisyjax.storage.spreadsheet import unescape_formula

_PLAIN_NUMBER = r"(?i)[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_NUMBER_WITHOUT_UNIT = r"[-+\d.,]+"


def spell_labels(name: str, cells: pd.Series, data: Dataset, plain_numbers: bool) -> np.ndarray:
    """Returns each cell as a label of the data, or as NO_CLASS_CELL.

    Args:
        name: Of the file, for messages.
        cells: [L] text, none of it empty.
        data: The data whose labels were checked.
        plain_numbers: Whether a program wrote the cells. Then 27.935 has a decimal point and 0.33
            is a third, whatever the form of the data's own numbers.
    """
    cells = cells.map(unescape_formula)
    words_for_none = [NO_CLASS_CELL, NO_TAGS_CELL] if data.tags else [NO_CLASS_CELL]
    has_label = ~cells.str.lower().isin(words_for_none)
    labels = np.full(len(cells), "" if data.tags else NO_CLASS_CELL, object)
    typed = cells[has_label]
    if typed.empty:
        return labels
    if data.has_classes:
        labels[has_label] = data.names(_match_names(name, typed.tolist(), data.classes))
    elif data.tags:
        labels[has_label] = [_spell_tags(name, cell, data.tags) for cell in typed]
    else:
        assert data.number_form is not None
        labels[has_label] = _spell_numbers(name, typed, data.number_form, plain_numbers)
    return labels


def _match_names(name: str, typed: list[str], known: tuple[str, ...]) -> np.ndarray:
    """Returns the place of each typed name among the known classes or tags."""
    try:
        return np.array(match_classes(name, typed, known), int)
    except InputError as error:
        raise InputError(
            f"{error} If it is a new class or tag, give it to those rows in your data, and audit "
            f"that. To take a row's class away meanwhile, write {NO_CLASS_CELL}."
        ) from error


def _spell_tags(name: str, cell: str, tags: tuple[str, ...]) -> str:
    """Returns a cell's tags joined in the usual way, whichever separator was typed."""
    typed = tags_in(cell)
    if not set(typed).issubset(tags):
        typed = split_tags(cell, separator_of(pd.Series([cell])))
    return join_tags(tags[place] for place in _match_names(name, typed, tags))


def _spell_numbers(name: str, cells: pd.Series, form: NumberForm, are_plain: bool) -> np.ndarray:
    """Returns each cell's number in its one spelling. Cells that are not plain follow `form`."""
    labels = np.full(len(cells), None, object)
    if are_plain:
        is_plain = cells.str.fullmatch(_PLAIN_NUMBER).to_numpy()
        values = cells[is_plain].to_numpy(float)
        if form.per_cent:
            # A program that divides by 100 leaves an error, as in 4.4030000000000005.
            values = np.array([float(f"{value:.15g}") for value in values])
        labels[is_plain] = number_text(values)

    is_typed = pd.isna(labels)
    if is_typed.any():
        if form.per_cent:
            _check_per_cent_signs(name, cells[is_typed], form)
        labels[is_typed] = read_typed(f"The label of {name}", cells[is_typed], form)

    unreadable = cells[pd.isna(labels)]
    if not unreadable.empty:
        raise InputError(f"{name} has the label {unreadable.iloc[0]!r}, which is no number.")
    return labels


def _check_per_cent_signs(name: str, cells: pd.Series, form: NumberForm) -> None:
    without_sign = cells[cells.str.fullmatch(_NUMBER_WITHOUT_UNIT)]
    if not without_sign.empty:
        raise InputError(
            f"{name} has the label {without_sign.iloc[0]!r}, which may be a per cent or a "
            f"fraction. Write it with its sign, as in {form.write('0.125')!r}."
        )
