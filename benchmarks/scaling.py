"""Wall time and peak memory of whole commands, at one size and at a larger one. It needs Linux.

    python -m benchmarks.scaling runs --dataset=path/to/mnist --epochs=1
    python -m benchmarks.scaling rows
    python -m benchmarks.scaling resnet
    python -m benchmarks.scaling streaming

Further arguments go to the command.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

Measured = tuple[str, tuple[float, float]]

_HELD_IN_MEMORY = (
    "import runpy, noisyjax.data.streamed as s; s.RESIDENT_BYTES = 2**40;"
    "runpy.run_module('experiments.sweep', run_name='__main__')"
)


def measure(command: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak resident gigabytes of a command, or of Python code."""
    start = ["-m", f"experiments.{command}"] if command.isidentifier() else ["-c", command]
    words, started = [sys.executable, *start, "--noprogress", *arguments], time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def _runs(scratch: Path, arguments: list[str]) -> Iterator[Measured]:
    """Sweeps of 4 and 40 runs."""
    for runs in (4, 40):
        seeds = ",".join(map(str, range(runs // 2)))
        grid = ["--methods=counted_q", "--noise_levels=0.2,0.4", f"--seeds={seeds}"]
        yield f"{runs} runs", measure("sweep", *grid, f"--out={scratch / str(runs)}", *arguments)


def _rows(scratch: Path, arguments: list[str]) -> Iterator[Measured]:
    """Audits of 100 features and 10 classes."""
    for rows in (100_000, 1_000_000):
        random = np.random.default_rng(0)
        x = random.standard_normal((rows, 100), np.float32)
        y = np.where(random.random(rows) < 0.1, random.integers(10, size=rows), x[:, :10].argmax(1))
        np.savez(scratch / "x.npz", x=x, y=y)
        del x
        paths = f"--dataset={scratch / 'x.npz'}", f"--out={scratch / str(rows)}"
        yield f"{rows:,} rows", measure("audit", *paths, *arguments)


def _resnet(scratch: Path, arguments: list[str]) -> Iterator[Measured]:
    """Two runs side by side at batch 128: of the smallest network, and of ResNet-18."""
    x = np.random.default_rng(0).integers(256, size=(400, 32, 32, 3), dtype=np.uint8)
    np.savez(scratch / "x.npz", x=x, y=np.arange(len(x)) % 10)
    grid = ["--methods=plain", "--noise_levels=0", "--seeds=0,1", "--steps=2", "--evaluations=1"]
    for model in ("mlp", "resnet18"):
        paths = f"--dataset={scratch / 'x.npz'}", f"--out={scratch / model}"
        yield model, measure("sweep", *grid, f"--model={model}", "--noplots", *paths, *arguments)


def _streaming(scratch: Path, arguments: list[str]) -> Iterator[Measured]:
    """One sweep over 3.1 GB of images: held in memory, and read from disk."""
    random, rows = np.random.default_rng(0), 1_000_000
    with (scratch / "x.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (rows, 32, 32, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(rows // 1000):
            file.write(random.bytes(1000 * 32 * 32 * 3))
    np.save(scratch / "y.npy", random.integers(10, size=rows))
    grid = ["--methods=plain", "--noise_levels=0.2", "--seeds=0,1", "--epochs=1", "--evaluations=1"]
    for name, command in (("in memory", _HELD_IN_MEMORY), ("streamed", "sweep")):
        paths = f"--dataset={scratch}", f"--out={scratch / name}"
        yield name, measure(command, *grid, *paths, *arguments)


def main() -> None:
    """Prints both measurements and their ratios."""
    cases = {"runs": _runs, "rows": _rows, "resnet": _resnet, "streaming": _streaming}
    if len(sys.argv) < 2 or sys.argv[1] not in cases:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        found = dict(cases[sys.argv[1]](Path(scratch), sys.argv[2:]))
    first, second = np.array(list(found.values()))
    for name, (seconds, gigabytes) in found.items():
        print(f"{name:>15}: {seconds:6.1f} s, {gigabytes:.2f} GB")
    print("{:>15}: {:6.2f}    {:.2f}".format("ratio", *second / first))


if __name__ == "__main__":
    main()
