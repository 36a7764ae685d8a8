"""Finding a column or an array by its name.

`present` has the names that a table or an archive has, and `source` is what messages call it.
"""

import collections
import re
from collections.abc import Collection, Sequence

from noisyjax.errors import InputError, listing
from noisyjax.tasks.spellings import plain_spelling

LABEL_NAMES = ("label", "y", "y_train")


def find(source: str, present: Collection[str], *names: str) -> str | None:
    """Returns the one of `present` that has one of these names, in any letter case.

    An exact match of the first name goes before all others. Two matches are refused.
    """
    matches = [key for key in present if key == names[0]]
    if not matches:
        wanted = [name.strip().casefold() for name in names]
        matches = [key for key in present if key.casefold() in wanted]
    _check_one(source, matches)
    return matches[0] if matches else None


def match_columns(source: str, present: Collection[str], names: Sequence[str]) -> list[str]:
    """Returns how `present` spells each name: exactly, or but for case, spaces and underscores."""
    wanted = set(names)
    # The columns that no name matches exactly, by their loose spelling.
    unclaimed = collections.defaultdict(list)
    for key in present:
        if key not in wanted:
            unclaimed[_loose(key)].append(key)

    exact = set(present)
    matches = []  # For each name, the columns that it may mean.
    for name in names:
        if name in exact:
            matches.append([name])
        else:  # The columns are taken out, so that no later name gets them too.
            matches.append(unclaimed.pop(_loose(name), []))
    absent = [name for name, keys in zip(names, matches, strict=True) if not keys]
    if absent:
        raise InputError(f"{source} has no column {listing(absent)}. It has: {listing(present)}.")
    for keys in matches:
        _check_one(source, keys)
    return [keys[0] for keys in matches]


def _loose(name: str) -> str:
    """Returns the name's plain spelling, without spaces, underscores or a byte-order mark."""
    return re.sub(r"[\s_\ufeff]", "", plain_spelling(name))


def _check_one(source: str, matches: Sequence[str]) -> None:
    if len(matches) > 1:
        raise InputError(f"{source} has both {matches[0]} and {matches[1]}. Keep one of them.")
