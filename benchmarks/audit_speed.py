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
    """Returns which labels are wrong."""
    shape = {"n_informative": 10, "n_classes": 5, "flip_y": 0, "random_state": 0}
    x, truth = make_classification(rows, 20, **shape)
    frame = pd.DataFrame(x.round(4)).add_prefix("x")
    frame = frame.assign(**{key: pd.qcut(frame[key], 6, [*"abcdef"]) for key in frame.columns[:3]})
    frame.assign(label=(labels := flipped(truth, 0.1))).to_csv(path, index=False)
    return labels != truth


def _measure(words: list[str], result: Path, wrong: np.ndarray) -> dict[str, float]:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL) as process:
        usage = os.wait4(process.pid, 0)[2]
    seconds, rows = time.perf_counter() - started, pd.read_csv(result).sort_values("id")
    found = scores(wrong, rows["flagged"] == 1, rows["p_wrong"])
    return {"seconds": seconds, "GB": usage.ru_maxrss / 1e6, "AP": found["AP"], "F1": found["F1"]}


def _compare(folder: Path, rows: int) -> pd.DataFrame:
    table, issues = folder / "table.csv", folder / "issues.csv"
    found: dict[tuple[str, int], dict[str, float]] = {}
    wrong = _write_table(table, rows)
    for turn in range(FLAGS.rounds + 1):
        out = folder / str(turn)
        ours = ["-m", "experiments.audit", f"--dataset={table}", f"--out={out}", "--noprogress"]
        measured = _measure(ours, out / "labels.csv", wrong)
        if turn:
            theirs = [cleanlab_script.__file__, str(table), str(issues)]
            found |= {
                ("noisyjax", turn): measured,
                ("cleanlab", turn): _measure(theirs, issues, wrong),
            }
    return pd.DataFrame(found).T.groupby(level=0).median()


def main(_: list[str]) -> None:
    """Prints the medians for each size."""
    for rows in map(int, FLAGS.rows):
        with tempfile.TemporaryDirectory() as folder:
            found = _compare(Path(folder), rows)
        ratio = found["seconds"]["cleanlab"] / found["seconds"]["noisyjax"]
        print(f"{rows:,} rows, ratio {ratio:.2f}", found.round(3), sep="\n", flush=True)


if __name__ == "__main__":
    app.run(main)
