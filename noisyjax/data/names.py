"""Finding a column, an array or a class by its name."""

import re
from collections.abc import Collection, Sequence

from noisyjax.data.labels.spellings import plain_spelling
from noisyjax.errors import InputError, listing

LABEL_NAMES = ("label", "y", "y_train")


def find(source: str, present: Collection[str], *names: str) -> str | None:
    """The one of `present` that has one of these names, in any letter case."""
    wanted = [name.strip().casefold() for name in names]
    found = [key for key in present if key == names[0]] or [
        key for key in present if key.casefold() in wanted
    ]
    if len(found) > 1:
        raise InputError(f"{source} has both {found[0]} and {found[1]}. Keep one of them.")
    return found[0] if found else None


def match_columns(source: str, present: Collection[str], names: Sequence[str]) -> list[str]:
    """How `present` spells each name: alike, or else with another case, spaces or underscores."""

    def loose(name: str) -> str:
        return re.sub(r"[\s_\ufeff]", "", plain_spelling(name))

    spelled, wanted = set(present), set(names)
    spare: dict[str, list[str]] = {}
    for key in present:
        if key not in wanted:
            spare.setdefault(loose(key), []).append(key)
    found = [[name] if name in spelled else spare.pop(loose(name), []) for name in names]
    if absent := [name for name, keys in zip(names, found, strict=True) if not keys]:
        raise InputError(f"{source} has no column {listing(absent)}. It has: {listing(present)}.")
    if twins := next((keys for keys in found if len(keys) > 1), None):
        raise InputError(f"{source} has both {twins[0]} and {twins[1]}. Keep one of them.")
    return [keys[0] for keys in found]


def match_classes(source: str, names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The place of each name among the classes, allowing for what a spreadsheet does to them."""

    def loose(name: str) -> str | float:
        try:
            return plain_spelling(name) if name.isalpha() else float(name.replace(",", "."))
        except ValueError:
            return plain_spelling(name)

    places = {name: place for place, name in enumerate(classes)}
    for name in sorted(set(names) - places.keys()):
        alike = [place for place, known in enumerate(classes) if loose(known) == loose(name)]
        if len(alike) != 1:
            raise InputError(f"{source} has {name!r}, which is no class of: {listing(classes)}.")
        places[name] = alike[0]
    return [places[name] for name in names]
