"""From the results of the audit's steps to the tables and the summary that a user gets."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit import cautions
from noisyjax.audit.audit_result import AuditResult, AuditSummary, IntervalKind, NewRows, QueueState
from noisyjax.audit.duplicates import Duplicates
from noisyjax.audit.predicting.leaks import grouping_leak
from noisyjax.audit.progress import measure_progress, model_accuracy
from noisyjax.audit.reviewing import Findings
from noisyjax.audit.sources import Gathering, count_changes, find_gathering, source_table
from noisyjax.audit.steps import Decisions
from noisyjax.audit.votes import annotator_table, consensus_columns
from noisyjax.data.dataset import Dataset
from noisyjax.review.handout import Handout
from noisyjax.scoring.sampling import SAMPLE_ROWS, widest_margin
from noisyjax.scoring.verdict import Verdict

_MOST_CONFUSIONS = 10


def build_result(findings: Findings) -> AuditResult:
    """Returns the result as it is before any file is written."""
    audited = findings.audited
    data = audited.data
    verdict = findings.decisions.verdict

    table = _label_table(findings)
    index = data.source.rows.frame_index
    if index is not None:
        index = index[data.origin]  # The user's own index, of the audited rows.
        is_default_index = index.equals(pd.RangeIndex(len(index)))
        if not is_default_index:
            table["index"] = index.to_flat_index()

    annotators = None
    if findings.scores.crowd is not None and audited.votes is not None:
        annotators = annotator_table(findings.scores.crowd, audited.votes)
    sources = source_table(data, findings.scores.evidence, findings.decisions)
    random_rows = findings.review.orders.sample[:SAMPLE_ROWS]
    handout = Handout.of(audited.reviewed)
    result = AuditResult(
        labels=table.iloc[verdict.order],
        summary=_summary(findings, sources),
        to_verify=handout.table(random_rows, "random"),
        to_settle=handout.table(verdict.certainty.spot_checks, "chosen"),
        queue_state=QueueState(
            queue=findings.queue,
            is_seen=findings.review.checks.seen,
            is_new=findings.scored.is_new,
            handout=handout,
        ),
        annotators=annotators,
        sources=sources,
        index=index,
        task=data.task,
        written_labels=data.written_labels,
    )

    is_yours = result.changes()["verified"] == 1  # The changes that the user chose.
    summary = result.summary.copy()
    summary["changes"] = {"yours": int(is_yours.sum()), "model": int((~is_yours).sum())}
    return dataclasses.replace(result, summary=summary)


def _label_table(findings: Findings) -> pd.DataFrame:
    """Returns `labels.csv`, in the data's order."""
    data = findings.audited.data
    duplicates = findings.audited.duplicates
    evidence = findings.scores.evidence
    verdict = findings.decisions.verdict
    checks = findings.review.checks
    # With no test split no row has a twin there, and `data.ids` only gives the column its type.
    test_ids = data.ids if data.test_ids is None else data.test_ids
    columns = {
        "id": data.ids,
        "given_label": data.decode(data.y),
        "suggested_label": data.typed_labels(findings.decisions.suggested),
        "p_wrong": verdict.p_wrong,
        "flagged": verdict.flagged.astype(int),
        "ambiguous": 0 if evidence.top_two is None else evidence.top_two.ambiguous.astype(int),
        "conflict": duplicates.conflicts(data.y).astype(int),
        "verified": checks.decided.astype(int),
        "outlier": duplicates.outlier.astype(int),
        "duplicate_group": _ids_at(data.ids, _first_copy(duplicates)),
        "test_duplicate": _ids_at(test_ids, duplicates.test_twin),
        "skipped": checks.skipped.astype(int),
        "sure": verdict.certainty.sure.astype(int),
        **evidence.columns,
    }
    if findings.scored.is_new.any():
        columns["new"] = findings.scored.is_new.astype(int)
    second_flags = _flags_of_second_judgement(findings)
    if second_flags is not None:
        columns["second_judgement"] = second_flags.astype(int)
    labellers = data.source.rows.labellers
    if labellers is not None:
        columns["source"] = labellers.names[data.labels.source]
    if evidence.is_prediction is not None:  # Some suggestions are estimates, not exact repairs.
        has_suggestion = (verdict.flagged | ~data.labels.is_labelled) & ~checks.decided
        columns["predicted"] = (evidence.is_prediction & has_suggestion).astype(int)
    if findings.scores.crowd is not None:
        columns["consensus_label"] = columns["suggested_label"]
        columns |= consensus_columns(
            findings.scores.crowd, findings.learned, verdict, checks.decided
        )
    return pd.DataFrame(columns)


def _flags_of_second_judgement(findings: Findings) -> np.ndarray | None:
    """Returns [N] bool: the unchecked flags that rest on it alone, or None if there was none."""
    added_suspects = findings.scored.first_scores.added_suspects
    if added_suspects is None:
        return None
    return added_suspects & findings.decisions.verdict.flagged & ~findings.review.checks.decided


def _first_copy(duplicates: Duplicates) -> np.ndarray:
    """Returns [N]: the first row of each row's group of copies, or -1 if it has no copy."""
    _, first_row_of_group = np.unique(duplicates.groups, return_index=True)
    return np.where(duplicates.has_copy, first_row_of_group[duplicates.groups], -1)


def _ids_at(ids: np.ndarray, rows: np.ndarray) -> pd.Series:
    """Returns the ids of these rows, with a missing value for -1."""
    nullable_ids = pd.array(ids)
    return pd.Series(nullable_ids.take(rows, allow_fill=True))


def _summary(findings: Findings, sources: pd.DataFrame | None) -> AuditSummary:
    """Returns `summary.json` as plain values. Its `changes` follow from the finished result."""
    data = findings.audited.data
    duplicates = findings.audited.duplicates
    evidence = findings.scores.evidence
    verdict = findings.decisions.verdict
    checks = findings.review.checks
    is_labelled = data.labels.is_labelled
    labelled_rows = int(is_labelled.sum())
    sample_rows = min(SAMPLE_ROWS, labelled_rows)
    before_checks = findings.scored.first_scores.evidence
    if data.columns:  # The data is a table.
        label_column: object = data.source.labels.column
    else:
        label_column = data.options.get("label_column")
    is_left_for_review = verdict.flagged & ~checks.seen & ~verdict.certainty.sure
    # If the labels' sources are not given, a column in which the flags gather may hint at one.
    gathering = find_gathering(data, verdict.flagged) if sources is None else None
    poor_sources = [] if sources is None else sources.query("poor == 1")["source"].tolist()
    is_bounded = verdict.bounds.is_bounded
    progress = measure_progress(findings)
    return AuditSummary(
        dataset=data.name,
        task=data.task.name,
        label_column=label_column,
        rows=len(data.y),
        unlabelled_rows=len(data.y) - labelled_rows,
        noise_rate=verdict.share,
        noise_rate_interval=list(verdict.interval),
        interval_kind=IntervalKind.CONFIDENCE if is_bounded else IntervalKind.UNBOUNDED,
        random_verified_rows=cautions.random_checks(verdict, checks),
        fixed=progress.fixed,
        remaining=progress.remaining,
        remaining_interval=list(progress.remaining_interval),
        next_checks_find=progress.next_errors,
        progress=progress.in_words(),
        model_accuracy=model_accuracy(findings),
        new_rows=_new_rows(findings),
        flagged=int(verdict.flagged.sum()),
        cut=verdict.cut,
        ambiguous=0 if evidence.top_two is None else int(evidence.top_two.ambiguous.sum()),
        informative=evidence.informative,
        undetermined=not is_bounded,
        verdict=cautions.headline(verdict, checks, is_labelled, evidence.informative),
        model_agreement=float(before_checks.agrees[is_labelled].mean()),
        model_agreement_corrected=_agreement_with_corrections(findings),
        sample_rows=sample_rows,
        sample_margin=widest_margin(labelled_rows, sample_rows),
        classes=_figures_by_class(data, verdict),
        confusions=_confusions(data, findings.decisions),
        columns=[column.in_words() for column in data.columns],
        left_for_review=int(is_left_for_review.sum()),
        spot_checks_cover=verdict.certainty.covered,
        verified_rows=len(findings.verified.rows),
        conflicting_rows=int(duplicates.conflicts(data.y).sum()),
        duplicate_rows=int(duplicates.has_copy.sum()),
        rows_in_test=int(np.sum(duplicates.test_twin >= 0)),
        outliers=int(duplicates.outlier.sum()),
        skipped=[{"id": row_id, "reason": reason} for row_id, reason in data.source.images.skipped],
        leaking_columns=[leak.name for leak in findings.held_out.leaks],
        grouped_by=_grouping_column(findings),
        poor_sources=poor_sources,
        suspects_gather_in=None if gathering is None else gathering._asdict(),
        warnings=_warnings(findings, sources, gathering),
        changes={},
    )


def _new_rows(findings: Findings) -> NewRows | None:
    """Returns the figures of the rows that have been added, or None if there are none."""
    is_new = findings.scored.is_new
    if not is_new.any():
        return None
    progress = measure_progress(findings, only_new=True)
    expected_errors = findings.queue.p_wrong[is_new].sum()
    fewest_errors, most_errors = progress.fixed + np.array(progress.remaining_interval)
    errors = np.clip(expected_errors, fewest_errors, most_errors)
    return NewRows(
        rows=int(is_new.sum()),
        flagged=int(findings.decisions.verdict.flagged[is_new].sum()),
        noise_rate=float(errors / max(progress.rows, 1)),
        fixed=progress.fixed,
        remaining=progress.remaining,
        remaining_interval=list(progress.remaining_interval),
        progress=progress.in_words(),
    )


def _agreement_with_corrections(findings: Findings) -> float:
    """Returns how often the members agree with the labels, once the person's corrections are in."""
    data = findings.audited.data
    before_checks = findings.scored.first_scores.evidence
    agrees = np.array(before_checks.agrees)
    corrected_rows = np.flatnonzero(findings.review.checks.wrong)
    if len(corrected_rows):
        suggestions = data.task.names_of(before_checks.suggestion[corrected_rows])
        is_suggested = suggestions == findings.review.labels[corrected_rows]
        # A suggestion is the best label other than the old one. So it is the members' first choice
        # only where they disagreed with the old label.
        is_first_choice = ~agrees[corrected_rows]
        agrees[corrected_rows] = is_first_choice & is_suggested
    return float(agrees[data.labels.is_labelled].mean())


def _grouping_column(findings: Findings) -> str | None:
    """Returns the column by which rows were held out together: the user's, or a leaking one."""
    users_column = findings.audited.data.options.get("group_column")
    if users_column:
        return str(users_column)
    leak = grouping_leak(findings.held_out.leaks)
    return None if leak is None else leak.name


def _figures_by_class(data: Dataset, verdict: Verdict) -> list[dict[str, Any]]:
    """Returns the figures of the rows that carry each class, or each tag."""
    rows, outputs = data.task.memberships(data.y)  # Pairs of a row and a class or tag that it has.
    table = pd.DataFrame({"p_wrong": verdict.p_wrong[rows], "flagged": verdict.flagged[rows]})
    figures = table.groupby(outputs).agg(
        rows=("flagged", "size"), flagged=("flagged", "sum"), noise_rate=("p_wrong", "mean")
    )
    figures = figures.fillna(0.0)  # A class of one row has no p_wrong.
    figures.index = pd.Index([data.task.output_names[output] for output in figures.index])
    return figures.reset_index(names="class").to_dict("records")


def _confusions(data: Dataset, decisions: Decisions) -> list[dict[str, Any]]:
    """Returns the commonest changes that the flags suggest."""
    if data.task.repeating_labels(data.y) is None:  # Among numbers, hardly any change repeats.
        return []
    all_rows = np.arange(len(data.y))
    commonest = count_changes(data, decisions, all_rows).most_common(_MOST_CONFUSIONS)
    return [{"given": old, "suggested": new, "rows": count} for (old, new), count in commonest]


def _warnings(
    findings: Findings, sources: pd.DataFrame | None, gathering: Gathering | None
) -> list[str]:
    data = findings.audited.data
    verdict = findings.decisions.verdict
    warnings = cautions.about_leaks(findings.held_out.leaks)
    warnings += cautions.about_second_judgement(_flags_of_second_judgement(findings))
    warnings += cautions.about_sources(sources)
    warnings += cautions.about_gathering(gathering)
    if findings.audited.votes is None:  # With votes, a weak model only counts for less.
        warnings += cautions.about_the_model(
            data, findings.scores.evidence, verdict.doubted_classes
        )
    warnings += cautions.about_the_queue(verdict, findings.review.checks)
    warnings += cautions.about_spot_checks(verdict.certainty.failures)
    warnings += data.task.label_warnings(data.y)
    warnings += cautions.about_duplicates(data, findings.audited.duplicates)
    warnings += data.source.notes
    warnings += findings.scored.model_warnings
    warnings += findings.review.warnings
    warnings += findings.verified.warnings
    return warnings
