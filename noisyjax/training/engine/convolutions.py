"""Choosing how a wave computes its convolutions: on an accelerator, by timing each algorithm."""

import contextlib
import functools
import math
import timeit
from typing import Any

import jax
import jax.numpy as jnp
from absl import logging
from jax import Array
from jax.sharding import Mesh

from noisyjax.devices import is_cpu
from noisyjax.models.network import (
    CONVOLUTIONS,
    Network,
    RoundsDenseLayers,
    Variables,
    variable_shapes,
    with_convolutions,
)
from noisyjax.training.engine.lowered import Cache
from noisyjax.training.plan import Plan

_REPEATS = 5
# The operations of a convolution, of a pool, and of the softmax in attention.
_SIGNS_OF_SLOW_LAYERS = ("conv_general_dilated", "reduce_window", "reduce_max")


def choose_convolutions(
    plan: Plan, mesh: Mesh, wave_size: int, resumed_with: str | None, cache: Cache | None
) -> str:
    """Returns one of `CONVOLUTIONS`. On an accelerator, a resumed wave keeps the one it had."""
    if plan.training.convolutions != "auto":
        return plan.training.convolutions
    is_users_module = plan.built_in_model is None
    if is_users_module and not can_be_rewritten(plan.member, plan.row_shape):
        return "xla"
    device = mesh.devices.flat[0]
    if is_cpu(device):
        return "winograd"
    if resumed_with is not None:
        return resumed_with
    runs_per_device = wave_size // mesh.size
    shape = (runs_per_device, plan.sizes.batch_size, *plan.row_shape)
    return _fastest(plan.member, shape, device, cache)


@functools.lru_cache(maxsize=16)
def can_be_rewritten(network: Network, row_shape: tuple[int, ...]) -> bool:
    """Returns whether the network has layers to replace by fast ones, and the rewrite works.

    The rewrite traces the module twice. That fails if, for example, a custom derivative rule
    closes over a traced value.
    """
    x = jax.ShapeDtypeStruct((2, *row_shape), jnp.float32)
    key = jax.random.key(0)
    variables = variable_shapes(network, x)
    program_text = str(jax.make_jaxpr(network.apply)(variables, x, key))
    has_slow_layers = any(operation in program_text for operation in _SIGNS_OF_SLOW_LAYERS)
    wants_fast_bfloat16_layers = isinstance(network, RoundsDenseLayers)
    needs_rewrite = has_slow_layers or wants_fast_bfloat16_layers
    if not needs_rewrite:
        return False

    # Try the rewrite. It has failed if tracing raises, or leaks a tracer into the constants.
    gradient = functools.partial(_gradient, with_convolutions(network, "winograd"))
    with contextlib.suppress(Exception):
        constants = jax.make_jaxpr(gradient)(variables, x, key).consts
        leaks_a_tracer = any(isinstance(constant, jax.core.Tracer) for constant in constants)
        if not leaks_a_tracer:
            return True
    logging.warning(
        "The model's layers cannot be rewritten, perhaps because a derivative rule closes "
        "over a traced value. They are left to XLA. On a CPU that makes any convolution very "
        "slow, and precision=bfloat16 has no effect."
    )
    return False


@functools.lru_cache(maxsize=16)
def _fastest(network: Network, shape: tuple[int, ...], device: Any, cache: Cache | None) -> str:
    """Returns the algorithm that gives the gradients of batches [R, B, ...] in the least time."""
    x = jnp.ones(shape, device=device)
    keys = jax.random.split(jax.random.key(0), len(x))
    keys = jax.device_put(keys, device)
    init_each_run = jax.jit(jax.vmap(network.init))
    variables = init_each_run(keys, x[:, :1])  # One row of each run's batch is enough.
    arguments = (variables, x, keys)
    program = _wave_gradient(network).lower(*arguments).as_text()
    if "convolution" not in program:
        return "xla"

    # The cache keeps the winner of earlier timings, with the program's text as its key.
    earlier_winner = None if cache is None else cache.read("timings", program)
    if earlier_winner is not None:
        return earlier_winner.decode()
    seconds = {
        algorithm: _seconds(with_convolutions(network, algorithm), arguments)
        for algorithm in CONVOLUTIONS
    }
    fastest = min(CONVOLUTIONS, key=lambda algorithm: seconds[algorithm])
    # A choice that a failure forced is not kept, since there may be more memory next time.
    any_failed = math.inf in seconds.values()
    if cache is not None and not any_failed:
        cache.write("timings", program, fastest.encode())
    return fastest


def _gradient(network: Network, variables: Variables, x: Array, key: Array) -> Any:
    def loss(params: Any) -> Array:
        logits, _ = network.apply(Variables(params, variables.buffers), x, key)
        return jnp.square(logits).sum()

    return jax.grad(loss)(variables.params)


def _wave_gradient(network: Network) -> Any:
    """Returns the jitted function that computes `_gradient` for every run of a wave."""
    of_one_run = functools.partial(_gradient, network)
    return jax.jit(jax.vmap(of_one_run))


def _seconds(network: Network, arguments: tuple[Any, ...]) -> float:
    """Returns the time of the quickest of a few calls, or infinity if they fail.

    If every algorithm fails, training takes the first, and meets the error again.
    """
    program = _wave_gradient(network)

    def call() -> None:
        jax.block_until_ready(program(*arguments))

    try:
        return min(timeit.repeat(call, number=1, repeat=_REPEATS))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        logging.info("One way to convolve is left out, since it failed: %s", error)
        return math.inf
