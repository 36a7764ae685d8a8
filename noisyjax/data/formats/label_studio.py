"""Label Studio's JSON export as a table, and a copy of it that Label Studio can import."""

import gzip
import json
import urllib.parse
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from noisyjax.data.formats.label_changes import Exemplars, NewCell
from noisyjax.data.formats.nested import flat, from_records
from noisyjax.data.formats.text_files import (
    BOM,
    encoding_of,
    is_gzipped,
    open_text,
    reading,
    text_bytes,
)
from noisyjax.data.images.photos import is_photo
from noisyjax.data.labels.tags import is_list, tags_in
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size

VOTER = "annotated by "  # Before an annotator's name, in that of their column.
_KINDS = ("choices", "rating", "number")  # Each is also the key of a result's value.

Json = dict[str, Any]


class _Export(NamedTuple):
    tasks: list[Json]
    control: Json  # The `from_name`, `to_name` and `type` of the question that is audited.
    several: bool  # Whether an answer may have several choices.

    def answer(self, annotation: Json) -> Any:
        """None if it has none. Among tags, that is the empty set."""
        found = [x["value"][x["type"]] for x in self.results(annotation)]
        if self.several:
            return [choice for choices in found for choice in choices]
        value = next(iter(found), None)
        return next(iter(value), None) if isinstance(value, list) else value

    def results(self, annotation: Json) -> list[Json]:
        return [x for x in _results(annotation) if x["from_name"] == self.control["from_name"]]

    def put(self, annotation: Json, answer: Any) -> None:
        """Changes that one result in place, or adds or removes it."""
        own, kind = self.results(annotation), self.control["type"]
        if answer is None or (is_list(answer) and not len(answer)):
            annotation["result"] = [x for x in annotation["result"] if x not in own]
            return
        if not own:
            own = [self.control | {"value": {}}]
            annotation["result"] += own
        if kind == "choices":
            answer = [*map(str, answer)] if is_list(answer) else [str(answer)]
        own[0]["value"][kind] = answer if kind == "choices" else json.loads(str(answer))


def read_label_studio(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Each task's id, its data, and its label or, if any task has several, a column of each one's.

    One of the `expected` names may choose among the project's questions.
    """
    export = _read(path, expected)
    asked = export.control["from_name"]
    label = asked if asked.casefold() in map(str.casefold, expected) else "label"
    has_votes = any(len(_annotations(task)) > 1 for task in export.tasks)
    records = []
    for place, task in enumerate(export.tasks):
        data = flat(task["data"]).items()
        record = {
            f"data.{k}" if k.casefold() in ("id", label.casefold()) else k: x for k, x in data
        }
        for annotation in _annotations(task):
            record[VOTER + _annotator(annotation) if has_votes else label] = export.answer(
                annotation
            )
        records.append({"id": task.get("id", place)} | record)
    return _with_paths(path, from_records(str(path), records))


def copy_label_studio(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Gives the annotation of each of these tasks a new answer. A task with none gets one."""
    export = _read(source, [label])
    before = [[*map(export.answer, _annotations(task)), None][0] for task in export.tasks]
    for row, new in exemplars.items():
        if not _annotations(task := export.tasks[row]):
            _annotate(task)
        answer = new.value if isinstance(new, NewCell) else None if new is None else before[new]
        export.put(_annotations(task)[0], answer)
    _write(source, target, export)


def add_consensus(source: Path, target: Path, asked: Collection[str], labels: Mapping) -> None:
    """Gives each of these tasks one more annotation, marked as its ground truth."""
    export = _read(source, asked)
    for row, label in labels.items():
        export.put(_annotate(export.tasks[row]), tags_in(label) if export.several else label)
    _write(source, target, export)


def _read(path: Path, expected: Collection[str]) -> _Export:
    with reading(path), open_text(path, encoding_of(path)) as file:
        check_size(str(path), text_bytes(path), 8)
        text = file.read().removeprefix(BOM)
    try:
        tasks = json.loads(text)
        results = [x for task in tasks for each in _annotations(task) for x in _results(each)]
        controls = {
            x["from_name"]: {k: x[k] for k in ("from_name", "to_name", "type")} for x in results
        }
        several = {x["from_name"] for x in results if len(x["value"].get("choices", ())) > 1}
        if not all(isinstance(task["data"], dict) for task in tasks) or not all(
            x["type"] in x["value"] for x in results
        ):
            raise KeyError("data")
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"{path} is no JSON export of Label Studio ({type(error).__name__}: {error}). Export "
            "in the format JSON, and not JSON-MIN. Save another table as JSON Lines, in .jsonl."
        ) from error
    if not controls:
        raise InputError(f"{path} has no annotation of the kinds {listing(_KINDS)}.")
    named = [name for name in controls if name.casefold() in map(str.casefold, expected)]
    if len(names := named or [*controls]) > 1:
        raise InputError(
            f"{path} answers several questions: {listing(names)}. Name one with label_column."
        )
    return _Export(tasks, controls[names[0]], names[0] in several)


def _annotations(task: Json) -> list[Json]:
    """Those that were not skipped."""
    return [x for x in task.get("annotations") or () if not x.get("was_cancelled")]


def _results(annotation: Json) -> Iterator[Json]:
    return (result for result in annotation["result"] if result.get("type") in _KINDS)


def _annotator(annotation: Json) -> str:
    """A user is a number or, in a snapshot, an object."""
    who = annotation.get("completed_by")
    return str(who.get("id", who.get("email")) if isinstance(who, dict) else who)


def _annotate(task: Json) -> Json:
    """With no `completed_by`, Label Studio gives it to the user who imports it."""
    annotation = {"result": [], "was_cancelled": False, "ground_truth": True}
    task["annotations"] = [*(task.get("annotations") or ()), annotation]
    return annotation


def _write(source: Path, target: Path, export: _Export) -> None:
    """An export may list drafts and predictions by their ids alone, which an import refuses."""
    for task in export.tasks:
        for key in {"drafts", "predictions"} & task.keys():
            task[key] = [entry for entry in task[key] or () if isinstance(entry, dict)]
    content = json.dumps(export.tasks).encode()
    target.write_bytes(gzip.compress(content, mtime=0) if is_gzipped(source) else content)


def _with_paths(export: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """A column of images' addresses becomes one of files beside the export. None is fetched."""

    def parts(address: object) -> tuple[str, ...]:
        url = urllib.parse.urlsplit(str(address))
        local = urllib.parse.parse_qs(url.query).get("d", [urllib.parse.unquote(url.path)])[0]
        return PurePosixPath(local.lstrip("/")).parts or ("",)

    def beside(address: object) -> str:
        steps = parts(address)
        tried = [*(Path(*steps[i:]) for i in range(len(steps))), Path("images", steps[-1])]
        return str(next((x for x in tried if (export.parent / x).is_file()), tried[-1]))

    images = (key for key in frame if is_photo(str(frame[key].iloc[0]).partition("?X-")[0]))
    if (key := next(images, None)) is None:
        return frame
    paths = frame[key].map(beside)
    if not any((export.parent / name).is_file() for name in paths):
        raise InputError(
            f"{export} names images such as {frame[key].iloc[0]!r}, which noisyjax does not fetch. "
            "Put their files beside it, or in a folder called images there."
        )
    return frame.drop(columns=key).assign(path=paths)
