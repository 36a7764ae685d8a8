"""JSON Lines, which has an object for each row: reading it, and copies with some values edited.

A *key path* is the keys that lead to a value through nested objects. Each is spelled as in the
file, with its quotes.
"""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from noisyjax.data.formats.label_changes import AddedCells, Exemplars, NewCell, rows_involved
from noisyjax.data.formats.nested import flatten, from_records
from noisyjax.data.formats.text_files import (
    BOM,
    Edit,
    encoding_of,
    open_text,
    reading,
    text_bytes,
    write_edited,
)
from noisyjax.errors import InputError
from noisyjax.memory import check_size

MEMORY_PER_JSON_BYTE = 8  # What JSON takes as Python objects.
# An object's opening brace or a comma, and then a key and its colon.
_NEXT_KEY = re.compile(r'\s*[{,]\s*(?P<key>"(?:[^"\\]|\\.)*")\s*:\s*')
_DECODER = json.JSONDecoder()


class _Line(NamedTuple):
    """A line that is not blank."""

    offset: int  # Where its object starts in the file, in characters.
    text: str
    record: dict[str, Any]


class _Member(NamedTuple):
    """A value within a line, and its span there."""

    key_path: tuple[str, ...]
    start: int
    end: int


def read_json_lines(
    path: Path, expected: Collection[str], encoding: str | None = None
) -> pd.DataFrame:
    """Returns a column for each key. Those of a nested object are named like `user.age`."""
    with reading(path):
        check_size(str(path), text_bytes(path), MEMORY_PER_JSON_BYTE)
        records = [flatten(line.record) for line in _lines(path, encoding_of(path, encoding))]
    return from_records(str(path), records)


def copy_json_lines(
    source: Path, target: Path, label: str, exemplars: Exemplars, encoding: str | None
) -> None:
    """Gives each of these rows its new label, or a null for none. All other text stays."""
    encoding = encoding_of(source, encoding)
    involved = rows_involved(exemplars)
    lines = {row: line for row, line in enumerate(_lines(source, encoding)) if row in involved}
    edits = []
    for row, exemplar in sorted(exemplars.items()):
        line = lines[row]
        old_label = _members_by_column(line.text).get(label)
        if isinstance(exemplar, NewCell):
            key_path = old_label.key_path if old_label else (json.dumps(label),)
            edit = _edit_that_sets(line.text, key_path, json.dumps(exemplar.value))
        elif exemplar is not None:  # It is the row whose label is copied.
            exemplar_text = lines[exemplar].text
            copied = _members_by_column(exemplar_text)[label]
            copied_json = exemplar_text[copied.start : copied.end]
            edit = _edit_that_sets(line.text, copied.key_path, copied_json)
        elif old_label:  # The row is to have no label.
            edit = Edit(old_label.start, old_label.end, "null")
        else:  # The row is to have no label, and already has none.
            continue
        edits.append(edit.shifted(line.offset))
    write_edited(source, target, encoding, edits)


def add_key(
    source: Path, target: Path, name: str, values: AddedCells, encoding: str | None
) -> None:
    """Gives each of these rows one more key. All other text stays."""
    encoding = encoding_of(source, encoding)
    edits = []
    for row, line in enumerate(_lines(source, encoding)):
        if row in values:
            edit = _edit_that_sets(line.text, (json.dumps(name),), json.dumps(values[row]))
            edits.append(edit.shifted(line.offset))
    write_edited(source, target, encoding, edits)


def _lines(path: Path, encoding: str) -> Iterator[_Line]:
    line_end = 0
    with open_text(path, encoding) as file:
        for number, whole_line in enumerate(file, start=1):
            line_end += len(whole_line)
            text = whole_line.removeprefix(BOM).lstrip()
            if not text:
                continue
            try:
                record = json.loads(text)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"Line {number} of {path} is not JSON: {cause}.") from error
            if not isinstance(record, dict):
                raise InputError(f"Line {number} of {path} must be one object, in braces.")
            yield _Line(offset=line_end - len(text), text=text, record=record)


def _members(text: str, start: int, parents: tuple[str, ...] = ()) -> list[_Member]:
    """Returns where each value of the object at `start` lies. `parents` is its own key path."""
    members = []
    match = _NEXT_KEY.match(text, start)
    while match:  # A value starts where the match of its key ends.
        _, end = _DECODER.raw_decode(text, match.end())
        members.append(_Member(key_path=(*parents, match["key"]), start=match.end(), end=end))
        match = _NEXT_KEY.match(text, end)
    return members


def _key_name(quoted_key: str) -> str:
    return json.loads(quoted_key).strip()


def _members_by_column(
    text: str, start: int = 0, parents: tuple[str, ...] = ()
) -> dict[str, _Member]:
    """Returns the values that are no objects, at any depth, by the names of their columns."""
    by_column = {}
    for member in _members(text, start, parents):
        if text[member.start] == "{":
            by_column.update(_members_by_column(text, member.start, member.key_path))
        else:
            column = ".".join(_key_name(key) for key in member.key_path)
            by_column[column] = member
    return by_column


def _edit_that_sets(text: str, key_path: tuple[str, ...], value: str, start: int = 0) -> Edit:
    """Returns the edit that sets a value in the JSON object whose brace is at `text[start]`.

    `key_path` leads to the value, and both are JSON text, as in ('"user"', '"age"') and '30'. A
    key that the object lacks is added at its end.
    """
    key = key_path[0]
    inner_keys = key_path[1:]
    nested_value = value  # What `key` should hold, such as {"age": 30}.
    for inner_key in reversed(inner_keys):
        nested_value = "{" + f"{inner_key}: {nested_value}" + "}"

    members = _members(text, start)
    for member in reversed(members):  # Of equal keys, the last one counts.
        if _key_name(member.key_path[-1]) != _key_name(key):
            continue
        holds_object = text[member.start] == "{"
        if inner_keys and holds_object:
            return _edit_that_sets(text, inner_keys, value, member.start)
        return Edit(member.start, member.end, nested_value)
    if not members:
        after_brace = start + 1
        return Edit(after_brace, after_brace, f"{key}: {nested_value}")
    after_last = members[-1].end
    return Edit(after_last, after_last, f", {key}: {nested_value}")
