"""Orbax's checkpointers. Only a job that needs one imports this, since Orbax is slow to import.

A snapshot is one archive, written in the calling thread. Orbax's own handler reads and writes all
arrays at once, and after one error each of the others prints a traceback from its thread.
"""

import dataclasses
import functools
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from noisyjax.storage.archive import Damaged, read_archive
from noisyjax.storage.formats import CHECKPOINT

_ARCHIVE = "snapshot.npz"


class _Handler(ocp.CheckpointHandler):
    def save(self, directory: Any, args: "Arrays") -> None:
        header = json.dumps(CHECKPOINT.stamp)
        np.savez(Path(directory, _ARCHIVE), allow_pickle=False, header=header, **args.arrays)

    def restore(self, directory: Any, args: "Arrays") -> dict[str, Any]:
        if Path(directory, "_METADATA").exists():
            return _restore_tree(directory)
        if not (path := Path(directory, _ARCHIVE)).exists():
            raise Damaged(f"{path} is missing.")
        return read_archive(path, CHECKPOINT)


@ocp.args.register_with_handler(_Handler, for_save=True, for_restore=True)
@dataclasses.dataclass
class Arrays(ocp.args.CheckpointArgs):
    """What the checkpointer saves."""

    arrays: dict[str, Any] = dataclasses.field(default_factory=dict)


@functools.cache
def checkpointer() -> Any:
    """One that waits for no other process, since each trains waves of its own."""
    return ocp.Checkpointer(_Handler(), multiprocessing_options=_alone())


def _alone() -> Any:
    here = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})


def _restore_tree(path: Any) -> dict[str, Any]:
    """A checkpoint of releases 0.1 and 0.2, which Orbax's own handler wrote."""
    _ignore_abandoned_reads()
    content = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone()).restore(path)
    digest = hashlib.sha256()
    for name, array in sorted(content["arrays"].items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    if content["digest"] != digest.hexdigest():
        raise Damaged(f"{path} is damaged.")
    return CHECKPOINT.upgrade(path, content)


@functools.cache
def _ignore_abandoned_reads() -> None:
    """After a read fails, the others end at some later time, and find their event loop closed."""
    report = sys.unraisablehook

    def hook(fault: Any) -> None:
        if str(fault.exc_value) != "Event loop is closed":
            report(fault)

    sys.unraisablehook = hook
