"""What an audit returns."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.auditing.calibration import expected_margin
from noisyjax.auditing.evidence import Evidence
from noisyjax.auditing.verdict import Verdict
from noisyjax.auditing.verified import Verified
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED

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


def label_table(
    data: Dataset, evidence: Evidence, verdict: Verdict, verified: Verified, conflict: np.ndarray
) -> pd.DataFrame:
    """A row for each row of the data, most suspect first."""
    names = pd.array([int(n) for n in data.classes] if data.integer_classes else list(data.classes))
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


def random_sample(data: Dataset, seed: int) -> pd.DataFrame:
    """Labelled rows in random order, so that any first part of them is a random sample too."""
    known = np.flatnonzero(data.y != UNLABELLED)
    rows = known[shuffled(seed, Stream.SAMPLE, len(known))[:SAMPLE_ROWS]]
    return pd.DataFrame({"id": data.ids[rows], "label": None, "sample": "random"}, index=rows)


def summarise(data: Dataset, evidence: Evidence, verdict: Verdict) -> dict[str, Any]:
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
        "sample_margin": expected_margin(verdict.share, sample, len(rows)),
        "classes": classes.set_axis(names[classes.index])
        .reset_index(names="class")
        .to_dict("records"),
        "confusions": [
            {"given": data.classes[given], "suggested": data.classes[suggested], "rows": int(count)}
            for (given, suggested), count in pairs.items()
        ],
        "columns": [{"name": c.name, "use": c.use, "how": c.how} for c in data.columns],
    }
