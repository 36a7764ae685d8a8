"""A result folder: checking it, locking it, and recording its configuration.

The section `setup` of a folder's `config.json` describes the data, the model and the training.
A folder takes results of one setup only, so that all its results can be compared and reused.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from noisyjax.errors import InputError
from noisyjax.storage.archive import read_json, write_json
from noisyjax.storage.atomic import LOCK, PARTIAL, wait_until
from noisyjax.storage.schemas import Format

CONFIG = "config.json"
_TEMPORARY_SUFFIXES = (PARTIAL, Path(LOCK).suffix)
_WAIT_SECONDS = 300  # For a job's first process to load its data and open the folder.


class Folder:
    """A folder that is new, empty, or holds results of the same setup.

    Attributes:
        path: Where it is.
        config: This job's configuration, as it would be read back from JSON.
        stored: The configuration that an earlier job left there, or None.
    """

    def __init__(self, path: Path, kind: Format, config: Mapping[str, Any]) -> None:
        """Checks that the folder can take this configuration. It writes nothing yet."""
        self.path = path
        as_read_back = json.loads(json.dumps(config))  # Tuples become lists, for example.
        self.config: Any = kind.stamp | as_read_back
        self.stored: dict[str, Any] | None = None
        self._kind = kind
        self.check()

    def check(self) -> None:
        """Reads `stored`, and refuses a folder that holds other files or another setup."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a new or empty folder for the results.")
        counts_as_empty = all(
            entry.name.endswith(_TEMPORARY_SUFFIXES) for entry in self.path.iterdir()
        )
        if counts_as_empty:
            return
        try:
            self.stored = read_json(self.path / CONFIG, self._kind)
        except InputError as error:
            raise InputError(f"{error} The folder is not empty, so choose another.") from error
        self.refuse_change("setup")

    def refuse_change(self, section: str) -> None:
        """Refuses a value in this section of the configuration that differs from the stored one."""
        stored = self.stored[section] if self.stored else {}
        for name, value in self.config[section].items():
            if name not in stored or stored[name] == value:
                continue
            if name == "data":
                raise InputError(
                    f"{self.path} holds results for other data: the rows, their labels, their ids "
                    "or how they are read differ. Choose a new folder."
                )
            raise InputError(
                f"{self.path} holds results for another {name} ({stored[name]}, not {value}). "
                "Use the stored one, or choose a new folder."
            )

    @contextlib.contextmanager
    def open(self, process: int = 0) -> Iterator[None]:
        """Makes the folder, records the configuration, and keeps other jobs out meanwhile.

        The lock is the operating system's, so it ends with its process, however that ends.

        Args:
            process: This process's index in a job of several. Only process 0 writes here.
        """
        lock = filelock.FileLock(self.path / LOCK.format(process), timeout=0)
        with contextlib.ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(lock)
                if process == 0:
                    self._start_job()
                else:
                    self._join_job()
            except filelock.Timeout as error:
                raise InputError(
                    f"Another job is using {self.path}. Wait for it, or choose another folder."
                ) from error
            except OSError as error:
                raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
            yield

    def prepare(self) -> None:
        """Removes what a killed job left half written. It runs first, once the lock is held."""
        shutil.rmtree(self.path / PARTIAL, ignore_errors=True)
        # `replacing` names a half-written file <name>.<process id>-<thread id>.partial.
        for path in list(self.path.rglob(f"*.[0-9]*{PARTIAL}")):
            path.unlink(missing_ok=True)

    def _start_job(self) -> None:
        self.check()  # Another job may have come and gone since the first check.
        self.prepare()
        write_json(self.path / CONFIG, self._kind, self.config)

    def _join_job(self) -> None:
        """Waits for the job's first process to record the configuration, and checks against it."""
        if not wait_until((self.path / CONFIG).exists, _WAIT_SECONDS):
            raise InputError(f"{self.path} must be on a file system that all hosts share.")
        self.check()
