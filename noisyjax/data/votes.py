"""Several annotators' labels for the same rows."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from noisyjax.data.columns import as_text, is_id_name
from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.frames import read_list
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.names import find, match_classes
from noisyjax.data.numbers import stands_for_missing
from noisyjax.data.source import Votes
from noisyjax.data.spreadsheet import unguarded
from noisyjax.data.table import Roles, find_column, from_table
from noisyjax.errors import InputError, listing

MAX_VOTES, MAX_ANNOTATORS = 5_000_000, 100_000
MAX_CONFUSION_CELLS = 2**26  # Annotators x classes x classes.
MAX_VOTE_CELLS = 2**27  # Votes x classes.
_NAMES = {"id": ("id", "task", "item"), "annotator": ("annotator", "worker"), "label": ("label",)}

VoteSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read_votes(source: VoteSource) -> pd.DataFrame:
    """The columns `id`, `annotator` and `label`, as text. `attrs` has the table's name."""
    name = "votes" if isinstance(source, pd.DataFrame) else os.fspath(source)
    frame = read_list(source, name, ["id", "annotator"])
    keys = {ours: find(name, frame.columns, *names) for ours, names in _NAMES.items()}
    named = [key for key in frame if is_id_name(key) and key not in keys.values()]
    keys["id"] = keys["id"] or (named[0] if len(named) == 1 else None)
    if not all(keys.values()):
        raise InputError(
            f"{name} needs the columns id, annotator and label. It has: {listing(frame.columns)}. "
            "Rename them or, if each annotator has a column, give it as the data set with "
            "annotator_columns."
        )
    votes = pd.DataFrame({ours: as_text(frame[key]) for ours, key in keys.items()})
    for key in ("id", "annotator"):
        if (gap := votes[key].isna() & votes["label"].notna()).any():
            raise InputError(f"{name} has a vote with no {key}, in row {gap.idxmax() + 1}.")
    votes = votes.dropna(subset="id")
    votes["id"] = votes["id"].map(unguarded)
    votes.attrs["name"] = name
    return votes


def votes_in_columns(data: Dataset, columns: Sequence[str]) -> pd.DataFrame:
    """The same, from a column for each annotator."""
    assert data.source.table is not None
    table, ids = data.source.table().iloc[data.origin], data.ids.astype(str)
    keys = dict.fromkeys(find_column(data.name, table, name) for name in columns)
    parts = ({"id": ids, "annotator": key, "label": as_text(table[key]).array} for key in keys)
    votes = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
    votes.attrs["name"] = data.name
    return votes


def with_votes(data: Dataset, votes: pd.DataFrame) -> Dataset:
    """Attaches the votes. Where the data has no labels of its own, their majority stands in."""
    name, notes = votes.attrs["name"], list(data.source.notes)
    if (blank := stands_for_missing(votes["label"]) & (votes["label"].str.lower() != "none")).all():
        raise InputError(f"{name} holds no vote.")
    if len(words := votes["label"][blank].dropna()):
        notes.append(
            f"{len(words):,} votes say {listing(map(repr, words.unique()))}, and count as missing."
        )
    votes = votes[~blank]
    rows = pd.Index(data.ids).astype("str").get_indexer(votes["id"])
    if (unknown := rows < 0).any():
        raise InputError(
            f"{name} has votes for ids that {data.name} lacks: "
            f"{listing(map(repr, votes['id'][unknown].unique()), 3)}. Its ids are like "
            f"{listing(repr(str(x)) for x in data.ids[:2])}. Name their column with id_column, or "
            "remove those votes."
        )
    who, annotators = pd.factorize(votes["annotator"], sort=True)
    spelled = from_table(name, votes[["label"]].reset_index(drop=True), Roles(label="label"))
    kept = spelled.y != UNLABELLED
    rows, who, labels = rows[spelled.origin][kept], who[spelled.origin][kept], spelled.y[kept]
    _check_limits(name, len(labels), len(annotators), len(spelled.classes))
    classes = spelled.classes
    if data.source.label_column is None:
        data = dataclasses.replace(data, classes=classes, integer_classes=spelled.integer_classes)
        data = dataclasses.replace(
            data, y=_majority(rows, labels, len(data.y), len(classes)), noisy=True
        )
    else:
        classes = tuple(data.classes[k] for k in match_classes(name, classes, data.classes))
    found = Votes(data.origin[rows], who, labels, tuple(annotators), classes)
    return with_source(data, votes=found, notes=[*notes, *spelled.source.notes])


def _check_limits(name: str, votes: int, annotators: int, classes: int) -> None:
    for count, limit, what in (
        (votes, MAX_VOTES, "votes"),
        (annotators, MAX_ANNOTATORS, "annotators"),
        (votes * classes, MAX_VOTE_CELLS, "votes times classes"),
        (annotators * classes**2, MAX_CONFUSION_CELLS, "annotators times classes squared"),
    ):
        if count > limit:
            raise InputError(f"{name} has {count:,} {what}, past the limit of {limit:,}. Split it.")


def _majority(rows: np.ndarray, labels: np.ndarray, count: int, classes: int) -> np.ndarray:
    """A tie goes to the class that has more votes in all. A row with no vote has no label."""
    tally = pd.DataFrame({"row": rows, "label": labels}).value_counts().reset_index()
    tally["overall"] = np.bincount(labels, minlength=classes)[tally["label"]]
    best = tally.sort_values(["count", "overall", "label"]).drop_duplicates("row", keep="last")
    y = np.full(count, UNLABELLED, np.int32)
    y[best["row"]] = best["label"]
    return y
