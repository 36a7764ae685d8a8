"""Choosing how a wave computes its convolutions.

Under `vmap`, the convolutions of several runs become one grouped convolution, whose gradient a GPU
computes slowly. So on a GPU, runs that share a wave multiply patches by a matrix. A patch holds the
inputs under the kernel at one place. But large convolutions are faster in XLA's own way, and fill
the GPU anyway, so such runs train one at a time.
"""

import contextlib
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from absl import logging
from jax import Array
from jax.extend.core import JaxprEqn
from jax.sharding import Mesh

from noisyjax.devices import is_cpu, is_gpu
from noisyjax.models.dataflow import find_equations
from noisyjax.models.network import (
    Network,
    RoundsDenseLayers,
    Variables,
    variable_shapes,
    with_convolutions,
)
from noisyjax.training.plan import Plan

# On an H100, the two ways are about equally fast when a batch's patches have so many values.
_MOST_PATCH_VALUES = 80_000_000
# The operations of a convolution, of a pool, and of the softmax in attention.
_SIGNS_OF_SLOW_LAYERS = ("conv_general_dilated", "reduce_window", "reduce_max")


def choose_convolutions(plan: Plan, mesh: Mesh, wave_size: int, resumed_with: str | None) -> str:
    """Returns one of `CONVOLUTIONS`. On an accelerator, a resumed wave keeps the one it had."""
    if plan.training.convolutions != "auto":
        return plan.training.convolutions
    device = mesh.devices.flat[0]
    if is_cpu(device):
        algorithm = "winograd"
    elif resumed_with is not None:
        algorithm = resumed_with
    else:
        runs_share_a_gpu = is_gpu(device) and wave_size > mesh.size
        needs_patches = runs_share_a_gpu and _patch_values(plan.member, plan.row_shape) > 0
        algorithm = "patches" if needs_patches else "xla"

    is_users_module = plan.built_in_model is None
    if algorithm != "xla" and is_users_module and not can_be_rewritten(plan.member, plan.row_shape):
        return "xla"
    return algorithm


def has_large_convolutions(plan: Plan) -> bool:
    """Returns whether a GPU trains the plan's runs fastest one at a time."""
    return plan.sizes.batch_size * _patch_values(plan.member, plan.row_shape) > _MOST_PATCH_VALUES


@functools.lru_cache(maxsize=16)
def _patch_values(network: Network, row_shape: tuple[int, ...]) -> int:
    """Returns how many values the patches of all the network's convolutions have, for one row."""
    x = jax.ShapeDtypeStruct((2, *row_shape), jnp.float32)
    program = jax.make_jaxpr(network.apply)(variable_shapes(network, x), x, jax.random.key(0))
    # A convolution inside a loop is counted only once.
    convolutions = find_equations("conv_general_dilated", program.eqns)
    return sum(_patch_values_of(convolution) for convolution in convolutions) // len(x)


def _patch_values_of(convolution: JaxprEqn) -> int:
    x: Any = convolution.invars[0].aval
    kernel: Any = convolution.invars[1].aval
    output: Any = convolution.outvars[0].aval
    # Each of these lists two axes of rows or features, and then the spatial axes.
    x_axes, kernel_axes, output_axes = convolution.params["dimension_numbers"]
    rows = x.shape[x_axes[0]]
    channels = x.shape[x_axes[1]]
    taps = math.prod(kernel.shape[axis] for axis in kernel_axes[2:])
    places = math.prod(output.shape[axis] for axis in output_axes[2:])
    return rows * places * taps * channels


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


def _gradient(network: Network, variables: Variables, x: Array, key: Array) -> Any:
    def loss(params: Any) -> Array:
        logits, _ = network.apply(Variables(params, variables.buffers), x, key)
        return jnp.square(logits).sum()

    return jax.grad(loss)(variables.params)
