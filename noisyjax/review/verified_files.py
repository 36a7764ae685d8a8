"""Reading a file of verified rows, and finding its rows in the data as it now is."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from noisyjax.audit.case import Case
from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.frames import as_pandas, read_list
from noisyjax.data.names import find
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.roles import Role
from noisyjax.errors import InputError, listing
from noisyjax.review.fingerprints import (
    FINGERPRINT,
    Fingerprints,
    goes_by_content,
    is_numbered,
)
from noisyjax.review.question import MADE_FOR, Question
from noisyjax.review.typed_labels import spell_labels
from noisyjax.review.verified import (
    DECIDED_AT,
    LONG_AGO,
    NO_CLASS_CELL,
    Decision,
    Sample,
    Verified,
)
from noisyjax.review.verified_store import stored_as_table
from noisyjax.storage.migrate import goes_by_row_numbers
from noisyjax.storage.spreadsheet import unescape_formula

_MOST_GONE = 0.5  # With more of its ids unknown, the file is for other data.
_UNDECIDED = ("skipped", "withdrawn")  # What `sample` may say of a row with no label.
_WAY_ON = (
    f"If its decisions do hold for these ids, delete its columns {MADE_FOR} and {FINGERPRINT}."
)

VerifiedSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read_rounds(
    sources: VerifiedSource | Sequence[VerifiedSource] | None, case: Case
) -> list[Verified]:
    """The decisions of each table."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    rounds = []
    for source in (as_pandas(source) for source in listed if source is not None):
        verified = _read(source, case)
        if not isinstance(source, pd.DataFrame):
            labels = {
                row: said.label
                for row, said in verified.decisions.items()
                if said.time is None and (said.label is not None or said.withdrawn)
            }
            verified = dataclasses.replace(verified, undated={Path(source).name: labels})
        rounds.append(verified)
    return rounds


def add_rounds(stored: Verified, rounds: Sequence[Verified], ids: np.ndarray) -> Verified:
    """What a folder holds, together with the decisions that it is given now."""
    given = Verified()
    for verified in rounds:
        given = given.then(verified.after(stored), ids)
    return stored.then(given, ids).dated(time.time())


def _read(source: VerifiedSource, case: Case) -> Verified:
    """Refuses a file that was made for other labels, unless it would change none of these.

    That exception serves data in which so much was corrected that it no longer looks the same.
    """
    data = case.data
    name = "verified" if isinstance(source, pd.DataFrame) else os.fspath(source)
    is_stored = name.lower().endswith(".json")
    if is_stored:
        frame = stored_as_table(Path(name).expanduser(), data)
    else:
        frame = read_list(source, name, ["id"])
    keys = _find_columns(name, frame, data)
    cells = pd.DataFrame({key: as_text(frame[found]) for key, found in keys.items()})
    cells = cells.reindex(columns=[*{*cells, FINGERPRINT, MADE_FOR, DECIDED_AT}])
    questions = _questions(cells, case)
    cells["question"] = cells[MADE_FOR].map(questions.get)
    plain_numbers = (
        is_stored
        or pd.api.types.is_numeric_dtype(frame[keys["label"]])
        or any(question.is_unversioned for question in questions.values())
    )

    other = next((x for x in questions.values() if not x.matches(case.question)), None)
    if other is None:
        return _decisions(name, cells, keys["id"], case, plain_numbers)
    if other.column == case.question.column:
        with contextlib.suppress(InputError):
            verified = _decisions(name, cells, keys["id"], case, plain_numbers)
            given = np.array([*data.classes, NO_CLASS_CELL], object)[data.y[verified.rows]]
            if (verified.labels == given).all():
                return verified
    raise InputError(
        f"{name} was made for {_other(data)} or other labels: {other.title}. This audit is "
        f"of {case.question.title}, and their labels do not agree. {_WAY_ON}"
    )


def _questions(cells: pd.DataFrame, case: Case) -> dict[str, Question]:
    """What the cells of `made_for` say."""
    parsed = {text: Question.parse(text) for text in cells[MADE_FOR].dropna().unique()}
    questions = {text: question for text, question in parsed.items() if question}
    fingerprints = case.fingerprints
    if fingerprints.are_of_labels and cells[FINGERPRINT].isin(fingerprints[:]).all():
        # The labels are the very same, however the file's sketch was made.
        return {text: x._replace(sketch=case.question.sketch) for text, x in questions.items()}
    return questions


def _find_columns(name: str, frame: pd.DataFrame, data: Dataset) -> dict[str, str]:
    """How the file spells each of the known columns that it has."""
    wanted = ("id", "label", "sample", FINGERPRINT, MADE_FOR, DECIDED_AT)
    keys = {key: find(name, frame.columns, key) for key in wanted}
    keys["id"] = keys["id"] or find(name, frame.columns, _id_column(data))
    if not keys["id"] or not keys["label"]:
        raise InputError(
            f"{name} needs the columns id and label. It has: {listing(frame.columns)}."
        )
    return {key: found for key, found in keys.items() if found}


def _id_column(data: Dataset) -> str:
    return next((column.name for column in data.columns if column.role == Role.ID), "id")


def _with_todays_ids(
    name: str, cells: pd.DataFrame, id_column: str, case: Case
) -> tuple[pd.DataFrame, list[str]]:
    """The file's rows under the ids that they have in the data now. Also warnings."""
    data = case.data
    warnings: list[str] = []
    cells["id"] = cells["id"].map(unescape_formula, "ignore")
    cells["by_number"] = is_numbered(data) or data.source.guessed_ids
    if case.fingerprints.are_of_labels:  # Then the version of the labels covers their order too.
        cells["by_number"] &= cells[MADE_FOR] != str(case.question)
    same_columns = all(x.layout == case.question.layout for x in cells["question"].dropna())
    has_fingerprints = cells[FINGERPRINT].notna().any() and not case.fingerprints.are_of_labels
    # A new column changes every fingerprint, and then the user's own ids are the better guide.
    if has_fingerprints and (same_columns or goes_by_content(data)):
        cells, warnings = _found_again(name, cells, data, case.fingerprints)
    elif (
        data.source.guessed_ids and id_column != _id_column(data) and _are_row_numbers(cells, data)
    ):
        cells["id"] = cells["id"].map(pd.Series(data.ids, data.origin.astype(str)))
        warnings.append(f"The ids of {name} fit its labels as row numbers, and are read so.")
    if data.source.has_files:  # People delete and move photos as they review.
        gone = ~cells["id"].fillna("").isin(data.ids)
        if 0 < gone.mean() < _MOST_GONE:
            some = listing(map(repr, cells["id"][gone]), 3)
            warnings.append(
                f"{gone.sum():,} verified images are not there, and are left out: {some}."
            )
            cells = cells[~gone]
    return cells, warnings


def _decisions(
    name: str, cells: pd.DataFrame, id_column: str, case: Case, plain_numbers: bool
) -> Verified:
    """One for each row that is filled in, skipped, withdrawn, or passed over in a random sample."""
    data = case.data
    cells, warnings = _with_todays_ids(name, cells, id_column, case)
    kinds = cells["sample"].str.lower() if "sample" in cells else pd.Series("random", cells.index)
    is_filled = cells["label"].notna()
    is_blank = ~is_filled & cells["id"].notna()
    if not (is_filled | (is_blank & kinds.isin(_UNDECIDED))).any():
        raise InputError(f"{name} has no label filled in. Write the true label in that column.")
    if len(odd := kinds[is_filled & ~kinds.isin(["random", "chosen", *_UNDECIDED])].fillna("")):
        raise InputError(f"{name} has the sample {odd.iloc[0]!r}. Each must be random or chosen.")
    is_random = kinds == "random"
    is_passed = is_random & (cells.index < cells.index[is_random & is_filled].max())
    is_used = is_filled | (is_blank & (is_passed | kinds.isin(_UNDECIDED)))
    if unreached := np.sum(is_blank & ~is_used):
        warnings.append(f"{unreached:,} rows to verify have no label yet, and are left out.")

    labels = np.full(len(cells), None, object)
    labels[is_filled] = spell_labels(name, cells["label"][is_filled], data, plain_numbers)
    times = pd.to_datetime(cells[DECIDED_AT], format="ISO8601", utc=True, errors="coerce")
    lines = cells.assign(kind=kinds, label=pd.Series(labels, cells.index, object), time=times)
    lines = lines[is_used]
    decisions: dict[int, Decision] = {}
    rows = find_rows(name, lines["id"], data).tolist()
    for row, line in zip(rows, lines.to_dict("records"), strict=True):
        decision = _decision(line, case.question)
        if row in decisions:
            decision = _twice(name, data.ids[row], decisions[row], decision)
        decisions[row] = decision

    verified = Verified(decisions, name)
    if len(verified.stale):
        warnings += _about_stale(verified, data, has_sample=is_random[is_used].any())
    return Verified(decisions, name, warnings)


def _decision(line: dict, ours: Question) -> Decision:
    question = line["question"] if isinstance(line["question"], Question) else None
    stale = question is not None and question.has_other_labels_than(ours)
    sample = Sample.CHOSEN
    if line["kind"] == "random" and not stale:
        sample = Sample.RANDOM if question and not question.is_unversioned else Sample.CLAIMED
    decided_at = None if pd.isna(line["time"]) else line["time"].timestamp()
    if question and question.is_unversioned:
        decided_at = LONG_AGO
    return Decision(
        label=line["label"],
        sample=sample,
        withdrawn=line["kind"] == "withdrawn" and line["label"] is None,
        stale=stale,
        time=decided_at,
        by_number=line["by_number"],
    )


def _twice(name: str, id_: object, one: Decision, other: Decision) -> Decision:
    """A file may join several exports. Only their times can settle a row on which they differ."""
    if other.is_older_than(one):
        return other.then(one)
    if one.is_older_than(other):
        return one.then(other)
    if len({one.label, other.label} - {None}) > 1:
        raise InputError(f"{name} gives two labels for the id {str(id_)!r}.")
    return other.then(one) if other.withdrawn else one.then(other)


def _about_stale(verified: Verified, data: Dataset, has_sample: bool) -> list[str]:
    warnings = []
    since = f"The data's labels or rows have changed since {verified.name} was made."
    if has_sample:
        warnings.append(
            f"{since} Its decisions still apply, but its random rows are no sample of the data as "
            "it now is. For an interval, check the rows of the new to_verify.csv."
        )
    if len(rows := np.intersect1d(verified.overturned(data), verified.stale)):
        warnings.append(
            f"{since} It overturns {len(rows):,} of today's labels, on the ids "
            f"{listing(data.ids[rows], 5)}. If you have decided on those again, give the newer "
            "file too."
        )
    return warnings


def _other(data: Dataset) -> str:
    return "other photos" if data.source.has_files else "another table"


def _are_row_numbers(cells: pd.DataFrame, data: Dataset) -> bool:
    given = pd.Series(np.array([*data.classes, ""], object)[data.y], data.ids)
    labels = cells.dropna(subset="id").set_index("id")["label"].fillna("")
    return goes_by_row_numbers(labels, given, data.origin)


def _found_again(
    name: str, cells: pd.DataFrame, data: Dataset, fingerprints: Fingerprints
) -> tuple[pd.DataFrame, list[str]]:
    """Gives each row the id that its content has now, and leaves out those that are gone."""
    now = pd.Series(fingerprints[:], data.ids.astype(str))
    first = now.drop_duplicates()
    moved_to = cells[FINGERPRINT].map(pd.Series(first.index, first.to_numpy()))
    unmoved = cells[FINGERPRINT].isna() | (cells["id"].map(now) == cells[FINGERPRINT])
    if is_numbered(data):
        unmoved |= _copies_in_place(cells, now, moved_to, fingerprints.have_copies)
    ids = cells["id"].where(unmoved, moved_to)
    if (lost := ids.isna() & ~unmoved).mean() >= _MOST_GONE:
        raise InputError(
            f"{name} was made for {_other(data)}: "
            f"{lost.sum():,} of its {len(lost):,} rows have contents that {data.name} lacks. "
            + _WAY_ON
        )
    warnings = [
        f"{count:,} rows of {name} {fate}."
        for count, fate in (
            (
                (~unmoved & ~lost).sum(),
                "have other names or row numbers now, and are matched by content",
            ),
            (lost.sum(), "have changed or are gone, and are left out"),
        )
        if count
    ]
    return cells.assign(id=ids, by_number=cells["by_number"] & moved_to.isna())[~lost], warnings


def _copies_in_place(
    cells: pd.DataFrame, now: pd.Series, moved_to: pd.Series, have_copies: np.ndarray
) -> pd.Series:
    """Which of the file's rows name a row that has copies, and that cannot have moved.

    Such a row's fingerprint changes when a copy is corrected or added. The other rows tell whether
    the row numbers have stayed. Past the last of those, the data must not have shrunk.
    """
    place_of = pd.Series(range(len(now)), now.index)
    stated = cells["id"].map(place_of)
    found = moved_to.map(place_of)
    is_landmark = found.isin(np.flatnonzero(~have_copies))
    if not is_landmark.any() or (found != stated)[is_landmark].any():
        return pd.Series(False, cells.index)
    shrunk = any(question.labels > len(now) for question in cells["question"].dropna())
    last = found[is_landmark].max() if shrunk else len(now)
    return stated.isin(np.flatnonzero(have_copies)) & (stated <= last)


def find_rows(name: str, ids: Sequence[str] | pd.Series, data: Dataset) -> np.ndarray:
    """The rows that have these ids."""
    wanted = pd.Series(ids, dtype="str").fillna("")
    known = pd.Index(data.ids).astype("str")
    rows = known.get_indexer(wanted.where(wanted.isin(known), wanted.map(unescape_formula)))
    if (rows < 0).any():
        raise InputError(
            f"{name} has ids that {data.name} lacks: {listing(map(repr, wanted[rows < 0]), 3)}. "
            f"Its ids are like {listing(map(repr, known[:2]))}. A spreadsheet may have changed "
            "them: import that column as text."
        )
    return rows
