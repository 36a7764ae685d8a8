"""Audit folders that earlier releases wrote.

Two steps only leave a mark in the configuration, with the release that wrote the folder. The rest
of the upgrade needs the data and touches other files, so `plan_upgrade` reads those marks later.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.storage.migrate import verified
from noisyjax.storage.migrate.steps import Content, Step, add_optimizer, unchanged
from noisyjax.storage.spreadsheet import unescape_formula

# What a folder could hold up to version 3, beside the copies under `corrected/`.
_OUTPUTS_OF_VERSION_3 = (
    "config.json",
    "labels.csv",
    "corrected.csv",
    "summary.json",
    "skipped.csv",
    "model.npz",
    "changes.csv",
    "report.html",
    "annotators.csv",
    "confusions.csv",
)


def _to_version_4(config: Content) -> Content:
    """Marks a folder that has no record of its verified rows, nor of edits to its files."""
    config["setup"]["augment"] = None
    return config | {"earlier_release": config["environment"]["noisyjax"]}


def _to_version_5(config: Content) -> Content:
    """Marks a folder whose labels, if they were per cents, had rounding errors."""
    return config | {"inexact_per_cents": config["environment"]["noisyjax"]}


STEPS: list[Step] = [add_optimizer, unchanged, _to_version_4, _to_version_5]


class AuditedLabels(NamedTuple):
    """The labels of the data as they are read today, to compare with an older folder's."""

    dataset_name: str
    ids: np.ndarray  # [N]
    row_numbers: np.ndarray  # [N], each row's place in its file.
    codes: np.ndarray  # [N], indices into `classes`, or -1 for no label.
    classes: Sequence[str]
    per_cents: np.ndarray | None  # The values of the labelled rows, if they are per cents.


class Upgrade(NamedTuple):
    """What to do with an older folder before an audit writes in it."""

    backup: Path  # The sub-folder that gets a copy of each of `outputs`.
    outputs: list[str]  # The files that the user may have edited, since nothing recorded edits.
    verified: Content | None  # What `verified.json` should hold, if that could be recovered.


def plan_upgrade(folder: Path, config: Content | None, labels: AuditedLabels) -> Upgrade | None:
    """Returns the upgrade that the folder needs, or None if it needs none. Writes nothing.

    `config` is the folder's stored configuration after `STEPS`, or None if the folder is new.
    """
    if not config or not config.get("earlier_release"):  # `_to_version_4` leaves that mark.
        return None
    copies = [f"corrected/{copy.name}" for copy in folder.glob("corrected/*")]
    is_same_file = Path(config["dataset"]).name == Path(labels.dataset_name).name
    return Upgrade(
        backup=folder / f"release-{config['earlier_release']}",
        outputs=[*_OUTPUTS_OF_VERSION_3, *copies],
        verified=_recover_verified(folder / "labels.csv", labels) if is_same_file else None,
    )


def backup_for_outdated_models(
    folder: Path, config: Content | None, labels: AuditedLabels
) -> Path | None:
    """Returns where to move the folder's models, if an earlier release trained them on this data.

    That release may have read the same rows in another way, so that the folder's setup differs
    from today's although the data is the same. For any other folder, this returns None.
    """
    upgrade = plan_upgrade(folder, config, labels)
    # The upgrade has `verified` only if the folder's rows and labels are today's, which shows that
    # the models were trained on this data.
    if upgrade and upgrade.verified:
        return upgrade.backup
    # `_to_version_5` leaves the mark "inexact_per_cents", whose value is the folder's release.
    if not config or "inexact_per_cents" not in config or labels.per_cents is None:
        return None
    if _equal_but_for_rounding(folder / "labels.csv", labels.per_cents):
        return folder / f"release-{config['inexact_per_cents']}"
    return None


def _equal_but_for_rounding(labels_csv: Path, values: np.ndarray) -> bool:
    """Returns whether the file's given labels are these values, in any order."""
    try:
        stored = pd.read_csv(labels_csv)["given_label"].dropna()
        return np.allclose(np.sort(stored), np.sort(values), rtol=1e-12, atol=0)
    except (OSError, ValueError, KeyError):
        return False


def _recover_verified(labels_csv: Path, labels: AuditedLabels) -> Content | None:
    """Returns the decisions that an older `labels.csv` shows, or None if it is of other labels."""
    try:
        table = pd.read_csv(labels_csv, dtype=str, keep_default_na=False).map(unescape_formula)
        # An earlier release may have numbered the rows where today's finds a column of ids.
        for ids in (labels.ids, labels.row_numbers):
            line_of_row = pd.Index(table["id"]).get_indexer(ids.astype(str))  # [N], -1 for none.
            has_every_row = (line_of_row >= 0).all()
            in_data_order = table.iloc[line_of_row].reset_index(drop=True)
            given_codes = pd.Index(labels.classes).get_indexer(in_data_order["given_label"])
            if has_every_row and np.array_equal(given_codes, labels.codes):
                return _decisions_in(in_data_order, labels.classes)
    except (OSError, ValueError, KeyError):
        pass
    return None


def _decisions_in(table: pd.DataFrame, classes: Sequence[str]) -> Content:
    """Returns the content of a `verified.json`, from the table of an older `labels.csv`.

    There, the `suggested_label` of a verified row is the label that the person gave it.
    """
    checked_rows = np.flatnonzero(table["verified"] == "1")
    skipped_rows = np.flatnonzero(table.get("skipped") == "1")  # Empty without that column.
    codes = pd.Index(classes).get_indexer(table["suggested_label"])
    names = np.array([*classes, "(none of these)"])  # The code -1 takes the last name.
    version_1 = {
        "rows": checked_rows.tolist(),
        "labels": names[codes[checked_rows]].tolist(),
        "random": [False] * len(checked_rows),
        "skipped": skipped_rows.tolist(),
        "passed": [],
    }
    return verified.to_version_2(version_1)
