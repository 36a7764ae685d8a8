"""Time per model and training step, beside PyTorch and the obvious JAX code, in the same run.

    python -m benchmarks.speed --networks=small_cnn,resnet18 --peers=tuned,compile

The contenders take turns, so that a busy spell of the machine slows them alike, and each figure
is the median of the rounds, the ratios too. Start-up and compilation are reported apart.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import jax
import pandas as pd
from absl import app, flags, logging

from benchmarks.flax_network import flops
from benchmarks.peers import contenders, jax_peer
from benchmarks.peers.contenders import Contender, Task, seconds
from benchmarks.workload import NETWORKS
from noisyjax.devices import local_devices

FLAGS = flags.FLAGS
flags.DEFINE_list("networks", list(NETWORKS), "The networks to time.")
flags.DEFINE_list("methods", ["plain"], "noisyjax's methods. PyTorch always trains plainly.")
flags.DEFINE_list(
    "peers", ["tuned"], "Of tuned, tutorial, vmap and compile (torch_peer.py), and jax."
)
flags.DEFINE_integer("models", 2, "Models that each side trains.")
flags.DEFINE_integer("seeds", 0, "Seeds that noisyjax's models share. Default: one for each.")
flags.DEFINE_integer("batch_size", 128, "Rows per step.")
flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "PyTorch gets it by autocast.")
flags.DEFINE_integer("steps", None, "Steps per model in a round. Default: by the network's cost.")
flags.DEFINE_integer("rounds", 11, "Timed rounds.")
flags.DEFINE_integer("wave_width", None, "Runs per device. Default: the engine's choice.")
flags.DEFINE_string("convolutions", "auto", "As for the sweep.")

_ROUND_SECONDS = 0.5  # At the matmul peak.
_ROUND_STEPS = 4, 512


def _contenders(
    task: Task, stack: contextlib.ExitStack
) -> dict[str, Callable[[], Contender | None]]:
    found: dict[str, Callable[[], Contender | None]] = {
        f"noisyjax, {method}": partial(
            contenders.noisyjax,
            task,
            method,
            FLAGS.wave_width,
            FLAGS.seeds,
            convolutions=FLAGS.convolutions,
        )
        for method in FLAGS.methods
    }
    on_cpu, peer = jax.default_backend() == "cpu", partial(contenders.pytorch, task, stack)
    cores = len(local_devices()) if on_cpu else 1
    for style in FLAGS.peers:
        if style == "jax":
            found["obvious JAX"] = partial(jax_peer.trainer, task)
            continue
        found[f"PyTorch, {style}"] = partial(peer, style, threads=cores)
        if on_cpu and style in ("tuned", "compile"):
            found[f"PyTorch, {style}, process per core"] = partial(peer, style, processes=cores)
        elif style == "tuned":
            found["PyTorch, tuned, CUDA graphs"] = partial(peer, "graph")
    return found


def _compare(network: str, peak: float, stack: contextlib.ExitStack) -> None:
    per_step = flops(network) * FLAGS.batch_size
    steps = math.ceil(_ROUND_SECONDS * peak / per_step / FLAGS.models)
    steps = FLAGS.steps or min(max(steps, _ROUND_STEPS[0]), _ROUND_STEPS[1])
    rounds, setups, parameters = {}, {}, set()
    task = Task(network, FLAGS.models, steps, FLAGS.batch_size, FLAGS.precision)
    for name, build in _contenders(task, stack).items():
        started = time.perf_counter()
        if (built := build()) is None:
            print(f"{name} does not build here.")
            continue
        rounds[name], setups[name] = built.train, time.perf_counter() - started
        parameters.add(built.parameters)
    assert len(parameters) == 1, f"The networks differ: {parameters} parameters."
    times = [[seconds(work) for work in rounds.values()] for _ in range(FLAGS.rounds)]
    each = pd.DataFrame(times, columns=list(rounds)) / (FLAGS.models * steps)
    median = each.median()
    tuned = median.filter(like="tuned")
    table = {
        "ms": 1000 * median,
        "least": 1000 * each.min(),
        "most": 1000 * each.max(),
        "x tuned": each.rdiv(each[tuned.idxmin()], axis=0).median() if len(tuned) else math.nan,
        "of peak": per_step / median / peak,
        "set-up s": setups,
    }
    print(f"\n{network}, {parameters.pop():,} parameters, {steps} steps a round")
    print(pd.DataFrame(table).to_string(float_format="{:.3f}".format), flush=True)


def main(_: list[str]) -> None:
    """Prints a table for each network."""
    logging.set_verbosity(logging.WARNING)
    if FLAGS.precision != "float32" and "jax" in FLAGS.peers:
        raise app.UsageError("The obvious JAX code runs only in float32.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    devices = local_devices()
    FLAGS.models += -FLAGS.models % len(devices)  # Neither side leaves a device idle.
    print(
        f"{len(devices)} x {devices[0].device_kind},",
        *(f"{name} {version(name)}" for name in ("jax", "torch")),
    )
    print(f"{FLAGS.models} models, batch {FLAGS.batch_size}, {FLAGS.precision}")
    print("Times are in ms per model and step.")
    peak = contenders.matmul_peak()
    print(f"Matmul peak in float32: {peak / 1e9:,.0f} GFLOP/s")
    for network in FLAGS.networks:
        with contextlib.ExitStack() as stack:
            _compare(network, peak, stack)


if __name__ == "__main__":
    app.run(main)
