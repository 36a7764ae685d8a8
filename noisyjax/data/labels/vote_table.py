"""Reading several annotators' labels as one table, with a row for each vote."""

import os
import unicodedata
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from noisyjax.data.formats.frames import as_pandas, read_list
from noisyjax.data.formats.mechanical_turk import HIT, batch_votes, is_batch, is_input
from noisyjax.data.names import find
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.columns import is_id_name
from noisyjax.data.tables.non_data_rows import non_data_note, totals_of_answers
from noisyjax.errors import InputError, listing
from noisyjax.storage.spreadsheet import unescape_formula

HEADER = ("id", "annotator", HIT)  # The header of a file of votes has one of these.
_COLUMN_NAMES = {
    "id": ("id", "task", "item"),
    "annotator": ("annotator", "worker"),
    "label": ("label",),
}

VoteSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


class VoteTable(NamedTuple):
    """Votes, before they are matched with the rows of a data set.

    Attributes:
        name: What messages call them.
        votes: The columns `id`, `annotator` and `label` as text, with one spelling for each name,
            and `written_id`, with which a data set's ids are matched. A batch from Mechanical Turk
            also keeps its columns of input, since one may hold the data set's ids.
        notes: For the user.
        has_exact_ids: Whether letter case and spaces tell ids apart.
    """

    name: str
    votes: pd.DataFrame
    notes: list[str]
    has_exact_ids: bool


class _Names(NamedTuple):
    """A column of the votes, with one spelling for each name."""

    names: pd.Series
    are_exact: bool  # Whether case or spaces have been seen to tell two names apart.
    notes: list[str]


def read_votes(source: VoteSource, data_encoding: str | None = None) -> VoteTable:
    """Reads a file or a frame of votes, or a batch of results from Mechanical Turk."""
    source = as_pandas(source)
    name = "votes" if isinstance(source, pd.DataFrame) else os.fspath(source)
    frame = read_list(source, name, HEADER, data_encoding)
    notes: list[str] = []
    input_columns = []
    lacks_a_column = None in _find_columns(name, frame).values()
    if lacks_a_column and is_batch(name, frame):
        frame, notes = batch_votes(name, frame)
        input_columns = [key for key in frame if is_input(key)]
    columns = _find_columns(name, frame)
    if None in columns.values():
        raise InputError(
            f"{name} needs the columns id, annotator and label. It has: {listing(frame.columns)}. "
            "Rename them or, if each annotator has a column, give it as the data set with "
            "annotator_columns."
        )
    votes = pd.DataFrame({role: as_text(frame[key]) for role, key in columns.items()})

    # A row of totals says so, as in "Total", where the id or else the annotator would be.
    captions = votes["id"].fillna(votes["annotator"]).to_frame()
    total_rows = totals_of_answers(votes[["label"]], captions)
    if total_rows:
        votes = votes.drop(index=list(total_rows))
        notes.append(non_data_note(name, total_rows))
    for role in ("id", "annotator"):
        is_gap = votes[role].isna() & votes["label"].notna()
        if is_gap.any():
            raise InputError(f"{name} has a vote with no {role}, in row {is_gap.idxmax() + 1}.")
    votes = votes.dropna(subset="id")

    # A CSV may have '=A1 for the id =A1, so that a spreadsheet does not take it for a formula.
    written_ids = votes["id"].map(unescape_formula)
    annotators = _with_one_spelling("annotators", votes["annotator"], partners=written_ids)
    ids = _with_one_spelling("ids", written_ids, partners=annotators.names)
    votes = votes.assign(id=ids.names, annotator=annotators.names, written_id=written_ids)
    return VoteTable(
        name=name,
        votes=votes.join(frame[input_columns]),
        notes=notes + annotators.notes + ids.notes,
        has_exact_ids=ids.are_exact,
    )


def _find_columns(name: str, frame: pd.DataFrame) -> dict[str, str | None]:
    """Returns what the table calls the id, the annotator and the label: None if it lacks one."""
    columns = {role: find(name, frame.columns, *names) for role, names in _COLUMN_NAMES.items()}
    named_like_ids = [key for key in frame if is_id_name(key) and key not in columns.values()]
    if columns["id"] is None and len(named_like_ids) == 1:
        columns["id"] = named_like_ids[0]
    return columns


def _with_one_spelling(what: str, names: pd.Series, partners: pd.Series) -> _Names:
    """Merges the names that differ only by case or spaces, such as Ann and ann.

    The commonest spelling stays. But if Ann and ann both vote on one id, they must be two people.
    Then case and spaces matter, and no name is merged. The same holds if one annotator votes on
    both of the ids A1 and a1.

    Args:
        what: What messages call the names.
        names: Each vote's annotator, or else each vote's id.
        partners: The other of those two columns.
    """
    counts = names.value_counts(sort=False)
    spellings = counts.sort_values(ascending=False, kind="stable").index
    loose_spellings = spellings.map(_loose).to_numpy()
    # From each spelling to the commonest of those that are loosely the same.
    alike_spellings = pd.Series(spellings, index=spellings).groupby(loose_spellings)
    commonest = alike_spellings.transform("first")
    variants = [f"{old!r} and {new!r}" for old, new in commonest.items() if old != new]
    if not variants:
        return _Names(names, are_exact=False, notes=[])

    examples = listing(variants, 4)
    merged = names.map(commonest)
    pairs = pd.DataFrame({"name": names, "merged": merged, "partner": partners}).dropna()
    distinct_pairs = pairs.drop_duplicates()  # A repeat under one spelling is not due to merging.
    would_vote_twice = distinct_pairs.duplicated(["merged", "partner"]).any()
    if would_vote_twice:
        note = (
            f"Some {what} differ only by letter case or spaces, and are kept apart because they "
            f"have votes side by side: {examples}. If they are the same, spell them alike."
        )
        return _Names(names, are_exact=True, notes=[note])
    note = f"These {what} differ only by letter case or spaces, and are one: {examples}."
    return _Names(merged, are_exact=False, notes=[note])


def loose_places(wanted: pd.Series, ids: pd.Index) -> np.ndarray:
    """Returns each wanted id's place in `ids`, ignoring case and spaces.

    The place is -1 if no id fits, or if several do.
    """
    place_of_id = pd.Series(np.arange(len(ids)), index=ids.map(_loose))
    is_ambiguous = place_of_id.index.duplicated(keep=False)
    places = wanted.map(_loose).map(place_of_id[~is_ambiguous])
    return places.fillna(-1).to_numpy(int)


def _loose(name: str) -> str:
    """Returns the name in one Unicode form and one letter case, without any spaces."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(folded.split())
