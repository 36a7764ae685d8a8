"""JSON Lines: an object for each row."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from noisyjax.data.text_files import open_text, text_bytes
from noisyjax.errors import InputError
from noisyjax.memory import check_size


def read_json_lines(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """A column for each key. Those of a nested object are named like `user.age`."""
    try:
        check_size(str(path), text_bytes(path), 8)
        records = [_flat(record) for _, record in _lines(path) if record is not None]
    except (OSError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it so.") from error
    return pd.DataFrame(records, dtype=object).convert_dtypes()


def copy_json_lines(
    source: Path, target: Path, label: str, donors: Mapping[int, int | None]
) -> None:
    """Gives each of these rows its donor's label, or with None a null. Other lines stay."""
    lines = list(_lines(source))
    places = [place for place, (_, record) in enumerate(lines) if record is not None]
    old = [_flat(lines[place][1]).get(label) for place in places]
    text = [line for line, _ in lines]
    for row, donor in donors.items():
        line, record = lines[places[row]]
        _put(record, label, None if donor is None else old[donor])
        text[places[row]] = (
            json.dumps(record, ensure_ascii=line.isascii()) + line[len(line.rstrip()) :]
        )
    with open_text(target, "w", like=source) as file:
        file.writelines(text)


def _lines(path: Path) -> Iterator[tuple[str, Any]]:
    with open_text(path, encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line) if line.strip() else None
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"Line {number} of {path} is not JSON: {cause}.") from error
            if line.strip() and not isinstance(record, dict):
                raise InputError(f"Line {number} of {path} must be one object, in braces.")
            yield line, record


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in record.items():
        name = prefix + key.strip()
        found |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return found


def _put(record: dict[str, Any], name: str, value: Any) -> None:
    for key, inner in record.items():
        if isinstance(inner, dict) and name.startswith(f"{key.strip()}."):
            return _put(inner, name[len(key.strip()) + 1 :], value)
    record[next((key for key in record if key.strip() == name), name)] = value
    return None
