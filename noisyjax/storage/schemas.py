"""Every stored format. To change one, add a step in `migrate/`, which raises its version."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from noisyjax.errors import InputError, listing
from noisyjax.storage.migrate import STEPS, Content


class Format(NamedTuple):
    """One kind of file."""

    kind: str  # Its name in the stamp, in messages and in `migrate.STEPS`.
    required: Sequence[str] = ()  # The keys that every version has.

    @property
    def stamp(self) -> Content:
        """The two keys that mark a file as this format's latest version."""
        version = len(STEPS.get(self.kind, ())) + 1  # Each step of migration adds a version.
        return {"format": f"noisyjax-{self.kind}", "format_version": version}

    def upgrade(self, path: Path, content: object) -> Content:
        """Returns the content in the latest version. Refuses other formats and later versions."""
        if not isinstance(content, dict) or content.get("format") != self.stamp["format"]:
            raise InputError(f"{path} is not a noisyjax {self.kind} file.")
        version = content.get("format_version")
        latest = self.stamp["format_version"]
        if version not in range(1, latest + 1):
            raise InputError(
                f"{path} has format version {version}, and this release reads up to version "
                f"{latest}. Upgrade noisyjax."
            )
        missing = [key for key in self.required if key not in content]
        if missing:
            raise InputError(f"{path} is damaged: it lacks {listing(missing)}.")

        steps_taken = content["format_version"] - 1
        for step in STEPS.get(self.kind, ())[steps_taken:]:
            content = step(content)
        return content | self.stamp


# A sweep's config.json.
SWEEP = Format("sweep", ["setup", "grid", "matrices", "classes", "notes", "test_labels_are_noisy"])
# One finished run of a sweep.
RUN = Format("run", ["run_id", "spec", "status", "environment"])
# A run's probabilities for its training and test rows.
RUN_PREDICTIONS = Format("predictions", ["classes"])
# A trained model, with all that it needs to read new inputs.
MODEL = Format(
    "model",
    [
        "model",
        "classes",
        "integer_classes",
        "columns",
        "encoder",
        "shape",
        "dtype",
        "bound",
        "centre",
        "spread",
    ],
)
# The state of runs that have not finished.
CHECKPOINT = Format("checkpoint")
# An audit's config.json.
AUDIT = Format("audit", ["setup"])
# One model's predictions for the rows of an audit that it did not train on.
PREDICTIONS = Format("beliefs")
# All that an audit's models predicted, from which its review starts.
HELD_OUT = Format("held-out", ["leaks", "ensembles", "model_warnings"])
# The rows of the data that a folder's last audit was of, and where they came from.
ROWS = Format("rows", ["data", "made_for", "vote_count", "loaded_from", "is_bare"])
# An audit's verified.json, which holds a person's decisions.
VERIFIED = Format("verified", ["rows", "labels"])
# The hashes of a folder's outputs, by which an edit is noticed.
WRITTEN = Format("written", ["hashes"])
# What an audit's corrected copy was made from.
COPY = Format("copy", ["corrections", "decisions"])
# An audit's summary.json.
SUMMARY = Format("summary")
