"""The time from a command to a table of 12 fine-tuned runs, beside a tuned PyTorch script.

    python -m benchmarks.finetuning --texts=news.csv.gz

Both sides have the same labels. In the first round, nothing is cached but the encoder's files.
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

from benchmarks import stand_ins
from benchmarks.peers.contenders import KEEP_MEMORY
from noisyjax import SweepResult, load_results
from noisyjax.data.encoders.text import DEFAULT_TEXT_ENCODER, find_text_encoder

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "texts",
    None,
    "A table with the columns text and clean. Without it, the texts and the encoder are random.",
)
flags.DEFINE_integer("rows", 1000, "How many of its first rows are used.")
flags.DEFINE_string("finetune", "2", "A number of blocks, or lora.")
flags.DEFINE_integer("steps", 250, "Steps of 32 rows in each run.")
flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "PyTorch gets it by autocast.")
flags.DEFINE_list("methods", ["plain", "gce"], "The peer knows these two.")
flags.DEFINE_list("noise_levels", ["0", "0.2", "0.4"], "Of uniform noise.")
flags.DEFINE_integer("rounds", 1, "Turns that each side takes. The first finds the cache empty.")
flags.DEFINE_list("seeds", ["0", "1"], "The seeds.")

_AXES = ("methods", "noise_levels", "seeds")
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
    accuracies = 100 * pd.read_csv(results)["test_accuracy"]
    return {"seconds": seconds, "GB": max(sizes) / 1e9, "accuracy": accuracies.mean()}


def _peers_settings(table: Path, encoder: str, result: SweepResult) -> dict[str, Any]:
    """Returns what the peer needs in order to train the sweep's runs, on the very same labels."""
    runs = []
    for run in result.runs:
        seen = result.noisy_labels(run)
        runs.append(
            {
                "method": run.spec.method,
                "seed": run.spec.seed,
                "rows": seen["id"].astype(int).tolist(),
                "labels": seen["label"].astype(int).tolist(),
            }
        )
    test_rows = pd.read_csv(table).index.difference(runs[0]["rows"])
    return {
        "table": str(table),
        "test_rows": test_rows.tolist(),
        "encoder": str(find_text_encoder(encoder).paths[0].parent),
        "runs": runs,
    }


def _compare(folder: Path, cache: str) -> pd.DataFrame:
    table = folder / "texts.csv"
    if FLAGS.texts:
        texts = pd.read_csv(FLAGS.texts, nrows=FLAGS.rows)
        encoder = DEFAULT_TEXT_ENCODER
    else:
        texts = stand_ins.random_texts(FLAGS.rows)
        stand_ins.write_random_encoder(folder / "encoder")
        encoder = str(folder / "encoder")
    class_numbers, _ = pd.factorize(texts["clean"])
    texts[["text"]].assign(label=class_numbers).to_csv(table, index=False)
    recipe = {
        "finetune": FLAGS.finetune,
        "steps": FLAGS.steps,
        "precision": FLAGS.precision,
        "learning_rate": _LEARNING_RATE,
        "backbone_rate": _LEARNING_RATE if FLAGS.finetune == "lora" else _RATE_OF_BLOCKS,
    }
    out = folder / "out"
    sweep = ["noisyjax", "sweep", f"--dataset={table}", f"--encoder={encoder}", f"--out={out}"]
    sweep += [f"--{name}={','.join(FLAGS[name].value)}" for name in _AXES]
    sweep += [f"--{name}={value}" for name, value in recipe.items()]
    sweep += ["--evaluations=1", "--save_labels", "--noplots", "--noprogress"]
    hub = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    ours = _measured(sweep, {"XDG_CACHE_HOME": cache, "HF_HOME": hub}, out / "results.csv")

    settings = folder / "settings.json"
    settings.write_text(json.dumps(recipe | _peers_settings(table, encoder, load_results(out))))
    peer = ["benchmarks.peers.torch_finetune", str(settings)]
    theirs = _measured(peer, KEEP_MEMORY, folder / "results.csv")
    return pd.DataFrame({"noisyjax": ours, "PyTorch": theirs}).T


def main(_: list[str]) -> None:
    """Prints each side's figures in each round, and the ratio of their times."""
    with tempfile.TemporaryDirectory() as cache:
        for _turn in range(FLAGS.rounds):
            with tempfile.TemporaryDirectory() as folder:
                sides = _compare(Path(folder), cache)
            print(sides.round(2))
            seconds = sides["seconds"]
            print(f"Ratio {seconds['PyTorch'] / seconds['noisyjax']:.2f}", flush=True)


if __name__ == "__main__":
    app.run(main)
