"""Labels that are one class or tag under several spellings, such as Cat, cat and "cat."."""

import collections
import re
import statistics
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from noisyjax.errors import InputError, listing

# Case matters among symbols, such as the letters of an alphabet or genotypes. Labels are taken for
# symbols if enough short ones differ only by case, and the rarer spellings are not rare.
_LONGEST_SYMBOL = 2
_LEAST_SHARE_OF_RARER = 0.15
_FEW_LABELS = 4  # Among so few, two pairs are more likely y, Y, n and N.
# The ".0" of "3.0", or the full stop of "cat.", but not the last of "wait...".
_NEEDLESS_ENDING = re.compile(r"(?<=\d)\.0$|(?<=[^.])[.。]$")


def plain_spelling(label: str, *, keep_case: bool = False) -> str:
    """Normalises a label's Unicode form, outer spaces, final full stop or ".0", and case."""
    text = unicodedata.normalize("NFKC", label).strip()
    text = _NEEDLESS_ENDING.sub("", text).strip()
    return text if keep_case else text.casefold()


def respell(names: Iterable[str], classes: Sequence[str]) -> list[str]:
    """Returns each name as `classes` spells it, such as "Cat" for "cat.".

    A name stays as it is if it matches no class, or several.
    """
    known = set(classes)
    equal_row_counts = dict.fromkeys(classes, 1)  # Only the groups matter here, not their order.
    class_of_spelling = {}
    for group in _spelled_alike(equal_row_counts, keep_case=False):
        if len(group) == 1:
            [only_class] = group
            class_of_spelling[plain_spelling(only_class)] = only_class

    respelled = []
    for name in names:
        if name in known:
            respelled.append(name)
        else:
            respelled.append(class_of_spelling.get(plain_spelling(name), name))
    return respelled


def match_classes(source: str, names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Returns the place of each name among the classes, allowing for what a spreadsheet does to it.

    Raises:
        InputError: If a name matches no class, or several.
    """
    place_of = {name: place for place, name in enumerate(classes)}
    inexact_names = set(names) - place_of.keys()
    for name in sorted(inexact_names):
        key = _spreadsheet_key(name)
        matches = [place for place, known in enumerate(classes) if _spreadsheet_key(known) == key]
        if len(matches) != 1:
            raise InputError(f"{source} has {name!r}, which is no class of: {listing(classes)}.")
        place_of[name] = matches[0]
    return [place_of[name] for name in names]


def match_typed(source: str, names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Returns the class or tag that a person means by each name. A refusal says what to do."""
    try:
        places = match_classes(source, names, classes)
    except InputError as error:
        raise InputError(
            f"{error} If it is a new class or tag, give it to those rows in your data, and audit "
            "that. To take a row's class away meanwhile, write (none of these)."
        ) from error
    return [classes[place] for place in places]


def merge_spellings(row_counts: Mapping[str, int]) -> tuple[dict[str, str], list[str]]:
    """Returns the commonest spelling of each label's class, and notes for the user.

    `row_counts` has the number of rows of each label.
    """
    notes = []
    groups = _spelled_alike(row_counts, keep_case=False)
    if _are_symbols(row_counts, groups):
        twin_groups = [group for group in groups if len(group) > 1]
        twins = [" and ".join(map(repr, group)) for group in twin_groups]  # Such as 'a' and 'A'.
        notes.append(
            f"Letter case tells these short labels apart: {listing(twins, 4)}. If it should not, "
            "spell them alike."
        )
        groups = _spelled_alike(row_counts, keep_case=True)

    commonest = {}
    for group in groups:
        for label in group:
            commonest[label] = group[0]  # A group's commonest spelling comes first.
    changes = [f"{old!r} as {new!r}" for old, new in commonest.items() if old != new]
    if changes:
        notes.append(
            "Labels that differ only by case, Unicode form or a final full stop are one class. "
            f"Read so: {listing(changes, 8)}."
        )
    return commonest, notes


def _spreadsheet_key(name: str) -> str | float:
    """Returns what stays of a name when a spreadsheet saves it: its number or plain spelling."""
    if name.isalpha():  # The words "nan" and "inf" are no numbers here.
        return plain_spelling(name)
    try:
        return float(name.replace(",", "."))
    except ValueError:
        return plain_spelling(name)


def _spelled_alike(row_counts: Mapping[str, int], *, keep_case: bool) -> list[list[str]]:
    """Groups the labels by their plain spelling. The commonest label of a group comes first."""
    groups = collections.defaultdict(list)
    commonest_first = sorted(row_counts, key=lambda label: (-row_counts[label], label))
    for label in commonest_first:
        groups[plain_spelling(label, keep_case=keep_case)].append(label)
    return list(groups.values())


def _are_symbols(row_counts: Mapping[str, int], groups: list[list[str]]) -> bool:
    """Tests whether the labels that differ only by case are symbols, and not slips of typing.

    Symbols, such as a and A in an alphabet, are short, and both spellings are common. `groups` has
    the labels that are spelled alike but for case, the commonest first.
    """
    twins = [group for group in groups if _differs_by_case(group)]
    if len(groups) == 1:  # Only case can tell any labels apart.
        fewest_twins = 1
    elif len(groups) <= _FEW_LABELS:  # Two twins may be just y and Y, and n and N.
        fewest_twins = 3
    else:
        fewest_twins = 2
    if len(twins) < fewest_twins:
        return False

    shares_of_rarer = []
    for group in twins:
        if any(len(label) > _LONGEST_SYMBOL for label in group):
            return False
        rows = sum(row_counts[label] for label in group)
        share_of_commonest = row_counts[group[0]] / rows
        shares_of_rarer.append(1 - share_of_commonest)
    return statistics.median(shares_of_rarer) >= _LEAST_SHARE_OF_RARER


def _differs_by_case(group: list[str]) -> bool:
    spellings_with_case = {plain_spelling(label, keep_case=True) for label in group}
    return len(spellings_with_case) > 1
