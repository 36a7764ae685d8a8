"""Attaching several annotators' votes to the rows of a data set."""

import dataclasses

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset, with_label_source, with_notes
from noisyjax.data.formats.label_studio.table import VOTER
from noisyjax.data.formats.mechanical_turk import is_input
from noisyjax.data.labels.abstentions import find_abstentions
from noisyjax.data.labels.columns import label_column
from noisyjax.data.labels.vote_counts import refuse_counts
from noisyjax.data.labels.vote_table import VoteTable, loose_places
from noisyjax.data.provenance import Votes
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.numbers import stands_for_missing
from noisyjax.data.tables.table import NamedColumns, from_table
from noisyjax.errors import InputError, listing
from noisyjax.tasks import task_named
from noisyjax.tasks.base import UNLABELLED

MAX_VOTES = 5_000_000
MAX_ANNOTATORS = 100_000
MAX_CONFUSION_CELLS = 2**26  # Annotators x classes x classes.
MAX_VOTE_CELLS = 2**27  # Votes x classes.


def votes_in_columns(data: Dataset) -> VoteTable:
    """Returns the votes of a table that has a column for each annotator."""
    assert data.source.table is not None
    table = data.source.table.read().iloc[data.origin]  # The table's rows that the data kept.
    voters = list(data.source.labels.voters)
    if not voters[0].startswith(VOTER):  # Label Studio's columns are known to be annotators.
        refuse_counts(data.name, table[voters], _data_labels(data))

    ids = data.ids.astype(str)
    parts = []
    for key in voters:
        labels = as_text(table[key]).array
        parts.append(
            pd.DataFrame({"id": ids, "annotator": key.removeprefix(VOTER), "label": labels})
        )
    votes = pd.concat(parts, ignore_index=True)
    votes["written_id"] = votes["id"]
    return VoteTable(data.name, votes, notes=[], has_exact_ids=True)


def with_votes(data: Dataset, table: VoteTable, task_name: str | None = None) -> Dataset:
    """Attaches the votes. Where the data has no labels of its own, their majority stands in.

    `task_name` is the task that the user or the file has named, if any.
    """
    table = _without_blank_votes(data, table)
    table = _without_votes_that_are_no_labels(data, table, task_name)
    table = _with_ids_from_input(data, table)
    data = with_notes(data, table.notes)
    rows = _rows_of_votes(data, table)
    annotator_of_vote, annotators = pd.factorize(table.votes["annotator"], sort=True)

    # Reading the votes as a table of labels gives them one spelling. An unusable one gets no label.
    as_labels = _read_as_labels(data, table, task_name)
    data = with_notes(data, _notes_on_reading(as_labels, table))
    is_label = as_labels.y != UNLABELLED
    kept_votes = as_labels.origin[is_label]  # Their places in `table.votes`.
    rows = rows[kept_votes]
    labels = as_labels.y[is_label]
    _check_limits(table.name, len(labels), len(annotators), as_labels.outputs)

    has_only_votes = data.source.labels.column is None
    if has_only_votes:
        voted_classes = as_labels.classes
        majority = _majority(rows, labels, len(data.y))
        data = dataclasses.replace(data, task=as_labels.task, y=majority, noisy=True)
        data = with_label_source(
            data, is_ambiguous=as_labels.source.labels.is_ambiguous, typed=None
        )
    else:
        voting = data.task.voting
        if voting is None:
            raise _takes_no_votes(table, data)
        # The task gains the classes or tags that occur only in the votes.
        task, voted_classes, notes = voting.with_voted_labels(
            table.name, as_labels.classes, labels, data.y[rows]
        )
        data = with_notes(dataclasses.replace(data, task=task), notes)

    votes = Votes(
        places=data.origin[rows],
        annotator=annotator_of_vote[kept_votes],
        label=labels,
        annotators=tuple(annotators),
        classes=voted_classes,
    )
    return with_label_source(data, votes=votes)


def _data_labels(data: Dataset) -> tuple[str, ...]:
    """Returns the names of the data's own labels, or none if it has only votes."""
    return data.classes if data.source.labels.column else ()


def _without(table: VoteTable, is_dropped: np.ndarray | pd.Series, notes: list[str]) -> VoteTable:
    return table._replace(votes=table.votes[~is_dropped], notes=[*table.notes, *notes])


def _without_blank_votes(data: Dataset, table: VoteTable) -> VoteTable:
    """Drops the votes that are empty, or say so with a word such as n/a."""
    labels = table.votes["label"]
    says_none = labels.str.lower() == "none"  # As a vote, that is a class.
    is_blank = stands_for_missing(labels) & ~says_none
    if labels.str.fullmatch(r"\++").any():  # Beside votes such as + or ++, - and -- are classes.
        is_blank &= ~labels.str.fullmatch("-+")
    is_blank &= ~labels.isin(_data_labels(data))
    if is_blank.all():
        raise InputError(f"{table.name} holds no vote.")

    notes = []
    words = labels[is_blank].dropna()
    if len(words):
        shown = listing(map(repr, words.unique()))
        notes.append(f"{len(words):,} votes say {shown}, and count as missing.")
    return _without(table, is_blank, notes)


def _without_votes_that_are_no_labels(
    data: Dataset, table: VoteTable, task_name: str | None
) -> VoteTable:
    """Drops the votes that abstain, and those that cannot be labels of the data's own kind.

    An example is a vote for several classes, where the data's labels are single classes.
    """
    is_task_named = task_name is not None
    may_abstain = data.task.reads_abstentions
    if task_name is not None:  # The task that the user named must allow it too.
        may_abstain = task_named(task_name).reads_abstentions and may_abstain
    if may_abstain:
        abstains, notes = find_abstentions(
            table.name, table.votes, _data_labels(data), is_task_named=is_task_named
        )
        table = _without(table, abstains, notes)

    has_own_labels = data.source.labels.column is not None
    if has_own_labels and not is_task_named:  # The data's labels then decide what a vote can be.
        is_unusable = data.task.unusable_votes(label_column(table.votes["label"]))
        if is_unusable.any():
            table = _without(table, is_unusable, [_note_on_odd_votes(table.votes[is_unusable])])
    return table


def _note_on_odd_votes(odd_votes: pd.DataFrame) -> str:
    shown = [f"{vote.annotator} on id {vote.id} ({vote.label})" for vote in odd_votes.itertuples()]
    return (
        f"The votes are read as classes. Those that name several, {len(odd_votes):,} in all, count "
        f"as missing: {listing(shown, 10)}. If they are tags, give --task=tags."
    )


def _with_ids_from_input(data: Dataset, table: VoteTable) -> VoteTable:
    """Takes the votes' ids from the column `Input.*` that holds the data's ids, if there is one.

    Mechanical Turk gives each task, a HIT, an id of its own, which the data does not know.
    """
    votes = table.votes
    ids = pd.Index(data.ids).astype("str")
    inputs = [key for key in votes if is_input(key)]
    if not inputs:
        return table
    already_has_data_ids = votes["written_id"].isin(ids).any()
    if already_has_data_ids:
        return table
    ids_are_row_numbers = data.ids.dtype != object
    if ids_are_row_numbers:  # Any column of small numbers would pass for them.
        inputs = [key for key in inputs if key.lower() == "input.id"]

    hit_count = votes["id"].nunique()
    candidates = {}
    for key in inputs:
        cells = as_text(votes[key])
        # A column of ids differs between most HITs, though some HITs may show the same row.
        has_enough_values = cells.nunique() >= hit_count / 2
        if cells.isin(ids).all() and has_enough_values:
            candidates[key] = cells
    if not candidates:
        return table
    key, cells = next(iter(candidates.items()))
    if not all(cells.equals(other) for other in candidates.values()):
        raise InputError(
            f"{table.name} has ids of {data.name} in several columns: {listing(candidates)}. "
            "Rename the one that names each vote's row to id."
        )
    note = f"The votes find their rows by the column {key}."
    return table._replace(votes=votes.assign(written_id=cells), notes=[*table.notes, note])


def _rows_of_votes(data: Dataset, table: VoteTable) -> np.ndarray:
    """Returns [V]: the row that each vote is on."""
    ids = pd.Index(data.ids).astype("str")
    wanted = table.votes["written_id"]
    rows = ids.get_indexer(wanted)  # -1 for an id that the data lacks.
    is_unmatched = rows < 0
    if is_unmatched.any() and not table.has_exact_ids:
        rows[is_unmatched] = loose_places(wanted[is_unmatched], ids)
    if (rows < 0).any():
        unknown_ids = wanted[rows < 0].unique()
        raise InputError(
            f"{table.name} has votes for ids that {data.name} lacks: "
            f"{listing(map(repr, unknown_ids), 3)}. Its ids are like "
            f"{listing(map(repr, ids[:2]))}. Name their column with id_column, spell them alike, "
            "or remove those votes."
        )
    return rows


def _read_as_labels(data: Dataset, table: VoteTable, task_name: str | None) -> Dataset:
    """Returns a data set that has a row for each vote, with that vote as its label."""
    label_source = data.source.labels
    data_shows_task = label_source.column and not label_source.is_ambiguous
    if task_name is None and data_shows_task:
        task_name = data.task.name
    labels = table.votes[["label"]].reset_index(drop=True)
    as_labels = from_table(table.name, labels, NamedColumns(label="label", task=task_name))
    if as_labels.task.voting is None:
        raise _takes_no_votes(table, as_labels)
    return as_labels


def _takes_no_votes(table: VoteTable, data: Dataset) -> InputError:
    return InputError(
        f"{table.name} has {data.task.describe()} as votes, which must be classes or tags. Audit "
        "each row's median, or give --task=classes."
    )


def _notes_on_reading(as_labels: Dataset, table: VoteTable) -> list[str]:
    """Returns the notes from reading the votes as labels.

    The note on odd votes, which name several classes, is rewritten to give their annotators and
    ids in place of row numbers. That note is recognised by its mention of --task=tags.
    """
    is_odd = as_labels.labels.is_odd
    if is_odd is None or not is_odd.any():
        return list(as_labels.source.notes)
    other_notes = [note for note in as_labels.source.notes if "--task=tags" not in note]
    odd_votes = table.votes.iloc[as_labels.origin[is_odd]]
    return [*other_notes, _note_on_odd_votes(odd_votes)]


def _check_limits(name: str, votes: int, annotators: int, classes: int) -> None:
    for count, limit, what in (
        (votes, MAX_VOTES, "votes"),
        (annotators, MAX_ANNOTATORS, "annotators"),
        (votes * classes, MAX_VOTE_CELLS, "votes times classes"),
        (annotators * classes**2, MAX_CONFUSION_CELLS, "annotators times classes squared"),
    ):
        if count > limit:
            raise InputError(f"{name} has {count:,} {what}, past the limit of {limit:,}. Split it.")


def _majority(rows: np.ndarray, labels: np.ndarray, row_count: int) -> np.ndarray:
    """Returns [N]: each row's commonest vote, or UNLABELLED if it has none.

    A tie goes to the label that has more votes in all.
    """
    votes = pd.DataFrame({"row": rows, "label": labels})
    tally = votes.value_counts().reset_index()  # Its columns are row, label and count.
    votes_by_label = np.bincount(labels)
    tally["overall"] = votes_by_label[tally["label"]]
    weakest_first = tally.sort_values(["count", "overall", "label"])
    winners = weakest_first.drop_duplicates("row", keep="last")
    y = np.full(row_count, UNLABELLED, np.int32)
    y[winners["row"]] = winners["label"]
    return y
