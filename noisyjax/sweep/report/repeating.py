"""What a reader needs in order to repeat a sweep from its page alone."""

import html
import json
import re
import shlex
from pathlib import Path

from noisyjax.errors import InputError
from noisyjax.methods import METHODS
from noisyjax.storage import schemas
from noisyjax.storage.migrate import Content
from noisyjax.sweep.config import SweepConfig

_CONFIGURATION = re.compile(r"<summary>Configuration</summary><pre>([^<]*)</pre>")
_VERSION_NUMBER = re.compile(r"\d+\.")  # It matches the start of "0.4.1", but not "cpu".


def config_in_page(path: Path) -> Content:
    """Returns the configuration that a `report.html` holds."""
    try:
        [escaped_json] = _CONFIGURATION.findall(path.read_text("utf-8"))
        content = json.loads(html.unescape(escaped_json))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not the readable report of a noisyjax sweep.") from error
    return schemas.SWEEP.upgrade(path, content)


def command(config: SweepConfig) -> str:
    """Returns the command that repeats all of the folder's grids.

    A stored file never names code to load, so the command has placeholders for the author's own.
    """
    words = ["noisyjax", "sweep", "--config=report.html"]
    if _was_in_memory(config):
        words.append("--dataset=YOUR_DATA")
    for flag, names in _own_code(config).items():
        placeholders = ",".join(f"YOUR_FILE.py:{name}" for name in names)
        words.append(f"--{flag}={placeholders}")
    return shlex.join(words)


def requirements(config: SweepConfig) -> list[tuple[str, str]]:
    """Returns a title and a sentence for each thing that the command needs."""
    versions = ", ".join(
        f"{name} {value}"
        for name, value in config["environment"].items()
        if _VERSION_NUMBER.match(str(value))
    )
    software = f"Install noisyjax from a clone, with pip install . in it. The runs used {versions}."
    entries = [("Software", software), ("Data", _data_requirement(config))]

    encoder = config["loaded_with"].get("encoder")
    if encoder:
        entries.append(("Encoder", f"{encoder['name']}, which is downloaded if it is no folder."))

    noise_names = {noise for noise in _all_entries(config, "noise") if isinstance(noise, str)}
    matrix_files = sorted(noise_names.intersection(config["matrices"]))
    if matrix_files:
        entries.append(("Noise matrices", f"The files {', '.join(matrix_files)}."))

    for flag, names in _own_code(config).items():
        has_real_names = flag in ("methods", "noise")  # The other flags have only a placeholder.
        what = f"{flag}: {', '.join(names)}" if has_real_names else flag
        sentence = f"The Python file with the author's own {what}. This page holds no code."
        entries.append(("Code", sentence))
    return entries


def _data_requirement(config: SweepConfig) -> str:
    if _was_in_memory(config):
        return "It was in memory. Save it as a table or an .npz file, and name that."
    if config["dataset"] == "mnist_sample":
        return "None, since mnist_sample comes with noisyjax."
    return f"{config['dataset']}. If it lies elsewhere now, add --dataset with its path."


def _was_in_memory(config: SweepConfig) -> bool:
    """Returns whether the sweep's data was given as arrays or a data frame, and not as a file."""
    was_arrays = not config["loaded_with"]  # Only data that `load_dataset` read has its keywords.
    return was_arrays or config["dataset"] == "the data frame"


def _all_entries(config: SweepConfig, axis: str) -> list:
    """Returns the stored values of one axis, from all of the folder's grids."""
    entries = []
    for grid in config["grids"]:
        entries.extend(grid[axis])
    return entries


def _own_code(config: SweepConfig) -> dict[str, list[str]]:
    """Returns the names of the classes and functions that the author wrote, by their flag."""
    names_by_flag = {}
    for flag in ("model", "optimizer", "augment"):
        if str(config["setup"][flag]).startswith("own "):  # As in "own module ...".
            names_by_flag[flag] = ["NAME"]  # The configuration has only a hash of these.

    # A grid stores a method as its name, or as {"method": name, "params": fields}.
    methods = {
        entry if isinstance(entry, str) else entry["method"]
        for entry in _all_entries(config, "methods")
    }
    own_methods = methods.difference(METHODS)
    if own_methods:
        names_by_flag["methods"] = sorted(own_methods)

    # A grid stores a noise function as {"function": name}, and no other noise as a dict.
    own_noises = {
        entry["function"] for entry in _all_entries(config, "noise") if isinstance(entry, dict)
    }
    if own_noises:
        names_by_flag["noise"] = sorted(own_noises)
    return names_by_flag
