"""Reading the results of a batch on Mechanical Turk as votes.

A *HIT* is one task, and an *assignment* is one worker's answers to it. The file has a row for each
assignment, with the columns `Input.*` that the requester uploaded and `Answer.*` from the form.
"""

import json
import re

import pandas as pd

from noisyjax.data.formats.nested import flatten, from_records
from noisyjax.data.names import find
from noisyjax.data.tables.cells import as_text
from noisyjax.errors import InputError, listing

HIT = "HITId"
WORKER = "WorkerId"
_ANSWER = "Answer."
_WHOLE_FORM = "Answer.taskAnswers"  # A crowd-form may put all of its answers here, as JSON.
_REMARK = re.compile(r"comment|feedback", re.IGNORECASE)


def is_batch(name: str, frame: pd.DataFrame) -> bool:
    """Returns whether the table has the columns of Mechanical Turk's file of results."""
    return all(find(name, frame.columns, key) for key in (HIT, WORKER))


def is_input(column: str) -> bool:
    """Returns whether a column comes from the file that the requester uploaded."""
    return column.lower().startswith("input.")


def batch_votes(name: str, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Returns the columns `id`, `annotator`, `label` and `Input.*`, and notes for the user.

    A rejected assignment has no label.
    """
    label_column = find(name, frame.columns, "label")
    notes: list[str] = []
    if label_column:
        labels = frame[label_column]
    else:
        labels, notes = _answers(name, frame)
    is_rejected = _are_rejected(name, frame)
    if is_rejected.any():
        notes.append(
            f"{is_rejected.sum():,} assignments were rejected, and are no votes. To count them, "
            "remove the columns AssignmentStatus and Reject."
        )
    id_column = find(name, frame.columns, "id") or find(name, frame.columns, HIT)
    votes = {
        "id": frame[id_column],
        "annotator": frame[find(name, frame.columns, WORKER)],
        "label": as_text(labels).mask(is_rejected),
    }
    inputs = {column: frame[column] for column in frame if is_input(column)}
    return pd.DataFrame(votes | inputs), notes


def _are_rejected(name: str, frame: pd.DataFrame) -> pd.Series:
    """Returns which assignments were rejected, or have been given a reason for rejection."""
    is_rejected = pd.Series(data=False, index=frame.index)
    status_column = find(name, frame.columns, "AssignmentStatus")
    if status_column:
        is_rejected |= as_text(frame[status_column]).str.lower() == "rejected"
    reason_column = find(name, frame.columns, "Reject")
    if reason_column:
        is_rejected |= as_text(frame[reason_column]).notna()
    return is_rejected


def _answers(name: str, frame: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Returns the answers to the form's one question, and a note. A box for remarks is ignored."""
    answer_columns = [column for column in frame if column.lower().startswith(_ANSWER.lower())]
    answers = frame[answer_columns]
    form_column = find(name, answers.columns, _WHOLE_FORM)
    if form_column:
        answers = _spread_form(name, answers[form_column])
    answers = answers.apply(as_text).dropna(axis=1, how="all")
    if answers.empty:
        raise InputError(f"{name} has no answer in a column whose name starts with {_ANSWER}")
    remarks = [column for column in answers if _REMARK.search(column)]
    has_other_answers = len(remarks) < len(answers.columns)
    if has_other_answers:
        answers = answers.drop(columns=remarks)
    note = f"The votes are Mechanical Turk's {listing(answers.columns, 4)}."
    if answers.shape[1] == 1:
        return answers.iloc[:, 0], [note]
    chosen = _chosen_buttons(answers)
    if chosen is None:
        raise InputError(
            f"{name} has several answers in each assignment: {listing(answers.columns)}. Put the "
            "one to audit in a column called label. If a HIT shows several items, make a table of "
            "id, annotator and label, with a row for each."
        )
    return chosen, [note]


def _spread_form(name: str, cells: pd.Series) -> pd.DataFrame:
    """Returns a column for each field of the forms that these cells hold as JSON."""
    records = []
    texts = as_text(cells).fillna("[{}]")  # Each is a list of one form, which may be empty.
    for row, cell in enumerate(texts, start=1):
        try:
            [form] = json.loads(cell)
            records.append(flatten(form, _ANSWER))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{_WHOLE_FORM} of {name} is not one form's JSON in row {row}: {cell[:60]!r}. Put "
                "the answers in a column called label."
            ) from error
    return from_records(name, records).set_axis(cells.index)


def _chosen_buttons(answers: pd.DataFrame) -> pd.Series | None:
    """Returns the name of the radio button that is on in each row.

    It returns None unless each column is a button of one group, and says true or false.
    """
    words = answers.apply(lambda cells: cells.str.lower())
    is_on = words == "true"
    is_off = (words == "false") | words.isna()
    are_buttons = (is_on | is_off).all(axis=None)
    has_several_on = (is_on.sum(axis=1) > 1).any()
    if not are_buttons or has_several_on:
        return None

    # A button is called Answer.GROUP.VALUE, or Answer.VALUE.on if it has no value of its own.
    groups = set()
    values = []
    for column in answers:
        button = column[len(_ANSWER) :].removesuffix(".on")
        parts = button.split(".", maxsplit=1)
        group = parts[0]
        value = parts[-1]  # With no full stop, both are the button's whole name.
        values.append(value)
        names_its_group = group != value
        if names_its_group:
            groups.add(group)
    if len(groups) > 1:
        return None
    is_on_by_value = is_on.set_axis(values, axis=1)
    chosen = is_on_by_value.idxmax(axis=1)  # The column of each row's True.
    return chosen.where(is_on.any(axis=1))  # A row with no button on has no answer.
