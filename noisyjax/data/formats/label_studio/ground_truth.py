"""The tasks of an export whose answer a person has marked as the ground truth."""

import itertools
from typing import Any

from noisyjax.data.formats.label_studio.export import (
    Export,
    annotations_of,
    is_checked,
    same_answer,
)
from noisyjax.errors import listing


def ground_truths(export: Export) -> tuple[dict[int, Any], list[str]]:
    """Returns the answers that a person marked as ground truth, by the task's place, and notes."""
    annotations_by_task = [annotations_of(task) for task in export.tasks]
    all_annotations = itertools.chain.from_iterable(annotations_by_task)
    if all(annotation.get("ground_truth") for annotation in all_annotations):
        note = (
            "Every annotation is marked as ground truth, as Label Studio's import marks them, so "
            "none counts as checked. Give the rows that a person has checked as verified."
        )
        return {}, [note]
    truths = {}
    imported = []
    disputed = []
    for place, task in enumerate(export.tasks):
        annotations = annotations_by_task[place]
        marked = [annotation for annotation in annotations if annotation.get("ground_truth")]
        # An import sets the mark too. Only a mark that a person has set counts as a check.
        checked = [annotation for annotation in marked if is_checked(annotation)]
        has_imported_mark = len(checked) < len(marked)
        answers = [export.question.answer(annotation) for annotation in checked]
        answers = [answer for answer in answers if answer is not None]
        if not all(same_answer(answer, answers[0]) for answer in answers):
            disputed.append(task.get("id", place))
        elif answers:
            truths[place] = answers[0]
        elif has_imported_mark:
            imported.append(task.get("id", place))
    notes = []
    if disputed:
        notes.append(
            f"{len(disputed):,} tasks ({listing(disputed, 3)}) have ground truths that disagree, "
            "and do not count as checked. Keep one in each."
        )
    if imported:
        notes.append(
            f"{len(imported):,} tasks ({listing(imported, 3)}) have a ground truth that was "
            "imported. An import marks any annotation so, and they do not count as checked. If a "
            "person has checked them, give them as verified."
        )
    return truths, notes
