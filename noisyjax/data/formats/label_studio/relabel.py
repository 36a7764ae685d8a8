"""A copy of an export under new labels, which Label Studio can import."""

import gzip
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from noisyjax.data.formats.label_changes import Exemplars, NewCell
from noisyjax.data.formats.label_studio.export import (
    annotations_of,
    consensus_id,
    is_checked,
    is_consensus,
    read_export,
    same_answer,
)
from noisyjax.data.formats.label_studio.questions import Json, Question
from noisyjax.data.formats.label_studio.table import label_name
from noisyjax.data.formats.text_files import is_gzipped
from noisyjax.tasks.cells import is_list
from noisyjax.tasks.tags.names import tags_in


def copy_label_studio(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Gives each of these tasks a new label: its annotation's answer, or a field of its data."""
    export = read_export(source, [label])
    tasks = export.tasks
    column_of_answers = label_name(export.question, expected=[label])
    labels_are_answers = label == column_of_answers
    if labels_are_answers:
        old_labels = [_first_answer(export.question, task) for task in tasks]
        for row, answer in _new_labels(exemplars, old_labels).items():
            _change_answer(export.question, tasks[row], answer)
    else:
        fields = [_field(task["data"], label) for task in tasks]
        old_labels = [holder.get(key) for holder, key in fields]
        for row, value in _new_labels(exemplars, old_labels).items():
            holder, key = fields[row]
            holder[key] = value
    _write(source, target, tasks)


def add_consensus(
    source: Path, target: Path, expected: Collection[str], labels: Mapping[int, Any]
) -> None:
    """Gives each of these tasks its label as the ground truth."""
    export = read_export(source, expected)
    for row, label in labels.items():
        answer = tags_in(str(label)) if export.question.several else label
        _set_consensus(export.question, export.tasks[row], answer)
    _write(source, target, export.tasks)


def _new_labels(exemplars: Exemplars, old_labels: list[Any]) -> dict[int, Any]:
    """Returns the label of each row that changes: none, a new value, or another row's old label."""
    labels: dict[int, Any] = {}
    for row, exemplar in exemplars.items():
        if exemplar is None:
            labels[row] = None
        elif isinstance(exemplar, NewCell):
            labels[row] = exemplar.value
        else:
            labels[row] = old_labels[exemplar]
    return labels


def _field(data: Json, column: str) -> tuple[Json, str]:
    """Returns the object that holds a column such as `meta.team`, and its key there."""
    outer, _, rest = column.partition(".")
    if column not in data and isinstance(data.get(outer), dict):
        return _field(data[outer], rest)
    # A field whose name is taken, such as id, was read as the column data.id.
    if column not in data and outer == "data":
        return data, rest
    return data, column


def _first_answer(question: Question, task: Json) -> Any:
    annotations = annotations_of(task)
    return question.answer(annotations[0]) if annotations else None


def _change_answer(question: Question, task: Json, answer: Any) -> None:
    """Changes, adds or removes the question's result in the task's first annotation."""
    annotations = annotations_of(task)
    annotation = annotations[0] if annotations else _add_annotation(task)
    results = question.results(annotation)
    is_empty_list = is_list(answer) and len(answer) == 0
    if answer is None or is_empty_list:
        annotation["result"] = [other for other in annotation["result"] if other not in results]
    elif results:
        results[0]["value"] |= question.result(answer)["value"]
    else:
        annotation["result"].append(question.result(answer))


def _set_consensus(question: Question, task: Json, answer: Any) -> None:
    """Adds an annotation with this answer, unless a person's ground truth gives it already."""
    ground_truths = _unmark_contradictions(question, task, answer)
    # Each remaining ground truth either gives this very answer, or leaves the question unanswered.
    is_confirmed = any(
        is_checked(annotation) and question.answer(annotation) is not None
        for annotation in ground_truths
    )
    # An earlier copy's annotation is replaced, but its answers to other questions carry over.
    earlier_results = _remove_consensus(task)
    results = [result for result in earlier_results if result.get("from_name") != question.name]
    if not is_confirmed:
        results.append(question.result(answer))
    if results:
        consensus = _add_annotation(task)
        consensus["result"] = [result | {"id": consensus_id(result)} for result in results]
        consensus["ground_truth"] = not ground_truths  # A task should have only one.


def _unmark_contradictions(question: Question, task: Json, answer: Any) -> list[Json]:
    """Takes the mark off each ground truth with another answer, and returns those that remain."""
    remaining = []
    for annotation in annotations_of(task):
        if not annotation.get("ground_truth"):
            continue
        marked_answer = question.answer(annotation)
        if marked_answer is None or same_answer(marked_answer, answer):
            remaining.append(annotation)
        else:
            annotation["ground_truth"] = False
    return remaining


def _remove_consensus(task: Json) -> list[Json]:
    """Removes the annotations that earlier copies added, and returns their results."""
    kept = []
    results = []
    for annotation in task.get("annotations") or ():
        if is_consensus(task, annotation):
            results.extend(annotation["result"])
        else:
            kept.append(annotation)
    task["annotations"] = kept
    return results


def _add_annotation(task: Json) -> Json:
    """Appends an empty annotation. It names no user, so it goes to the one who imports it."""
    annotation: Json = {"result": [], "was_cancelled": False, "ground_truth": False}
    earlier = task.get("annotations") or ()
    task["annotations"] = [*earlier, annotation]
    return annotation


def _write(source: Path, target: Path, tasks: list[Json]) -> None:
    for task in tasks:
        # An export may list drafts and predictions by their ids alone, which an import refuses.
        for key in {"drafts", "predictions"} & task.keys():
            entries = task[key] or ()
            task[key] = [entry for entry in entries if isinstance(entry, dict)]
    content = json.dumps(tasks).encode()
    target.write_bytes(gzip.compress(content, mtime=0) if is_gzipped(source) else content)
