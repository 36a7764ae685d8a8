"""`verified.json`, in which an audit's folder keeps every decision that it has been given."""

from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.errors import InputError, listing
from noisyjax.review.fingerprints import FINGERPRINT, spell_fingerprints
from noisyjax.review.label_summary import MADE_FOR, LabelSummary, ReviewedData
from noisyjax.review.verified import DECIDED_AT, Decision, Sample, Verified
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json, write_json
from noisyjax.storage.migrate import Content
from noisyjax.storage.migrate.verified import complete_verified
from noisyjax.storage.spreadsheet import escape_formula
from noisyjax.tasks.base import NO_CLASS_CELL, NO_TAGS_CELL, Task

VERIFIED = "verified.json"
_VERSION_OF_OTHER_LABELS = "0" * 16  # No labels have it, so it marks a decision as stale.


def store_verified(path: Path, verified: Verified, reviewed: ReviewedData, digest: str) -> None:
    """Writes the decisions.

    Each names its row by place, by id, by fingerprint and by lasting key, so that it can be found
    in this data, in a later version of it, and by another audit. `digest` is the hash by which the
    folder knows its data.
    """
    data = reviewed.data
    rows = np.array(sorted(verified.decisions), int)
    decisions = [verified.decisions[row] for row in rows.tolist()]
    content = {
        "rows": rows.tolist(),
        "ids": data.ids[rows].astype(str).tolist(),
        "fingerprints": reviewed.fingerprints.as_text(rows),
        "keys": spell_fingerprints(reviewed.fingerprints.lasting_keys[rows]),
        "given": data.names(data.y[rows]).tolist(),
        "labels": [decision.label for decision in decisions],
        "samples": [decision.sample for decision in decisions],
        "withdrawn": [decision.withdrawn for decision in decisions],
        "stale": [decision.stale for decision in decisions],
        "times": [decision.time for decision in decisions],
        "made_for": str(reviewed.label_summary),
        "data": digest,
        "undated": {name: list(labels.items()) for name, labels in verified.undated.items()},
    }
    write_json(path, schemas.VERIFIED, content)


def load_verified(path: Path, reviewed: ReviewedData, digest: str) -> Verified:
    """Reads the folder's own decisions, which may have been made on an earlier version of its data.

    If the labels have changed since, the decisions are stale. They still hold for their rows, but
    are no sample of today's labels, so each counts as chosen by hand.
    """
    stored = _read(path, reviewed.data)
    summary = LabelSummary.parse(stored["made_for"]) if stored["made_for"] else None
    is_outdated = summary is not None and summary.version != reviewed.label_summary.version
    # Earlier releases stored no digest, but their folders never took another version of the data.
    has_same_rows = stored["data"] in (digest, None)
    todays_rows = stored["rows"] if has_same_rows else _todays_rows(stored, reviewed)
    todays_row_of = dict(zip(stored["rows"], todays_rows, strict=True))

    decisions = {}
    lost_ids = []
    for place, stored_row in enumerate(stored["rows"]):
        decision = Decision(
            label=stored["labels"][place],
            sample=Sample.CHOSEN if is_outdated else Sample(stored["samples"][place]),
            withdrawn=stored["withdrawn"][place],
            stale=is_outdated or stored["stale"][place],
            time=stored["times"][place],
        )
        row = todays_row_of[stored_row]
        if row is not None:
            decisions[row] = decision
        elif not decision.withdrawn:
            lost_ids.append(stored["ids"][place])

    # The folder also keeps the labels of each file that gave no times. Move them to today's rows.
    undated: dict[str, dict[int, str | None]] = {}
    for file_name, labels in stored["undated"].items():
        undated[file_name] = {}
        for stored_row, label in labels:
            row = todays_row_of.get(stored_row)
            if row is not None:
                undated[file_name][row] = label

    warnings = []
    if lost_ids:
        warnings.append(
            f"{len(lost_ids):,} earlier decisions no longer apply, since their rows are gone or "
            f"have been edited. They had the ids {listing(lost_ids, most=5)}, and are kept with "
            "the earlier audit."
        )
    return Verified(decisions, warnings=warnings, undated=undated)


def decided_labels(path: Path) -> dict[int, str | None]:
    """Returns the label that a corrected copy gives each decided row, by the row's stored place."""
    stored = read_json(path, schemas.VERIFIED)
    answers = zip(stored["rows"], stored["labels"], strict=True)
    return {row: _corrected_label(answer) for row, answer in answers if answer is not None}


def _corrected_label(answer: str) -> str | None:
    """Returns the label of a row that was corrected to this answer. "None of these" empties it."""
    return None if answer == NO_CLASS_CELL else answer


def _todays_rows(stored: Content, reviewed: ReviewedData) -> list[int | None]:
    """Returns today's row for each stored decision, or None if the decision no longer applies.

    The row's label must be unchanged, or corrected to the person's answer. Any other edit of the
    label replaces the decision. The answer must also still be a possible label of this data.
    """
    data = reviewed.data
    all_keys = pd.Index(spell_fingerprints(reviewed.fingerprints.lasting_keys))
    rows = all_keys.get_indexer(stored["keys"])  # It is -1 for a row that is gone.
    todays_labels = data.names(data.y[rows])

    todays_rows = []
    checks = zip(rows.tolist(), todays_labels, stored["given"], stored["labels"], strict=True)
    for row, todays_label, given, answer in checks:
        is_unchanged = todays_label == given
        if answer is None:  # The row was skipped, or its decision was withdrawn.
            still_applies = is_unchanged
        else:
            was_corrected = todays_label == _corrected_label(answer)
            is_possible_label = answer == todays_label or as_label(data.task, answer) == answer
            still_applies = (is_unchanged or was_corrected) and is_possible_label
        row_exists = row >= 0
        todays_rows.append(row if row_exists and still_applies else None)
    return todays_rows


def as_label(task: Task, name: object) -> str | None:
    """Returns the task's spelling of a label that a program wrote, or None if it is no label."""
    if name == task.no_label:
        return task.no_label
    if not isinstance(name, str):
        return None
    try:
        # `source` serves only the error's message. `are_plain` means written by a program.
        [label] = task.read_typed(source="", texts=[name], are_plain=True)
    except InputError:
        return None
    return label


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
    is_random = samples.isin([Sample.CLAIMED, Sample.RANDOM])
    is_skipped = labels.isna()
    sample_cells = np.select(  # The first condition that holds gives the cell.
        [is_withdrawn, is_random, is_skipped, samples == Sample.QUEUE],
        ["withdrawn", "random", "skipped", "queue"],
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
    # The reader of this table drops blank random rows below the last filled one, as not yet
    # reached. These were reached and skipped, so the blank rows go first.
    return table.sort_values("label", na_position="first", ignore_index=True)


def _made_for_cells(stored: Content) -> np.ndarray:
    """Returns each decision's cell in the column `made_for`.

    That cell says which labels a decision was made for, and reading the table must give the same
    decisions again. So a decision that came without such a cell (`Sample.CLAIMED`) gets none, and
    a stale, chosen one gets a version that today's labels cannot have.
    """
    samples = np.array(stored["samples"])
    cells = np.full(len(samples), None, object)
    summary = LabelSummary.parse(stored["made_for"]) if stored["made_for"] else None
    if summary:
        cells[samples != Sample.CLAIMED] = str(summary)
        # A row marked as stale is read back as chosen. So marking any other would lose its sample.
        is_stale_and_chosen = (samples == Sample.CHOSEN) & np.array(stored["stale"])
        cells[is_stale_and_chosen] = str(summary._replace(version=_VERSION_OF_OTHER_LABELS))
    return cells


def _read(path: Path, data: Dataset) -> Content:
    """Reads the file. A file of version 1 has no ids, and rounds labels that are percentages.

    `data` serves to mend both.
    """
    stored = read_json(path, schemas.VERIFIED)
    return complete_verified(path, stored, data.ids, data.task.is_per_cent)
