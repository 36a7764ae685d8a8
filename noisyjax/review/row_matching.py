"""Finding the rows of the data that the lines of a file of verified rows are about.

Since the file was made, the data may have been sorted, and rows may have been renamed, added or
removed. A line's fingerprint finds its row again where its id no longer does.

`lines` is always the table that `verified_files.py` describes.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.tables.roles import Role
from noisyjax.errors import InputError, listing
from noisyjax.review.fingerprints import FINGERPRINT, has_weak_ids, is_numbered
from noisyjax.review.label_summary import MADE_FOR, ReviewedData
from noisyjax.storage.migrate.exports import ids_from_row_numbers
from noisyjax.storage.spreadsheet import unescape_formula

HOW_TO_APPLY_ANYWAY = (
    f"If its decisions do hold for these ids, delete its columns {MADE_FOR} and {FINGERPRINT}."
)
_MAX_SHARE_GONE = 0.5  # A file is for other data if this share of its rows is not there.


def id_column_name(data: Dataset) -> str:
    """Returns the name of the data's own column of ids, or "id" if it has none."""
    for column in data.columns:
        if column.role == Role.ID:
            return column.name
    return "id"


def other_data_in_words(data: Dataset) -> str:
    """Returns what a message calls other data of this kind."""
    return "other photos" if data.source.has_files else "another table"


def find_rows(name: str, ids: Sequence[str] | pd.Series, data: Dataset) -> np.ndarray:
    """Returns the rows that have these ids. Refuses an unknown id of the file called `name`."""
    data_ids = pd.Index(data.ids).astype("str")
    wanted = pd.Series(ids, dtype="str").fillna("")
    # An id that the data lacks may have been escaped, so that no spreadsheet runs it as a formula.
    is_known = wanted.isin(data_ids)
    unescaped = wanted.where(is_known, other=wanted.map(unescape_formula))
    rows = data_ids.get_indexer(unescaped)
    unknown_ids = wanted[rows < 0]
    if unknown_ids.empty:
        return rows
    if is_numbered(data):
        advice = (
            f"The data has no ids, so its rows go by their numbers, from {data_ids[0]} to "
            f"{data_ids[-1]}. A table's header and its empty rows are not counted."
        )
    else:
        advice = (
            f"Its ids are like {listing(map(repr, data_ids[:2]))}. A spreadsheet may have changed "
            "them: import that column as text."
        )
    examples = listing(map(repr, unknown_ids), most=3)
    raise InputError(f"{name} has ids that {data.name} lacks: {examples}. {advice}")


def with_todays_ids(
    name: str, lines: pd.DataFrame, id_column: str, reviewed: ReviewedData
) -> tuple[pd.DataFrame, list[str]]:
    """Gives each line the id that its row has now, and leaves out those whose row is gone.

    Args:
        name: Of the file, for messages.
        lines: The file's lines.
        id_column: What the file called its column of ids.
        reviewed: The data as it is now.

    Returns:
        The lines, and warnings. The new column `by_number` is true where nothing but a row number
        ties a line to its row.
    """
    data = reviewed.data
    lines = lines.assign(
        id=lines["id"].map(unescape_formula, na_action="ignore"),
        by_number=is_numbered(data) or data.source.rows.guessed_ids,
    )
    # If the rows hold only labels, the hash in `made_for` depends on their order too. So a line
    # with today's hash is tied to its row by more than a number.
    if reviewed.fingerprints.are_of_labels:
        todays_cell = str(reviewed.label_summary)
        is_of_todays_labels = lines["states_version"] & (lines[MADE_FOR] == todays_cell)
        lines["by_number"] &= ~is_of_todays_labels

    warnings: list[str] = []
    if _can_match_by_content(lines, reviewed):
        lines, warnings = _match_by_content(name, lines, reviewed)
    elif data.source.rows.guessed_ids and id_column != id_column_name(data):
        # The data's ids come from a guessed column, whose name the file does not use. So the file
        # may date from an audit that knew the rows only by their numbers.
        label_names = np.array([*data.classes, ""], object)[data.y]  # No label, y = -1, gets "".
        given_labels = pd.Series(label_names, index=data.ids)
        todays_ids = ids_from_row_numbers(lines, given_labels, data.origin)
        if todays_ids is not None:  # The file's ids are indeed row numbers.
            lines = lines.assign(id=todays_ids)
            warnings.append(f"The ids of {name} fit its labels as row numbers, and are read so.")

    if data.source.has_files:  # People delete and move photos as they review.
        is_gone = ~lines["id"].fillna("").isin(data.ids)
        if is_gone.any() and is_gone.mean() < _MAX_SHARE_GONE:  # Else `find_rows` refuses them.
            examples = listing(map(repr, lines["id"][is_gone]), most=3)
            warnings.append(
                f"{is_gone.sum():,} verified images are not there, and are left out: {examples}."
            )
            lines = lines[~is_gone]
    return lines, warnings


def _can_match_by_content(lines: pd.DataFrame, reviewed: ReviewedData) -> bool:
    """Returns whether the file has fingerprints, and they are a better guide than its ids."""
    if lines[FINGERPRINT].isna().all() or reviewed.fingerprints.are_of_labels:
        return False
    summaries = lines["label_summary"].dropna()
    todays_header_hash = reviewed.label_summary.header_hash
    has_same_columns = all(summary.header_hash == todays_header_hash for summary in summaries)
    # A new column changes every fingerprint. The ids are then the better guide, unless they are
    # weak ones, which may have passed to other rows.
    return has_same_columns or has_weak_ids(reviewed.data)


def _match_by_content(
    name: str, lines: pd.DataFrame, reviewed: ReviewedData
) -> tuple[pd.DataFrame, list[str]]:
    """Returns the lines under the ids that their fingerprints have now, and warnings."""
    data = reviewed.data
    fingerprints = reviewed.fingerprints
    fingerprint_of_id = pd.Series(fingerprints.as_text(), index=data.ids.astype(str))
    distinct = fingerprint_of_id.drop_duplicates()
    id_of_fingerprint = pd.Series(distinct.index, index=distinct.to_numpy())
    matched_ids = lines[FINGERPRINT].map(id_of_fingerprint)

    if fingerprints.rows_are_bare:
        _check_same_order(name, lines, matched_ids, reviewed)

    has_no_fingerprint = lines[FINGERPRINT].isna() | (lines[FINGERPRINT] == fingerprints.blank)
    todays_fingerprints = lines["id"].map(fingerprint_of_id)
    id_still_fits = todays_fingerprints == lines[FINGERPRINT]
    keeps_id = has_no_fingerprint | id_still_fits
    if is_numbered(data):
        keeps_id |= _names_unmoved_copy(lines, matched_ids, data, fingerprints.have_copies)
    has_moved = ~keeps_id & matched_ids.notna()
    is_lost = ~keeps_id & matched_ids.isna()
    if is_lost.mean() >= _MAX_SHARE_GONE:
        raise InputError(
            f"{name} was made for {other_data_in_words(data)}: {is_lost.sum():,} of its "
            f"{len(lines):,} rows have contents that {data.name} lacks. {HOW_TO_APPLY_ANYWAY}"
        )

    warnings = []
    if has_moved.any():
        warnings.append(
            f"{has_moved.sum():,} rows of {name} have other names or row numbers now, and are "
            "matched by content."
        )
    if is_lost.any():
        warnings.append(
            f"{is_lost.sum():,} rows of {name} have changed or are gone, and are left out."
        )
    is_tied_by_content = matched_ids.notna()
    lines = lines.assign(
        id=lines["id"].where(keeps_id, other=matched_ids),
        by_number=lines["by_number"] & ~is_tied_by_content,
    )
    return lines[~is_lost], warnings


def _check_same_order(
    name: str, lines: pd.DataFrame, matched_ids: pd.Series, reviewed: ReviewedData
) -> None:
    """Refuses a file for a table of votes alone, if the table has been sorted since.

    Its rows with equal first votes are told apart only by their order, so they would be mixed up.
    """
    row_numbers = pd.DataFrame({"then": lines["id"], "now": matched_ids})
    row_numbers = row_numbers.apply(pd.to_numeric, errors="coerce").dropna()
    have_swapped = not row_numbers.sort_values("then")["now"].is_monotonic_increasing
    # Adding rows also moves others down, and removing rows moves them up. But each row has a vote,
    # so none moves further than the number of votes that were gained or lost.
    shifts = row_numbers["now"] - row_numbers["then"]
    vote_count = reviewed.label_summary.label_count
    summaries = lines["label_summary"].dropna()
    gains = [0, *(vote_count - summary.label_count for summary in summaries)]
    have_moved_too_far = not summaries.empty and not shifts.between(min(gains), max(gains)).all()
    if have_swapped or have_moved_too_far:
        raise InputError(
            f"The rows of {reviewed.data.name} are in another order than when {name} was made, or "
            "some were added or removed. They have no ids, so restore them. To edit such a table, "
            "give it a column named id before its first audit."
        )


def _names_unmoved_copy(
    lines: pd.DataFrame, matched_ids: pd.Series, data: Dataset, has_copies: np.ndarray
) -> pd.Series:
    """Returns, for each line, whether it names a row that has copies and cannot have moved.

    Such a row's fingerprint changes when one of its copies is corrected or added. So the rows
    without copies serve as landmarks: if all of them kept their numbers, so did the rows between
    them. The rows after the last landmark are safe too, unless the data has shrunk.

    `matched_ids` has the id that each line's fingerprint has now, if any. `has_copies` is [N] bool.
    """
    row_count = len(data.ids)
    row_of_id = pd.Series(range(row_count), index=data.ids.astype(str))
    stated_rows = lines["id"].map(row_of_id)
    matched_rows = matched_ids.map(row_of_id)
    is_landmark = matched_rows.isin(np.flatnonzero(~has_copies))
    has_moved = matched_rows != stated_rows
    if not is_landmark.any() or has_moved[is_landmark].any():
        return pd.Series(data=False, index=lines.index)  # Any copy may have moved.

    summaries = lines["label_summary"].dropna()
    has_shrunk = any(summary.label_count > row_count for summary in summaries)
    last_safe_row = matched_rows[is_landmark].max() if has_shrunk else row_count
    names_a_copy = stated_rows.isin(np.flatnonzero(has_copies))
    return names_a_copy & (stated_rows <= last_safe_row)
