"""From the evidence to an audit's tables, figures and warnings."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from noisyjax.audit import cautions
from noisyjax.audit.audit_result import AuditResult, AuditSummary, IntervalKind
from noisyjax.audit.beliefs.duplicates import Duplicates
from noisyjax.audit.beliefs.leaks import grouping
from noisyjax.audit.case import Case, Reading
from noisyjax.audit.review.fingerprints import FINGERPRINT
from noisyjax.audit.review.question import MADE_FOR, Question
from noisyjax.audit.review.verified import Verified
from noisyjax.audit.scoring.calibration import expected_margin
from noisyjax.audit.scoring.corrections import sure_rows
from noisyjax.audit.scoring.evidence import Evidence
from noisyjax.audit.scoring.verdict import Verdict, decide
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED

SAMPLE_ROWS = 500
_DECIDING_ROWS = 20
_MOST_CONFUSIONS = 10


class Findings(NamedTuple):
    """A result, and all that led to it."""

    result: AuditResult
    case: Case
    reading: Reading
    verified: Verified
    question: Question


def conclude(case: Case, reading: Reading, verified: Verified, seed: int) -> Findings:
    """Decides on each row, and gathers the tables, the figures and all warnings."""
    data, duplicates, evidence, crowd = case.data, case.duplicates, reading.evidence, reading.crowd
    verdict, conflict = decide(data, evidence, verified), duplicates.conflicts(data.y)
    table = _label_table(data, evidence, verdict, verified, conflict)
    table = table.assign(**_copies(data, duplicates))
    table["skipped"] = table.index.isin(verified.skipped).astype(int)
    is_open = table["verified"] + table["skipped"] == 0
    table["sure"] = (is_open & sure_rows(data, evidence, verdict)[table.index]).astype(int)
    if crowd:
        table = table.assign(**crowd.columns(data))
    index = None if data.source.index is None else data.source.index[data.origin]
    if index is not None and not index.equals(pd.RangeIndex(len(index))):
        table["index"] = index.to_flat_index()[table.index]
    summary = _summarise(data, evidence, verdict) | {
        "left_for_review": int(np.sum(is_open & (table["flagged"] > table["sure"]))),
        "verified_rows": len(verified.rows),
        "conflicting_rows": int(conflict.sum()),
        "duplicate_rows": int(np.sum(np.bincount(duplicates.groups)[duplicates.groups] > 1)),
        "rows_in_test": int(np.sum(duplicates.test_twin >= 0)),
        "outliers": int(duplicates.outlier.sum()),
        "skipped": [{"id": id_, "reason": reason} for id_, reason in data.source.skipped],
        "leaking_columns": [leak.name for leak in reading.leaks],
        "grouped_by": data.options.get("group_column") or grouping(reading.leaks),
        "warnings": [*_warnings(case, reading, verdict), *verified.warnings],
    }
    question = Question.of(data, case.fingerprints)

    def to_fill_in(rows: np.ndarray, sample: str) -> pd.DataFrame:
        blank = {"id": data.ids[rows], "label": None, "sample": sample}
        marks = {FINGERPRINT: case.fingerprints[rows], MADE_FOR: str(question)}
        return pd.DataFrame(blank | marks, index=rows)

    result = AuditResult(
        table,
        cast(AuditSummary, summary),
        to_fill_in(_random_sample(data, seed), "random"),
        None,
        to_fill_in(_deciding_rows(table, verdict), "chosen"),
        crowd.annotators(data.classes) if crowd else None,
        index,
    )
    own = result.changes()["verified"]
    summary["changes"] = {"yours": int(own.sum()), "model": int((1 - own).sum())}
    return Findings(result, case, reading, verified, question)


def _warnings(case: Case, reading: Reading, verdict: Verdict) -> Iterator[str]:
    data = case.data
    yield from cautions.about_leaks(reading.leaks)
    if not reading.crowd:
        yield from cautions.about_the_model(data, reading.evidence)
    if verdict.undetermined and reading.evidence.informative:
        yield cautions.UNDETERMINED
    yield from cautions.about_the_classes(data)
    yield from cautions.about_repeats(data, case.duplicates)
    yield from (*data.source.notes, *reading.warnings, *verdict.warnings)


def _label_table(
    data: Dataset, evidence: Evidence, verdict: Verdict, verified: Verified, conflict: np.ndarray
) -> pd.DataFrame:
    """A row for each row of the data, most suspect first."""
    checked = np.zeros(len(data.y), int)
    checked[verified.rows] = 1
    table = pd.DataFrame(
        {
            "id": data.ids,
            "given_label": data.decode(data.y),
            "suggested_label": data.decode(verdict.suggested),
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


def _random_sample(data: Dataset, seed: int) -> np.ndarray:
    """Labelled rows in random order, so that any first part of them is a random sample too."""
    known = np.flatnonzero(data.y != UNLABELLED)
    return known[shuffled(seed, Stream.SAMPLE, len(known))[:SAMPLE_ROWS]]


def _deciding_rows(table: pd.DataFrame, verdict: Verdict) -> np.ndarray:
    """Rows that are mostly wrong if the upper bound holds, and mostly right if the lower does."""
    judged = table[table["p_wrong"].notna() & (table["verified"] + table["skipped"] == 0)]
    reach = min(max(round(verdict.interval[1] * len(judged) / 2), _DECIDING_ROWS), len(judged))
    places = np.linspace(0, reach - 1, min(_DECIDING_ROWS, reach) * verdict.undetermined)
    return judged.index[places.round().astype(int)].to_numpy(int)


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
    pairs = rows[rows["flagged"] & (rows["suggested"] >= 0)].groupby(["given", "suggested"]).size()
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
        "undetermined": verdict.undetermined,
        "verdict": verdict.sentence,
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
        "columns": [column.in_words() for column in data.columns],
    }
