"""All that is known of the files that earlier releases wrote.

The rest of the package reads only the latest version of each format. A *step* takes a file's
content from one version to the next, and `STEPS` lists them for each kind of file. A format's
version is one more than its number of steps, so adding a step is what raises the version.

An older audit and its verified rows need more than steps, because they can only be understood
beside the data. `audits.py`, `verified.py` and `exports.py` have the functions for that.

`tests/stored/` keeps what each release wrote.
"""

from collections.abc import Sequence

from noisyjax.storage.migrate import audits, models, sweeps, verified
from noisyjax.storage.migrate.steps import Content, Step, unchanged

__all__ = ["STEPS", "Content"]

STEPS: dict[str, Sequence[Step]] = {
    "model": models.STEPS,
    "sweep": sweeps.CONFIG_STEPS,
    "run": sweeps.RUN_STEPS,
    "audit": audits.STEPS,
    "verified": verified.STEPS,
    "checkpoint": [unchanged, unchanged],  # Versions 1 and 2 were folders, which are never read.
}
