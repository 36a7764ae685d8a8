"""From the evidence to an audit's tables, figures and warnings."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from noisyjax.audit import cautions
from noisyjax.audit.audit_result import AuditResult, AuditSummary, IntervalKind
from noisyjax.audit.beliefs.duplicates import Duplicates
from noisyjax.audit.beliefs.leaks import grouping
from noisyjax.audit.case import Case, Reading
from noisyjax.audit.crowd_tables import annotator_table, consensus_columns
from noisyjax.audit.headline import headline
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.tasks import Task
from noisyjax.review.fingerprints import FINGERPRINT
from noisyjax.review.question import MADE_FOR
from noisyjax.review.standing import draw_orders, weigh_review
from noisyjax.review.verified import NO_CLASS_CELL, Verified
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import SAMPLE_ROWS, Review, widest_margin
from noisyjax.scoring.verdict import Verdict, change_pairs, decide

_MOST_CONFUSIONS = 10


class Findings(NamedTuple):
    """A result, and all that led to it."""

    result: AuditResult
    case: Case
    reading: Reading
    verified: Verified
    review: Review


def conclude(case: Case, reading: Reading, verified: Verified, seed: int) -> Findings:
    """Decides on each row, and gathers the tables, the figures and all warnings."""
    data, duplicates, evidence, crowd = case.data, case.duplicates, reading.evidence, reading.crowd
    review = weigh_review(data, evidence, verified, draw_orders(case, seed))
    verdict = decide(data, evidence, review)
    certainty = verdict.certainty
    conflict = duplicates.conflicts(data.y)
    table = _label_table(data, evidence, verdict, verified, conflict)
    table = table.assign(**_copies(data, duplicates))
    table["skipped"] = review.checks.skipped.astype(int)
    table["sure"] = certainty.sure.astype(int)
    table = table.assign(**evidence.columns)
    if evidence.predicted is not None:
        is_suggested = (verdict.flagged | (data.y == UNLABELLED)) & ~review.checks.decided
        table["predicted"] = (evidence.predicted & is_suggested).astype(int)
    if crowd:
        table["consensus_label"] = table["suggested_label"]
        table = table.assign(**consensus_columns(crowd, evidence, verdict))
        table.loc[verified.rows, ["confidence", "needs_vote"]] = 1.0, 0.0
    table = table.iloc[verdict.order]
    index = None if data.source.index is None else data.source.index[data.origin]
    if index is not None and not index.equals(pd.RangeIndex(len(index))):
        table["index"] = index.to_flat_index()[table.index]
    summary = _summarise(data, evidence, verdict, review) | {
        "left_for_review": int(np.sum(verdict.flagged & ~review.checks.seen & ~certainty.sure)),
        "spot_checks_cover": certainty.covered,
        "verified_rows": len(verified.rows),
        "conflicting_rows": int(conflict.sum()),
        "duplicate_rows": int(np.sum(np.bincount(duplicates.groups)[duplicates.groups] > 1)),
        "rows_in_test": int(np.sum(duplicates.test_twin >= 0)),
        "outliers": int(duplicates.outlier.sum()),
        "skipped": [{"id": id_, "reason": reason} for id_, reason in data.source.skipped],
        "leaking_columns": [leak.name for leak in reading.leaks],
        "grouped_by": data.options.get("group_column") or grouping(reading.leaks),
        "warnings": [*_warnings(case, reading, verdict), *review.warnings, *verified.warnings],
    }
    targets = data.source.targets

    def to_fill_in(rows: np.ndarray, sample: str) -> pd.DataFrame:
        blank = {"id": data.ids[rows], "label": None, "sample": sample}
        marks = {FINGERPRINT: case.fingerprints[rows], MADE_FOR: str(case.question)}
        return pd.DataFrame(blank | marks, index=rows)

    result = AuditResult(
        table,
        cast(AuditSummary, summary),
        to_fill_in(review.orders.sample[:SAMPLE_ROWS], "random"),
        None,
        to_fill_in(certainty.spot_checks, "chosen"),
        annotator_table(crowd, data) if crowd else None,
        index,
        targets=targets
        and targets._replace(cells=targets.cells.loc[data.origin].reset_index(drop=True)),
    )
    own = result.changes()["verified"]
    summary["changes"] = {"yours": int(own.sum()), "model": int((1 - own).sum())}
    return Findings(result, case, reading, verified, review)


def _warnings(case: Case, reading: Reading, verdict: Verdict) -> Iterator[str]:
    data = case.data
    yield from cautions.about_leaks(reading.leaks)
    if not reading.crowd:
        yield from cautions.about_the_model(data, reading.evidence, verdict.doubted)
    yield from cautions.about_spot_checks(verdict.certainty.failures)
    if data.has_classes:
        yield from cautions.about_the_classes(data)
    yield from cautions.about_repeats(data, case.duplicates)
    yield from (*data.source.notes, *reading.warnings)


def _label_table(
    data: Dataset, evidence: Evidence, verdict: Verdict, verified: Verified, conflict: np.ndarray
) -> pd.DataFrame:
    """The first columns of `labels.csv`, in the data's order."""
    checked = np.zeros(len(data.y), int)
    checked[verified.rows] = 1
    return pd.DataFrame(
        {
            "id": data.ids,
            "given_label": _shown(data, data.names(data.y)),
            "suggested_label": _shown(data, verdict.suggested),
            "p_wrong": verdict.p_wrong,
            "flagged": verdict.flagged.astype(int),
            "ambiguous": evidence.top_two.ambiguous.astype(int) if evidence.top_two else 0,
            "conflict": conflict.astype(int),
            "verified": checked,
        }
    )


def _shown(data: Dataset, labels: np.ndarray) -> Any:
    """Classes in the type that they came in, tags as text, and numbers as floats."""
    if data.has_classes:
        return data.decode(data.codes(labels))
    return (
        labels
        if data.tags
        else np.where(labels == NO_CLASS_CELL, np.array(None), labels).astype(float)
    )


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


def _summarise(
    data: Dataset, evidence: Evidence, verdict: Verdict, review: Review
) -> dict[str, Any]:
    """The figures of `summary.json`, as plain values."""
    known = data.y != UNLABELLED
    rows = int(known.sum())
    sample = min(SAMPLE_ROWS, rows)
    return {
        "dataset": data.name,
        "task": data.task or Task.CLASSES,
        "label_column": data.source.label_column
        if data.columns
        else data.options.get("label_column"),
        "rows": len(data.y),
        "unlabelled_rows": len(data.y) - rows,
        "noise_rate": verdict.share,
        "noise_rate_interval": list(verdict.interval),
        "interval_kind": IntervalKind.CONFIDENCE if verdict.is_bounded else IntervalKind.UNBOUNDED,
        "random_verified_rows": int(np.sum(review.checks.random & review.checks.decided)),
        "flagged": int(verdict.flagged.sum()),
        "cut": verdict.cut,
        "ambiguous": int(evidence.top_two.ambiguous.sum()) if evidence.top_two else 0,
        "informative": evidence.informative,
        "undetermined": not verdict.is_bounded,
        "verdict": headline(verdict, review.checks, known, evidence.informative),
        "model_agreement": float(evidence.agrees[known].mean()),
        "sample_rows": sample,
        "sample_margin": widest_margin(rows, sample),
        "classes": _by_class(data, verdict),
        "confusions": _confusions(data, verdict),
        "columns": [column.in_words() for column in data.columns],
    }


def _by_class(data: Dataset, verdict: Verdict) -> list[dict[str, Any]]:
    """The figures of the rows that carry each class, or each tag."""
    if data.task == Task.NUMBER:
        return []
    rows = np.flatnonzero(data.y != UNLABELLED)
    places, names = data.y[rows], np.array(data.tags or data.classes)
    if data.tags:
        which, places = np.nonzero(data.target_table[places])
        rows = rows[which]
    table = pd.DataFrame({"p_wrong": verdict.p_wrong[rows], "flagged": verdict.flagged[rows]})
    found = table.groupby(places).agg(
        rows=("flagged", "size"), flagged=("flagged", "sum"), noise_rate=("p_wrong", "mean")
    )
    found = found.fillna(0.0).set_axis(names[found.index])  # A class of one row has no p_wrong.
    return found.reset_index(names="class").to_dict("records")


def _confusions(data: Dataset, verdict: Verdict) -> list[dict[str, Any]]:
    """The commonest changes that the flags suggest. For tags, only the part that changes."""
    rows = verdict.flagged & (verdict.suggested != NO_CLASS_CELL) & (data.task != Task.NUMBER)
    pairs = change_pairs(data, verdict.suggested, rows)
    commonest = collections.Counter(sorted(pairs)).most_common(_MOST_CONFUSIONS)
    return [{"given": old, "suggested": new, "rows": count} for (old, new), count in commonest]
