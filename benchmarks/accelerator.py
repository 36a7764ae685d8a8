"""Measures one GPU within ten minutes, with no download, and writes a Markdown page.

    python -m benchmarks.accelerator --out=accelerator.md

It first runs `benchmarks.whole_sweep` and `benchmarks.finetuning`. It then times the training steps
of some networks beside PyTorch. Each network and precision has its own process, so that it finds
the memory empty, and the page grows after each. Whatever the time does not reach is
marked so.
"""

import contextlib
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

from benchmarks.peers import contenders
from benchmarks.peers.contenders import Contender, Task

FLAGS = flags.FLAGS
flags.DEFINE_string("out", "accelerator.md", "Where the page goes.")
flags.DEFINE_float("minutes", 9.5, "The limit on the whole command's time.")
flags.DEFINE_list(
    "sweeps", ["whole_sweep", "finetuning"], "The benchmarks that time a whole command."
)
flags.DEFINE_list(
    "networks",
    ["small_cnn=12", "vit=12", "depthwise=12", "resnet18=4"],
    "Each network, and how many models of it each side trains.",
)
flags.DEFINE_list("precisions", ["float32", "bfloat16"], "PyTorch gets bfloat16 by autocast.")
flags.DEFINE_integer("steps", 20, "Steps per model in a round.")

_ROUNDS = 3
_RUNS_PER_SEED = 4  # As in a sweep of four noise levels.
_LARGEST_SHARE = 0.3  # Of the time, for any one sweep or network.
_PEERS = {"tuned": "PyTorch loop", "graph": "With CUDA graphs", "vmap": "`torch.func.vmap`"}
_COLUMNS = ["Network", "Models", "Precision", "noisyjax", *_PEERS.values(), "Ratio", "Idle"]


def _idle_share(work: Callable[[], object]) -> float:
    """From JAX's profile of one call, between its first operation and its last."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            work()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:")]
    events = (x for plane in planes or profile.planes for line in plane.lines for x in line.events)
    # A loop or a branch only holds other operations.
    spans = sorted(
        (x.start_ns, x.start_ns + x.duration_ns)
        for x in events
        if "hlo_op" in dict(x.stats) and not x.name.startswith(("while", "cond", "call"))
    )
    starts, ends = np.transpose(spans)
    reached = np.maximum.accumulate(ends)
    return np.maximum(starts[1:] - reached[:-1], 0).sum() / (reached[-1] - starts[0])


def _steps_per_second(task: Task, sides: dict[str, Contender]) -> dict[str, float]:
    """Returns each side's median rate, counted over all its models. The sides take turns."""
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(_ROUNDS):
        for name, side in sides.items():
            rates[name].append(task.models * task.steps / contenders.seconds(side.train))
    return {name: statistics.median(own_rates) for name, own_rates in rates.items()}


def _compare(task: Task) -> list[str]:
    """Returns the cells of a row, from our rate on. The ratio is ours to the fastest peer's."""
    with contextlib.ExitStack() as stack:
        # The peers start at once, to save time. We start after them, on an idle device.
        with ThreadPoolExecutor() as threads:
            peers = list(threads.map(lambda style: contenders.pytorch(task, stack, style), _PEERS))
        sides = {style: peer for style, peer in zip(_PEERS, peers, strict=True) if peer is not None}
        ours = contenders.noisyjax(task, seeds=max(task.models // _RUNS_PER_SEED, 1))
        rates = _steps_per_second(task, {"ours": ours, **sides})

    our_rate = rates.pop("ours")
    peer_cells = [f"{rates[style]:,.0f}" if style in rates else "failed" for style in _PEERS]
    ratio = f"{our_rate / max(rates.values()):.2f}" if rates else ""
    idle = ""
    with contextlib.suppress(Exception):  # A GPU's profiler needs a library that may be missing.
        idle = f"{_idle_share(ours.train):.0%}"
    return [f"{our_rate:,.0f}", *peer_cells, ratio, idle]


def _compare_in_own_process(task: Task, seconds: float) -> list[str]:
    """Returns the cells of `_compare`, or one that says why there are none."""
    if seconds <= 0:
        return ["not reached"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(_compare, [task]).get(seconds)
        except multiprocessing.TimeoutError:
            return ["out of time"]
        except Exception as error:  # Such as a run that does not fit.
            print(f"{task} failed: {error}")
            return ["failed"]


def _sweep_report(benchmark: str, seconds: float) -> str:
    """Returns what the benchmark prints for a round with an empty cache and one with a warm one."""
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", "--rounds=2", "--peer_once"]
    # It gets a process group of its own, so that the sides that it starts can be ended with it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, _ = process.communicate()
            return f"{output}out of time"
        except KeyboardInterrupt:  # Ctrl-C does not reach another process group.
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return output.strip() if process.returncode == 0 else f"{output}failed"


def _device_kind() -> str:
    return jax.devices()[0].device_kind


def _table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    """Prints and writes the page."""
    all_seconds = 60 * FLAGS.minutes
    deadline = time.monotonic() + all_seconds

    def seconds_allowed() -> float:
        return min(deadline - time.monotonic(), _LARGEST_SHARE * all_seconds)

    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        kind = pool.apply(_device_kind)
    page = Path(FLAGS.out)
    page.write_text("")

    def add(text: str) -> None:
        print(text, flush=True)
        page.write_text(f"{page.read_text()}{text}\n")

    add(f"{kind}, JAX {version('jax')}, PyTorch {version('torch')}.\n")
    for benchmark in FLAGS.sweeps:
        report = _sweep_report(benchmark, seconds_allowed())
        add(f"`benchmarks.{benchmark}`:\n\n```\n{report}\n```\n")

    add("Training steps a second at batch 128, counted over all models:\n")
    add(_table_row(_COLUMNS))
    add(_table_row(["---"] * len(_COLUMNS)))
    for precision in FLAGS.precisions:
        for entry in FLAGS.networks:
            network, models = entry.split("=")
            task = Task(network, int(models), FLAGS.steps, precision=precision)
            cells = _compare_in_own_process(task, seconds_allowed())
            add(_table_row([f"`{network}`", models, precision, *cells]))


if __name__ == "__main__":
    app.run(main)
