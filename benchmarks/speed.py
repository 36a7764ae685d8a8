"""Time per model and training step, beside tuned PyTorch in the same run.

    python -m benchmarks.speed --networks=small_cnn,tutorial_cnn

The contenders take turns, so that a busy spell of the machine slows them alike, and each figure
is the median of the rounds. Start-up and compilation are reported apart.
"""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

import jax
import numpy as np
from absl import app, flags, logging

from benchmarks.workload import CLASSES, NETWORKS, ROWS
from noisyjax.core.inputs import Inputs
from noisyjax.core.methods import METHODS
from noisyjax.core.methods.base import Knobs, Rows, Setting
from noisyjax.core.run import Plan
from noisyjax.core.training import Training
from noisyjax.engine.devices import local_devices
from noisyjax.engine.groups import Engine
from noisyjax.models.network import as_network
from noisyjax.sampling import as_run

FLAGS = flags.FLAGS
flags.DEFINE_list("networks", list(NETWORKS), "The networks to time.")
flags.DEFINE_list("methods", ["plain"], "noisyjax's methods. PyTorch always trains plainly.")
flags.DEFINE_integer("models", 8, "Models that each side trains.")
flags.DEFINE_integer("batch_size", 128, "Rows per step.")
flags.DEFINE_integer("steps", 20, "Steps per model in a round.")
flags.DEFINE_integer("rounds", 5, "Timed rounds.")
flags.DEFINE_integer("wave_width", None, "Runs per device. Default: the engine's choice.")

# glibc otherwise returns each large tensor to the system, and PyTorch pays to fault it in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}

Round = Callable[[], object]


def _noisyjax(network: str, method: str) -> tuple[Round, int]:
    """A round of training on the sweep's engine, and the network's parameter count."""
    shape, random = NETWORKS[network].shape, np.random.default_rng(0)
    scaling = (np.full(shape[-1], value, np.float32) for value in (128, 74))
    inputs = Inputs(random.integers(256, size=(ROWS, *shape), dtype=np.uint8), *scaling)
    rows = Rows(
        np.arange(ROWS, dtype=np.int32), random.integers(CLASSES, size=ROWS, dtype=np.int32)
    )
    steps = 1 + FLAGS.steps * FLAGS.rounds
    setting = Setting(Training(learning_rate=1e-3), CLASSES, ROWS, FLAGS.batch_size, steps)
    plan = Plan(as_network(network, shape, CLASSES), METHODS[method], setting)
    q = np.eye(CLASSES, dtype=np.float32)
    runs = [as_run(seed, rows, rows.pick(slice(0)), q, Knobs()) for seed in range(FLAGS.models)]

    engine = Engine(inputs, {plan: len(runs)}, FLAGS.wave_width)
    size = engine.wave_size(plan, len(runs))
    waves = [engine.start(plan, runs[i : i + size], size) for i in range(0, len(runs), size)]

    def train(steps: int = FLAGS.steps) -> None:
        for wave in waves:
            wave.advance(wave.step + steps, lambda _: None)

    train(1)
    return train, sum(leaf.size for leaf in jax.tree.leaves(waves[0].variables()[0].params))


def _pytorch(
    stack: contextlib.ExitStack, network: str, processes: int, threads: int, *options: str
) -> tuple[Round, int]:
    """A round of training in worker processes, and the network's parameter count."""
    sizes = (FLAGS.batch_size, FLAGS.models // processes, FLAGS.steps, threads)
    command = [sys.executable, "-m", "benchmarks.torch_peer", network, *map(str, sizes), *options]
    pipes = []
    for _ in range(processes):
        worker = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | _KEEP_MEMORY,
        )
        stack.enter_context(worker)
        assert worker.stdin and worker.stdout
        pipes.append((worker.stdin, worker.stdout))
    ready = [json.loads(answers.readline()) for _, answers in pipes]

    def train() -> None:
        for orders, _ in pipes:
            print(file=orders, flush=True)
        for _, answers in pipes:
            float(answers.readline())

    return train, ready[0]["parameters"]


def _seconds(work: Round) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _compare(network: str, stack: contextlib.ExitStack) -> None:
    devices = local_devices()
    builders: dict[str, Callable[[], tuple[Round, int]]] = {
        f"noisyjax, {method}": functools.partial(_noisyjax, network, method)
        for method in FLAGS.methods
    }
    peer = functools.partial(_pytorch, stack, network)
    if devices[0].platform == "cpu":
        cores = len(devices)
        builders["PyTorch, threads"] = lambda: peer(1, cores, "cpu")
        builders["PyTorch, a process per core"] = lambda: peer(cores, 1, "cpu")
    else:
        builders["PyTorch"] = lambda: peer(1, 1, "cuda")
        builders["PyTorch, CUDA graphs"] = lambda: peer(1, 1, "cuda", "--graph")

    rounds, setups, parameters = {}, {}, set()
    for name, build in builders.items():
        started = time.perf_counter()
        rounds[name], count = build()
        setups[name] = time.perf_counter() - started
        parameters.add(count)
    assert len(parameters) == 1, f"The networks differ: {parameters} parameters."
    times = np.array([[_seconds(work) for work in rounds.values()] for _ in range(FLAGS.rounds)])
    each = dict(zip(rounds, 1000 * times.T / (FLAGS.models * FLAGS.steps), strict=True))
    best = min(statistics.median(ms) for name, ms in each.items() if name.startswith("PyTorch"))

    print(f"\n{network}, {parameters.pop():,} parameters")
    for name, ms in each.items():
        setup = "start-up" if name.startswith("PyTorch") else "compilation"
        print(
            f"  {name:28} {np.median(ms):8.3f} ms ({ms.min():.3f} to {ms.max():.3f})"
            f"  {best / np.median(ms):5.2f} x best PyTorch   {setup} {setups[name]:.1f} s",
            flush=True,
        )


def main(_: list[str]) -> None:
    """Prints a table for each network."""
    logging.set_verbosity(logging.WARNING)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    start = [sys.executable, "-c", "import jax, noisyjax; jax.devices()"]
    start_up = _seconds(lambda: subprocess.run(start, check=True))
    devices = local_devices()
    FLAGS.models += -FLAGS.models % len(devices)  # Neither side leaves a device idle.
    print(
        f"{len(devices)} x {devices[0].device_kind},",
        *(f"{name} {version(name)}" for name in ("jax", "torch")),
    )
    print(f"{FLAGS.models} models, batch {FLAGS.batch_size}, float32; ms per model and step")
    print(f"noisyjax's start-up: {start_up:.1f} s")
    for network in FLAGS.networks:
        with contextlib.ExitStack() as stack:
            _compare(network, stack)


if __name__ == "__main__":
    app.run(main)
