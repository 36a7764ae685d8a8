"""The JSON behind the review in an audit's page. The scripts in `web/scripts/` show it.

In that JSON a row is named by its place in the data, and a label by its text. A row's *key* is its
fingerprint, under which the browser keeps a decision. A *queue* is a list of rows to go through.
"""

import hashlib
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.images.thumbnails import pictures
from noisyjax.data.provenance import Votes
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import UNSHOWN, Role
from noisyjax.review.column_order import log_ratios_for_suggestion
from noisyjax.review.label_summary import ReviewedData
from noisyjax.review.verified import Decision, Verified
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import Checks
from noisyjax.storage.spreadsheet import escape_formula
from noisyjax.tasks.base import NO_CLASS_CELL, NO_TAGS_CELL

TEMPLATE = Path(__file__).with_name("web") / "audit.html"
# The page joins them in this order, so each comes after those that it imports.
_SCRIPTS = (
    "dom",
    "numbers",
    "store",
    "migrate",
    "decisions",
    "tasks",
    "other_audits",
    "export",
    "card",
    "editor",
    "picker",
    "decided",
    "review",
)
MODULES = [TEMPLATE.with_name("scripts") / f"{name}.js" for name in _SCRIPTS]

# The queue reaches past the flagged rows, since some wrong labels lie just under the cut.
_SUSPECTS_PER_FLAG = 1.25
_MIN_SUSPECTS = 50
_MAX_SUSPECTS = 2000
# These keep the page small.
_MAX_UNLABELLED = 500
_MAX_VERIFIED = 1000
_MAX_TYPICAL = 1000
_MAX_TYPICAL_PER_LABEL = 4
_MAX_TAG_SETS = 100
_MAX_COLUMNS = 60
_MAX_CELL_LENGTH = 300
_MAX_VOTES = 100
_MAX_KEYS = 200_000  # With more rows, a page knows only those that it shows, and the verified.

_COUNTED_ROWS = 10_000  # The frequencies of a column's values are counted on this many rows.
_BOLD_RATIO = 3  # A cell is bold if it is this many times as common in the suggested class.
_MAX_WORD_LENGTH = 60  # Of each part of an export's file name.
_NO_P_WRONG = -1
# The choices that are no label, as in decisions.js.
_NONE = -1
_SKIP = -2


class PageInputs(NamedTuple):
    """What the review shows of an audit."""

    reviewed: ReviewedData
    table: pd.DataFrame  # labels.csv. The most suspect rows come first.
    evidence: Evidence
    copies: np.ndarray  # [N], a number that copies of a row share.
    verified: Verified
    checks: Checks
    random_sample: np.ndarray  # The rows of to_verify.csv.
    spot_checks: list[int]  # The rows to offer as spot checks.


def review_data(audit: PageInputs) -> dict[str, Any]:
    """Returns all that the page's scripts know of the audit."""
    data = audit.reviewed.data
    summary = audit.reviewed.label_summary
    fingerprints = audit.reviewed.fingerprints
    task_data = data.task.page_data()
    queues = _queues(audit)
    typical = _typical_rows(audit)
    verified_rows = audit.verified.rows.tolist() + audit.verified.skipped.tolist()

    shown_rows = _join_distinct(
        [*queues.values(), *typical.values(), verified_rows[:_MAX_VERIFIED]]
    )
    known_rows = np.arange(len(data.y))  # Those whose fingerprints and ids the page holds.
    if len(known_rows) > _MAX_KEYS:
        known_rows = np.union1d(shown_rows, verified_rows).astype(int)
    columns, cards = _cards(audit, shown_rows)

    all_fingerprints = fingerprints[:]
    population = _short_hash(sorted(all_fingerprints))
    # The browser keeps its decisions under the hash "question", which tells this labelling of the
    # rows from any other. So the way in which it is computed must not change.
    labels_id = (summary.label_count, summary.column_hash, summary.header_hash, summary.sketch)
    return {
        "keys": fingerprints[known_rows],
        "ids": [escape_formula(str(row_id)) for row_id in data.ids[known_rows]],
        "population": population,
        "sample": _short_hash(fingerprints[audit.random_sample]),
        "question": _short_hash((population, labels_id, sorted(task_data["classes"]))),
        "version": summary.version,
        "title": summary.title,
        "madeFor": str(summary),
        "exportName": _export_name(data),
        "verified": _verified_decisions(audit, verified_rows),
        "task": data.task.name,
        **task_data,
        "noTags": NO_TAGS_CELL,
        "noneCell": NO_CLASS_CELL,
        "columns": columns,
        "queues": queues,
        "typical": list(typical.items()),
        "rows": dict(zip(shown_rows.tolist(), cards, strict=True)),
    }


def _queues(audit: PageInputs) -> dict[str, list[int]]:
    """Returns the rows that wait among the suspects, the spot checks and the random sample."""
    table = audit.table
    unchecked = table[(table["verified"] == 0) & (table["skipped"] == 0)]
    scored = unchecked[unchecked["p_wrong"].notna()]
    unlabelled = unchecked[unchecked["p_wrong"].isna()]
    wanted = _SUSPECTS_PER_FLAG * scored["flagged"].sum()
    suspect_count = int(np.clip(wanted, _MIN_SUSPECTS, _MAX_SUSPECTS))
    most_suspect = scored.index[:suspect_count].tolist()  # The table has those first.
    suspects = most_suspect + unlabelled.index[:_MAX_UNLABELLED].tolist()

    sample = audit.random_sample
    is_answered = audit.checks.random & audit.checks.decided
    unanswered = sample[~is_answered[sample]].tolist()
    return {"suspects": suspects, "spot": audit.spot_checks, "random": unanswered}


def _typical_rows(audit: PageInputs) -> dict[str, list[int]]:
    """Returns, for each class or common set of tags, the rows whose label the model trusts most."""
    data = audit.reviewed.data
    if data.task.repeating_labels(data.y) is None:
        return {}
    rows = pd.DataFrame({"label": data.names(data.y), "copy_group": audit.copies})
    most_trusted_first = np.argsort(audit.evidence.log_odds, kind="stable")
    rows = rows.iloc[most_trusted_first]
    is_flagged = audit.table["flagged"].loc[rows.index] != 0
    rows = rows[~is_flagged].drop_duplicates("copy_group")  # Of equal rows, one is enough.
    commonest_first = rows["label"].value_counts().index
    label_limit = max(data.outputs, _MAX_TAG_SETS)  # Every class, but not every set of tags.
    common_labels = commonest_first[:label_limit]
    rows = rows[rows["label"].isin(common_labels)]
    per_label = int(np.clip(_MAX_TYPICAL // data.outputs, 1, _MAX_TYPICAL_PER_LABEL))
    typical = {}
    for label, group in rows.groupby("label"):
        typical[str(label)] = group.index[:per_label].tolist()
    return typical


def _join_distinct(row_lists: list[list[int]]) -> np.ndarray:
    """Returns the rows of all the lists, each once, in the order of their first appearance."""
    all_rows = itertools.chain.from_iterable(row_lists)
    distinct_rows = list(dict.fromkeys(all_rows))
    return np.array(distinct_rows, int)


def _verified_decisions(audit: PageInputs, rows: list[int]) -> list[tuple[str, dict[str, Any]]]:
    """Returns each row's key and its decision, in the form that decisions.js takes."""
    keys = audit.reviewed.fingerprints[np.array(rows, int)]
    entries = []
    for key, row in zip(keys, rows, strict=True):
        decision = audit.verified.decisions[row]
        entry = {
            "choice": _choice(decision),
            "random": bool(audit.checks.random[row]),
            "at": round(1000 * (decision.time or 0)),  # In milliseconds.
        }
        entries.append((key, entry))
    return entries


def _choice(decision: Decision) -> str | int:
    """Returns the decision's label, or the page's code for a skip or for "none of these"."""
    if decision.label is None:
        return _SKIP
    if decision.label == NO_CLASS_CELL:
        return _NONE
    return decision.label


def _cards(audit: PageInputs, rows: np.ndarray) -> tuple[list[str], list[dict[str, Any]]]:
    """Returns the names of the columns shown, and all that the page shows of each row."""
    data = audit.reviewed.data
    evidence = audit.evidence
    table = audit.table.loc[rows]
    suggestions = data.task.names_of(evidence.suggestion[rows])
    columns, cards = row_views(data, rows)
    fields: dict[str, list[Any]] = {
        "key": audit.reviewed.fingerprints[rows],
        "id": [str(row_id) for row_id in data.ids[rows]],
        "given": data.names(data.y[rows]).tolist(),
        "suggested": suggestions.tolist(),
        "p": table["p_wrong"].round(3).fillna(_NO_P_WRONG).tolist(),
        "flagged": table["flagged"].astype(int).tolist(),
    }
    classes = data.task.class_numbers(data.y)
    if classes is not None and columns:
        log_ratios = _log_ratios(data, classes, rows, data.codes(suggestions), len(columns))
        # A card shows first the cells that speak most for the suggestion, the strongest in bold.
        fields["order"] = np.argsort(-log_ratios, axis=1, kind="stable").tolist()
        is_bold = log_ratios > np.log(_BOLD_RATIO)
        fields["boldCells"] = is_bold.sum(axis=1).tolist()
    for name, values in evidence.columns.items():
        fields[name] = [float(f"{value:.4g}") for value in values[rows]]  # To four digits.
    if evidence.is_prediction is not None:
        fields["predicted"] = evidence.is_prediction[rows].tolist()
    if data.labels.unknown is not None:
        outputs = np.array(data.task.output_names)
        fields["unknown"] = [outputs[unknown].tolist() for unknown in data.labels.unknown[rows]]
    _add_fields(cards, fields)
    return columns, cards


def _log_ratios(
    data: Dataset, classes: np.ndarray, rows: np.ndarray, suggestions: np.ndarray, column_count: int
) -> np.ndarray:
    """Returns [rows, columns]: how strongly each cell speaks for its row's suggested class.

    `classes` [N] has the given class of every row, and `suggestions` one for each of `rows`.
    """
    evenly_spaced = np.linspace(0, len(data.y) - 1, _COUNTED_ROWS).astype(int)
    counted_rows = np.union1d(rows, evenly_spaced)
    return log_ratios_for_suggestion(
        table=_cells(data, counted_rows, column_count),
        labels=classes[counted_rows],
        rows=np.searchsorted(counted_rows, rows),  # Their places among the counted rows.
        suggestions=suggestions,
    )


def row_views(data: Dataset, rows: np.ndarray) -> tuple[list[str], list[dict[str, Any]]]:
    """Returns the names of the columns shown, and each row's content as a person should see it.

    That is a dict with those of `picture`, `cells`, `text` and `votes` that the data has.
    """
    columns: list[str] = []
    fields: dict[str, list[Any]] = {}
    if data.source.images.photos is not None or data.x.ndim == 4:
        picture_of_row = pictures(originals(data), rows, data.source.images.grey_levels)
        fields["picture"] = [picture_of_row.get(row, "") for row in rows]
    elif len(rows):
        cells = _cells(data, rows, _MAX_COLUMNS).astype("str").fillna("")
        columns = list(cells.columns)
        shortened = cells.map(lambda cell: cell[:_MAX_CELL_LENGTH])
        fields["cells"] = shortened.to_numpy().tolist()
    if data.source.text_encoding and data.source.table:
        source_rows = data.source.table.read().iloc[data.origin[rows]]
        fields["text"] = texts_of(data.name, source_rows, data.columns).tolist()
    if data.source.labels.votes:
        fields["votes"] = _votes_on(data.source.labels.votes, data.origin[rows].tolist())
    views: list[dict[str, Any]] = [{} for _ in rows]
    _add_fields(views, fields)
    return columns, views


def _add_fields(records: list[dict[str, Any]], fields: dict[str, list[Any]]) -> None:
    """Gives each record its own value of each field."""
    for name, values in fields.items():
        for record, value in zip(records, values, strict=True):
            record[name] = value


def _votes_on(votes: Votes, places: list[int]) -> list[list[tuple[str, str]]]:
    """Returns the pairs of an annotator and a label for each of these rows of the source."""
    pairs: dict[int, list[tuple[str, str]]] = {place: [] for place in places}
    for vote in np.flatnonzero(np.isin(votes.places, places)):
        annotator = votes.annotators[votes.annotator[vote]]
        label = votes.classes[votes.label[vote]]
        pairs[votes.places[vote]].append((annotator, label))
    return [pairs[place][:_MAX_VOTES] for place in places]


def _cells(data: Dataset, rows: np.ndarray, max_columns: int) -> pd.DataFrame:
    """Returns the first columns worth showing: a table's own, or else an array's features."""
    if data.source.table:
        hidden_roles = {Role.TEXT, *UNSHOWN}
        names = [column.name for column in data.columns if column.role not in hidden_roles]
        source_rows = data.source.table.read().iloc[data.origin[rows]]
        return source_rows[names[:max_columns]]
    features = data.x[rows][:, :max_columns]
    is_only_a_summary = data.source.sparse is not None
    are_all_alike = (features == features[0]).all()
    if is_only_a_summary or are_all_alike:
        features = features[:, :0]  # No column is worth showing.
    return pd.DataFrame(features).add_prefix("x")


def _export_name(data: Dataset) -> str:
    """Returns a file name such as verified-mine-species.csv."""
    words = ["verified", Path(data.name).stem, data.source.labels.column or "votes"]
    safe_words = []
    for word in words:
        underscored = re.sub(r"\W+", "_", word).strip("_")  # From "price (€) net" to "price_net".
        safe_words.append(underscored[:_MAX_WORD_LENGTH])
    return "-".join(safe_words) + ".csv"


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
