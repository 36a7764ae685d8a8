"""The questions that a project asks, which Label Studio calls controls, and their answers."""

import itertools
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from noisyjax.errors import InputError, listing
from noisyjax.tasks.cells import is_list

PATH_JOINT = " / "  # Label Studio's own, between the levels of a nested choice.
_CHOICES = ("choices", "taxonomy")
_KINDS = (*_CHOICES, "rating", "number")  # Each is also the key of a result's value.
_REMARKS = ("textarea", "relation")  # These kinds are seldom what a project is about.
_REGION_KEYS = {"start", "end", "x", "y", "points", "rle", "ranges", "sequence"}

Json = dict[str, Any]


class Question(NamedTuple):
    """The question whose answers are the labels."""

    name: str
    subject: str  # The name of the text or image that it asks about.
    kind: str  # One of `_KINDS`.
    several: bool  # Whether any answer has several choices.
    choices: dict[str, Any]  # Each choice as the export has it, by its label.

    def results(self, annotation: Json) -> list[Json]:
        """Returns the annotation's results for this question: one or none."""
        return [result for result in annotation["result"] if result.get("from_name") == self.name]

    def answer(self, annotation: Json) -> Any:
        """Returns the annotation's label, or None. If `several` is set, it returns a list."""
        results = self.results(annotation)
        value = results[0]["value"][self.kind] if results else None
        if self.kind not in _CHOICES:
            return value
        chosen = [_as_label(choice) for choice in _as_list(value)]
        if self.several:
            return chosen
        return chosen[0] if chosen else None

    def result(self, answer: Any) -> Json:
        """Returns a new result that gives this answer."""
        if self.kind in _CHOICES:
            chosen = answer if is_list(answer) else [answer]
            names = [str(choice) for choice in chosen]
            value = [self.choices.get(name, name) for name in names]
        else:
            value = json.loads(str(answer))  # A number, even if it came as text.
        return {
            "from_name": self.name,
            "to_name": self.subject,
            "type": self.kind,
            "value": {self.kind: value},
        }


def choose_question(
    name: str, annotations: Sequence[Json], expected: Collection[str]
) -> tuple[Question, list[str]]:
    """Returns the question that has one of the `expected` names, or the only one, and notes."""
    results_of = _results_by_question(annotations)
    kind_of = {question: results[0]["type"] for question, results in results_of.items()}
    readable = [question for question, kind in kind_of.items() if kind in _KINDS]
    # Remarks, such as a box for comments, are in neither list.
    unreadable = [question for question, kind in kind_of.items() if kind not in _KINDS + _REMARKS]
    wanted = {wanted_name.casefold() for wanted_name in expected}
    named = [question for question in readable if question.casefold() in wanted]
    candidates = named or readable

    def described(questions: Collection[str]) -> str:
        return listing(f"{question} ({kind_of[question]})" for question in questions)

    if not candidates:
        hint = f" Its questions are: {described(kind_of)}." if kind_of else ""
        raise InputError(f"{name} has no annotation of the kinds {listing(_KINDS)}.{hint}")
    if len(candidates) > 1:
        raise InputError(
            f"{name} answers several questions: {described(candidates)}. Name one with "
            "label_column."
        )
    chosen = _question_from(name, results_of[candidates[0]])
    _check_whole_tasks(name, chosen, annotations)
    if named or not unreadable:
        return chosen, []
    # The user has named no question, so the project may really be about an unreadable one.
    is_rating_or_number = chosen.kind not in _CHOICES
    if is_rating_or_number:
        raise InputError(
            f"{name} answers {described(unreadable)}, a kind that noisyjax does not audit. Beside "
            f"it, {described(candidates)} may only say how sure the annotator was. To audit that "
            "all the same, name it with label_column."
        )
    note = (
        f"The labels are the answers to {described(candidates)}, and not {described(unreadable)}."
    )
    return chosen, [note]


def _results_by_question(annotations: Sequence[Json]) -> dict[str, list[Json]]:
    results_of: dict[str, list[Json]] = {}
    for annotation in annotations:
        for result in annotation["result"]:
            # `from_name` is the question. A relation between two regions has none, and is skipped.
            # A result of a readable kind must have one, or the KeyError gets the export refused.
            if "from_name" in result or result.get("type") in _KINDS:
                results_of.setdefault(result["from_name"], []).append(result)
    return results_of


def _stripped(nested_choice: list[Any]) -> list[str]:
    """Returns a nested choice's name at each level, without outer spaces."""
    return [str(level).strip() for level in nested_choice]


def _question_from(name: str, results: Sequence[Json]) -> Question:
    """Returns what all the results of one question show of it."""
    kind = results[0]["type"]
    values = [result["value"][kind] for result in results]
    answers = [_as_list(value) for value in values] if kind in _CHOICES else []
    choices: dict[str, Any] = {}
    for choice in itertools.chain.from_iterable(answers):
        label = str(_as_label(choice)).strip()
        first_with_label = choices.setdefault(label, choice)
        # The nested choices ["a / b"] and ["a", "b"] would get the same label.
        are_nested = isinstance(first_with_label, list) and isinstance(choice, list)
        if are_nested and _stripped(first_with_label) != _stripped(choice):
            raise InputError(
                f"{name} has the choices {first_with_label} and {choice}, which read alike. Take "
                f"{PATH_JOINT!r} out of their names."
            )
    return Question(
        name=results[0]["from_name"],
        subject=results[0]["to_name"],
        kind=kind,
        several=any(len(answer) > 1 for answer in answers),
        choices=choices,
    )


def _check_whole_tasks(name: str, question: Question, annotations: Sequence[Json]) -> None:
    """Refuses a question that is answered for parts of a task."""
    for annotation in annotations:
        results = question.results(annotation)
        if any("item_index" in result for result in results):
            part = "each item of a list (perItem)"
        elif len(results) > 1 or any(_is_for_region(result) for result in results):
            part = "each region, such as a span or a box (perRegion)"
        else:
            continue
        raise InputError(
            f"{name} answers {question.name} ({question.kind}) for {part}, and the audit takes one "
            "answer for a whole task. Name another question with label_column, or make a table "
            "with a row for each answer."
        )


def _is_for_region(result: Json) -> bool:
    """Returns whether the result is about a part of the task, such as a span or a box."""
    return not _REGION_KEYS.isdisjoint(result["value"].keys())


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _as_label(choice: Any) -> Any:
    """Joins the levels of a nested choice, which is a list, into one name."""
    return PATH_JOINT.join(map(str, choice)) if isinstance(choice, list) else choice
