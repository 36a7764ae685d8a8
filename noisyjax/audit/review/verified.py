"""The rows whose true label a person has checked."""

import os
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from noisyjax.audit.review.fingerprints import (
    FINGERPRINT,
    Fingerprints,
    goes_by_content,
    is_numbered,
)
from noisyjax.audit.review.question import MADE_FOR, Question
from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.frames import as_pandas, read_list
from noisyjax.data.labels.tags import join_tags, separator_of, split_tags
from noisyjax.data.labels.targets import Targets
from noisyjax.data.labels.tasks import Task
from noisyjax.data.names import find, match_classes
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.roles import Role
from noisyjax.errors import InputError, listing
from noisyjax.storage.migrate import goes_by_row_numbers
from noisyjax.storage.spreadsheet import unescape_formula

NO_CLASS_CELL = "(none of these)"  # The label of a row that belongs to no class.
NO_TAGS_CELL = "(no tags)"
_MOST_GONE = 0.5  # With more of its ids unknown, the file is for other data.
_UNDECIDED = ("skipped", "withdrawn")  # What `sample` may say of a row with no label.
_WAY_ON = (
    f"If its decisions do hold for these ids, delete its columns {MADE_FOR} and {FINGERPRINT}."
)


class Verified(NamedTuple):
    """Arrays over the checked rows, in the data's order."""

    rows: np.ndarray
    labels: np.ndarray  # As text, or NO_CLASS_CELL.
    random: np.ndarray  # bool: drawn at random, as far as the file says.
    by_number: np.ndarray  # bool: known by nothing but a row number.
    skipped: Sequence[int] = ()  # Other rows, which were seen and left undecided.
    passed: Sequence[int] = ()  # Those of them that are of the random sample.
    withdrawn: Sequence[int] = ()  # Rows whose earlier decision no longer stands.
    warnings: Sequence[str] = ()

    def then(self, later: "Verified") -> "Verified":
        """Both rounds. A later label replaces an earlier one, but a blank or a skip does not."""
        fields = self._fields[:4]
        earlier, newer = (pd.DataFrame(dict(zip(fields, x, strict=False))) for x in (self, later))
        by_row = pd.concat([earlier[~earlier["rows"].isin(later.withdrawn)], newer]).groupby("rows")
        last, random = by_row.last(), by_row["random"].any()
        skipped, passed = (
            np.union1d(np.setdiff1d(old, later.withdrawn), new).astype(int)
            for old, new in ((self.skipped, later.skipped), (self.passed, later.passed))
        )
        warnings = [*self.warnings, *later.warnings]
        if changed := np.sum(by_row["labels"].first() != last["labels"]):
            warnings.append(f"{changed:,} rows were verified twice, and get the later label.")
        return Verified(
            rows=last.index.to_numpy(),
            labels=last["labels"].to_numpy(object),
            random=random.to_numpy(),
            by_number=last["by_number"].to_numpy(),
            skipped=np.setdiff1d(skipped, last.index).tolist(),
            passed=np.setdiff1d(passed, random.index[random]).tolist(),
            warnings=warnings,
        )


NONE = Verified(np.zeros(0, int), np.zeros(0, object), np.zeros(0, bool), np.zeros(0, bool))


VerifiedSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read_rounds(
    sources: VerifiedSource | Sequence[VerifiedSource] | None, data: Dataset, prints: Fingerprints
) -> list[Verified]:
    """One for each table."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    return [_read(as_pandas(source), data, prints) for source in listed if source is not None]


def _read(source: VerifiedSource, data: Dataset, fingerprints: Fingerprints) -> Verified:
    """Reads the columns `id`, `label` and optionally `sample`, `fingerprint` and `made_for`."""
    name = "verified" if isinstance(source, pd.DataFrame) else os.fspath(source)
    cells, warnings = _read_cells(name, read_list(source, name, ["id"]), data, fingerprints)
    cells["kind"] = cells["sample"].str.lower() if "sample" in cells else "random"
    filled, blank = cells.dropna(subset="label"), cells[cells["label"].isna() & cells["id"].notna()]
    if filled.empty and not blank["kind"].isin(_UNDECIDED).any():
        raise InputError(f"{name} has no label filled in. Write the true label in that column.")
    if not (valid := filled["kind"].isin(["random", "chosen", *_UNDECIDED])).all():
        found = filled["kind"][~valid].fillna("").iloc[0]
        raise InputError(f"{name} has the sample {found!r}. Each must be random or chosen.")
    checked = _decided(name, filled, data)
    last = filled.index[filled["kind"] == "random"].max()
    is_passed = (blank["kind"] == "random") & (blank.index < last)
    passed, skipped, withdrawn = (
        find_rows(name, blank["id"][some], data)
        for some in (is_passed, *(blank["kind"] == kind for kind in _UNDECIDED))
    )
    passed = np.setdiff1d(passed, checked.rows[checked.random])
    if rest := np.sum(~is_passed & ~blank["kind"].isin(_UNDECIDED)):
        warnings.append(f"{rest:,} rows to verify have no label yet, and are left out.")
    return checked._replace(
        skipped=np.setdiff1d(np.union1d(passed, skipped), checked.rows).tolist(),
        passed=passed.tolist(),
        withdrawn=withdrawn.tolist(),
        warnings=warnings,
    )


def _read_cells(
    name: str, frame: pd.DataFrame, data: Dataset, fingerprints: Fingerprints
) -> tuple[pd.DataFrame, list[str]]:
    """The file's rows as text, under the ids that they have in the data now. Also warnings."""
    wanted = ("id", "label", "sample", FINGERPRINT, MADE_FOR)
    keys = {key: find(name, frame.columns, key) for key in wanted}
    own = next((column.name for column in data.columns if column.role == Role.ID), "id")
    keys["id"] = keys["id"] or find(name, frame.columns, own)
    if not keys["id"] or not keys["label"]:
        raise InputError(
            f"{name} needs the columns id and label. It has: {listing(frame.columns)}."
        )
    cells = pd.DataFrame({key: as_text(frame[found]) for key, found in keys.items() if found})
    cells["id"], warnings = cells["id"].map(unescape_formula, "ignore"), list[str]()
    cells["by_number"] = is_numbered(data) or data.source.guessed_ids
    same_columns = _check_question(name, cells, data, fingerprints) if keys[MADE_FOR] else True
    # A new column changes every fingerprint, and then the user's own ids are the better guide.
    if keys[FINGERPRINT] and (same_columns or goes_by_content(data)):
        cells, warnings = _found_again(name, cells, data, fingerprints)
    elif data.source.guessed_ids and keys["id"] != own and _are_row_numbers(cells, data):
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


def _check_question(
    name: str, cells: pd.DataFrame, data: Dataset, fingerprints: Fingerprints
) -> bool:
    """Refuses decisions on another question. Returns whether the table had the same columns."""
    ours = Question.of(data, fingerprints)
    theirs = [*filter(None, map(Question.parse, cells[MADE_FOR].dropna().unique()))]
    if other := next((question for question in theirs if not question.matches(ours)), None):
        raise InputError(
            f"{name} was made for {_other(data)} or other labels: {other.title}. This audit is "
            f"of {ours.title}, and their labels do not agree. {_WAY_ON}"
        )
    return all(question.layout == ours.layout for question in theirs)


def _other(data: Dataset) -> str:
    return "other photos" if data.source.has_files else "another table"


def _spelled(name: str, cells: pd.Series, data: Dataset) -> np.ndarray:
    """Each label as the data would spell it."""
    cells = cells.map(unescape_formula)
    none = cells.str.lower().isin([NO_CLASS_CELL, *[NO_TAGS_CELL] * (data.task == Task.TAGS)])
    labels, cells = np.full(len(cells), "" if data.tags else NO_CLASS_CELL, object), cells[~none]
    if cells.empty:
        return labels
    if data.has_classes:
        labels[~none] = data.names(np.array(match_classes(name, [*cells], data.classes)))
    elif data.tags:
        sets = (
            [x] if x in data.tags else split_tags(x, separator_of(pd.Series([x]))) for x in cells
        )
        labels[~none] = [
            join_tags(data.tags[k] for k in match_classes(name, x, data.tags)) for x in sets
        ]
    else:
        labels[~none], _ = Targets(Task.NUMBER, cells.to_frame()).read(f"The label of {name}")
        if len(odd := cells[pd.isna(labels[~none])]):
            raise InputError(f"{name} has the label {odd.iloc[0]!r}, which is no number.")
    return labels


def _decided(name: str, filled: pd.DataFrame, data: Dataset) -> Verified:
    labels = _spelled(name, filled["label"], data)
    checked = pd.DataFrame(
        {
            "row": find_rows(name, filled["id"], data),
            "label": labels,
            "random": filled["kind"].to_numpy() == "random",
            "by_number": filled["by_number"].to_numpy(),
        }
    ).groupby("row")
    if (torn := checked["label"].nunique() > 1).any():
        raise InputError(f"{name} gives two labels for the id {str(data.ids[torn.idxmax()])!r}.")
    first = checked["label"].first()
    random, by_number = checked["random"].any().to_numpy(), checked["by_number"].all().to_numpy()
    return Verified(first.index.to_numpy(int), first.to_numpy(object), random, by_number)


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
