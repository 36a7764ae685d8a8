"""Reading a table of verified rows into decisions on the data as it now is.

The table may be the review page's export, a filled-in `next_rows.csv`, a file or a data frame of
the user's own, or another folder's `verified.json`. Its rows are called *lines* here, to tell them
from the rows of the data. The frame `lines` has these columns:

- `id`, `label`, `sample`, `fingerprint`, `made_for` and `decided_at`: the file's cells as text.
- `label_summary`: the parsed `made_for`, if there is one.
- `states_version`: whether `made_for` says exactly which labels the line was made for.
"""

import contextlib
import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.frames import as_pandas, read_list
from noisyjax.data.names import find
from noisyjax.data.tables.cells import as_text
from noisyjax.errors import InputError, listing
from noisyjax.review.fingerprints import FINGERPRINT
from noisyjax.review.label_summary import MADE_FOR, LabelSummary, ReviewedData
from noisyjax.review.row_matching import (
    HOW_TO_APPLY_ANYWAY,
    find_rows,
    id_column_name,
    other_data_in_words,
    with_todays_ids,
)
from noisyjax.review.verified import DECIDED_AT, Decision, Sample, Verified
from noisyjax.review.verified_store import stored_as_table
from noisyjax.storage.migrate.exports import upgrade_export
from noisyjax.storage.spreadsheet import unescape_formula
from noisyjax.tasks.base import NO_CLASS_CELL, Task

_COLUMNS = ("id", "label", "sample", FINGERPRINT, MADE_FOR, DECIDED_AT)
_UNDECIDED = ("skipped", "withdrawn")  # What `sample` may say of a line with no label.
_SAMPLES = ("queue", "random", "chosen", *_UNDECIDED)

VerifiedSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


class _VerifiedFile(NamedTuple):
    """A table of verified rows, before its lines are matched to the data."""

    name: str  # For messages.
    lines: pd.DataFrame
    id_column: str  # What the file calls its column of ids.
    has_plain_numbers: bool  # Whether a program wrote its numbers, whatever the data's form.


def read_rounds(
    sources: VerifiedSource | Sequence[VerifiedSource] | None, reviewed: ReviewedData
) -> list[Verified]:
    """Returns the decisions of each table, in the order of `sources`."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    tables = [source for source in listed if source is not None]  # None stands for no table.
    return [_read_round(as_pandas(table), reviewed) for table in tables]


def add_rounds(stored: Verified, rounds: Sequence[Verified], ids: np.ndarray) -> Verified:
    """Joins the decisions that a folder holds with new rounds. `ids` name rows in warnings."""
    new = Verified()
    for one_round in rounds:
        backdated = one_round.with_repeats_backdated(stored)
        new = new.followed_by(backdated, ids)
    joined = stored.followed_by(new, ids)
    return joined.dated(now=time.time())  # Any decision that has no time gets the present one.


def _read_round(source: VerifiedSource, reviewed: ReviewedData) -> Verified:
    """Returns one table's decisions. For a file, it also notes those that have no time."""
    file = _read_file(source, reviewed)
    verified = _decisions_if_same_labelling(file, reviewed)
    if isinstance(source, pd.DataFrame):
        return verified
    undated_labels = {}
    for row, decision in verified.decisions.items():
        is_skip = decision.label is None and not decision.withdrawn
        if decision.time is None and not is_skip:
            undated_labels[row] = decision.label
    return dataclasses.replace(verified, undated={Path(source).name: undated_labels})


def _read_file(source: VerifiedSource, reviewed: ReviewedData) -> _VerifiedFile:
    name = "verified" if isinstance(source, pd.DataFrame) else os.fspath(source)
    is_stored = name.lower().endswith(".json")  # It is the `verified.json` of an audit's folder.
    if is_stored:
        frame = stored_as_table(Path(name).expanduser(), reviewed.data)
    else:
        encoding = reviewed.data.source.file.encoding
        frame = read_list(source, name, expected=["id"], data_encoding=encoding)
    headings = _find_headings(name, frame, reviewed.data)
    lines = pd.DataFrame({column: as_text(frame[heading]) for column, heading in headings.items()})
    lines = lines.reindex(columns=_COLUMNS)  # A column that the file lacks is added, empty.
    if "sample" in headings:
        lines["sample"] = lines["sample"].str.lower()
    else:
        lines["sample"] = "random"

    # Labels are usually compared by their sketch, a rough hash. But if the rows hold only labels,
    # the fingerprints hash all of those, so equal fingerprints prove equal labels.
    fingerprints = reviewed.fingerprints
    has_same_labels = (
        fingerprints.are_of_labels and lines[FINGERPRINT].isin(fingerprints.as_text()).all()
    )
    sketch_to_compare = None if has_same_labels else reviewed.label_summary.sketch
    export = upgrade_export(  # The file may be an export of an earlier release.
        lines,
        label_count=reviewed.label_summary.label_count,
        sketch=sketch_to_compare,
        version=reviewed.label_summary.version,
    )
    lines = export.cells
    lines["label_summary"] = _parse_made_for(
        lines[MADE_FOR], reviewed.label_summary, has_same_labels
    )
    lines["states_version"] = lines["label_summary"].notna() & ~export.version_is_inferred

    has_typed_numbers = pd.api.types.is_numeric_dtype(frame[headings["label"]])
    return _VerifiedFile(
        name=name,
        lines=lines,
        id_column=headings["id"],
        has_plain_numbers=is_stored or has_typed_numbers or export.has_plain_numbers,
    )


def _find_headings(file_name: str, frame: pd.DataFrame, data: Dataset) -> dict[str, str]:
    """Returns how the file spells each of `_COLUMNS` that it has."""
    headings = {column: find(file_name, frame.columns, column) for column in _COLUMNS}
    if not headings["id"]:  # The file may use the data's own name for that column.
        headings["id"] = find(file_name, frame.columns, id_column_name(data))
    if not headings["id"] or not headings["label"]:
        raise InputError(
            f"{file_name} needs the columns id and label. It has: {listing(frame.columns)}."
        )
    return {column: heading for column, heading in headings.items() if heading}


def _parse_made_for(cells: pd.Series, todays: LabelSummary, has_same_labels: bool) -> pd.Series:
    """Returns the summary in each cell of the column `made_for`, or a missing value.

    With `has_same_labels`, the file is known to be of today's labels. Each summary then takes
    today's sketch, the rough hash by which `LabelSummary.matches` compares two sets of labels.
    """
    summaries = {}
    for text in cells.dropna().unique():
        summary = LabelSummary.parse(text)
        if summary and has_same_labels:
            summary = summary._replace(sketch=todays.sketch)
        summaries[text] = summary
    return cells.map(summaries.get)


def _decisions_if_same_labelling(file: _VerifiedFile, reviewed: ReviewedData) -> Verified:
    """Returns the file's decisions, or refuses a file that was made for other labels.

    Such a file is accepted if it would change none of today's labels. That serves data in which so
    much was corrected that it no longer looks the same.
    """
    data = reviewed.data
    todays = reviewed.label_summary
    distinct_summaries = dict.fromkeys(file.lines["label_summary"].dropna())
    mismatches = [summary for summary in distinct_summaries if not summary.matches(todays)]
    if not mismatches:
        return _decisions(file, reviewed)
    mismatch = mismatches[0]
    is_of_same_column = mismatch.column_hash == todays.column_hash
    if is_of_same_column:
        # If the lines do not fit the data either, the error below says better what is wrong.
        with contextlib.suppress(InputError):
            verified = _decisions(file, reviewed)
            names = np.array([*data.classes, NO_CLASS_CELL], object)  # y = -1 takes the last.
            given_labels = names[data.y[verified.rows]]
            if (verified.labels == given_labels).all():
                return verified
        if reviewed.fingerprints.are_unstable:
            raise InputError(
                f"{file.name} was made for other labels, or before {data.name} was changed. Many "
                "of its rows are identical and have no id, so the file cannot find them again. If "
                "an audit's folder has these decisions, audit the table there, without the file. "
                f"{HOW_TO_APPLY_ANYWAY}"
            )
    raise InputError(
        f"{file.name} was made for {other_data_in_words(data)} or other labels: "
        f"{mismatch.title}. This audit is of {todays.title}, and their labels do not agree. "
        f"{HOW_TO_APPLY_ANYWAY}"
    )


def _decisions(file: _VerifiedFile, reviewed: ReviewedData) -> Verified:
    """Returns a decision for each line that is filled in, skipped, withdrawn or passed over."""
    data = reviewed.data
    lines, warnings = with_todays_ids(file.name, file.lines, file.id_column, reviewed)
    _check_lines(file.name, lines)
    lines, unreached_count = _without_unreached(lines)
    is_from_queue = (lines["sample"] == "queue").any()
    if unreached_count and not is_from_queue:  # The queue simply offers its unreached rows again.
        warnings.append(f"{unreached_count:,} rows to verify have no label yet, and are left out.")

    is_filled = lines["label"].notna()
    labels = np.full(len(lines), None, object)
    labels[is_filled] = _label_names(file, lines["label"][is_filled], data.task)
    lines = lines.assign(
        label=pd.Series(labels, index=lines.index, dtype=object),
        time=pd.to_datetime(lines[DECIDED_AT], format="ISO8601", utc=True, errors="coerce"),
    )

    decisions: dict[int, Decision] = {}
    rows = find_rows(file.name, lines["id"], data).tolist()
    for row, line in zip(rows, lines.to_dict("records"), strict=True):
        decision = _decision_of_line(line, reviewed.label_summary)
        if row in decisions:
            decision = _settle_repeat(file.name, data.ids[row], decisions[row], decision)
        decisions[row] = decision

    verified = Verified(decisions, file.name)
    # The queue counts as random here, since some of its rows are random draws.
    has_random_lines = lines["sample"].isin(["queue", "random"]).any()
    warnings += _warnings_about_stale(verified, data, has_random_lines)
    return dataclasses.replace(verified, warnings=warnings)


def _label_names(file: _VerifiedFile, cells: pd.Series, task: Task) -> np.ndarray:
    """Returns the name of the label that each filled cell gives, as the data spells it."""
    cells = cells.map(unescape_formula)
    is_label = (cells.str.lower() != NO_CLASS_CELL).to_numpy()
    names = np.full(len(cells), task.no_label, object)
    texts = cells[is_label].tolist()
    names[is_label] = task.read_typed(file.name, texts, are_plain=file.has_plain_numbers)
    return names


def _check_lines(name: str, lines: pd.DataFrame) -> None:
    """Refuses a file that says nothing, or that has an unknown word for `sample`."""
    is_filled = lines["label"].notna()
    is_undecided = lines["id"].notna() & lines["sample"].isin(_UNDECIDED)
    if not (is_filled | is_undecided).any():
        raise InputError(f"{name} has no label filled in. Write the true label in that column.")
    filled_samples = lines["sample"][is_filled]
    unknown = filled_samples[~filled_samples.isin(_SAMPLES)].fillna("")
    if not unknown.empty:
        raise InputError(
            f"{name} has the sample {unknown.iloc[0]!r}. Each must be queue, random or chosen."
        )


def _without_unreached(lines: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Drops the lines that the person has not got to. Returns the rest, and the number dropped.

    A line with no label is kept if it is marked as skipped or withdrawn. It is also kept if it is
    of the random sample and a later line of that sample is filled, since the person passed over
    it. A dropped line with no id is not counted.
    """
    is_filled = lines["label"].notna()
    is_blank = ~is_filled & lines["id"].notna()
    is_random = lines["sample"] == "random"
    last_filled_random = lines.index[is_random & is_filled].max()  # NaN if there is none.
    is_passed_over = is_random & (lines.index < last_filled_random)
    is_undecided = lines["sample"].isin(_UNDECIDED)
    is_reached = is_filled | (is_blank & (is_passed_over | is_undecided))
    return lines[is_reached], int(np.sum(is_blank & ~is_reached))


def _decision_of_line(line: dict[Any, Any], todays: LabelSummary) -> Decision:
    """Returns a line's decision. A line that was made for outdated labels counts as chosen."""
    summary = line["label_summary"]
    is_stale = isinstance(summary, LabelSummary) and summary.version != todays.version
    if line["sample"] not in ("queue", "random") or is_stale:
        sample = Sample.CHOSEN
    elif line["sample"] == "queue":
        sample = Sample.QUEUE
    elif line["states_version"]:
        sample = Sample.RANDOM
    else:
        sample = Sample.CLAIMED  # The line does not say from which labels it was drawn.
    return Decision(
        label=line["label"],
        sample=sample,
        withdrawn=line["sample"] == "withdrawn" and line["label"] is None,
        stale=is_stale,
        time=None if pd.isna(line["time"]) else line["time"].timestamp(),
        by_number=line["by_number"],
    )


def _settle_repeat(name: str, row_id: object, first: Decision, second: Decision) -> Decision:
    """Returns the decision that counts if one file decides a row twice, as joined exports may.

    Only their times can settle two different labels.
    """
    if second.is_older_than(first):
        return second.followed_by(first)
    if first.is_older_than(second):
        return first.followed_by(second)
    both_have_labels = first.label is not None and second.label is not None
    if both_have_labels and first.label != second.label:
        raise InputError(f"{name} gives two labels for the id {str(row_id)!r}.")
    if second.withdrawn:  # With no time to order them, a withdrawal counts as the earlier one.
        return second.followed_by(first)
    return first.followed_by(second)


def _warnings_about_stale(verified: Verified, data: Dataset, has_random_lines: bool) -> list[str]:
    """Returns what the user should know if the data has changed since the file was made."""
    if len(verified.stale) == 0:
        return []
    warnings = []
    changed = f"The data's labels or rows have changed since {verified.name} was made."
    if has_random_lines:
        warnings.append(
            f"{changed} Its decisions still apply, but its random rows are no sample of the data "
            "as it now is. For an interval, review on, or check the new to_verify.csv."
        )
    overturned = np.intersect1d(verified.overturned(data), verified.stale)
    if len(overturned):
        warnings.append(
            f"{changed} It overturns {len(overturned):,} of today's labels, on the ids "
            f"{listing(data.ids[overturned], most=5)}. If you have decided on those again, give "
            "the newer file too."
        )
    return warnings
