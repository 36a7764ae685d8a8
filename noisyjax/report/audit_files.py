"""The files of an audit: its tables, its summary and its page."""

import json
import shlex
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.auditing.evidence import Evidence
from noisyjax.auditing.folder import CORRECTED, LABELS, SAMPLE, VERSION, AuditFolder
from noisyjax.auditing.result import AuditResult
from noisyjax.data.dataset import Dataset
from noisyjax.engine.archive import stamp
from noisyjax.engine.folder import write_json
from noisyjax.report.pages import thumbnail, write_csv, write_page

_MOST_SUSPECTS = 100
_MOST_OTHERS = 40


def write_audit(
    result: AuditResult,
    folder: AuditFolder,
    data: Dataset,
    evidence: Evidence,
    groups: np.ndarray,
    save_corrected: bool,
) -> None:
    """Writes each file afresh, except the sample, which the user may have filled in."""
    path, table = folder.path, result.labels
    write_csv(path / LABELS, table)
    write_json(path / "summary.json", stamp("summary", VERSION) | result.summary)
    if not (path / SAMPLE).exists():
        write_csv(path / SAMPLE, result.to_verify)
    if save_corrected or (path / CORRECTED).exists():
        write_csv(path / CORRECTED, result.corrected())

    def cards(rows: pd.DataFrame) -> list[dict[str, Any]]:
        found = rows.astype(object).fillna("").to_dict("records")
        classes, probabilities, _ = evidence.contest
        for card, row in zip(found, rows.index, strict=True):
            names = [data.classes[k] for k in classes[row]]
            card["contest"] = list(zip(names, probabilities[row], strict=True))
            card["png"] = thumbnail(data.x[row]) if data.x.ndim == 4 else None
        return found

    def least_certain_first(rows: pd.Index) -> np.ndarray:
        return np.asarray(evidence.contest.probabilities)[rows, 0]

    ambiguous = table[table["ambiguous"] == 1].sort_index(key=least_certain_first)
    conflicting = table[table["conflict"] == 1].sort_index(key=lambda rows: groups[rows])
    unchecked = table[(table["verified"] == 0) & table["p_wrong"].notna()]
    write_page(
        path / "report.html",
        "audit.html",
        summary=result.summary,
        setup=folder.config["setup"],
        config_text=json.dumps(folder.config, indent=2, ensure_ascii=False),
        out_flag=f"--out={shlex.quote(str(path))}",
        verified_flag=f"--verified={shlex.quote(str(path / SAMPLE))}",
        corrected=(path / CORRECTED).exists(),
        suspects=cards(unchecked.head(min(max(unchecked["flagged"].sum(), 10), _MOST_SUSPECTS))),
        ambiguous=cards(ambiguous.head(_MOST_OTHERS)),
        conflicting=cards(conflicting.head(_MOST_OTHERS)),
        sample=cards(table.loc[result.to_verify.index]) if data.x.ndim == 4 else [],
    )
