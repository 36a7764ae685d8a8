"""What an audit returns."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.auditing import cautions
from noisyjax.auditing.calibration import expected_margin
from noisyjax.auditing.evidence import Evidence
from noisyjax.auditing.folds import conflicts
from noisyjax.auditing.verdict import Verdict, decide
from noisyjax.auditing.verified import Verified
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED, as_value
from noisyjax.data.table import LABEL_ROLE

SAMPLE_ROWS = 500
_MOST_CONFUSIONS = 10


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
    summary: dict[str, Any]
    to_verify: pd.DataFrame = dataclasses.field(repr=False)
    folder: Path | None

    def corrected(self) -> pd.DataFrame:
        """`id` and `label` in the data's order, with suggestions for flagged and missing labels."""
        rows = self.labels.sort_index()
        return pd.DataFrame({"id": rows["id"], "label": rows["suggested_label"]})


def conclude(
    data: Dataset,
    groups: np.ndarray,
    evidence: Evidence,
    verified: Verified,
    warnings: list[str],
    seed: int,
) -> AuditResult:
    """Decides on each row, and gathers the tables, the figures and all warnings."""
    verdict, conflict = decide(data.y, evidence, verified), conflicts(groups, data.y)
    warnings = [
        *cautions.about_the_model(data, evidence),
        *cautions.about_the_classes(data),
        *cautions.about_repeats(groups, conflict),
        *warnings,
        *verdict.warnings,
    ]
    if verified.blank:
        warnings.append(f"{verified.blank:,} rows to verify have no label yet, and are left out.")
    summary = _summarise(data, evidence, verdict) | {
        "verified_rows": len(verified.rows),
        "conflicting_rows": int(conflict.sum()),
        "warnings": warnings,
    }
    table = _label_table(data, evidence, verdict, verified, conflict)
    return AuditResult(table, summary, _random_sample(data, seed), None)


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
            "ambiguous": evidence.contest.ambiguous.astype(int),
            "conflict": conflict.astype(int),
            "verified": checked,
        }
    )
    return table.iloc[verdict.order]


def _random_sample(data: Dataset, seed: int) -> pd.DataFrame:
    """Labelled rows in random order, so that any first part of them is a random sample too."""
    known = np.flatnonzero(data.y != UNLABELLED)
    rows = known[shuffled(seed, Stream.SAMPLE, len(known))[:SAMPLE_ROWS]]
    return pd.DataFrame({"id": data.ids[rows], "label": None, "sample": "random"}, index=rows)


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
    pairs = rows[rows["flagged"]].groupby(["given", "suggested"]).size()
    pairs = pairs.sort_values(ascending=False, kind="stable").head(_MOST_CONFUSIONS)
    sample = min(SAMPLE_ROWS, len(rows))
    return {
        "dataset": data.name,
        "label_column": next((c.name for c in data.columns if c.how == LABEL_ROLE), None),
        "rows": len(data.y),
        "unlabelled_rows": len(data.y) - len(rows),
        "noise_rate": verdict.share,
        "noise_rate_interval": list(verdict.interval),
        "interval_kind": "95% interval" if verdict.random_rows else "rough bounds",
        "random_verified_rows": verdict.random_rows,
        "flagged": int(verdict.flagged.sum()),
        "cut": verdict.cut,
        "ambiguous": int(evidence.contest.ambiguous.sum()),
        "informative": evidence.informative,
        "model_agreement": float(np.mean((evidence.contest.classes[:, 0] == data.y)[known])),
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
