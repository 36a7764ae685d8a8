"""`verified.json`, in which an audit's folder keeps every decision that it has been given."""

from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.audit.case import Case
from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError
from noisyjax.review.fingerprints import FINGERPRINT
from noisyjax.review.question import MADE_FOR, Question
from noisyjax.review.verified import DECIDED_AT, NO_TAGS_CELL, Decision, Sample, Verified
from noisyjax.storage import migrate, schemas
from noisyjax.storage.archive import read_json, write_json
from noisyjax.storage.spreadsheet import escape_formula

VERIFIED = "verified.json"
_EARLIER_LABELS = "0" * 16  # A version that no labels have.


def store_verified(path: Path, verified: Verified, case: Case) -> None:
    """Each row goes by its place, and also by its id and its fingerprint."""
    rows = np.array(sorted(verified.decisions), int)
    decisions = [verified.decisions[row] for row in rows.tolist()]
    content = {
        "rows": rows.tolist(),
        "ids": case.data.ids[rows].astype(str).tolist(),
        "fingerprints": case.fingerprints[rows],
        "labels": [said.label for said in decisions],
        "samples": [said.sample for said in decisions],
        "withdrawn": [said.withdrawn for said in decisions],
        "stale": [said.stale for said in decisions],
        "times": [said.time for said in decisions],
        "made_for": str(case.question),
        "undated": {file: list(labels.items()) for file, labels in verified.undated.items()},
    }
    write_json(path, schemas.VERIFIED, content)


def load_verified(path: Path, data: Dataset) -> Verified:
    """For the folder's own data, whose rows cannot have moved."""
    stored = _read(path, data)
    fields = (stored[key] for key in ("rows", "labels", "samples", "withdrawn", "stale", "times"))
    decisions = {
        row: Decision(label, Sample(sample), withdrawn, stale, decided_at)
        for row, label, sample, withdrawn, stale, decided_at in zip(*fields, strict=True)
    }
    undated = {file: dict(labels) for file, labels in stored["undated"].items()}
    return Verified(decisions, undated=undated)


def stored_as_table(path: Path, data: Dataset) -> pd.DataFrame:
    """For any version of the data: the file's decisions in the columns of the page's export."""
    stored = _read(path, data)
    ids = stored["ids"] or migrate.ids_of_places(path, stored, data.ids)
    if not ids:
        raise InputError(
            f"{path} holds no decision that fits the rows of {data.name}. Repeat the audit that "
            "made it in its own folder, and then give the file again."
        )
    labels = pd.Series(stored["labels"], dtype=object)
    samples = pd.Series(stored["samples"])
    kinds = np.select(
        [np.array(stored["withdrawn"]), samples != Sample.CHOSEN, labels.isna()],
        ["withdrawn", "random", "skipped"],
        "chosen",
    )
    made_for = np.full(len(ids), None, object)
    if question := Question.parse(stored["made_for"] or ""):
        made_for[samples != Sample.CLAIMED] = str(question)
        was_stale = (samples == Sample.CHOSEN) & np.array(stored["stale"])
        made_for[was_stale] = str(question._replace(version=_EARLIER_LABELS))
    table = pd.DataFrame(
        {
            "id": ids,
            "label": labels.replace("", NO_TAGS_CELL).map(escape_formula),
            "sample": kinds,
            FINGERPRINT: stored["fingerprints"],
            MADE_FOR: made_for,
            DECIDED_AT: pd.to_datetime(stored["times"], unit="s", utc=True).astype("str"),
        }
    )
    # A blank random row counts as passed over only if it stands above a filled one.
    return table.sort_values("label", na_position="first", ignore_index=True)


def _read(path: Path, data: Dataset) -> migrate.Content:
    stored = read_json(path, schemas.VERIFIED)
    if stored["made_for"] is None and data.number_form and data.number_form.per_cent:
        stored["labels"] = [migrate.exact_per_cent(label) for label in stored["labels"]]
    return stored
