"""The name of a set of tags: its tags in order, joined by semicolons."""

from collections.abc import Iterable, Sequence

import numpy as np

from noisyjax.errors import InputError
from noisyjax.tasks.lists.list_form import SEMICOLON


def check_tag(tag: str) -> None:
    """Refuses a tag whose name could not be told from that of a set."""
    if SEMICOLON in tag:
        raise InputError(f"The tag {tag!r} has a semicolon, which parts tags. Rename it.")


def sorted_tags(tags: Iterable[str]) -> list[str]:
    """Returns the distinct tags: whole numbers by their value, then the others by code point."""
    distinct = set(tags)
    numbers = [tag for tag in distinct if tag.isdecimal()]
    words = [tag for tag in distinct if not tag.isdecimal()]
    numbers.sort(key=lambda tag: (len(tag), tag))  # A number with more digits is larger.
    return numbers + sorted(words)


def join_tags(tags: Iterable[str]) -> str:
    """Returns the name of a set.

    >>> join_tags(["sad", "calm", "10", "9"])
    '9;10;calm;sad'
    """
    return SEMICOLON.join(sorted_tags(tags))


def tags_in(name: str | None) -> list[str]:
    """Returns the tags in the name of a set. A missing label has none."""
    return name.split(SEMICOLON) if name else []


def tag_matrix(sets: Sequence[Iterable[str]], tags: Sequence[str]) -> np.ndarray:
    """Returns [sets, tags] bool: whether each set has each tag."""
    place_of = {tag: place for place, tag in enumerate(tags)}
    matrix = np.zeros((len(sets), len(tags)), bool)
    for row, tags_of_row in enumerate(sets):
        places = [place_of[tag] for tag in tags_of_row]
        matrix[row, places] = True
    return matrix
