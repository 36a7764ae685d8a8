"""What an audit returns."""

import dataclasses
import enum
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, cast

import numpy as np
import pandas as pd

from noisyjax.audit import cautions
from noisyjax.audit.calibration import expected_margin
from noisyjax.audit.duplicates import Duplicates
from noisyjax.audit.evidence import Evidence
from noisyjax.audit.folds import conflicts
from noisyjax.audit.verdict import Verdict, decide
from noisyjax.audit.verified import Verified
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.fingerprints import FINGERPRINT, fingerprints, is_numbered
from noisyjax.data.labels import UNLABELLED, as_value
from noisyjax.errors import check_choice

SAMPLE_ROWS = 500
CORRECTIONS = ("all", "verified")
_MOST_CONFUSIONS = 10


class IntervalKind(enum.StrEnum):
    """What the interval around the share of wrong labels is. Each member is also its text."""

    ROUGH = "rough bounds"
    CONFIDENCE = "95% interval"


class AuditSummary(TypedDict):
    """`summary.json`. docs/audit.md defines its figures."""

    dataset: str
    label_column: object
    rows: int
    unlabelled_rows: int
    noise_rate: float
    noise_rate_interval: list[float]
    interval_kind: IntervalKind
    random_verified_rows: int
    flagged: int
    cut: float
    ambiguous: int
    informative: bool
    model_agreement: float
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


@dataclasses.dataclass(frozen=True, eq=False)
class AuditResult:
    """A finished audit.

    Attributes:
        labels: The rows of `labels.csv`, most suspect first. Its index is each row's place in
            the data, so `labels.sort_index()` restores that order.
        summary: The contents of `summary.json`: `noise_rate`, `noise_rate_interval`, `warnings`
            and more.
        to_verify: A random sample. Fill in its `label` column, and pass it as `verified`.
        folder: Where the files are, if any were written.
    """

    labels: pd.DataFrame = dataclasses.field(repr=False)
    summary: AuditSummary
    to_verify: pd.DataFrame = dataclasses.field(repr=False)
    folder: Path | None

    def corrected(self, corrections: Literal["all", "verified"] = "all") -> pd.DataFrame:
        """`id` and `label` in the data's order.

        Args:
            corrections: With `all`, each flagged or missing label becomes the suggested one. With
                `verified`, only the rows that a person has checked change.
        """
        check_choice("corrections", corrections, CORRECTIONS)
        rows = self.labels.sort_index()
        taken = (rows["verified"] == 1) | (corrections == "all")
        labels = rows["suggested_label"].where(taken, rows["given_label"])
        return pd.DataFrame({"id": rows["id"], "label": labels})


class Findings(NamedTuple):
    """A result, and all that led to it."""

    result: AuditResult
    data: Dataset
    duplicates: Duplicates
    evidence: Evidence
    verified: Verified


def conclude(
    data: Dataset,
    duplicates: Duplicates,
    evidence: Evidence,
    verified: Verified,
    warnings: list[str],
    seed: int,
) -> Findings:
    """Decides on each row, and gathers the tables, the figures and all warnings."""
    verdict, conflict = decide(data, evidence, verified), conflicts(duplicates.groups, data.y)
    warnings = [
        *cautions.about_the_model(data, evidence),
        *cautions.about_the_classes(data),
        *cautions.about_repeats(data, duplicates, conflict),
        *data.source.notes,
        *warnings,
        *verdict.warnings,
        *verified.warnings,
    ]
    summary = _summarise(data, evidence, verdict) | {
        "verified_rows": len(verified.rows),
        "conflicting_rows": int(conflict.sum()),
        "duplicate_rows": int(np.sum(np.bincount(duplicates.groups)[duplicates.groups] > 1)),
        "rows_in_test": int(np.sum(duplicates.test_twin >= 0)),
        "outliers": int(duplicates.outlier.sum()),
        "skipped": [{"id": id_, "reason": reason} for id_, reason in data.source.skipped],
        "warnings": warnings,
    }
    table = _label_table(data, evidence, verdict, verified, conflict).assign(
        **_copies(data, duplicates)
    )
    result = AuditResult(table, cast(AuditSummary, summary), _random_sample(data, seed), None)
    return Findings(result, data, duplicates, evidence, verified)


def _label_table(
    data: Dataset, evidence: Evidence, verdict: Verdict, verified: Verified, conflict: np.ndarray
) -> pd.DataFrame:
    """A row for each row of the data, most suspect first."""
    values = [int(name) if data.integer_classes else as_value(name) for name in data.classes]
    names = pd.array(values, None if data.integer_classes else object)
    checked = np.zeros(len(data.y), int)
    checked[verified.rows] = 1
    table = pd.DataFrame(
        {
            "id": data.ids,
            "given_label": names.take(data.y, allow_fill=True),
            "suggested_label": names.take(verdict.suggested),
            "p_wrong": verdict.p_wrong,
            "flagged": verdict.flagged.astype(int),
            "ambiguous": evidence.top_two.ambiguous.astype(int),
            "conflict": conflict.astype(int),
            "verified": checked,
        }
    )
    return table.iloc[verdict.order]


def _copies(data: Dataset, duplicates: Duplicates) -> dict[str, pd.Series]:
    """The columns on each row's copies."""

    def named(ids: np.ndarray, rows: np.ndarray) -> pd.Series:
        return pd.Series(pd.array(ids).take(rows, allow_fill=True))

    groups, test_ids = duplicates.groups, data.ids if data.test_ids is None else data.test_ids
    _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    return {
        "outlier": pd.Series(duplicates.outlier.astype(int)),
        "duplicate_group": named(data.ids, np.where(sizes > 1, first, -1)[groups]),
        "test_duplicate": named(test_ids, duplicates.test_twin),
    }


def _random_sample(data: Dataset, seed: int) -> pd.DataFrame:
    """Labelled rows in random order, so that any first part of them is a random sample too."""
    known = np.flatnonzero(data.y != UNLABELLED)
    rows = known[shuffled(seed, Stream.SAMPLE, len(known))[:SAMPLE_ROWS]]
    sample = pd.DataFrame({"id": data.ids[rows], "label": None, "sample": "random"}, index=rows)
    return sample.assign(**{FINGERPRINT: fingerprints(data, rows)}) if is_numbered(data) else sample


def _summarise(data: Dataset, evidence: Evidence, verdict: Verdict) -> dict[str, Any]:
    """The figures of `summary.json`, as plain values."""
    known, names = data.y != UNLABELLED, np.array(data.classes)
    rows = pd.DataFrame(
        {
            "given": data.y,
            "suggested": verdict.suggested,
            "p_wrong": verdict.p_wrong,
            "flagged": verdict.flagged,
        }
    )[known]
    classes = rows.groupby("given").agg(
        rows=("flagged", "size"), flagged=("flagged", "sum"), noise_rate=("p_wrong", "mean")
    )
    classes = classes.fillna(0.0)  # A class of one row has no p_wrong.
    pairs = rows[rows["flagged"]].groupby(["given", "suggested"]).size()
    pairs = pairs.sort_values(ascending=False, kind="stable").head(_MOST_CONFUSIONS)
    sample = min(SAMPLE_ROWS, len(rows))
    return {
        "dataset": data.name,
        "label_column": data.source.label_column
        if data.columns
        else data.options.get("label_column"),
        "rows": len(data.y),
        "unlabelled_rows": len(data.y) - len(rows),
        "noise_rate": verdict.share,
        "noise_rate_interval": list(verdict.interval),
        "interval_kind": IntervalKind.CONFIDENCE if verdict.random_rows else IntervalKind.ROUGH,
        "random_verified_rows": verdict.random_rows,
        "flagged": int(verdict.flagged.sum()),
        "cut": verdict.cut,
        "ambiguous": int(evidence.top_two.ambiguous.sum()),
        "informative": evidence.informative,
        "model_agreement": float(np.mean((evidence.top_two.classes[:, 0] == data.y)[known])),
        "sample_rows": sample,
        "sample_margin": expected_margin(min(verdict.interval[1], 0.5), sample, len(rows)),
        "classes": classes.set_axis(names[classes.index])
        .reset_index(names="class")
        .to_dict("records"),
        "confusions": [
            {"given": data.classes[given], "suggested": data.classes[suggested], "rows": int(count)}
            for (given, suggested), count in pairs.items()
        ],
        "columns": [{"name": c.name, "use": c.use, "how": c.how} for c in data.columns],
    }
