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
    SUMMARY,
    TO_SETTLE,
    TO_VERIFY,
    AuditFolder,
)
from noisyjax.audit.crowd_tables import confusion_table
from noisyjax.audit.findings import Findings
from noisyjax.data.dataset import originals
from noisyjax.data.images.thumbnails import pictures
from noisyjax.data.labels.number_form import NumberForm
from noisyjax.pages.render import write_page
from noisyjax.review.page_data import MODULES, TEMPLATE, review_data, row_views
from noisyjax.review.verified import NO_TAGS_CELL
from noisyjax.storage import schemas
from noisyjax.storage.archive import write_json
from noisyjax.storage.spreadsheet import write_csv

# How many rows the page's lists show.
_MIN_SUSPECTS = 10
_MAX_SUSPECTS = 100
_MAX_IN_OTHER_LISTS = 40

Card = dict[Any, Any]  # A row of labels.csv, with what else the page's template shows of it.


def write_audit(findings: Findings, folder: AuditFolder) -> None:
    """Stores the verified rows, and then writes the tables, the summary and the page together."""
    folder.keep_verified(findings.verified, findings.case)
    tables = _tables(findings)
    with folder.outputs.together(outdating=[SKIPPED, TO_SETTLE]) as stage:
        for name, table in tables.items():
            write_csv(stage / name, table)
        write_json(stage / SUMMARY, schemas.SUMMARY, findings.result.summary)
        _write_report(stage / REPORT, findings, folder)


def _tables(findings: Findings) -> dict[str, pd.DataFrame]:
    """Returns the tables that this audit has, by their file names."""
    result = findings.result
    data = findings.case.data
    tables = {LABELS: result.labels, TO_VERIFY: result.to_verify}
    if data.source.skipped:
        tables[SKIPPED] = pd.DataFrame(data.source.skipped, columns=["id", "reason"])
    if len(result.to_settle):
        tables[TO_SETTLE] = result.to_settle
    if findings.reading.crowd and result.annotators is not None:
        tables[ANNOTATORS] = result.annotators
        tables[CONFUSIONS] = confusion_table(findings.reading.crowd, data)
    return tables


def _write_report(path: Path, findings: Findings, folder: AuditFolder) -> None:
    result = findings.result
    source = findings.case.data.source
    duplicates = findings.case.duplicates
    table = result.labels
    top_two = findings.reading.evidence.top_two
    top_probability = np.asarray(top_two.probabilities)[:, 0] if top_two else np.zeros(len(table))
    write_page(
        path,
        TEMPLATE,
        MODULES,
        summary=result.summary,
        setup=folder.config["setup"],
        encoding=source.encoding,
        text_encoding=source.text_encoding,
        config_text=json.dumps(folder.config, indent=2, ensure_ascii=False),
        out_flag=f"--out={shlex.quote(str(folder.path))}",
        has_files=source.has_files,
        review=review_data(findings),
        spot_checks=len(result.to_settle),
        annotators=result.annotators,
        needing_votes=_cards(findings, _rows_needing_votes(findings)),
        suspects=_cards(findings, _top_suspects(table)),
        ambiguous=_cards(findings, _marked_rows(table, "ambiguous", sort_by=top_probability)),
        conflicting=_cards(findings, _marked_rows(table, "conflict", sort_by=duplicates.groups)),
        outliers=_cards(findings, _marked_rows(table, "outlier", sort_by=-duplicates.remoteness)),
        also_in_test=_cards_with_test_copies(findings),
    )


def _rows_needing_votes(findings: Findings) -> pd.DataFrame:
    """Returns the unverified rows about which one more vote would tell most."""
    table = findings.result.labels
    if not findings.reading.crowd:
        return table.head(0)
    return table[table["verified"] == 0].nlargest(_MAX_IN_OTHER_LISTS, "needs_vote")


def _top_suspects(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the first unverified rows of labels.csv, about as many as are flagged."""
    unchecked = table[(table["verified"] == 0) & table["p_wrong"].notna()]
    return unchecked.head(np.clip(unchecked["flagged"].sum(), _MIN_SUSPECTS, _MAX_SUSPECTS))


def _marked_rows(table: pd.DataFrame, column: str, sort_by: np.ndarray) -> pd.DataFrame:
    """Returns the first rows with a 1 in this column. `sort_by` is [N], in the data's order."""
    marked = table[table[column] == 1]
    order = np.argsort(sort_by[marked.index], kind="stable")
    return marked.iloc[order[:_MAX_IN_OTHER_LISTS]]


def _cards(findings: Findings, rows: pd.DataFrame) -> list[Card]:
    """Returns a card for each of these rows of labels.csv. A missing value is empty text."""
    data = findings.case.data
    top_two = findings.reading.evidence.top_two
    cards = rows.astype(object).fillna("").to_dict("records")
    _, views = row_views(findings, rows.index.to_numpy())
    for card, row, view in zip(cards, rows.index, views, strict=True):
        card["picture"] = view.get("picture")
        card["text"] = view.get("text")
        if top_two:
            names = data.names(np.asarray(top_two.classes[row]))
            card["top_two"] = list(zip(names, top_two.probabilities[row], strict=True))
        elif data.tags:
            card["given_label"] = card["given_label"] or NO_TAGS_CELL
            card["suggested_label"] = card["suggested_label"] or NO_TAGS_CELL
        elif data.number_form:
            card.update(_numbers_in_form(card, data.number_form))
    return cards


def _numbers_in_form(card: Card, form: NumberForm) -> dict[str, str]:
    """Returns a card's numbers as the data's own column writes them."""
    low = form.write(f"{card['expected_low']:.4g}")
    high = form.write(f"{card['expected_high']:.4g}")
    written = {"expected": f"{low} to {high}"}
    for key in ("given_label", "suggested_label"):
        if card[key] != "":
            written[key] = form.write(str(card[key]))
    if card["predicted"]:
        written["suggested_label"] = f"predicted: {written['suggested_label']}"
    return written


def _cards_with_test_copies(findings: Findings) -> list[Card]:
    """Returns training rows that have a copy in the test split, each with that copy's picture."""
    data = findings.case.data
    test_row_of = findings.case.duplicates.test_twin  # [N], or -1 where there is no copy.
    rows = np.flatnonzero(test_row_of >= 0)[: _MAX_IN_OTHER_LISTS // 2]  # Each has two pictures.
    if len(rows) == 0:
        return []
    test_rows = test_row_of[rows]
    test_pictures = pictures(originals(data, test=True), test_rows, data.source.grey_levels)
    cards = _cards(findings, findings.result.labels.loc[rows])
    for card, test_row in zip(cards, test_rows, strict=True):
        card["twin"] = test_pictures.get(test_row)
    return cards
