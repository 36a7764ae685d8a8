"""Earlier versions of `verified.json`, in which an audit's folder keeps a person's decisions."""

from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.storage.migrate.steps import Content
from noisyjax.storage.spreadsheet import unescape_formula


def to_version_2(verified: Content) -> Content:
    """Joins the decided and the skipped rows into one list, and adds what version 1 lacks.

    Version 1 had no ids or times. It called a row random even after the data was corrected, so
    its random rows are only `claimed` to be random.
    """
    skipped = verified.pop("skipped", [])
    skipped_random_rows = verified.pop("passed", [])
    decided_is_random = verified.pop("random", [])
    skipped_is_random = [row in skipped_random_rows for row in skipped]
    is_random = decided_is_random + skipped_is_random
    count = len(is_random)
    return verified | {
        "rows": verified["rows"] + skipped,
        "labels": verified["labels"] + [None] * len(skipped),
        "samples": ["claimed" if random else "chosen" for random in is_random],
        "withdrawn": [False] * count,
        "stale": [False] * count,
        "times": [0.0] * count,
        "ids": None,
        "fingerprints": None,
        "keys": None,
        "given": None,
        "data": None,
        "made_for": None,
        "undated": {},
    }


STEPS = [to_version_2]


def complete_verified(
    path: Path, verified: Content, ids: np.ndarray, are_per_cents: bool
) -> Content:
    """Finishes the upgrade of a version 1 file, with what only the data can tell.

    Args:
        path: Where the file is.
        verified: Its content after `STEPS`. That of a later version is returned as it is.
        ids: [N], the ids of the data's rows.
        are_per_cents: Whether the data writes its labels as per cents.

    Returns:
        The content with exact labels and with `ids`. That list is empty if the file's row numbers
        cannot be shown to belong to this data.
    """
    if verified["made_for"] is not None:  # `to_version_2` sets it to None.
        return verified
    labels = verified["labels"]
    if are_per_cents:
        labels = [_without_rounding_error(label) for label in labels]
    return verified | {"labels": labels, "ids": _confirmed_ids(path, verified["rows"], ids)}


def _without_rounding_error(label: str | None) -> str | None:
    """Mends a per cent that was divided by 100, such as 4.4030000000000005.

    The result is spelled as in version 2, where a whole number has no ".0". Today's `spell_number`
    does the same, but is not called, since a later version may change it.
    """
    if label is None or not label[-1].isdigit():  # It is no number.
        return label
    rounded = float(f"{float(label):.15g}")  # The error lies beyond 15 significant digits.
    return repr(rounded).removesuffix(".0")


def _confirmed_ids(path: Path, rows: list[int], ids: np.ndarray) -> list[str]:
    """Returns the ids of `rows`, if the `labels.csv` beside `path` marks those very ids."""
    try:
        table = pd.read_csv(path.with_name("labels.csv"), dtype=str, keep_default_na=False)
        is_marked = (table["verified"] == "1") | (table["skipped"] == "1")
        marked_ids = set(table["id"][is_marked].map(unescape_formula))
        row_ids = ids[rows].astype(str).tolist()
    except (OSError, ValueError, KeyError, IndexError):
        return []
    if len(table) == len(ids) and set(row_ids) == marked_ids:
        return row_ids
    return []
