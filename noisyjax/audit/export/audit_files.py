"""Writing the files that every audit has: its tables, its summary and its page."""

import dataclasses

import pandas as pd

from noisyjax.audit.audit_folder import (
    ANNOTATORS,
    CONFUSIONS,
    LABELS,
    NEXT_ROWS,
    REPORT,
    SKIPPED,
    SOURCES,
    SUMMARY,
    TO_SETTLE,
    TO_VERIFY,
    AuditFolder,
)
from noisyjax.audit.audit_result import AuditResult
from noisyjax.audit.export.report import write_report
from noisyjax.audit.reviewing import Findings
from noisyjax.audit.votes import confusion_table
from noisyjax.data.dataset import Dataset
from noisyjax.review.cards import examples_as_text
from noisyjax.storage import schemas
from noisyjax.storage.archive import write_json
from noisyjax.storage.spreadsheet import write_csv
from noisyjax.tasks.base import NO_TAGS_CELL

_NEXT_ROWS_IN_FILE = 500


def write_audit(result: AuditResult, findings: Findings, folder: AuditFolder) -> None:
    """Writes the tables, the summary and the page together, and then records the data's version."""
    tables = _tables(result, findings)
    # If this audit lacks one of these tables, an earlier audit's unedited file of it is removed.
    optional_tables = [SKIPPED, SOURCES, TO_SETTLE]
    with folder.outputs.together(outdating=optional_tables) as stage:
        for name, table in tables.items():
            write_csv(stage / name, table)
        write_json(stage / SUMMARY, schemas.SUMMARY, result.summary)
        write_report(stage / REPORT, result, findings, folder)
    folder.keep_version(findings.decisions.suggested)


def _tables(result: AuditResult, findings: Findings) -> dict[str, pd.DataFrame]:
    """Returns the tables that this audit has, by their file names."""
    data = findings.audited.data
    tables = {
        LABELS: result.labels,
        NEXT_ROWS: _next_rows_with_content(result, data),
        TO_VERIFY: result.to_verify,
    }
    if data.source.images.skipped:
        tables[SKIPPED] = pd.DataFrame(data.source.images.skipped, columns=["id", "reason"])
    if len(result.to_settle):
        tables[TO_SETTLE] = result.to_settle
    if result.sources is not None:
        tables[SOURCES] = result.sources
    if result.annotators is not None:
        tables[ANNOTATORS] = result.annotators
    if findings.scores.crowd is not None and findings.audited.votes is not None:
        tables[CONFUSIONS] = confusion_table(findings.scores.crowd, findings.audited.votes)
    return tables


def _next_rows_with_content(result: AuditResult, data: Dataset) -> pd.DataFrame:
    """Returns the queue's next rows, with what a person needs to judge them in a spreadsheet."""
    table = result.next_rows(_NEXT_ROWS_IN_FILE)
    given_labels = result.labels["given_label"].loc[table.index]
    written_labels = given_labels.dropna().map(data.task.show)
    written_labels = written_labels.replace("", NO_TAGS_CELL)  # An empty cell would mean no label.
    examples = examples_as_text(data, table.index.to_numpy())
    table.insert(1, "example", examples)  # Right after the id.
    table.insert(2, "given_label", written_labels)
    return table


def with_files(result: AuditResult, folder: AuditFolder) -> AuditResult:
    """Returns the result with the places of its files, and any warnings from writing them."""
    summary = result.summary.copy()
    summary["warnings"] = [*summary["warnings"], *folder.outputs.warnings]
    return dataclasses.replace(
        result, summary=summary, folder=folder.path, files=folder.outputs.places
    )
