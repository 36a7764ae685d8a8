"""JSON Lines: an object for each row."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from noisyjax.data.formats.label_changes import Exemplars, NewCell, rows_named
from noisyjax.data.formats.nested import flat, from_records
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

_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_DECODER = json.JSONDecoder()


def read_json_lines(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """A column for each key. Those of a nested object are named like `user.age`."""
    with reading(path):
        check_size(str(path), text_bytes(path), 8)
        records = [flat(record) for *_, record in _objects(path, encoding_of(path))]
    return from_records(str(path), records)


def copy_json_lines(source: Path, target: Path, label: str, exemplars: Exemplars) -> None:
    """Gives each of these rows its exemplar's label, or with None a null. All other text stays."""
    encoding, wanted = encoding_of(source), rows_named(exemplars)
    rows = enumerate(_objects(source, encoding))
    lines = {row: (offset, line) for row, (offset, line, _) in rows if row in wanted}
    edits = []
    for row, exemplar in sorted(exemplars.items()):
        offset, line = lines[row]
        if isinstance(exemplar, NewCell):
            path = _leaves(line).get(label, [(json.dumps(label),)])[0]
            start, end, text = _put(line, path, json.dumps(exemplar.value))
            edits.append((offset + start, offset + end, text))
        elif exemplar is not None:
            keys, start, end = _leaves(lines[exemplar][1])[label]
            start, end, text = _put(line, keys, lines[exemplar][1][start:end])
            edits.append((offset + start, offset + end, text))
        elif own := _leaves(line).get(label):
            edits.append((offset + own[1], offset + own[2], "null"))
    write_edited(source, target, encoding, edits)


def add_key(source: Path, target: Path, name: str, values: Mapping[int, Any]) -> None:
    """Gives each of these rows one more key. All other text stays."""
    encoding, edits = encoding_of(source), []
    for row, (offset, line, _) in enumerate(_objects(source, encoding)):
        if row in values:
            start, end, text = _put(line, (json.dumps(name),), json.dumps(values[row]))
            edits.append((offset + start, offset + end, text))
    write_edited(source, target, encoding, edits)


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """For each line that is not blank: where its object starts, its text and its value."""
    end = 0
    with open_text(path, encoding) as file:
        for number, whole in enumerate(file, 1):
            end, line = end + len(whole), whole.removeprefix(BOM).lstrip()
            if not line:
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"Line {number} of {path} is not JSON: {cause}.") from error
            if not isinstance(record, dict):
                raise InputError(f"Line {number} of {path} must be one object, in braces.")
            yield end - len(line), line, record


def _members(line: str, start: int) -> Iterator[tuple[str, int, int]]:
    """The keys of the object that starts here, with their quotes, and the spans of its values."""
    while key := _KEY.match(line, start):
        _, start = _DECODER.raw_decode(line, key.end())
        yield key[1], key.end(), start


def _name(key: str) -> str:
    return json.loads(key).strip()


def _leaves(
    line: str, start: int = 0, above: tuple[str, ...] = ()
) -> dict[str, tuple[tuple[str, ...], int, int]]:
    """By column: the keys that lead to its value, and that value's span."""
    found: dict[str, tuple[tuple[str, ...], int, int]] = {}
    for key, begin, end in _members(line, start):
        keys = (*above, key)
        if line[begin] == "{":
            found |= _leaves(line, begin, keys)
        else:
            found[".".join(map(_name, keys))] = keys, begin, end
    return found


def _put(line: str, keys: tuple[str, ...], value: str, start: int = 0) -> Edit:
    """The edit that sets a value. A key that the line lacks is added at its object's end."""
    members = list(_members(line, start))
    key, *below = keys
    nested = "".join(f"{{{inner}: " for inner in below) + value + "}" * len(below)
    for own, begin, end in reversed(members):  # Of equal keys, the last one counts.
        if _name(own) == _name(key):
            enters = below and line[begin] == "{"
            return _put(line, keys[1:], value, begin) if enters else (begin, end, nested)
    end = members[-1][2] if members else start + 1
    return end, end, ", " * bool(members) + f"{key}: {nested}"
