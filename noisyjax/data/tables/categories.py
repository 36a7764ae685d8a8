"""Finding a cell's category, however it is spelled: 1, 1.0 and 01, or true and yes."""

import base64
import decimal
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from noisyjax.data.tables.numbers import stands_for_missing
from noisyjax.data.tables.times import to_seconds

TRUTH = dict.fromkeys(["true", "yes", "t", "y", "1"], 1) | dict.fromkeys(
    ["false", "no", "f", "n", "0"], 0
)
_NUMBER = re.compile(r"[+-]?\d{1,25}(\.\d*|,(?!\d{3}$)\d+)?")


def pack_rare(values: Sequence[str]) -> str:
    """Short hashes of the values that get no feature, by which a model knows them again."""
    hashes = np.unique(np.concatenate([_hashes(values), ~_hashes(_meanings(values))]))
    return base64.b64encode(hashes.astype("<u4").tobytes()).decode()


def find_categories(
    cells: pd.Series, categories: Sequence[str], rare: str, gaps: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each lower-case cell's place among the categories or -1, and whether its value is new.

    `rare` is from `pack_rare`, and `gaps` says whether training had empty cells.
    """
    codes, spelled = pd.factorize(cells)
    known, seen = pd.Series(categories, dtype="str"), np.frombuffer(base64.b64decode(rare), "<u4")
    places = pd.Index(known).get_indexer(spelled)
    others = np.flatnonzero((places < 0) & ~np.isin(_hashes(spelled), seen))
    ours, theirs = _meanings(known), _meanings(spelled[others])
    in_training = np.isin(~_hashes(theirs), seen)
    if ours[~stands_for_missing(known)].isin(TRUTH).all():
        ours, theirs = (side.map(lambda word: TRUTH.get(word, word)) for side in (ours, theirs))
    single = ours.drop_duplicates(keep=False)
    places[others] = theirs.map(dict(zip(single, single.index, strict=True))).fillna(-1)

    # Programs empty a cell such as NA, or write that for an empty one.
    blanks = np.flatnonzero(stands_for_missing(known))
    empty = blanks[0] if len(blanks) == 1 and not gaps else -1
    unmatched, new = (places[others] < 0) & ~in_training, np.zeros(len(spelled) + 1, bool)
    blank = stands_for_missing(pd.Series(spelled[others], dtype="str")).to_numpy(bool)
    places[others[unmatched & blank]] = empty
    new[others[unmatched & ~blank]] = True
    return np.append(places, empty)[codes], new[codes]


def _meanings(values: Sequence[str]) -> pd.Series:
    """One spelling of each number, time and run of spaces."""
    text = pd.Series(values, dtype="str").str.replace(r"\s+", " ", regex=True)
    plain = text.map(
        lambda cell: (
            f"{decimal.Decimal(cell.replace(',', '.')).normalize():f}"
            if _NUMBER.fullmatch(cell)
            else cell
        )
    )
    seconds = pd.Series(to_seconds(text.where(text.str.contains(r"\d(?::| day|s$)"))))
    return plain.astype("str").mask(seconds.notna(), seconds.astype("str") + " seconds")


def _hashes(values: Sequence[str]) -> np.ndarray:
    return pd.util.hash_array(np.asarray(values, object), categorize=False).astype(np.uint32)
