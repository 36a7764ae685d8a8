"""A result folder, and the configuration that marks it as ours."""

import json
from pathlib import Path
from typing import Any

from noisyjax.engine.archive import PARTIAL, check_stamp, replacing, stamp
from noisyjax.errors import InputError

CONFIG = "config.json"


class Folder:
    """One folder serves one setup: the data, the model and the training."""

    def __init__(self, path: Path, kind: str, version: int, config: dict[str, Any]) -> None:
        """Checks that the folder can take this configuration. It writes nothing yet."""
        self.path = path
        self.config = stamp(kind, version) | json.loads(json.dumps(config))
        self.stored: dict[str, Any] | None = None
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Give a new or empty folder for the results.")
        if path.exists() and any(entry.suffix != PARTIAL for entry in path.iterdir()):
            try:
                self.stored = read_config(path, kind, version)
            except InputError as error:
                raise InputError(f"{error} The folder is not empty, so choose another.") from error
            self.refuse_change("setup")

    def refuse_change(self, section: str) -> None:
        """Refuses a value that differs from the stored one."""
        stored = self.stored[section] if self.stored else {}
        for name, value in self.config[section].items():
            if stored.get(name, value) != value:
                raise InputError(
                    f"{self.path} holds results for another {name} "
                    f"({stored[name]}, not {value}). Choose a new folder."
                )

    def open(self) -> None:
        """Makes the folder, and records the configuration."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_json(self.path / CONFIG, self.config)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes the file atomically."""
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def read_config(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The configuration of a result folder."""
    try:
        config = json.loads((path / CONFIG).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} has no readable {CONFIG} from a noisyjax {kind}.") from error
    check_stamp(path / CONFIG, config, kind, version)
    return config
