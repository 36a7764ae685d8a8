"""The JSON behind the review in an audit's page. The scripts in `web/scripts/` show it.

In that JSON a row is named by its *key*, which is its fingerprint, and a label by its text. The
page comes in two forms. `report.html` holds the start of the queue, and keeps decisions in the
browser. A *served* page asks its server for each card, and sends it each decision.
"""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.review.cards import Cards
from noisyjax.review.fingerprints import spell_fingerprints
from noisyjax.review.label_summary import ReviewedData
from noisyjax.review.verified import Decision, Sample, Verified
from noisyjax.scoring.evidence import Evidence
from noisyjax.storage.spreadsheet import escape_formula
from noisyjax.tasks.base import NO_CLASS_CELL, NO_TAGS_CELL

TEMPLATE = Path(__file__).with_name("web") / "audit.html"
# The page joins them in this order, so each comes after those that it imports.
_SCRIPTS = (
    "dom",
    "choices",
    "numbers",
    "tasks",
    "store",
    "migrate",
    "records",
    "other_audits",
    "export",
    "file_source",
    "server_source",
    "decisions",
    "card",
    "editor",
    "picker",
    "decided",
    "notices",
    "review",
)
MODULES = [TEMPLATE.with_name("scripts") / f"{name}.js" for name in _SCRIPTS]

# The choices that are no label, as in choices.js.
NONE = -1
SKIP = -2
WITHDRAWN = -3

# These keep the page small.
_MAX_VERIFIED = 1000
_MAX_TYPICAL = 1000
_MAX_TYPICAL_PER_LABEL = 5  # A card shows four, of which none may be its own row.
_MAX_TAG_SETS = 100
_MAX_KEYS = 200_000  # With more rows, a page knows only those that it shows, and the verified.
_MAX_WORD_LENGTH = 60  # Of each part of an export's file name.


class PageInputs(NamedTuple):
    """What the review shows of an audit."""

    reviewed: ReviewedData
    cards: Cards
    evidence: Evidence
    flagged: np.ndarray  # [N] bool
    copies: np.ndarray  # [N], a number that copies of a row share.
    has_new_rows: bool


def common_data(audit: PageInputs) -> dict[str, Any]:
    """Returns what both forms of the page know of the audit."""
    data = audit.reviewed.data
    summary = audit.reviewed.label_summary
    task_data = data.task.page_data()
    typical_cards = _typical_cards(audit)

    row_hashes = spell_fingerprints(audit.reviewed.fingerprints.coarse_values)
    population = _short_hash(sorted(row_hashes))  # It names the set of rows, in any order.
    # The browser keeps its decisions under the hash "question", which tells this labelling of the
    # rows from any other. So the way in which it is computed must not change.
    labels_id = (summary.label_count, summary.column_hash, summary.header_hash, summary.sketch)
    question = _short_hash((population, labels_id, sorted(task_data["classes"])))
    return {
        "population": population,
        "question": question,
        "version": summary.version,
        "task": data.task.name,
        **task_data,
        "columns": audit.cards.columns,
        "typical": typical_cards,
        "hasNewRows": audit.has_new_rows,
        "hasGaps": not data.labels.is_labelled.all(),
    }


def file_data(audit: PageInputs, queue: np.ndarray, verified: Verified) -> dict[str, Any]:
    """Returns what only `report.html` holds. `queue` lists the rows that it offers, in order."""
    data = audit.reviewed.data
    summary = audit.reviewed.label_summary
    verified_rows = np.concatenate([verified.rows, verified.skipped])
    known_rows = np.arange(len(data.y))  # Those whose keys and ids the page holds.
    if len(known_rows) > _MAX_KEYS:
        known_rows = np.union1d(queue, verified_rows)
    return {
        "keys": audit.reviewed.fingerprints.as_text(known_rows),
        "ids": [escape_formula(str(row_id)) for row_id in data.ids[known_rows]],
        "title": summary.title,
        "madeFor": str(summary),
        "exportName": _export_name(data),
        "noTags": NO_TAGS_CELL,
        "noneCell": NO_CLASS_CELL,
        "verified": decision_entries(audit.reviewed, verified),
        "verifiedCards": audit.cards.of(verified_rows[:_MAX_VERIFIED], audit.evidence),
        "queue": audit.cards.of(queue, audit.evidence),
    }


def decision_entries(
    reviewed: ReviewedData, verified: Verified
) -> list[tuple[str, dict[str, Any]]]:
    """Returns the key and the decision of each row that has one, as decisions.js takes them."""
    rows = np.concatenate([verified.rows, verified.skipped])
    entries = []
    for key, row in zip(reviewed.fingerprints.as_text(rows), rows.tolist(), strict=True):
        decision = verified.decisions[row]
        entry = {
            "choice": _choice(decision),
            # A claimed row is said to be random, but nothing shows from which labels it was drawn.
            # The page's export would add today's `made_for` as proof, so the row goes as chosen.
            "sample": Sample.CHOSEN if decision.sample == Sample.CLAIMED else decision.sample,
            "at": round(1000 * (decision.time or 0)),  # In milliseconds.
        }
        entries.append((key, entry))
    return entries


def _choice(decision: Decision) -> str | int:
    """Returns the decision's label, or the page's code for a skip or for "none of these"."""
    if decision.label is None:
        return SKIP
    if decision.label == NO_CLASS_CELL:
        return NONE
    return decision.label


def _typical_cards(audit: PageInputs) -> list[tuple[str, list[dict[str, Any]]]]:
    """Returns each label with the cards of its typical rows."""
    rows_of_label = _typical_rows(audit)
    all_rows = np.array([row for rows in rows_of_label.values() for row in rows], int)
    all_cards = audit.cards.of(all_rows, audit.evidence)
    card_of_row = dict(zip(all_rows, all_cards, strict=True))
    labels_with_cards = []
    for label, rows in rows_of_label.items():
        cards = [card_of_row[row] for row in rows]
        labels_with_cards.append((label, cards))
    return labels_with_cards


def _typical_rows(audit: PageInputs) -> dict[str, list[int]]:
    """Returns, for each class or common set of tags, the rows whose label the model trusts most."""
    data = audit.reviewed.data
    if data.task.repeating_labels(data.y) is None:  # The labels are numbers.
        return {}
    all_rows = pd.DataFrame(
        {"number": range(len(data.y)), "label": data.names(data.y), "copy_group": audit.copies}
    )
    most_trusted_first = np.argsort(audit.evidence.log_odds, kind="stable")
    ranked = all_rows.iloc[most_trusted_first]
    is_flagged = audit.flagged[most_trusted_first]
    candidates = ranked[~is_flagged].drop_duplicates("copy_group")  # Of equal rows, one is enough.

    # Sets of tags can be very many, so only the commonest labels are kept. The limit is never below
    # the number of classes, `data.outputs`, so that no class is left out.
    commonest_first = candidates["label"].value_counts().index
    label_limit = max(data.outputs, _MAX_TAG_SETS)
    common_labels = commonest_first[:label_limit]
    candidates = candidates[candidates["label"].isin(common_labels)]

    per_label = int(np.clip(_MAX_TYPICAL // data.outputs, 1, _MAX_TYPICAL_PER_LABEL))
    typical = {}
    for label, group in candidates.groupby("label"):
        typical[str(label)] = group["number"].head(per_label).tolist()  # The most trusted.
    return typical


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
