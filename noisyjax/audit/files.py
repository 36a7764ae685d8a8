"""The files of an audit: its tables, its summary and its page."""

import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit.corrected import corrected_table, write_copy
from noisyjax.audit.findings import Findings
from noisyjax.audit.folder import (
    ANNOTATORS,
    CHANGES,
    CONFUSIONS,
    COPIES,
    CORRECTED,
    DECIDING,
    LABELS,
    REPORT,
    SAMPLE,
    SKIPPED,
    SUMMARY,
    AuditFolder,
)
from noisyjax.audit.result import Corrections
from noisyjax.audit.review import MODULES, review_data, row_views
from noisyjax.data.dataset import originals
from noisyjax.data.spreadsheet import write_csv
from noisyjax.report.pages import write_page
from noisyjax.report.pictures import pictures
from noisyjax.storage import formats
from noisyjax.storage.archive import write_json

_MOST_SUSPECTS = 100
_MOST_OTHERS = 40


def write_audit(found: Findings, folder: AuditFolder) -> None:
    """The tables, the summary and the page."""
    result, skipped = found.result, found.data.source.skipped
    tables = {LABELS: result.labels, SAMPLE: result.to_verify}
    if skipped:
        tables[SKIPPED] = pd.DataFrame(skipped, columns=["id", "reason"])
    if len(result.to_settle):
        tables[DECIDING] = result.to_settle
    if found.crowd and result.annotators is not None:
        tables[ANNOTATORS] = result.annotators
        tables[CONFUSIONS] = found.crowd.confusions(found.data.classes)
    with folder.outputs.together(outdating=[SKIPPED, DECIDING]) as stage:
        for name, table in tables.items():
            write_csv(stage / name, table)
        write_json(stage / SUMMARY, formats.SUMMARY, result.summary)
        _write_report(stage / REPORT, found, folder)


def _write_report(path: Path, found: Findings, folder: AuditFolder) -> None:
    result, data, table = found.result, found.data, found.result.labels
    needy = table.iloc[:0]
    if found.crowd:
        needy = table[table["verified"] == 0].nlargest(_MOST_OTHERS, "needs_vote")

    def where(column: str, order: np.ndarray) -> pd.DataFrame:
        rows = table[table[column] == 1]
        return rows.sort_index(key=lambda rows: order[rows], kind="stable").head(_MOST_OTHERS)

    certainty = np.asarray(found.evidence.top_two.probabilities)[:, 0]
    unchecked = table[(table["verified"] == 0) & table["p_wrong"].notna()]
    count = min(max(unchecked["flagged"].sum(), 10), _MOST_SUSPECTS)
    write_page(
        path,
        "audit.html",
        MODULES,
        summary=result.summary,
        setup=folder.config["setup"],
        encoding=data.source.encoding,
        text_encoding=data.source.text_encoding,
        config_text=json.dumps(folder.config, indent=2, ensure_ascii=False),
        out_flag=f"--out={shlex.quote(str(folder.path))}",
        has_files=data.source.has_files,
        review=review_data(found),
        deciding=len(result.to_settle),
        annotators=result.annotators,
        needy=_cards(found, needy),
        suspects=_cards(found, unchecked.head(count)),
        ambiguous=_cards(found, where("ambiguous", certainty)),
        conflicting=_cards(found, where("conflict", found.duplicates.groups)),
        outliers=_cards(found, where("outlier", -found.duplicates.remoteness)),
        crossing=_crossing(found),
    )


def write_corrected(found: Findings, folder: AuditFolder, corrections: Corrections) -> None:
    """The data under its new labels, in two forms, and the list of the changes."""
    corrected = found.result.corrected(corrections)
    with folder.outputs.together() as stage:
        write_csv(stage / CORRECTED, corrected_table(found.data, corrected), digits=None)
        write_copy(stage / COPIES, found.data, corrected)
        write_csv(stage / CHANGES, found.result.changes(corrections))


def _cards(found: Findings, rows: pd.DataFrame) -> list[dict[Any, Any]]:
    cards = rows.astype(object).fillna("").to_dict("records")
    classes, probabilities, _ = found.evidence.top_two
    _, views = row_views(found, rows.index.to_numpy())
    for card, row, view in zip(cards, rows.index, views, strict=True):
        names = [found.data.classes[k] for k in classes[row]]
        card["top_two"] = list(zip(names, probabilities[row], strict=True))
        card |= {"picture": view.get("picture"), "text": view.get("text")}
    return cards


def _crossing(found: Findings) -> list[dict[Any, Any]]:
    """Training rows that have a copy in the test split, each with a picture of that."""
    twins = found.duplicates.test_twin
    if not (rows := np.flatnonzero(twins >= 0)[: _MOST_OTHERS // 2].tolist()):
        return []
    shown = pictures(originals(found.data, test=True), twins[rows], found.data.source.grey_levels)
    cards = _cards(found, found.result.labels.loc[rows])
    return [card | {"twin": shown.get(twins[row])} for card, row in zip(cards, rows, strict=True)]
