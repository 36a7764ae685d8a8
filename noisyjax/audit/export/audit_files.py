"""Writing the files that every audit has: its tables, its summary and its page."""

import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit.audit_folder import (
    ANNOTATORS,
    CONFUSIONS,
    LABELS,
    REPORT,
    SKIPPED,
    SOURCES,
    SUMMARY,
    TO_SETTLE,
    TO_VERIFY,
    AuditFolder,
)
from noisyjax.audit.audit_result import AuditResult
from noisyjax.audit.findings import Findings
from noisyjax.audit.votes import confusion_table
from noisyjax.data.dataset import originals
from noisyjax.data.images.thumbnails import pictures
from noisyjax.pages.render import write_page
from noisyjax.review.page_data import MODULES, TEMPLATE, PageInputs, review_data, row_views
from noisyjax.storage import schemas
from noisyjax.storage.archive import write_json
from noisyjax.storage.spreadsheet import write_csv

# How many rows the page's lists show.
_MIN_SUSPECTS = 10
_MAX_SUSPECTS = 100
_MAX_IN_OTHER_LISTS = 40

Card = dict[Any, Any]  # A row of labels.csv, with what else the page's template shows of it.


def write_audit(result: AuditResult, findings: Findings, folder: AuditFolder) -> None:
    """Stores the verified rows, and then writes the tables, the summary and the page together."""
    folder.keep_verified(findings.verified, findings.audited.reviewed)
    tables = _tables(result, findings)
    with folder.outputs.together(outdating=[SKIPPED, SOURCES, TO_SETTLE]) as stage:
        for name, table in tables.items():
            write_csv(stage / name, table)
        write_json(stage / SUMMARY, schemas.SUMMARY, result.summary)
        _write_report(stage / REPORT, result, findings, folder)


def _tables(result: AuditResult, findings: Findings) -> dict[str, pd.DataFrame]:
    """Returns the tables that this audit has, by their file names."""
    data = findings.audited.data
    tables = {LABELS: result.labels, TO_VERIFY: result.to_verify}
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


def _write_report(path: Path, result: AuditResult, findings: Findings, folder: AuditFolder) -> None:
    source = findings.audited.data.source
    duplicates = findings.audited.duplicates
    table = result.labels
    top_two = findings.scores.evidence.top_two
    top_probability = np.zeros(len(table))
    if top_two:
        top_probability = np.asarray(top_two.probabilities)[:, 0]
    write_page(
        path,
        TEMPLATE,
        MODULES,
        summary=result.summary,
        task=result.task,
        has_top_two=top_two is not None,
        setup=folder.config["setup"],
        encoding=source.image_encoding,
        text_encoding=source.text_encoding,
        config_text=json.dumps(folder.config, indent=2, ensure_ascii=False),
        out_flag=f"--out={shlex.quote(str(folder.path))}",
        has_files=source.has_files,
        review=review_data(_page_inputs(result, findings)),
        spot_checks=len(result.to_settle),
        annotators=result.annotators,
        sources=result.sources,
        needing_votes=_cards(findings, _rows_needing_votes(table)),
        suspects=_cards(findings, _top_suspects(table)),
        ambiguous=_cards(findings, _marked_rows(table, "ambiguous", sort_by=top_probability)),
        conflicting=_cards(findings, _marked_rows(table, "conflict", sort_by=duplicates.groups)),
        outliers=_cards(findings, _marked_rows(table, "outlier", sort_by=-duplicates.remoteness)),
        also_in_test=_cards_with_test_copies(findings, table),
    )


def _page_inputs(result: AuditResult, findings: Findings) -> PageInputs:
    # Spot checks are offered only if they could make further suggestions safe to apply unseen.
    saves_work = result.summary["spot_checks_cover"] > 0
    return PageInputs(
        reviewed=findings.audited.reviewed,
        table=result.labels,
        evidence=findings.scores.evidence,
        copies=findings.audited.duplicates.groups,
        verified=findings.verified,
        checks=findings.review.checks,
        random_sample=result.to_verify.index.to_numpy(),
        spot_checks=result.to_settle.index.tolist() if saves_work else [],
    )


def _rows_needing_votes(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the unverified rows about which one more vote would tell most."""
    if "needs_vote" not in table:
        return table.head(0)
    unchecked = table[table["verified"] == 0]
    return unchecked.nlargest(_MAX_IN_OTHER_LISTS, "needs_vote")


def _top_suspects(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the first unverified rows of labels.csv, about as many as are flagged."""
    unchecked = table[(table["verified"] == 0) & table["p_wrong"].notna()]
    flagged_count = unchecked["flagged"].sum()
    return unchecked.head(np.clip(flagged_count, _MIN_SUSPECTS, _MAX_SUSPECTS))


def _marked_rows(table: pd.DataFrame, column: str, sort_by: np.ndarray) -> pd.DataFrame:
    """Returns the first rows with a 1 in this column. `sort_by` is [N], in the data's order."""
    marked = table[table[column] == 1]
    order = np.argsort(sort_by[marked.index], kind="stable")
    return marked.iloc[order[:_MAX_IN_OTHER_LISTS]]


def _cards(findings: Findings, rows: pd.DataFrame) -> list[Card]:
    """Returns a card for each of these rows of labels.csv. A missing value is empty text."""
    data = findings.audited.data
    top_two = findings.scores.evidence.top_two
    cards = rows.astype(object).fillna("").to_dict("records")
    _, views = row_views(data, rows.index.to_numpy())
    for card, row, view in zip(cards, rows.index, views, strict=True):
        card["picture"] = view.get("picture")
        card["text"] = view.get("text")
        if top_two:
            names = data.names(np.asarray(top_two.classes[row]))
            card["top_two"] = list(zip(names, top_two.probabilities[row], strict=True))
        card.update(data.task.show_row(card))
    return cards


def _cards_with_test_copies(findings: Findings, table: pd.DataFrame) -> list[Card]:
    """Returns training rows that have a copy in the test split, each with that copy's picture."""
    data = findings.audited.data
    test_row_of = findings.audited.duplicates.test_twin  # [N], or -1 where there is no copy.
    most_cards = _MAX_IN_OTHER_LISTS // 2  # Each has two pictures.
    rows = np.flatnonzero(test_row_of >= 0)[:most_cards]
    if len(rows) == 0:
        return []
    test_rows = test_row_of[rows]
    test_pictures = pictures(originals(data, test=True), test_rows, data.source.images.grey_levels)
    cards = _cards(findings, table.loc[rows])
    for card, test_row in zip(cards, test_rows, strict=True):
        card["twin"] = test_pictures.get(test_row)
    return cards
