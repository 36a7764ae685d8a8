"""What Label Studio's export says beyond its cells: its task, votes, images and ground truths."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from noisyjax.data.dataset import Dataset, with_label_source, with_notes
from noisyjax.data.formats.label_studio.export import Export
from noisyjax.data.formats.label_studio.ground_truth import ground_truths
from noisyjax.data.formats.label_studio.questions import Question
from noisyjax.data.formats.label_studio.table import VOTER
from noisyjax.data.images.addresses import holds_addresses, local_paths
from noisyjax.data.names import find
from noisyjax.data.tables.columns import is_prose
from noisyjax.data.tables.table import NamedColumns
from noisyjax.errors import InputError, listing
from noisyjax.tasks import DEFAULT_TASK

_IMAGE_NAME = re.compile(r"image|img|photo|pic", re.IGNORECASE)
_NO_PART_OF_A_NUMBER = re.compile(r"[^\d\s.,+-]")  # Any character but a digit, space, mark or sign.


def with_declared_task(question: Question, named: NamedColumns) -> NamedColumns:
    """Sets the task to classes if the project allows one choice, and the user has named no task.

    Otherwise a choice such as "food, drink" could be read as two tags.
    """
    # The answers are in the column called "label", or in one named after the question.
    label_column = "label" if named.label is None else named.label.casefold()
    labels_are_answers = label_column in ("label", question.name.casefold())
    # Choices such as 1 to 5 are left open, since they may be meant as numbers.
    has_words = any(_NO_PART_OF_A_NUMBER.search(choice) for choice in question.choices)
    is_one_class = has_words and not question.several
    if named.task is None and labels_are_answers and is_one_class:
        return named._replace(task=DEFAULT_TASK)
    return named


def with_voters(name: str, frame: pd.DataFrame, named: NamedColumns) -> NamedColumns:
    """Marks the annotators' columns as votes, if Label Studio's tasks have several annotations.

    `name` is what an error message calls the table.
    """
    voters = [column for column in frame if column.startswith(VOTER)]
    if not voters:
        return named
    # If the user's `label` names no column, it names the question whose answers are the votes.
    is_column = named.label is not None and find(name, frame.columns, named.label) is not None
    label = named.label if is_column else None
    return named._replace(label=label, annotators=voters, has_votes=True)


def with_image_files(
    path: Path, frame: pd.DataFrame, subject: str, ignored: Collection[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Gives the table a column `path` for the images that were annotated, if any were.

    Args:
        path: The export.
        frame: Its table.
        subject: The name of what the question asks about. It is often that of a field.
        ignored: Columns that the user has ruled out.

    Returns:
        The table, and the fields of images that are not read, such as avatars beside a text.
    """
    ignored_names = {column.strip().casefold() for column in ignored}
    fields = [
        key for key in frame if key.casefold() not in ignored_names and not key.startswith(VOTER)
    ]
    image_fields = [field for field in fields if holds_addresses(frame[field])]
    candidates = image_fields
    if subject in fields:
        candidates = [field for field in image_fields if field == subject]

    paths_of = {field: local_paths(path, frame[field]) for field in candidates}
    on_disk = [field for field in candidates if paths_of[field] is not None]
    if len(on_disk) > 1:
        raise InputError(
            f"{path} has images in several fields: {listing(on_disk)}. Leave all but one out, with "
            "ignore_columns."
        )
    if on_disk:
        return frame.drop(columns=on_disk).assign(path=paths_of[on_disk[0]]), []

    # No image is on disk. That is an error if the question seems to be about the images, as it must
    # be if there is no text to ask about.
    has_text = any(is_prose(frame[field]) for field in fields if field not in image_fields)
    asks_about_images = subject in image_fields or _IMAGE_NAME.search(subject) or not has_text
    if candidates and asks_about_images:
        field = candidates[0]
        raise InputError(
            f"{path} names images such as {frame[field].dropna().iloc[0]!r}, which noisyjax does "
            "not fetch. Put their files beside it, or in a folder called images there. If they are "
            f"not what was annotated, give {field} as ignore_columns."
        )
    return frame, image_fields


def with_ground_truth(data: Dataset, export: Export) -> Dataset:
    """Records the answers that a person has marked as right, spelled as the labels are."""
    answers, notes = ground_truths(export)
    truths = {}
    unreadable = []
    for place, answer in answers.items():
        parts = answer if isinstance(answer, list) else [answer]
        label = data.task.read_answer([str(part).strip() for part in parts])
        if label is None:
            unreadable.append(export.tasks[place].get("id", place))
        else:
            truths[place] = label
    if unreadable:
        notes.append(
            f"{len(unreadable):,} tasks ({listing(unreadable, 3)}) have a ground truth that is "
            "none of the labels, and do not count as checked."
        )
    return with_notes(with_label_source(data, ground_truth=truths), notes)
