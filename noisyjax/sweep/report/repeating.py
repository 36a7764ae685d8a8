"""What a reader needs in order to repeat a sweep from its page alone."""

import html
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from noisyjax.errors import InputError
from noisyjax.methods import METHODS
from noisyjax.storage import schemas
from noisyjax.storage.migrate import Content
from noisyjax.sweep.config import SweepConfig

_CONFIGURATION = re.compile(r"<summary>Configuration</summary><pre>([^<]*)</pre>")


def config_in_page(path: Path) -> Content:
    """The configuration that a report holds."""
    try:
        [text] = _CONFIGURATION.findall(path.read_text("utf-8"))
        content = json.loads(html.unescape(text))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not the readable report of a noisyjax sweep.") from error
    return schemas.SWEEP.upgrade(path, content)


def command(config: SweepConfig) -> str:
    """It repeats all of the folder's grids. A stored file never names code, so the reader must."""
    words = ["noisyjax", "sweep", "--config=report.html"]
    words += ["--dataset=YOUR_DATA"] * _was_in_memory(config)
    for flag, names in _own_code(config).items():
        words.append(f"--{flag}=" + ",".join(f"YOUR_FILE.py:{name}" for name in names))
    return shlex.join(words)


def needs(config: SweepConfig) -> Iterator[tuple[str, str]]:
    """A title and a sentence for each thing that the command needs."""
    versions = {k: v for k, v in config["environment"].items() if re.match(r"\d+\.", str(v))}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    yield (
        "Software",
        f"Install noisyjax from a clone, with pip install . in it. The runs used {listed}.",
    )
    if _was_in_memory(config):
        yield "Data", "It was in memory. Save it as a table or an .npz file, and name that."
    elif config["dataset"] == "mnist_sample":
        yield "Data", "None, since mnist_sample comes with noisyjax."
    else:
        yield "Data", f"{config['dataset']}. If it lies elsewhere now, add --dataset with its path."
    if encoder := config["loaded_with"].get("encoder"):
        yield "Encoder", f"{encoder['name']}, which is downloaded if it is no folder."
    noise = {x for grid in config["grids"] for x in grid["noise"] if isinstance(x, str)}
    if files := sorted(noise & {*config["matrices"]}):
        yield "Noise matrices", f"The files {', '.join(files)}."
    for flag, names in _own_code(config).items():
        named = f": {', '.join(names)}" * (flag in ("methods", "noise"))
        yield (
            "Code",
            f"The Python file with the author's own {flag}{named}. This page holds no code.",
        )


def _was_in_memory(config: SweepConfig) -> bool:
    return not config["loaded_with"] or config["dataset"] == "the data frame"


def _own_code(config: SweepConfig) -> dict[str, list[str]]:
    """By flag, the names of what the user wrote."""
    shared = (
        x for x in ("model", "optimizer", "augment") if str(config["setup"][x]).startswith("own ")
    )
    methods = (m for grid in config["grids"] for m in grid["methods"])
    noise = (x for grid in config["grids"] for x in grid["noise"] if isinstance(x, dict))
    found = {name: ["NAME"] for name in shared} | {
        "methods": sorted({m if isinstance(m, str) else m["method"] for m in methods} - {*METHODS}),
        "noise": sorted({x["function"] for x in noise}),
    }
    return {flag: names for flag, names in found.items() if names}
