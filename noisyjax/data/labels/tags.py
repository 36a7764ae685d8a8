"""Sets of tags as text. Inside noisyjax a set is its tags in order, joined by semicolons."""

import ast
import contextlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from noisyjax.errors import InputError

JOINT = ";"
_LIST = r"(?s)\[\s*(?:['\"\d].*)?\]"


def is_list(cell: object) -> bool:
    """Whether a cell holds several values."""
    return isinstance(cell, list | tuple | set | frozenset | np.ndarray)


def separator_of(text: pd.Series) -> str | None:
    """What joins the tags in these cells. For lists that were saved as text, their quote."""
    text = text.dropna()
    if len(text) and text.str.fullmatch(_LIST).all():
        return '"' if text.str.match(r'\[\s*"').mean() > 0.5 else "'"
    mark = next((mark for mark in ";|," if text.str.contains(mark, regex=False).any()), None)
    spaced = mark and text.str.contains(f"{mark} ", regex=False).any()
    return f"{mark} " if spaced else mark


def split_tags(cell: str, separator: str | None) -> list[str]:
    """The tags of one cell, without outer spaces."""
    parts = cell.split(separator[0]) if separator and separator not in "'\"" else [cell]
    if re.fullmatch(_LIST, cell):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parts = [*map(str, ast.literal_eval(cell))]
    if odd := next((part for part in parts if JOINT in part), None):
        raise InputError(f"The tag {odd!r} has a semicolon, which parts tags. Rename it.")
    return [part.strip() for part in parts if part.strip()]


def sorted_tags(tags: Iterable[str]) -> list[str]:
    """Whole numbers by their value, and then other tags by code point."""
    return sorted({*tags}, key=lambda x: (0, len(x), x) if x.isdecimal() else (1, 0, x))


def join_tags(tags: Iterable[str]) -> str:
    """The one spelling of a set."""
    return JOINT.join(sorted_tags(tags))


def tags_in(label: str | None) -> list[str]:
    """Undoes `join_tags`."""
    return label.split(JOINT) if label else []


def tag_matrix(sets: Sequence[str], tags: Sequence[str]) -> np.ndarray:
    """[sets, tags] bool."""
    found, places = np.zeros((len(sets), len(tags)), bool), {x: k for k, x in enumerate(tags)}
    for row, label in enumerate(sets):
        found[row, [places[tag] for tag in tags_in(label)]] = True
    return found


def tag_sets(matrix: np.ndarray, tags: Sequence[str]) -> np.ndarray:
    """[N] text: undoes `tag_matrix`."""
    rows, inverse = np.unique(matrix, axis=0, return_inverse=True)
    return np.array([join_tags(np.array(tags, object)[row]) for row in rows], object)[inverse]
