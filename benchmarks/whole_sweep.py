"""The time from a command to a table of 36 runs, beside a tuned PyTorch script.

python -m benchmarks.whole_sweep
"""

import os
import subprocess
import sys
import tempfile

import pandas as pd
from absl import app, flags

from benchmarks.peers.contenders import KEEP_MEMORY, seconds
from benchmarks.workload import SWEEP

FLAGS = flags.FLAGS
flags.DEFINE_integer("rounds", 3, "Turns that each side takes. The first finds the cache empty.")
flags.DEFINE_bool("peer_once", default=False, help="PyTorch, which caches nothing, takes one turn.")


def _timed(words: list[str], settings: dict[str, str]) -> tuple[float, float]:
    """The seconds and the mean accuracy of a command, whose last word the folder completes."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", *words[:-1], words[-1] + out]
        options: dict = {"env": os.environ | settings, "stdout": subprocess.DEVNULL}
        taken = seconds(lambda: subprocess.run(command, check=True, **options))
        return taken, pd.read_csv(f"{out}/results.csv")["test_accuracy"].mean()


def main(_: list[str]) -> None:
    """Prints a line for each round."""
    axes = [f"--{name}={','.join(map(str, values))}" for name, values in SWEEP.items()]
    sweep = ["experiments.sweep", *axes, "--noplots", "--noprogress", "--out="]
    with tempfile.TemporaryDirectory() as cache:
        for turn in range(FLAGS.rounds):
            ours, our_accuracy = _timed(sweep, {"XDG_CACHE_HOME": cache})
            if turn == 0 or not FLAGS.peer_once:
                theirs, their_accuracy = _timed(["benchmarks.peers.torch_sweep", ""], KEEP_MEMORY)
            print(
                f"noisyjax {ours:.0f} s, PyTorch {theirs:.0f} s, ratio {theirs / ours:.2f}. "
                f"Mean accuracy {our_accuracy:.1%} and {their_accuracy:.1%}.",
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
