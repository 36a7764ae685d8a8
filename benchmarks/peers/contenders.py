"""The sides of the speed benchmarks. Each is set up once, and then trains a round when called."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.flax_network import Plain
from benchmarks.workload import CLASSES, NETWORKS, ROWS
from noisyjax import Dataset, Prepared, Run, Training
from noisyjax.devices import local_devices
from noisyjax.fitting.job import Job
from noisyjax.training.engine.scheduler import engines_on
from noisyjax.training.engine.sizing import choose_devices

# glibc otherwise returns each large tensor to the system, and PyTorch pays to fault it in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
_MOST_ROUNDS = 200


class Task(NamedTuple):
    """One round of training."""

    network: str
    models: int
    steps: int
    batch_size: int = 128
    precision: Any = "float32"


class Contender(NamedTuple):
    """A side that is ready."""

    train: Callable[[], object]
    parameters: int


def noisyjax(
    task: Task, method: str = "plain", width: int | None = None, seeds: int = 0, **recipe: Any
) -> Contender:
    """The sweep's engine. The models share so many `seeds`, or each has its own."""
    (shape, _, built_in), random = NETWORKS[task.network], np.random.default_rng(0)
    x = random.integers(256, size=(ROWS, *shape), dtype=np.uint8)
    data = Dataset.from_arrays(x, y := random.integers(CLASSES, size=ROWS), y_clean=y)
    recipe |= {"batch_size": task.batch_size, "precision": task.precision, "learning_rate": 1e-3}
    model = task.network if built_in else Plain(task.network)
    # A round is the stretch between two evaluations. With 50 steps or more in each, an accelerator
    # compiles as for a long run.
    job = Job(
        data, Training(steps=_MOST_ROUNDS * task.steps, evaluations=_MOST_ROUNDS, **recipe), model
    )
    runs = [
        Run(method, place * (seeds or task.models) // task.models) for place in range(task.models)
    ]
    [plan] = groups = job.group(runs)
    lanes = [job.lane(plan, run, job.draw(run), Prepared()) for run in runs]

    engines = engines_on(choose_devices(groups, width), job.inputs, None, width)
    size = engines[0].wave_size(plan, len(runs))
    starts = range(0, len(runs), size)
    waves = [
        engine.start(plan, lanes[start : start + size], size)
        for start, engine in zip(starts, itertools.cycle(engines))
    ]
    threads = ThreadPoolExecutor(len(engines))

    def train(steps: int = task.steps) -> None:
        list(threads.map(lambda wave: list(wave.train_until(wave.step + steps)), waves))

    train(1 if jax.default_backend() == "cpu" else task.steps)  # It compiles.
    variables = jax.eval_shape(plan.network.init, jax.random.key(0), jnp.zeros((1, *shape)))
    return Contender(train, sum(leaf.size for leaf in jax.tree.leaves(variables.params)))


def pytorch(
    task: Task, stack: contextlib.ExitStack, style: str, processes: int = 1, threads: int = 1
) -> Contender | None:
    """Worker processes in a style of `torch_peer`, if they start. They end with the `stack`."""
    sizes = (task.batch_size, task.models // processes, task.steps, threads)
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    arguments = [style, task.network, device, task.precision, *map(str, sizes)]
    command = [sys.executable, "-m", "benchmarks.peers.torch_peer", *arguments]
    pipes = []
    for _ in range(processes):
        worker = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | KEEP_MEMORY,
        )
        stack.enter_context(worker)
        assert worker.stdin and worker.stdout
        pipes.append((worker.stdin, worker.stdout))
    ready = [answers.readline() for _, answers in pipes]

    def train() -> None:
        for orders, _ in pipes:
            print(file=orders, flush=True)
        assert all(answers.readline() for _, answers in pipes), "A worker died."

    return Contender(train, json.loads(ready[0])) if all(ready) else None


def seconds(work: Callable[[], object]) -> float:
    """How long one call takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def matmul_peak() -> float:
    """The best rate seen on large square products, in FLOP/s over all devices."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrices = [jax.device_put(np.ones((side, side), np.float32), d) for d in local_devices()]

    def multiply() -> None:
        jax.block_until_ready([jnp.matmul(a, a) for a in matrices for _ in range(4)])

    return 8 * len(matrices) * side**3 / min(seconds(multiply) for _ in range(8))
