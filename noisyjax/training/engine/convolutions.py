"""Choosing how a wave computes its convolutions: on an accelerator, by timing each algorithm."""

import contextlib
import functools
import hashlib
import math
import timeit
from typing import Any

import jax
import jax.numpy as jnp
from absl import logging
from jax import Array
from jax.sharding import Mesh

from noisyjax.devices import environment, is_cpu
from noisyjax.models.network import CONVOLUTIONS, Network, Variables, with_convolutions
from noisyjax.storage.atomic import cache_folder
from noisyjax.training.engine.sizing import is_out_of_memory
from noisyjax.training.step import Plan

_REPEATS = 5


def choose_convolutions(
    plan: Plan, shape: tuple[int, ...], mesh: Mesh, size: int, earlier: str | None
) -> str:
    """One of `CONVOLUTIONS`, for a wave of `size` lanes. A resumed wave keeps its `earlier` one."""
    device = mesh.devices.flat[0]
    if plan.training.convolutions != "auto":
        return plan.training.convolutions
    network = getattr(plan.network, "member", plan.network)
    if not plan.built_in_model and not _can_be_rewritten(network, (2, *shape)):
        return "xla"
    if is_cpu(device):
        return "winograd"
    return earlier or _fastest(network, (size // mesh.size, plan.shape.batch_size, *shape), device)


@functools.lru_cache(maxsize=16)
def _can_be_rewritten(network: Network, batch: tuple[int, ...]) -> bool:
    """A user's module may not bear being traced, as when a derivative rule closes over a value."""
    x, key = jax.ShapeDtypeStruct(batch, jnp.float32), jax.random.key(0)
    variables = jax.eval_shape(network.init, key, x)
    forward = str(jax.make_jaxpr(network.apply)(variables, x, key))
    if "conv_general_dilated" not in forward and "reduce_window" not in forward:
        return False
    fast = functools.partial(_gradient, with_convolutions(network, "winograd"))
    with contextlib.suppress(Exception):
        constants = jax.make_jaxpr(fast)(variables, x, key).consts
        if not any(isinstance(constant, jax.core.Tracer) for constant in constants):
            return True
    logging.warning(
        "The model's convolutions cannot be rewritten, perhaps because a derivative rule closes "
        "over a traced value. They are left to XLA, which runs them very slowly on a CPU."
    )
    return False


@functools.lru_cache(maxsize=16)
def _fastest(network: Network, batches: tuple[int, ...], device: Any) -> str:
    x = jnp.ones(batches, device=device)
    keys = jax.device_put(jax.random.split(jax.random.key(0), len(x)), device)
    arrays = jax.jit(jax.vmap(network.init))(keys, x[:, :1]), x, keys
    program = _wave_gradient(network).lower(*arrays).as_text()
    if "convolution" not in program:
        return "xla"
    path = (
        cache_folder("timings") / hashlib.sha256(f"{program} {environment()}".encode()).hexdigest()
    )
    with contextlib.suppress(OSError, ValueError):
        return CONVOLUTIONS[CONVOLUTIONS.index(path.read_text())]
    seconds = {
        algorithm: _seconds(with_convolutions(network, algorithm), arrays)
        for algorithm in CONVOLUTIONS
    }
    algorithm = min(seconds, key=seconds.__getitem__)
    if math.inf in seconds.values():  # Memory may be short only just now.
        return algorithm
    with contextlib.suppress(OSError):  # A file that is cut short names none, and is replaced.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(algorithm)
    return algorithm


def _gradient(network: Network, variables: Variables, x: Array, key: Array) -> Any:
    def loss(params: Any) -> Array:
        return jnp.square(network.apply(variables._replace(params=params), x, key)[0]).sum()

    return jax.grad(loss)(variables.params)


def _wave_gradient(network: Network) -> Any:
    return jax.jit(jax.vmap(functools.partial(_gradient, network)))


def _seconds(network: Network, arrays: tuple[Any, ...]) -> float:
    """Of the quickest call, so not of the first, which compiles. It may not fit in memory."""
    program = _wave_gradient(network)
    try:
        return min(
            timeit.repeat(
                lambda: jax.block_until_ready(program(*arrays)), number=1, repeat=_REPEATS
            )
        )
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        return math.inf
