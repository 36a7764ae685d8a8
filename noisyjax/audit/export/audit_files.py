"""The files of an audit: its tables, its summary and its page."""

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
    SAMPLE,
    SKIPPED,
    SUMMARY,
    TO_SETTLE,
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

_MOST_SUSPECTS = 100
_MOST_OTHERS = 40


def write_audit(found: Findings, folder: AuditFolder) -> None:
    """The tables, the summary and the page."""
    folder.keep(found.verified, found.case)
    result, skipped = found.result, found.case.data.source.skipped
    tables = {LABELS: result.labels, SAMPLE: result.to_verify}
    if skipped:
        tables[SKIPPED] = pd.DataFrame(skipped, columns=["id", "reason"])
    if len(result.to_settle):
        tables[TO_SETTLE] = result.to_settle
    if found.reading.crowd and result.annotators is not None:
        tables[ANNOTATORS] = result.annotators
        tables[CONFUSIONS] = confusion_table(found.reading.crowd, found.case.data)
    with folder.outputs.together(outdating=[SKIPPED, TO_SETTLE]) as stage:
        for name, table in tables.items():
            write_csv(stage / name, table)
        write_json(stage / SUMMARY, schemas.SUMMARY, result.summary)
        _write_report(stage / REPORT, found, folder)


def _write_report(path: Path, found: Findings, folder: AuditFolder) -> None:
    result, data, table = found.result, found.case.data, found.result.labels
    needy = table.iloc[:0]
    if found.reading.crowd:
        needy = table[table["verified"] == 0].nlargest(_MOST_OTHERS, "needs_vote")

    def where(column: str, order: np.ndarray) -> pd.DataFrame:
        rows = table[table[column] == 1]
        return rows.sort_index(key=lambda rows: order[rows], kind="stable").head(_MOST_OTHERS)

    top = found.reading.evidence.top_two
    certainty = np.asarray(top.probabilities)[:, 0] if top else np.zeros(len(table))
    unchecked = table[(table["verified"] == 0) & table["p_wrong"].notna()]
    count = min(max(unchecked["flagged"].sum(), 10), _MOST_SUSPECTS)
    write_page(
        path,
        TEMPLATE,
        MODULES,
        summary=result.summary,
        setup=folder.config["setup"],
        encoding=data.source.encoding,
        text_encoding=data.source.text_encoding,
        config_text=json.dumps(folder.config, indent=2, ensure_ascii=False),
        out_flag=f"--out={shlex.quote(str(folder.path))}",
        has_files=data.source.has_files,
        review=review_data(found),
        spot_checks=len(result.to_settle),
        annotators=result.annotators,
        needy=_cards(found, needy),
        suspects=_cards(found, unchecked.head(count)),
        ambiguous=_cards(found, where("ambiguous", certainty)),
        conflicting=_cards(found, where("conflict", found.case.duplicates.groups)),
        outliers=_cards(found, where("outlier", -found.case.duplicates.remoteness)),
        crossing=_crossing(found),
    )


def _cards(found: Findings, rows: pd.DataFrame) -> list[dict[Any, Any]]:
    cards = rows.astype(object).fillna("").to_dict("records")
    top, data = found.reading.evidence.top_two, found.case.data
    _, views = row_views(found, rows.index.to_numpy())
    for card, row, view in zip(cards, rows.index, views, strict=True):
        if top:
            names = data.names(np.asarray(top.classes[row]))
            card["top_two"] = list(zip(names, top.probabilities[row], strict=True))
        elif data.tags:
            card |= {key: card[key] or NO_TAGS_CELL for key in ("given_label", "suggested_label")}
        elif data.number_form:
            card |= _in_form(card, data.number_form)
        card |= {"picture": view.get("picture"), "text": view.get("text")}
    return cards


def _in_form(card: dict[Any, Any], form: NumberForm) -> dict[str, str]:
    """A row's numbers as the data's own column writes them."""
    low, high = (form.write(f"{card[key]:.4g}") for key in ("expected_low", "expected_high"))
    labels = {
        key: form.write(str(card[key]))
        for key in ("given_label", "suggested_label")
        if card[key] != ""
    }
    if card["predicted"]:
        labels["suggested_label"] = f"predicted: {labels['suggested_label']}"
    return labels | {"expected": f"{low} to {high}"}


def _crossing(found: Findings) -> list[dict[Any, Any]]:
    """Training rows that have a copy in the test split, each with a picture of that."""
    twins = found.case.duplicates.test_twin
    if not (rows := np.flatnonzero(twins >= 0)[: _MOST_OTHERS // 2].tolist()):
        return []
    shown = pictures(
        originals(found.case.data, test=True), twins[rows], found.case.data.source.grey_levels
    )
    cards = _cards(found, found.result.labels.loc[rows])
    return [card | {"twin": shown.get(twins[row])} for card, row in zip(cards, rows, strict=True)]
