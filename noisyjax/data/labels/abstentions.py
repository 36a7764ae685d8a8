"""Votes that stand for no vote, such as the -1 with which a rule of Snorkel abstains.

A rule is an annotator that votes for one class, and abstains on all other rows.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from noisyjax.data.tables.cells import MOSTLY
from noisyjax.data.tables.numbers import to_numbers
from noisyjax.errors import InputError, listing
from noisyjax.tasks.spellings import plain_spelling

_MARKS = ("-1", "0", "abstain")  # Snorkel's mark, that of its versions before 0.9, and the word.
_FEWEST_VOTES = 10  # With fewer, an annotator may keep to two values by chance.
# If -1 is a step of a scale, the annotators' kappa for it is at least the first of these, and at
# least the second times their kappa for the other steps.
_LEAST_KAPPA = 0.1
_KAPPA_RATIO = 0.7


def find_abstentions(
    name: str, votes: pd.DataFrame, classes: Collection[str], *, is_task_named: bool
) -> tuple[pd.Series, list[str]]:
    """Returns which votes abstain, and notes for the user.

    Args:
        name: What messages call the votes.
        votes: `id`, `annotator` and `label` as text, without the empty ones.
        classes: Those of the data's own labels, if it has any.
        is_task_named: Whether the user has named the task, which makes a doubtful mark a class.

    Raises:
        InputError: If a mark may as well be a class.
    """
    spelling_of = _spellings(votes["label"].unique())
    votes = votes.assign(label=votes["label"].map(spelling_of))
    known = set(_spellings(classes).values())
    mark = _clear_mark(votes, known)
    if mark is not None:
        abstains = votes["label"] == mark
        note = (
            f"{abstains.sum():,} votes say {mark}, which is taken to abstain, as in Snorkel. If it "
            "is a class, give it another name."
        )
        return abstains, [note]

    none_abstains = pd.Series(data=False, index=votes.index)
    voted = set(spelling_of.values())
    # Beside the classes -1 and 1, a 0 may abstain, or be a third class.
    zero_is_doubtful = known == {"-1", "1"} and voted == {"-1", "0", "1"}
    if zero_is_doubtful and not is_task_named:
        raise _unclear_mark(name, "0", voted)
    # With no classes to go by, a -1 may abstain, or be the low end of a scale.
    minus_one_is_doubtful = not known and voted in ({"-1", "0", "1"}, {"-1", "0"})
    if not minus_one_is_doubtful:
        return none_abstains, []
    if not is_task_named and not _is_scale(votes):
        raise _unclear_mark(name, "-1", voted)
    note = "The vote -1 counts as a class. If it abstains, leave those cells empty."
    return none_abstains, [note]


def _spellings(labels: Collection[str]) -> dict[str, str]:
    """Returns one spelling for each label, so that -1.0 and -1E+00 are -1."""
    texts = pd.Series(list(labels), dtype="str")
    numbers = to_numbers(texts, marks=set())
    spellings = {}
    for label, number in zip(labels, numbers, strict=True):
        is_whole = float(number).is_integer()
        spellings[label] = str(int(number)) if is_whole else plain_spelling(label)
    return spellings


def _clear_mark(votes: pd.DataFrame, known: set[str]) -> str | None:
    """Returns the vote that clearly abstains, if one does. `known` are the data's own classes."""
    voted = set(votes["label"].unique())
    unknown = voted - known
    for mark in _MARKS:
        if mark in unknown and _is_silence_of_rules(votes, mark):
            return mark
    # A -1 also abstains if it is the only vote that is no class of the data. But beside a single
    # other vote it may be the second class, and beside negative votes a step of a scale.
    others = voted - {"-1"}
    may_be_second_class = len(others) <= 1
    is_on_scale = any(label.startswith("-") for label in others)
    if unknown == {"-1"} and not may_be_second_class and not is_on_scale:
        return "-1"
    return None


def _is_silence_of_rules(votes: pd.DataFrame, mark: str) -> bool:
    """Tests whether at least half of the annotators are rules that abstain with this mark.

    A rule, as in Snorkel, votes for one class on some rows and gives the mark on all others. The
    rules must not all vote for the same class.
    """
    fewest_votes = _FEWEST_VOTES
    if mark != "abstain":
        # A number may be a class, and a person who saw few rows may have used only two classes.
        # So a rule is known by answering on nearly every row.
        row_count = votes["id"].nunique()
        fewest_votes = max(fewest_votes, int(MOSTLY * row_count))

    # A row for each pair of an annotator and a label, with its number of votes.
    counts = votes.value_counts(["annotator", "label"]).rename("votes").reset_index()
    by_annotator = counts.groupby("annotator")
    has_two_labels = by_annotator["label"].transform("size") == 2
    votes_often = by_annotator["votes"].transform("sum") >= fewest_votes
    is_mark = counts["label"] == mark
    annotators_of_mark = counts["annotator"][is_mark]
    uses_mark = counts["annotator"].isin(annotators_of_mark)
    is_rule = has_two_labels & votes_often & uses_mark
    class_of_rules = counts["label"][is_rule & ~is_mark]  # One for each rule.
    half_are_rules = 2 * len(class_of_rules) >= by_annotator.ngroups
    return class_of_rules.nunique() > 1 and half_are_rules


def _is_scale(votes: pd.DataFrame) -> bool:
    """Tests whether -1 is a step of a scale such as -1, 0, 1, and no mark for abstaining.

    Annotators agree on such a step about as well as on the others. They do not agree on when to
    abstain.
    """
    tally = votes.value_counts(["id", "label"]).unstack(fill_value=0)  # [rows, labels]
    tally = tally[tally.sum(axis=1) > 1]  # Only a row with several votes shows agreement.
    votes_by_label = tally.sum()
    if tally.empty or (votes_by_label == 0).any():
        return False
    kappas = _kappas(tally)
    kappa_of_others = kappas.drop("-1").mean()
    needed_kappa = max(_LEAST_KAPPA, _KAPPA_RATIO * kappa_of_others)
    return bool(kappas["-1"] >= needed_kappa)


def _kappas(tally: pd.DataFrame) -> pd.Series:
    """Returns Fleiss's kappa for each label: how far two votes on a row agree beyond chance.

    `tally` [rows, labels] counts the votes.
    """
    other_votes = tally.sum(axis=1) - 1
    # For each label, the ordered pairs of votes on one row whose first vote is for that label.
    pairs = tally.mul(other_votes, axis=0).sum()
    chance = pairs / pairs.sum()
    agreeing_pairs = (tally * (tally - 1)).sum()
    agreement = agreeing_pairs / pairs
    return (agreement - chance) / np.maximum(1 - chance, 1e-9)


def _unclear_mark(name: str, mark: str, voted: Collection[str]) -> InputError:
    return InputError(
        f"The votes of {name} are {listing(sorted(voted))}, and {mark} may be a class or may "
        "abstain, as in Snorkel. If it abstains, leave those cells empty. If it is a class, give "
        "--task=classes."
    )
