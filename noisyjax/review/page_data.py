"""The data behind the review in an audit's page. The scripts in `web/` show it."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.audit.findings import Findings
from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.images.thumbnails import pictures
from noisyjax.data.labels.tasks import Task
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import UNSHOWN, Role
from noisyjax.review.telling_columns import against_label
from noisyjax.review.verified import NO_CLASS_CELL, NO_TAGS_CELL, Decision
from noisyjax.storage.spreadsheet import escape_formula

TEMPLATE = Path(__file__).with_name("web") / "audit.html"
_SCRIPTS = (
    "dom",
    "numbers",
    "store",
    "decisions",
    "others",
    "export",
    "card",
    "editor",
    "picker",
    "decided",
    "review",
)
MODULES = [TEMPLATE.with_name("scripts") / f"{name}.js" for name in _SCRIPTS]
_FEWEST_SUSPECTS, _MOST_SUSPECTS = 50, 2000
_PAST_THE_CUT = 1.25  # Times the flagged rows. Some wrong labels lie just under the cut.
_MOST_UNLABELLED, _MOST_VERIFIED = 500, 1000
_MOST_TYPICAL, _TYPICAL_PER_CLASS, _MOST_SETS = 1000, 4, 100
_MOST_COLUMNS, _LONGEST_CELL, _MOST_VOTES = 60, 300, 100
_MOST_KEYS = 200_000  # With more rows, a page knows only those that it shows, and the verified.
_COUNTED_ROWS = 10_000
_TELLING = 3  # Times as common in the suggested class as in the given one.
_NONE, _SKIP = -1, -2  # As in decisions.js.


def review_data(found: Findings) -> dict[str, Any]:
    """Rows go by their place in the data, and labels by their text."""
    data, table, verified = found.case.data, found.result.labels, found.verified
    unchecked = table[(table["verified"] == 0) & (table["skipped"] == 0)]
    judged, bare = (unchecked[unchecked["p_wrong"].isna() == gap] for gap in (False, True))
    count = int(np.clip(_PAST_THE_CUT * judged["flagged"].sum(), _FEWEST_SUSPECTS, _MOST_SUSPECTS))
    sample = found.result.to_verify.index
    checks = found.review.checks
    question = found.case.question
    queues = {
        "suspects": [*judged.index[:count], *bare.index[:_MOST_UNLABELLED]],
        "spot": found.result.to_settle.index if found.result.summary["spot_checks_cover"] else [],
        "random": sample[~(checks.random & checks.decided)[sample]],
    }
    filed = [*verified.rows.tolist(), *verified.skipped.tolist()]
    typical, names = _typical(found), data.classes if data.has_classes else data.tags
    groups = [*queues.values(), *typical.values(), filed[:_MOST_VERIFIED]]
    rows = np.array(list(dict.fromkeys(row for some in groups for row in some)), int)
    known = np.arange(len(data.y))
    if len(known) > _MOST_KEYS:
        known = np.union1d(rows, filed).astype(int)
    keys = dict(zip(known.tolist(), found.case.fingerprints[known], strict=True))
    columns, views = row_views(found, rows)
    given, suggested = data.names(data.y), found.reading.evidence.rival
    if data.has_classes:
        _order_cells(data, columns, rows, data.codes(suggested[rows]), views)
    for name, values in found.reading.evidence.columns.items():
        for view, value in zip(views, values[rows], strict=True):
            view[name] = float(f"{value:.4g}")
    if (predicted := found.reading.evidence.predicted) is not None:
        for view, is_predicted in zip(views, predicted[rows].tolist(), strict=True):
            view["predicted"] = is_predicted
    if data.unknown_tags is not None:
        for view, unknown in zip(views, data.unknown_tags[rows], strict=True):
            view["unknown"] = np.array(data.tags)[unknown].tolist()
    in_order = table.sort_index()
    p_wrong, flagged = (
        in_order["p_wrong"].round(3).fillna(-1).to_numpy(),
        in_order["flagged"].to_numpy(),
    )
    population = _short_hash(sorted(found.case.fingerprints[:]))
    # The browser keeps its decisions under a hash of these, so they must not change.
    asked = question.labels, question.column, question.layout, question.sketch
    return {
        "keys": list(keys.values()),
        "ids": [escape_formula(str(x)) for x in data.ids[known]],
        "population": population,
        "sample": _short_hash(found.case.fingerprints[sample.to_numpy()]),
        "question": _short_hash((population, asked, sorted(names))),
        "version": question.version,
        "title": question.title,
        "madeFor": str(question),
        "exportName": _export_name(data),
        "verified": [
            [keys[row], _filed(verified.decisions[row], checks.random[row])] for row in filed
        ],
        "numberForm": data.number_form._asdict() if data.number_form else None,
        "task": data.task or Task.CLASSES,
        "classes": names,
        "noTags": NO_TAGS_CELL,
        "noneCell": NO_CLASS_CELL,
        "columns": columns,
        "queues": {name: [*map(int, some)] for name, some in queues.items()},
        "typical": [*typical.items()],
        "rows": {
            row: {
                "key": keys[row],
                "id": str(data.ids[row]),
                "given": given[row],
                "suggested": suggested[row],
                "p": float(p_wrong[row]),
                "flagged": int(flagged[row]),
            }
            | view
            for row, view in zip(rows.tolist(), views, strict=True)
        },
    }


def _filed(decision: Decision, is_random: bool) -> dict[str, Any]:
    """A verified row as decisions.js takes it."""
    choices: dict[str | None, str | int] = {None: _SKIP, NO_CLASS_CELL: _NONE}
    return {
        "choice": choices.get(decision.label, decision.label),
        "random": bool(is_random),
        "at": round(1000 * (decision.time or 0)),
    }


def _order_cells(
    data: Dataset,
    columns: list[str],
    rows: np.ndarray,
    rivals: np.ndarray,
    views: list[dict[str, Any]],
) -> None:
    """Gives each view the `order` of its columns, of which the first few are `telling`."""
    if columns:
        some = np.union1d(rows, np.linspace(0, len(data.y) - 1, _COUNTED_ROWS).astype(int))
        table, places = _cells(data, some, len(columns)), np.searchsorted(some, rows)
        for view, own in zip(
            views, against_label(table, data.y[some], places, rivals), strict=True
        ):
            view["order"] = np.argsort(-own, kind="stable").tolist()
            view["telling"] = int(np.sum(own > np.log(_TELLING)))


def _export_name(data: Dataset) -> str:
    words = ["verified", Path(data.name).stem, data.source.label_column or "votes"]
    return "-".join(re.sub(r"\W+", "_", word).strip("_")[:60] for word in words) + ".csv"


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _typical(found: Findings) -> dict[str, list[int]]:
    """For each class or common set of tags, distinct rows whose label the model trusts most."""
    data, evidence = found.case.data, found.reading.evidence
    if data.task == Task.NUMBER:
        return {}
    rows = pd.DataFrame({"y": data.names(data.y), "group": found.case.duplicates.groups})
    rows = rows.iloc[np.argsort(evidence.log_odds, kind="stable")]
    rows = rows[found.result.labels["flagged"].loc[rows.index] == 0].drop_duplicates("group")
    rows = rows[rows["y"].isin(rows["y"].value_counts().index[: max(data.outputs, _MOST_SETS)])]
    each = int(np.clip(_MOST_TYPICAL // data.outputs, 1, _TYPICAL_PER_CLASS))
    return {str(y): some.index[:each].tolist() for y, some in rows.groupby("y")}


def row_views(found: Findings, rows: np.ndarray) -> tuple[list[str], list[dict[str, Any]]]:
    """The names of some columns, and each row's `picture`, `text`, `cells` and `votes`."""
    data, parts, columns = found.case.data, dict[str, list[Any]](), list[str]()
    if data.source.photos is not None or data.x.ndim == 4:
        shown = pictures(originals(data), rows, data.source.grey_levels)
        parts["picture"] = [shown.get(row, "") for row in rows]
    elif len(rows):
        cells = _cells(data, rows, _MOST_COLUMNS).astype("str").fillna("")
        columns = list(cells.columns)
        parts["cells"] = [[x[:_LONGEST_CELL] for x in row] for row in cells.to_numpy().tolist()]
    if data.source.text_encoding and data.source.table:
        some = data.source.table().iloc[data.origin[rows]]
        parts["text"] = texts_of(data.name, some, data.columns).tolist()
    if votes := data.source.votes:
        cast = {place: list[Any]() for place in data.origin[rows].tolist()}
        for i in np.flatnonzero(np.isin(votes.places, data.origin[rows])):
            vote = [votes.annotators[votes.annotator[i]], votes.classes[votes.label[i]]]
            cast[votes.places[i]].append(vote)
        parts["votes"] = [cast[place][:_MOST_VOTES] for place in data.origin[rows].tolist()]
    return columns, [{name: part[i] for name, part in parts.items()} for i in range(len(rows))]


def _cells(data: Dataset, rows: np.ndarray, most: int) -> pd.DataFrame:
    if not data.source.table:
        x = data.x[rows][:, :most]
        return pd.DataFrame(
            x if (x != x[0]).any() and data.source.sparse is None else x[:, :0]
        ).add_prefix("x")
    shown = [c.name for c in data.columns if c.role != Role.TEXT and c.role not in UNSHOWN]
    return data.source.table().iloc[data.origin[rows]][shown[:most]]
