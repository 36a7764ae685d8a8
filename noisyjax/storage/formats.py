"""Every stored format, and the migrations that bring its earlier versions up to date.

To change a format, add a migration to its line below. That raises its version. Then keep a
small example that the last release wrote in `tests/stored/`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.errors import InputError, listing

Content = dict[str, Any]  # A file's JSON values and, if it has any, its `arrays`.


@dataclasses.dataclass(frozen=True)
class Format:
    """One kind of file."""

    kind: str
    required: Sequence[str] = ()  # The keys that every version has.
    migrations: Sequence[Callable[[Content], Content]] = ()  # From version 1 to 2, and so on.

    @property
    def stamp(self) -> Content:
        """What marks a file as this format's latest version."""
        return {"format": f"noisyjax-{self.kind}", "format_version": len(self.migrations) + 1}

    def upgrade(self, path: Path, content: object) -> Content:
        """The content in the latest version. Refuses another kind of file, or a later version."""
        if not isinstance(content, dict) or content.get("format") != self.stamp["format"]:
            raise InputError(f"{path} is not a noisyjax {self.kind} file.")
        version, latest = content.get("format_version"), self.stamp["format_version"]
        if version not in range(1, latest + 1):
            raise InputError(
                f"{path} has format version {version}, and this release reads up to version "
                f"{latest}. Upgrade noisyjax."
            )
        if missing := [key for key in self.required if key not in content]:
            raise InputError(f"{path} is damaged: it lacks {listing(missing)}.")
        for migrate in self.migrations[content["format_version"] - 1 :]:
            content = migrate(content)
        return content | self.stamp


def _model_2(model: Content) -> Content:
    """Version 2 adds deep grey images, several networks, their convolutions and a code hash."""
    return model | {"grey_levels": {}, "networks": 1, "convolutions": "auto", "code": {}}


def _model_3(model: Content) -> Content:
    """Version 3 reads text and dates."""
    return model | {"text_encoder": None}


def _model_4(model: Content) -> Content:
    """Version 4 has the labels' type, a frame's column names, and how each column was spelled.

    Before it, dates were in UTC and in one order, an empty cell had no category, and texts were
    cut sooner.
    """
    then: dict[str, Content] = {
        "date": {"zone": "utc", "marks": "-/. "},
        "category": {"gaps": True},
        "text": {"characters": 2000},
    }
    columns = [column | then.get(column["use"], {}) for column in model["columns"]]
    return model | {"labels": None, "feature_names": [], "columns": columns}


def _checkpoint_2(checkpoint: Content) -> Content:
    """Version 2 names its arrays. Version 1 numbered them: step, loss, state and curve."""
    old = checkpoint["arrays"]
    step, loss, *rest = (old[str(place)] for place in range(len(old) - 1))
    names = [
        "step",
        "train_loss",
        "test_accuracy",
        "noisy_test_accuracy",
        "confusion",
        "finite",
        "q",
    ]
    if rest[-1].dtype == bool:  # With many classes the curve had no matrices.
        names = [name for name in names if name not in ("confusion", "q")]
    start = len(rest) - len(names) * int(old["points"])
    arrays = {"step": step, "loss": loss} | {f"state.{i}": x for i, x in enumerate(rest[:start])}
    for place, name in enumerate(names if old["points"] else ()):
        arrays[f"curve.{name}"] = np.stack(rest[start + place :: len(names)])
    return checkpoint | {"arrays": arrays}


def _audit_2(config: Content) -> Content:
    """Version 2 has a choice of optimiser, and a validation split."""
    recipe = {"optimizer": "adamw", "momentum": 0.9, "milestones": [0.5, 0.75], "validation": 0.0}
    return config | {"setup": config["setup"] | recipe}


def _sweep_2(config: Content) -> Content:
    """Version 2 has those too, lists every grid, and sets aside the runs of earlier code."""
    return _audit_2(config) | {"grids": [config["grid"]], "superseded": []}


def _sweep_3(config: Content) -> Content:
    """Version 3 guards the methods that find Q, and reads more of a table.

    An earlier folder goes on as it began, so that its runs stay comparable.
    """
    return config | {"first_release": True}


def _audit_3(config: Content) -> Content:
    """Version 3 pools trees with the networks, whose beliefs still serve."""
    return config | {"first_release": True}


def _audit_4(config: Content) -> Content:
    """Version 4 keeps the verified rows, and a record by which edited files are noticed."""
    return config | {"release": "0.1.0" if config["first_release"] else "0.2.0"}


def _run_2(run: Content) -> Content:
    """Version 2 marks an oracle. It also has the rates and the method's fields: see its folder."""
    return run | {
        "spec": run["spec"] | {"params": None, "oracle": run["spec"]["method"] == "known_q"}
    }


_MODEL_KEYS = "model classes integer_classes columns encoder shape dtype bound centre spread"

SWEEP = Format(
    "sweep",
    ["setup", "grid", "matrices", "classes", "notes", "test_labels_are_noisy"],
    [_sweep_2, _sweep_3],
)
RUN = Format("run", ["run_id", "spec", "status", "environment"], [_run_2])
MODEL = Format("model", _MODEL_KEYS.split(), [_model_2, _model_3, _model_4])
CHECKPOINT = Format("checkpoint", ["arrays"], [_checkpoint_2])
AUDIT = Format("audit", ["setup"], [_audit_2, _audit_3, _audit_4])
BELIEFS = Format("beliefs")
VERIFIED = Format("verified", ["rows", "labels", "random", "skipped", "passed"])
WRITTEN = Format("written", ["hashes"])
SUMMARY = Format("summary", ["verified_rows"])
