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
flags.DEFINE_bool("peer_once", default=False, help="PyTorch, which caches nothing, takes one turn.")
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


def _write_texts(table: Path) -> str:
    """Writes the table that both sides read, and returns the encoder's name or folder."""
    if FLAGS.texts:
        texts = pd.read_csv(FLAGS.texts, nrows=FLAGS.rows)
        encoder = DEFAULT_TEXT_ENCODER
    else:
        texts = stand_ins.random_texts(FLAGS.rows)
        stand_ins.write_random_encoder(table.with_name("encoder"))
        encoder = str(table.with_name("encoder"))
    class_numbers, _ = pd.factorize(texts["clean"])
    texts[["text"]].assign(label=class_numbers).to_csv(table, index=False)
    return encoder


def _recipe() -> dict[str, Any]:
    return {
        "finetune": FLAGS.finetune,
        "steps": FLAGS.steps,
        "precision": FLAGS.precision,
        "learning_rate": _LEARNING_RATE,
        "backbone_rate": _LEARNING_RATE if FLAGS.finetune == "lora" else _RATE_OF_BLOCKS,
    }


def _our_figures(table: Path, encoder: str, out: Path) -> dict[str, float]:
    """Runs the sweep into the new folder `out`. Its cache lies beside the table."""
    sweep = ["noisyjax", "sweep", f"--dataset={table}", f"--encoder={encoder}", f"--out={out}"]
    sweep += [f"--{name}={','.join(FLAGS[name].value)}" for name in _AXES]
    sweep += [f"--{name}={value}" for name, value in _recipe().items()]
    sweep += ["--evaluations=1", "--save_labels", "--noplots", "--noprogress"]
    hub = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    cache = str(table.with_name("cache"))
    return _measured(sweep, {"XDG_CACHE_HOME": cache, "HF_HOME": hub}, out / "results.csv")


def _peers_figures(table: Path, encoder: str, out: Path) -> dict[str, float]:
    """Runs the peer on the runs of our finished sweep in `out`."""
    settings = table.with_name("settings.json")
    settings.write_text(json.dumps(_recipe() | _peers_settings(table, encoder, load_results(out))))
    peer = ["benchmarks.peers.torch_finetune", str(settings)]
    return _measured(peer, KEEP_MEMORY, table.with_name("results.csv"))


def main(_: list[str]) -> None:
    """Prints each side's figures in each round, and the ratio of their times."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "texts.csv")
        encoder = _write_texts(table)
        for turn in range(FLAGS.rounds):
            out = Path(folder, f"round-{turn}")
            ours = _our_figures(table, encoder, out)
            if turn == 0 or not FLAGS.peer_once:
                theirs = _peers_figures(table, encoder, out)
            print(pd.DataFrame({"noisyjax": ours, "PyTorch": theirs}).T.round(2))
            print(f"Ratio {theirs['seconds'] / ours['seconds']:.2f}", flush=True)


if __name__ == "__main__":
    app.run(main)
