"""What an audit returns."""

import dataclasses
import enum
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from noisyjax.audit.progress import ModelAccuracy
from noisyjax.data.labels.written import WrittenLabels
from noisyjax.errors import check_choice, check_int
from noisyjax.fitting.display import summary_table, summary_text
from noisyjax.review.handout import Handout
from noisyjax.review.verified import Sample
from noisyjax.scoring.queue import Queue
from noisyjax.tasks.base import Task

CORRECTIONS = ("sure", "verified", "all")
Corrections = Literal["sure", "verified", "all"]

_SHOWN_SUSPECTS = 10  # In a notebook.


class IntervalKind(enum.StrEnum):
    """What the interval around the share of wrong labels is. Each member is also its text."""

    UNBOUNDED = "no upper bound"  # It runs from the errors that a person has found to 1.
    CONFIDENCE = "95% interval"


class NewRows(TypedDict):
    """The summary's figures for the rows that have been added since the folder's earlier audit."""

    rows: int
    flagged: int
    noise_rate: float
    fixed: int
    remaining: int
    remaining_interval: list[int]
    progress: str


class AuditSummary(TypedDict):
    """`summary.json`. docs/reference/audit.md defines its figures."""

    dataset: str
    task: str
    label_column: object
    rows: int
    unlabelled_rows: int
    noise_rate: float
    noise_rate_interval: list[float]
    interval_kind: IntervalKind
    random_verified_rows: int
    fixed: int
    remaining: int
    remaining_interval: list[int]
    next_checks_find: int
    progress: str
    model_accuracy: ModelAccuracy | None
    new_rows: NewRows | None
    flagged: int
    cut: float
    ambiguous: int
    informative: bool
    undetermined: bool
    verdict: str
    changes: dict[str, int]
    left_for_review: int
    spot_checks_cover: int
    leaking_columns: list[str]
    grouped_by: str | None
    poor_sources: list[str]
    suspects_gather_in: dict[str, Any] | None
    model_agreement: float
    model_agreement_corrected: float
    sample_rows: int
    sample_margin: float
    classes: list[dict[str, Any]]
    confusions: list[dict[str, Any]]
    columns: list[dict[str, str]]
    verified_rows: int
    conflicting_rows: int
    duplicate_rows: int
    rows_in_test: int
    outliers: int
    skipped: list[dict[str, str]]
    warnings: list[str]


class QueueState(NamedTuple):
    """What `AuditResult.next_rows` needs."""

    queue: Queue
    is_seen: np.ndarray  # [N] bool
    is_new: np.ndarray  # [N] bool
    handout: Handout


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AuditResult:
    """A finished audit. It prints as a short summary, and shows its top suspects in a notebook.

    Attributes:
        labels: The rows of `labels.csv`, most suspect first. Its index is each row's place in
            the data, so `labels.sort_index()` restores that order.
        summary: The contents of `summary.json`: `noise_rate`, `noise_rate_interval`, `warnings`
            and more.
        to_verify: A plain random sample. Fill in its `label` column, and pass it as `verified`.
        to_settle: Spot checks: suggestions drawn at random, which can show that others like them
            are safe to apply. It is filled in and passed like `to_verify`.
        queue_state: The queue behind `next_rows`.
        annotators: With votes, the rows of `annotators.csv`.
        sources: With a `source_column`, the rows of `sources.csv`.
        index: If the data was a frame, its index, in the data's order.
        folder: Where the files are, if any were written.
        files: Where this audit wrote each of them, by its usual name. That place is another if
            you have edited the file of the usual name.
        task: The kind of label.
        written_labels: The labels' cells as they came in, such as lists or tag columns. It is None
            if each cell is simply its label.
    """

    labels: pd.DataFrame
    summary: AuditSummary
    to_verify: pd.DataFrame
    to_settle: pd.DataFrame
    queue_state: QueueState
    annotators: pd.DataFrame | None = None
    sources: pd.DataFrame | None = None
    index: pd.Index | None = None
    folder: Path | None = None
    files: dict[str, Path] = dataclasses.field(default_factory=dict)
    task: Task
    written_labels: WrittenLabels | None = None

    def __repr__(self) -> str:
        return summary_text("AuditResult", self._facts())

    def _repr_html_(self) -> str:
        """Returns the summary and the top suspects as tables, with all text escaped."""
        tables = summary_table("AuditResult", self._facts())
        suspects = self.labels.query("flagged == 1 and verified == 0").head(_SHOWN_SUSPECTS)
        if suspects.empty:
            return tables
        shown = suspects[["id", "given_label", "suggested_label", "p_wrong"]].round({"p_wrong": 3})
        return f"{tables}\n<p>Top suspects</p>\n{shown.to_html(index=False, escape=True)}"

    def _facts(self) -> dict[str, str]:
        """Returns the lines of the printed summary, by their headings."""
        summary = self.summary
        facts = {
            "data": summary["dataset"],
            "labels": f"{summary['rows']:,} rows, {self.task.describe()}",
            "wrong labels": summary["verdict"],
            "flagged": f"{summary['flagged']:,}, of which {summary['left_for_review']:,} to review",
        }
        if summary["verified_rows"]:
            facts["verified"] = f"{summary['verified_rows']:,} rows"
            facts["progress"] = summary["progress"]
        if summary["new_rows"]:
            new_rows = summary["new_rows"]
            facts["new rows"] = f"{new_rows['rows']:,}, of which {new_rows['flagged']:,} flagged"
        if summary["warnings"]:
            facts["warnings"] = f"{len(summary['warnings'])}, in summary['warnings']"
        if self.folder is not None:
            facts["folder"] = str(self.folder)
        return facts

    def next_rows(self, n: int = 100, *, only_new: bool = False) -> pd.DataFrame:
        """Returns the next rows to check. Fill in the column `label`, and pass it as `verified`.

        They mix the likeliest errors with rows that are drawn at random, and `sample` is `queue`
        for both. Go through them from the top, and stop where you like. The index is each row's
        place in the data.

        Args:
            n: How many. There are fewer if fewer are unchecked.
            only_new: Take only rows that have been added since the folder's earlier audit.

        Example:
            >>> import noisyjax
            >>> truth = np.arange(200) % 2
            >>> audit = {"labels": truth, "probabilities": 0.8 * np.eye(2)[truth] + 0.1}
            >>> rows = noisyjax.run_audit(**audit).next_rows(150)
            >>> checked = rows.assign(label=truth[rows.index])
            >>> noisyjax.run_audit(**audit, verified=checked).summary["fixed"]
            0
        """
        queue = self.queue_state.queue
        if only_new:
            queue = queue.among(self.queue_state.is_new, with_draws=True)
        count = check_int("n", n, low=0)
        rows = queue.next_rows(count, self.queue_state.is_seen)
        return self.queue_state.handout.table(rows, Sample.QUEUE.value)

    def corrected(self, corrections: Corrections = "sure") -> pd.DataFrame:
        """Returns `id` and `label` in the data's order, under a data frame's own index.

        Labels have the form that they came in. Tags that came as a 0/1 array, or with a column
        each, have those columns in place of `label`.

        Args:
            corrections: `verified` applies your own decisions. `sure` adds the suggestions that
                your checks of others like them have shown to be right nine times in ten. `all`
                adds those for every flagged or missing label, and may well spoil more labels than
                it mends. A row that you skipped never changes, and a predicted number is written
                only if you chose it.
        """
        rows = self.labels.sort_index()
        if self.written_labels is None:  # Each cell is simply its label.
            is_taken = _is_taken(rows, corrections)
            labels = rows["suggested_label"].where(is_taken, other=rows["given_label"])
            cells = labels.to_frame()
        else:  # The new labels are written in the form of the old cells.
            changes = self.changes(corrections)
            is_decided = changes["verified"].to_numpy(bool)
            cells = self.written_labels.changed(self.task, changes["label"], is_decided)
        if cells.shape[1] == 1:
            cells = cells.set_axis(["label"], axis=1)
        table = pd.concat([rows["id"], cells], axis=1)
        return table if self.index is None else table.set_axis(self.index)

    def changes(self, corrections: Corrections = "sure") -> pd.DataFrame:
        """Returns the rows that `corrected` changes: `id`, `given_label`, `label` and the `reason`.

        Args:
            corrections: As for `corrected`.
        """
        rows = self.labels.sort_index()
        old = rows["given_label"]
        new = rows["suggested_label"]
        gains_or_loses_label = old.isna() != new.isna()
        are_unequal = (old != new).fillna(value=False)  # Comparing with a missing label gives NA.
        gets_other_label = old.notna() & are_unequal
        differs = gains_or_loses_label | gets_other_label
        if self.written_labels is not None:
            # An odd cell, such as Cat;Dog among classes, is no label, so it cannot be compared.
            # It changes exactly if a person has decided on its row.
            is_decided = rows["verified"] == 1
            differs = differs.mask(self.written_labels.is_odd, other=is_decided)

        rows = rows[_is_taken(rows, corrections) & differs]
        pairs = zip(rows["verified"], rows["p_wrong"], strict=True)
        return rows[["id", "given_label"]].assign(
            label=rows["suggested_label"],
            reason=[_reason(is_verified, p_wrong) for is_verified, p_wrong in pairs],
            verified=rows["verified"],
        )


def _is_taken(rows: pd.DataFrame, corrections: Corrections) -> pd.Series:
    """Returns which rows of `labels.csv` take their suggested label."""
    check_choice("corrections", corrections, CORRECTIONS)
    is_decided = rows["verified"] == 1
    if corrections == "verified":
        return is_decided
    if corrections == "sure":
        return is_decided | (rows["sure"] == 1)
    # With "all", only the skipped rows and the merely predicted numbers are left out.
    is_taken = rows["skipped"] == 0
    if "predicted" in rows:
        is_taken &= rows["predicted"] == 0
    return is_decided | is_taken


def _reason(is_verified: bool, p_wrong: float) -> str:
    if is_verified:
        return "you chose it"
    if pd.isna(p_wrong):
        return "it had no label, and the model suggests this one"
    return f"the model suggests it (p_wrong {p_wrong:.2f})"
