"""Unfinished runs on disk, and stopping cleanly on a signal."""

import contextlib
import hashlib
import shutil
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from absl import logging

from noisyjax.storage.archive import Damaged, read_archive, write_archive
from noisyjax.storage.schemas import CHECKPOINT
from noisyjax.training.engine.waves import Snapshot, Wave
from noisyjax.training.plan import Lane, Plan

CHECKPOINTS = "checkpoints"  # Their sub-folder.
_SNAPSHOTS_KEPT = 2  # Of each run. The one before the latest stands in if that is damaged.
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """A signal ended the job, after its work was saved."""

    def __init__(self, number: int, folder: Path) -> None:
        super().__init__(f"Stopped, and saved. To go on, repeat the job with --out={folder}")
        self.number = number


def checkpoint_name(plan: Plan, lane: Lane, is_helper: bool) -> str:
    """Returns a name that tells a run from the others of its folder.

    The folder itself fixes the data and the recipe, so the name need not cover those.
    """
    description = repr((plan.method.label, plan.sizes.steps))
    # A helper model may equal a plain run in all else. But its snapshots hold no learning curve,
    # so the plain run must not resume from them.
    if is_helper:
        description += " helper"
    digest = hashlib.sha256(description.encode())
    for leaf in jax.tree.leaves(lane):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


class Checkpoints:
    """Keeps each run's snapshots in `checkpoints/<name>/<step>.npz` of a result folder."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder = folder
        self._root = folder / CHECKPOINTS
        self._seconds_between_saves = seconds
        self._last_save: dict[str, float] = {}  # Of each wave, by the name of its first run.
        self._files_lock = threading.Lock()  # Waves may train in threads.
        self._received_signal: int | None = None

    def next_wave(self, names: Sequence[str]) -> tuple[int, list[Snapshot]]:
        """Returns how many of these runs, from the first on, can train as one wave.

        Also returns their latest snapshots, or none if they have yet to start.
        """
        first = self._latest(names[0])
        snapshots = [first]
        for name in names[1:]:
            snapshot = self._latest(name)
            if _progress(snapshot) != _progress(first):
                break
            snapshots.append(snapshot)
        # Either all of these runs have a snapshot, or none has.
        existing = [snapshot for snapshot in snapshots if snapshot is not None]
        return len(snapshots), existing

    def save_if_due(self, wave: Wave, names: Sequence[str]) -> None:
        """Saves the wave's runs if that is due. Then raises `Stopped` if a signal has come."""
        wave_name = names[0]
        last_save = self._last_save.setdefault(wave_name, time.monotonic())
        is_due = time.monotonic() - last_save >= self._seconds_between_saves
        must_stop = self._received_signal is not None
        if wave.step > 0 and (is_due or must_stop):
            snapshots = wave.snapshots()
            with self._files_lock:
                for name, snapshot in zip(names, snapshots, strict=True):
                    self._save(name, wave.step, snapshot)
            self._last_save[wave_name] = time.monotonic()
        self.stop_if_asked()

    def remove(self, names: Iterable[str]) -> None:
        """Removes the snapshots of finished runs. Call it once their results are stored."""
        with self._files_lock:
            for name in names:
                shutil.rmtree(self._root / name, ignore_errors=True)
            with contextlib.suppress(OSError):  # Other runs' snapshots may remain.
                self._root.rmdir()

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Puts off Ctrl-C and SIGTERM until the work is saved. A second one acts at once."""
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in _SIGNALS:
                handler = signal.getsignal(number)  # None if it was not set from Python.
                previous_handlers[number] = signal.SIG_DFL if handler is None else handler

        def restore_handlers() -> None:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

        def note_signal(number: int, frame: object) -> None:
            self._received_signal = number
            restore_handlers()

        for number in previous_handlers:
            signal.signal(number, note_signal)
        try:
            yield
        finally:
            restore_handlers()
        self.stop_if_asked()

    def stop_if_asked(self) -> None:
        """Raises `Stopped` if a signal has come."""
        if self._received_signal is not None:
            raise Stopped(self._received_signal, self._folder)

    def _save(self, name: str, step: int, snapshot: Snapshot) -> None:
        path = self._root / name / f"{step}.npz"
        if not path.exists():
            write_archive(path, CHECKPOINT, {}, snapshot, compress=False)
        for older in self._newest_first(name)[_SNAPSHOTS_KEPT:]:
            older.unlink()

    def _latest(self, name: str) -> Snapshot | None:
        """Returns the run's newest snapshot that is whole."""
        with self._files_lock:
            for path in self._newest_first(name):
                try:
                    return read_archive(path, CHECKPOINT)["arrays"]
                except Damaged:
                    logging.warning("The checkpoint %s is damaged. Its steps train again.", path)
                    path.unlink()
        return None

    def _newest_first(self, name: str) -> list[Path]:
        paths = (self._root / name).glob("*.npz")  # Each is named by its step.
        return sorted(paths, key=lambda path: int(path.stem), reverse=True)


def _progress(snapshot: Snapshot | None) -> tuple[int, int] | None:
    """Returns what the runs of one wave must share: the step and the convolution algorithm."""
    if snapshot is None:
        return None
    return int(snapshot["step"]), int(snapshot["convolutions"])
