"""An export as a table, with a row for each task."""

import collections
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from noisyjax.data.formats.label_studio.export import annotations_of, read_export
from noisyjax.data.formats.label_studio.questions import Json, Question
from noisyjax.data.formats.nested import flatten, from_records
from noisyjax.data.formats.notes import NOTES

VOTER = "annotated by "  # An annotator's column is called this, followed by the annotator's name.


def read_label_studio(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Returns each task's id, its data and its label.

    If any task has several annotations, each annotator gets a column in place of the label. One of
    the `expected` names may choose among the project's questions.
    """
    export = read_export(path, expected)
    label = label_name(export.question, expected)
    annotations_by_task = [annotations_of(task) for task in export.tasks]
    has_votes = any(len(annotations) > 1 for annotations in annotations_by_task)

    records = []
    for place, task in enumerate(export.tasks):
        record = {"id": task.get("id", place)}
        for field, value in flatten(task["data"]).items():
            is_taken = field.casefold() in ("id", label.casefold())
            record[f"data.{field}" if is_taken else field] = value
        for voter, annotation in _by_voter(annotations_by_task[place]).items():
            column = VOTER + voter if has_votes else label
            record[column] = export.question.answer(annotation)
        records.append(record)

    notes = list(export.notes)
    repeat_count = sum(map(_has_repeated_user, annotations_by_task))
    if repeat_count:
        notes.append(
            f"{repeat_count:,} tasks have several annotations by one user, as an import makes "
            "them. Each is a vote of its own, and a user's second is listed under their name with "
            "(2)."
        )
    frame = from_records(str(path), records)
    frame.attrs = {NOTES: notes}
    return frame


def label_name(question: Question, expected: Collection[str]) -> str:
    """Returns the name of the column of answers: the question's own if the user gave it."""
    is_named = question.name.casefold() in map(str.casefold, expected)
    return question.name if is_named else "label"


def _by_voter(annotations: Sequence[Json]) -> dict[str, Json]:
    """Returns the annotations by their users. A user's second is under their name with (2)."""
    counts: collections.Counter[str] = collections.Counter()
    by_voter = {}
    for annotation in annotations:
        user = _user(annotation)
        counts[user] += 1
        voter = user if counts[user] == 1 else f"{user} ({counts[user]})"
        by_voter[voter] = annotation
    return by_voter


def _has_repeated_user(annotations: Sequence[Json]) -> bool:
    users = {_user(annotation) for annotation in annotations}
    return len(users) < len(annotations)


def _user(annotation: Json) -> str:
    """Returns who made the annotation. An export gives a number, and a snapshot an object."""
    user = annotation.get("completed_by")
    if isinstance(user, dict):
        user = user.get("id", user.get("email"))
    return str(user)
