"""The audit of a table beside cleanlab, from the command to the result.

    python -m benchmarks.audit_speed

The table is synthetic: 17 numbers, 3 categories and five classes, with a tenth flipped.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from sklearn.datasets import make_classification

from benchmarks.cases.errors import flipped
from benchmarks.peers import cleanlab_script
from benchmarks.peers.cleanlab_peer import scores

FLAGS = flags.FLAGS
flags.DEFINE_list("rows", ["3000", "30000", "300000"], "The sizes of the table.")
flags.DEFINE_integer("rounds", 1, "Turns that each side takes, after one that warms our cache.")


def _write_table(path: Path, rows: int) -> np.ndarray:
    """Writes the table, and returns which of its labels are wrong."""
    x, truth = make_classification(
        rows, n_features=20, n_informative=10, n_classes=5, flip_y=0, random_state=0
    )
    frame = pd.DataFrame(x.round(4)).add_prefix("x")
    for column in frame.columns[:3]:
        frame[column] = pd.qcut(frame[column], 6, labels=list("abcdef"))
    labels = flipped(truth, 0.1)
    frame.assign(label=labels).to_csv(path, index=False)
    return labels != truth


def _measure(arguments: list[str], result: Path, wrong: np.ndarray) -> dict[str, float]:
    """Runs Python with these arguments, and scores the flags that it writes to `result`."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    rows = pd.read_csv(result).sort_values("id")
    quality = scores(wrong, rows["flagged"] == 1, rows["p_wrong"])
    gigabytes = usage.ru_maxrss / 1e6
    return {"seconds": seconds, "GB": gigabytes, "AP": quality["AP"], "F1": quality["F1"]}


def _compare(folder: Path, rows: int) -> pd.DataFrame:
    """Returns each side's medians on a table of so many rows."""
    table = folder / "table.csv"
    issues = folder / "issues.csv"
    wrong = _write_table(table, rows)

    def audit(out: Path) -> dict[str, float]:
        command = ["-m", "noisyjax", "audit", f"--dataset={table}", f"--out={out}", "--noprogress"]
        return _measure(command, out / "labels.csv", wrong)

    audit(folder / "warm-up")
    peer_command = [cleanlab_script.__file__, str(table), str(issues)]
    measured = {}
    for turn in range(FLAGS.rounds):
        measured["noisyjax", turn] = audit(folder / str(turn))
        measured["cleanlab", turn] = _measure(peer_command, issues, wrong)
    return pd.DataFrame(measured).T.groupby(level=0).median()


def main(_: list[str]) -> None:
    """Prints the medians for each size."""
    for rows in map(int, FLAGS.rows):
        with tempfile.TemporaryDirectory() as folder:
            medians = _compare(Path(folder), rows)
        ratio = medians["seconds"]["cleanlab"] / medians["seconds"]["noisyjax"]
        print(f"{rows:,} rows, ratio {ratio:.2f}", medians.round(3), sep="\n", flush=True)


if __name__ == "__main__":
    app.run(main)
