"""Ids and annotators that a table of votes spells in several ways, such as Ann and ann."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.errors import listing


class Names(NamedTuple):
    """A column of the votes, with one spelling for each name."""

    values: pd.Series
    exact: bool  # Whether case and spaces have been seen to tell two names apart.
    notes: list[str]


def one_spelling(what: str, names: pd.Series, partners: pd.Series) -> Names:
    """Merges the names that differ only by case or spaces, under the commonest spelling.

    `partners` is the other of the id and the annotator. Nobody votes twice on a row under two
    spellings, so where that would follow, the names are codes in which case matters.
    """
    spellings = names.value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    groups = pd.Series(spellings, spellings).groupby(spellings.map(_loose).to_numpy())
    usual = groups.transform("first")
    twins = [f"{old!r} and {new!r}" for old, new in usual[usual != usual.index].items()]
    if not twins:
        return Names(names, False, [])
    merged = names.map(usual)
    pairs = pd.DataFrame({"name": names, "merged": merged, "partner": partners}).dropna()
    if pairs.drop_duplicates().duplicated(["merged", "partner"]).any():
        note = (
            f"Some {what} differ only by letter case or spaces, and are kept apart because they "
            f"have votes side by side: {listing(twins, 4)}. If they are the same, spell them alike."
        )
        return Names(names, True, [note])
    note = f"These {what} differ only by letter case or spaces, and are one: {listing(twins, 4)}."
    return Names(merged, False, [note])


def loose_places(wanted: pd.Series, ids: pd.Index) -> np.ndarray:
    """The place of the one id that each equals but for case and spaces, or else -1."""
    places = pd.Series(np.arange(len(ids)), ids.map(_loose))
    places = places[~places.index.duplicated(keep=False)]
    return wanted.map(_loose).map(places).fillna(-1).to_numpy(int)


def _loose(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())
