"""A fence against XLA's fusion, where fusing makes a CPU loop slower."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def unfused(function: Callable[..., Any], *arrays: Array) -> Any:
    """Returns `function(*arrays)`, computed in loops of its own on a CPU.

    A loop that is fused with the next reshape or transpose is no longer vectorised. XLA drops an
    optimisation barrier before it fuses, but cannot fuse across a branch. So the function goes
    into a branch that is always taken. An accelerator would wait for the host there, and so
    gets no branch.
    """

    def branch_never_taken(*arrays: Array) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))

    def fenced(*arrays: Array) -> Any:
        # The barrier hides that the condition is constant. The arrays go through it too, so that an
        # enclosing scan cannot compute parts of the branch ahead and store them as whole arrays.
        always, arrays = jax.lax.optimization_barrier((True, arrays))
        return jax.lax.cond(always, function, branch_never_taken, *arrays)

    return jax.lax.platform_dependent(*arrays, cpu=fenced, default=function)
