"""Unfinished waves on disk, through Orbax, and stopping cleanly on a signal."""

import contextlib
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from absl import logging

from noisyjax.errors import InputError
from noisyjax.storage.archive import Damaged

_KEPT = 2  # The one before the latest stands in if that is damaged.
_DAMAGED = ".damaged"
_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Snapshot = dict[str, np.ndarray]


class Stopped(KeyboardInterrupt):
    """A signal ended the job, after its work was saved."""

    def __init__(self, number: int, folder: Path) -> None:
        super().__init__(f"Stopped, and saved. To go on, repeat the job with --out={folder}")
        self.number = number


class Checkpoints:
    """Keeps each wave's snapshots in `checkpoints/<wave>/<step>` of a result folder."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._root, self._seconds = folder, folder / "checkpoints", seconds
        self._last, self._signal = time.monotonic(), 0
        self._waves: set[str] = set()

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

    def offer(self, wave: str, step: int, snapshot: Callable[[], Snapshot]) -> None:
        """Saves the snapshot if one is due, and then stops if a signal has come."""
        due = self._signal or time.monotonic() - self._last >= self._seconds
        if due and step and not (self._root / wave / str(step)).exists():
            self._save(wave, step, snapshot())
            self._last = time.monotonic()
        self.stop_if_asked()

    def latest(self, wave: str) -> Snapshot | None:
        """The wave's newest snapshot that is whole."""
        self._waves.add(wave)
        for path in self._saved(wave):
            if snapshot := _restore(path):
                return snapshot
            logging.warning("The checkpoint %s is damaged. The steps in it train again.", path)
            path.rename(path.with_name(f"{path.name}-{time.time_ns()}{_DAMAGED}"))
        return None

    def clear(self) -> None:
        """Removes the snapshots of the waves so far. Call it once their results are stored."""
        while self._waves:
            shutil.rmtree(self._root / self._waves.pop(), ignore_errors=True)
        with contextlib.suppress(OSError):
            self._root.rmdir()
        self._last = time.monotonic()

    def _save(self, wave: str, step: int, arrays: Snapshot) -> None:
        from noisyjax.engine.snapshots import Arrays, checkpointer

        self._prune(wave)  # Of what a killed job left half written.
        try:
            checkpointer().save((self._root / wave / str(step)).absolute(), args=Arrays(arrays))
        except (OSError, ValueError, RuntimeError) as error:
            free = shutil.disk_usage(self._folder).free / 2**20
            raise InputError(
                f"Cannot save a checkpoint in {self._folder}, whose disk has {free:,.0f} MiB free: "
                f"{str(error)[:160]}. Earlier work is kept. Make room, and repeat the job."
            ) from error
        finally:
            self._prune(wave)

    def _prune(self, wave: str) -> None:
        kept = self._saved(wave)[:_KEPT]
        for path in set((self._root / wave).glob("*")).difference(kept, self._set_aside(wave)):
            shutil.rmtree(path, ignore_errors=True)

    def _saved(self, wave: str) -> list[Path]:
        """Newest first. Orbax gives a folder its plain name only when it is complete."""
        found = [path for path in (self._root / wave).glob("*") if path.name.isdigit()]
        return sorted(found, key=lambda path: -int(path.name))

    def _set_aside(self, wave: str) -> list[Path]:
        return list((self._root / wave).glob(f"*{_DAMAGED}"))

    def stop_if_asked(self) -> None:
        """Raises `Stopped` if a signal has come."""
        if self._signal:
            raise Stopped(self._signal, self._folder)


def _restore(path: Path) -> Snapshot | None:
    """A checkpoint's content, or None if it is damaged. An error of the system is not damage."""
    from noisyjax.engine.snapshots import Arrays, checkpointer

    for last_try in (False, True):
        try:
            return checkpointer().restore(path.absolute(), args=Arrays())["arrays"]
        except Damaged:
            return None
        except InputError:
            raise
        except Exception as error:  # Orbax has no one error for damage.
            if last_try and (cause := _system_error(path, error)):
                raise InputError(
                    f"Cannot read the checkpoint {path}: {cause}. It is kept, so repeat the job."
                ) from error
    return None


def _system_error(path: Path, error: Exception) -> Exception | None:
    if isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError):
        return error
    try:
        for file in filter(Path.is_file, path.rglob("*")):
            file.read_bytes()
    except OSError as found:
        return found
    return None
