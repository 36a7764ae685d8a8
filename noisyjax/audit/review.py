"""The data behind the review in an audit's page. `review.js` shows it, and exports decisions."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit.result import Findings
from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.fingerprints import fingerprints, is_numbered
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.spreadsheet import guarded
from noisyjax.report.pictures import pictures

_FEWEST_SUSPECTS, _MOST_SUSPECTS = 50, 2000
_PAST_THE_CUT = 1.25  # Times the flagged rows. Some wrong labels lie just under the cut.
_MOST_UNLABELLED = 500
_MOST_TYPICAL, _TYPICAL_PER_CLASS = 1000, 4
_MOST_COLUMNS, _LONGEST_CELL = 60, 300


def review_data(found: Findings, key: str) -> dict[str, Any]:
    """Rows go by their place in the data, and classes by their number. `key` names the data."""
    data, table, verified = found.data, found.result.labels, found.verified
    unchecked = table[table["verified"] == 0]
    judged, bare = (unchecked[unchecked["p_wrong"].isna() == gap] for gap in (False, True))
    count = int(np.clip(_PAST_THE_CUT * judged["flagged"].sum(), _FEWEST_SUSPECTS, _MOST_SUSPECTS))
    suspects = [*judged.index[:count], *bare.index[:_MOST_UNLABELLED]]
    sample = found.result.to_verify.index.difference(verified.rows[verified.random], sort=False)
    typical = _typical(found)
    rows = list(dict.fromkeys([*suspects, *sample, *(row for some in typical for row in some)]))
    columns, views = _views(data, rows)
    top = found.evidence.top_two.classes[:, 0]
    suggested = np.where(data.y == UNLABELLED, top, found.evidence.rival)
    p_wrong = table["p_wrong"].sort_index().round(3).fillna(-1).to_numpy()
    earlier = [
        [guarded(str(data.ids[row])), int(label), bool(random)]
        for row, label, random in zip(verified.rows, verified.labels, verified.random, strict=True)
    ]
    marked = np.array([*rows, *verified.rows], int) if is_numbered(data) else np.zeros(0, int)
    marks = dict(zip(map(str, data.ids[marked]), fingerprints(data, marked), strict=True))
    if data.source.has_files:  # Their ids outlast a change to the other images.
        key = _short_hash((Path(data.name).resolve(), data.classes))
    return {
        "key": key,
        "round": _short_hash(earlier),
        "earlier": earlier,
        "fingerprints": marks,
        "passed": verified.passed,
        "classes": data.classes,
        "classCells": [guarded(name) for name in data.classes],
        "columns": columns,
        "queues": {"suspects": list(map(int, suspects)), "random": sample.tolist()},
        "typical": typical,
        "rows": {
            int(row): {
                "id": str(data.ids[row]),
                "idCell": guarded(str(data.ids[row])),
                "given": int(data.y[row]),
                "suggested": int(suggested[row]),
                "p": float(p_wrong[row]),
                "view": views.get(row),
            }
            for row in rows
        },
    }


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _typical(found: Findings) -> list[list[int]]:
    """For each class, distinct rows on whose label the model is most sure."""
    data, classes = found.data, len(found.data.classes)
    rows = pd.DataFrame(
        {"y": data.y, "p": found.evidence.p_label, "group": found.duplicates.groups}
    )
    rows = rows[found.result.labels["flagged"].sort_index().to_numpy() == 0]
    rows = rows.sort_values("p", ascending=False, kind="stable").drop_duplicates("group")
    best = rows.groupby("y").head(int(np.clip(_MOST_TYPICAL // classes, 1, _TYPICAL_PER_CLASS)))
    return [best.index[best["y"] == k].tolist() for k in range(classes)]


def _views(data: Dataset, rows: list[int]) -> tuple[list[str] | None, dict[int, Any]]:
    """Each row as a picture or else, under the names of some columns, as a list of cells."""
    if data.source.photos is not None or data.x.ndim == 4:
        return None, pictures(originals(data), rows, data.source.grey_levels)
    if data.source.table:
        cells = data.source.table().iloc[data.origin[rows]].drop(columns=data.source.label_column)
    else:
        x = data.x[np.array(rows)]
        cells = pd.DataFrame(x if (x != x[0]).any() else x[:, :0]).add_prefix("x")
    text = cells.iloc[:, :_MOST_COLUMNS].astype("str").fillna("")
    shown = ([cell[:_LONGEST_CELL] for cell in row] for row in text.to_numpy().tolist())
    return list(text.columns), dict(zip(rows, shown, strict=True))
