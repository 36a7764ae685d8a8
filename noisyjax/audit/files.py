"""The files of an audit: its tables, its summary and its page."""

import json
import shlex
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
    LABELS,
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


def write_audit(found: Findings, folder: AuditFolder, first_digest: str) -> None:
    """Writes each file afresh, except the sample, which the user may have filled in."""
    path, result, data = folder.path, found.result, found.data
    table = result.labels
    result.summary["warnings"] += folder.mend_sample(result.to_verify)
    write_csv(path / LABELS, table)
    write_json(path / SUMMARY, formats.SUMMARY, result.summary)
    if data.source.skipped or (path / SKIPPED).exists():
        write_csv(path / SKIPPED, pd.DataFrame(data.source.skipped, columns=["id", "reason"]))
    folder.offer_deciding(result.to_settle)
    needy = table.iloc[:0]
    if found.crowd and result.annotators is not None:
        write_csv(path / ANNOTATORS, result.annotators)
        write_csv(path / CONFUSIONS, found.crowd.confusions(data.classes))
        needy = table[table["verified"] == 0].nlargest(_MOST_OTHERS, "needs_vote")

    def where(column: str, order: np.ndarray) -> pd.DataFrame:
        rows = table[table[column] == 1]
        return rows.sort_index(key=lambda rows: order[rows], kind="stable").head(_MOST_OTHERS)

    certainty = np.asarray(found.evidence.top_two.probabilities)[:, 0]
    unchecked = table[(table["verified"] == 0) & table["p_wrong"].notna()]
    count = min(max(unchecked["flagged"].sum(), 10), _MOST_SUSPECTS)
    write_page(
        path / "report.html",
        "audit.html",
        MODULES,
        summary=result.summary,
        setup=folder.config["setup"],
        encoding=data.source.encoding,
        text_encoding=data.source.text_encoding,
        config_text=json.dumps(folder.config, indent=2, ensure_ascii=False),
        out_flag=f"--out={shlex.quote(str(path))}",
        has_files=data.source.has_files,
        review=review_data(found, first_digest),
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
    path, corrected = folder.path, found.result.corrected(corrections)
    write_csv(path / CORRECTED, corrected_table(found.data, corrected), digits=None)
    write_copy(path / COPIES, found.data, corrected)
    write_csv(path / CHANGES, found.result.changes(corrections))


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
