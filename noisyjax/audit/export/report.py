"""An audit's page: as the file `report.html`, and as the review's server sends it."""

import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit.audit_folder import AuditFolder
from noisyjax.audit.audit_result import AuditResult
from noisyjax.audit.progress import accuracy_in_words
from noisyjax.audit.reviewing import Findings
from noisyjax.data.dataset import originals
from noisyjax.data.images.thumbnails import pictures
from noisyjax.pages.render import render_page, write_page
from noisyjax.review.cards import row_views
from noisyjax.review.page_data import MODULES, TEMPLATE, PageInputs, common_data, file_data

# The file's queue reaches past the flagged rows, since it also has draws, and since some wrong
# labels lie just under the cut.
_QUEUED_PER_FLAG = 1.5
_MIN_QUEUED = 300
_MAX_QUEUED = 2000
# How many rows the page's lists show.
_MIN_SUSPECTS = 10
_MAX_SUSPECTS = 100
_MAX_IN_OTHER_LISTS = 40

Card = dict[Any, Any]  # A row of labels.csv, with what else the page's template shows of it.


def write_report(path: Path, result: AuditResult, findings: Findings, folder: AuditFolder) -> None:
    """Writes the page as one file, which holds the start of the queue."""
    is_seen = findings.review.checks.seen
    is_flagged_or_gap = findings.decisions.verdict.flagged.copy()
    is_flagged_or_gap[findings.queue.gaps] = True  # A gap has no label, or is alone in its class.
    wanted_length = _QUEUED_PER_FLAG * np.sum(is_flagged_or_gap & ~is_seen)
    queue_length = int(np.clip(wanted_length, _MIN_QUEUED, _MAX_QUEUED))
    queue = findings.queue.next_rows(queue_length, is_seen)
    inputs = _page_inputs(findings)
    review = common_data(inputs) | file_data(inputs, queue, findings.verified)
    values = _template_values(result, findings, folder)
    write_page(path, TEMPLATE, MODULES, review=review, **values)


def served_page(result: AuditResult, findings: Findings, folder: AuditFolder) -> str:
    """Returns the page that asks its server for the cards."""
    review = common_data(_page_inputs(findings)) | {"isServed": True}
    values = _template_values(result, findings, folder)
    return render_page(TEMPLATE, MODULES, review=review, is_served=True, **values)


def _page_inputs(findings: Findings) -> PageInputs:
    return PageInputs(
        reviewed=findings.audited.reviewed,
        cards=findings.scored.cards,
        evidence=findings.learned,
        flagged=findings.decisions.verdict.flagged,
        copies=findings.audited.duplicates.groups,
        has_new_rows=bool(findings.scored.is_new.any()),
    )


def _template_values(
    result: AuditResult, findings: Findings, folder: AuditFolder
) -> dict[str, Any]:
    """Returns the variables of the page's template, other than the review's data."""
    source = findings.audited.data.source
    duplicates = findings.audited.duplicates
    table = result.labels
    top_two = findings.scores.evidence.top_two
    if top_two:
        top_probability = np.asarray(top_two.probabilities)[:, 0]
    else:  # The model predicts no classes. Equal values leave the rows in the table's order.
        top_probability = np.zeros(len(table))
    # The least confident rows come first, copies stand together, and the most remote come first.
    ambiguous = _marked_rows(table, "ambiguous", sort_by=top_probability)
    conflicting = _marked_rows(table, "conflict", sort_by=duplicates.groups)
    outliers = _marked_rows(table, "outlier", sort_by=-duplicates.remoteness)
    return {
        "summary": result.summary,
        "accuracy": accuracy_in_words(result.summary["model_accuracy"]),
        "task": result.task,
        "has_top_two": top_two is not None,
        "setup": folder.config["setup"],
        "encoding": source.image_encoding,
        "text_encoding": source.text_encoding,
        "config_text": json.dumps(folder.config, indent=2, ensure_ascii=False),
        "folder": str(folder.path),
        "folder_word": shlex.quote(str(folder.path)),
        "is_on_disk": folder.version.is_on_disk,
        "annotators": result.annotators,
        "sources": result.sources,
        "needing_votes": _cards(findings, _rows_needing_votes(table)),
        "suspects": _cards(findings, _top_suspects(table)),
        "ambiguous": _cards(findings, ambiguous),
        "conflicting": _cards(findings, conflicting),
        "outliers": _cards(findings, outliers),
        "also_in_test": _cards_with_test_copies(findings, table),
    }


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
    views = row_views(data, rows.index.to_numpy())
    for card, row, view in zip(cards, rows.index, views, strict=True):
        card["picture"] = view.get("picture")
        card["text"] = view.get("text")
        if top_two:
            names = data.names(np.asarray(top_two.classes[row]))
            card["top_two"] = list(zip(names, top_two.probabilities[row], strict=True))
        reworded_cells = data.task.show_row(card)  # The task's own wording of the labels.
        card.update(reworded_cells)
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
