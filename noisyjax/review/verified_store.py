"""`verified.json`, in which an audit's folder keeps every decision that it has been given."""

from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError
from noisyjax.review.fingerprints import FINGERPRINT
from noisyjax.review.label_summary import MADE_FOR, LabelSummary, ReviewedData
from noisyjax.review.verified import DECIDED_AT, Decision, Sample, Verified
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json, write_json
from noisyjax.storage.migrate import Content
from noisyjax.storage.migrate.verified import complete_verified
from noisyjax.storage.spreadsheet import escape_formula
from noisyjax.tasks.base import NO_TAGS_CELL

VERIFIED = "verified.json"
_VERSION_OF_OTHER_LABELS = "0" * 16  # No labels have it, so it marks a decision as stale.


def store_verified(path: Path, verified: Verified, reviewed: ReviewedData) -> None:
    """Writes the decisions. Each names its row three times: by place, by id and by fingerprint."""
    rows = np.array(sorted(verified.decisions), int)
    decisions = [verified.decisions[row] for row in rows.tolist()]
    content = {
        "rows": rows.tolist(),
        "ids": reviewed.data.ids[rows].astype(str).tolist(),
        "fingerprints": reviewed.fingerprints[rows],
        "labels": [decision.label for decision in decisions],
        "samples": [decision.sample for decision in decisions],
        "withdrawn": [decision.withdrawn for decision in decisions],
        "stale": [decision.stale for decision in decisions],
        "times": [decision.time for decision in decisions],
        "made_for": str(reviewed.label_summary),
        "undated": {name: list(labels.items()) for name, labels in verified.undated.items()},
    }
    write_json(path, schemas.VERIFIED, content)


def load_verified(path: Path, data: Dataset) -> Verified:
    """Reads the decisions for the folder's own data, whose rows cannot have moved."""
    stored = _read(path, data)
    decisions = {}
    for place, row in enumerate(stored["rows"]):
        decisions[row] = Decision(
            label=stored["labels"][place],
            sample=Sample(stored["samples"][place]),
            withdrawn=stored["withdrawn"][place],
            stale=stored["stale"][place],
            time=stored["times"][place],
        )
    undated = {name: dict(labels) for name, labels in stored["undated"].items()}
    return Verified(decisions, undated=undated)


def stored_as_table(path: Path, data: Dataset) -> pd.DataFrame:
    """Reads the decisions in the columns of the page's export, for data that may have changed."""
    stored = _read(path, data)
    if not stored["ids"]:
        raise InputError(
            f"{path} holds no decision that fits the rows of {data.name}. Repeat the audit that "
            "made it in its own folder, and then give the file again."
        )
    labels = pd.Series(stored["labels"], dtype=object)
    samples = pd.Series(stored["samples"])
    is_withdrawn = np.array(stored["withdrawn"])
    is_random = samples != Sample.CHOSEN
    is_skipped = labels.isna()
    sample_cells = np.select(  # The first condition that holds gives the cell.
        [is_withdrawn, is_random, is_skipped],
        ["withdrawn", "random", "skipped"],
        default="chosen",
    )
    table = pd.DataFrame(
        {
            "id": stored["ids"],
            "label": labels.replace("", NO_TAGS_CELL).map(escape_formula),
            "sample": sample_cells,
            FINGERPRINT: stored["fingerprints"],
            MADE_FOR: _made_for_cells(stored),
            DECIDED_AT: pd.to_datetime(stored["times"], unit="s", utc=True).astype("str"),
        }
    )
    # The rows with no label go first, since a random one is read as passed over only if it stands
    # above a filled one.
    return table.sort_values("label", na_position="first", ignore_index=True)


def _made_for_cells(stored: Content) -> np.ndarray:
    """Returns each decision's cell in the column `made_for`.

    That cell says which labels a decision was made for, and reading the table must give the same
    decisions again. So a decision whose own file had no such cell (`Sample.CLAIMED`) gets none.
    One that was made for older labels gets a version that today's labels cannot have.
    """
    samples = np.array(stored["samples"])
    cells = np.full(len(samples), None, object)
    summary = LabelSummary.parse(stored["made_for"]) if stored["made_for"] else None
    if summary:
        cells[samples != Sample.CLAIMED] = str(summary)
        is_stale = (samples == Sample.CHOSEN) & np.array(stored["stale"])
        cells[is_stale] = str(summary._replace(version=_VERSION_OF_OTHER_LABELS))
    return cells


def _read(path: Path, data: Dataset) -> Content:
    stored = read_json(path, schemas.VERIFIED)
    return complete_verified(path, stored, data.ids, data.task.is_per_cent)
