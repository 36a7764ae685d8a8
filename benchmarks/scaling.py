"""Wall time and peak memory of the whole command, at some runs and at ten times as many.

    python -m benchmarks.scaling --dataset=path/to/mnist --epochs=1

All arguments go to `experiments.sweep`. It needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time

_RUNS = 4


def measure(runs: int, arguments: list[str]) -> tuple[float, float]:
    """The seconds and the peak resident gigabytes of a sweep over so many seeds."""
    seeds = ",".join(map(str, range(runs // 2)))
    with tempfile.TemporaryDirectory() as out:
        grid = ["--methods=counted_q", "--noise_levels=0.2,0.4", f"--seeds={seeds}"]
        command = [sys.executable, "-m", "experiments.sweep", *grid, f"--out={out}", "--noprogress"]
        started = time.perf_counter()
        with subprocess.Popen(command + arguments, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The sweep failed.")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    """Prints both measurements and their ratios."""
    few, many = (measure(runs, sys.argv[1:]) for runs in (_RUNS, 10 * _RUNS))
    print(f"{_RUNS:3} runs: {few[0]:6.1f} s, {few[1]:.2f} GB")
    print(f"{10 * _RUNS:3} runs: {many[0]:6.1f} s, {many[1]:.2f} GB")
    print(f"   ratio: {many[0] / few[0]:6.1f}    {many[1] / few[1]:.2f}")


if __name__ == "__main__":
    main()
