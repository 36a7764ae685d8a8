"""Unfinished runs on disk, and stopping cleanly on a signal."""

import contextlib
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from absl import logging

from noisyjax.storage.archive import Damaged, read_archive, write_archive
from noisyjax.storage.schemas import CHECKPOINT

_KEPT = 2  # The one before the latest stands in if that is damaged.
_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Snapshot = dict[str, np.ndarray]


class Stopped(KeyboardInterrupt):
    """A signal ended the job, after its work was saved."""

    def __init__(self, number: int, folder: Path) -> None:
        super().__init__(f"Stopped, and saved. To go on, repeat the job with --out={folder}")
        self.number = number


class Checkpoints:
    """Keeps each run's snapshots in `checkpoints/<run>/<step>.npz` of a result folder."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._root, self._seconds = folder, folder / "checkpoints", seconds
        self._last, self._signal = time.monotonic(), 0
        self.finished: set[str] = set()

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Puts off Ctrl-C and SIGTERM until the work is saved. A second one acts at once."""
        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.getsignal(number) or signal.SIG_DFL for number in _SIGNALS if main}

        def put_back() -> None:
            for number, handler in before.items():
                signal.signal(number, handler)

        def note(number: int, _: object) -> None:
            self._signal = number
            put_back()

        for number in before:
            signal.signal(number, note)
        try:
            yield
        finally:
            put_back()
        self.stop_if_asked()

    def offer(self, step: int, snapshots: Callable[[], Mapping[str, Snapshot]]) -> None:
        """Saves a wave's runs, by name, if that is due. Then stops if a signal has come."""
        if step and (self._signal or time.monotonic() - self._last >= self._seconds):
            for run, snapshot in snapshots().items():
                if not (path := self._root / run / f"{step}.npz").exists():
                    write_archive(path, CHECKPOINT, {}, snapshot, compress=False)
                for older in self._saved(run)[_KEPT:]:
                    older.unlink()
            self._last = time.monotonic()
        self.stop_if_asked()

    def latest(self, run: str) -> Snapshot | None:
        """The run's newest snapshot that is whole."""
        for path in self._saved(run):
            try:
                return read_archive(path, CHECKPOINT)["arrays"]
            except Damaged:
                logging.warning("The checkpoint %s is damaged. The steps in it train again.", path)
                path.unlink()
        return None

    def clear(self) -> None:
        """Removes the snapshots of the `finished` runs. Call it once their results are stored."""
        while self.finished:
            shutil.rmtree(self._root / self.finished.pop(), ignore_errors=True)
        with contextlib.suppress(OSError):
            self._root.rmdir()
        self._last = time.monotonic()

    def _saved(self, run: str) -> list[Path]:
        """Newest first."""
        return sorted((self._root / run).glob("*.npz"), key=lambda path: -int(path.stem))

    def stop_if_asked(self) -> None:
        """Raises `Stopped` if a signal has come."""
        if self._signal:
            raise Stopped(self._signal, self._folder)
