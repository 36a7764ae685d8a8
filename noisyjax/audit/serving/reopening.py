"""Bringing a finished audit back from its folder and its data. Nothing trains."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from noisyjax.audit.admission import admit, as_dataset
from noisyjax.audit.audit_folder import HELD_OUT, ROWS, AuditFolder
from noisyjax.audit.reviewing import ScoredAudit
from noisyjax.audit.stored_predictions import read_held_out
from noisyjax.audit.versions import DataVersion, read_version
from noisyjax.data.dataset import Dataset
from noisyjax.data.load import LoadOptions
from noisyjax.errors import InputError
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json
from noisyjax.storage.result_folder import CONFIG


class ReopenedAudit(NamedTuple):
    """A finished audit, before its folder is locked."""

    scored: ScoredAudit
    folder: AuditFolder
    votes: object  # Their file or frame, if they are no part of the data.


def reopen(path: Path, data: Any, labels: Any, loading: Mapping[str, Any]) -> ReopenedAudit:
    """Loads the audit's data again, and refuses it if it has changed.

    `data`, `labels` and `loading` are as for `run_review`.
    """
    if not path.is_dir():
        raise InputError(f"There is no folder {path}. Give the --out of an audit.")
    config = read_json(path / CONFIG, schemas.AUDIT)
    audited_version = read_version(path / ROWS)
    if audited_version is None or not (path / HELD_OUT).exists():
        raise InputError(
            f"The audit in {path} has not finished, or is of an earlier release. Repeat it with "
            f"--out={path}. It keeps its decisions, and the models that it has trained."
        )

    user_gave_data = data is not None or labels is not None or loading.get("votes") is not None
    if not user_gave_data and not audited_version.is_on_disk:
        raise InputError(
            f"The audit in {path} was of data in memory, of which the folder has no copy. In "
            f"Python, call noisyjax.run_review({str(path)!r}, data) with the same data."
        )
    stored_source, options = _stored_arguments(audited_version, data, labels, loading)
    if data is None and labels is None:
        data = stored_source
    dataset = _load(data, labels, options, was_given=user_gave_data)
    audited = admit(dataclasses.replace(dataset, name=config["dataset"]))

    settings = {name: config[name] for name in ("dataset", "loaded_with", "setup", "environment")}
    folder = AuditFolder(path, settings, audited.reviewed, checkpoint_seconds=0)
    loaded_version = folder.version  # It describes the data that the folder has just been given.
    if not loaded_version.is_same_as(audited_version):
        raise InputError(
            f"{dataset.name} does not have the rows and labels that the audit in {path} was of. If "
            "you have corrected it or added rows, audit it in that folder again, which keeps "
            "your decisions."
        )
    stored = read_held_out(path / HELD_OUT)
    scored = ScoredAudit.of(
        audited=audited,
        held_out=stored.held_out,
        seed=config["setup"]["seed"],
        is_new=audited_version.is_new,
        model_warnings=stored.model_warnings,
    )
    return ReopenedAudit(scored, folder, options.votes)


def _stored_arguments(
    version: DataVersion, data: Any, labels: Any, loading: Mapping[str, Any]
) -> tuple[str | None, LoadOptions]:
    """Returns the source that the audit loaded, and how to load it or the user's `data`."""
    stored = version.loaded_from or {}
    keywords = {}
    if not isinstance(data, Dataset):  # A Dataset is loaded already, and needs no keywords.
        names = [field.name for field in dataclasses.fields(LoadOptions)]
        keywords = {name: stored[name] for name in names if name in stored}
    if labels is not None:
        keywords.pop("label_column", None)
    keywords.update(loading)  # The user's keywords replace the stored ones.
    return stored.get("source"), LoadOptions(**keywords)


def _load(data: Any, labels: Any, options: LoadOptions, *, was_given: bool) -> Dataset:
    """Loads the data. Unless it `was_given` by the user, it is the source that the audit stored."""
    is_path = isinstance(data, str) and Path(data).is_absolute()
    if not was_given and is_path and not Path(data).exists():
        raise InputError(f"The audited data is no longer at {data}. Give its place as --dataset.")
    return as_dataset(data, labels, options)
