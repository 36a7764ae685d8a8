"""Measures one GPU within ten minutes, with no download, and writes a Markdown table.

    python -m benchmarks.accelerator --out=accelerator.md

It first times a sweep that fine-tunes an encoder, as `benchmarks.finetuning` does. For each network
and precision it then times each way to convolve, the fastest way at other wave widths, and PyTorch
beside them. Each case has its own process, so that it finds the memory empty, and the table is
written again after each. Cases that the time does not reach are marked so.
"""

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from absl import app, flags

from benchmarks.peers import contenders
from benchmarks.peers.contenders import Task
from noisyjax.models.network import CONVOLUTIONS

FLAGS = flags.FLAGS
flags.DEFINE_string("out", "accelerator.md", "Where the table goes.")
flags.DEFINE_float("minutes", 9.5, "The limit on the whole command's time.")
flags.DEFINE_multi_string(
    "case",
    ["small_cnn=64,16,4,1", "resnet18=4,1,16"],
    "A network and its wave widths. The ways and the peers are compared at the first.",
)
flags.DEFINE_integer("steps", 20, "Steps per model in each of three rounds.")
flags.DEFINE_list("finetuning", [], "Flags for benchmarks.finetuning, such as steps=100.")

_FINETUNING_SHARE = 0.4  # Of the time, at the most.
_PEERS = {"tuned": "PyTorch loop", "graph": "PyTorch loop, CUDA graphs", "vmap": "torch.func.vmap"}
_RUNS_PER_SEED = 4  # As in a sweep of four noise levels.


class _Case(NamedTuple):
    task: Task
    side: str  # One of `CONVOLUTIONS` or of `_PEERS`.


class _Speed(NamedTuple):
    rate: float  # Steps of one run per second, over all runs.
    idle: float | None  # The share of our time in which the device runs nothing.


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


def _speed(case: _Case) -> _Speed:
    task, side = case
    with contextlib.ExitStack() as stack:
        if side in _PEERS:
            ready = contenders.pytorch(task, stack, side)
        else:
            seeds = max(task.models // _RUNS_PER_SEED, 1)
            ready = contenders.noisyjax(task, width=task.models, seeds=seeds, convolutions=side)
        if ready is None:
            raise RuntimeError("PyTorch did not start.")
        seconds = min(contenders.seconds(ready.train) for _ in range(3))
        idle = None
        with contextlib.suppress(
            Exception
        ):  # A GPU's profiler needs a library that may be missing.
            idle = None if side in _PEERS else _idle_share(ready.train)
        return _Speed(task.models * task.steps / seconds, idle)


def _cases(rates: dict[_Case, _Speed | str]) -> Iterator[_Case]:
    """The most telling first. The later ones depend on the `rates` so far."""
    widths = {name: values.split(",") for name, values in (x.split("=") for x in FLAGS.case)}
    for precision in ("float32", "bfloat16"):
        tasks = [
            Task(name, int(own[0]), FLAGS.steps, precision=precision)
            for name, own in widths.items()
        ]
        yield from itertools.starmap(_Case, itertools.product(tasks, [*CONVOLUTIONS, *_PEERS]))
        for task in tasks if precision == "float32" else ():
            found = {way: rates[_Case(task, way)] for way in CONVOLUTIONS}
            best = max(found, key=lambda way: x.rate if isinstance(x := found[way], _Speed) else 0)
            for width in widths[task.network][1:]:
                yield _Case(task._replace(models=int(width)), best)


def _table(rates: dict[_Case, _Speed | str]) -> str:
    loops = {
        (task.network, task.precision): rate.rate
        for (task, side), rate in rates.items()
        if side == "tuned" and isinstance(rate, _Speed)
    }
    lines = [
        "| Network | Precision | Trained by | At once | Steps a second | Times the loop | Idle |",
        "|---|---|---|---|---|---|---|",
    ]
    for (task, side), rate in rates.items():
        loop = loops.get((task.network, task.precision))
        ratio = f"{rate.rate / loop:.2f}" if loop and isinstance(rate, _Speed) else ""
        cells = (
            f"`{task.network}`",
            task.precision,
            _PEERS.get(side, f"noisyjax, {side}"),
            "1" if side in ("tuned", "graph") else str(task.models),
            f"{rate.rate:,.1f}" if isinstance(rate, _Speed) else rate,
            ratio,
            f"{rate.idle:.0%}" if isinstance(rate, _Speed) and rate.idle is not None else "",
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _finetuning_report(seconds: float) -> str:
    """Returns what `benchmarks.finetuning` prints for a random encoder, or why it did not."""
    words = [f"--{flag}" for flag in FLAGS.finetuning]
    command = [sys.executable, "-m", "benchmarks.finetuning", *words]
    # It gets a process group of its own, so that the sides that it starts can be ended with it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "out of time"
    return output.strip() if process.returncode == 0 else "failed"


def _device_kind() -> str:
    return jax.devices()[0].device_kind


def main(_: list[str]) -> None:
    """Prints and writes the table."""
    deadline, fresh = time.monotonic() + 60 * FLAGS.minutes, multiprocessing.get_context("spawn")
    one_device = {"CUDA_VISIBLE_DEVICES": "0", "JAX_NUM_CPU_DEVICES": "1"}
    for name, value in (one_device | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}).items():
        os.environ.setdefault(name, value)
    with fresh.Pool(1) as pool:
        kind = pool.apply(_device_kind)
    title = f"{kind}, JAX {version('jax')}, PyTorch {version('torch')}, batch 128."
    finetuning = _finetuning_report(_FINETUNING_SHARE * 60 * FLAGS.minutes)
    title += f"\n\nA sweep that fine-tunes a random encoder:\n\n```\n{finetuning}\n```"
    rates: dict[_Case, _Speed | str] = {}
    for case in _cases(rates):
        rates[case] = "not reached"
        if (left := deadline - time.monotonic()) > 0:
            with fresh.Pool(1) as pool:
                try:
                    rates[case] = pool.apply_async(_speed, [case]).get(
                        min(left, 15 * FLAGS.minutes)
                    )
                except multiprocessing.TimeoutError:
                    rates[case] = "out of time"
                except Exception as error:  # Such as a wave that does not fit.
                    print(f"{case} failed: {error}")
                    rates[case] = "failed"
        Path(FLAGS.out).write_text(text := f"{title}\n\n{_table(rates)}\n")
    print(text)


if __name__ == "__main__":
    app.run(main)
