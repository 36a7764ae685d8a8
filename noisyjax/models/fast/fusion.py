"""A fence against XLA's fusion, where fusing makes a CPU loop slower."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def unfused(function: Callable[..., Any], *arrays: Array) -> Any:
    """`function(*arrays)`, computed in loops of its own on a CPU.

    A loop that is fused with the next reshape or transpose is no longer vectorised. XLA drops an
    optimisation barrier before it fuses, but cannot fuse across a branch. An accelerator would
    wait for the host at that branch, so it gets none.
    """

    def never(*arrays: Array) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))

    def fenced(*arrays: Array) -> Any:
        # Tied to the arrays, or a scan would hoist the branch's constants as whole arrays.
        always, arrays = jax.lax.optimization_barrier((True, arrays))
        return jax.lax.cond(always, function, never, *arrays)

    return jax.lax.platform_dependent(*arrays, cpu=fenced, default=function)
