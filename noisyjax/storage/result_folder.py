"""A result folder, and the configuration that marks it as ours."""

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
_PASSING = (PARTIAL, Path(LOCK).suffix)
_PATIENCE = 300  # Seconds for the leading process to load its data and open the folder.


class Folder:
    """One folder serves one setup: the data, the model and the training."""

    def __init__(self, path: Path, kind: Format, config: Mapping[str, Any]) -> None:
        """Checks that the folder can take this configuration. It writes nothing yet."""
        self.path = path
        self.config: Any = kind.stamp | json.loads(json.dumps(config))
        self.stored: dict[str, Any] | None = None
        self._kind = kind
        self.check()

    def check(self) -> None:
        """Refuses a folder that holds other files, or another setup's results."""
        path = self.path
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Give a new or empty folder for the results.")
        if path.exists() and any(not entry.name.endswith(_PASSING) for entry in path.iterdir()):
            try:
                self.stored = read_json(path / CONFIG, self._kind)
            except InputError as error:
                raise InputError(f"{error} The folder is not empty, so choose another.") from error
            self.refuse_change("setup")

    def refuse_change(self, section: str) -> None:
        """Refuses a value that differs from the stored one."""
        stored = self.stored[section] if self.stored else {}
        for name, value in self.config[section].items():
            if stored.get(name, value) != value:
                change = f"another {name} ({stored[name]}, not {value})"
                way_on = "Use the stored one, or choose a new folder"
                if name == "data":
                    way_on = "Choose a new folder"
                    change = (
                        "other data: the rows, their labels, their ids or how they are read differ"
                    )
                raise InputError(f"{self.path} holds results for {change}. {way_on}.")

    @contextlib.contextmanager
    def open(self, process: int = 0) -> Iterator[None]:
        """Makes the folder, records the configuration, and keeps other jobs out meanwhile.

        The lock is the operating system's, so it ends with its process, however that ends.
        """
        lock = filelock.FileLock(self.path / LOCK.format(process), timeout=0)
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock)
                if process and not wait_until((self.path / CONFIG).exists, _PATIENCE):
                    raise InputError(f"{self.path} must be on a file system that all hosts share.")
                self.check()  # Another job may have come and gone.
                if not process:
                    self.prepare()
                    write_json(self.path / CONFIG, self._kind, self.config)
            except filelock.Timeout as error:
                raise InputError(
                    f"Another job is using {self.path}. Wait for it, or choose another folder."
                ) from error
            except OSError as error:
                raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
            yield

    def prepare(self) -> None:
        """Runs under the lock, first. It removes what a killed job left half written."""
        shutil.rmtree(self.path / PARTIAL, ignore_errors=True)
        for path in list(self.path.rglob(f"*.[0-9]*{PARTIAL}")):
            path.unlink(missing_ok=True)
