"""The rows whose true label a person has checked."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.columns import as_text
from noisyjax.data.dataset import Dataset
from noisyjax.data.fingerprints import FINGERPRINT, fingerprints, is_numbered
from noisyjax.data.names import find, match_classes
from noisyjax.data.spreadsheet import unguarded
from noisyjax.data.table import read_list
from noisyjax.errors import InputError, listing

_MOST_GONE = 0.5  # With more of its ids unknown, the file is for other data.


class Verified(NamedTuple):
    """Arrays over the checked rows, in the data's order."""

    rows: np.ndarray
    labels: np.ndarray
    random: np.ndarray  # bool: drawn at random, as far as the file says.
    by_number: np.ndarray  # bool: known by nothing but a row number.
    passed: Sequence[str] = ()  # The ids of random rows that were passed over.
    warnings: Sequence[str] = ()


NONE = Verified(np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool), np.zeros(0, bool))


def read_verified(source: str | os.PathLike[str] | pd.DataFrame, data: Dataset) -> Verified:
    """Reads columns `id`, `label` and optionally `sample`, which says random or chosen."""
    name = "verified" if isinstance(source, pd.DataFrame) else os.fspath(source)
    frame = read_list(source, name, ["id"])
    keys = {key: find(name, frame.columns, key) for key in ("id", "label", "sample", FINGERPRINT)}
    if not keys["id"] or not keys["label"]:
        raise InputError(
            f"{name} needs the columns id and label. It has: {listing(frame.columns)}."
        )
    cells = pd.DataFrame({key: as_text(frame[found]) for key, found in keys.items() if found})
    warnings = []
    if data.source.has_files:  # People delete and move photos as they review.
        gone = ~cells["id"].fillna("").map(unguarded).isin(data.ids)
        if 0 < gone.mean() < _MOST_GONE:
            some = listing(map(repr, cells["id"][gone]), 3)
            warnings.append(
                f"{gone.sum():,} verified images are not there, and are left out: {some}."
            )
            cells = cells[~gone]
    cells["by_number"] = is_numbered(data)
    if keys[FINGERPRINT] and is_numbered(data):
        cells, warnings = _found_again(name, cells, data)
    filled = cells.dropna(subset="label")
    if filled.empty:
        raise InputError(f"{name} has no label filled in. Write the true class in that column.")

    kinds = filled["sample"].str.lower() if keys["sample"] else pd.Series("random", filled.index)
    if not (valid := kinds.isin(["random", "chosen"])).all():
        found = kinds[~valid].fillna("").iloc[0]
        raise InputError(f"{name} has the sample {found!r}. Each must be random or chosen.")
    checked = pd.DataFrame(
        {
            "row": find_rows(name, filled["id"], data),
            "label": match_classes(name, list(map(unguarded, filled["label"])), data.classes),
            "random": kinds.to_numpy() == "random",
            "by_number": filled["by_number"].to_numpy(),
        }
    ).groupby("row")
    if (torn := checked["label"].nunique() > 1).any():
        raise InputError(f"{name} gives two labels for the id {str(data.ids[torn.idxmax()])!r}.")
    labels, random = checked["label"].first(), checked["random"].any()
    last = kinds.index[kinds == "random"].max()
    blank = cells[cells["label"].isna() & cells["id"].notna() & (cells.index < last)]
    if keys["sample"]:
        blank = blank[blank["sample"].str.lower() == "random"]
    passed = blank["id"][~blank["id"].isin(filled["id"][kinds == "random"])].unique().tolist()
    if passed:
        warnings.append(
            f"{len(passed):,} rows of the random sample were passed over. Such rows are often the "
            "hard ones, so the interval allows for all of them being right, or all wrong."
        )
    if rest := len(cells) - len(filled) - len(blank):
        warnings.append(f"{rest:,} rows to verify have no label yet, and are left out.")
    found_rows = (labels.index, labels, random, checked["by_number"].all())
    rows, classes, drawn, by_number = (column.to_numpy() for column in found_rows)
    return Verified(rows, classes, drawn, by_number, passed, warnings)


def _found_again(name: str, cells: pd.DataFrame, data: Dataset) -> tuple[pd.DataFrame, list[str]]:
    """Gives each row the number that its content has now, and leaves out those that are gone."""
    now = pd.Series(fingerprints(data, np.arange(len(data.y))), data.ids.astype(str))
    single = now.drop_duplicates(keep=False)
    numbers = cells[FINGERPRINT].map(pd.Series(single.index, single.to_numpy()))
    unmoved = cells[FINGERPRINT].isna() | (cells["id"].map(now) == cells[FINGERPRINT])
    ids = cells["id"].where(unmoved, numbers)
    if (lost := ids.isna() & ~unmoved).mean() >= _MOST_GONE:
        raise InputError(
            f"{name} was made for another table: {lost.sum():,} of its {len(lost):,} rows have "
            f"contents that {data.name} lacks, or has several times."
        )
    warnings = [
        f"{count:,} rows of {name} {fate}."
        for count, fate in (
            ((~unmoved & ~lost).sum(), "have other row numbers now, and are matched by content"),
            (lost.sum(), "have changed or are gone, and are left out"),
        )
        if count
    ]
    return cells.assign(id=ids, by_number=numbers.isna())[~lost], warnings


def find_rows(name: str, ids: Sequence[str] | pd.Series, data: Dataset) -> np.ndarray:
    """The rows that have these ids."""
    wanted = pd.Series(ids).fillna("")
    known = pd.Index(data.ids).astype("str")
    rows = known.get_indexer(wanted.map(unguarded))
    if (rows < 0).any():
        raise InputError(
            f"{name} has ids that {data.name} lacks: {listing(map(repr, wanted[rows < 0]), 3)}. "
            f"Its ids are like {listing(map(repr, known[:2]))}. A spreadsheet may have changed "
            "them: import that column as text."
        )
    return rows
