"""An export's tasks, and which of their annotations are votes, checks or our own consensus."""

import json
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from noisyjax.data.formats.json_lines import MEMORY_PER_JSON_BYTE
from noisyjax.data.formats.label_studio.questions import Json, Question, choose_question
from noisyjax.data.formats.text_files import BOM, encoding_of, open_text, reading, text_bytes
from noisyjax.errors import InputError
from noisyjax.memory import check_size
from noisyjax.storage.migrate.label_studio import is_unmarked_consensus
from noisyjax.tasks.spellings import plain_spelling

_CONSENSUS_PREFIX = "noisyjax-"
_LONGEST_SYMBOL = 2  # In a name of up to this many letters, their case may matter.


class Export(NamedTuple):
    """A project's tasks, and the question that is audited."""

    tasks: list[Json]
    question: Question
    notes: list[str]


def read_export(path: Path, expected: Collection[str]) -> Export:
    """Reads the tasks. One of the `expected` names may choose among the project's questions."""
    with reading(path), open_text(path, encoding_of(path)) as file:
        check_size(str(path), text_bytes(path), MEMORY_PER_JSON_BYTE)
        text = file.read().removeprefix(BOM)
    try:
        tasks = json.loads(text)
        annotations = [annotation for task in tasks for annotation in annotations_of(task)]
        if not all(isinstance(task["data"], dict) for task in tasks):
            raise KeyError("data")  # It is reported below, as a missing key is.
        question, notes = choose_question(str(path), annotations, expected)
        return Export(tasks=tasks, question=question, notes=notes)
    except InputError:
        raise
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"{path} is no JSON export of Label Studio ({type(error).__name__}: {error}). Export "
            "in the format JSON, and not JSON-MIN. Save another table as JSON Lines, in .jsonl."
        ) from error


def annotations_of(task: Json) -> list[Json]:
    """Returns the task's annotations that people made, and did not skip."""
    return [
        annotation
        for annotation in task.get("annotations") or ()
        if not annotation.get("was_cancelled") and not is_consensus(task, annotation)
    ]


def consensus_id(result: Json) -> str:
    """Returns the id that marks a result as ours. An import and an export keep it.

    It follows from the value, so it stops matching when a person changes the answer.
    """
    value = json.dumps(result.get("value"), sort_keys=True)
    return f"{_CONSENSUS_PREFIX}{zlib.crc32(value.encode()):08x}"


def is_consensus(task: Json, annotation: Json) -> bool:
    """Returns whether noisyjax added this annotation in a copy, and nobody has edited it since."""
    results = annotation["result"]
    if any(str(result.get("id")).startswith(_CONSENSUS_PREFIX) for result in results):
        return all(result.get("id") == consensus_id(result) for result in results)
    return is_unmarked_consensus(task, annotation)  # Release 0.3.0 gave its results no such ids.


def is_checked(annotation: Json) -> bool:
    """Returns whether the annotation is a ground truth that a person made in Label Studio.

    An import marks every annotation as ground truth unless its file says otherwise. Nobody spent
    time on such an annotation, so its `lead_time` is null. One that names no user, in
    `completed_by`, counts as imported too.
    """
    has_null_time = "lead_time" in annotation and annotation["lead_time"] is None
    is_imported = has_null_time or annotation.get("completed_by") is None
    return bool(annotation.get("ground_truth")) and not is_imported


def same_answer(first: Any, second: Any) -> bool:
    """Returns whether two answers have the same choices, in any order and any spelling."""
    return _plain_choices(first) == _plain_choices(second)


def _plain_choices(answer: Any) -> set[str]:
    """Returns an answer's choices in their plain spellings. Symbols such as Co keep their case."""
    choices = answer if isinstance(answer, list) else [answer]
    spellings = set()
    for choice in choices:
        name = str(choice)
        is_symbol = len(name) <= _LONGEST_SYMBOL
        spellings.add(plain_spelling(name, keep_case=is_symbol))
    return spellings
