"""Time per model and training step, beside PyTorch and the obvious JAX code, in the same run.

    python -m benchmarks.speed --networks=small_cnn,tutorial_cnn --peers=tuned,compile

The contenders take turns, so that a busy spell of the machine slows them alike, and each figure
is the median of the rounds. Start-up and compilation are reported apart.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from absl import app, flags, logging

from benchmarks import jax_peer
from benchmarks.workload import CLASSES, NETWORKS, ROWS
from noisyjax import Dataset, Prepared, Run, Training
from noisyjax.devices import local_devices
from noisyjax.engine.groups import Engine
from noisyjax.job import Job

FLAGS = flags.FLAGS
flags.DEFINE_list("networks", list(NETWORKS), "The networks to time.")
flags.DEFINE_list("methods", ["plain"], "noisyjax's methods. PyTorch always trains plainly.")
flags.DEFINE_list("peers", ["tuned", "tutorial", "vmap", "compile", "jax"], "See torch_peer.py.")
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
    x = random.integers(256, size=(ROWS, *shape), dtype=np.uint8)
    data = Dataset.from_arrays(x, y := random.integers(CLASSES, size=ROWS), y_clean=y)
    steps = 1 + FLAGS.steps * FLAGS.rounds
    job = Job(data, Training(steps=steps, batch_size=FLAGS.batch_size, learning_rate=1e-3), network)
    runs = [Run(method, seed) for seed in range(FLAGS.models)]
    [plan] = groups = job.group(runs)
    lanes = [job.lane(plan, run, job.draw(run), Prepared()) for run in runs]

    engine = Engine(job.inputs, None, groups, FLAGS.wave_width)
    size = engine.wave_size(plan, len(runs))
    waves = [engine.start(plan, lanes[i : i + size], size) for i in range(0, len(runs), size)]

    def train(steps: int = FLAGS.steps) -> None:
        for wave in waves:
            wave.advance(wave.step + steps, lambda _: None)

    train(1)
    variables = jax.eval_shape(plan.network.init, jax.random.key(0), jnp.zeros((1, *shape)))
    return train, sum(leaf.size for leaf in jax.tree.leaves(variables.params))


def _pytorch(
    stack: contextlib.ExitStack, style: str, network: str, processes: int, threads: int
) -> tuple[Round, int] | None:
    """A round of training in worker processes and the parameter count, if the workers start."""
    sizes = (FLAGS.batch_size, FLAGS.models // processes, FLAGS.steps, threads)
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    arguments = [style, network, device, *map(str, sizes)]
    command = [sys.executable, "-m", "benchmarks.torch_peer", *arguments]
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
    ready = [answers.readline() for _, answers in pipes]

    def train() -> None:
        for orders, _ in pipes:
            print(file=orders, flush=True)
        assert all(answers.readline() for _, answers in pipes), "A worker died."

    return (train, json.loads(ready[0])) if all(ready) else None


def _seconds(work: Round) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _matmul_peak() -> float:
    """The best rate seen on large square products, in FLOP/s over all devices."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrices = [jax.device_put(np.ones((side, side), np.float32), d) for d in local_devices()]

    def multiply() -> None:
        jax.block_until_ready([jnp.matmul(a, a) for a in matrices for _ in range(4)])

    return 8 * len(matrices) * side**3 / min(_seconds(multiply) for _ in range(8))


def _contenders(network: str, stack: contextlib.ExitStack) -> dict[str, Callable[[], Any]]:
    found: dict[str, Callable[[], Any]] = {
        f"noisyjax, {method}": partial(_noisyjax, network, method) for method in FLAGS.methods
    }
    on_cpu = jax.default_backend() == "cpu"
    cores = len(local_devices()) if on_cpu else 1
    for style in FLAGS.peers:
        if style == "jax":
            sizes = (FLAGS.batch_size, FLAGS.models, FLAGS.steps)
            found["obvious JAX"] = partial(jax_peer.trainer, network, *sizes)
            continue
        peer = partial(_pytorch, stack, style, network)
        found[f"PyTorch, {style}"] = partial(peer, 1, cores)
        if on_cpu and style in ("tuned", "compile"):
            found[f"PyTorch, {style}, process per core"] = partial(peer, cores, 1)
        elif style == "tuned":
            found["PyTorch, tuned, CUDA graphs"] = partial(_pytorch, stack, "graph", network, 1, 1)
    return found


def _compare(network: str, peak: float, stack: contextlib.ExitStack) -> None:
    rounds, setups, parameters = {}, {}, set()
    for name, build in _contenders(network, stack).items():
        started = time.perf_counter()
        if (built := build()) is None:
            print(f"{name} does not build here.")
            continue
        rounds[name], setups[name] = built[0], time.perf_counter() - started
        parameters.add(built[1])
    assert len(parameters) == 1, f"The networks differ: {parameters} parameters."
    times = [[_seconds(work) for work in rounds.values()] for _ in range(FLAGS.rounds)]
    each = pd.DataFrame(times, columns=list(rounds)) / (FLAGS.models * FLAGS.steps)
    median = each.median()
    table = {
        "ms": 1000 * median,
        "least": 1000 * each.min(),
        "most": 1000 * each.max(),
        "x tuned": median.filter(like="tuned").min() / median,
        "of peak": NETWORKS[network].flops() * FLAGS.batch_size / median / peak,
        "set-up s": setups,
    }
    print(f"\n{network}, {parameters.pop():,} parameters")
    print(pd.DataFrame(table).to_string(float_format="{:.3f}".format), flush=True)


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
    peak = _matmul_peak()
    print(f"Matmul peak: {peak / 1e9:,.0f} GFLOP/s")
    for network in FLAGS.networks:
        with contextlib.ExitStack() as stack:
            _compare(network, peak, stack)


if __name__ == "__main__":
    app.run(main)
