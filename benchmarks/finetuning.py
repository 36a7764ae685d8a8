"""The time from a command to a table of 12 fine-tuned runs, beside a tuned PyTorch script.

    python -m benchmarks.finetuning --texts=news.csv.gz

Both sides start with nothing cached but the encoder's files, and have the same test rows.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
from absl import app, flags

from benchmarks.peers.contenders import KEEP_MEMORY
from noisyjax import load_dataset
from noisyjax.data.encoders.text import DEFAULT_TEXT_ENCODER, find_text_encoder
from noisyjax.sweep.planning.problem import build_problem

FLAGS = flags.FLAGS
flags.DEFINE_string("texts", None, "A table with the columns text and clean.", required=True)
flags.DEFINE_integer("rows", 1000, "How many of its first rows are used.")
flags.DEFINE_string("finetune", "2", "A number of blocks, or lora.")
flags.DEFINE_integer("steps", 75, "Steps of 32 rows in each run.")

_GRID: dict[str, list[Any]] = {
    "methods": ["plain", "gce"],
    "noise_levels": [0, 0.2, 0.4],
    "seeds": [0, 1],
}
_LEARNING_RATE = 1e-3
_RATE_OF_BLOCKS = 6e-4  # About the default for two blocks of this encoder.
_SAMPLE_SECONDS = 0.5


def _measured(words: list[str], settings: dict[str, str], results: Path) -> dict[str, float]:
    """Returns a command's seconds, its peak memory over all its processes, and its accuracy."""
    command = [sys.executable, "-m", *words]
    started = time.perf_counter()
    process = psutil.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
    ended = threading.Event()
    sizes = []

    def sample_memory() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            try:
                family = [process, *process.children()]
                # A page that several processes share is divided among them.
                sizes.append(sum(member.memory_full_info().pss for member in family))
            except psutil.Error:  # One has just ended.
                continue

    threading.Thread(target=sample_memory).start()
    code = process.wait()
    seconds = time.perf_counter() - started
    ended.set()
    assert code == 0, f"{words[0]} failed."
    accuracy = 100 * pd.read_csv(results)["test_accuracy"].mean()
    return {"seconds": seconds, "GB": max(sizes) / 1e9, "accuracy": accuracy}


def _compare(folder: Path) -> pd.DataFrame:
    table = folder / "texts.csv"
    texts = pd.read_csv(FLAGS.texts, nrows=FLAGS.rows)
    texts[["text"]].assign(label=texts["clean"]).to_csv(table, index=False)
    # The rows that a sweep holds out depend only on the labels, and on which texts are equal.
    test_ids = build_problem(load_dataset(table, encoder="none"), extra=None).data.test_ids
    assert test_ids is not None
    recipe = {
        "finetune": FLAGS.finetune,
        "steps": FLAGS.steps,
        "learning_rate": _LEARNING_RATE,
        "backbone_rate": _LEARNING_RATE if FLAGS.finetune == "lora" else _RATE_OF_BLOCKS,
    }
    peer_settings = recipe | {
        "table": str(table),
        "test_rows": test_ids.tolist(),
        "encoder": str(find_text_encoder(DEFAULT_TEXT_ENCODER).paths[0].parent),
        "grid": _GRID,
    }
    (folder / "settings.json").write_text(json.dumps(peer_settings))

    sweep = ["noisyjax", "sweep", f"--dataset={table}", f"--out={folder / 'out'}"]
    sweep += [f"--{name}={','.join(map(str, values))}" for name, values in _GRID.items()]
    sweep += [f"--{name}={value}" for name, value in recipe.items()]
    sweep += ["--evaluations=1", "--noplots", "--noprogress"]
    hub = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    empty_cache = {"XDG_CACHE_HOME": str(folder / "cache"), "HF_HOME": hub}
    peer = ["benchmarks.peers.torch_finetune", str(folder / "settings.json")]
    sides = {
        "noisyjax": _measured(sweep, empty_cache, folder / "out/results.csv"),
        "PyTorch": _measured(peer, KEEP_MEMORY, folder / "results.csv"),
    }
    return pd.DataFrame(sides).T


def main(_: list[str]) -> None:
    """Prints each side's figures, and the ratio of their times."""
    with tempfile.TemporaryDirectory() as folder:
        sides = _compare(Path(folder))
    print(sides.round(2))
    print(f"Ratio {sides['seconds']['PyTorch'] / sides['seconds']['noisyjax']:.2f}")


if __name__ == "__main__":
    app.run(main)
