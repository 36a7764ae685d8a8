"""A first step on rows of zeros, for the checks that trace a method's objective."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.methods.base import Batch
from noisyjax.models.network import Network, Variables
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.step import init_state, init_variables, make_batch


class DryRun(NamedTuple):
    """What an objective is given at the first step."""

    state: State
    batch: Batch
    network_key: Array


def dry_run(plan: Plan, lane: Lane) -> DryRun:
    """Returns a run's first state and batch. Call it while tracing, so that nothing is computed."""
    inputs = Inputs(jnp.zeros((1, *plan.row_shape)), centre=0, spread=1)
    all_row_zero = jnp.zeros(plan.sizes.batch_size, int)  # The batch repeats the inputs' one row.
    variables = _initialiser(plan.network)(inputs, lane.seed)
    state = init_state(plan, lane, variables)
    indices = BatchIndices(positions=all_row_zero, places=all_row_zero)
    batch, network_key = make_batch(plan, inputs, lane, step=jnp.int32(0), indices=indices)
    return DryRun(state, batch, network_key)


@functools.lru_cache(maxsize=8)
def _initialiser(network: Network) -> Callable[[Inputs, Array], Variables]:
    """Returns `init_variables` for this network. It is jitted so that it is traced only once."""
    return jax.jit(functools.partial(init_variables, network))
